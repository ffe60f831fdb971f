"""Nuisance keys: each setting is given its best values by validation, fold by fold."""

from collections.abc import Iterable

import pandas as pd

from research.errors import InputError, counted, unknown
from research.report import selection
from research.report.tables import Tables, rank

NEEDS_VALIDATION = "--tune needs validation rows to choose by; set data.val_fraction above 0"


def matches(key: str, labels: pd.DataFrame) -> list[str]:
    """The columns of `labels` that a key stands for: `C` is also `svm.C`, if `svm` is a learner."""
    learners = labels["learner"].dropna().unique() if "learner" in labels else []
    spellings = {key, *(f"{name}.{key}" for name in learners)}
    return [column for column in labels if column in spellings]


def columns(asked: Iterable[str], own: Iterable[str], labels: pd.DataFrame) -> list[str]:
    """The columns to tune: those `asked` for, and an experiment's `own` unless "none" is asked."""
    asked = list(asked)
    for key in asked:
        if key != "none" and not matches(key, labels):
            if not labels.shape[1]:
                raise InputError(f"--tune needs an axis, and {key} is not one; write {key}=A,B")
            raise unknown("axis in --tune:", key, labels)
    keys = asked if "none" in asked else [*own, *asked]
    return list(dict.fromkeys(column for key in keys for column in matches(key, labels)))


def choose(tables: Tables, tuned: list[str]) -> pd.DataFrame:
    """The members that tuning keeps, as `Tables.design` has them, each with its `row` in the table.

    Each fold chooses alone, since one fold's validation rows are another's test rows.
    """
    if not tuned:
        return tables.design.assign(row=tables.design["setting"])
    row_of = selection.kinds(tables.labels.drop(columns=tuned))
    design = tables.design.assign(row=row_of[tables.design["setting"]])
    if tables.validation.isna().all() and design["status"].isin(("ok", "not_converged")).any():
        raise InputError(NEEDS_VALIDATION)
    return winners(tables, design, "setting", within=["row", "fold"])


def winners(tables: Tables, members: pd.DataFrame, among: str, within: list[str]) -> pd.DataFrame:
    """In each group `within`, the `members` whose value of `among` is best by validation.

    A group that lacks the metric of `--tune_by` chooses by its method's criterion. One with no
    usable candidate keeps its first, so that it does not vanish from the table.
    """
    by = [*within, among]
    scores = [tables.validation, tables.method_validation]
    ranked = [rank(members, score, by).index.to_frame(False) for score in scores]
    first = pd.concat([*ranked, members[by]]).drop_duplicates(within)
    return members[pd.MultiIndex.from_frame(members[by]).isin(pd.MultiIndex.from_frame(first))]


def edges(tables: Tables, members: pd.DataFrame, tuned: list[str]) -> list[str]:
    """A line for each key whose best value is, for most folds of some row, an end of its range."""
    if not tuned:
        return []
    lines = []
    # A value that only ties with another is no sign that a further one would do better.
    row_of = selection.kinds(tables.labels.drop(columns=tuned))[tables.design["setting"]]
    scores = rank(tables.design.assign(row=row_of), tables.validation, ["row", "fold", "setting"])
    scores = scores.round(12).reset_index()
    ties = scores[scores.duplicated(["row", "fold", "lost", "score"], keep=False)]
    by = ["fold", "setting"]
    is_clear = ~pd.MultiIndex.from_frame(members[by]).isin(pd.MultiIndex.from_frame(ties[by]))
    for key in tuned:
        values = tables.labels[key].dropna()
        if not all(type(value) in (int, float) for value in values) or values.nunique() < 3:
            continue
        picked = tables.labels[key].iloc[members["setting"]].to_numpy()
        for end, word in [(values.min(), "smallest"), (values.max(), "largest")]:
            is_floor = word == "smallest" and (end == 0 or (end == 1 and type(end) is int))
            at_end = pd.Series((picked == end) & is_clear)
            rows = (at_end.groupby(members["row"].to_numpy()).mean() > 0.5).sum()
            if rows and not is_floor:
                lines.append(
                    f"the best {key} is the {word} tried, {end:.4g}, in "
                    f"{counted(rows, 'row')}; a wider range may do better"
                )
    return lines
