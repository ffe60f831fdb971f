"""The locally connected layer: a convolution's band, without its sharing."""

import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from research import kernels


class LocallyConnected(nn.Module):
    """[batch, *space, in] → [batch, *space, features], with a filter and a bias for each place.

    `nn.ConvLocal` counts every place in the fan-in, and so starts with far too small weights.
    """

    features: int
    window: tuple[int, ...]
    kernel_init: Any = nn.initializers.lecun_uniform()

    @nn.compact
    def __call__(self, x: Array) -> Array:
        places = math.prod(x.shape[1:-1])
        cells = kernels.cells(x, self.window, (1,) * len(self.window), "SAME")
        patches = jnp.concatenate(jnp.unstack(cells), axis=-1).reshape(len(x), places, -1)

        def init(key: Array) -> Array:
            shape = (patches.shape[-1], self.features)
            return jax.vmap(lambda k: self.kernel_init(k, shape))(jax.random.split(key, places))

        kernel = self.param("kernel", init)
        # Flat, because weight decay tells a bias by its single axis.
        bias = self.param("bias", nn.initializers.zeros, (places * self.features,))
        y = jnp.einsum("bpi,pio->bpo", patches, kernel.astype(x.dtype))
        return (y.reshape(len(x), -1) + bias.astype(x.dtype)).reshape(*x.shape[:-1], -1)
