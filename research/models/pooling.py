"""Max, mean and stochastic pooling of x [batch, *space, channels], in the current form.

They take any window and strides. Padding is never picked, nor averaged in.
"""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from research.models import forms, layers, windows

Sides = tuple[int, ...]
Padding = str | windows.Padding


def max_pool(x: Array, window: Sides, strides: Sides, padding: Padding = "VALID") -> Array:
    if not _has_cpu_form(x, window, padding):
        return nn.max_pool(x, window, strides, padding)
    return windows.maximum(jnp.stack(windows.slide(x, window, strides, padding, -jnp.inf)))


def mean_pool(x: Array, window: Sides, strides: Sides, padding: Padding = "VALID") -> Array:
    wide = layers.widen(x)
    if not _has_cpu_form(x, window, padding):
        mean = nn.avg_pool(wide, window, strides, padding, count_include_pad=padding == "VALID")
        return mean.astype(x.dtype)
    ones = jnp.ones((1, *x.shape[1:-1], 1), wide.dtype)
    total, count = (sum(windows.slide(a, window, strides, padding)) for a in (wide, ones))
    return jnp.divide(total, count).astype(x.dtype)


def stochastic_pool(
    x: Array, window: Sides, strides: Sides, padding: Padding = "VALID", *, key: Array | None
) -> Array:
    """Picks a cell with probability a / Σa, or with no key gives the expectation Σa² / Σa.

    Zeiler and Fergus (2013) define it for a ≥ 0. A negative a is picked by its magnitude.
    """
    cells = windows.slide(layers.widen(x), window, strides, padding)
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


def _has_cpu_form(x: Array, window: Sides, padding: Padding) -> bool:
    is_usual = x.ndim - 2 == len(window) <= 2 and math.prod(window) <= windows.MOST_CELLS
    fits = padding == "SAME" or all(k <= n for k, n in zip(window, x.shape[1:], strict=False))
    return forms.current() == "cpu" and is_usual and fits
