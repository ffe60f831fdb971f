"""What a study shows, in plain words that go no further than its statistics."""

import collections
import math

import numpy as np

from research.errors import counted
from research.report import statistics, wording
from research.report.comparison import Comparison
from research.report.statistics import ALPHA, Estimate


def points(comparison: Comparison) -> list[str]:
    """Each is a sentence or two. The first can stand alone as a headline."""
    table, metric, status = comparison.table, comparison.metric, comparison.tables.design["status"]
    is_running = bool((status == "pending").any())
    if not metric or table["mean"].isna().all():
        return ["No member has a result yet." if is_running else "No member is usable."]
    if len(table) == 1:
        found = [f"The {wording.name(metric)} is {_value(comparison, 0)}.", *_basis(comparison, 0)]
    elif comparison.ranking:
        found = _of_best(comparison, is_running)
    else:
        found = _without_best(comparison)
    if (split := wording.split(metric)[0]) in ("train", "val"):
        rows = "it was trained on" if split == "train" else "that choices are made by"
        found.append(f"This is measured on rows {rows}, so new rows may do worse.")
    return found + _of_baseline(comparison)


def cautions(comparison: Comparison) -> list[str]:
    """What went wrong or is missing, a line each."""
    tables = comparison.tables
    members = [row.stored.member for row in tables.rows if row.stored]
    reasons = collections.Counter(
        [f"did not converge: {member.reason}" for member in members if member.reason]
        + [f"failed, and the same command tries again: {why}" for why in tables.failures.values()]
    )
    lines = [f"{counted(n, 'member')} {reason}" for reason, n in reasons.most_common(5)]
    if others := sum(n for _, n in reasons.most_common()[5:]):
        lines.append(
            f"{counted(others, 'other member')} failed or did not converge; see results.csv"
        )
    if diverged := [member.diverged_at for member in members if member.status == "diverged"]:
        first = min(filter(None, diverged), default=None)
        when = "" if first is None else f"{', the first' if diverged[1:] else ''} at step {first:,}"
        lines.append(
            f"{counted(len(diverged), 'member')} diverged{when}; means leave them out, and "
            "--debug shows where"
        )
    if pending := int((tables.design["status"] == "pending").sum()):
        lines.insert(0, f"{pending:,} of {counted(len(tables.rows), 'member')} not trained yet")
    if stale := tables.command.stale:
        lines.append(f"{counted(len(stale), 'member')} came from other data or code (--keep_stale)")
    if tables.is_mixed:
        lines.append("the data or code changed between commands, which study.json lists in order")
    return lines + (comparison.edges if comparison.metric and not pending else [])


def undecided(comparison: Comparison) -> list[int]:
    """The rows that were tested against the best and cannot be told from it, best first."""
    if not comparison.ranking:
        return []
    p, (best, *others) = comparison.against_best().p, comparison.ranking
    return [
        row for row in dict.fromkeys([*others, *range(len(p))]) if row != best and p[row] >= ALPHA
    ]


def _of_best(comparison: Comparison, is_running: bool) -> list[str]:
    best, name = comparison.ranking[0], wording.name(comparison.metric or "")
    lead = f"Best by validation{' so far' * is_running} is {_name(comparison, best)}"
    if tied := comparison.tied:
        rivals = _name(comparison, tied[0]) if len(tied) == 1 else f"{len(tied):,} other settings"
        lead += f" (tied with {rivals})"
    if math.isnan(comparison.table["mean"][best]):
        return [f"{lead}, which has no {name}."]
    found = comparison.against_best()
    others = [row for row in np.flatnonzero(np.isfinite(found.mean)).tolist() if row != best]
    untested = [row for row in others if math.isnan(found.p[row])]
    close, verdicts = undecided(comparison), []
    for word, sign in [("lower", 1), ("higher", -1)]:
        if rows := [row for row in others if found.p[row] < ALPHA and sign * found.mean[row] > 0]:
            verdicts.append(f"Its {name} is {word} than that of {_some(comparison, rows, others)}.")
    if close:
        verdicts.append(f"It cannot be told from {_some(comparison, close, others, 'or')}.")
    if verdicts:
        pairs, over = math.comb(len(found.mean), 2), "fold" if comparison.has_folds else "seed"
        corrected = f", corrected for all {pairs:,} pairs" * (pairs > 1)
        verdicts.append(f"Tests are paired by {over}, at the 5% level{corrected}.")
    if untested:
        verdicts.append(
            f"It has no test against {_some(comparison, untested, others, 'or')}, "
            "since a test takes at least two seeds or folds."
            + " Set data.folds to get one."
            * bool(comparison.is_exact[best])
        )
    points = [
        f"{lead}, with {name} {_value(comparison, best)}.",
        *_basis(comparison, best),
        " ".join(verdicts),
        _gap(comparison, found, close) if close else "",
    ]
    return list(filter(None, points))


def _without_best(comparison: Comparison) -> list[str]:
    means, name = comparison.table["mean"], wording.name(comparison.metric or "")
    low, high = (
        f"{_value(comparison, row)} at {_name(comparison, row)}"
        for row in (means.idxmin(), means.idxmax())
    )
    is_mixed = len(comparison.tables.criteria) > 1
    why = "they are judged by different metrics" if is_mixed else "there is no validation score"
    span = f"is {low}" if means.count() == 1 else f"runs from {low} to {high}"
    return [f"The {name} {span}.", f"No setting is called best, since {why}."]


def _name(comparison: Comparison, row: int) -> str:
    return wording.setting(wording.changes(comparison.labels), row)


def _value(comparison: Comparison, row: int) -> str:
    cells, factor = comparison.table.iloc[row], wording.factor(comparison.metric or "")
    mean, ci = factor * cells["mean"], factor * cells["ci"]
    if "wilson_low" in cells and math.isnan(ci):
        reach = factor * (cells["wilson_high"] - cells["wilson_low"]) / 2
        return f"{wording.number(mean, wording.places(mean, reach))}%"
    return wording.measurement(mean, ci) + "%" * (factor > 1)


def _basis(comparison: Comparison, row: int) -> list[str]:
    """What a row's interval covers, and what it does not."""
    cells, draws = comparison.table.iloc[row], comparison.estimate(comparison.metric or "").draws
    unit = "fold" if comparison.has_folds else "seed"
    if draws[row] > 1:
        lines = [f"That is a mean over {draws[row]} {unit}s, with its 95% interval."]
    elif comparison.is_exact[row]:
        lines = ["The method has no randomness, so it ran once."]
    else:
        lines = [
            f"One {unit} gives no interval{' for the randomness of training' * (unit == 'seed')}."
        ]
    if not comparison.has_folds and cells.get("wilson_low", math.nan) >= 0:
        size = comparison.estimate("test_count").mean[row]
        span = wording.span(100 * cells["wilson_low"], 100 * cells["wilson_high"])
        lines.append(f"Judged on {size:,.0f} test rows, its true rate may be {span}% (Wilson).")
    return [" ".join(lines)]


def _some(comparison: Comparison, rows: list[int], others: list[int], joint: str = "and") -> str:
    """Those rows, by name if they are few."""
    names = [_name(comparison, row) for row in rows[:6]]
    if len(rows) == 1:
        return names[0]
    every = f"{'all' if joint == 'and' else 'any of'} the {len(others):,}"
    share = every if len(rows) == len(others) else f"{len(rows):,} of the {len(others):,}"
    is_named = len(rows) == len(names) and sum(map(len, names)) < 80
    return f"{', '.join(names[:-1])} {joint} {names[-1]}" if is_named else f"{share} other settings"


def _gap(comparison: Comparison, found: Estimate, close: list[int]) -> str:
    """To the best of the rows that it cannot be told from, and what would resolve that."""
    row, factor = close[0], wording.factor(comparison.metric or "")
    size, reach = factor * abs(found.mean[row]), factor * found.ci[row]
    name, metric = _name(comparison, row), wording.name(comparison.metric or "")
    rival = f"the best of those, {name}," if close[1:] else name
    said = f"The gap to {rival} is {wording.measurement(size, reach)}{' points' * (factor > 1)}"
    said += " before that correction" * bool(size > reach)
    if round(size, wording.places(size, reach)):
        said += f"; the best's {metric} is the {'higher' if found.mean[row] < 0 else 'lower'}"
    said += "."
    if comparison.has_folds or not size:
        return said
    level = ALPHA / math.comb(len(found.mean), 2)
    needed = float(statistics.seeds_needed(found.mean[row], found.deviation[row], level))
    many = f"more than {statistics.MAX_SEEDS:,}"
    seeds = many if needed == math.inf else f"about {max(needed, found.draws[row] + 1):,.0f}"
    return f"{said} If it is real and of that size, it would take {seeds} seeds to resolve."


def _of_baseline(comparison: Comparison) -> list[str]:
    p, bases = comparison.table["p"], np.unique(comparison.baselines[comparison.baselines >= 0])
    if not p.count() or (len(p) == 2 and comparison.ranking):
        return []
    baseline = "their baselines"
    if len(bases) == 1:
        baseline = f"the baseline, {_name(comparison, bases[0])}"
    differ = int((p < ALPHA).sum())
    verb = "differs" if differ == 1 else "differ"
    return [
        f"Of {counted(p.count(), 'setting')} tested against {baseline}, {differ:,} {verb} (Holm)."
    ]
