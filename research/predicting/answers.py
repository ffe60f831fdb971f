"""What members say about rows: predictions as a table, or the features of a layer."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from research.errors import InputError, unknown
from research.predicting.inputs import Input
from research.store.trained import Trained

MAX_VALUES = 10**9
_NOT_ANSWERS = ("features", "reconstruction", "scores")
_BLOCK = 2**24  # input values that are scaled at once


def table(members: Sequence[Trained], given: Input) -> pd.DataFrame:
    """`prediction`, then `probability_CLASS` for each class, then whatever else they give."""
    first = members[0]
    names = [name for name in first.output_names if "/" not in name and name not in _NOT_ANSWERS]
    columns: dict[str, Any] = {}
    size = len(given.prepared(first))
    if "probabilities" in names:
        _check_size(size, len(first.classes), "probabilities")
    found = _combine(members, given, names) if names else {}
    for name in sorted(found, key=lambda name: (name != "prediction", name != "probabilities")):
        values = first.decode(found[name]) if name == "prediction" else found[name]
        values = values.reshape(size, -1)
        if name == "probabilities" and len(first.classes) == values.shape[1]:
            heads = [f"probability_{label}" for label in first.classes]
        else:
            many = [f"{name}_{index + 1}" for index in range(values.shape[1])]
            heads = many if len(many) > 1 else [name]
        columns |= dict(zip(heads, values.T, strict=True))
    return pd.DataFrame(columns, index=range(size))


def require_some(found: pd.DataFrame, member: Trained) -> None:
    if not len(found.columns):
        raise InputError(f"{member.method} predicts nothing; ask for --features")


def layer(member: Trained, name: str | None) -> str | None:
    """The output that has a layer's features, or None for the scaled inputs."""
    outputs = member.output_names
    known: dict[str, str | None] = {"input": None}
    known |= {"last": "features"} if "features" in outputs else {}
    known |= {o: o for o in _NOT_ANSWERS if o in outputs}
    known |= {o.removeprefix("features/"): o for o in outputs if o.startswith("features/")}
    if name is None:
        return known.get("last")
    if (name := str(name).removeprefix("features/")) not in known:
        raise unknown("layer", name, known.keys() - {"features"})
    return known[name]


def features(member: Trained, x: Any, output: str | None) -> np.ndarray:
    """A layer's features for prepared rows, as [rows, ...] in the layer's own shape."""

    def of(rows: Any) -> np.ndarray:
        return member.of_prepared(rows, [output])[output] if output else member.scaled(rows)

    one = of(x[:1])
    _check_size(len(x), one.size, "features")
    found = np.empty((len(x), *one.shape[1:]), one.dtype if output else np.float32)
    step = max(1, _BLOCK // max(one.size, int(np.prod(x.shape[1:]))))
    for start in range(0, len(x), step):
        found[start : start + step] = of(x[start : start + step])
    return found


def _combine(members: Sequence[Trained], given: Input, names: list[str]) -> dict[str, np.ndarray]:
    """One member's outputs, or a committee's: mean probabilities, else votes, else the mean."""
    each = (_checked(member.of_prepared(given.prepared(member), names)) for member in members)
    found = next(each)
    if len(members) == 1:
        return found
    is_choice = "prediction" in found and found["prediction"].dtype.kind in "iu"
    if is_choice and not members[0].classes and "probabilities" not in found:
        raise InputError(
            "each member numbers its clusters in its own way, so they cannot vote; "
            "leave out --committee"
        )
    # One member's interval is not the committee's.
    averaged = [name for name in names if name in ("probabilities", "anomaly")]
    totals = {name: found[name].astype(float) for name in averaged}
    predictions = [found.get("prediction")]
    for other in each:
        totals = {name: total + other[name] for name, total in totals.items()}
        predictions.append(other.get("prediction"))
    means = {name: total / len(members) for name, total in totals.items()}
    if "prediction" not in found:
        return means
    stacked = np.array(predictions)
    if "probabilities" in means:
        return means | {"prediction": means["probabilities"].argmax(axis=-1)}
    if is_choice:
        return vote(stacked) | means
    return {"prediction": stacked.mean(axis=0), "spread": stacked.std(axis=0, ddof=1)} | means


def vote(choices: np.ndarray) -> dict[str, np.ndarray]:
    """The majority of [members, rows]. A tie goes to the earliest member that tied."""
    backing = np.array([(choices == own).mean(axis=0) for own in choices])
    winner = np.take_along_axis(choices, backing.argmax(axis=0)[None], axis=0)[0]
    return {"prediction": winner, "agreement": backing.max(axis=0)}


def _checked(found: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Refuses outputs that are not finite, since the argmax of NaN looks like a class."""
    for values in found.values():
        if (bad := np.isnan(values).reshape(len(values), -1).any(axis=1)).any():
            raise InputError(
                f"the member gives NaN for row {bad.argmax()} (from 0); check that its values are "
                "on the scale of the training data"
            )
    return found


def _check_size(rows: int, width: int, what: str) -> None:
    if rows * width > MAX_VALUES:
        raise InputError(
            f"{rows:,} rows of {width:,} {what} are over the limit of {MAX_VALUES:,} values; "
            "give fewer rows at a time, or pick a narrower layer"
        )
