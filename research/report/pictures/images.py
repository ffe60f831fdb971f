"""Weights and outputs that have the shape of an image."""

import math
import re
from typing import TYPE_CHECKING

import numpy as np

from research.report import style
from research.report.pictures import subject
from research.report.pictures.subject import best, gives, image_shape, require

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from research.report.results import Results
    from research.store.trained import Trained

MAX_TILES = 64
_MAX_PIXELS = 2**20  # of all the tiles of a picture, so that the page stays light
_NOTES = {
    "axes": "The axes that the data is projected onto, in order. Mid grey is zero.",
    "centres": "The centres of the clusters.",
    "w": "The linear weights of each output. Mid grey is zero.",
}


def filters(
    results: "Results", member: "Trained | None" = None, limit: int = MAX_TILES
) -> "Figure":
    """The learned weights, as images."""
    from research.store import arrays
    from research.store.trained import SAMPLE

    member = member or best(results)
    data, first = results.data(member), member.first
    shape = image_shape(data)
    require(first.stored.member.row is not None, "weights; use --keep all")
    require(not gives(first, SAMPLE), "a member that reads images")
    weights = arrays.flatten(first.own_weights)
    found = {name: _as_images(name, array, shape) for name, array in weights.items()}
    path = min(
        (name for name in found if len(found[name])),
        key=lambda n: _depth(n, weights[n]),
        default="",
    )
    require(path, "weights that have the shape of an image")
    images, kind = found[path], path.rpartition("/")[2]
    shown = images[: _tiles_that_fit(images.shape[1:], limit)]
    if kind == "centres":
        figure = style.tiles(data.scaler.undo(shown))
    else:
        is_by_class = kind == "w" and len(images) == len(member.classes) and first is member
        captions = subject.class_names(data, 12) if is_by_class else []
        figure = style.tiles(shown, 5 if captions else None, scale="signed", captions=captions)
    layer = path.removeprefix("variables/params/")
    figure.note = _NOTES.get(
        kind, f"Each is the weights of one unit, in {layer}. Mid grey is zero."
    )
    if len(shown) < len(images):
        figure.note += f" These are the first {len(shown)} of {len(images):,}."
    return figure


def reconstructions(
    results: "Results", member: "Trained | None" = None, count: int = 10
) -> "Figure":
    """Images, and the model's reconstructions of them on the same grey scale."""
    member = member or best(results)
    require(gives(member, "reconstruction") and member.first is member, "reconstructions")
    data = results.data(member)
    split, rows = subject.held_out(data)
    shape = image_shape(data)
    candidates, _ = subject.spread(rows, _tiles_that_fit(shape, 40 * count))
    visible = candidates[_has_contrast(candidates)]
    count = min(_tiles_that_fit(shape, 2 * count) // 2, len(visible))
    x = visible[np.linspace(0, len(visible) - 1, count).round().astype(int)]
    rebuilt = member.of_prepared(x, ["reconstruction"])["reconstruction"].reshape(x.shape)
    figure = style.tiles(
        np.concatenate([x, rebuilt]),
        len(x),
        scale=(x.min(), x.max()),
        row_labels=[f"{split} image", "reconstruction"],
    )
    if len(visible) < len(candidates):
        figure.note = "Images that are nearly blank are passed over."
    return figure


@style.drawing()
def samples(results: "Results", member: "Trained | None" = None, count: int = 60) -> "Figure":
    """New rows that the model generates. None is picked for its looks."""
    from research.store.trained import SAMPLE

    member = member or best(results)
    require(gives(member, SAMPLE) and member.first is member, "a generative method")
    data = results.data(member)
    if member.row_shape != (2,):
        count = _tiles_that_fit(image_shape(data), count)
        real, _ = subject.spread(data.rows["train"], count)
        return style.tiles(member.sample(count), 10, scale=(real.min(), real.max()))
    figure, axes = style.figure()
    real, _ = subject.spread(data.rows["train"], 500)
    axes.plot(*real.T, ".", color="#B4B4B4", label="training rows")
    axes.plot(*member.sample(500).T, "x", color=style.COLOURS[0], label="generated")
    axes.set(**dict(zip(("xlabel", "ylabel"), subject.feature_names(data, 2), strict=True)))
    figure.legend(loc="outside upper center", ncols=2)
    return figure


def _as_images(path: str, array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Reshapes weights that act on the input's pixels to [n, height, width, channels].

    Other weights give an empty array.
    """
    kind, pixels = path.rpartition("/")[2], math.prod(shape)
    if kind in ("axes", "centres") and array.shape[1:] == (pixels,):
        return array.reshape(-1, *shape)
    if kind in ("kernel", "w") and array.shape[:-1] == (pixels,):
        return array.T.reshape(-1, *shape)
    if kind == "kernel" and array.ndim == 4 and array.shape[2] == shape[2] and len(array) > 1:
        return np.moveaxis(array, 3, 0)
    return np.zeros(0)


def _depth(path: str, array: np.ndarray) -> tuple[object, ...]:
    """A sort key that puts the first layer first, judged by the weights' name.

    Shapes cannot tell, since a later layer can have as many inputs as there are pixels.
    """
    is_late = bool(re.search("dec|out|head|logit", path.lower()))
    return -array.ndim, is_late, [int(number) for number in re.findall(r"\d+", path)]


def _has_contrast(images: np.ndarray) -> np.ndarray:
    """Whether each image would show on the grey scale of the strongest. Patches of sky do not."""
    contrast = images.reshape(len(images), -1).std(axis=1)
    return contrast >= np.quantile(contrast, 0.95) / 3


def _tiles_that_fit(shape: tuple[int, ...], limit: int) -> int:
    return min(limit, max(_MAX_PIXELS // math.prod(shape), 4))
