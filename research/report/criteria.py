"""Reads `--tune_by`: the metric that choices are made by, and which way is better."""

from collections.abc import Collection, Mapping

from research.errors import InputError, unknown
from research.learners.base import Criterion

# A metric's direction is that of the last of these words in its name.
_HIGHER = "accuracy auc auroc belief coverage explained f1 ndcg nmi precision purity r2 recall"
_LOWER = "bits brier error frechet inertia loss mae mse nll perplexity rmse"
_IS_HIGHER_BETTER = dict.fromkeys(_HIGHER.split(), True) | dict.fromkeys(_LOWER.split(), False)
_DIRECTIONS = {"min": False, "max": True}


def name_in(text: str) -> str:
    """The metric that `text` names, without any direction or `val_` before it."""
    direction, colon, name = text.strip().rpartition(":")
    if colon and direction not in _DIRECTIONS:
        raise InputError(f"--tune_by takes METRIC, min:METRIC or max:METRIC; not {text!r}")
    split, _, rest = name.partition("_")
    if split in ("train", "test") and rest:
        raise InputError(f"--tune_by chooses by the validation rows; write {rest}, not {name}")
    return name.removeprefix("val_")


def read(text: str, own: Mapping[str, bool]) -> Criterion:
    """`own` has the methods' criteria, with whether each is better when higher."""
    name, direction = name_in(text), text.strip().rpartition(":")[0]
    if direction or name in own:
        return Criterion(name, _DIRECTIONS[direction] if direction else own[name])
    if words := [word for word in name.lower().split("_") if word in _IS_HIGHER_BETTER]:
        return Criterion(name, _IS_HIGHER_BETTER[words[-1]])
    raise InputError(
        f"--tune_by does not know whether a higher {name} is better; write max:{name} or min:{name}"
    )


def require(text: str, known: Collection[str]) -> None:
    """Raises `InputError` unless `text` names one of the `known` metrics of the validation rows."""
    if not known:
        raise InputError(
            "--tune_by needs validation rows to choose by; set data.val_fraction above 0"
        )
    if name_in(text) not in known:
        raise unknown("metric in --tune_by:", name_in(text), known)
