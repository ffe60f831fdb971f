"""GoogLeNet (Szegedy et al., 2015), with its 5 × 5 branches and two auxiliary heads.

224 × 224 → stem → 28 × 28: modules 3a, 3b → 14 × 14: 4a to 4e → 7 × 7: 5a, 5b → mean → outputs

The small variant has one 3 × 3 convolution for a stem, and by default four of the modules.
"""

import itertools
from typing import Annotated, Literal

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from research.config.keys import Key
from research.models import MODELS, images, layers, pooling

# Maps: 1 × 1; before and of 3 × 3; before and of 5 × 5; after pooling. The paper's Table 1.
MODULES = {
    "3a": (64, 96, 128, 16, 32, 32),
    "3b": (128, 128, 192, 32, 96, 64),
    "4a": (192, 96, 208, 16, 48, 64),
    "4b": (160, 112, 224, 24, 64, 64),
    "4c": (128, 128, 256, 24, 64, 64),
    "4d": (112, 144, 288, 32, 64, 64),
    "4e": (256, 160, 320, 32, 128, 128),
    "5a": (256, 160, 320, 32, 128, 128),
    "5b": (384, 192, 384, 48, 128, 128),
}
SMALL_MODULES = ("3a", "4a", "4d", "5a")
HEADS_AFTER, HEAD_WEIGHT, HEAD_DROPOUT = ("4a", "4d"), 0.3, 0.7


@MODELS.register
class GoogLeNet(nn.Module):
    """`norm=lrn` acts in the stem alone, as published. Other norms follow each convolution."""

    variant: images.Variant = None
    width: images.Width = None
    modules: Annotated[
        Literal["all", "four"] | None, Key("Inception modules; none: all, or four if small")
    ] = None
    auxiliary: Annotated[bool, Key("train two more heads, on modules 4a and 4d")] = True
    activation: layers.Activation = "relu"
    init_: layers.Init = "he"
    norm: layers.Norm = "lrn"
    dropout: layers.DropoutRate = 0.4
    dtype: layers.Dtype = "float32"
    outputs: int = 1

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        large = images.is_large("googlenet", x, self.variant)
        images.require_side("googlenet", x, 65 if large else 4)
        x = self._stem(x.astype(self.dtype), large, train)
        self.sow("intermediates", "stem", x)
        has_all = self.modules == "all" if self.modules else large
        for name in MODULES if has_all else SMALL_MODULES:
            if name in ("4a", "5a"):
                x = _halve(x)
            x = self._inception(
                x, [images.scaled(n, self.width, large) for n in MODULES[name]], train
            )
            self.sow("intermediates", f"inception{name}", x)
            if self.auxiliary and name in HEADS_AFTER:
                self.sow("auxiliary", name, (HEAD_WEIGHT, self._auxiliary(x, large, train)))
        x = x.mean(axis=(1, 2))
        self.sow("intermediates", "pooled", x)
        return self._logits(layers.Dropout(self.dropout)(x, train), "head")

    @nn.nowrap
    def _stem(self, x: Array, large: bool, train: bool) -> Array:
        narrow, wide = (images.scaled(n, self.width, large) for n in (64, 192))
        lrn = layers.local_response_norm if self.norm == "lrn" else lambda x: x
        if not large:
            return lrn(self._convolve(x, wide, 3, train))
        x = lrn(_halve(self._convolve(x, narrow, 7, train, stride=2)))
        x = self._convolve(self._convolve(x, narrow, 1, train), wide, 3, train)
        return _halve(lrn(x))

    @nn.nowrap
    def _inception(self, x: Array, maps: list[int], train: bool) -> Array:
        of_1, before_3, of_3, before_5, of_5, after_pool = maps
        # The three 1 × 1 convolutions of x are made as one, which is quicker.
        ends = list(itertools.accumulate([of_1, before_3, before_5]))
        by_1, for_3, for_5 = jnp.split(self._convolve(x, ends[-1], 1, train), ends[:-1], axis=-1)
        branches = [
            by_1,
            self._convolve(for_3, of_3, 3, train),
            self._convolve(for_5, of_5, 5, train),
            self._convolve(pooling.max_pool(x, (3, 3), (1, 1), "SAME"), after_pool, 1, train),
        ]
        return jnp.concatenate(branches, axis=-1)

    @nn.nowrap
    def _auxiliary(self, x: Array, large: bool, train: bool) -> Array:
        maps, units = (images.scaled(n, self.width, large) for n in (128, 1024))
        window = tuple(min(5, side) for side in x.shape[1:3])
        x = self._convolve(pooling.mean_pool(x, window, (3, 3)), maps, 1, train)
        dense = nn.Dense(units, kernel_init=layers.INITS[self.init_], dtype=x.dtype)
        x = layers.ACTIVATIONS[self.activation](dense(x.reshape(len(x), -1)))
        return self._logits(layers.Dropout(HEAD_DROPOUT)(x, train))

    @nn.nowrap
    def _convolve(self, x: Array, maps: int, side: int, train: bool, stride: int = 1) -> Array:
        init = layers.INITS[self.init_]
        x = nn.Conv(maps, (side, side), stride, side // 2, kernel_init=init, dtype=x.dtype)(x)
        x = x if self.norm == "lrn" else layers.normalise(x, self.norm, train)
        return layers.ACTIVATIONS[self.activation](x)

    @nn.nowrap
    def _logits(self, x: Array, name: str | None = None) -> Array:
        init = layers.INITS["lecun"]
        return nn.Dense(self.outputs, kernel_init=init, dtype=jnp.float32, name=name)(x)


def _halve(x: Array) -> Array:
    return pooling.max_pool(x, (3, 3), (2, 2), "SAME")
