"""A metric against two axes of the study."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from research.claims import Where
from research.report import style, wording
from research.report.figures.view import NothingToDraw, View, canvas, spans_decades

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from research.report.figures.view import Source

_MAX_TICKS, _MAX_CELLS = 12, 500 * 500


@style.drawing()
def heat_map(
    source: "Source",
    x: str | None = None,
    y: str | None = None,
    metric: str | None = None,
    where: Where | None = None,
    axes: Any = None,
) -> "Figure":
    """The metric's mean against two axes.

    The default is the table's only two. Any other key takes its best value by validation.
    """
    view = View(source, where)
    metric = view.metric(metric)
    if not (x and y):
        x, y = _only_two(view, x, y)
    across, down = view.values(x), view.values(y)
    column_of, row_of = ({v: place for place, v in enumerate(vs)} for vs in (across, down))
    rows = view.rows[view.labels[[x, y]].iloc[view.rows].notna().all(axis=1)]
    pairs, mean = view.labels[[x, y]].to_numpy(), view.estimate(metric)[0]
    cells = {(row_of[pairs[r, 1]], column_of[pairs[r, 0]]): r for r in reversed(view.ranked(rows))}
    if len(cells) < len(rows) and not view.comparison.ranking:
        raise NothingToDraw("no validation rows can choose the other keys; fix them with `where`")
    grid, texts = np.full((len(down), len(across)), np.nan), {}
    for cell, row in cells.items():
        grid[cell] = mean[row]
        if max(grid.shape) <= 10:
            texts[cell] = wording.number(mean[row], wording.places(mean[row], np.nan))
    if not np.isfinite(grid).any():
        raise NothingToDraw(f"no row with both {x} and {y} has a result")
    size = (np.clip(1.8 + 0.42 * len(across), 3.4, 6), np.clip(0.9 + 0.28 * len(down), 1.9, 4))
    figure, axes = canvas(axes, size=size)
    image = axes.imshow(
        grid, norm="log" if spans_decades(grid) else None, aspect="auto", interpolation="none"
    )
    write_cells(axes, image, texts)
    label_cells(axes, across, down, _MAX_TICKS)
    axes.set(xlabel=wording.clip(x, 32), ylabel=wording.clip(y, 32))
    figure.colorbar(image, ax=axes, label=wording.title(metric)).outline.set_visible(False)
    notes = ["Other keys have their best values by validation."] * (len(cells) < len(rows))
    figure.note = " ".join(notes + ["A blank cell has no result."] * bool(np.isnan(grid).any()))
    return figure


def write_cells(axes: Any, image: Any, texts: dict[tuple[int, int], str], size: float = 7) -> None:
    """Text in the cells of an image, in black or white, whichever shows."""
    colours = image.to_rgba(image.get_array())
    is_light = (colours[..., :3] @ [0.3, 0.6, 0.1] > 0.5) | (colours[..., 3] == 0)
    for (row, column), text in texts.items():
        colour = "black" if is_light[row, column] else "white"
        axes.text(column, row, text, color=colour, size=size, **_CENTRED)


def label_cells(axes: Any, across: Sequence[Any], down: Sequence[Any], limit: int) -> None:
    """At most `limit` ticks each way."""
    for axis, values in [(axes.xaxis, across), (axes.yaxis, down)]:
        every = -(-len(values) // limit)
        names = [wording.clip(wording.value(value), 20) for value in values[::every]]
        is_tight = axis is axes.xaxis and max(map(len, names)) > max(30 // len(names), 2)
        turn = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if is_tight else {}
        axis.set_ticks(range(0, len(values), every), names, **turn)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


_CENTRED = {"ha": "center", "va": "center", "in_layout": False}


def _only_two(view: View, x: str | None, y: str | None) -> tuple[str, str]:
    if len(view.keys) != 2:
        raise NothingToDraw("the table has not exactly two axes; name them as x and y")
    cells = np.prod([len(view.values(key)) for key in view.keys])
    filled = view.labels[view.keys].iloc[view.rows].notna().all(axis=1).sum()
    if cells > _MAX_CELLS or filled <= max(len(view.values(key)) for key in view.keys):
        raise NothingToDraw("the two axes do not form a grid")
    free = sorted((k for k in view.keys if k not in (x, y)), key=lambda k: len(view.values(k)))
    return x or free.pop(), y or free.pop()
