"""A convolution whose gradient is fast on CPU inside a compiled loop.

XLA's CPU backend has a fast kernel only for channels-last operands (NHWC, HWIO), and rearranges
other layouts to suit it only outside loops. Autodiff writes both gradients in other layouts, so
in a training loop they run tens of times slower. Here they are written channels-last.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from research.models import shards, windows, winograd
from research.models.windows import Padding

# The kernel's gradient transposes its operands, which is quick only while they fit in cache.
_CHUNK_BYTES, _LEAST_CHUNK = 2**17, 8
# XLA's fastest kernel takes only convolutions with more channels than this, in or out, whose
# window and output are no larger than their input.
_FEW_CHANNELS = 16
# Halving a layer's multiplications pays from this many in a step, and in all steps together.
_LARGE_STEP, _LONG_RUN = 2**27, 2**36


class _Geometry(NamedTuple):
    strides: tuple[int, ...]
    padding: Padding
    dilation: tuple[int, ...]
    precision: Any


def convolve(
    x: Array,
    kernel: Array,
    strides: Sequence[int],
    padding: str | Padding,
    *,
    steps: int = 1,
    **options: Any,
) -> Array:
    """`lax.conv_general_dilated`, called as `nn.Conv` calls it.

    Its derivatives are reverse-mode only: `jax.jvp` and `jax.hessian` need the plain form.

    Args:
        x: [batch, *space, in].
        kernel: [*window, in / groups, out].
        steps: how many times it will run.
    """

    def stock() -> Array:
        return lax.conv_general_dilated(x, kernel, strides, padding, **options)

    usual = x.ndim in (3, 4) and set(options["lhs_dilation"]) == {1}
    if not usual or not jnp.issubdtype(x.dtype, jnp.floating) or 0 in jax.eval_shape(stock).shape:
        return stock()
    dilation, groups = options["rhs_dilation"], options["feature_group_count"]
    if isinstance(padding, str):
        padding = lax.padtype_to_pads(x.shape[1:-1], _spans(kernel, dilation), strides, padding)
    # A sequence is an image of one row.
    row = 4 - x.ndim
    at = _Geometry(
        (1,) * row + tuple(strides),
        ((0, 0),) * row + tuple((int(low), int(high)) for low, high in padding),
        (1,) * row + tuple(dilation),
        options["precision"],
    )
    if row:
        return _grouped(x[:, None], kernel[None], groups, at)[:, 0]
    if groups == 1 and _is_worth_halving(x, kernel, at, steps):
        return _halved(x, kernel, at)
    return _grouped(x, kernel, groups, at)


def _spans(kernel: Array, dilation: Sequence[int]) -> list[int]:
    return [(k - 1) * d + 1 for k, d in zip(kernel.shape[:-2], dilation, strict=True)]


def _grouped(x: Array, kernel: Array, groups: int, at: _Geometry) -> Array:
    if groups == 1:
        kernel, at = _trimmed(x, kernel, at)
        if (kernel.shape[:2], at.strides, at.padding) == ((1, 1), (1, 1), ((0, 0), (0, 0))):
            rows = x.reshape(-1, x.shape[3])
            return jnp.dot(rows, kernel[0, 0], precision=at.precision).reshape(*x.shape[:3], -1)
        return _convolve(x, kernel, at)
    height, width, inputs, outputs = kernel.shape
    if inputs == 1 and at.dilation == (1, 1) and height * width <= windows.MOST_CELLS:
        # Depthwise: there is no sum over channels to make a matrix product of.
        x = jnp.repeat(x, outputs // groups, axis=3)
        cells = windows.cells(windows.pad(x, at.padding), (height, width), at.strides)
        return functools.reduce(jnp.add, map(jnp.multiply, cells, kernel.reshape(-1, outputs)))
    x, kernel = (a.reshape(*a.shape[:3], groups, -1) for a in (x, kernel))
    y = jax.vmap(lambda x, kernel: _grouped(x, kernel, 1, at), 3, 3)(x, kernel)
    return y.reshape(*y.shape[:3], outputs)


def _together(x: Array, kernel: Array, at: _Geometry) -> int:
    """With few channels, this many neighbouring pixels are computed as channels of one pixel.

    The wider kernel multiplies by some zeros, but it fills the vector registers.
    """
    (inputs, outputs), width = kernel.shape[2:], _size(x, kernel, at)[1]
    count = 2 if min(inputs, outputs) > _FEW_CHANNELS // 2 else 4 if outputs > 4 else 8
    is_plain = at.strides == at.dilation == (1, 1) and width % count == 0 and width >= 16
    return count if is_plain and max(inputs, outputs) <= _FEW_CHANNELS < count * outputs else 1


def _widen(kernel: Array, count: int) -> Array:
    shifts = [[(0, 0), (n, count - 1 - n), (0, 0), (0, 0)] for n in range(count)]
    return jnp.concatenate([jnp.pad(kernel, shift) for shift in shifts], axis=3)


def _size(x: Array, kernel: Array, at: _Geometry) -> list[int]:
    """The output's height and width."""
    axes = zip(x.shape[1:3], at.padding, _spans(kernel, at.dilation), at.strides, strict=True)
    return [(n + sum(edges) - span) // stride + 1 for n, edges, span, stride in axes]


def _trimmed(x: Array, kernel: Array, at: _Geometry) -> tuple[Array, _Geometry]:
    """Without the kernel's outer cells that meet only padding, as they do on tiny maps."""
    kept, padding = [], []
    for axis, outputs in enumerate(_size(x, kernel, at)):
        (low, high), side = at.padding[axis], kernel.shape[axis]
        first = max(0, low - (outputs - 1) * at.strides[axis])
        end = min(side, low + x.shape[1 + axis])
        if at.dilation[axis] > 1 or first >= end:
            return kernel, at
        kept.append(slice(first, end))
        padding.append((low - first, high - (side - end)))
    return kernel[tuple(kept)], at._replace(padding=tuple(padding))


def _aligned(x: Array, kernel: Array) -> tuple[Array, Array]:
    """With channels of zeros, where the fastest kernel would else work through a remainder.

    It takes outputs 64 at a time; fewer, 32 or 16 at a time, and then inputs in twos or fours.
    """
    inputs, outputs = kernel.shape[2:]
    more = -outputs % 32 if outputs > 24 and outputs % 32 > 16 else 0
    fill = -inputs % 4 if inputs > 1 and (outputs + more) % 64 else 0
    x = jnp.pad(x, [(0, 0)] * 3 + [(0, fill)])
    return x, jnp.pad(kernel, [(0, 0), (0, 0), (0, fill), (0, more)])


def _repadded(x: Array, kernel: Array, at: _Geometry) -> tuple[Array, _Geometry]:
    """The same convolution as the fastest kernel wants it, perhaps with a spare last row."""
    size, written, left = _size(x, kernel, at), [], []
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


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _convolve(x: Array, kernel: Array, at: _Geometry) -> Array:
    size = _size(x, kernel, at)
    if (count := _together(x, kernel, at)) > 1:
        y = _convolve(x, _widen(kernel, count), at._replace(strides=(1, count)))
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
        y = lax.conv_general_dilated(
            x,
            kernel,
            at.strides,
            at.padding,
            rhs_dilation=at.dilation,
            dimension_numbers=("NHWC", "HWIO", "NHWC"),
            precision=at.precision,
        )
        return lax.optimization_barrier(y)

    return channels_last(x, kernel)[:, : size[0], :, :outputs]


def _gradients(at: _Geometry, saved: tuple[Array, Array], dy: Array) -> tuple[Array, Array]:
    x, kernel = saved
    dx, count = _input_gradient(x, kernel, dy, at), _together(x, kernel, at)
    wide, narrow = jax.vjp(functools.partial(_widen, count=count), kernel)
    at = at._replace(strides=(at.strides[0], at.strides[1] * count))
    by_chunks = functools.partial(_kernel_gradient_by_chunks, at=at)
    dy = dy.reshape(*dy.shape[:2], -1, wide.shape[3])
    return dx, narrow(shards.summed(by_chunks, wide, x, dy))[0]


def _kernel_gradient_by_chunks(kernel: Array, x: Array, dy: Array, at: _Geometry) -> Array:
    # Each chunk adds up a whole kernel, so smaller chunks than that would gain nothing.
    most = max(_LEAST_CHUNK, max(_CHUNK_BYTES, kernel.nbytes) * len(x) // x.nbytes)
    size = max(n for n in range(1, min(most, len(x)) + 1) if len(x) % n == 0)

    def add_chunk(index: Array, total: Array) -> Array:
        # Reshaping for `scan` instead would make XLA compute x and dy a second time.
        xs, dys = (lax.dynamic_slice_in_dim(a, index * size, size) for a in (x, dy))
        return total + _kernel_gradient(xs, kernel, dys, at)

    # Half precision would round at every partial sum.
    if size == len(x) or size < _LEAST_CHUNK // 2 or x.dtype.itemsize < 4:
        return _kernel_gradient(x, kernel, dy, at)
    return lax.fori_loop(0, len(x) // size, add_chunk, jnp.zeros_like(kernel))


_convolve.defvjp(lambda x, kernel, at: (_convolve(x, kernel, at), (x, kernel)), _gradients)


def _is_worth_halving(x: Array, kernel: Array, at: _Geometry, steps: int) -> bool:
    suits = len(kernel) == 3 and at.padding[0] == at.strides == at.dilation == (1, 1)
    products = x.size // x.shape[3] * kernel.size
    is_large = products >= _LARGE_STEP and products * steps >= _LONG_RUN and x.shape[1] >= 7
    return suits and is_large and min(kernel.shape[2:]) >= 32 and x.dtype == jnp.float32


# Jitted so that layers of one shape are traced once.
@functools.partial(jax.jit, static_argnums=2)
def _halved(x: Array, kernel: Array, at: _Geometry) -> Array:
    along_rows = functools.partial(_convolve, at=at._replace(padding=((0, 0), at.padding[1])))
    return winograd.convolve(along_rows, x, kernel)


def _input_gradient(x: Array, kernel: Array, dy: Array, at: _Geometry) -> Array:
    """dy convolved with the flipped kernel, from outputs to inputs.

    With strides, each sub-grid of pixels meets only its own sub-grid of the kernel. Making those
    extra channels avoids multiplying by the zeros that spreading dy out would insert.
    """
    (down, across), (batch, height, width, inputs) = at.strides, x.shape
    if at.strides != (1, 1):
        gaps = zip(_spans(kernel, at.dilation), at.strides, at.dilation, strict=True)
        edges = [(0, -span % stride, d - 1) for span, stride, d in gaps]
        kernel = lax.pad(kernel, jnp.zeros((), kernel.dtype), [*edges, (0, 0, 0), (0, 0, 0)])
        at = at._replace(dilation=(1, 1))
    rows, columns = kernel.shape[0] // down, kernel.shape[1] // across
    flipped = kernel.reshape(rows, down, columns, across, inputs, -1)[::-1, :, ::-1]
    flipped = flipped.transpose(0, 2, 5, 1, 3, 4).reshape(rows, columns, -1, down * across * inputs)

    (top, _), (left, _) = at.padding
    tall, wide = _spans(flipped, at.dilation)
    padding = (
        (tall - 1 - top // down, (top + height - 1) // down + 1 - dy.shape[1]),
        (wide - 1 - left // across, (left + width - 1) // across + 1 - dy.shape[2]),
    )
    dx = _convolve(dy, flipped, at._replace(strides=(1, 1), padding=padding))
    dx = dx.reshape(*dx.shape[:3], down, across, inputs).swapaxes(2, 3)
    dx = dx.reshape(batch, dx.shape[1] * down, -1, inputs)
    return dx[:, top % down : top % down + height, left % across : left % across + width]


def _kernel_gradient(x: Array, kernel: Array, dy: Array, at: _Geometry) -> Array:
    """x convolved with dy, where batch and channels trade places, as do stride and dilation."""
    dy = dy.transpose(1, 2, 0, 3)
    spans = zip(_spans(kernel, at.dilation), _spans(dy, at.strides), strict=True)
    padding = tuple(
        (low, sum(span) - 1 - n - low)
        for span, n, (low, _) in zip(spans, x.shape[1:3], at.padding, strict=True)
    )
    swapped = at._replace(strides=at.dilation, padding=padding, dilation=at.strides)
    return _convolve(x.swapaxes(0, 3), dy, swapped).transpose(1, 2, 0, 3)
