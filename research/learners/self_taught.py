"""Self-taught learning (Raina et al., 2007): features learned from other, unlabelled, classes."""

import dataclasses
import functools
from typing import Self

import numpy as np
from jax import Array

from research.data import labels, preparation
from research.data.spec import Data
from research.data.split import Split
from research.errors import InputError
from research.learners import STAGES
from research.learners.autoencoder import Autoencoder
from research.learners.base import Budget


@STAGES.register
@dataclasses.dataclass(frozen=True)
class SelfTaught(Autoencoder):
    """An autoencoder that trains on the images whose labels `data.classes` leaves out.

    It is scored on the classes that are kept, and gives their features to a later stage.
    `data.limit` counts only those, and the source's own test rows are never trained on.
    """

    name = "self_taught"

    def bind(self, data: Split) -> Self:
        # Bytes are scaled on the device, so the other classes are scaled just as the kept ones.
        if self.after is not None or data.stored.dtype != np.uint8 or data.is_streamed:
            raise InputError(
                "self_taught needs 8-bit images in memory; use such a source, with "
                "data.stream=false and no earlier stage"
            )
        if self.data.classes is None or not len(self.external_arrays()):
            raise InputError(
                "self_taught learns from the classes that are left out, and none is; "
                "keep only some, as in 'data.classes=[0,1]'"
            )
        return super().bind(_holding(data, self.external_arrays()))

    def external_arrays(self) -> np.ndarray:
        return _left_out(self.data.rows())

    def budget(self, data: Split) -> Budget:
        return super().budget(_holding(data, self.external_arrays()))

    def batch(self, key: Array, index: Array, data: Split) -> Array:
        return super().batch(key, index, _holding(data, data.external))


def _holding(data: Split, images: Array | np.ndarray) -> Split:
    return data.replace(stored=images, y=np.zeros((len(images), 0), np.float32))


# The engine asks for them many times while it resolves one study.
@functools.lru_cache(1)
def _left_out(data: Data) -> np.ndarray:
    whole = dataclasses.replace(data, classes=None, limit=None, resample=False, folds=None)
    found = preparation.prepare(dataclasses.replace(whole, val_fraction=0, test_fraction=0))
    is_kept = labels.among(np.array(found.classes), data.classes or ())
    rows = found.rows["train"]
    return np.asarray(rows.x[~is_kept[rows.y]])
