"""Anomaly detection: a class that `data.unseen` keeps out of training should get high scores."""

import dataclasses
from collections.abc import Mapping

import jax.numpy as jnp
import numpy as np
from jax import Array

from research.data.split import Split
from research.learners.base import Criterion, Learner
from research.learners.classification import auroc


def reconstruction_error(reconstruction: Array, x: Array) -> Array:
    """Each row's squared error, averaged over its features."""
    return jnp.mean((reconstruction - x).reshape(len(x), -1) ** 2, axis=1)


@dataclasses.dataclass(frozen=True)
class Detector(Learner):
    """A learner whose `measure` gives each row an `anomaly` score, higher for stranger rows."""

    def criterion(self, data: Split) -> Criterion:
        return Criterion("auroc", maximise=True) if self.data.unseen else self.own_criterion(data)

    def own_criterion(self, data: Split) -> Criterion:
        """The metric that compares members when no class is unseen."""
        return super().criterion(data)

    def summarise(self, values: Mapping[str, np.ndarray], split: Split) -> dict[str, float]:
        metrics = super().summarise({k: v for k, v in values.items() if k != "anomaly"}, split)
        if self.data.unseen and (unseen := np.array(split.counts)[split.y] == 0).any():
            metrics["auroc"] = auroc(values["anomaly"], unseen)
        return metrics
