"""From an estimated difference to its interval, p-value and verdict."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from research.report.inference.noise import Difference
from research.report.statistics import ALPHA, MAX_SEEDS, POWER

DIFFERS, CLOSE, UNRESOLVED = "differs", "close", "unresolved"
# A pair of rows also has a plain t-test, which bounds the moderated one on both sides. A row that
# is far noisier than its neighbours borrows degrees of freedom that it has no right to, so the pair
# must pass the plain test with a correction of at most this.
LENIENT_CORRECTION = 1.5
# Two rows that move in step are steadier than their neighbours suggest, so it is enough to pass the
# plain test with this many times the full correction.
STRICT_FACTOR = 5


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


class _Test(NamedTuple):
    """A two-sided t-test at the level 0.05 / `correction`."""

    error: np.ndarray
    freedom: np.ndarray
    correction: np.ndarray

    def p(self, size: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            t = np.where(size == 0, 0 * self.error, size / self.error)
        return np.minimum(2 * special.stdtr(self.freedom, -t) * self.correction, 1)

    def ci(self) -> np.ndarray:
        return -special.stdtrit(self.freedom, ALPHA / self.correction / 2) * self.error

    def detectable(self) -> np.ndarray:
        """The smallest gap that it finds 4 times in 5."""
        return self.ci() + special.stdtrit(self.freedom, POWER) * self.error


def judge(found: Difference, correction: ArrayLike, margin: float, over_seeds: bool) -> Judged:
    """Tests at the level 0.05 / `correction`. An interval within ± `margin` is close.

    Args:
        over_seeds: whether the draws are seeds, so that more of them can be asked for.
    """
    size, correction = np.abs(found.mean), np.broadcast_to(correction, np.shape(found.mean))
    moderated, lenient, strict = tests = _tests(found, correction)
    p = np.minimum(np.maximum(moderated.p(size), lenient.p(size)), strict.p(size))
    widths = [test.ci() for test in tests]
    ci = np.minimum(np.maximum(widths[0], widths[1]), widths[2])
    # Calling a pair close raises no false alarm, so the lenient test may do that alone.
    narrow = np.maximum(widths[1], size)
    ci = np.where((p >= ALPHA) & (size + ci > margin) & (size + narrow <= margin), narrow, ci)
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


def _tests(found: Difference, correction: np.ndarray) -> tuple[_Test, _Test, _Test]:
    """The moderated, lenient and strict tests. Unless it is a pair of rows, all three are one."""
    is_pair = np.isfinite(found.plain_error)
    error = np.where(is_pair, found.plain_error, found.error)
    freedom = np.where(is_pair, found.draws - 1, found.freedom)
    lenient = np.where(is_pair, np.minimum(correction, LENIENT_CORRECTION), correction)
    return (
        _Test(found.error, found.freedom, correction),
        _Test(error, freedom, lenient),
        _Test(error, freedom, np.where(is_pair, STRICT_FACTOR * correction, correction)),
    )


def _seeds_needed(found: Difference, correction: np.ndarray, margin: float) -> np.ndarray:
    """The fewest seeds that give `differs` or `close` 4 times in 5, if the gap is as it seems."""
    size = np.abs(found.mean)
    too_few, enough = found.draws.astype(float), np.full(len(size), MAX_SEEDS + 1.0)
    while (enough - too_few > 1).any():
        seeds = np.ceil((too_few + enough) / 2)
        tests = _tests(_with_seeds(found, seeds), correction)
        moderated, lenient, strict = (test.detectable() for test in tests)
        would_differ = np.minimum(np.maximum(moderated, lenient), strict) <= size
        suffices = would_differ | (size + np.maximum(lenient, size) <= margin)
        too_few, enough = np.where(suffices, too_few, seeds), np.where(suffices, seeds, enough)
    return np.where(enough > MAX_SEEDS, np.inf, enough)


def _with_seeds(found: Difference, seeds: np.ndarray) -> Difference:
    """The same estimates as if from more seeds, beside which what is borrowed counts for less."""
    freedom, shrink = found.freedom + seeds - found.draws, np.sqrt(found.draws / seeds)
    raised = np.nan_to_num(found.error**2 - found.plain_error**2)
    error = np.sqrt(found.error**2 - raised * (1 - found.freedom / freedom))
    return Difference(found.mean, shrink * error, freedom, seeds, shrink * found.plain_error)
