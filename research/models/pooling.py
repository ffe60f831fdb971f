"""Max, mean and stochastic pooling of x [batch, *space, channels].

They take any window and strides. Padding is never picked, nor averaged in.
"""

import jax
import jax.numpy as jnp
from jax import Array

from research import kernels
from research.kernels import windows
from research.models import layers

Sides = tuple[int, ...]
Padding = str | windows.Padding


def max_pool(x: Array, window: Sides, strides: Sides, padding: Padding = "VALID") -> Array:
    return kernels.maximum(kernels.cells(x, window, strides, padding, fill=-jnp.inf))


def mean_pool(x: Array, window: Sides, strides: Sides, padding: Padding = "VALID") -> Array:
    cells = kernels.cells(layers.widen(x), window, strides, padding)
    inside = kernels.cells(jnp.ones((1, *x.shape[1:-1], 1), cells.dtype), window, strides, padding)
    return (kernels.total(cells) / kernels.total(inside)).astype(x.dtype)


def stochastic_pool(
    x: Array, window: Sides, strides: Sides, padding: Padding = "VALID", *, key: Array | None
) -> Array:
    """Picks a cell with probability a / Σa, or with no key gives the expectation Σa² / Σa.

    Zeiler and Fergus (2013) define it for a ≥ 0. A negative a is picked by its magnitude.
    """
    cells = jnp.unstack(kernels.cells(layers.widen(x), window, strides, padding))
    total = sum(map(jnp.abs, cells), jnp.zeros_like(cells[0]))
    if key is None:
        expectation = sum(a * jnp.abs(a) for a in cells) / jnp.where(total > 0, total, 1)
        return expectation.astype(x.dtype)
    # The cells lie end to end, each as long as its magnitude, and a uniform point falls in one.
    point = jax.random.uniform(key, total.shape, total.dtype) * total
    picked = jnp.zeros_like(total)
    for a in cells:
        picked = jnp.where((point >= 0) & (a != 0), a, picked)
        point -= jnp.abs(a)
    return picked.astype(x.dtype)
