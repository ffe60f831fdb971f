"""LeNet-5 (LeCun et al., 1998) in its modern form, with ReLU and max pooling.

32 × 32 → convolve 5 × 5, 6 maps → pool → convolve 5 × 5, 16 maps → pool → 120 → 84 → outputs
"""

from typing import Annotated, Any, Literal

import flax.linen as nn
from jax import Array

from research import kernels
from research.config.keys import Key
from research.errors import InputError
from research.models import MODELS, layers, pooling


class Stage(nn.Module):
    """Convolve, normalise, activate, and pool over 2 × 2 cells."""

    features: int
    kernel: int
    padded: bool
    norm: str
    activation: str
    pool: str
    kernel_init: Any

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        def units(z: Array) -> Array:
            return layers.ACTIVATIONS[self.activation](layers.normalise(z, self.norm, train))

        def pool(maps: Array) -> Array:
            kind = pooling.max_pool if self.pool == "max" else pooling.mean_pool
            return kind(maps, (2, 2), (2, 2))

        window, padding = (self.kernel,) * 2, "SAME" if self.padded else "VALID"
        conv = nn.Conv(
            self.features, window, 1, padding, kernel_init=self.kernel_init, dtype=x.dtype
        )
        return kernels.convolve_and_pool(conv, x, units, pool)[1]


@MODELS.register
class LeNet(nn.Module):
    features: Annotated[tuple[int, ...], Key("maps in each convolution", at_least=1)] = (6, 16)
    kernel: Annotated[int, Key("side of each filter", at_least=1)] = 5
    pool: Annotated[Literal["max", "mean"], Key("pooling over 2 × 2 cells")] = "max"
    hidden: Annotated[tuple[int, ...], Key("units in each dense layer", at_least=1)] = (120, 84)
    activation: layers.Activation = "relu"
    init_: layers.Init = "lecun"
    norm: layers.Norm = "none"
    dropout: layers.DropoutRate = 0.0
    dtype: layers.Dtype = "float32"
    outputs: int = 1

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        init, x = layers.INITS[self.init_], layers.narrow(x, self.dtype)
        for index, (maps, pad) in enumerate(zip(self.features, self._padded(x), strict=True), 1):
            stage = Stage(maps, self.kernel, pad, self.norm, self.activation, self.pool, init)
            x = stage(x, train)
            self.sow("intermediates", f"pool{index}", x)
        x = x.reshape(len(x), -1)
        for index, width in enumerate(self.hidden, 1):
            x = nn.Dense(width, kernel_init=init, dtype=x.dtype)(x)
            x = layers.ACTIVATIONS[self.activation](layers.normalise(x, self.norm, train))
            self.sow("intermediates", f"hidden{index}", x)
            x = layers.Dropout(self.dropout)(x, train)
        return nn.Dense(self.outputs, kernel_init=init)(layers.widen(x))

    @nn.nowrap
    def _padded(self, x: Array) -> list[bool]:
        """Which convolutions keep their input's size: none from 32 × 32 up, the first from 28 × 28
        (as the paper pads its digits), and all where the image is smaller or would run out.
        """
        if x.ndim != 4:
            raise InputError(
                f"lenet needs images [height, width, channels], but each input has shape "
                f"{list(x.shape[1:])}; use model=mlp"
            )
        side, depth = min(x.shape[1:3]), len(self.features)
        if side < 2**depth:
            raise InputError(
                f"lenet halves an image {depth} times, and {x.shape[1]} × {x.shape[2]} is too "
                f"small for that; set data.image_size={2**depth} or more, or use model=mlp"
            )
        padded = [side < (28 if index else 32) for index in range(depth)]
        for pad in padded:
            side = (side if pad else side - self.kernel + 1) // 2
        return padded if side > 0 else [True] * depth
