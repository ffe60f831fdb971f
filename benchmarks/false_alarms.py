"""The false alarms and the power of the report's verdicts, on simulated studies with three seeds.

    python benchmarks/false_alarms.py [STUDIES]

It prints the two tables of docs/statistics.md. The rule beside it is the plain paired t-test, with
Holm's correction against the baseline and Bonferroni's over all pairs against the best row.
"""

import itertools
import math
import sys
from collections.abc import Callable

import numpy as np
import pandas as pd

from research.report import statistics
from research.report.inference.design import Design
from research.report.inference.judging import DIFFERS
from research.report.inference.noise import Scores
from research.report.inference.table import ComparisonTable

SEEDS = 3
SHAPES = [(2,), (3,), (6,), (2, 2), (2, 2, 3), (2, 2, 3, 3)]
# From a generator and each row's levels [rows, keys], to the noise [rows, seeds].
Noise = Callable[[np.random.Generator, np.ndarray], np.ndarray]


def equal(rng: np.random.Generator, levels: np.ndarray) -> np.ndarray:
    return rng.normal(size=(len(levels), SEEDS))


def unequal(rng: np.random.Generator, levels: np.ndarray) -> np.ndarray:
    """Deviations spread evenly, on a log scale, over a factor of 30."""
    return equal(rng, levels) * 30 ** rng.uniform(-0.5, 0.5, (len(levels), 1))


def one_noisy(rng: np.random.Generator, levels: np.ndarray) -> np.ndarray:
    """One row has 10 times the deviation of the others."""
    return equal(rng, levels) * np.where(rng.permutation(len(levels)) == 0, 10, 1)[:, None]


def shared(rng: np.random.Generator, levels: np.ndarray) -> np.ndarray:
    """Rows with the same value of the first key share most of their noise."""
    return equal(rng, levels) + 3 * equal(rng, levels)[levels[:, 0]]


def skewed(rng: np.random.Generator, levels: np.ndarray) -> np.ndarray:
    """Now and then a seed does much worse."""
    return rng.lognormal(size=(len(levels), SEEDS))


NOISES = [equal, unequal, one_noisy, shared, skewed]


def grid(shape: tuple[int, ...]) -> Design:
    levels = list(itertools.product(*map(range, shape)))
    return Design(pd.DataFrame(levels, columns=list("abcd"[: len(shape)]), dtype=object))


def table_of(design: Design, values: np.ndarray, over_seeds: bool = False) -> ComparisonTable:
    zeros = np.zeros(len(values))
    scores = Scores(values, zeros > 0, zeros, zeros, zeros)
    return ComparisonTable(design, scores, margin=0, over_seeds=over_seeds)


def plain_rule(values: np.ndarray, best: int) -> tuple[np.ndarray, np.ndarray]:
    """Which rows the plain t-test tells from the first row, and which from the best."""
    from_first = statistics.holm([np.nan, *statistics.estimate(values[1:] - values[0]).p])
    from_best = statistics.estimate(values - values[best]).p * math.comb(len(values), 2)
    return from_first < statistics.ALPHA, from_best < statistics.ALPHA


def false_alarms(shape: tuple[int, ...], noise: Noise, studies: int) -> tuple[float, float]:
    """The share of studies with no real difference in which anything differs: Ablax's, the plain.

    The best row is picked by the very scores that are tested, which is the worst case.
    """
    rng, design, alarms = np.random.default_rng(0), grid(shape), []
    rows = np.arange(len(design.codes))
    for _ in range(studies):
        values = noise(rng, design.codes)
        table, best = table_of(design, values), int(values.mean(axis=1).argmin())
        pairs = table.pairs(np.tile(rows, 2), np.repeat([0, best], len(rows)))
        is_alarm = (pairs.verdict == DIFFERS).any() or any(
            effects[0].judged.verdict == DIFFERS or table.dependences(effects[0])
            for effects in table.effects
        )
        alarms.append((is_alarm, np.any(plain_rule(values, best))))
    ours, plain = np.mean(alarms, axis=0)
    return ours, plain


def power(shape: tuple[int, ...], noise: Noise, gap: float, studies: int) -> list[float]:
    """How often a real gap is found, when the last value of the first key adds it to its rows.

    Returns:
        The shares for that key's effect; for the last row against the first, by Ablax and by the
        plain rule; and for the last row against the best, by both.
    """
    rng, design, found = np.random.default_rng(0), grid(shape), []
    is_worse = design.codes[:, 0] == shape[0] - 1
    for _ in range(studies):
        values = noise(rng, design.codes) + gap * is_worse[:, None]
        table, best = table_of(design, values), int(values.mean(axis=1).argmin())
        effects = (effect for effects in table.effects for effect in effects)
        effect = next(e for e in effects if (e.factor, e.level) == (0, shape[0] - 1))
        first, against_best = table.pairs(len(values) - 1, [0, best]).verdict == DIFFERS
        plain = plain_rule(values, best)
        is_found = effect.judged.verdict == DIFFERS
        found.append((is_found, first, plain[0][-1], against_best, plain[1][-1]))
    return np.mean(found, axis=0).tolist()


def main(studies: int) -> None:
    def line(*cells: str) -> None:
        print(f"| {' | '.join(cells)} |", flush=True)

    line("grid", *(noise.__name__.replace("_", " ") for noise in NOISES))
    line("---", *["---:"] * len(NOISES))
    for shape in SHAPES:
        shares = (false_alarms(shape, noise, studies) for noise in NOISES)
        line(" × ".join(map(str, shape)), *(f"{100 * a:.1f} ({100 * b:.1f})" for a, b in shares))
    print()
    line("grid", "noise", "gap", "the key's effect", "a row against the first", "against the best")
    line("---", "---", *["---:"] * 4)
    for shape, gap in [((2,), 5), ((6,), 5), ((2, 2, 3), 2), ((2, 2, 3), 8), ((2, 2, 3, 3), 8)]:
        for noise in (equal, unequal):
            effect, *pairs = (f"{100 * s:.0f}" for s in power(shape, noise, gap, studies // 4))
            cells = [effect, f"{pairs[0]} ({pairs[1]})", f"{pairs[2]} ({pairs[3]})"]
            line(" × ".join(map(str, shape)), noise.__name__, str(gap), *cells)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 2000)
