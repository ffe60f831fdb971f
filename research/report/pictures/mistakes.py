"""What a classifier got wrong. Evaluation recorded it, so nothing is predicted again."""

import itertools
from typing import TYPE_CHECKING

import numpy as np

from research.learners.classification import WORST
from research.report import style
from research.report.figures.heat_map import label_cells, write_cells
from research.report.pictures.subject import best, class_names, image_shape, in_each_fold, require

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from research.report.results import Results
    from research.store.trained import Trained


@style.drawing()
def confusion(results: "Results", member: "Trained | None" = None) -> "Figure":
    """Test rows, counted by their true and predicted classes."""
    member = member or best(results)
    mistakes = [one.stored.member.mistakes for one in in_each_fold(results, member)]
    folds = [found["confusion"] for found in mistakes if "confusion" in found]
    require(folds and len(folds[0]) == len(member.classes), "test rows of at most 30 classes")
    counts = np.sum([fold for fold in folds if len(fold) == len(folds[0])], axis=0)
    names = class_names(results.data(member))
    digits, longest = len(str(counts.max())), max(map(len, names))
    cells = np.clip(len(counts) * (0.07 * digits + 0.08), 1.6, 5.4)
    figure, axes = style.figure(size=(cells + 0.45 + 0.06 * longest, cells + 0.45 + 0.04 * longest))
    shares = counts / counts.sum(axis=1, keepdims=True).clip(min=1)
    image = axes.imshow(
        shares, cmap="Blues", norm=_square_root_scale(), interpolation="none", aspect="auto"
    )
    texts = {(i, j): str(counts[i, j]) for i, j in np.argwhere(counts).tolist()}
    write_cells(axes, image, texts, min(7, 100 * cells / len(counts) / digits))
    label_cells(axes, names, names, len(names))
    axes.set(xlabel="predicted class", ylabel="true class")
    figure.note = "Darker is a larger share of the true class."
    if len(folds) > 1:
        figure.note += f" The counts of {len(folds)} folds are added up."
    return figure


def worst_errors(results: "Results", member: "Trained | None" = None) -> "Figure":
    """Misclassified test images, each with its true class → the predicted one."""
    member = member or best(results)
    require("worst" in member.stored.member.mistakes, "a classifier")
    image_shape(results.data(member))
    folds = in_each_fold(results, member)
    by_fold = [_worst_images(results, one) for one in folds]
    # Records rank the mistakes only within a fold, so the folds take turns.
    in_turn = itertools.chain.from_iterable(itertools.zip_longest(*by_fold))
    shown = [mistake for mistake in in_turn if mistake is not None][:WORST]
    require(shown, "a test row that was misclassified")
    images, captions = zip(*shown, strict=True)
    figure = style.tiles(np.stack(images), 6, captions=captions)
    wrong = sum(
        round(one.metrics["test_error"] * one.stored.wave.inputs.sizes["test"]) for one in folds
    )
    share = f"{len(shown)} of the {wrong:,}" if len(shown) < wrong else "all the"
    source = f" in {len(folds)} folds" if len(folds) > 1 else ""
    figure.note = f"These are {share} mistakes{source}."
    if "test_brier" in member.metrics:
        figure.note += " The first are those whose true class the model thought least likely."
    return figure


def _worst_images(results: "Results", member: "Trained") -> list[tuple[np.ndarray, str]]:
    """The image and the caption of each mistake in a member's record, worst first."""
    from research.data.images.encoded import in_memory

    worst = np.array(member.stored.member.mistakes.get("worst", []), int)
    if not len(worst):
        return []
    data = results.data(member)
    test, names = data.rows["test"], class_names(data, 12)
    arrow = " → " if max(map(len, names)) < 5 else "\n→ "
    captions = [f"{names[test.y[row]]}{arrow}{names[guess]}" for row, guess in worst]
    return list(zip(in_memory(test.x[worst[:, 0]]), captions, strict=True))


def _square_root_scale() -> object:
    """A colour scale on which a class's few errors show beside its many right answers."""
    from matplotlib.colors import PowerNorm

    return PowerNorm(0.5, 0, 1)
