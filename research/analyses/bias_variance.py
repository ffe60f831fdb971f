"""A classifier's squared error, split into bias and variance over its training sets.

Each seed must train on rows of its own and be tested on the same ones, as with `data.resample`.
"""

from typing import TYPE_CHECKING

import numpy as np

from research.analyses import panels
from research.errors import InputError
from research.report import figures, style
from research.report.pictures.fits import plane
from research.report.results import Results
from research.store.trained import Trained

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def bias_and_variance(member: Trained, results: Results) -> dict[str, float]:
    """`variance` and `squared_bias`, which add up to its Brier score.

    The labels' own noise cannot be told from bias, and is part of it. It is the same for all.
    """
    siblings, data = results.siblings(member), results.data(member)
    if len(siblings) < 2 or callable(data.data.source) or data.data.folds:
        raise InputError("it needs two seeds or more that share test rows; set data.resample")
    estimates = np.stack([results.output(one, "probabilities") for one in siblings])
    shares = decompose(estimates, np.eye(len(member.classes))[data.rows["test"].y])
    own = [one.id for one in siblings].index(member.id)
    return {name: values[own] for name, values in shares.items()}


def decompose(estimates: np.ndarray, targets: np.ndarray) -> dict[str, np.ndarray]:
    """For estimates [draws, rows, outputs], each draw's share. Their means are unbiased."""
    draws = len(estimates)
    spread = (estimates - estimates.mean(axis=0)) ** 2 * draws / (draws - 1)
    variance, error = (a.sum(axis=2).mean(axis=1) for a in (spread, (estimates - targets) ** 2))
    return {"variance": variance, "squared_bias": error - variance}


def regions_and_decomposition(results: Results) -> "Figure":
    """Two classes' boundaries for several training sets, and the error's parts along the axis."""
    settings, along = panels.settings(results), results.comparison.labels.columns[-1]
    figure, unused = style.figure(size=(style.PAGE, 4.1))
    unused.remove()
    cells = figure.add_gridspec(2, len(settings), height_ratios=(1, 1.7))
    for column, setting in enumerate(settings):
        axes, members = figure.add_subplot(cells[0, column]), results.members(setting)[:5]
        train = results.data(members[0]).rows["train"]
        points = plane(train.x, 64)
        for member in members:
            second = member.outputs(points.reshape(-1, 2), ["probabilities"])["probabilities"][:, 1]
            surface = *points.transpose(2, 0, 1), second.reshape(points.shape[:2])
            if member is members[0]:
                axes.contourf(*surface, [-1, 0.5, 2], colors=style.COLOURS[:2], alpha=0.2)
            axes.contour(*surface, [0.5], colors="black", linewidths=0.4)
        axes.scatter(
            train.x[:, 0], train.x[:, 1], s=2, c=np.take(style.COLOURS, train.y), linewidths=0
        )
        axes.set_title(panels.spell(setting))
        axes.set_axis_off()
    axes = figure.add_subplot(cells[1, :])
    figures.against(
        results, along, ["squared_bias", "variance", "test_brier"], log=False, axes=axes
    )
    axes.set(ylabel="squared error of the probabilities", ylim=(0, None))
    names = "bias², with the labels' noise", "variance", "their sum"
    axes.legend(axes.lines, names, loc="upper center", ncols=3)
    figure.suptitle(
        f"One training set's regions, with the boundaries from {len(members)} such sets"
    )
    return figure
