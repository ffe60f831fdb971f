"""How well detectors find the class that `data.unseen` kept out of training."""

from typing import TYPE_CHECKING

import numpy as np

from research.analyses import panels
from research.report import style
from research.report.results import Results
from research.store.trained import Trained

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_AXIS = "data.unseen"
_HARDEST = {"color": style.COLOURS[1], "label": "the hardest unseen class", "zorder": 3}
_OTHER = {"color": style.COLOURS[0], "linewidth": 0.6, "label": "another unseen class"}


def roc(scores: np.ndarray, positive: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The false and true positive rates, from 0 to 1, as the threshold falls past each score."""
    places = np.unique(-scores, return_inverse=True)[1] + 1
    false, true = (np.bincount(places, rows).cumsum() for rows in (~positive, positive))
    return false / false[-1], true / true[-1]


def roc_curves(results: Results) -> "Figure":
    """For each detector, a ROC curve for each unseen class. The hardest class is marked."""
    detectors = panels.lines(results, _AXIS)
    size = max(style.PAGE * len(detectors) / 3, 5), 3.0
    figure, (row,) = style.figure(1, len(detectors), size, sharey=True, squeeze=False)
    for axes, detector in zip(row, detectors, strict=True):
        members = [member for _, member in panels.firsts(results, detector)]
        hardest = min(members, key=lambda member: member.metrics["test_auroc"])
        for member in members:
            data = results.data(member)
            is_unseen = np.equal(data.counts, 0)[data.rows["test"].y]
            curve = roc(results.output(member, "anomaly"), is_unseen)
            axes.plot(*curve, **(_HARDEST if member is hardest else _OTHER))
        axes.plot([0, 1], [0, 1], ":", color=style.GREY, label="chance")
        area = results.table("test_auroc", detector)["mean"].mean()
        least = f"{hardest.metrics['test_auroc']:.2f} for the hardest ({_unseen(hardest)})"
        title = f"{panels.spell(detector) or 'all'}: mean AUROC {area:.2f}\n{least}"
        axes.set(xlabel="share of seen classes flagged", title=title)
    row[0].set_ylabel("share of the unseen class flagged")
    figure.suptitle("Finding a class that was kept out of training")
    panels.legend_below(figure, 3)
    return figure


def oddest_inputs(results: Results) -> "Figure":
    """For each unseen class, the test images that the first detector scores highest."""
    detector, count = panels.lines(results, _AXIS)[0], 12
    members, images = [member for _, member in panels.firsts(results, detector)], []
    for member in members:
        oddest = np.argsort(-results.output(member, "anomaly"))[:count]
        images += list(results.data(member).rows["test"].x[oddest])
    figure, axes = style.figure(size=(5.4, 0.4 + 0.38 * len(members)))
    style.tiles(images, count, axes=axes, row_labels=list(map(_unseen, members)))
    axes.set_title(f"The oddest test images, from the left, by {members[0].method}")
    return figure


def _unseen(member: Trained) -> str:
    return f"unseen: {', '.join(member.values[_AXIS])}"
