"""`research.reproduce`: runs studies, and says which of their claims held."""

import os
from collections.abc import Iterator

import jax
import msgspec
import pandas as pd

from research import api, catalogue, command
from research.config.sweep import Request
from research.engine.training import Options
from research.errors import InputError, Missing
from research.experiment import Experiment
from research.process import devices, hosts, runtime
from research.process.progress import Progress
from research.report import verdicts
from research.report.tables import to_csv
from research.store import files
from research.store.records import Verdict
from research.store.workdir import Workdir

_COLUMNS = ["study", *Verdict.__struct_fields__]


class BadStudies(InputError):
    """Some studies had bad input. `table` has the verdicts of the others."""

    def __init__(self, problems: list[str], table: pd.DataFrame):
        super().__init__("\n".join(problems))
        self.table = table


def reproduce(*studies: api.Path, workdir: api.Path = "runs", quick: bool = False) -> pd.DataFrame:
    """A row for each claim: `study`, `claim`, `published`, `measured` and `outcome`.

    Each study is stored in a folder of its name under `workdir`, and resumes like any run. The
    verdicts so far are stored after each.

    Args:
        studies: shipped names or paths of `.py` files. The default is every shipped study.

    Raises:
        InputError: at once for a study that does not load, and after the other studies for one
            that has bad input. Its `table` then has their verdicts.
    """
    rows: list[tuple[str, ...]] = []
    problems = []
    with runtime.configured():
        with hosts.agreed():
            shipped = catalogue.studies()
            words = [f"studies/{w}" if f"studies/{w}" in shipped else str(w) for w in studies]
            names = _folder_names(words or shipped)
            root = Workdir(workdir).root
            for word in list(names)[1:]:  # not after the hours that the others may take
                _load(word)
        for word, name in names.items():
            own = os.path.join(workdir, f"{name}-quick" if quick else name)
            try:
                rows += [(name, *msgspec.structs.astuple(v)) for v in _verdicts(word, own, quick)]
            except InputError as error:
                problems.append(f"{word}: {error}")
            else:
                claims = root / ("claims-quick.csv" if quick else "claims.csv")
                files.write_bytes(claims, to_csv(pd.DataFrame(rows, columns=_COLUMNS)))
            jax.clear_caches()
    if problems:
        raise BadStudies(problems, pd.DataFrame(rows, columns=_COLUMNS))
    return pd.DataFrame(rows, columns=_COLUMNS)


def _folder_names(words: list[str]) -> dict[str, str]:
    names = {word: catalogue.find(word).stem for word in words}
    for word, name in names.items():
        if others := [other for other in names if names[other] == name and other != word]:
            raise InputError(f"{word} and {others[0]} would share the folder {name}; rename one")
    return names


def _load(word: str) -> catalogue.Source:
    source = catalogue.source_of(word)
    if not source.experiment.claims:
        raise InputError(f"{word} makes no claims; add some, or use `ablax run {word}`")
    return source


def _verdicts(word: str, workdir: str, quick: bool) -> Iterator[Verdict]:
    """The study is loaded now, so that it has its own neighbouring modules while it runs."""
    with api.keeping_tracebacks(workdir):
        with hosts.agreed():
            source = _load(word)
        claims, progress = source.experiment.claims, Progress()
        progress.say(f"== {source.name}")
        try:
            if not quick:
                _require_hardware(source.experiment)
            asked = command.Command(source, Request(quick=quick), Options(), workdir)
            record = command.execute(asked, progress).tables.workdir.commands[-1]
        except Missing as error:
            yield from (verdicts.skip(claim, str(error).partition("\n")[0]) for claim in claims)
            return
    yield from record.claims
    troubles = [*record.troubles, *dict.fromkeys(record.failures.values())]
    yield from (Verdict("it runs without an error", "", why, verdicts.MISSED) for why in troubles)


def _require_hardware(experiment: Experiment) -> None:
    devices.require_accelerator()
    present = sum(device.platform != "cpu" for device in jax.devices())
    if present < (needed := experiment.accelerators):
        wanted = "a GPU or TPU" if needed == 1 else f"{needed} GPUs or TPU chips"
        raise Missing(f"needs {wanted}, and this machine has {present or 'none'}")
