"""Judges an experiment's claims against its results."""

import decimal
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from research.claims import Bound, Claim, Close, Difference, Higher, Rises, Trend, Where, Within
from research.errors import InputError, unknown
from research.report import selection, wording
from research.report.comparison import Comparison
from research.report.statistics import Estimate
from research.store.records import Verdict

HELD, MISSED, NOT_RUN = "held", "missed", "not run"


class _Test(NamedTuple):
    """One of the things that a claim asserts. `slack` is by how much it holds, if positive."""

    found: Estimate
    slack: float


def check(claims: Sequence[Claim], labels: pd.DataFrame) -> None:
    """Before training: each claim must speak of rows that the table will have."""
    for claim in claims:
        if not isinstance(claim, Within | Difference | Trend):
            raise InputError(f"{claim!r} is not a claim; make one from research.claims")
        if isinstance(claim, Within) and _limits(claim) == (-math.inf, math.inf):
            raise InputError(f"the claim on {claim.metric} has no bound; give at_least or at_most")
        list(_cases(claim, labels))


def skip(claim: Claim, reason: str, outcome: str = NOT_RUN) -> Verdict:
    """The verdict on a claim that could not be tested."""
    return Verdict(words(claim), _published(claim), reason, outcome)


def judge(claim: Claim, comparison: Comparison) -> Verdict:
    """The verdict on a claim. If it asserts several things, the one that fares worst is shown."""
    cases, table = list(_cases(claim, comparison.labels)), comparison.table
    troubles = table.filter(regex="^n_(diverged|failed|pending)").iloc[np.concatenate(cases)]
    if troubles.to_numpy().any():
        return skip(claim, "members diverged or failed", MISSED)
    if claim.metric not in (known := comparison.tables.metrics):
        return skip(claim, str(unknown("metric", claim.metric, known)), MISSED)
    with np.errstate(all="ignore"):
        tests = [_test(claim, comparison, rows) for rows in cases]
    if not all(np.isfinite(test.found.mean) for test in tests):
        zero = ", or is zero and has no logarithm" if getattr(claim, "log", False) else ""
        return skip(claim, f"{claim.metric} is missing{zero}", MISSED)
    worst = int(np.argmin(np.nan_to_num([test.slack for test in tests], nan=-np.inf)))
    (found, slack), reach = tests[worst], comparison.reach(claim.metric)[cases[worst][0]]
    measured = _measurement(claim, found, reach) + (
        f" (worst of {len(tests)})" if tests[1:] else ""
    )
    if np.isnan(slack):
        return skip(claim, f"{measured}; one seed gives no interval", MISSED)
    holds = slack >= 0 if isinstance(claim, Within | Close) else slack > 0
    return Verdict(words(claim), _published(claim), measured, HELD if holds else MISSED)


def words(claim: Any) -> str:
    """What a claim asserts, as a clause."""
    if claim.says:
        return claim.says
    subject = claim.metric + (f" at {selection.spell(claim.where)}" if claim.where else "")
    if isinstance(claim, Within):
        ends = {"at least": claim.at_least, "at most": claim.at_most}
        given = {end: _bound(claim, value) for end, value in ends.items() if value is not None}
        bounds = " and ".join(f"{end} {value}" for end, value in given.items())
        average = " on average" if claim.average else ""
        rounded = " when rounded" if any(isinstance(end, str) for end in ends.values()) else ""
        return f"{subject} is {bounds}{average}{rounded}"
    other, verb = f"at {selection.spell(claim.than)}", type(claim).__name__.lower()
    if isinstance(claim, Close):
        return f"{subject} is within {_bound(claim, claim.margin)} of that {other}"
    if isinstance(claim, Difference):
        return f"{subject} is {verb} than {other}"
    return f"{subject} {verb} with {claim.along}" + (f", more than {other}" if claim.than else "")


def _bound(claim: Claim, value: float | str) -> str:
    """A claim's bound, in the units that the measured value is shown in."""
    if isinstance(value, str) or wording.factor(claim.metric) == 1:
        return str(value)
    points = " point" if value == 0.01 else " points"
    return f"{100 * value:g}{points if isinstance(claim, Close) else '%'}"


def _cases(claim: Any, labels: pd.DataFrame) -> Iterator[np.ndarray]:
    """The rows behind each thing that a claim asserts."""
    rows = np.array(_rows(claim, labels, claim.where))
    if isinstance(claim, Within):
        yield from [rows] if claim.average else rows[:, None]
    elif isinstance(claim, Difference):
        yield from np.stack([rows, _partners(claim, labels, rows)], axis=1)
    else:
        selection.select(labels, {claim.along: []})
        kinds = selection.kinds(labels.drop(columns=claim.along).iloc[rows])
        for line in (rows[kinds == kind] for kind in np.unique(kinds)):
            values = labels[claim.along].iloc[line].tolist()
            if len(line) < 2:
                raise InputError(f"the claim that {words(claim)} picks one value of {claim.along}")
            if not any(isinstance(value, str) for value in values):
                line = line[np.argsort(values)]
            yield np.concatenate([line, _partners(claim, labels, line)]) if claim.than else line


def _rows(claim: Claim, labels: pd.DataFrame, where: Where) -> list[int]:
    if rows := selection.select(labels, where):
        return rows
    raise InputError(f"a claim on {claim.metric} needs {selection.spell(where)}, which no row has")


def _partners(claim: Any, labels: pd.DataFrame, rows: np.ndarray) -> np.ndarray:
    _rows(claim, labels, claim.than)
    others = selection.partners(labels, claim.than)[rows]
    if (others < 0).any() or (others == rows).any():
        raise InputError(
            f"the claim that {words(claim)} leaves a row with no other to compare with"
        )
    return others


def _test(claim: Any, comparison: Comparison, rows: np.ndarray) -> _Test:
    values, is_exact = comparison.paired(claim.metric)[rows], comparison.is_exact[rows].all()
    if isinstance(claim, Within):
        found = comparison.combine("", rows, values.mean(axis=0))
        low, high = _limits(claim)
        return _Test(found, float(min(found.mean - low, high - found.mean)))
    sign = 1 if isinstance(claim, Higher | Rises) else -1
    if isinstance(claim, Trend):
        values = np.log(values) if claim.log else values
        values = np.subtract(*np.split(values, 2)) if claim.than else values
        places = np.linspace(-0.5, 0.5, len(values))
        change = places @ (values - values[0]) / (places @ places)
        found = comparison.combine("" if claim.log else claim.metric, rows, change)
        if is_exact and (wrong := (sign * np.diff(values[:, 0])).min()) < 0:
            return _Test(found, float(wrong))
    else:
        found = comparison.difference(claim.metric, *rows)
    reach = 0 if is_exact else found.ci
    if isinstance(claim, Close):
        return _Test(found, float(claim.margin - abs(found.mean) - reach))
    return _Test(found, float(sign * found.mean - reach))


def _limits(claim: Within) -> tuple[float, float]:
    return _widened(claim.at_least, -1), _widened(claim.at_most, 1)


def _widened(bound: Bound, side: int) -> float:
    """The furthest value that meets a bound. A printed figure stands for all that round to it."""
    if not isinstance(bound, str):
        return side * math.inf if bound is None else bound
    if not re.fullmatch(r"-?\d+(\.\d+)?%?", bound):
        raise InputError(f'a bound is a number, or a printed figure such as "1.4%"; not {bound!r}')
    figure = decimal.Decimal(bound.removesuffix("%"))
    half = 0.4999999 * 10.0 ** int(figure.as_tuple().exponent)
    return (float(figure) + side * half) / (100 if bound.endswith("%") else 1)


def _published(claim: Claim) -> str:
    bounds = (claim.at_least, claim.at_most) if isinstance(claim, Within) else ()
    return claim.published or " to ".join(bound for bound in bounds if isinstance(bound, str))


def _measurement(claim: Claim, found: Estimate, reach: float) -> str:
    """`reach` is how far a value with no interval can be trusted, as in the table."""
    mean, ci = float(found.mean), float(found.ci)
    if isinstance(claim, Trend) and claim.log:
        interval = f" ({math.exp(mean - ci):.3g} to {math.exp(mean + ci):.3g})" if ci >= 0 else ""
        return f"×{math.exp(mean):.3g}{interval}"
    is_percent = wording.factor(claim.metric) > 1 and abs(mean) <= 1
    factor, sign = 100 if is_percent else 1, "" if isinstance(claim, Within) else "+"
    unit = "" if not is_percent else " points" if sign else "%"
    return wording.measurement(factor * mean, factor * ci, sign, factor * reach) + unit
