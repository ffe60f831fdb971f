"""All that is measured of a member: its learner's own metrics, and those of any classifier."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from research.data import batches
from research.data.images.encoded import in_memory
from research.data.split import Split
from research.learners import classification
from research.learners.base import OUTPUTS, Learner, Metrics, Weights

_PROBED = 8  # values of each output


class Examined(NamedTuple):
    """What one tile of rows gives.

    Attributes:
        own: for each row, the values of the learner's `measure`.
        classified: for each row, what `classification` needs of a classifier.
        probe: a few of the first row's outputs, each as [1, values].
    """

    own: Metrics
    classified: Metrics
    probe: Metrics


def examine(learner: Learner, weights: Weights, x: Array, y: Array, task: str) -> Examined:
    measured = learner.measure(weights, x, y)
    own = {name: value for name, value in measured.items() if not name.startswith(OUTPUTS)}
    outputs = {name.removeprefix(OUTPUTS): measured[name] for name in measured if name not in own}
    gives_classes = task == "classify" and learner.predicts_labels and not learner.data.unseen
    is_classifier = gives_classes and "error" in own
    outputs = outputs or learner.predict(weights, x if is_classifier else x[:1])
    is_classifier = is_classifier and "prediction" in outputs
    classified = classification.examine(outputs, y) if is_classifier else {}
    return Examined(own, classified, {name: a[None] for name, a in probe(outputs).items()})


def probe(outputs: Mapping[str, Any]) -> Metrics:
    """A few values from all over the first row of each main output.

    Whole numbers count only if there are no others, since rounding can flip a class.
    """
    main = {name: a for name, a in outputs.items() if "/" not in name}
    real = {name: a for name, a in main.items() if jnp.issubdtype(a.dtype, jnp.floating)}
    rows = {name: a[0].ravel() for name, a in (real or main).items()}
    return {name: row[:: max(len(row) // _PROBED, 1)][:_PROBED] for name, row in rows.items()}


def summarise(
    template: Learner, own: Mapping[str, np.ndarray], classified: Any, split: Split, width: int
) -> list[dict[str, float]]:
    """Each lane's metrics, given the values for all the split's rows as [lanes, rows, ...]."""
    with np.errstate(all="ignore"):
        metrics = [template.summarise(_of_lane(own, lane), split) for lane in range(width)]
        more = classification.summarise(classified, split.y, split.outputs) if classified else {}
    for name, by_lane in more.items():
        for row, value in zip(metrics, by_lane.tolist(), strict=True):
            row.setdefault(name, value)
    return metrics


def mistakes(classified: Mapping[str, np.ndarray], split: Split, lane: int) -> dict[str, Any]:
    """The confusion counts and surest errors of that lane's member, if it classifies."""
    if not classified:
        return {}
    return classification.mistakes(_of_lane(classified, lane), split.y, split.outputs)


def metrics_on(learner: Learner, weights: Weights, split: Split) -> dict[str, float]:
    """One member's own metrics, without the engine."""
    measure = jax.jit(lambda weights, x, y: examine(learner, weights, split.scale(x), y, "").own)
    rows = batches.tiles(split.size, min(learner.tile(split), split.size))
    tiles = [measure(weights, in_memory(split.stored[own]), split.y[own]) for own in rows]
    values = jax.tree.map(lambda *parts: np.concatenate(parts)[: split.size], *tiles)
    return learner.summarise(values, split)


def _of_lane(stacked: Mapping[str, np.ndarray], lane: int) -> dict[str, np.ndarray]:
    return {name: values[lane] for name, values in stacked.items()}
