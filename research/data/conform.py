"""Rows to predict that differ from the training rows: put right if that is safe, else refused."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from research.data import scaling
from research.data.rows import Rows
from research.errors import InputError

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # ITU-R BT.601, as Pillow turns colour to grey
_SIDE = 8  # a smaller array may be anything


def is_image(shape: tuple[int, ...]) -> bool:
    return len(shape) == 3 and shape[2] in (1, 3)


def images(
    x: np.ndarray, shape: tuple[int, ...], is_resized: bool, say: Callable[[str], None]
) -> np.ndarray:
    """Images at a trained (height, width, channels). Other rows come back as they are.

    Unless training `is_resized`, only squares are: anything else may be a sequence, or one image
    given without its brackets.
    """
    if x.shape[1:] in (shape, (math.prod(shape),)) or len(shape) != 3:
        return x
    if x.ndim != 4:
        if is_resized:
            raise InputError("this member resizes images; give them as [rows, height, width]")
        return x
    is_square = x.shape[1] == x.shape[2] >= _SIDE and shape[0] == shape[1] >= _SIDE
    if not (is_resized or is_square or x.shape[1:3] == shape[:2]):
        return x
    if (x.shape[3], shape[2]) == (3, 1):
        say("the images are in colour, and were turned grey as in training")
        grey = (x @ _LUMA)[..., None]
        x = np.rint(grey).astype(np.uint8) if x.dtype == np.uint8 else grey
    elif (x.shape[3], shape[2]) == (1, 3):
        say("the images are grey, and were given three equal channels")
        x = np.repeat(x, 3, axis=3)
    if x.shape[1:3] != shape[:2] and x.shape[3] == shape[2]:
        say(f"images of {x.shape[1]} × {x.shape[2]} were resized to {shape[0]} × {shape[1]}")
        x = scaling.resize(x, shape[0])
    return x


class Reach(NamedTuple):
    """How large training values got: in a `usual` feature, and at their `peak`. None if unknown."""

    usual: float | None
    peak: float | None

    @classmethod
    def of(cls, scaler: scaling.Scaler, scale: str | None, recorded: float | None) -> "Reach":
        """Estimates the reach from the scaling, and from the largest value if it was recorded."""
        if scale != "standard":
            peak = float(scaler.spread.max()) if scale == "unit" else recorded
            return cls(peak if peak in (16, 255) else None, peak)
        reach = np.abs(scaler.shift) + 2 * scaler.spread
        varying = reach[scaler.spread != 1]  # a constant feature is given a spread of 1
        return cls(float(np.median(varying)) if varying.size else None, recorded or reach.max())


def check_pixels(x: np.ndarray, reach: Reach) -> None:
    """Refuses pixels on another scale than in training, such as 0 to 1 against 0 to 255."""
    is_flat = not is_image(x.shape[1:])
    if not reach.peak or (is_flat and x[0].size < _SIDE**2):
        return
    low, high = float(x.min()), float(x.max())
    is_dim = (
        -1 <= low < high and 0 < high <= 1 and ((reach.usual or 0) if is_flat else reach.peak) >= 8
    )
    is_bright = low >= 0 and high > max(100, 8 * reach.peak)
    if is_flat:  # It may not be pixels: counts can be all 0 and 1, and one cell can be huge.
        is_dim = is_dim and bool((x != np.round(x)).any())
        is_bright = is_bright and bool(10 * (x > 8 * reach.peak).sum() > np.count_nonzero(x))
    if is_dim or is_bright or (reach.peak == 255 and low < 0 and high < 8):
        raise InputError(
            f"the input's values go from {low:.3g} to {high:.3g}, but those of training reached "
            f"about {reach.peak:.3g}; give them on the same scale as the training data"
        )


def sparse(given: Rows, width: int, first: int | None, say: Callable[[str], None]) -> np.ndarray:
    """LIBSVM rows, which do not say how wide they are. Training's column 0 had index `first`."""
    start = given.first_index or 0
    last = start + given.x.shape[1] - 1
    if first is None:
        if (start == 0) == (last >= width) or last > width:
            raise InputError(
                f"the input has indices up to {last}, and the member has {width} features but no "
                f"record of their numbering; number them from 1, and write `{width}:0` in one row"
            )
        first = start
    if start < first:
        raise InputError(
            "the input has the index 0, and training counted from 1; number the features alike"
        )
    if last >= first + width:
        say(f"indices above {first + width - 1} were never set in training, and are ignored")
    x = np.pad(given.x, [(0, 0), (start - first, max(0, first + width - 1 - last))])
    return x[:, :width]
