"""A convolution in the current form: what all forms share, before `cpu` or `gpu` takes over."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from research.kernels import forms, windows
from research.kernels.convolution import cpu, geometry, gpu
from research.kernels.convolution.geometry import Geometry
from research.kernels.windows import Padding


def convolve(
    x: Array, kernel: Array, strides: Sequence[int], padding: str | Padding, **options: Any
) -> Array:
    """`lax.conv_general_dilated`, called as `nn.Conv` calls it.

    Volumes, transposed convolutions and integers are left to JAX.

    Args:
        x: [batch, *space, in].
        kernel: [*window, in / groups, out].
    """

    def stock() -> Array:
        return lax.conv_general_dilated(x, kernel, strides, padding, **options)

    usual = x.ndim in (3, 4) and set(options["lhs_dilation"]) == {1}
    if not usual or not jnp.issubdtype(x.dtype, jnp.floating) or 0 in jax.eval_shape(stock).shape:
        return stock()
    dilation, groups = options["rhs_dilation"], options["feature_group_count"]
    if isinstance(padding, str):
        spans = geometry.spans(kernel, dilation)
        padding = lax.padtype_to_pads(x.shape[1:-1], spans, strides, padding)
    # A sequence is an image of one row.
    row = 4 - x.ndim
    at = Geometry(
        (1,) * row + tuple(strides),
        ((0, 0),) * row + tuple((int(low), int(high)) for low, high in padding),
        (1,) * row + tuple(dilation),
        options["precision"],
    )
    if row:
        return _grouped(x[:, None], kernel[None], groups, at)[:, 0]
    return _grouped(x, kernel, groups, at)


def _grouped(x: Array, kernel: Array, groups: int, at: Geometry) -> Array:
    if groups == 1:
        return _dense(x, *_trimmed(x, kernel, at))
    window, (inputs, outputs) = kernel.shape[:2], kernel.shape[2:]
    if inputs == 1 and at.dilation == (1, 1) and math.prod(window) <= windows.MOST_CELLS:
        # Depthwise: there is no sum over channels to make a matrix product of.
        x = jnp.repeat(x, outputs // groups, axis=3)
        cells = jnp.unstack(windows.cells(x, window, at.strides, at.padding))
        return functools.reduce(jnp.add, map(jnp.multiply, cells, kernel.reshape(-1, outputs)))
    x, kernel = (a.reshape(*a.shape[:3], groups, -1) for a in (x, kernel))
    y = jax.vmap(lambda x, kernel: _grouped(x, kernel, 1, at), 3, 3)(x, kernel)
    return y.reshape(*y.shape[:3], outputs)


def _dense(x: Array, kernel: Array, at: Geometry) -> Array:
    if (kernel.shape[:2], at.strides, at.padding) == ((1, 1), (1, 1), ((0, 0), (0, 0))):
        rows = x.reshape(-1, x.shape[3])
        return jnp.dot(rows, kernel[0, 0], precision=at.precision).reshape(*x.shape[:3], -1)
    target = forms.target()
    if target.form == "cpu":
        return cpu.convolve(x, kernel, at, target.steps)
    return gpu.convolve(x, kernel, at, target.lanes)


def _trimmed(x: Array, kernel: Array, at: Geometry) -> tuple[Array, Geometry]:
    """Without the kernel's outer cells that meet only padding, as they do on tiny maps."""
    kept, padding = [], []
    for axis, outputs in enumerate(geometry.output_size(x, kernel, at)):
        (low, high), side = at.padding[axis], kernel.shape[axis]
        first = max(0, low - (outputs - 1) * at.strides[axis])
        end = min(side, low + x.shape[1 + axis])
        if at.dilation[axis] > 1 or first >= end:
            return kernel, at
        kept.append(slice(first, end))
        padding.append((low - first, high - (side - end)))
    return kernel[tuple(kept)], at._replace(padding=tuple(padding))
