"""The multilayer perceptron: a⁽ˡ⁺¹⁾ = f(W⁽ˡ⁾ a⁽ˡ⁾ + b⁽ˡ⁾), with a linear last layer."""

from typing import Annotated

import flax.linen as nn
from jax import Array

from research.config.keys import Key
from research.models import MODELS, layers


@MODELS.register
class MLP(nn.Module):
    hidden: Annotated[tuple[int, ...], Key("units in each hidden layer", at_least=1)] = (256,)
    activation: layers.Activation = "relu"
    init_: layers.Init = "lecun"
    norm: layers.Norm = "none"
    dropout: layers.DropoutRate = 0.0
    dtype: layers.Dtype = "float32"
    outputs: int = 1

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        init, x = layers.INITS[self.init_], layers.narrow(x.reshape(len(x), -1), self.dtype)
        for index, units in enumerate(self.hidden, 1):
            x = nn.Dense(units, kernel_init=init, dtype=x.dtype)(x)
            x = layers.ACTIVATIONS[self.activation](layers.normalise(x, self.norm, train))
            self.sow("intermediates", f"hidden{index}", x)
            x = layers.Dropout(self.dropout)(x, train)
        return nn.Dense(self.outputs, kernel_init=init)(layers.widen(x))
