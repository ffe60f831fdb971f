"""Finds the date column on which a table's target depends serially, if there is one."""

import re
from collections.abc import Iterator

import numpy as np

from research.data.rows import Rows
from research.data.splitting import ties

_THRESHOLD = 3.5  # standard errors, which one test of independent rows passes once in 4,000 times
_FEWEST_DATES = 10
_FEWEST_BLOCKS = 16
_MOST_CLASSES = 3
# Such a date gives a person's age, and not when the row was observed.
_BIRTH = re.compile(r"(?i)birth|(?<![a-z])(born|dob|bday)(?![a-z])")


def date_column(rows: Rows) -> str | None:
    """The name of the date column with the clearest dependence."""
    if rows.table is None or not rows.y.size:
        return None
    scores = {
        name: _score(days, rows) for name, days in rows.table.dates() if not _BIRTH.search(name)
    }
    best = max(scores, key=lambda name: scores[name], default=None)
    return best if best is not None and scores[best] > _THRESHOLD else None


def _score(days: np.ndarray, rows: Rows) -> float:
    """How clearly the target's mean on one date, or in one block of rows, foretells the next."""
    # Shuffled, because a file may be sorted by its labels within each date.
    order = np.random.RandomState([0, 0, 5]).permutation(len(days))
    # Copies, and the rows of a group, are alike for another reason. So one stands for each.
    for codes in (rows.copies, rows.groups):
        if codes is not None:
            order = order[ties.first_rows(ties.codes_of(codes[order]))]
    order = order[~np.isnan(days[order])]
    order = order[np.argsort(days[order], kind="stable")]
    starts = np.flatnonzero(np.diff(days[order], prepend=-np.inf))
    if len(starts) < _FEWEST_DATES or 2 * np.isnan(days).sum() > len(days):
        return 0.0
    cuts, size = [starts], 1
    while len(order) >= size * _FEWEST_BLOCKS:
        cuts.append(np.arange(0, len(order), size))
        size *= 4
    return max(
        _correlation_score(np.add.reduceat(series - series.mean(), cut))
        for series in _as_numbers(rows.y[order])
        for cut in cuts
    )


def _as_numbers(y: np.ndarray) -> Iterator[np.ndarray]:
    """A numeric target with its outliers clipped, or 0/1 marks of the commonest classes."""
    if y.dtype.kind in "iuf":
        low, high = np.percentile(y, [1, 99])
        yield y.clip(low, high) if low < high else y.astype(float)
        return
    classes, counts = np.unique(y[:: len(y) // 10_000 + 1], return_counts=True)
    for label in classes[np.argsort(-counts)][: min(len(classes) - 1, _MOST_CLASSES) or 1]:
        yield (y == label).astype(float)


def _correlation_score(sums: np.ndarray) -> float:
    """The lag-1 autocorrelation in its own standard errors, which heavy tails do not inflate."""
    if not np.ptp(sums):
        return 0.0
    sums = sums / np.abs(sums).max()
    products = sums[1:] * sums[:-1]
    return float(products.sum() / (np.linalg.norm(products) or 1))
