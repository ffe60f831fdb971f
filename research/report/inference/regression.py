"""The effects of keys in a random sweep, where few rows differ in one key alone."""

import numpy as np

from research.report.inference import noise
from research.report.inference.design import ABSENT, Design, Factor
from research.report.inference.noise import Difference, Scores

# A numeric key with more values than this is fitted as a line, and not value by value.
MAX_LEVELS = 4


def effects(design: Design, scores: Scores) -> dict[tuple[int, int, int], Difference]:
    """Fits the rows' means as a sum of one term for each key, by least squares.

    Which settings were drawn is part of the noise, so a variance is the sum of two: the jackknife's
    over settings (HC3), and that of the same effect over seeds, which all settings share.

    Returns:
        Each effect by its factor, level and reference level.
    """
    terms: dict[tuple[int, int, int], np.ndarray] = {}
    for index, factor in enumerate(design.factors):
        codes = design.codes[:, index]
        for (level, reference), term in _terms(factor, codes).items():
            # Centred, so that a key that only one learner has takes none of that learner's effect.
            centred = term - term[codes != ABSENT].mean()
            terms[index, level, reference] = np.where(codes == ABSENT, 0, centred)
    means = noise.moments(scores.values)[0]
    is_known = np.isfinite(means)
    x, y = np.column_stack([np.ones(len(means)), *terms.values()])[is_known], means[is_known]
    inverse = np.linalg.pinv(x)
    is_identified = np.isclose(np.diag(inverse @ x), 1)
    fitted, leverage = inverse @ y, np.einsum("ij,ji->i", x, inverse)
    spare = len(y) - round(leverage.sum())
    residuals = y - x @ fitted
    # A row that is alone at its level is fitted exactly, so it is given the others' variance.
    squares = np.where(
        leverage > 1 - 1e-9,
        (residuals**2).sum() / max(spare, 1),
        (residuals / np.maximum(1 - leverage, 1e-9)) ** 2,
    )
    by_draw = inverse @ np.nan_to_num(scores.values[is_known] - y[:, None])
    draws, overlap = by_draw.shape[1], scores.overlap.max()
    over_draws = (by_draw**2).sum(axis=1) / max(draws - 1, 1) * (1 / draws + overlap)
    found = {}
    for column, name in enumerate(terms, 1):
        if not is_identified[column] or spare < 1:
            found[name] = noise.untested(fitted[column] if is_identified[column] else np.nan)
            continue
        parts = np.array([inverse[column] ** 2 @ squares, over_draws[column]])
        shares = parts / parts.sum() if parts.any() else np.array([1, 0])
        freedom = 1 / (shares**2 / [spare, max(draws - 1, 1)]).sum()  # Satterthwaite's
        error = max(parts.sum() ** 0.5, 1e-9 * np.abs(y).max())  # the fit has rounding errors
        found[name] = Difference(*np.array([fitted[column], error, freedom, np.nan, np.nan]))
    return found


def _terms(factor: Factor, codes: np.ndarray) -> dict[tuple[int, int], np.ndarray]:
    """A factor's columns of the fit, by the level and reference that each one's weight compares."""
    values = [level[0] for level in factor.levels]
    if len(values) > MAX_LEVELS and not any(isinstance(value, str) for value in values):
        order = np.argsort(values)
        return {(int(order[-1]), int(order[0])): np.argsort(order)[codes] / (len(values) - 1)}
    levels = (level for level in range(len(values)) if level != factor.reference)
    return {(level, factor.reference): (codes == level).astype(float) for level in levels}
