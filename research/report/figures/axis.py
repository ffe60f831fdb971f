"""A metric against one axis of the study."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from research.claims import Where
from research.report import selection, style, wording
from research.report.figures.view import (
    NothingToDraw,
    View,
    figure_and_axes,
    is_numeric,
    share_scale,
    spans_decades,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from research.report.figures.view import Source

MAX_LINES, MAX_PANELS = 7, 9
_MAX_MARKED = 30
_BEST_NOTE = (
    "Where grey points show every setting, colour marks the best by validation at each value."
)


@style.drawing()
def against(
    source: "Source",
    key: str,
    metric: str | Sequence[str] | None = None,
    where: Where | None = None,
    *,
    by: str | Sequence[str] | None = None,
    log: bool | None = None,
    axes: Any = None,
) -> "Figure":
    """The metric against one axis.

    Args:
        metric: one, or several in the same units, with a line each.
        by: the keys whose values get a line each. The default is all the others, if that is few
            enough lines. Any key that is left takes its best value by validation.
        log: of the vertical scale. The default goes by the range.
    """
    view = View(source, where)
    metrics = list(map(view.metric, [metric] if isinstance(metric, str) else metric or [""]))
    figure, axes = figure_and_axes(axes)
    means, notes = _draw_panel(view, axes, key, metrics, [by] if isinstance(by, str) else by)
    share_scale([axes], metrics[0], means, log)
    figure.note = " ".join(notes)
    return figure


@style.drawing()
def each_axis(source: "Source", metric: str | None = None, where: Where | None = None) -> "Figure":
    """The metric against each axis."""
    view = View(source, where)
    return _panels(view, view.keys, view.metric(metric))


@style.drawing()
def tuning(source: "Source") -> "Figure":
    """What tuning chose from: the validation score against each tuned key."""
    from research.report.comparison import Comparison

    comparison = View(source).comparison
    if not comparison.tuned or len(comparison.tables.criteria) != 1:
        raise NothingToDraw("no key was tuned by one criterion; give --tune KEY")
    view = View(Comparison(comparison.tables, ["none"]))
    metric = view.metric(f"val_{next(iter(comparison.tables.criteria))}")
    return _panels(view, [key for key in comparison.tuned if key in view.keys], metric)


def _panels(view: View, keys: list[str], metric: str) -> "Figure":
    """Draws the metric against each key, in panels that share their vertical scale."""
    if not keys:
        raise NothingToDraw("the table has no axis")
    shown, means, notes = keys[:MAX_PANELS], [], []
    columns = len(shown) if len(shown) <= 4 else 3
    rows = -(-len(shown) // columns)
    size = (style.COLUMN if columns == 1 else style.PAGE, rows * (2.0 if columns > 3 else 2.4))
    figure, grid = style.figure(rows, columns, size, squeeze=False, sharey=True)
    for index, axes in enumerate(grid.flat):
        if index >= len(shown):
            axes.remove()
            continue
        # Lines between categories would mean nothing, and a legend a panel leaves no room.
        has_lines = columns < 3 or (columns == 3 and is_numeric(view.values(shown[index])))
        by = None if has_lines else list[str]()
        own_means, own_notes = _draw_panel(view, axes, shown[index], [metric], by, columns)
        means += own_means
        notes += own_notes
        if index % columns:
            axes.set_ylabel("")
    share_scale(figure.axes, metric, means, None)
    if shown != keys:
        notes.append(f"These are the first {len(shown)} of {len(keys)} axes.")
    figure.note = " ".join(dict.fromkeys(notes))
    return figure


def _draw_panel(
    view: View,
    axes: Any,
    key: str,
    metrics: list[str],
    by: Sequence[str] | None,
    panels: int = 1,
) -> tuple[list[float], list[str]]:
    """Draws the metrics against one key, in one of `panels` that stand side by side.

    Returns the means that were drawn, and the notes that the caption needs.
    """
    values, cells = view.values(key), view.labels[key].to_numpy()
    rows = view.rows[view.labels[key].iloc[view.rows].notna()]
    if view.changes is not view.labels:  # varied one at a time, so the rest keep their defaults
        rows = rows[view.changes.drop(columns=key).iloc[rows].isna().all(axis=1)]
    place_of = _set_horizontal_axis(axes, key, values, panels)
    heading, lines = _rows_by_line(view, rows, key, by, MAX_LINES // len(metrics))
    is_joined, count = is_numeric(values), len(lines) * len(metrics)
    handles, names, means, notes = list[Any](), [], [], []
    for metric in metrics:
        mean, ci = view.estimate(metric)
        means += list(mean[rows])
        for name, members in lines:
            best = {cells[row]: row for row in reversed(view.ranked(members))}
            picked, look = [best[v] for v in values if v in best], style.series(len(handles))
            if len(picked) < len(members):
                places = [place_of[cell] for cell in cells[members]]
                axes.plot(places, mean[members], rasterized=len(members) > 500, **_GREY_POINTS)
                if not view.comparison.ranking:
                    continue
                notes.append(_BEST_NOTE)
            shift = 0 if is_joined else (len(handles) - (count - 1) / 2) * min(0.6 / count, 0.15)
            x = np.array([place_of[cells[row]] for row in picked]) + shift
            handles.append(_draw_line(axes, x, mean[picked], ci[picked], look, is_joined))
            words = [name, wording.name(metric)] if len(metrics) > 1 else [name]
            names.append(", ".join(filter(None, words)))
            if np.isfinite(ci[picked]).any():
                notes.insert(0, f"Means over {view.averaged_over}, with 95% intervals.")
    stems = {wording.split(metric)[1] for metric in metrics}
    title = metrics[0] if len(metrics) == 1 else stems.pop() if len(stems) == 1 else ""
    axes.set_ylabel(wording.title(title))
    if len(handles) > 1:
        # Above the axes, since no place inside is sure to be free.
        across = max(1, min(len(names), 62 // max(panels, 1) // (max(map(len, names)) + 6)))
        across = max(across, 2 if panels <= 3 and max(map(len, names)) < 15 else 1)
        axes.legend(handles, names, title=heading, ncols=min(across, 4), **_LEGEND_ABOVE)
    return means, list(dict.fromkeys(notes))


_GREY_POINTS = {"linestyle": "", "marker": ".", "color": "#B4B4B4", "markersize": 4}
_LEGEND_ABOVE = {
    "loc": "lower center",
    "bbox_to_anchor": (0.5, 1),
    "columnspacing": 1,
    "borderpad": 0,
}


def _rows_by_line(
    view: View, rows: np.ndarray, key: str, by: Sequence[str] | None, limit: int
) -> tuple[str, list[tuple[str, np.ndarray]]]:
    """Divides the rows among lines. Returns the legend's heading, and each line's name and rows."""
    for name in by or ():
        view.values(name)
    labels = view.labels.iloc[rows]
    others = labels.drop(columns=key) if by is None else labels[list(by)]
    kinds = selection.kinds(others)
    count = kinds.max(initial=0) + 1
    # Axes that advance together, or one at a time, would give lines of a single point.
    if count == 1 or (by is None and (count > limit or np.bincount(kinds).min() < 2)):
        return "", [("", rows)]
    heading, names = wording.legend(others.iloc[np.unique(kinds, return_index=True)[1]])
    return heading, [(name, rows[kinds == kind]) for kind, name in enumerate(names)]


def _set_horizontal_axis(axes: Any, key: str, values: list[Any], panels: int) -> dict[Any, float]:
    """Sets up the horizontal axis, and gives the place of each value on it."""
    axes.set_xlabel(wording.clip(key, 32))
    room = 44 if panels < 3 else 80 // panels  # characters that fit side by side
    if is_numeric(values):
        gaps = np.diff(values)
        is_even = len(gaps) < 2 or np.ptp(gaps) < 0.3 * gaps.max()
        is_log = not is_even and spans_decades(values, 7)
        if is_log or is_even or values[0] != 0 or not spans_decades(values[1:], 7):
            axes.set_xscale("log" if is_log else "linear")
            names = list(map(wording.value, values))
            if len(values) * (max(map(len, names)) + 1) <= room and (is_log or is_even):
                axes.set_xticks(values, names)
            else:
                axes.locator_params(axis="x", **{"numticks" if is_log else "nbins": 4})
            return {value: value for value in values}
    # Categories, or zero beside values that span decades, are evenly spaced.
    every = -(-len(values) // (room // 3))
    names = [wording.clip(wording.value(value), 20) for value in values[::every]]
    is_tight = len(names) * (max(map(len, names)) + 1) > room
    turn = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"} if is_tight else {}
    axes.set_xticks(range(0, len(values), every), names, **turn)
    axes.set_xlim(-0.5, len(values) - 0.5)
    return {value: place for place, value in enumerate(values)}


def _draw_line(
    axes: Any, x: np.ndarray, mean: np.ndarray, ci: np.ndarray, look: dict[str, Any], joined: bool
) -> Any:
    if joined and len(x) > _MAX_MARKED:
        axes.fill_between(x, mean - ci, mean + ci, color=look["color"], alpha=0.15, linewidth=0)
        return axes.plot(x, mean, **look | {"marker": ""})[0]
    axes.vlines(x, mean - ci, mean + ci, color=look["color"], linewidth=0.8)
    return axes.plot(x, mean, **look | ({} if joined else {"linestyle": ""}))[0]
