"""Error bars and tests. Draws lie along the last axis, and NaN is a draw that is missing."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

ALPHA, POWER = 0.05, 0.8
MAX_SEEDS = 1000


class Estimate(NamedTuple):
    """A mean, the half-width of its 95% interval, and the two-sided p-value for its being zero."""

    mean: np.ndarray
    ci: np.ndarray
    p: np.ndarray
    draws: np.ndarray
    deviation: np.ndarray


def t_interval(deviation: ArrayLike, count: ArrayLike, overlap: ArrayLike = 0.0) -> np.ndarray:
    """Half-width of the 95% Student-t interval for a mean of `count` draws; NaN for one draw.

    `deviation` is the sample standard deviation, with divisor n - 1. Folds share training rows,
    so for them `overlap` is n_test / n_train (Nadeau and Bengio, 2003).
    """
    n = np.where(np.asarray(count) > 1, count, np.nan)
    error = np.asarray(deviation) * np.sqrt(1 / n + np.asarray(overlap))
    return special.stdtrit(n - 1, 1 - ALPHA / 2) * error


def estimate(values: ArrayLike, overlap: ArrayLike = 0.0, grain: ArrayLike = 0.0) -> Estimate:
    """The mean of some draws, with Student's interval and test, corrected by `overlap`.

    An error rate moves in steps of `grain`, so a few seeds can agree exactly by chance. Their
    deviation is taken to be at least that of the difference of two such roundings.
    """
    values = np.asarray(values, float)
    known = ~np.isnan(values)
    n = known.sum(axis=-1)
    with np.errstate(all="ignore"):
        mean = np.where(known, values, 0).sum(axis=-1) / n
        squares = np.where(known, values - mean[..., None], 0) ** 2
        deviation = np.maximum(np.sqrt(squares.sum(axis=-1) / (n - 1)), np.divide(grain, 6**0.5))
        deviation = np.where(n > 1, deviation, np.nan)
        t = np.where(mean == 0, 0 * deviation, mean / (deviation * np.sqrt(1 / n + overlap)))
    p = 2 * special.stdtr(n - 1, -np.abs(t))
    return Estimate(mean, t_interval(deviation, n, overlap), p, n, deviation)


def holm(p: ArrayLike) -> np.ndarray:
    """Holm's adjusted p-values: the chance that any true null falls below α is at most α."""
    p = np.asarray(p, float)
    order = np.argsort(p)[: np.count_nonzero(~np.isnan(p))]
    adjusted = np.full(len(p), np.nan)
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return adjusted


def wilson(rate: ArrayLike, count: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """The ends of the 95% Wilson interval for a rate seen in `count` rows."""
    rate, pull = np.asarray(rate, float), special.ndtri(1 - ALPHA / 2) ** 2 / np.asarray(count)
    centre = (rate + pull / 2) / (1 + pull)
    reach = np.sqrt(pull * rate * (1 - rate) + pull**2 / 4) / (1 + pull)
    return (centre - reach).clip(min=0), (centre + reach).clip(max=1)
