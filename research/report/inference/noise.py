"""Paired differences with moderated variances. Draws lie along the last axis; NaN is missing.

Three seeds leave a variance two degrees of freedom. It then often comes out far too small, and
Student's t allows for that with intervals so wide that little is ever resolved. Here a variance
that is lower than those of similar differences is raised towards them, and gains degrees of
freedom in return (after Smyth, 2004). It is never lowered, since some settings really are noisier.
"""

from typing import NamedTuple

import numpy as np

# The most degrees of freedom that a variance borrows.
MAX_BORROWED = 6
# A pair's variance is raised to at most this many times the sum of its two rows' own, so that one
# erratic setting does not hide the difference between two steady ones.
MAX_RAISE = 10
_MIN_NEIGHBOURS = 5


class Scores(NamedTuple):
    """One metric of every row of the table. Each attribute but `values` has an entry a row.

    Attributes:
        values: [rows, draws]. A row without randomness has its one value at every seed.
        is_exact: whether the row is without randomness.
        folds: a number that rows share if they have the same folds. Only those can be paired.
        overlap: n_test / n_train with folds, for Nadeau and Bengio's correction, and otherwise 0.
        grain: the step in which the metric moves, or 0 if it is continuous.
    """

    values: np.ndarray
    is_exact: np.ndarray
    folds: np.ndarray
    overlap: np.ndarray
    grain: np.ndarray


class Difference(NamedTuple):
    """Estimates, as arrays of one shape. `error` and `freedom` are NaN where there is no test.

    Attributes:
        error: the standard error of `mean`.
        freedom: its degrees of freedom, the borrowed ones included.
        draws: the seeds or folds behind it; NaN for a fitted effect.
        plain_error: the standard error of a pair of rows before moderation, and otherwise NaN.
    """

    mean: np.ndarray
    error: np.ndarray
    freedom: np.ndarray
    draws: np.ndarray
    plain_error: np.ndarray


def of_pairs(scores: Scores, rows: np.ndarray, others: np.ndarray) -> Difference:
    """Each of `rows` minus each of `others`. Swapping the two changes only the sign."""
    is_paired = scores.folds[rows] == scores.folds[others]
    gaps = np.where(is_paired[:, None], scores.values[rows] - scores.values[others], np.nan)
    mean, own, draws = moments(gaps)
    own = np.where(scores.is_exact[rows] & scores.is_exact[others], np.nan, own)
    typical, neighbours = _typical_variance(scores, rows, others)
    freedom = np.where(np.isnan(own), np.nan, draws - 1)
    borrowed = np.minimum(MAX_BORROWED, max(neighbours - 2, 0) * freedom)
    row_variance = moments(scores.values)[1]
    floor = _rounding_variance(np.maximum(scores.grain[rows], scores.grain[others]))
    ceiling = MAX_RAISE * np.maximum(row_variance[rows] + row_variance[others], floor)
    moderated = np.minimum((freedom * own + borrowed * typical) / (freedom + borrowed), ceiling)
    plain = np.maximum(own, floor)
    overlap = np.maximum(scores.overlap[rows], scores.overlap[others])
    weight = 1 / np.maximum(draws, 1) + overlap
    error = np.sqrt(np.maximum(plain, moderated) * weight)
    return Difference(mean, error, freedom + borrowed, draws, np.sqrt(plain * weight))


def of_average(gaps: np.ndarray, overlap: float, grain: float) -> Difference:
    """The mean of several paired differences [cells, draws], each cell counting equally.

    The variance is that of each draw's average. If the cells were independent, their scatter about
    that average would estimate it too, so it is borrowed from as far as the two agree. Cells that
    move together, as they do along a key with no effect, lend nothing.
    """
    is_used = usable_cells(gaps)
    means, variances, counts = moments(gaps[is_used])
    if not is_used.any() or counts.max() < 2:
        return untested(means.mean() if is_used.any() else np.nan)
    gaps = gaps[is_used][:, ~np.isnan(gaps[is_used]).all(axis=0)]
    cells, draws = gaps.shape
    # A cell that lacks draws is scaled so that it still adds the variance of its own mean.
    scale = np.sqrt(draws * (draws - 1) / (counts * (counts - 1)))
    deviations = np.nan_to_num(gaps - means[:, None]) * scale[:, None]
    average, floor = deviations.mean(axis=0), _rounding_variance(grain)
    own = (average**2).sum() / (draws - 1)
    scatter = ((deviations - average) ** 2).sum() / ((draws - 1) * max(cells - 1, 1))
    independent, freedom = max(scatter, floor) / cells, counts.mean() - 1
    # Satterthwaite's count of the cells, which is 1 if one of them has all the noise.
    variances = np.maximum(variances, floor) / max(variances.max(), floor, np.finfo(float).tiny)
    effective = variances.sum() ** 2 / (variances**2).sum() if variances.any() else 1
    agreement = independent / own if own > independent else 1
    borrowed = min(MAX_BORROWED, (effective - 1) * freedom) * agreement
    error = np.sqrt(max(own, independent, floor) * (1 / draws + overlap))
    return Difference(*np.array([means.mean(), error, freedom + borrowed, draws, np.nan]))


def usable_cells(gaps: np.ndarray) -> np.ndarray:
    """Which differences [cells, draws] have two draws, or if none has, which have one."""
    counts = np.count_nonzero(~np.isnan(gaps), axis=1)
    return counts >= (2 if (counts > 1).any() else 1)


def untested(mean: float) -> Difference:
    """A difference that has no interval."""
    return Difference(*np.array([mean, np.nan, np.nan, np.nan, np.nan]))


def moments(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean, sample variance and number of the draws that are not missing."""
    known = ~np.isnan(values)
    count = known.sum(axis=-1)
    with np.errstate(all="ignore"):
        mean = np.where(known, values, 0).sum(axis=-1) / count
        squares = np.where(known, values - mean[..., None], 0) ** 2
        return mean, np.where(count > 1, squares.sum(axis=-1) / (count - 1), np.nan), count


def _rounding_variance(grain: np.ndarray | float) -> np.ndarray:
    """The variance of a difference of two roundings. A few error counts can agree by chance."""
    return np.square(grain) / 6


def _typical_variance(
    scores: Scores, rows: np.ndarray, others: np.ndarray
) -> tuple[np.ndarray, int]:
    """For each pair, the mean variance of the differences between its two rows' neighbours.

    A row's neighbours are the rows around it in order of their means, since noise tends to go with
    the level of a metric. Their number is returned too.
    """
    mean, variance, count = moments(scores.values)
    pool = np.flatnonzero(np.isfinite(variance) & ~scores.is_exact)
    size = min(max(len(pool) // 4, _MIN_NEIGHBOURS), len(pool))
    if size < 3:
        return np.zeros(len(rows)), size
    pool = pool[np.argsort(mean[pool], kind="stable")]
    # Scaled so that the dot product of two rows is their covariance.
    centred = np.nan_to_num(scores.values[pool] - mean[pool, None]) / np.sqrt(count[pool, None] - 1)
    start = np.full(len(mean), -1)
    start[pool] = np.clip(np.arange(len(pool)) - size // 2, 0, len(pool) - size)

    def local_means(values: np.ndarray) -> np.ndarray:
        """The mean of each run of neighbours, and a last zero for rows outside the pool."""
        runs = np.lib.stride_tricks.sliding_window_view(values, size, axis=0).mean(axis=-1)
        return np.concatenate([runs, np.zeros_like(runs[:1])])

    variances, shared = local_means(variance[pool]), local_means(centred)
    first, second = start[rows], start[others]
    total = variances[first] + variances[second] - 2 * (shared[first] * shared[second]).sum(axis=1)
    # A row that is a neighbour of both is not compared with itself.
    in_both = np.where((first < 0) | (second < 0), 0, np.maximum(size - abs(first - second), 0))
    return total / (1 - in_both / size**2), size
