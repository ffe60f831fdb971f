"""Learning curves, with bands."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from research.claims import Where
from research.report import statistics, style, wording
from research.report.figures.view import NothingToDraw, View, canvas, scale_metric

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from research.report.figures.view import Source

Curve = dict[str, list[Any]]


@style.drawing()
def curves(
    source: "Source",
    metric: str | Sequence[str] | None = None,
    where: Where | None = None,
    *,
    limit: int = 7,
    log: bool | None = None,
    axes: Any = None,
) -> "Figure":
    """Learning curves.

    Args:
        metric: columns of `curves.csv`, a panel each. The default is the training loss and the
            method's criterion on the validation rows.
        limit: the most rows to draw. They are picked evenly, from the best to the worst.
        log: of the vertical scale. The default goes by the range.
    """
    view = View(source, where)
    logged = _logged(view, 1 if metric else 3)
    metrics = [metric] if isinstance(metric, str) else list(metric or _defaults(view, logged))
    has = {row: sum(m in members[0][1] for m in metrics) for row, members in logged.items()}
    least = 1 if metric else max([1, *has.values()])
    known = view.ranked([row for row, count in has.items() if count >= least])
    if not known:
        raise NothingToDraw(f"no member logged {' or '.join(metrics) or 'a curve'} while training")
    rows = sorted({known[round(place)] for place in np.linspace(0, len(known) - 1, limit)})
    heading, names = wording.legend(view.changes.iloc[rows])
    beside = 0.5 + 0.055 * max(map(len, [heading, *names])) if len(view.rows) > 1 else 0
    size = (min(2.9 * len(metrics) + max(beside, 0.5), style.PAGE), 2.4)
    figure, panels = canvas(axes, columns=len(metrics), size=size)
    lines: dict[int, Any] = {}
    for panel, name in zip(np.ravel(panels), metrics, strict=True):
        means = []
        for index, row in enumerate(rows):
            if band := _band(view, row, logged[row], name):
                (steps, mean, ci), look = band, style.series(index, marker=False)
                (lines[index],) = panel.plot(steps, mean, **look)
                low = np.maximum(mean - ci, 0 if (mean >= 0).all() else -np.inf)
                panel.fill_between(steps, low, mean + ci, color=look["color"], **_BAND)
                means += list(mean)
        scale_metric(panel, name, means, log)
        panel.locator_params(axis="x", nbins=4, integer=True)
        panel.set(xlabel="step", ylabel="training loss" if name == "loss" else wording.title(name))
    if beside:
        place = {"loc": "upper left", "bbox_to_anchor": (1, 1)} if axes is None else {}
        shown = sorted(lines)
        panel.legend([lines[i] for i in shown], [names[i] for i in shown], title=heading, **place)
    notes = [f"Lines are means over {view.over}, and bands are 95% intervals."]
    notes *= any(len(logged[row]) > 1 for row in rows)
    if len(rows) < len(known):
        order = "from the best to the worst by validation" if view.comparison.ranking else "evenly"
        notes.append(f"These are {len(rows)} of {len(known):,} settings, picked {order}.")
    figure.note = " ".join(notes)
    return figure


_BAND = {"alpha": 0.15, "linewidth": 0}


def _logged(view: View, points: int) -> dict[int, list[tuple[int, Curve]]]:
    """For each row, the draw and the curve of each member that did not diverge and has enough."""
    members, found = view.comparison.members, dict[int, list[tuple[int, Curve]]]()
    members = members[members["row"].isin(view.rows) & (members["status"] != "diverged")]
    for position, row, draw in members[["row", "draw"]].itertuples():
        stored = view.comparison.tables.rows[position].stored
        if stored and len(stored.member.curve.get("step", ())) >= points:
            found.setdefault(row, []).append((draw, stored.member.curve))
    return found


def _defaults(view: View, logged: dict[int, list[tuple[int, Curve]]]) -> list[str]:
    names = list(dict.fromkeys(n for members in logged.values() for n in members[0][1]))
    training = [n for n in names if n != "step" and not n.startswith("val_")]
    validation = [n for n in (f"val_{c}" for c in view.comparison.tables.criteria) if n in names]
    return (["loss"] if "loss" in training else training[: 2 - bool(validation)]) + validation[:1]


def _band(
    view: View, row: int, members: list[tuple[int, Curve]], metric: str
) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """It ends where the first member stops: a mean of those that go on would seem to jump."""
    tracks = []
    for draw, curve in members:
        values = np.array(curve.get(metric, ()), float) * wording.factor(metric)
        if (known := np.isfinite(values)).any():
            tracks.append((draw, np.array(curve["step"])[known], values[known]))
    if not tracks:
        return None
    steps = min((track[1] for track in tracks), key=lambda steps: steps[-1])
    by_draw: dict[int, list[np.ndarray]] = {}
    for draw, own_steps, values in tracks:
        by_draw.setdefault(draw, []).append(np.interp(steps, own_steps, values))
    design = view.comparison.members
    overlap = design["overlap"][design["row"] == row].mean()
    draws = np.stack([np.mean(seeds, axis=0) for seeds in by_draw.values()], axis=1)
    return steps, *statistics.estimate(draws, overlap)[:2]
