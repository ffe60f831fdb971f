"""`ComparisonTable`: every comparison that a study makes of one metric, each with one verdict."""

import functools
import itertools
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from research.report.inference import judging, noise, regression
from research.report.inference.design import ABSENT, Cell, Contrast, Design, match
from research.report.inference.judging import CLOSE, DIFFERS, UNRESOLVED, Judged
from research.report.inference.noise import Difference, Scores


class Effect(NamedTuple):
    """A level of a factor against its reference level.

    Attributes:
        factor, level, reference: indices into the design's factors, and that factor's levels.
        cells: the rows that it compares. A fitted effect has none.
    """

    factor: int
    level: int
    reference: int
    judged: Judged
    cells: list[Cell]

    @property
    def is_pair(self) -> bool:
        """Whether it compares just two rows, and is no average."""
        return Contrast(self.factor, self.level, self.cells).pair is not None


class Dependence(NamedTuple):
    """Another factor that changes an effect: two of its levels, and the effect at each."""

    factor: int
    levels: tuple[int, int]
    differences: tuple[float, float]


class ComparisonTable:
    """The chance that any of its verdicts is a false `differs` is held to 5%.

    By Bonferroni's rule, the keys' effects share half of that. The other half goes to all pairs of
    rows, which covers a best row that was picked by looking, and to the dependences between keys.

    Args:
        margin: how small a difference counts as close.
        over_seeds: whether to estimate the seeds that would settle an unresolved comparison.
    """

    def __init__(self, design: Design, scores: Scores, margin: float, over_seeds: bool):
        self.design, self.scores, self.margin = design, scores, margin
        self._over_seeds = over_seeds
        contrasts = [] if design.is_scattered else design.contrasts
        self._planned = {frozenset(c.pair) for c in contrasts if c.pair}
        self._fitted = regression.effects(design, scores) if design.is_scattered else {}
        effects = len(self._fitted) + sum(bool(contrast.cells) for contrast in contrasts)
        pairs = max(math.comb(len(scores.values), 2), 1)
        sizes = [math.comb(len(factor.levels), 2) for factor in design.factors]
        dependences = sum(a * b for a, b in itertools.combinations(sizes, 2))
        is_crossed = any(len(contrast.cells) > 1 for contrast in contrasts)
        self._effect_correction = 2 * max(effects, 1)
        self._pair_correction = (4 if is_crossed else 2) * pairs
        self._dependence_correction = 4 * dependences
        if effects == len(self._planned) and pairs <= self._effect_correction:
            self._effect_correction = self._pair_correction = pairs  # every effect is such a pair

    def pairs(self, rows: ArrayLike, others: ArrayLike) -> Judged:
        """Each of `rows` minus each of `others`. A pair has the same verdict in either order."""
        first, second = np.broadcast_arrays(np.atleast_1d(rows), others)
        both = zip(first.tolist(), second.tolist(), strict=True)
        is_planned = [frozenset(pair) in self._planned for pair in both]
        correction = np.where(is_planned, self._effect_correction, self._pair_correction)
        return self._judge(noise.of_pairs(self.scores, first, second), correction)

    @functools.cached_property
    def effects(self) -> list[list[Effect]]:
        """A list for each factor, the largest first. Each list starts with its leading effect."""
        by_factor: dict[int, list[Effect]] = {}
        for effect in self._fitted_effects() if self._fitted else self._matched_effects():
            by_factor.setdefault(effect.factor, []).append(effect)
        for effects in by_factor.values():
            effects.insert(0, effects.pop(_leading(effects)))
        return sorted(by_factor.values(), key=lambda effects: -_size(effects[0]))

    def dependences(self, effect: Effect) -> list[Dependence]:
        """The factors at whose levels that effect differs, the largest first."""
        if len(effect.cells) < 2 or np.isnan(effect.judged.ci):
            return []
        gaps = self._gaps(effect.cells)
        is_used = noise.usable_cells(gaps)
        cells = list(itertools.compress(effect.cells, is_used))
        codes, others = (self.design.codes[[cell[side][0] for cell in cells]] for side in (0, 1))
        codes = np.where(codes == others, codes, ABSENT)
        found = [self._dependence(f, codes, gaps[is_used], cells) for f in range(codes.shape[1])]
        return sorted(filter(None, found), key=lambda one: -np.ptp(one.differences))

    def cells_left_out(self, effect: Effect) -> int:
        """How many of an effect's cells have too few results to count in it."""
        return int(np.sum(~noise.usable_cells(self._gaps(effect.cells))))

    def _fitted_effects(self) -> list[Effect]:
        return [
            Effect(*name, self._judge(found, self._effect_correction), [])
            for name, found in self._fitted.items()
        ]

    def _matched_effects(self) -> list[Effect]:
        contrasts = self.design.contrasts
        if not contrasts:
            return []
        # An effect that compares just two rows is that pair's comparison.
        pairs = np.array([contrast.pair or (0, 0) for contrast in contrasts])
        found = np.array(noise.of_pairs(self.scores, *pairs.T))
        for index, contrast in enumerate(contrasts):
            if not contrast.pair:
                found[:, index] = self._average(self._gaps(contrast.cells), contrast.cells)
        judged = self._judge(Difference(*found), self._effect_correction)
        return [self._effect(contrast, judged.at(i)) for i, contrast in enumerate(contrasts)]

    def _effect(self, contrast: Contrast, judged: Judged) -> Effect:
        reference = self.design.factors[contrast.factor].reference
        return Effect(contrast.factor, contrast.level, reference, judged, contrast.cells)

    def _dependence(
        self, factor: int, codes: np.ndarray, gaps: np.ndarray, cells: list[Cell]
    ) -> Dependence | None:
        """Tests an effect's `gaps` at the two levels of `factor` where they are furthest apart."""
        levels = [level for level in np.unique(codes[:, factor]).tolist() if level != ABSENT]
        if len(levels) < 2:
            return None
        means = noise.moments(gaps)[0]
        order = sorted(levels, key=lambda level: means[codes[:, factor] == level].mean())
        if not (matched := next(match(codes, factor, order[:1], order[-1]))):
            return None
        low, high = (_side_means(gaps, [cell[side] for cell in matched]) for side in (0, 1))
        low, high = low + 0 * high, high + 0 * low  # only the draws that both have
        found = self._average(np.concatenate([2 * high, -2 * low]), cells)
        if (
            judging.judge(found, self._dependence_correction, 0, over_seeds=False).verdict
            != DIFFERS
        ):
            return None
        at_low, at_high = (float(np.nanmean(noise.moments(side)[0])) for side in (low, high))
        return Dependence(factor, (order[0], order[-1]), (at_low, at_high))

    def _gaps(self, cells: list[Cell]) -> np.ndarray:
        """[cells, draws], the paired difference in each cell."""
        scores = self.scores
        first, second = (_side_means(scores.values, [c[side] for c in cells]) for side in (0, 1))
        is_paired = [scores.folds[c.rows[0]] == scores.folds[c.references[0]] for c in cells]
        return np.where(np.array(is_paired, bool)[:, None], first - second, np.nan)

    def _average(self, gaps: np.ndarray, cells: list[Cell]) -> Difference:
        rows, scores = [row for cell in cells for side in cell for row in side], self.scores
        if not rows:
            return noise.untested(np.nan)
        if (scores.is_exact[rows] | np.isnan(scores.values[rows]).all(axis=1)).all():
            gaps = gaps[:, :1]
        return noise.of_average(gaps, scores.overlap[rows].max(), scores.grain[rows].max())

    def _judge(self, found: Difference, correction: ArrayLike) -> Judged:
        return judging.judge(found, correction, self.margin, self._over_seeds)


def _side_means(values: np.ndarray, sides: list[list[int]]) -> np.ndarray:
    """[sides, draws], the mean of each list of rows. Rows with no result at all are left out."""
    means = values[[rows[0] for rows in sides]]
    for index, rows in enumerate(sides):
        if len(rows) > 1 and (has_result := ~np.isnan(values[rows]).all(axis=1)).any():
            means[index] = values[rows][has_result].mean(axis=0)
    return means


def _size(effect: Effect) -> float:
    return -1.0 if np.isnan(effect.judged.difference) else abs(float(effect.judged.difference))


def _leading(effects: list[Effect]) -> int:
    """The index of the largest effect that differs. One that is close leads only if all are."""
    priority = {DIFFERS: 2, UNRESOLVED: 1, CLOSE: 0}
    ranks = [(_size(e) >= 0, priority[str(e.judged.verdict)], _size(e)) for e in effects]
    return ranks.index(max(ranks))
