"""A picture of retrieval: a query on the left of each row, then its neighbours, nearest first."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np

from research.data.images.encoded import in_memory

ROWS, COLUMNS = 50, 20  # the most that are drawn
_SIDE, _GAP, _LINE = 96, 8, 14


def draw(
    queries: Any,
    query_names: Sequence[Any],
    pool: Any,
    pool_names: np.ndarray,
    found: np.ndarray,
    distances: np.ndarray,
    shape: tuple[int, ...],
) -> bytes:
    """A PNG. `found` and `distances` are [queries, neighbours], and `shape` is one image's."""
    from PIL import Image, ImageDraw, ImageFont

    found = found[:ROWS, :COLUMNS]
    rows, count = found.shape
    left, right = (in_memory(x).reshape(-1, *shape) for x in (queries[:rows], pool[found.ravel()]))
    pixels = _as_bytes(np.concatenate([left[:, None], right.reshape(rows, count, *shape)], axis=1))
    across, down = _SIDE + _GAP, _SIDE + 2 * _LINE + _GAP
    sheet = Image.new(
        "RGB", ((count + 1) * across + 3 * _GAP, rows * down + _LINE + 2 * _GAP), "white"
    )
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(11)

    def write(x: int, y: int, words: str) -> None:
        words = " ".join(words.split())
        while pen.textlength(words, font) > _SIDE:
            words = "…" + words[2:]
        pen.text((x, y), words, "black", font)

    for row, column in np.ndindex(rows, count + 1):
        x, y = _GAP + column * across + 2 * _GAP * (column > 0), _LINE + 2 * _GAP + row * down
        if row == 0:
            write(x, _GAP, f"neighbour {column}" if column else "input")
        image = Image.fromarray(np.broadcast_to(pixels[row, column], (*shape[:2], 3)).copy())
        zoom = _SIDE / max(image.size)
        way = Image.Resampling.NEAREST if zoom > 2 else Image.Resampling.LANCZOS
        width, height = (max(1, round(side * zoom)) for side in image.size)
        sheet.paste(image.resize((width, height), way), (x, y + _SIDE - height))
        name = pool_names[found[row, column - 1]] if column else query_names[row]
        write(x, y + _SIDE, name if isinstance(name, str) else f"row {name}")
        if column:
            write(x, y + _SIDE + _LINE, f"distance {distances[row, column - 1]:.3g}")
    file = io.BytesIO()
    sheet.save(file, "PNG")
    return file.getvalue()


def _as_bytes(pixels: np.ndarray) -> np.ndarray:
    """The darkest value that is shown becomes black, and the brightest white."""
    low, high = min(0.0, float(pixels.min())), float(pixels.max())
    return np.rint((pixels - np.float32(low)) * (255 / (high - low or 1))).astype(np.uint8)
