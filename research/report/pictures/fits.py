"""A member's predictions beside the data: boundaries, fitted curves and residuals."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from research.report import style, wording
from research.report.figures.view import figure_and_axes
from research.report.pictures import subject
from research.report.pictures.subject import best, gives, require

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from research.data.dataset import Dataset
    from research.report.results import Results
    from research.store.trained import Trained

MAX_POINTS, GRID = 500, 96
_MAX_VALUES = 2**21  # of the inputs that are predicted for one picture


@style.drawing()
def boundary(results: "Results", member: "Trained | None" = None, axes: Any = None) -> "Figure":
    """The model's predictions over the plane of the two features, with training rows."""
    member = member or best(results)
    data = results.data(member)
    require(data.rows["train"].x.shape[1:] == (2,), "two input features")
    require(gives(member, "prediction") and not _regresses(member), "classes or clusters")
    x, y = subject.spread(data.rows["train"], MAX_POINTS)
    points = plane(x, GRID)
    found = member.of_prepared(np.vstack([*points, x]), ["prediction"])["prediction"]
    require(found.dtype.kind in "iu" and found.ndim == 1, "classes or clusters")
    regions, is_classifier = found[: GRID**2].reshape(GRID, GRID), "train_error" in member.metrics
    groups = y if is_classifier else found[GRID**2 :]
    across, down = points.transpose(2, 0, 1)
    require(len(np.union1d(regions, groups)) <= 30, "at most 30 classes or clusters")
    figure, panel = figure_and_axes(axes, size=(style.COLUMN, 3.0))
    for group in np.union1d(regions, groups):
        look = style.series(group) | {"linestyle": "", "markersize": 2.5}
        if (inside := regions == group).any():
            panel.contourf(across, down, inside, [0.5, 1.5], colors=[look["color"]], alpha=0.2)
        name = subject.class_names(data)[group] if is_classifier else f"cluster {group}"
        panel.plot(*x[groups == group].T, **look, gid=name)
    if axes is None and len(lines := panel.get_lines()) <= 10:
        names = [line.get_gid() for line in lines]
        across_legend = max(1, 50 // (max(map(len, names)) + 7))
        figure.legend(lines, names, loc="outside upper center", ncols=across_legend, handlelength=1)
    panel.set(**dict(zip(("xlabel", "ylabel"), subject.feature_names(data, 2), strict=True)))
    return figure


@style.drawing()
def fitted_curve(results: "Results", member: "Trained | None" = None) -> "Figure":
    """The fitted function of the one feature, with training rows."""
    member = member or best(results)
    data = results.data(member)
    require(data.rows["train"].x.shape[1:] == (1,) and _regresses(member), "one input feature")
    x, y = subject.spread(data.rows["train"], MAX_POINTS)
    grid, y = np.linspace(*_span(x.astype(float), 0), 200), _first(y)
    names = [name for name in ("prediction", "lower", "upper") if gives(member, name)]
    found = {k: _first(v) for k, v in member.of_prepared(grid[:, None], names).items()}
    figure, axes = style.figure()
    axes.plot(x, y, ".", color=style.GREY, markersize=3)
    axes.plot(grid, found["prediction"], color=style.COLOURS[0])
    if len(found) == 3:
        axes.fill_between(grid, found["lower"], found["upper"], alpha=0.15, linewidth=0)
        figure.note = "The band is its predictive interval."
    # A polynomial that overfits swings far beyond the data.
    low, high = _span(y, 0.5)
    axes.set_ylim(max(low, axes.get_ylim()[0]), min(high, axes.get_ylim()[1]))
    axes.set(xlabel=subject.feature_names(data, 1)[0], ylabel=_target(data))
    return figure


@style.drawing()
def predictions(results: "Results", member: "Trained | None" = None) -> "Figure":
    """Predicted against actual values. A perfect prediction lies on the line."""
    member = member or best(results)
    require(_regresses(member), "a regression")
    data = results.data(member)
    split, rows = subject.held_out(data)
    limit = int(np.clip(_MAX_VALUES // math.prod(rows.x.shape[1:]), 32, MAX_POINTS))
    x, y = subject.spread(rows, limit)
    actual, found = _first(y), _first(member.of_prepared(x, ["prediction"])["prediction"])
    ends = _span(np.concatenate([actual, found[np.isfinite(found)]]), 0.04)
    figure, axes = style.figure(size=(style.COLUMN, 3.1))
    axes.plot(ends, ends, color=style.GREY, linewidth=0.6)
    axes.plot(actual, found, "o", color=style.COLOURS[0], alpha=0.6, markeredgewidth=0)
    target = _target(data)
    axes.set(xlim=ends, ylim=ends, xlabel=f"actual {target}", ylabel=f"predicted {target}")
    some = f" of the {len(rows.x):,}" if len(x) < len(rows.x) else ""
    figure.note = f"These are {len(x):,}{some} {split} rows."
    return figure


def plane(x: np.ndarray, steps: int = 80) -> np.ndarray:
    """Points [steps, steps, 2] that cover rows of two features, with room to spare."""
    ticks = (np.linspace(*_span(column, 0.12), steps) for column in x.T.astype(float))
    return np.stack(np.meshgrid(*ticks), axis=-1)


def _regresses(member: "Trained") -> bool:
    return gives(member, "prediction") and any(name.endswith("_rmse") for name in member.metrics)


def _target(data: "Dataset") -> str:
    is_one = data.rows["train"].y[0].size == 1
    return (
        wording.clip(wording.value(data.data.target or "target"), 30) if is_one else "first target"
    )


def _first(targets: np.ndarray) -> np.ndarray:
    return targets.reshape(len(targets), -1)[:, 0].astype(float)


def _span(values: np.ndarray, margin: float) -> tuple[float, float]:
    reach = margin * np.ptp(values) if np.ptp(values) else 1
    return values.min() - reach, values.max() + reach
