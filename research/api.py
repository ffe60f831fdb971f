"""`research.run` and `research.load`. The command line is a thin layer over these."""

import os
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from research import keys
from research.command import Command
from research.engine import catalogue, hosts, runtime
from research.engine.progress import Progress
from research.engine.runner import Options
from research.engine.store import Store
from research.engine.sweep import Request
from research.engine.trained import Shelf, Trained
from research.experiment import Experiment
from research.learners.base import Learner
from research.report import terminal
from research.report.tables import Tables

Path = str | os.PathLike[str]


def run(
    experiment: Experiment | Learner | Path,
    *overrides: str | Mapping[str, Any],
    workdir: Path | None = None,
    seeds: int | None = None,
    quick: bool = False,
    zip: Sequence[str | Sequence[str]] | str = (),
    one_at_a_time: bool = False,
    random: int | None = None,
    tune: Sequence[str] | str = (),
    plain: bool = False,
    width: int | None = None,
    keep: str = "all",
    keep_stale: bool = False,
    checkpoint_every: float = Options.checkpoint_every,
    batch_split: int | None = None,
    report: bool = True,
    tensorboard: bool = False,
    quiet: bool = False,
) -> pd.DataFrame:
    """Trains what the workdir lacks, prints the table, and returns the rows of `results.csv`.

    Their `attrs["claims"]` has the verdict on each of the experiment's claims.

    Args:
        experiment: a shipped name, the path of a `.py` file, an `Experiment` or a learner.
        overrides: `"KEY=VALUE"` as on the command line, or dicts, in which a list is an axis.
        quiet: print neither progress nor the table.
        workdir, seeds, ...: the flags of `ablax run`.

    Raises:
        InputError: for bad input, before anything is trained or written.
        KeyboardInterrupt: after Ctrl-C or SIGTERM, once a checkpoint is saved.
    """
    request = Request(
        overrides, seeds, quick, split_zips(zip), one_at_a_time, random, split_keys(tune), plain
    )
    options = Options(width, keep, keep_stale, checkpoint_every, batch_split, report, tensorboard)
    with runtime.configured():
        with hosts.agreed():
            name, folder, found = find(experiment)
        word = name if folder == os.curdir else str(experiment)
        workdir = str(workdir or os.path.join("runs", name + "-quick" * quick))
        command = Command(name, word, folder, found, request, options, workdir)
        comparison = command.execute(Progress(quiet))
    if not quiet and hosts.is_leader():
        print(f"\n{terminal.render(comparison)}", flush=True)
        page = os.path.join(workdir, "report", "index.html")
        print(f"results are in {workdir}" + f"; open {page}" * report, file=sys.stderr)
    results = comparison.tables.results.infer_objects()
    results.attrs = {key: comparison.tables.command[key] for key in ("claims", "troubles")}
    return results


def load(workdir: Path, all: bool = False) -> list[Trained]:
    """The trained members of the latest study, in table order; with `all`, every stored one."""
    store = Store(workdir, Progress().warn)
    store.read()
    latest = [row.stored for row in Tables(store).rows if row.stored]
    shelf = Shelf(store)
    return [Trained(stored, shelf) for stored in (store.members.values() if all else latest)]


def find(experiment: Experiment | Learner | Path) -> tuple[str, str, Experiment]:
    """An experiment's name, the folder that it comes from, and itself."""
    if isinstance(experiment, str | os.PathLike):
        file = catalogue.find(experiment)
        return file.stem, str(file.resolve().parent), catalogue.load(file)
    found = experiment if isinstance(experiment, Experiment) else Experiment(experiment)
    name = "-".join(name or keys.name_of(one) for name, one in found.learners.items())
    return name.replace(os.sep, "-")[:100], os.curdir, found


def split_zips(zips: Sequence[str | Sequence[str]] | str) -> list[list[str]]:
    """Accepts "a,b", ["a", "b"], and for several zips ["a,b", "c,d"] or lists of lists."""
    if isinstance(zips, str):
        zips = [zips]
    elif zips and all(isinstance(key, str) and "," not in key for key in zips):
        zips = [list(map(str, zips))]
    return [[key.strip() for key in (z.split(",") if isinstance(z, str) else z)] for z in zips]


def split_keys(given: Sequence[str] | str) -> list[str]:
    """Accepts "a,b" and ["a", "b"]."""
    return [key for group in split_zips(given) for key in group]
