"""What a classifier got wrong. Evaluation recorded it, so nothing is predicted again."""

from typing import TYPE_CHECKING

import numpy as np

from research.report import style
from research.report.figures.heat_map import label_cells, write_cells
from research.report.pictures.subject import best, class_names, fellows, image_shape, require

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from research.report.results import Results
    from research.store.trained import Trained


@style.drawing()
def confusion(results: "Results", member: "Trained | None" = None) -> "Figure":
    """Test rows, counted by their true and predicted classes."""
    member = member or best(results)
    mistakes = [fellow.mistakes for fellow in fellows(results, member)]
    folds = [found["confusion"] for found in mistakes if "confusion" in found]
    require(folds and len(folds[0]) == len(member.classes), "test rows of at most 30 classes")
    counts = np.sum([fold for fold in folds if len(fold) == len(folds[0])], axis=0)
    names = class_names(results.data(member))
    digits, longest = len(str(counts.max())), max(map(len, names))
    cells = np.clip(len(counts) * (0.07 * digits + 0.08), 1.6, 5.4)
    figure, axes = style.figure(size=(cells + 0.45 + 0.06 * longest, cells + 0.45 + 0.04 * longest))
    shares = counts / counts.sum(axis=1, keepdims=True).clip(min=1)
    image = axes.imshow(shares, cmap="Blues", norm=_root(), interpolation="none", aspect="auto")
    texts = {(i, j): str(counts[i, j]) for i, j in np.argwhere(counts).tolist()}
    write_cells(axes, image, texts, min(7, 100 * cells / len(counts) / digits))
    label_cells(axes, names, names, len(names))
    axes.set(xlabel="predicted class", ylabel="true class")
    pooled = f" All {len(folds)} folds are added up." * (len(folds) > 1)
    figure.note = f"Darker is a larger share of the true class.{pooled}"
    return figure


def worst_errors(results: "Results", member: "Trained | None" = None) -> "Figure":
    """Test images that it got wrong, each with its true class → the predicted one."""
    from research.data.images.encoded import in_memory

    member = member or best(results)
    worst = np.array(member.stored.member.mistakes.get("worst", []), int)
    require(len(worst), "a test row that was misclassified")
    data = results.data(member)
    image_shape(data)
    test, names = data.rows["test"], class_names(data, 12)
    arrow = " → " if max(map(len, names)) < 5 else "\n→ "
    captions = [f"{names[test.y[row]]}{arrow}{names[guess]}" for row, guess in worst]
    figure = style.tiles(in_memory(test.x[worst[:, 0]]), 6, captions=captions)
    wrong = round(member.metrics.get("test_error", 0) * len(test.y))
    notes = [f"These are {len(worst)} of {wrong:,}."] * (len(worst) < wrong)
    if "test_brier" in member.metrics:
        notes.append("The first are those whose true class it thought least likely.")
    figure.note = " ".join(notes)
    return figure


def _root() -> object:
    """So that a class's few errors show beside its many right answers."""
    from matplotlib.colors import PowerNorm

    return PowerNorm(0.5, 0, 1)
