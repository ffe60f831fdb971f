"""`Pretrained`: the features of a pretrained ResNet, for a later stage to learn from."""

import dataclasses
from typing import Annotated, Any, Self

from jax import Array

from research.config.keys import Key
from research.data.spec import Data
from research.data.split import Split
from research.errors import InputError
from research.learners import STAGES, base
from research.learners.base import Learner, Metrics, Weights
from research.models import layers
from research.models.activations import features
from research.models.resnet import ResNet

# The activations of this many pixels take a few hundred megabytes.
_TILE_PIXELS = 2**20


@STAGES.register
@dataclasses.dataclass(frozen=True)
class Pretrained(Learner):
    """A fixed feature extractor. To fine-tune it, use `Supervised` with `model.weights`."""

    weights_: Annotated[str, Key("a name on the Hugging Face hub, or a safetensors file")] = (
        "timm/resnet18.a1_in1k"
    )
    layer: Annotated[str, Key("the activation to give: stem, stage1 to stage4, or pooled")] = (
        "pooled"
    )
    standardise: Annotated[
        bool, Key("take pixels from [0, 1] to the scale that the weights were trained on")
    ] = True
    dtype_: layers.Dtype = "float32"

    tasks = base.ANY_TASK
    splits = ()
    uses_seed = False

    def bind(self, data: Split) -> Self:
        if self.standardise:
            require_unit_pixels(self.data, data)
        return self

    def external_arrays(self) -> Any:
        return self._network().pretrained()

    def init(self, key: Array, data: Split) -> Any:
        return ()

    def weights(self, state: Any, data: Split) -> Weights:
        return {}

    def group_weights(self, data: Split) -> Weights:
        return {"variables": data.external}

    def predict(self, weights: Weights, x: Array) -> dict[str, Array]:
        _, seen = self._network().apply(weights["variables"], x, False, mutable="intermediates")
        return features(dict(seen), self.layer)

    def measure(self, weights: Weights, x: Array, y: Array) -> Metrics:
        return {}

    def tile(self, data: Split) -> int:
        return max(1, min(super().tile(data), _TILE_PIXELS // data.shape[0] ** 2))

    def _network(self) -> ResNet:
        return ResNet(
            weights=self.weights_, standardise=self.standardise, dtype=self.dtype_, outputs=0
        )


def require_unit_pixels(keys: Data, data: Split) -> None:
    is_bytes = keys.scale == "none" and data.stored.dtype == "uint8"
    if len(data.shape) == 3 and (is_bytes or keys.scale == "standard"):
        raise InputError(
            f"pretrained weights need pixels in [0, 1], which data.scale={keys.scale} does not "
            "give; set data.scale=unit"
        )
