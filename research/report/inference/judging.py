"""From an estimated difference to its interval, p-value and verdict."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from research.report.inference.noise import Difference
from research.report.statistics import ALPHA, MAX_SEEDS, POWER

DIFFERS, CLOSE, UNRESOLVED = "differs", "close", "unresolved"
# A row that is far noisier than its neighbours borrows degrees of freedom that it has no right to.
# So a pair must also pass the plain t-test, with a correction of at most this.
PLAIN_CORRECTION = 1.5


class Judged(NamedTuple):
    """Comparisons, as arrays of one shape.

    Attributes:
        ci: the half-width of an interval that excludes zero exactly when `p` is under 0.05.
        p: corrected for the study's other comparisons. NaN, like `ci`, if there is no test.
        seeds_needed: to settle an unresolved one. Infinite if that is over `MAX_SEEDS`, and NaN
            if it cannot be estimated.
    """

    difference: np.ndarray
    ci: np.ndarray
    p: np.ndarray
    verdict: np.ndarray
    seeds_needed: np.ndarray

    def at(self, index: int) -> "Judged":
        return Judged(*(column[index] for column in self))


def judge(found: Difference, correction: ArrayLike, margin: float, over_seeds: bool) -> Judged:
    """Tests at the level 0.05 / `correction`. An interval within ± `margin` is close.

    Args:
        over_seeds: whether the draws are seeds, so that more of them can be asked for.
    """
    size, correction = np.abs(found.mean), np.broadcast_to(correction, np.shape(found.mean))
    p, ci = np.zeros(np.shape(size)), np.zeros(np.shape(size))
    for error, freedom, factor in _tests(found, correction):
        with np.errstate(all="ignore"):
            t = np.where(size == 0, 0 * error, size / error)
        p = np.maximum(p, np.minimum(2 * special.stdtr(freedom, -t) * factor, 1))
        ci = np.maximum(ci, -special.stdtrit(freedom, ALPHA / factor / 2) * error)
    verdict = np.where(p < ALPHA, DIFFERS, np.where(size + ci <= margin, CLOSE, UNRESOLVED))
    is_open = (verdict == UNRESOLVED) & np.isfinite(ci) & np.isfinite(found.draws)
    needed = np.full(np.shape(p), np.nan)
    if over_seeds and is_open.any():
        unsettled = Difference(*(np.asarray(column)[is_open] for column in found))
        needed[is_open] = _seeds_needed(unsettled, correction[is_open], margin)
    return Judged(found.mean, ci, p, verdict, needed)


def margin_for(means: np.ndarray, is_percentage: bool) -> float:
    """How small a difference counts as close, to one digit, given the means of the table's rows.

    For an error rate it is one point, or half the lowest rate if that is less, down to 0.2 points.
    For any other metric it is 2% of the smallest mean.
    """
    sizes = np.abs(means[np.isfinite(means)])
    smallest = sizes.min() if sizes.size else 0.0
    margin = np.clip(smallest / 2, 0.002, 0.01) if is_percentage else 0.02 * smallest
    return float(f"{margin:.1g}")


def _tests(found: Difference, correction: np.ndarray) -> list[tuple[np.ndarray, ...]]:
    """The standard error, degrees of freedom and correction of each test that must be passed."""
    moderated = found.error, found.freedom, correction
    plain = found.plain_error, found.draws - 1, np.minimum(correction, PLAIN_CORRECTION)
    is_pair = found.plain_error > 0
    return [
        moderated,
        tuple(np.where(is_pair, *both) for both in zip(plain, moderated, strict=True)),
    ]


def _seeds_needed(found: Difference, correction: np.ndarray, margin: float) -> np.ndarray:
    """The fewest seeds that give `differs` or `close` 4 times in 5, if the gap is as it seems."""
    gap = np.maximum(np.abs(found.mean), margin - np.abs(found.mean))
    too_few, enough = found.draws.astype(float), np.full(len(gap), MAX_SEEDS + 1.0)
    while (enough - too_few > 1).any():
        seeds, suffices = np.ceil((too_few + enough) / 2), np.ones(len(gap), bool)
        for error, freedom, factor in _tests(found, correction):
            freedom = freedom + seeds - found.draws
            reach = special.stdtrit(freedom, POWER) - special.stdtrit(freedom, ALPHA / factor / 2)
            suffices &= reach * error * np.sqrt(found.draws / seeds) <= gap
        too_few, enough = np.where(suffices, too_few, seeds), np.where(suffices, seeds, enough)
    return np.where(enough > MAX_SEEDS, np.inf, enough)
