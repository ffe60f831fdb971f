"""The last checks of a command's input, once its study is known and before anything is written."""

import pandas as pd

from research.config import keys
from research.config.sweep import Request
from research.engine import placement
from research.engine.study import Study
from research.engine.training import Options
from research.errors import InputError
from research.experiment import Experiment
from research.report import selection, tuning, verdicts
from research.report.tables import label_frame


def check(
    study: Study, experiment: Experiment, request: Request, options: Options, is_as_written: bool
) -> list[str]:
    """Raises `InputError`, or returns the axes that are tuned."""
    _check_options(study, options, experiment)
    labels = label_frame([labels for labels, _ in study.rows])
    tuned = tuning.columns(request.tune, experiment.tune, list(labels))
    if tuned and not all("val" in member.group.data.sizes for member in study.members):
        raise InputError(tuning.NEEDS_VALIDATION)
    if is_as_written:
        tuning.columns(experiment.tune, (), list(labels))
        kept = labels.drop(columns=tuned)
        rows = kept[~pd.Series(selection.kinds(kept)).duplicated()].reset_index(drop=True)
        verdicts.check(experiment.claims, rows)
        baseline = {key: keys.text(value) for key, value in experiment.baseline.items()}
        if not selection.select(rows, baseline):
            raise InputError(f"no setting has the baseline, {selection.spell(baseline)}")
    return tuned


def _check_options(study: Study, options: Options, experiment: Experiment) -> None:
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
        has_validation = all("val" in group.data.sizes for group in groups)
        if len({group.criterion for group in groups}) > 1 or not has_validation:
            raise InputError(
                "--keep best needs one validation metric for all settings; set "
                "data.val_fraction above 0, or use --keep all"
            )
