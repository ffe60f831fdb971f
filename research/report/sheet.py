"""`Sheet`: a comparison as columns of text. The terminal, the page and the paper each set some."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from research.report import finding, statistics, wording
from research.report.comparison import Comparison
from research.report.tables import TROUBLES

# Spaces as wide as a digit and as a decimal point, which line numbers up in any font.
DIGIT, POINT = "\u2007", "\u2008"
BASELINE, BEST, UNDECIDED = "baseline", "best", "≈"
_OF_CLASSIFIERS = ("balanced_error", "auroc", "calibration_error")

# From means, intervals, how far each mean can be trusted, and "+" or "", to a column's cells.
Measurements = Callable[[np.ndarray, np.ndarray, np.ndarray, str], list[str]]


class Column(NamedTuple):
    """
    Attributes:
        role: "key", "chosen", "n", "metric" (the one compared), "wilson", "difference", "p",
            "seeds", "remark"; or a further metric: "other" (the criterion on another split), "own"
            (the method's or the experiment's) or "extra" (any classifier's).
        order: what to sort each cell by, if not by its text.
        want: of a further metric, the lower the sooner it is given room.
    """

    role: str
    title: str
    cells: list[str]
    order: list[Any] | None = None
    want: int = 0

    @property
    def is_text(self) -> bool:
        return self.role in ("key", "chosen", "remark")

    @property
    def is_further(self) -> bool:
        return self.role in ("other", "own", "extra")


class Sheet:
    """At most `limit` rows: the best by validation, in the table's order."""

    def __init__(
        self, comparison: Comparison, limit: int, measurements: Measurements | None = None
    ):
        self.comparison, self._measurements = comparison, measurements or rounded
        table, ranking = comparison.table, comparison.ranking
        self.bases = np.unique(comparison.baselines[comparison.baselines >= 0])
        lone_base = self.bases.tolist() if len(self.bases) == 1 else []
        self.rows = sorted(list(dict.fromkeys([*lone_base, *ranking, *table.index]))[:limit])
        self.best = ranking[0] if ranking and len(table) > 1 else None
        self.table = table.iloc[self.rows]
        self.undecided = set(finding.undecided(comparison))
        columns = [
            *self._keys(),
            Column("n", "n", list(map(str, self.table["n"])), self.table["n"].tolist()),
            *self._metrics(),
            *self._differences(),
            Column("remark", "", list(map(self._remark, self.rows, self.table.to_dict("records")))),
        ]
        self.columns = sorted(
            columns, key=lambda c: {"own": 1, "extra": 1, "remark": 2}.get(c.role, 0)
        )

    @property
    def needs_wilson(self) -> bool:
        """Whether some row has no other interval."""
        return bool((self.table["mean"].notna() & self.table["ci"].isna()).any())

    def notes(self, columns: list[Column]) -> list[str]:
        """What a reader must know of those columns, in sentences."""
        roles, has_folds = {column.role for column in columns}, self.comparison.has_folds
        over = "folds, with Nadeau and Bengio's correction" if has_folds else "seeds"
        paired = f", paired by {'fold' if has_folds else 'seed'}; p has Holm's correction"
        left_out = len(self.comparison.table) - len(self.rows)
        notes = {
            f"Mean ± half-width of the 95% Student-t interval over {over}.": any(
                "±" in cell for column in columns if not column.is_text for cell in column.cells
            ),
            "Wilson's 95% interval covers the sampling of the test rows.": "wilson" in roles,
            f"Differences are from {self._baseline()}{paired * ('p' in roles)}.": (
                "difference" in roles
            ),
            "Seeds needed: how many would find a difference of that size 4 times in 5.": (
                "seeds" in roles
            ),
            f"Values are chosen by validation{', in each fold' * has_folds}.": "chosen" in roles,
            "Best is by validation.": self.best is not None,
            f"{UNDECIDED} cannot be told from the best.": self.undecided.intersection(self.rows),
            f"{left_out:,} more settings are left out; summary.csv has them.": left_out,
        }
        return [note for note, applies in notes.items() if applies]

    def _keys(self) -> list[Column]:
        columns, labels = [], self.comparison.labels
        if (changes := wording.changes(labels)) is not labels:
            labels = pd.DataFrame({"change": [wording.setting(changes, r) for r in labels.index]})
        for key, cells in labels.iloc[self.rows].items():
            order = None if any(isinstance(cell, str) for cell in cells) else cells.tolist()
            columns.append(
                Column("key", wording.value(key), list(map(wording.value, cells)), order)
            )
        if self.comparison.tuned:
            columns.append(Column("chosen", "chosen", list(map(self._chosen, self.rows))))
        return columns

    def _chosen(self, row: int) -> str:
        if not self.comparison.metric:
            return "-"
        choices, words = self.comparison.choices(row), []
        for key, values in zip(wording.short(list(choices)), choices.values(), strict=True):
            distinct = pd.Series(values, dtype=object).dropna().unique().tolist()
            distinct = distinct if any(isinstance(v, str) for v in distinct) else sorted(distinct)
            words.append(f"{key}={','.join(map(wording.value, distinct))}")
        return " ".join(words) or "-"

    def _metrics(self) -> list[Column]:
        comparison, columns = self.comparison, []
        for name, want in _metric_names(comparison).items():
            factor = wording.factor(name)
            mean, ci = (a[self.rows] * factor for a in comparison.estimate(name)[:2])
            has_wilson = name == comparison.metric and "wilson_low" in self.table
            if np.isnan(mean).all():
                continue
            if has_wilson:
                low, high = (factor * self.table[f"wilson_{e}"].to_numpy() for e in ("low", "high"))
            reach = np.where(ci > 0, ci, (high - low) / 2) if has_wilson else ci
            stem = wording.split(name)[1]
            further = "extra" if stem in _OF_CLASSIFIERS else "own"
            further = "other" if stem in comparison.tables.criteria else further
            role = "metric" if name == comparison.metric else further
            cells = self._measurements(mean, ci, reach, "")
            columns.append(Column(role, wording.title(name), cells, mean.tolist(), want))
            if has_wilson:
                cells = list(map(wording.span, low, high))
                columns.append(Column("wilson", "Wilson (%)", cells, high.tolist()))
        return columns

    def _differences(self) -> list[Column]:
        table, columns = self.table, []
        factor = wording.factor(self.comparison.metric or "")
        mean, ci = (table[name].to_numpy() * factor for name in ("difference", "difference_ci"))
        if np.isfinite(mean).any():
            reach = np.where(ci > 0, ci, self._trust(factor))
            cells = self._measurements(mean, ci, reach, "+")
            for place in np.flatnonzero(np.isin(self.rows, self.bases)):
                cells[place] = BASELINE
            columns.append(Column("difference", "difference", cells, mean.tolist()))
        if table["p"].notna().any():
            cells = list(map(wording.p_value, table["p"]))
            columns.append(Column("p", "Holm p", cells, table["p"].tolist()))
        if (needed := table["seeds_needed"]).notna().any():
            many = f">{statistics.MAX_SEEDS:,}"
            cells = [many if n == math.inf else wording.number(n, 0) for n in needed]
            columns.append(Column("seeds", "seeds needed", cells, needed.clip(0, 1e9).tolist()))
        return columns

    def _trust(self, factor: int) -> np.ndarray:
        """A difference with no interval gets no more decimals than the mean that it comes from."""
        if "wilson_low" in self.table:
            return factor * (self.table["wilson_high"] - self.table["wilson_low"]).to_numpy() / 2
        return factor * np.abs(self.table["mean"].to_numpy()) / 10

    def _remark(self, row: int, counts: dict[str, Any]) -> str:
        troubles = ((counts.get(f"n_{status}"), status.replace("_", " ")) for status in TROUBLES)
        marks = [BEST] * (row == self.best) + [UNDECIDED] * (row in self.undecided)
        return ", ".join(marks + [f"{count} {status}" for count, status in troubles if count])

    def _baseline(self) -> str:
        return "the baseline" if len(self.bases) == 1 else "the baseline that is otherwise the same"


def rounded(mean: np.ndarray, ci: np.ndarray, reach: np.ndarray, sign: str) -> list[str]:
    """Each to the digits that its own interval supports, with the decimal points in line."""
    places = _places(mean, reach)
    means = _in_line([wording.number(m, int(p), sign) for m, p in zip(mean, places, strict=True)])
    if not (ci >= 0).any():
        return means
    reaches = _in_line([wording.number(c, int(p)) for c, p in zip(ci, places, strict=True)])
    blank = "".join(POINT if c in f".,{POINT}" else DIGIT for c in reaches[0])
    return [
        f"{m} ± {r}" if c >= 0 else f"{m}{POINT}{DIGIT}{POINT}{blank}"
        for m, r, c in zip(means, reaches, ci, strict=True)
    ]


def _places(mean: np.ndarray, reach: np.ndarray) -> np.ndarray:
    """Two digits of each interval; or one, where that lets more rows have the same decimals."""
    most = np.array(list(map(wording.places, mean, reach)))
    known = np.isfinite(mean) & (reach > wording.NOISE * np.abs(mean))
    if not known.any():
        return most
    least = most - (reach * 10.0**most >= 20)
    options = np.unique([most[known], least[known]])[::-1]
    common = max(options, key=lambda n: np.count_nonzero(known & (least <= n) & (n <= most)))
    # An interval of zero says nothing of precision.
    return np.where(known, np.clip(common, least, most), np.where(reach >= 0, common, most))


def _in_line(numbers: list[str]) -> list[str]:
    parts = [number.partition(".") for number in numbers]
    before, after = (max(len(part[i]) for part in parts) for i in (0, 2))
    return [
        whole.rjust(before, DIGIT) + (point or POINT * bool(after)) + fraction.ljust(after, DIGIT)
        for whole, point, fraction in parts
    ]


def _metric_names(comparison: Comparison) -> dict[str, int]:
    """In the order of the columns, with how much each is wanted. The one compared is last."""
    tables, metric = comparison.tables, comparison.metric
    if not metric:
        return {}
    wants = {"train": 3, "val": 1, "test": 0}
    names = {f"{split}_{name}": wants[split] for name in tables.criteria for split in wants}
    records = [row.stored.wave for row in tables.rows if row.stored]
    is_one_method = len({record.method for record in records}) == 1
    if is_one_method:
        names |= dict.fromkeys(records[0].highlights, 2)
    measured = tables.command.measured.values()
    names |= dict.fromkeys((name for values in measured for name in values), 2)
    split = wording.split(metric)[0] or "test"
    # Different methods are told apart better by these than by their training errors.
    names |= {f"{split}_{name}": 4 if is_one_method else 1 for name in _OF_CLASSIFIERS}
    return {n: w for n, w in names.items() if n in tables.metrics and n != metric} | {metric: 0}
