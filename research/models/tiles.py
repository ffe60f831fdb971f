"""Convolution and 2 × 2 pooling as one matrix product, which suits few channels on CPU.

With a handful of channels, a channels-last layout leaves vector registers mostly empty, so here
the batch comes last. The four outputs that pool together, a tile, see one (k + 1)² window, and a
matrix that holds the kernel at four offsets computes them all from a single copy of it.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

# Along each axis: the image's size, the padding before it, the window's side, the tiles.
Geometry = tuple[tuple[int, int, int, int], ...]


def convolve(x: Array, kernel: Array, padding: str) -> Array:
    """x [in, H, W, batch] and kernel [k, k, in, out] → tiles [4, out, H' // 2, W' // 2, batch]."""
    side, _, inputs, outputs = kernel.shape
    pads = lax.padtype_to_pads(x.shape[1:3], (side, side), (1, 1), padding)
    geometry = tuple(
        (n, low, side + 1, (n + low + high - side + 1) // 2)
        for n, (low, high) in zip(x.shape[1:3], pads, strict=True)
    )
    patches = _windows(x.reshape(inputs, -1, x.shape[3]), geometry)
    offsets = [[(i, 1 - i), (j, 1 - j), (0, 0), (0, 0)] for i in (0, 1) for j in (0, 1)]
    matrix = jnp.stack([jnp.pad(kernel, offset) for offset in offsets])
    matrix = matrix.transpose(0, 4, 3, 1, 2).reshape(4 * outputs, -1)
    y = _multiply(matrix, patches.reshape(matrix.shape[1], -1))
    return y.reshape(4, outputs, geometry[0][3], geometry[1][3], -1)


def _pixels(geometry: Geometry) -> np.ndarray:
    """For each cell of the window and then each tile, the pixel that it reads; -1 for padding."""
    down, across = (np.arange(k)[:, None] + 2 * np.arange(n) - low for _, low, k, n in geometry)
    down, across, height, width = down[:, None, :, None], across[:, None], *np.array(geometry)[:, 0]
    inside = (down >= 0) & (down < height) & (across >= 0) & (across < width)
    return np.where(inside, down * width + across, -1).ravel()


def _take(x: Array, places: np.ndarray) -> Array:
    """x[:, places] as [channels × places, batch], with zeros at -1. Each row is a plain copy."""
    channels, pixels, batch = x.shape
    rows = jnp.arange(channels, dtype="uint32")[:, None] * pixels + places.clip(0).astype("uint32")
    taken = x.reshape(-1, batch).at[rows.ravel()].get(mode="promise_in_bounds")
    is_real = jnp.tile(places >= 0, channels)[:, None]
    return taken if places.min() >= 0 else jnp.where(is_real, taken, 0)


@functools.partial(jax.custom_vjp, nondiff_argnums=(1,))
def _windows(x: Array, geometry: Geometry) -> Array:
    """[in, pixels, batch] → [in, cells × tiles, batch].

    Fused with what comes before or after, the copies would be made one value at a time.
    """
    taken = _take(lax.optimization_barrier(x), _pixels(geometry))
    return lax.optimization_barrier(taken).reshape(len(x), -1, x.shape[2])


def _overlap(geometry: Geometry, _: None, dy: Array) -> tuple[Array]:
    """Each pixel gathers from the cells that read it, since XLA does not vectorise a scatter."""
    pixels = _pixels(geometry)
    cells = np.argsort(pixels, kind="stable")[np.count_nonzero(pixels < 0) :]
    turns = np.arange(len(cells)) - np.searchsorted(pixels[cells], pixels[cells])
    readers = np.full((turns.max() + 1, geometry[0][0] * geometry[1][0]), -1)
    readers[turns, pixels[cells]] = cells
    dx = functools.reduce(jnp.add, (_take(dy, places) for places in readers))
    return (lax.optimization_barrier(dx).reshape(len(dy), -1, dy.shape[2]),)


_windows.defvjp(lambda x, geometry: (_windows(x, geometry), None), _overlap)


@jax.custom_vjp
def _multiply(matrix: Array, patches: Array) -> Array:
    return matrix @ patches


def _gradients(saved: tuple[Array, Array], dy: Array) -> tuple[Array, Array]:
    matrix, patches = saved
    # A product repacks its right operand, and dy is smaller than the patches autodiff puts there.
    return lax.optimization_barrier(jnp.inner(patches, dy)).T, matrix.T @ dy


_multiply.defvjp(lambda *operands: (_multiply(*operands), operands), _gradients)
