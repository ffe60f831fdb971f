"""What the figures of a study's table share: their rows, their metric and their scales."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from research.claims import Where
from research.errors import InputError, unknown
from research.report import style, wording

if TYPE_CHECKING:
    from research.report.comparison import Comparison
    from research.report.results import Results

    Source = Results | Comparison


class NothingToDraw(InputError):
    """The study lacks what this figure shows. The report then does without it."""


class View:
    """The rows of a study's table that a figure shows: those that match `where`."""

    def __init__(self, source: "Source", where: Where | None = None):
        self.comparison: Comparison = getattr(source, "comparison", source)  # type: ignore[arg-type]
        self.rows = np.array(self.comparison.select(where or {}), int)
        self.labels = self.comparison.labels
        self.changes = wording.changes(self.labels)
        if not len(self.rows) or not self.comparison.metric:
            raise NothingToDraw("no row of the table with those values has a result")

    @property
    def keys(self) -> list[str]:
        """The keys that take more than one value in these rows."""
        return [key for key, n in self.labels.iloc[self.rows].nunique().items() if n > 1]

    def metric(self, asked: str | None) -> str:
        if asked and asked not in self.comparison.tables.metrics:
            raise unknown("metric", asked, self.comparison.tables.metrics)
        return asked or str(self.comparison.metric)

    def estimate(self, metric: str) -> tuple[np.ndarray, np.ndarray]:
        """For every row of the table, the mean and its interval, in the units that are shown."""
        mean, ci = self.comparison.estimate(metric)[:2]
        return mean * wording.factor(metric), ci * wording.factor(metric)

    def ranked(self, rows: Sequence[int] | np.ndarray) -> list[int]:
        """Sorts rows from best to worst by validation. Rows with no validation score come last."""
        wanted = set(map(int, rows))
        return [row for row in dict.fromkeys([*self.comparison.ranking, *rows]) if row in wanted]

    def values(self, key: str) -> list[Any]:
        """A key's values: numbers in order, and anything else as it was given."""
        if key not in self.labels:
            raise unknown("axis of the table", key, self.labels)
        values = list(self.labels[key].iloc[self.rows].dropna().unique())
        return sorted(values) if is_numeric(values) else values

    def spread(self, rows: Sequence[int], limit: int) -> list[int]:
        """Picks at most `limit` rows, evenly from the best to the worst, in the table's order."""
        ranked = self.ranked(rows)
        return sorted({ranked[round(place)] for place in np.linspace(0, len(ranked) - 1, limit)})

    @property
    def averaged_over(self) -> str:
        return "folds" if self.comparison.has_folds else "seeds"


def figure_and_axes(axes: Any, **options: Any) -> tuple[Any, Any]:
    """Returns `axes` with their figure, or makes a figure from `options` if `axes` is None."""
    return style.figure(**options) if axes is None else (axes.get_figure(root=True), axes)


def is_numeric(values: Sequence[Any]) -> bool:
    return all(not isinstance(value, str) and math.isfinite(value) for value in values)


def spans_decades(values: Any, ratio: float = 30) -> bool:
    """Whether the values are positive and far enough apart to need a logarithmic scale."""
    known = np.asarray(values, float)
    known = known[np.isfinite(known)]
    return bool(known.size and known.min() > 0 and known.max() > ratio * known.min())


def share_scale(panels: Sequence[Any], metric: str, means: Any, log: bool | None) -> None:
    """Gives the panels of one metric the same vertical scale, which covers all their `means`.

    An interval that reaches past what the metric can be is cut off.
    """
    known = np.asarray(means, float)
    known = known[np.isfinite(known)]
    limits = [axes.get_ylim() for axes in panels]
    low, high = np.min(limits), np.max(limits)
    is_log = (spans_decades(known) if log is None else log) and (known > 0).any()
    if is_log:
        low, high = known[known > 0].min() / 1.8, min(high, known.max() * 1.8)
        high = max(high, known.max() * 1.2)
    elif wording.factor(metric) > 1 and ((known >= 0) & (known <= 100)).all():
        low, high = max(low, -0.02 * min(high, 100)), min(high, 102)
    for axes in panels:
        if is_log:
            axes.set_yscale("log")
        axes.set_ylim(low, high)
