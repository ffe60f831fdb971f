"""Principal component analysis, with whitening and reconstruction."""

import dataclasses
import math
from typing import Annotated, Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from research.config.keys import Key
from research.data.split import Split
from research.errors import InputError
from research.learners import STAGES, base
from research.learners.anomaly import Detector, reconstruction_error
from research.learners.base import Criterion, Metrics, Weights
from research.solvers.moments import column_means

MAX_RANK = 20_000


@STAGES.register
@dataclasses.dataclass(frozen=True)
class PCA(Detector):
    """A row's anomaly score is its reconstruction error: the mean square over its features."""

    components: Annotated[int, Key("axes kept", at_least=1)] = 10
    whiten: Annotated[bool, Key("give each feature unit variance")] = False

    tasks = base.ANY_TASK
    dtype = np.float64
    highlights = ("explained_variance",)
    uses_seed = False

    def bind(self, data: Split) -> Self:
        columns = math.prod(data.shape)
        rank, shape = min(data.size, columns), f"{data.size:,} rows of {columns:,} features"
        if self.components > rank:
            raise InputError(
                f"components={self.components} is too many for {shape}; use up to {rank:,}"
            )
        if rank > MAX_RANK:
            raise InputError(
                f"PCA of {shape} is over the limit of {MAX_RANK:,} on the smaller; set data.limit"
            )
        return self

    def share(self, data: Split) -> Weights:
        return decompose(data.inputs().reshape(data.size, -1))

    def init(self, key: Array, data: Split) -> Any:
        return ()

    def weights(self, state: Any, data: Split) -> Weights:
        kept = {name: data.shared[name][: self.components] for name in ("axes", "variances")}
        return kept | {"mean": data.shared["mean"]}

    def predict(self, weights: Weights, x: Array) -> dict[str, Array]:
        codes = (x.reshape(len(x), -1) - weights["mean"]) @ weights["axes"].T
        reconstruction = (codes @ weights["axes"] + weights["mean"]).reshape(x.shape)
        if self.whiten:
            codes /= jnp.sqrt(jnp.where(weights["variances"] > 0, weights["variances"], 1))
        error = reconstruction_error(reconstruction, x)
        return {"features": codes, "reconstruction": reconstruction, "anomaly": error}

    def measure(self, weights: Weights, x: Array, y: Array) -> Metrics:
        return dict.fromkeys(("reconstruction_mse", "anomaly"), self.predict(weights, x)["anomaly"])

    def own_criterion(self, data: Split) -> Criterion:
        return Criterion("reconstruction_mse")

    def facts(self, state: Any, data: Split) -> Metrics:
        variances = data.shared["variances"]
        return {"explained_variance": variances[: self.components].sum() / variances.sum()}


def decompose(x: Array) -> dict[str, Array]:
    """The mean, the axes [rank, columns] and their variances (divisor n - 1), falling.

    Each axis has its largest entry positive. One along which the rows do not vary is zero, so
    that whitening has nothing to blow up.
    """
    mean = column_means(x)
    centred, is_wide = x - mean, len(x) < x.shape[1]
    squares, vectors = jnp.linalg.eigh(centred @ centred.T if is_wide else centred.T @ centred)
    squares, vectors = squares[::-1], vectors[:, ::-1].T
    varies = squares > squares[0] * len(squares) * jnp.finfo(x.dtype).eps
    axes = vectors @ centred / jnp.sqrt(squares)[:, None] if is_wide else vectors
    # Rounded first, so that of equally large entries it is always the first that counts.
    largest = jnp.abs(axes).round(8).argmax(axis=1)
    axes *= jnp.sign(jnp.take_along_axis(axes, largest[:, None], axis=1))
    return {
        "mean": mean,
        "axes": jnp.where(varies[:, None], axes, 0),
        "variances": jnp.where(varies, squares, 0) / max(len(x) - 1, 1),
    }
