"""`Numbers`: the compared metric's values and differences, as they are written in sentences."""

import functools
import math

import numpy as np

from research.report import statistics, wording
from research.report.comparison import Comparison
from research.report.inference.judging import CLOSE, Judged


class Numbers:
    """It rounds as the table does, so that a value reads the same wherever it appears.

    Attributes:
        name: the metric's, in words.
    """

    def __init__(self, comparison: Comparison):
        self._comparison, self._metric = comparison, comparison.metric or ""
        self.name, self._factor = wording.name(self._metric), wording.factor(self._metric)
        self._percent, self._points = ("%", " points") if self._factor > 1 else ("", "")

    @property
    def margin(self) -> str:
        """How small a difference counts as close."""
        size = f"{self._factor * self._comparison.comparisons().margin:g}"
        return "1 point" if size == "1" and self._points else size + self._points

    def score(self, row: int) -> str:
        """A row's mean, with its interval and unit."""
        mean, ci = self._comparison.table.loc[row, ["mean", "ci"]]
        return self._written(mean, ci, "", row) + self._percent

    def best_score(self) -> str:
        """`Comparison.best_score`, with its interval and unit."""
        mean, ci, _ = self._comparison.best_score()
        return self._written(mean, ci, "", self._comparison.ranking[0]) + self._percent

    def signed(self, difference: float, ci: float, row: int) -> str:
        """A difference of `row` from another, with its sign, interval and unit."""
        return self._written(difference, ci, "+", row) + self._points

    def size(self, judged: Judged, row: int) -> str:
        """The size of a difference, with its interval and unit."""
        return (
            self._written(abs(float(judged.difference)), float(judged.ci), "", row) + self._points
        )

    def is_zero(self, judged: Judged, row: int) -> bool:
        """Whether a difference is written as zero, and so has no direction."""
        return not self.size(judged, row).partition(" ")[0].strip("0.")

    def change(self, judged: Judged, row: int) -> str:
        """What a difference does to the metric, such as "is 4.0 ± 1.2 points lower"."""
        if self.is_zero(judged, row):
            return f"changes by {self.size(judged, row)}"
        return f"is {self.size(judged, row)} {'lower' if judged.difference < 0 else 'higher'}"

    def verdict(self, judged: Judged) -> str:
        """A verdict, with the margin if it is close, and the seeds needed if it is unresolved."""
        needed = float(judged.seeds_needed)
        if judged.verdict == CLOSE:
            return f"{CLOSE}: within {self.margin}" if judged.ci else f"{CLOSE}: identical"
        if math.isnan(needed):
            return str(judged.verdict)
        if math.isinf(needed):
            return f"{judged.verdict}: it would take over {statistics.MAX_SEEDS:,} seeds"
        return f"{judged.verdict}: about {needed:,.0f} seeds would settle it"

    @functools.cached_property
    def _reach(self) -> np.ndarray:
        return self._comparison.reach(self._metric)

    def _written(self, mean: float, ci: float, sign: str, row: int) -> str:
        factor = self._factor
        return wording.measurement(factor * mean, factor * ci, sign, factor * self._reach[row])
