"""Marks the rows that are copies of each other, and those that also lie in `data.test`.

Rows are compared as the source has them, whatever `data.columns` picks or `data.image_size` makes
of them. Two rows may be copies though their labels differ.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from research.data.images.encoded import Encoded, in_memory
from research.data.rows import Rows
from research.data.splitting import chance, ties

_FEWEST = 10  # distinct rows; a source with fewer has few possible values, whatever they are
_IMAGE_SIDE = 8  # arrays this high and wide are images, which chance does not repeat
_WIDE = 32  # longer rows are hashed whole, which is quicker than a column at a time
_MOST_DECODED_BYTES = 2 * 10**9


def marked(rows: Rows) -> Rows:
    """The rows with `copies` filled in, if they have any."""
    if rows.published or rows.queries is not None:
        return rows
    codes = _find([rows])
    return dataclasses.replace(rows, copies=codes) if codes.max() + 1 < len(codes) else rows


def lie_in(rows: Rows, test: Rows) -> np.ndarray:
    """Which of the `rows` have a copy in `test`."""
    if (rows.published and test.published) or rows.x.shape[1:] != test.x.shape[1:]:
        return np.zeros(len(rows.x), bool)
    own, tested = np.split(_find([rows, test]), [len(rows.x)])
    return np.isin(own, tested)


def _find(parts: Sequence[Rows]) -> np.ndarray:
    """Codes for the rows of these parts, one after another, which only copies share."""
    size, xs = sum(len(rows.x) for rows in parts), [rows.x for rows in parts]
    y = _labels(parts)
    table, others = parts[0].table, [rows.table for rows in parts[1:]]
    if table is not None:
        codes = ties.of_columns(table.compared(others, parsed_first=True), size)
    elif all(isinstance(x, Encoded) for x in xs):
        codes = ties.of_files(xs)
    elif any(isinstance(x, Encoded) and x.nbytes > _MOST_DECODED_BYTES for x in xs):
        return np.arange(size)
    else:
        xs = _same_type([in_memory(x) for x in xs])
        is_wide = xs[0][0].size > _WIDE
        codes = ties.of_arrays(xs) if is_wide else ties.of_columns(_columns(xs), size)
    distinct = codes.max() + 1
    if distinct == size:
        return codes
    if isinstance(xs[0], Encoded) or (xs[0].ndim == 4 and min(xs[0].shape[1:3]) >= _IMAGE_SIDE):
        classes = len(np.unique(y)) if y.ndim == 1 and y.dtype.kind != "f" else 0
        # A set with one picture for each class has nothing else to test on.
        return codes if distinct >= _FEWEST and distinct > classes else np.arange(size)
    columns = _columns(xs) if table is None else list(table.compared(others))
    codes = chance.copies(codes, columns, y)
    return codes if codes.max() + 1 >= _FEWEST else np.arange(size)


def _labels(parts: Sequence[Rows]) -> np.ndarray:
    """The labels of all parts, or none if they are not of one kind."""
    if len({(rows.y.shape[1:], rows.y.dtype.kind in "biuf") for rows in parts}) > 1:
        return np.zeros((sum(len(rows.y) for rows in parts), 0))
    return parts[0].y if len(parts) == 1 else np.concatenate([rows.y for rows in parts])


def _same_type(xs: list[np.ndarray]) -> list[np.ndarray]:
    """The arrays in the least precise type of float among them, in which copies are equal."""
    floats = [x.dtype for x in xs if x.dtype.kind == "f"]
    dtype = min(floats, key=lambda dtype: dtype.itemsize) if floats else np.result_type(*xs)
    return [x.astype(dtype, copy=False) for x in xs]


def _columns(xs: list[np.ndarray]) -> list[np.ndarray]:
    x = xs[0] if len(xs) == 1 else np.concatenate(xs)
    return list(x.reshape(len(x), -1).T)
