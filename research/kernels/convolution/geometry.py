"""The shape of a convolution, and how to compute neighbouring pixels as channels of one pixel.

Throughout this package x is [batch, height, width, in], a kernel is [tall, wide, in, out], and y
and its gradient dy are [batch, height', width', out].
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from research.kernels.windows import Padding


class Geometry(NamedTuple):
    strides: tuple[int, ...]
    padding: Padding
    dilation: tuple[int, ...]
    precision: Any


def plain(x: Array, kernel: Array, at: Geometry) -> Array:
    return lax.conv_general_dilated(
        x,
        kernel,
        at.strides,
        at.padding,
        rhs_dilation=at.dilation,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        precision=at.precision,
    )


def spans(kernel: Any, dilation: Sequence[int]) -> list[int]:
    """How many pixels the kernel reaches over, along each axis."""
    return [(k - 1) * d + 1 for k, d in zip(kernel.shape[:-2], dilation, strict=True)]


def output_size(x: Any, kernel: Any, at: Geometry) -> list[int]:
    """The output's height and width."""
    axes = zip(x.shape[1:3], at.padding, spans(kernel, at.dilation), at.strides, strict=True)
    return [(n + sum(edges) - span) // stride + 1 for n, edges, span, stride in axes]


def output_shape(x: Any, kernel: Any, at: Geometry) -> tuple[int, ...]:
    return x.shape[0], *output_size(x, kernel, at), kernel.shape[3]


def products(x: Any, kernel: Any, at: Geometry) -> int:
    """The multiplications that it takes."""
    height, width = output_size(x, kernel, at)
    return x.shape[0] * height * width * kernel.size


def widen(kernel: Array, count: int, stride: int = 1, axis: int = 1) -> Array:
    """The kernel that gives `count` neighbouring outputs along an axis as channels of one pixel.

    It holds the kernel at each of their offsets, and zeros elsewhere. Multiplying by those zeros
    pays where a layer has too few channels to fill a vector register or a tensor core.
    """

    def at_offset(n: int) -> Array:
        edges = [(0, 0)] * kernel.ndim
        edges[axis] = n * stride, (count - 1 - n) * stride
        return jnp.pad(kernel, edges)

    return jnp.concatenate([at_offset(n) for n in range(count)], axis=3)
