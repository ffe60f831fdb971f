"""The dense autoencoder: an encoder, and a decoder that mirrors it."""

import functools
import math
from typing import Annotated, Any, Literal

import flax.linen as nn
import jax
import numpy as np
from jax import Array

from research.config.keys import Key, Parts
from research.models import layers

AUTOENCODERS = Parts()


@AUTOENCODERS.register
class Dense(nn.Module):
    """One size in `hidden` is the classic autoencoder, and several make a deep one."""

    hidden: Annotated[
        tuple[int, ...], Key("units in each layer of the encoder; the last is the code", at_least=1)
    ] = (64,)
    activation: layers.Activation = "sigmoid"
    output: Annotated[
        Literal["sigmoid", "identity"] | None, Key("sigmoid for inputs in [0, 1], else identity")
    ] = None
    dtype: layers.Dtype = "float32"

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        activation, a = layers.ACTIVATIONS[self.activation], x.reshape(len(x), -1)
        a = layers.narrow(a, self.dtype)
        dense = functools.partial(nn.Dense, kernel_init=_uniform, dtype=a.dtype)
        for index, units in enumerate(self.hidden):
            a = activation(dense(units, name=f"encoder{index}")(a))
            self.sow("intermediates", f"hidden{index + 1}", a)
        for index, units in enumerate(reversed(self.hidden[:-1])):
            a = activation(dense(units, name=f"decoder{index}")(a))
        z = layers.widen(dense(math.prod(x.shape[1:]), name="output")(a))
        return layers.ACTIVATIONS[self.output or "identity"](z).reshape(x.shape)


def most_exciting(params: dict[str, Any]) -> np.ndarray:
    """For each unit i of the first layer, the unit-norm input that excites it most: W_i / ‖W_i‖.

    Returns:
        [units, inputs]. Reshape a row to the image's shape to draw it.
    """
    rows = np.asarray(params["encoder0"]["kernel"]).T
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), np.finfo("f4").tiny)


def _uniform(key: Array, shape: Any, dtype: Any = float) -> Array:
    """In ±√(6 / (in + out + 1))."""
    reach = math.sqrt(6 / (sum(shape) + 1))
    return jax.random.uniform(key, shape, dtype, -reach, reach)
