"""Cuts rows by time, so that what is held out is later than what is trained on.

Rows of one time are never parted. A row without a time counts as the earliest.
"""

import numpy as np

from research.data.splitting import ties


def later(times: np.ndarray, fraction: float) -> np.ndarray:
    """A mask of the latest rows, as near to that fraction as the times allow."""
    ranks, before = _ranked(times)
    if not fraction or len(before) < 2:
        return np.zeros(len(times), bool)
    last = len(before) - 1
    # Two times are left where possible, so that validation rows can still be cut from them.
    return np.asarray(ranks >= _nearest(before, (1 - fraction) * len(times), min(2, last), last))


def stretches(times: np.ndarray, count: int, first: int) -> np.ndarray:
    """Each row's stretch, of `count` that have about as many rows each.

    Stretch 0 has at least `first` distinct times, and the others at least one.
    """
    ranks, before = _ranked(times)
    starts = [first - 1]
    for index in range(1, count):
        wanted, last = index * len(times) / count, len(before) - count + index
        starts.append(_nearest(before, wanted, starts[-1] + 1, last))
    return np.searchsorted(starts[1:], ranks, side="right")


def sides(
    is_later: np.ndarray, groups: np.ndarray, rng: np.random.RandomState
) -> tuple[np.ndarray, np.ndarray]:
    """Masks of the earlier and of the later rows, with no group in both.

    A group that spans the cut keeps its rows on one side, and loses the others. The later side
    takes the groups that lie most in it, until it has the share of groups that it has of rows.
    """
    groups = ties.codes_of(groups)
    lateness = np.bincount(groups, is_later) / np.bincount(groups)
    order = np.lexsort((rng.random_sample(len(lateness)), -lateness))
    count = min(max(round(is_later.mean() * len(order)), 1), len(order) - 1)
    is_late_group = lateness == 1
    is_late_group[order[:count]] = lateness[order[:count]] > 0
    return ~is_later & ~is_late_group[groups], is_later & is_late_group[groups]


def _ranked(times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's place among the distinct times, and how many rows come before each of those."""
    times = np.where(np.isnan(times), -np.inf, times)
    _, ranks, counts = np.unique(times, return_inverse=True, return_counts=True)
    return ranks, np.cumsum(counts) - counts


def _nearest(before: np.ndarray, wanted: float, least: int, most: int) -> int:
    """The time, from `least` to `most`, before which the number of rows is nearest to `wanted`."""
    return least + int(np.abs(before[least : most + 1] - wanted).argmin())
