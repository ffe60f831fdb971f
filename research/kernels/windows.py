"""The cells of a sliding window, and the largest or the sum of them.

Autodiff would give their gradients by scattering, or by padding between cells. XLA vectorises
neither on a CPU, and in deterministic mode on a GPU it turns a scatter into a sort.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from research.kernels import forms, multilinear

Padding = Sequence[tuple[int, int]]

# The fast forms spell out each cell, so a larger window would cost more to compile than it saves.
MOST_CELLS = 25


class Window(NamedTuple):
    sides: tuple[int, ...]
    strides: tuple[int, ...]
    form: forms.Form


def cells(
    x: Array,
    window: Sequence[int],
    strides: Sequence[int],
    padding: str | Padding = "VALID",
    fill: float = 0,
) -> Array:
    """x [batch, *space, channels] → [cells, batch, *places, channels], with cells in row order.

    Entry i holds, for each place of the window, the pixel under its i-th cell. Padding is `fill`.
    """
    if isinstance(padding, str):
        padding = lax.padtype_to_pads(x.shape[1:-1], window, strides, padding)
    x, form = pad(x, padding, fill), forms.current()
    axes = zip(x.shape[1:-1], window, strides, strict=True)
    places = [max((size - side) // stride + 1, 0) for size, side, stride in axes]
    shape = (math.prod(window), len(x), *places, x.shape[-1])
    if 0 in shape:
        return jnp.zeros(shape, x.dtype)
    if form == "plain" or len(window) > 2 or shape[0] > MOST_CELLS:
        return _plain_cells(x, window, strides)
    if len(window) == 1:  # a signal is an image of one row
        return cells(x[:, None], (1, *window), (1, *strides))[:, :, 0]
    return multilinear.apply((_add_back, _cut), Window((*window,), (*strides,), form), shape, x)


def maximum(cells: Array) -> Array:
    """The maximum over axis 0. As in `nn.max_pool`, the first of equal cells gets the gradient."""
    if forms.current() == "plain" or len(cells) > MOST_CELLS:
        return _pick(cells, cells.argmax(axis=0))
    return unrolled_maximum(cells, forms.current())


def total(cells: Array) -> Array:
    """The sum over axis 0."""
    if forms.current() == "plain" or len(cells) > MOST_CELLS:
        return cells.sum(axis=0)
    return functools.reduce(jnp.add, jnp.unstack(cells))


def pad(x: Array, padding: Padding, value: float = 0) -> Array:
    """Pads all axes but the first and the last. A negative amount crops."""
    if not any(map(any, padding)):
        return x
    edges = [(low, high, 0) for low, high in [(0, 0), *padding, (0, 0)]]
    return lax.pad(x, jnp.asarray(value, x.dtype), edges)


def _plain_cells(x: Array, window: Sequence[int], strides: Sequence[int]) -> Array:
    found = x[None]
    for axis, (side, stride) in enumerate(zip(window, strides, strict=True), 2):
        end = found.shape[axis] - side + 1
        shifted = [lax.slice_in_dim(found, i, i + end, stride, axis) for i in range(side)]
        found = lax.collapse(jnp.stack(shifted, axis=1), 0, 2)
    return found


def _cut(x: Array, _: Any, window: Window) -> Array:
    x, (batch, height, width, channels) = forms.fence(window.form, x), x.shape
    (tall, wide), steps = window.sides, (1, *window.strides, 1)
    ends = height - tall + 1, width - wide + 1
    return jnp.stack(
        [
            lax.slice(x, (0, i, j, 0), (batch, i + ends[0], j + ends[1], channels), steps)
            for i, j in itertools.product(range(tall), range(wide))
        ]
    )


def _add_back(x: Any, dy: Array, window: Window) -> Array:
    """Adds each cell back in its place. Cells a stride apart land on one sub-grid of pixels."""
    (height, width), (down, across), (_, a, h, w, b) = x.shape[1:3], window.strides, dy.shape
    rows, columns = -(-height // down), -(-width // across)
    grids = [jnp.zeros((a, rows, columns, b), dy.dtype)] * (down * across)
    for cell, (i, j) in zip(dy, itertools.product(*map(range, window.sides)), strict=True):
        top, left = i // down, j // across
        edges = [(top, rows - h - top), (left, columns - w - left)]
        grids[i % down * across + j % across] += pad(cell, edges)
    dx = jnp.stack(grids).reshape(down, across, a, rows, columns, b).transpose(2, 3, 0, 4, 1, 5)
    return forms.fence(window.form, dx.reshape(a, rows * down, -1, b)[:, :height, :width])


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def unrolled_maximum(cells: Array, form: forms.Form) -> Array:
    """`maximum` as one pass over the cells. Its gradient keeps only which of them won."""
    return functools.reduce(jnp.maximum, cells)


@unrolled_maximum.defjvp
def _follow_winner(form: forms.Form, primals: Any, tangents: Any) -> tuple[Array, Array]:
    (cells,), last = primals, len(primals[0]) - 1
    best = unrolled_maximum(cells, form)
    winner = jnp.full(best.shape, last, "int32" if form == "cpu" else "int8")
    for place in reversed(range(last)):
        winner = jnp.where(cells[place] == best, place, winner)
    best, winner = forms.fence(form, (best, winner))
    return best, forms.fence(form, _pick(tangents[0], winner))


def _pick(cells: Array, winner: Array) -> Array:
    """By a mask, since the gradient of indexing is a scatter."""
    places = lax.broadcasted_iota(winner.dtype, cells.shape, 0)
    return jnp.where(places == winner, cells, 0).sum(axis=0)
