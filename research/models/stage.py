"""Convolve, normalise, activate and pool, as one layer so that the CPU form can fuse them."""

import functools
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array, lax

from research.models import forms, layers, pooling, shards, tiles, windows

# For these max f(z) = f(max z), so pooling may come first and leave a quarter of the work.
_INCREASING = ("relu", "sigmoid", "tanh", "leaky_relu", "elu", "identity")
# Up to this many maps in times maps out, the fused form is no slower than a convolution.
FEW_FILTERS = 192


class Stage(nn.Module):
    """[batch, height, width, in] → [batch, about height / 2, about width / 2, features]."""

    features: int
    kernel: int
    padded: bool
    norm: str
    activation: str
    pool: str
    kernel_init: Any

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        activate = layers.ACTIVATIONS[self.activation]
        padding = "SAME" if self.padded else "VALID"
        conv = nn.Conv(self.features, (self.kernel,) * 2, 1, padding, kernel_init=self.kernel_init)
        # Tiles drop an odd last row, which a batch's statistics would count.
        if forms.current() == "plain" or self.norm != "none" or self.is_initializing():
            pool = pooling.max_pool if self.pool == "max" else nn.avg_pool
            return pool(activate(layers.normalise(conv(x), self.norm, train)), (2, 2), (2, 2))

        return fused(conv, x, self.activation, self.pool)


def fused(conv: nn.Conv, x: Array, activation: str, pool: str) -> Array:
    """A 2 × 2 `pool` of `activation` of `conv(x)`, for few channels. `conv` has its parameters."""
    apply = functools.partial(_fused, padding=str(conv.padding), activation=activation, pool=pool)
    return shards.by_rows(apply, conv.variables["params"], x)


def _fused(weights: Any, x: Array, padding: str, activation: str, pool: str) -> Array:
    activate = layers.ACTIVATIONS[activation]
    # Between two stages the transposes cancel, so the batch stays last throughout.
    z = tiles.convolve(x.swapaxes(0, 3), weights["kernel"], padding)
    bias = weights["bias"].reshape(-1, 1, 1, 1)
    if pool == "mean":
        x = functools.reduce(jnp.add, jnp.unstack(activate(z + bias))) / 4
    elif activation in _INCREASING:
        x = activate(windows.maximum(z) + bias)
    else:
        x = windows.maximum(activate(z + bias))
    return lax.optimization_barrier(x).swapaxes(0, 3)
