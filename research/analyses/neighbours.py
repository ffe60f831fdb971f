"""Retrieval: whether a query's nearest training rows have its class, and what they look like."""

from typing import TYPE_CHECKING

import numpy as np

from research.analyses import panels
from research.predicting.retrieval import nearest
from research.report import style
from research.report.pictures import subject
from research.report.results import Results
from research.store.trained import Trained

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def precision(member: Trained, results: Results) -> dict[str, float]:
    """`test_precision`: of a `knn`'s votes for each test row, the mean share for its own class."""
    shares, y = results.output(member, "probabilities"), results.data(member).rows["test"].y
    return {"test_precision": shares[np.arange(len(y)), y].mean()}


def queries_and_neighbours(results: Results, queries: int = 8, count: int = 6) -> "Figure":
    """Test images, evenly picked, and their nearest training images under each `knn`."""
    shown = list(panels.firsts(results))
    size = style.PAGE, 0.9 + queries * style.PAGE / len(shown) / (count + 1.5)
    figure, grid = style.figure(1, len(shown), size, squeeze=False)
    for axes, (setting, member) in zip(grid.flat, shown, strict=True):
        rows = results.data(member).rows
        (x, y), train = subject.spread(rows["test"], queries), rows["train"]
        found = nearest(member.scaled(x), member.scaled(train.x), count)[1]
        sheet = np.concatenate([x[:, None], train.x[found]], axis=1)
        is_other = train.y[found] != y[:, None]
        style.tiles(_framed(sheet, is_other), count + 1, axes=axes, scale=(0, 1))
        share = results.table("test_precision", setting)["mean"].iloc[0]
        axes.set_title(f"{panels.spell(setting)}: {share:.1%} share the query's class")
    figure.suptitle("Queries (blue) and their nearest neighbours; orange marks another class")
    figure.note = "The percentages are over all test rows and seeds."
    return figure


def _framed(sheet: np.ndarray, is_other: np.ndarray) -> np.ndarray:
    """From [queries, 1 + neighbours, height, width, channels] to colour tiles with borders."""
    from matplotlib.colors import to_rgb

    pixels = (sheet - float(sheet.min())) / (float(np.ptp(sheet)) or 1)
    edge, (height, width) = max(1, sheet.shape[2] // 14), sheet.shape[2:4]
    tiles = np.zeros((*sheet.shape[:2], height + 2 * edge, width + 2 * edge, 3))
    tiles[:, 0] = to_rgb(style.COLOURS[5])
    tiles[:, 1:][is_other] = to_rgb(style.COLOURS[1])
    tiles[:, :, edge:-edge, edge:-edge] = pixels
    return tiles.reshape(-1, *tiles.shape[2:])
