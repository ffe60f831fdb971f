"""The `class_weight` key: how much each class's rows count in a mean loss."""

from typing import Annotated, Literal

import numpy as np

from research.config.keys import Key
from research.data.split import Split
from research.errors import InputError

ClassWeight = Annotated[
    Literal["none", "balanced"] | tuple[float, ...],
    Key("balanced, or a weight for each class in sorted order", at_least=0),
]


def resolve(class_weight: ClassWeight, data: Split) -> np.ndarray | None:
    """Each class's weight, scaled to a mean of 1 over the rows so that step sizes stand."""
    if class_weight == "none":
        return None
    if data.task != "classify":
        raise InputError("class_weight needs classes, but the task is regress; leave it out")
    counts = np.array(data.counts)
    weights = 1 / np.maximum(counts, 1) if class_weight == "balanced" else np.array(class_weight)
    if weights.shape != counts.shape or not weights @ counts:
        raise InputError(
            f"class_weight needs {len(counts)} weights, one for each class and not all zero; "
            f"got {list(class_weight)}"
        )
    return (weights * counts.sum() / (weights @ counts)).astype(data.dtype)
