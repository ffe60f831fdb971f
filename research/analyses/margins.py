"""The geometry of a classifier with one score, such as an SVM, on two features."""

from typing import TYPE_CHECKING, Any

import numpy as np

from research.analyses import panels
from research.report import style
from research.report.pictures.fits import plane
from research.report.results import Results
from research.store.trained import Trained

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# The solver leaves a vector that is on its margin this near to it, or nearer.
_TOLERANCE = 1e-3


def margins(results: Results) -> "Figure":
    """Each setting's boundary, margin and support vectors, with a line for each row's slack."""
    figure, shown = panels.grid(results, aspect=0.62)
    for axes, member in shown:
        train = results.data(member).rows["train"]
        _draw_margin(axes, member, train.x, 2 * train.y - 1)
        for code, name in enumerate(member.classes):
            look = style.series(code) | {"linestyle": "", "markersize": 2.2}
            axes.plot(*train.x[train.y == code].T, **look, label=f"class {name}")
        support = train.x[member.weights["support"]]
        ring = {"color": "black", "fillstyle": "none", "markersize": 5, "markeredgewidth": 0.5}
        axes.plot(*support.T, "o", **ring, label="support vector")
        facts = f"{len(support)} support vectors, test error {member.metrics['test_error']:.1%}"
        axes.set(xlabel="x₁", ylabel="x₂", aspect="equal", title=f"{axes.get_title()}\n{facts}")
        axes.title.set_fontsize(7)
        axes.label_outer()
    figure.suptitle("The margin, and the training rows that hold it in place")
    panels.legend_below(figure, 6)
    return figure


def _draw_margin(axes: Any, member: Trained, x: np.ndarray, signs: np.ndarray) -> None:
    def score(rows: np.ndarray) -> np.ndarray:
        return member.outputs(rows.reshape(-1, 2))["scores"].reshape(rows.shape[:-1])

    points = plane(x)
    surface = *points.transpose(2, 0, 1), score(points)
    axes.contourf(*surface, [-1, 1], colors="0.9")
    axes.contour(*surface, [0], colors="black", linewidths=1)
    edges = axes.contour(*surface, [-1, 1], colors="0.5", linewidths=0.5, linestyles="solid")
    axes.plot([], [], color="black", label="boundary")
    axes.fill_between([], [], color="0.9", label="margin")
    has_slack = signs * score(x) < 1 - _TOLERANCE
    for sign, edge in zip((-1, 1), edges.get_paths(), strict=True):
        starts, ends = x[has_slack & (signs == sign)], edge.vertices
        if len(starts) and len(ends):
            nearest = ends[np.linalg.norm(starts[:, None] - ends, axis=-1).argmin(axis=1)]
            strokes = np.stack([starts, nearest]).transpose(2, 0, 1)
            axes.plot(*strokes, color=style.COLOURS[2], linewidth=0.5, label="slack")
