"""Generators and discriminators, in pairs. No layer mixes rows, so neither needs a `train` flag.

A generator maps noise [batch, latent] to rows [batch, *shape] in (-1, 1). A discriminator maps
such rows to the log-odds [batch] that they are real.
"""

import dataclasses
import math
from typing import Annotated, Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from research.config.keys import Key, Parts
from research.errors import InputError
from research.models import layers

PAIRS = Parts()

_INIT = layers.INITS["lecun"]
_LEAK = 0.2


class DenseGenerator(nn.Module):
    hidden: tuple[int, ...]
    shape: tuple[int, ...]
    dtype: str = "float32"

    @nn.compact
    def __call__(self, x: Array) -> Array:
        for index, units in enumerate(self.hidden, 1):
            x = nn.relu(nn.Dense(units, kernel_init=_INIT, dtype=self.dtype)(x))
            self.sow("intermediates", f"hidden{index}", x)
        x = nn.Dense(math.prod(self.shape), kernel_init=_INIT, dtype=self.dtype)(x)
        return jnp.tanh(layers.widen(x)).reshape(len(x), *self.shape)


class DenseDiscriminator(nn.Module):
    hidden: tuple[int, ...]
    dtype: str = "float32"

    @nn.compact
    def __call__(self, x: Array) -> Array:
        x = x.reshape(len(x), -1)
        for index, units in enumerate(self.hidden, 1):
            x = nn.leaky_relu(nn.Dense(units, kernel_init=_INIT, dtype=self.dtype)(x), _LEAK)
            self.sow("intermediates", f"hidden{index}", x)
        return nn.Dense(1, kernel_init=_INIT, dtype=jnp.float32)(x)[:, 0]


class ConvGenerator(nn.Module):
    """Each convolution gives four pixels for one (Shi et al., 2016), and so doubles the sides."""

    features: tuple[int, ...]
    shape: tuple[int, ...]
    dtype: str = "float32"

    @nn.compact
    def __call__(self, x: Array) -> Array:
        height, width, channels = self.shape
        start = [-(-side // 2 ** len(self.features)) for side in (height, width)]
        x = nn.Dense(math.prod(start) * self.features[0], kernel_init=_INIT, dtype=self.dtype)(x)
        x = x.reshape(len(x), *start, -1)
        for index, maps in enumerate((*self.features[1:], channels), 1):
            x = nn.relu(x)
            self.sow("intermediates", f"maps{index}", x)
            x = nn.Conv(4 * maps, (3, 3), kernel_init=_INIT, dtype=self.dtype)(x)
            batch, rows, columns, _ = x.shape
            x = x.reshape(batch, rows, columns, 2, 2, maps).swapaxes(2, 3)
            x = x.reshape(batch, 2 * rows, 2 * columns, maps)
        return jnp.tanh(layers.widen(x[:, :height, :width]))


class ConvDiscriminator(nn.Module):
    """Strided convolutions in place of pooling, as in DCGAN (Radford et al., 2016)."""

    features: tuple[int, ...]
    dtype: str = "float32"

    @nn.compact
    def __call__(self, x: Array) -> Array:
        for index, maps in enumerate(self.features, 1):
            x = nn.leaky_relu(
                nn.Conv(maps, (4, 4), 2, kernel_init=_INIT, dtype=self.dtype)(x), _LEAK
            )
            self.sow("intermediates", f"maps{index}", x)
        return nn.Dense(1, kernel_init=_INIT, dtype=jnp.float32)(x.reshape(len(x), -1))[:, 0]


@dataclasses.dataclass(frozen=True)
class Pair:
    latent: Annotated[int, Key("dimensions of the generator's noise", at_least=1)] = 32
    dtype: layers.Dtype = dataclasses.field(default="float32", kw_only=True)

    def networks(self, shape: tuple[int, ...]) -> tuple[Any, Any]:
        """The generator and the discriminator, for rows of that shape."""
        raise NotImplementedError(f"{type(self).__name__} needs a method networks(shape)")


@PAIRS.register
@dataclasses.dataclass(frozen=True)
class Dense(Pair):
    hidden: Annotated[
        tuple[int, ...], Key("units in the discriminator's layers, and in reverse", at_least=1)
    ] = (256, 256)

    def networks(self, shape: tuple[int, ...]) -> tuple[Any, Any]:
        generator = DenseGenerator(self.hidden[::-1], shape, self.dtype)
        return generator, DenseDiscriminator(self.hidden, self.dtype)


@PAIRS.register
@dataclasses.dataclass(frozen=True)
class Conv(Pair):
    features: Annotated[
        tuple[int, ...], Key("maps in the discriminator's layers, and in reverse", at_least=1)
    ] = (32, 64)

    def networks(self, shape: tuple[int, ...]) -> tuple[Any, Any]:
        if len(shape) != 3:
            raise InputError(
                f"model conv needs images [height, width, channels], but each input has shape "
                f"{list(shape)}; use model=dense"
            )
        if not self.features:
            raise InputError("model conv needs at least one layer; set 'model.features=[32,64]'")
        generator = ConvGenerator(self.features[::-1], shape, self.dtype)
        return generator, ConvDiscriminator(self.features, self.dtype)
