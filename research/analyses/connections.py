"""What a layer's wiring buys: error for its parameters, its filters, and what its units see."""

from typing import TYPE_CHECKING, Any

import numpy as np

from research.analyses import panels
from research.claims import Where
from research.report import style
from research.report.pictures import subject
from research.report.results import Results

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_BELL = np.exp(-(np.arange(-2, 3) ** 2) / 2)
DESIGNED = {
    "edge, across": np.array([[-1.0, 1.0]]),
    "edge, down": np.array([[-1.0], [1.0]]),
    "Gaussian": np.outer(_BELL, _BELL) / _BELL.sum() ** 2,
}


def per_parameter(results: Results) -> "Figure":
    """Each learner's test error against its parameters, with 95% intervals."""
    figure, axes = style.figure(size=(4.4, 3.1))
    table = results.table("test_error").assign(size=results.table("parameters")["mean"])
    for index, (name, rows) in enumerate(table.sort_values("size").groupby("learner")):
        look = style.series(index) | {"elinewidth": 0.8, "label": name}
        axes.errorbar(rows["size"], 100 * rows["mean"], 100 * rows["ci"], **look)
    axes.set(xscale="log", xlabel="parameters", ylabel="test error (%)", ylim=(0, None))
    figure.suptitle("Test error for the same number of parameters")
    panels.legend_below(figure)
    return figure


def filters_at_work(results: Results, where: Where | None = None, learned: int = 4) -> "Figure":
    """Edge and Gaussian filters, and a network's first few, each slid over one image."""
    from scipy.signal import correlate2d

    member = subject.best(results, where)
    image = _first_image(results, member)
    kernel = member.weights["variables"]["params"]["Conv_0"]["kernel"].mean(axis=2)
    own = {f"learned {n + 1}": kernel[..., n] for n in range(min(learned, kernel.shape[-1]))}
    filters = DESIGNED | own
    figure, grid = style.figure(2, 1 + len(filters), (style.PAGE, 2.3))
    grid[0, 0].set_visible(False)
    _show(grid[1, 0], image, "image", cmap="gray")
    for (above, below), (name, weights) in zip(grid.T[1:], filters.items(), strict=True):
        for axes, values in [(above, weights), (below, correlate2d(image, weights, "same"))]:
            reach = np.abs(values).max()
            _show(axes, values, name * (axes is above), cmap="RdBu_r", vmin=-reach, vmax=reach)
    figure.suptitle(
        "Filters (above) and what each makes of an image: red is positive, blue negative"
    )
    return figure


def receptive_fields(results: Results, where: Where | None = None) -> "Figure":
    """The part of an image that one unit sees, in each layer of a `cnn`."""
    from matplotlib.patches import Rectangle

    member = subject.best(results, where)
    learner: Any = results.learner(member)
    image, sides = _first_image(results, member), learner.model.receptive_fields()
    figure, grid = style.figure(1, len(sides), (style.PAGE, 2.2), squeeze=False)
    for axes, (layer, side) in zip(grid.flat, sides.items(), strict=True):
        _show(axes, image, f"{layer}: {side} × {side} pixels", cmap="gray")
        top, left = ((size - side) // 2 - 0.5 for size in image.shape)
        axes.add_patch(Rectangle((left, top), side, side, fill=False, ec=style.COLOURS[4], lw=2))
    figure.suptitle("The part of the image that one unit sees, layer by layer")
    return figure


def _first_image(results: Results, member: Any) -> np.ndarray:
    """The first image, in grey: [height, width]."""
    return subject.spread(subject.held_out(results.data(member))[1], 1)[0][0].mean(axis=-1)


def _show(axes: Any, values: np.ndarray, title: str, **colours: Any) -> None:
    axes.imshow(values, interpolation="none", **colours)
    axes.set_title(title)
    axes.set_axis_off()
