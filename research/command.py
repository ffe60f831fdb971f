"""One run from start to end: resolve the study, train what is lacking, judge it, and report."""

import contextlib
import dataclasses
import importlib
import os
from typing import Any

import pandas as pd

from research import keys
from research.engine import axes, hosts, placement, provenance
from research.engine import study as study_
from research.engine.datasets import Part
from research.engine.groups import digest
from research.engine.progress import Progress
from research.engine.runner import Options, Runner
from research.engine.signals import Signals
from research.engine.store import Store
from research.engine.sweep import Request
from research.errors import InputError
from research.experiment import Experiment
from research.report import selection, style, tensorboard, tuning, verdicts
from research.report.comparison import Comparison
from research.report.results import Results
from research.report.tables import Tables, label_frame


@dataclasses.dataclass(frozen=True)
class Command:
    """
    Attributes:
        word: the experiment as it was named, or the path of its file.
        folder: where its file is.
    """

    name: str
    word: str
    folder: str
    experiment: Experiment
    request: Request
    options: Options
    workdir: str

    def execute(self, progress: Progress) -> Comparison:
        """The verdicts on its claims are in the `claims` of the comparison's `tables.command`."""
        with contextlib.ExitStack() as held:
            signals = Signals()
            if hosts.count() > 1:  # no process may leave without the others
                held.enter_context(signals)
            with hosts.agreed():
                study = study_.resolve(self.experiment, self.request)
                about, store = self._describe(study), Store(self.workdir, progress.warn)
            hosts.require_same(
                digest([member.id for member in study.members]),
                "the processes have different data, code or package versions; give all the same",
            )
            held.enter_context(store.locked())
            for line in about["notes"]:
                progress.say(line)
            with signals if hosts.count() == 1 else contextlib.nullcontext():
                runner = Runner(study, store, self.options, progress, signals, self._import_ahead)
                failures = runner.run(about)
            results = Results(study, Comparison(Tables(store, failures)), progress.warn)
            hosts.leading(self._conclude)(results)
            # Only the first process has judged the claims.
            command = results.comparison.tables.command
            outcome = {key: command.get(key, []) for key in ("claims", "troubles")}
            command |= hosts.gather(outcome)[0]
            return results.comparison

    def _import_ahead(self) -> None:
        """What storing and drawing will need, which takes a second to import."""
        if hosts.is_leader():
            for name in ("orbax.checkpoint", *style.LIBRARIES * self.options.report):
                importlib.import_module(name)

    def _conclude(self, results: Results) -> None:
        experiment, tables = self.experiment, results.comparison.tables
        store = tables.store
        tables.write()
        store.amend_command(failures=tables.failures)
        if measured := results.measure(experiment.measures):
            store.amend_command(measured=measured)
            results.comparison = Comparison(tables := Tables(store, tables.failures))
            tables.write()
        judged = (self._judge(claim, results.comparison) for claim in experiment.claims)
        store.amend_command(claims=[verdict._asdict() for verdict in judged])
        if self.options.report:
            from research.report import publishing

            publishing.conclude(results, experiment.figures)
        if self.options.tensorboard:
            tensorboard.write(tables, results.warn)
        store.amend_command(troubles=results.troubles)
        _apply_keep(results.comparison, self.options.keep)

    def _judge(self, claim: Any, comparison: Comparison) -> verdicts.Verdict:
        if self.request.quick:
            return verdicts.skip(claim, "--quick judges no claim")
        if not self._is_as_written:
            return verdicts.skip(claim, "this command changes the study")
        return verdicts.judge(claim, comparison)

    @property
    def _is_as_written(self) -> bool:
        """More seeds only make a claim's test better."""
        request = self.request
        changes = (
            getattr(request, f.name)
            for f in dataclasses.fields(request)
            if f.name not in ("seeds", "plain")
        )
        return (
            not any(changes) and (request.seeds or self.experiment.seeds) >= self.experiment.seeds
        )

    def _describe(self, study: study_.Study) -> dict[str, Any]:
        """What `study.json` keeps of it. This makes the last checks of the input."""
        _check(study, self.options, self.experiment)
        labels = label_frame([labels for labels, _ in study.rows])
        tuned = tuning.columns(self.request.tune, self.experiment.tune, list(labels))
        if tuned and not all("val" in member.group.sketch.splits for member in study.members):
            raise InputError(tuning.NEEDS_VALIDATION)
        baseline = {key: keys.text(value) for key, value in self.experiment.baseline.items()}
        if self._is_as_written:
            tuning.columns(self.experiment.tune, (), list(labels))
            kept = labels.drop(columns=tuned)
            rows = kept[~pd.Series(selection.kinds(kept)).duplicated()].reset_index(drop=True)
            verdicts.check(self.experiment.claims, rows)
            if not selection.select(rows, baseline):
                raise InputError(f"no setting has the baseline, {selection.spell(baseline)}")
        return {
            "words": _words(self.word, self.workdir, self.request, self.options),
            "name": self.name,
            "in_python": self.folder == os.curdir,
            "about": self.experiment.about,
            "notes": [*describe_data(study), *study.notes],
            "tune": tuned,
            "baseline": baseline,
            **provenance.describe(self.folder),
        }


def describe_data(study: study_.Study) -> list[str]:
    sketches = [group.sketch for group in study.groups if group.sketch.part == Part()]
    lines = list(dict.fromkeys(f"{keys.text(s.data.source)}: {s.description}" for s in sketches))
    if len(lines) > 4:
        lines = [*lines[:3], f"and {len(lines) - 3:,} more data sets"]
    return lines + list(dict.fromkeys(note for sketch in sketches[:4] for note in sketch.notes))


def _check(study: study_.Study, options: Options, experiment: Experiment) -> None:
    for group in study.groups:
        placement.check(group, options.width, options.batch_split)
    if options.keep not in ("all", "best", "none"):
        raise InputError(f"--keep must be all, best or none, not {options.keep!r}")
    if experiment.measures and options.keep != "all":
        raise InputError("this experiment's measures need every member's weights; use --keep all")
    if not options.checkpoint_every >= 0:
        raise InputError("--checkpoint_every must be a number of seconds, at least 0")
    if options.keep == "best" and len(study.rows) > 1:
        groups = {members[0].group for _, members in study.rows}
        criteria = {group.template.criterion(group.sketch.train) for group in groups}
        if len(criteria) > 1 or not all("val" in group.sketch.splits for group in groups):
            raise InputError(
                "--keep best needs one validation metric for all settings; set "
                "data.val_fraction above 0, or use --keep all"
            )


def _apply_keep(comparison: Comparison, keep: str) -> None:
    tables = comparison.tables
    best = {row.id for row in comparison.best_members} if keep == "best" else set()
    if keep == "none" or (best and not tables.failures):
        tables.store.drop_weights({row.id for row in tables.rows} - best)
        tables.store.tidy(())


def _words(experiment: str, workdir: str, request: Request, options: Options) -> list[str]:
    """The command line that asks for the same."""
    words = ["run", experiment]
    for override in request.overrides:
        given = {} if isinstance(override, str) else axes.from_overrides([override])
        words += [override] if isinstance(override, str) else []
        words += [f"{k}={','.join(map(keys.text, axis.values))}" for k, axis in given.items()]
    words += ["--workdir", workdir]
    words += [word for group in request.zip for word in ("--zip", ",".join(group))]
    words += ["--tune", ",".join(request.tune)] if request.tune else []
    for flags in (request, options):
        for field in dataclasses.fields(flags):
            value = getattr(flags, field.name)
            if field.name not in ("overrides", "zip", "tune") and value != field.default:
                flag = f"--{'no_' * (value is False)}{field.name}"
                words += [flag] if isinstance(value, bool) else [flag, str(value)]
    return words
