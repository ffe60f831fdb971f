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
    "axes": "The axes that it projects onto, in order. Mid grey is zero.",
    "centres": "The centres of its clusters.",
    "w": "The linear weights of each output. Mid grey is zero.",
}


def filters(
    results: "Results", member: "Trained | None" = None, limit: int = MAX_TILES
) -> "Figure":
    """What it learned, as images."""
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
    shown = images[: _room(images.shape[1:], limit)]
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
    figure.note += f" These are the first {len(shown)} of {len(images):,}." * (
        len(shown) < len(images)
    )
    return figure


def reconstructions(
    results: "Results", member: "Trained | None" = None, count: int = 10
) -> "Figure":
    """Images, and its reconstructions of them."""
    member = member or best(results)
    require(gives(member, "reconstruction") and member.first is member, "reconstructions")
    data = results.data(member)
    split, rows = subject.held_out(data)
    x, _ = subject.spread(rows, _room(image_shape(data), 2 * count) // 2)
    rebuilt = member.of_prepared(x, ["reconstruction"])["reconstruction"].reshape(x.shape)
    return style.tiles(
        np.concatenate([x, rebuilt]),
        len(x),
        scale=(x.min(), x.max()),
        row_labels=[f"{split} image", "reconstruction"],
    )


@style.drawing()
def samples(results: "Results", member: "Trained | None" = None, count: int = 60) -> "Figure":
    """New rows that it generates, taken as they come."""
    from research.store.trained import SAMPLE

    member = member or best(results)
    require(gives(member, SAMPLE) and member.first is member, "a generative method")
    data = results.data(member)
    if member.row_shape != (2,):
        count = _room(image_shape(data), count)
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
    """[n, height, width, channels], with no images if it does not act on the input's pixels."""
    kind, pixels = path.rpartition("/")[2], math.prod(shape)
    if kind in ("axes", "centres") and array.shape[1:] == (pixels,):
        return array.reshape(-1, *shape)
    if kind in ("kernel", "w") and array.shape[:-1] == (pixels,):
        return array.T.reshape(-1, *shape)
    if kind == "kernel" and array.ndim == 4 and array.shape[2] == shape[2] and len(array) > 1:
        return np.moveaxis(array, 3, 0)
    return np.zeros(0)


def _depth(path: str, array: np.ndarray) -> tuple[object, ...]:
    """Weights are stored by name, and a later layer can have as many inputs as there are pixels."""
    is_late = bool(re.search("dec|out|head|logit", path.lower()))
    return -array.ndim, is_late, [int(number) for number in re.findall(r"\d+", path)]


def _room(shape: tuple[int, ...], limit: int) -> int:
    return min(limit, max(_MAX_PIXELS // math.prod(shape), 4))
