"""A thin convolution and the 2 × 2 pooling after it, as one matrix product with the batch last.

With a handful of channels, a channels-last layout leaves vector registers and tensor cores mostly
empty. The four outputs that pool together, a *tile*, see one (k + 1)² window of x, and a matrix
that holds the kernel at four offsets computes them all from a single copy of that window.
"""

import functools
import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

from research.kernels import forms, multilinear, shards, windows
from research.kernels.convolution import elementwise, geometry
from research.kernels.convolution.elementwise import Layer

# Up to this many maps in times maps out, tiles are no slower than a convolution.
_FEW_FILTERS = {"plain": 0, "cpu": 192, "gpu": 512}


def convolve_and_pool(conv: Any, x: Array, units: Layer, pool: Layer) -> tuple[Array, Array]:
    """`maps = units(conv(x))`, and `pool(maps)`. Call it from inside a compact module.

    Any functions may be given. Tiles are used if `conv` is thin, `units` treats each value alone,
    and `pool` does so with the cells of 2 × 2 windows. XLA then drops `maps`, unless it is used.
    """
    z = conv(x)
    maps = units(z)
    pooled = pool(maps)
    of_tile = elementwise.for_one_tile(lambda z: pool(units(z)), z) if _is_thin(conv, x) else None
    if of_tile is None:
        return maps, pooled
    apply = functools.partial(_by_tiles, padding=conv.padding, of_tile=of_tile)
    weights = jax.tree.map(lambda a: a.astype(z.dtype), conv.variables["params"])
    return maps, shards.by_rows(apply, weights, x.astype(z.dtype))


def _is_thin(conv: Any, x: Array) -> bool:
    if type(conv) is not nn.Conv or x.ndim != 4 or conv.is_initializing():
        return False
    free = ("features", "kernel_size", "padding", "use_bias", "dtype", "kernel_init", "bias_init")
    stock = nn.Conv(**{name: getattr(conv, name) for name in free}, parent=None)
    is_usual = conv.clone(name=None) == stock and conv.padding in ("SAME", "VALID")
    is_square = np.shape(conv.kernel_size) == (2,) and np.ptp(conv.kernel_size) == 0
    return is_usual and is_square and x.shape[3] * conv.features <= _FEW_FILTERS[forms.current()]


def _by_tiles(weights: Any, x: Array, padding: str, of_tile: ClosedJaxpr) -> Array:
    form = forms.current()
    # Between two such layers the transposes cancel, so the batch stays last throughout.
    z = _convolve(x.swapaxes(0, 3), weights["kernel"], padding, form)
    bias = weights["bias"].reshape(-1, 1, 1, 1) if "bias" in weights else 0
    if increasing := elementwise.increasing_before_maximum(of_tile):
        # max f(z + b) = f(max z + b), which leaves a quarter of the work.
        pooled = increasing(windows.maximum(z) + bias)
    else:
        of_all = functools.reduce(lambda f, _: jax.vmap(f, 4, 4), range(4), jaxpr_as_fun(of_tile))
        pooled = of_all((z + bias).reshape(1, 2, 2, 1, *z.shape[1:]))[0].reshape(z.shape[1:])
    return forms.fence(form, pooled).swapaxes(0, 3)


def _convolve(x: Array, kernel: Array, padding: str, form: forms.Form) -> Array:
    """x [in, H, W, batch] and kernel [k, k, in, out] → tiles [4, out, H' // 2, W' // 2, batch]."""
    side, _, _, outputs = kernel.shape
    x = windows.pad(x, lax.padtype_to_pads(x.shape[1:3], (side, side), (1, 1), padding))
    tiles = [(n - side + 1) // 2 for n in x.shape[1:3]]
    shifted = geometry.widen(geometry.widen(kernel, 2), 2, axis=0)
    y = _product_on_cpu(x, shifted, tiles) if form == "cpu" else _product_on_gpu(x, shifted, tiles)
    return y.reshape(4, outputs, *tiles, -1)


def _product_on_gpu(x: Array, shifted: Array, tiles: list[int]) -> Array:
    """With the four pixels of each 2 × 2 block as channels, a tile's window is plain slices."""
    (inputs, height, width, batch), (down, across) = x.shape, tiles
    blocks, odd = -(-len(shifted) // 2), len(shifted) % 2
    x = windows.pad(
        x, [(0, 2 * (n + blocks - 1) - had) for n, had in [(down, height), (across, width)]]
    )
    x = x.reshape(inputs, x.shape[1] // 2, 2, -1, 2, batch).transpose(2, 4, 0, 1, 3, 5)
    x = lax.collapse(x, 0, 3)
    slices = [x[:, i : i + down, j : j + across] for i in range(blocks) for j in range(blocks)]
    shifted = jnp.pad(shifted, [(0, odd), (0, odd), (0, 0), (0, 0)])
    matrix = shifted.reshape(blocks, 2, blocks, 2, inputs, -1).transpose(5, 0, 2, 1, 3, 4)
    return lax.collapse(matrix, 1) @ lax.collapse(jnp.concatenate(slices), 1)


def _product_on_cpu(x: Array, shifted: Array, tiles: list[int]) -> Array:
    matrix = lax.collapse(shifted.transpose(3, 2, 0, 1), 1)
    shape = matrix.shape[1], math.prod(tiles) * x.shape[3]
    patches = multilinear.apply((_add_windows_back, _gather_windows), len(shifted), shape, x)
    kernels = _matrix_gradient, _patches_gradient, _multiply
    return multilinear.apply(kernels, None, (len(matrix), shape[1]), matrix, patches)


def _gather_windows(x: Array, patches: Any, side: int) -> Array:
    """Fused with what comes before or after, the rows would be copied one value at a time."""
    rows = lax.optimization_barrier(lax.collapse(x, 0, 3))
    taken = _take(rows, len(x), _pixels(x.shape[1:3], side))
    return lax.optimization_barrier(taken).reshape(patches.shape)


def _add_windows_back(x: Any, dy: Array, side: int) -> Array:
    """Each pixel gathers from the cells that read it, since XLA does not vectorise a scatter."""
    maps, pixels, dy = x.shape[0], _pixels(x.shape[1:3], side), dy.reshape(-1, x.shape[3])
    cells = np.argsort(pixels, kind="stable")
    turns = np.arange(len(cells)) - np.searchsorted(pixels[cells], pixels[cells])
    readers = np.full((turns.max() + 1, math.prod(x.shape[1:3])), -1)
    readers[turns, pixels[cells]] = cells
    terms = (
        jnp.where(jnp.tile(places >= 0, maps)[:, None], _take(dy, maps, places.clip(0)), 0)
        for places in readers
    )
    return lax.optimization_barrier(functools.reduce(jnp.add, terms)).reshape(x.shape)


def _pixels(size: tuple[int, ...], side: int) -> np.ndarray:
    """Of one map [H, W]: for each cell of the window and then each tile, the pixel it reads."""
    numbers = np.arange(math.prod(size)).reshape(size)
    views = np.lib.stride_tricks.sliding_window_view(numbers, (side, side))
    return views[::2, ::2].transpose(2, 3, 0, 1).ravel()


def _take(x: Array, maps: int, places: np.ndarray) -> Array:
    """From each map's share of the rows of x, those at `places`."""
    starts = jnp.arange(maps, dtype="uint32")[:, None] * (len(x) // maps)
    return x.at[(starts + places.astype("uint32")).ravel()].get(mode="promise_in_bounds")


def _multiply(matrix: Array, patches: Array, *_: Any) -> Array:
    return matrix @ patches


def _patches_gradient(matrix: Array, patches: Any, dy: Array, _: None) -> Array:
    return matrix.T @ dy


def _matrix_gradient(matrix: Any, patches: Array, dy: Array, _: None) -> Array:
    # A product repacks its right operand, and dy is smaller than the patches autodiff puts there.
    return lax.optimization_barrier(jnp.inner(patches, dy)).T
