"""A small convolutional network in which every design choice is a key.

(convolve → normalise → activate → perhaps pool) × depth → dense layers → outputs

It takes images, and reads a row of plain features as a signal, by convolution in one dimension.
"""

import functools
from collections.abc import Iterable
from typing import Annotated, Any, Literal

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from research import kernels
from research.config.keys import Key
from research.errors import InputError
from research.models import MODELS, images, layers, pooling
from research.models.local import LocallyConnected


def receptive_fields(stack: Iterable[tuple[int, int]]) -> list[int]:
    """The side of the input that a unit sees after each (window, stride) of a stack of layers.

    It grows by (window - 1) × the product of the strides before.
    """
    sides, jump = [1], 1
    for window, stride in stack:
        sides.append(sides[-1] + (window - 1) * jump)
        jump *= stride
    return sides[1:]


def _of_pooling(doc: str) -> Key:
    return Key(doc, at_least=1, when=lambda self: self.pool != "none")


@MODELS.register
class CNN(nn.Module):
    depth: Annotated[int, Key("convolutional layers", at_least=1)] = 2
    features: Annotated[
        tuple[int, ...], Key("maps in each layer; the last number repeats", at_least=1)
    ] = (16, 32)
    kernel: Annotated[int, Key("side of each filter", at_least=1)] = 3
    connectivity: Annotated[
        Literal["convolution", "local"], Key("local gives each place its own filters")
    ] = "convolution"
    pool: Annotated[Literal["max", "mean", "stochastic", "none"], Key("kind of pooling")] = "max"
    pools: Annotated[int, _of_pooling("pooling layers, evenly spread; at most depth")] = 2
    pool_window: Annotated[int, _of_pooling("side of a pooling window")] = 2
    pool_stride: Annotated[int, _of_pooling("step between pooling windows")] = 2
    hidden: Annotated[tuple[int, ...], Key("units in each dense layer", at_least=1)] = (64,)
    activation: layers.Activation = "relu"
    init_: layers.Init = "he"
    norm: layers.Norm = "none"
    dropout: layers.DropoutRate = 0.0
    dtype: layers.Dtype = "float32"
    outputs: int = 1

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        x = (x[..., None] if x.ndim == 2 else x).astype(self.dtype)
        self._check(x)
        init, activate = layers.INITS[self.init_], layers.ACTIVATIONS[self.activation]
        window, pool = (self.kernel,) * (x.ndim - 2), functools.partial(self._pool, train=train)

        def units(z: Array) -> Array:
            return activate(layers.normalise(z, self.norm, train))

        for index in range(1, self.depth + 1):
            maps = self.features[:index][-1]
            if self.connectivity == "local":
                conv: Any = LocallyConnected(maps, window, init)
            else:
                conv = nn.Conv(maps, window, kernel_init=init, dtype=x.dtype)
            if index in self._pooled():
                unpooled, x = kernels.convolve_and_pool(conv, x, units, pool)
                self.sow("intermediates", f"conv{index}", unpooled)
                self.sow("intermediates", f"pool{index}", x)
            else:
                x = units(conv(x))
                self.sow("intermediates", f"conv{index}", x)
        x = layers.Dropout(self.dropout)(x.reshape(len(x), -1), train)
        for index, width in enumerate(self.hidden, 1):
            x = units(nn.Dense(width, kernel_init=init, dtype=x.dtype)(x))
            self.sow("intermediates", f"hidden{index}", x)
            x = layers.Dropout(self.dropout)(x, train)
        return nn.Dense(self.outputs, kernel_init=init, dtype=jnp.float32, name="head")(x)

    @nn.nowrap
    def receptive_fields(self) -> dict[str, int]:
        """For each convolution and pooling by name, the side of the input that a unit sees."""
        stack = {}
        for index in range(1, self.depth + 1):
            stack[f"conv{index}"] = self.kernel, 1
            if index in self._pooled():
                stack[f"pool{index}"] = self.pool_window, self.pool_stride
        return dict(zip(stack, receptive_fields(stack.values()), strict=True))

    @nn.nowrap
    def _pooled(self) -> list[int]:
        """The layers, from 1, that pooling follows."""
        count = 0 if self.pool == "none" else min(self.pools, self.depth)
        return [self.depth * nth // count for nth in range(1, count + 1)]

    @nn.nowrap
    def _pool(self, x: Array, train: bool) -> Array:
        window, strides = (self.pool_window,) * (x.ndim - 2), (self.pool_stride,) * (x.ndim - 2)
        if self.pool == "stochastic":
            key = self.make_rng("dropout") if train else None
            return pooling.stochastic_pool(x, window, strides, "SAME", key=key)
        pool = pooling.max_pool if self.pool == "max" else pooling.mean_pool
        return pool(x, window, strides, "SAME")

    @nn.nowrap
    def _check(self, x: Array) -> None:
        if not self.features:
            raise InputError("model.features is empty; give a number of maps, such as 16")
        side = self.pool_stride ** len(self._pooled())
        if x.ndim == 4:
            images.require_side("cnn, with this pooling,", x, side)
        elif x.shape[1] < side:
            raise InputError(
                f"cnn, with this pooling, needs signals of length {side} or more, and these have "
                f"{x.shape[1]}; set model.pool=none, or use model=mlp"
            )
