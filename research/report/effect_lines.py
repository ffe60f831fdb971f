"""The finding's line for each varied key: its effect, its verdict, and what it depends on."""

import collections
import math

import numpy as np
import pandas as pd

from research.errors import counted
from research.report import wording
from research.report.comparison import Comparison
from research.report.inference.design import Factor
from research.report.inference.judging import CLOSE, DIFFERS, UNRESOLVED
from research.report.inference.table import Dependence, Effect
from research.report.numbers import Numbers

_MAX_LISTED = 4  # of a key's further values; more are only counted


def lines(comparison: Comparison) -> list[str]:
    """One for each key, the largest effect first."""
    numbers, comparisons, found = Numbers(comparison), comparison.comparisons(), []
    for leading, *others in comparisons.effects:
        factor = comparison.design.factors[leading.factor]
        dependences = comparisons.dependences(leading)
        sentences = [
            f"{_keys(factor)}: {_leading(comparison, numbers, leading, bool(dependences))}",
            _others(comparison, numbers, others),
            _dependences(comparison, numbers, leading, dependences),
            _left_out(comparison, leading),
        ]
        found.append(" ".join(filter(None, sentences)))
    return found


def _leading(comparison: Comparison, numbers: Numbers, effect: Effect, varies: bool) -> str:
    """The sentence on a key's largest effect. `varies` says that it depends on another key."""
    factor, judged = comparison.design.factors[effect.factor], effect.judged
    value, reference = _level(factor, effect.level), _level(factor, effect.reference)
    if np.isnan(judged.difference):
        why = _obstacle(comparison, effect)
        return f"{value} cannot be compared with {reference}, since {why} ({UNRESOLVED})."
    said = f"{numbers.name} {numbers.change(judged, _row(effect))}"
    if numbers.is_zero(judged, _row(effect)):
        said += f" from {reference} to {value}"
    else:
        said += f" with {value} than with {reference}"
    return f"{'on average, ' if varies else ''}{said} ({numbers.verdict(judged)})."


def _dependences(
    comparison: Comparison, numbers: Numbers, effect: Effect, dependences: list[Dependence]
) -> str:
    """The effect at both ends of the key that it depends on most. Further keys are only named."""
    if not dependences:
        return ""
    factor = comparison.design.factors[effect.factor]
    first, *others = (comparison.design.factors[one.factor] for one in dependences)
    ends = [
        f"{numbers.signed(difference, math.nan, _row(effect))} at {_setting(first, level)}"
        for level, difference in zip(dependences[0].levels, dependences[0].differences, strict=True)
    ]
    subject = f"The effect of {_level(factor, effect.level)}" if factor.levels[2:] else "The effect"
    said = f"{subject} depends on {_keys(first)}: it is {ends[0]} and {ends[1]}."
    if others:
        said += f" It also depends on {wording.listed(list(map(_keys, others)))}."
    return said


def _left_out(comparison: Comparison, effect: Effect) -> str:
    """What an effect leaves out, since a value that often diverges looks better without those."""
    if not effect.cells or np.isnan(effect.judged.difference):
        return ""
    factor, diverged = comparison.design.factors[effect.factor], comparison.table["n_diverged"]
    losses = [
        f"{counted(lost, 'member')} that diverged at {_setting(factor, level)}"
        for side, level in enumerate((effect.level, effect.reference))
        if (lost := int(diverged[[row for cell in effect.cells for row in cell[side]]].sum()))
    ]
    if losses:
        return f"This leaves out {wording.listed(losses)}."
    if count := comparison.comparisons().cells_left_out(effect):
        return f"This leaves out {counted(count, 'pair')} of settings with too few results."
    return ""


def _others(comparison: Comparison, numbers: Numbers, effects: list[Effect]) -> str:
    """The verdicts on a key's further values."""
    if not effects:
        return ""
    if len(effects) <= _MAX_LISTED:
        return " ".join(_further(comparison, numbers, effect) for effect in effects)
    counts = collections.Counter(str(effect.judged.verdict) for effect in effects)
    clauses = [
        f"{counts[verdict]:,} {_verb(verdict, counts[verdict])}"
        for verdict in (DIFFERS, CLOSE, UNRESOLVED)
        if counts[verdict]
    ]
    if len(clauses) == 1:
        return f"Its other {clauses[0].replace(' ', ' values ', 1)}."
    return f"Of its {len(effects):,} other values, {wording.listed(clauses)}."


def _further(comparison: Comparison, numbers: Numbers, effect: Effect) -> str:
    value, judged = _level(comparison.design.factors[effect.factor], effect.level), effect.judged
    if np.isnan(judged.difference):
        return f"There is no comparison for {value}, since {_obstacle(comparison, effect)}."
    return f"With {value} it {numbers.change(judged, _row(effect))} ({numbers.verdict(judged)})."


def _obstacle(comparison: Comparison, effect: Effect) -> str:
    """Why an effect has no estimate."""
    if not effect.cells:
        return "other keys change with it"
    factor, table = comparison.design.factors[effect.factor], comparison.table
    for side, level in enumerate((effect.level, effect.reference)):
        rows = table.iloc[[row for cell in effect.cells for row in cell[side]]]
        if (rows["n_diverged"] == rows["n"]).all():
            return f"every member diverged at {_setting(factor, level)}"
    return "the two sides share no seed or fold with a result"


def _verb(verdict: str, count: int) -> str:
    if verdict == DIFFERS:
        return "differs" if count == 1 else "differ"
    return f"is {verdict}" if count == 1 else f"are {verdict}"


def _row(effect: Effect) -> int:
    """The row whose precision an effect with no interval is written to."""
    return effect.cells[0].rows[0] if effect.cells else 0


def _keys(factor: Factor) -> str:
    return " with ".join(map(wording.value, factor.keys))


def _setting(factor: Factor, level: int) -> str:
    return wording.setting(
        pd.DataFrame([factor.levels[level]], columns=factor.keys, dtype=object), 0
    )


def _level(factor: Factor, level: int) -> str:
    values = ", ".join(map(wording.value, factor.levels[level]))
    return f"({values})" if len(factor.keys) > 1 else values
