"""Convolution and 2 × 2 pooling as one matrix product, which suits few channels on CPU.

With a handful of channels, a channels-last layout leaves vector registers mostly empty, so here
the batch comes last. The four outputs that pool together, a tile, see one (k + 1)² window, and a
matrix that holds the kernel at four offsets computes them all from a single copy of it.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from research.models import windows


def convolve(x: Array, kernel: Array, padding: str) -> Array:
    """x [in, H, W, batch] and kernel [k, k, in, out] → tiles [4, out, H' // 2, W' // 2, batch]."""
    side, _, inputs, outputs = kernel.shape
    x = windows.pad(x, lax.padtype_to_pads(x.shape[1:3], (side, side), (1, 1), padding))
    offsets = [[(i, 1 - i), (j, 1 - j), (0, 0), (0, 0)] for i in (0, 1) for j in (0, 1)]
    matrix = jnp.stack([jnp.pad(kernel, offset) for offset in offsets])
    matrix = matrix.transpose(0, 4, 3, 1, 2).reshape(4 * outputs, -1)
    patches = _windows(x.reshape(-1, x.shape[3]), x.shape[:3], side + 1)
    y = _multiply(matrix, patches.reshape(inputs * (side + 1) ** 2, -1))
    return y.reshape(4, outputs, *((n - side + 1) // 2 for n in x.shape[1:3]), -1)


def _pixels(size: tuple[int, ...], side: int) -> np.ndarray:
    """Of one map [H, W]: for each cell of the window and then each tile, the pixel it reads."""
    numbers = np.arange(math.prod(size)).reshape(size)
    views = np.lib.stride_tricks.sliding_window_view(numbers, (side, side))
    return views[::2, ::2].transpose(2, 3, 0, 1).ravel()


def _take(x: Array, maps: int, places: np.ndarray) -> Array:
    """From each map's share of the rows of x, those at `places`."""
    starts = jnp.arange(maps, dtype="uint32")[:, None] * (len(x) // maps)
    return x.at[(starts + places.astype("uint32")).ravel()].get(mode="promise_in_bounds")


@functools.partial(jax.custom_vjp, nondiff_argnums=(1, 2))
def _windows(x: Array, shape: tuple[int, ...], side: int) -> Array:
    """[in × H × W, batch] → [in × cells × tiles, batch].

    Fused with what comes before or after, the rows would be copied one value at a time.
    """
    taken = _take(lax.optimization_barrier(x), shape[0], _pixels(shape[1:], side))
    return lax.optimization_barrier(taken)


def _overlap(shape: tuple[int, ...], side: int, _: None, dy: Array) -> tuple[Array]:
    """Each pixel gathers from the cells that read it, since XLA does not vectorise a scatter."""
    maps, pixels = shape[0], _pixels(shape[1:], side)
    cells = np.argsort(pixels, kind="stable")
    turns = np.arange(len(cells)) - np.searchsorted(pixels[cells], pixels[cells])
    readers = np.full((turns.max() + 1, math.prod(shape[1:])), -1)
    readers[turns, pixels[cells]] = cells
    terms = (
        jnp.where(jnp.tile(places >= 0, maps)[:, None], _take(dy, maps, places.clip(0)), 0)
        for places in readers
    )
    return (lax.optimization_barrier(functools.reduce(jnp.add, terms)),)


_windows.defvjp(lambda *args: (_windows(*args), None), _overlap)


@jax.custom_vjp
def _multiply(matrix: Array, patches: Array) -> Array:
    return matrix @ patches


def _gradients(saved: tuple[Array, Array], dy: Array) -> tuple[Array, Array]:
    matrix, patches = saved
    # A product repacks its right operand, and dy is smaller than the patches autodiff puts there.
    return lax.optimization_barrier(jnp.inner(patches, dy)).T, matrix.T @ dy


_multiply.defvjp(lambda *operands: (_multiply(*operands), operands), _gradients)
