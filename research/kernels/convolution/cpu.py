"""Convolutions whose gradients are fast on a CPU inside a compiled loop.

XLA's CPU backend has a fast kernel only for channels-last operands (NHWC, HWIO), and rearranges
other layouts to suit it only outside loops. Autodiff writes both gradients in other layouts, so
in a training loop they run tens of times slower. Here they are written channels-last.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from research.kernels import multilinear, shards, windows
from research.kernels.convolution import geometry, winograd
from research.kernels.convolution.geometry import Geometry

# The kernel's gradient transposes its operands, which is quick only while they fit in cache.
_CHUNK_BYTES, _LEAST_CHUNK = 2**17, 8
# XLA's fastest kernel takes only convolutions with more channels than this, in or out, whose
# window and output are no larger than their input.
_FEW_CHANNELS = 16
# Halving a layer's multiplications pays from this many in a step, and in all steps together.
_LARGE_STEP, _LONG_RUN = 2**27, 2**36


def convolve(x: Array, kernel: Array, at: Geometry, steps: int) -> Array:
    """`steps` is how many times it will run."""
    return (_halved if _is_worth_halving(x, kernel, at, steps) else _direct)(x, kernel, at)


def _direct(x: Array, kernel: Array, at: Geometry) -> Array:
    kernels = _input_gradient, _kernel_gradient, _output
    return multilinear.apply(kernels, at, geometry.output_shape(x, kernel, at), x, kernel)


def _output(x: Array, kernel: Array, _: Any, at: Geometry) -> Array:
    return _convolve(x, kernel, at)


def _together(x: Array, kernel: Array, at: Geometry) -> int:
    """How many neighbouring pixels to compute as channels of one, by `geometry.widen`."""
    (inputs, outputs), width = kernel.shape[2:], geometry.output_size(x, kernel, at)[1]
    count = 2 if min(inputs, outputs) > _FEW_CHANNELS // 2 else 4 if outputs > 4 else 8
    is_plain = at.strides == at.dilation == (1, 1) and width % count == 0 and width >= 16
    return count if is_plain and max(inputs, outputs) <= _FEW_CHANNELS < count * outputs else 1


def _aligned(x: Array, kernel: Array) -> tuple[Array, Array]:
    """With channels of zeros, where the fastest kernel would else work through a remainder.

    It takes outputs 64 at a time; fewer, 32 or 16 at a time, and then inputs in twos or fours.
    """
    inputs, outputs = kernel.shape[2:]
    more = -outputs % 32 if outputs > 24 and outputs % 32 > 16 else 0
    fill = -inputs % 4 if inputs > 1 and (outputs + more) % 64 else 0
    x = jnp.pad(x, [(0, 0)] * 3 + [(0, fill)])
    return x, jnp.pad(kernel, [(0, 0), (0, 0), (0, fill), (0, more)])


def _repadded(x: Array, kernel: Array, at: Geometry) -> tuple[Array, Geometry]:
    """The same convolution as the fastest kernel wants it, perhaps with a spare last row."""
    size, written, left = geometry.output_size(x, kernel, at), [], []
    for axis, (low, high) in enumerate(at.padding):
        short = max(0, max(size[axis], kernel.shape[axis]) - x.shape[1 + axis])
        after = min(short, max(0, high))
        written.append((short - after, after))
        left.append((low - short + after, high - after))
    x = windows.pad(x, written)
    # With no padding at all, that kernel is six times slower in JAX 0.10.
    if left == [(0, 0), (0, 0)] and 1 < kernel.shape[0] < size[0]:
        left[0] = (0, 1)
    return x, at._replace(padding=tuple(left))


def _convolve(x: Array, kernel: Array, at: Geometry) -> Array:
    size = geometry.output_size(x, kernel, at)
    if (count := _together(x, kernel, at)) > 1:
        y = _convolve(x, geometry.widen(kernel, count), at._replace(strides=(1, count)))
        return y.reshape(len(x), *size, -1)
    outputs = kernel.shape[3]
    if max(kernel.shape[2:]) > _FEW_CHANNELS:
        x, kernel = _aligned(x, kernel)
        x, at = _repadded(x, kernel, at)

    # vmap's own rule makes a grouped convolution, which is ten times slower than a loop.
    @jax.custom_batching.sequential_vmap
    def channels_last(x: Array, kernel: Array) -> Array:
        # Without barriers XLA folds neighbouring transposes back into the convolution's layout.
        x, kernel = lax.optimization_barrier((x, kernel))
        return lax.optimization_barrier(geometry.plain(x, kernel, at))

    return channels_last(x, kernel)[:, : size[0], :, :outputs]


def _kernel_gradient(x: Array, kernel: Any, dy: Array, at: Geometry) -> Array:
    count = _together(x, kernel, at)
    widen = functools.partial(geometry.widen, count=count)
    wide, narrow = jax.vjp(widen, jnp.zeros_like(kernel))
    at = at._replace(strides=(at.strides[0], at.strides[1] * count))
    by_chunks = functools.partial(_kernel_gradient_by_chunks, at=at)
    dy = dy.reshape(*dy.shape[:2], -1, wide.shape[3])
    return narrow(shards.summed(by_chunks, wide, x, dy))[0]


def _kernel_gradient_by_chunks(kernel: Array, x: Array, dy: Array, at: Geometry) -> Array:
    # Each chunk adds up a whole kernel, so smaller chunks than that would gain nothing.
    most = max(_LEAST_CHUNK, max(_CHUNK_BYTES, kernel.nbytes) * len(x) // x.nbytes)
    size = max(n for n in range(1, min(most, len(x)) + 1) if len(x) % n == 0)

    def add_chunk(index: Array, total: Array) -> Array:
        # Reshaping for `scan` instead would make XLA compute x and dy a second time.
        xs, dys = (lax.dynamic_slice_in_dim(a, index * size, size) for a in (x, dy))
        return total + _correlate(xs, kernel, dys, at)

    # Half precision would round at every partial sum.
    if size == len(x) or size < _LEAST_CHUNK // 2 or x.dtype.itemsize < 4:
        return _correlate(x, kernel, dy, at)
    return lax.fori_loop(0, len(x) // size, add_chunk, jnp.zeros_like(kernel))


def _is_worth_halving(x: Array, kernel: Array, at: Geometry, steps: int) -> bool:
    suits = len(kernel) == 3 and at.padding[0] == at.strides == at.dilation == (1, 1)
    products = geometry.products(x, kernel, at)
    is_large = products >= _LARGE_STEP and products * steps >= _LONG_RUN and x.shape[1] >= 7
    return suits and is_large and min(kernel.shape[2:]) >= 32 and x.dtype == jnp.float32


# Jitted so that layers of one shape are traced once.
@functools.partial(jax.jit, static_argnums=2)
def _halved(x: Array, kernel: Array, at: Geometry) -> Array:
    along_rows = functools.partial(_direct, at=at._replace(padding=((0, 0), at.padding[1])))
    return winograd.convolve(along_rows, x, kernel)


def _input_gradient(x: Any, kernel: Array, dy: Array, at: Geometry) -> Array:
    """dy convolved with the flipped kernel, from outputs to inputs.

    With strides, each sub-grid of pixels meets only its own sub-grid of the kernel. Making those
    extra channels avoids multiplying by the zeros that spreading dy out would insert.
    """
    (down, across), (batch, height, width, inputs) = at.strides, x.shape
    if at.strides != (1, 1):
        gaps = zip(geometry.spans(kernel, at.dilation), at.strides, at.dilation, strict=True)
        edges = [(0, -span % stride, d - 1) for span, stride, d in gaps]
        kernel = lax.pad(kernel, jnp.zeros((), kernel.dtype), [*edges, (0, 0, 0), (0, 0, 0)])
        at = at._replace(dilation=(1, 1))
    rows, columns = kernel.shape[0] // down, kernel.shape[1] // across
    flipped = kernel.reshape(rows, down, columns, across, inputs, -1)[::-1, :, ::-1]
    flipped = flipped.transpose(0, 2, 5, 1, 3, 4).reshape(rows, columns, -1, down * across * inputs)

    (top, _), (left, _) = at.padding
    tall, wide = geometry.spans(flipped, at.dilation)
    padding = (
        (tall - 1 - top // down, (top + height - 1) // down + 1 - dy.shape[1]),
        (wide - 1 - left // across, (left + width - 1) // across + 1 - dy.shape[2]),
    )
    dx = _convolve(dy, flipped, at._replace(strides=(1, 1), padding=padding))
    dx = dx.reshape(*dx.shape[:3], down, across, inputs).swapaxes(2, 3)
    dx = dx.reshape(batch, dx.shape[1] * down, -1, inputs)
    return dx[:, top % down : top % down + height, left % across : left % across + width]


def _correlate(x: Array, kernel: Array, dy: Array, at: Geometry) -> Array:
    """x convolved with dy, where batch and channels trade places, as do stride and dilation."""
    dy = dy.transpose(1, 2, 0, 3)
    spans = zip(geometry.spans(kernel, at.dilation), geometry.spans(dy, at.strides), strict=True)
    padding = tuple(
        (low, sum(span) - 1 - n - low)
        for span, n, (low, _) in zip(spans, x.shape[1:3], at.padding, strict=True)
    )
    swapped = at._replace(strides=at.dilation, padding=padding, dilation=at.strides)
    return _convolve(x.swapaxes(0, 3), dy, swapped).transpose(1, 2, 0, 3)
