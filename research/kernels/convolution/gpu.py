"""Convolutions for members side by side on a GPU.

`vmap` makes a grouped convolution, whose kernel gradient cuDNN computes group by group, often by
FFT. So each layer takes one of three other forms:

- **Wide** layers fill the GPU by themselves, and each member has a dense convolution of its own.
- **Thin** layers, and strided ones, are a matrix product: the windows of x times the kernel.
- **Middle** layers keep the grouped forward pass, which is fast from 64 channels a group, by
  folding neighbouring pixels into channels. Both gradients are products with the windows of dy.

The constants were measured on an H100.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from research.kernels import multilinear, windows
from research.kernels.convolution import geometry
from research.kernels.convolution.geometry import Geometry

# A middle layer has this many input channels. With this many multiplications, any layer is wide.
_MIDDLE, _FILLS_THE_GPU = range(16, 65), 2**30
# Pixels are computed together until a product has this many columns, or a group this many channels.
_COLUMNS, _GROUP = 128, 64
# A kernel's gradient is a long sum with a small result. Taken in parts, it occupies more cores.
_PARTS = 8
# A wide layer's convolutions are spelt out for this many members, and looped over beyond that.
_UNROLLED = 16


def convolve(x: Array, kernel: Array, at: Geometry, lanes: int) -> Array:
    shape, inputs = geometry.output_shape(x, kernel, at), kernel.shape[2]
    is_wide = inputs > _MIDDLE[-1] or geometry.products(x, kernel, at) >= _FILLS_THE_GPU
    kernels: tuple[Callable[..., Array], ...]
    if lanes == 1 or is_wide or at.dilation != (1, 1):
        kernels = _wide_input_gradient, _wide_kernel_gradient, _wide_output
    elif inputs in _MIDDLE and at.strides == (1, 1) and shape[2] == x.shape[2]:
        kernels = _middle_input_gradient, _middle_kernel_gradient, _middle_output
    else:
        kernels = _thin_input_gradient, _thin_kernel_gradient, _thin_output
    return multilinear.apply(kernels, at, shape, x, kernel)


def _wide_output(x: Array, kernel: Array, _: Any, at: Geometry) -> Array:
    return _one_by_one(functools.partial(geometry.plain, at=at))(x, kernel)


def _wide_input_gradient(x: Any, kernel: Array, dy: Array, at: Geometry) -> Array:
    def of_member(kernel: Array, dy: Array) -> Array:
        return _transposed(lambda x: geometry.plain(x, kernel, at), x, dy)

    return _one_by_one(of_member)(kernel, dy)


def _wide_kernel_gradient(x: Array, kernel: Any, dy: Array, at: Geometry) -> Array:
    def of_member(x: Array, dy: Array) -> Array:
        return _transposed(lambda kernel: geometry.plain(x, kernel, at), kernel, dy)

    return _one_by_one(of_member)(x, dy)


def _one_by_one(function: Callable[..., Array]) -> Callable[..., Array]:
    """`function`, which `vmap` calls once for each member in place of merging the calls."""
    unmerged = jax.custom_batching.custom_vmap(function)

    @unmerged.def_vmap
    def for_each(size: int, mapped: list[bool], *operands: Array) -> tuple[Array, bool]:
        def of_member(member: Any) -> Array:
            own = zip(operands, mapped, strict=True)
            return unmerged(*(a[member] if is_mapped else a for a, is_mapped in own))

        if size <= _UNROLLED:
            return jnp.stack([of_member(member) for member in range(size)]), True
        return lax.map(of_member, jnp.arange(size)), True

    return unmerged


def _thin_output(x: Array, kernel: Array, y: Any, at: Geometry) -> Array:
    rows, matrix = _thin_operands(kernel, y, at)
    return jnp.dot(rows(x), matrix(kernel), precision=at.precision).reshape(y.shape)


def _thin_input_gradient(x: Any, kernel: Array, dy: Array, at: Geometry) -> Array:
    rows, matrix = _thin_operands(kernel, dy, at)
    weights = matrix(kernel)
    drows = jnp.inner(dy.reshape(-1, weights.shape[1]), weights, precision=at.precision)
    return _transposed(rows, x, drows)


def _thin_kernel_gradient(x: Array, kernel: Any, dy: Array, at: Geometry) -> Array:
    rows, matrix = _thin_operands(kernel, dy, at)
    return _transposed(matrix, kernel, _sum_of_outer_products(rows(x), dy, at))


def _thin_operands(kernel: Any, y: Any, at: Geometry) -> tuple[Any, Any]:
    """Linear functions of x and of the kernel, whose product has a row for each run of outputs."""
    (tall, wide, inputs, outputs), (down, across) = kernel.shape, at.strides
    is_full = inputs < _MIDDLE[0] and outputs >= _GROUP
    run = 1 if is_full else _run_length(y.shape[2], _COLUMNS / outputs)

    def rows(x: Array) -> Array:
        x = windows.pad(x, at.padding)
        x = slide(x, 2, y.shape[2] // run, run * across, (run - 1) * across + wide)
        x = slide(x, 1, y.shape[1], down, tall).swapaxes(2, 3)
        return lax.collapse(lax.collapse(x, 3), 0, 3)

    return rows, lambda kernel: lax.collapse(geometry.widen(kernel, run, across), 0, 3)


def slide(x: Array, axis: int, count: int, step: int, span: int) -> Array:
    """That axis as two, [count, span], of windows `step` apart. Its transpose has no scatter."""
    blocks, edges = -(-span // step), [(0, 0, 0)] * x.ndim
    edges[axis] = 0, (count + blocks - 1) * step - x.shape[axis], 0
    x = lax.pad(x, jnp.zeros((), x.dtype), edges)
    x = x.reshape(*x.shape[:axis], -1, step, *x.shape[axis + 1 :])
    shifted = (lax.slice_in_dim(x, block, block + count, axis=axis) for block in range(blocks))
    pieces = [
        lax.slice_in_dim(piece, 0, min(step, span - block * step), axis=axis + 1)
        for block, piece in enumerate(shifted)
    ]
    return jnp.concatenate(pieces, axis + 1)


def _middle_output(x: Array, kernel: Array, y: Any, at: Geometry) -> Array:
    (tall, _, inputs, outputs), (rows, (left, _)) = kernel.shape, at.padding
    run = _run_length(y.shape[2], _GROUP / outputs)
    # The kernel is padded to whole runs of pixels, of which `before` lie to the left.
    before = -(-left // run)
    wide = windows.pad(geometry.widen(kernel, run), [(before * run - left, 0), (0, 0)])
    wide = windows.pad(wide, [(0, -wide.shape[1] % run), (0, 0)])
    wide = wide.reshape(tall, -1, run * inputs, run * outputs)
    folded = at._replace(padding=(rows, (before, wide.shape[1] - 1 - before)))
    return geometry.plain(x.reshape(*x.shape[:2], -1, run * inputs), wide, folded).reshape(y.shape)


def _middle_input_gradient(x: Any, kernel: Array, dy: Array, at: Geometry) -> Array:
    around, matrix = _middle_operands(x, kernel, dy, at)
    return jnp.dot(around, matrix(kernel), precision=at.precision).reshape(x.shape)


def _middle_kernel_gradient(x: Array, kernel: Any, dy: Array, at: Geometry) -> Array:
    around, matrix = _middle_operands(x, kernel, dy, at)
    return _transposed(matrix, kernel, _sum_of_outer_products(around, x, at))


def _middle_operands(x: Any, kernel: Any, dy: Array, at: Geometry) -> tuple[Array, Any]:
    """The window of dy around each run of x's pixels, and the matrix that a kernel becomes for it.

    Both gradients gather the same windows, and XLA does that once. A gather by constant indices is
    twice as fast as `slide`.
    """
    (batch, height, width, _), (tall, wide, _, outputs) = x.shape, kernel.shape
    run, sides = _run_length(width, _COLUMNS / outputs), zip((tall, wide), at.padding, strict=True)
    dy = windows.pad(dy, [(side - 1 - low, side - 1 - high) for side, (low, high) in sides])
    pixels = np.arange(dy.shape[1] * dy.shape[2], dtype=np.uint32).reshape(dy.shape[1:3])
    places = np.lib.stride_tricks.sliding_window_view(pixels, (tall, run + wide - 1))[:, ::run]
    around = lax.collapse(dy, 1, 3).at[:, places.ravel()].get(mode="promise_in_bounds")

    def matrix(kernel: Array) -> Array:
        return lax.collapse(geometry.widen(jnp.flip(kernel, (0, 1)).swapaxes(2, 3), run), 0, 3)

    return around.reshape(batch * height * width // run, -1), matrix


def _run_length(width: int, least: float) -> int:
    """The shortest run of at least that many pixels that divides a row, or else the whole row."""
    return next((n for n in range(1, width) if width % n == 0 and n >= least), width)


def _sum_of_outer_products(rows: Array, others: Array, at: Geometry) -> Array:
    """rowsᵀ others, where `others` is first given as many rows. The sum is in float32 at least."""
    parts = _PARTS if len(rows) % _PARTS == 0 else 1
    left, right = (a.reshape(parts, len(rows) // parts, -1) for a in (rows, others))
    wide = jnp.promote_types(rows.dtype, jnp.float32)
    sums = jnp.einsum(
        "pri,pro->pio", left, right, precision=at.precision, preferred_element_type=wide
    )
    return sums.sum(axis=0).astype(rows.dtype)


def _transposed(linear: Callable[[Array], Array], like: Any, cotangent: Array) -> Array:
    return jax.linear_transpose(linear, like)(cotangent)[0]
