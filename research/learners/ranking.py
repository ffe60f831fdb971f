"""`Ranking`: a linear scorer that learns which of two rows should come first."""

import dataclasses
import functools
import math
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from research import losses
from research.config.keys import Key
from research.data.split import Split
from research.errors import InputError
from research.learners import penalised
from research.learners.base import Criterion, Metrics, Weights
from research.solvers import design, pairs
from research.solvers.multipliers import Problem, State


@dataclasses.dataclass(frozen=True)
class Ranking(penalised.Penalised):
    """Minimises the mean of `loss` on s_i - s_j, plus (l2 / 2)‖w‖² + l1‖w‖₁, where s = x w.

    The mean is over all pairs with y_i > y_j in the same query. Data without queries is one query.
    The prediction is the score.
    """

    loss: Annotated[Literal["hinge", "logistic"], Key("on a pair's difference in score")] = "hinge"

    highlights: ClassVar[tuple[str, ...]] = ("test_pair_accuracy",)

    def bind(self, data: Split) -> Self:
        if data.task == "regress" and data.outputs != 1:
            raise InputError(
                f"ranking needs one relevance a row, but y has {data.outputs} columns; keep one"
            )
        if any(isinstance(label, str) for label in data.classes):
            raise InputError(
                f"ranking cannot tell the order of text labels such as {data.classes[0]!r}; "
                "give relevance as numbers, higher for better"
            )
        return super().bind(data)

    def hessian_work(self, data: Split) -> int:
        # Shapes do not tell how long the queries are, so they are taken to be short.
        partners = data.size // 2 if data.queries is None else pairs.TILE
        return super().hessian_work(data) + 4 * data.size * partners * math.prod(data.shape)

    def share(self, data: Split) -> dict[str, Any]:
        queries = jnp.zeros(data.size, int) if data.queries is None else data.queries
        order, found = pairs.find(data.y.reshape(-1), queries)
        # Pairs see only differences within a query, so each query can be centred on its own.
        last = found.end.reshape(-1)[: data.size] - 1
        x = data.inputs(order).reshape(data.size, -1)
        x -= x[last]
        sizes = jnp.bincount(last, length=data.size)
        x -= jax.ops.segment_sum(x, last, data.size)[last] / sizes[last, None]
        return {"design": design.build(x, False, self.dtype), "pairs": found}

    def problem(self, data: Split, block: Array) -> Problem:
        term = losses.hinge if self.loss == "hinge" else losses.logistic
        return self._pose(data, term, functools.partial(pairs.mean, data.shared["pairs"]))

    def converged(self, state: State) -> Array:
        # With no pair the loss is 0 from the start, and nothing has been learned.
        return super().converged(state) & (state.first_loss > 0).all()

    def explain(self, metrics: Mapping[str, Any]) -> str:
        if metrics.get("pairs") == 0:
            return "no training query has two rows of different relevance; check y and the queries"
        return super().explain(metrics)

    def weights(self, state: State, data: Split) -> Weights:
        return {"w": data.shared["design"].weights(state.solution[0])[0]}

    def predict(self, weights: Weights, x: Array) -> dict[str, Array]:
        return {"prediction": penalised.scores(weights, x)}

    def measure(self, weights: Weights, x: Array, y: Array) -> Metrics:
        return {"score": penalised.scores(weights, x)[:, 0]}

    def summarise(self, values: Mapping[str, np.ndarray], split: Split) -> dict[str, float]:
        queries = np.zeros(split.size, int) if split.queries is None else split.queries
        grades, labels = np.reshape(split.y, -1), np.array(split.classes)
        if labels.size:
            grades = labels[grades].astype(float)
        judged = values["score"], grades, _ranks(queries)
        return {"ndcg": ndcg(*judged), "pair_accuracy": pair_accuracy(*judged)}

    def criterion(self, data: Split) -> Criterion:
        return Criterion("ndcg", maximise=True)

    def facts(self, state: State, data: Split) -> dict[str, Any]:
        return super().facts(state, data) | {"pairs": data.shared["pairs"].total.astype(int)}


def ndcg(scores: np.ndarray, relevance: np.ndarray, queries: np.ndarray) -> float:
    """Σ gain / log₂(1 + position) as a share of the best order's, averaged over queries.

    The gain is the relevance itself, shifted if need be so that none is negative; 2^y - 1 would
    see only the top row of targets in the hundreds. Tied scores share their positions. Queries
    whose rows are all equally relevant have no wrong order, and are left out.
    """
    gains = relevance - min(relevance.min(), 0)
    sizes = np.bincount(queries)
    starts = np.cumsum(sizes) - sizes
    discounts = 1 / np.log2(2 + np.arange(len(queries)) - np.repeat(starts, sizes))

    def dcg(by: np.ndarray) -> np.ndarray:
        places = _ranks(queries * len(by) + _ranks(-by))
        shared = np.bincount(np.sort(places), discounts) / np.bincount(places)
        return np.bincount(queries, gains * shared[places])

    grouped = gains[np.argsort(queries)]
    varied = np.maximum.reduceat(grouped, starts) > np.minimum.reduceat(grouped, starts)
    return float(np.mean(dcg(scores)[varied] / dcg(gains)[varied])) if varied.any() else math.nan


def pair_accuracy(scores: np.ndarray, relevance: np.ndarray, queries: np.ndarray) -> float:
    """The share of all pairs that are in the right order. A tie in score counts half.

    A pair is counted at the highest bit in which its grades differ, which takes n log² n time.
    """
    grades, places, rows = _ranks(relevance), _ranks(scores), len(scores)
    right = total = 0.0
    for bit in range(int(grades.max()).bit_length()):
        floor = _ranks(queries * rows + (grades >> (bit + 1))) * rows
        better = (grades >> bit) % 2 == 1
        worse = np.sort((floor + places)[~better])
        floor, place = floor[better], places[better]
        first, below, up_to, end = (
            np.searchsorted(worse, floor + offset).sum() for offset in (0, place, place + 1, rows)
        )
        right += (below + up_to) / 2 - first
        total += end - first
    return float(right / total) if total else math.nan


def _ranks(values: np.ndarray) -> np.ndarray:
    """Each value's rank: 0 for the least, 1 for the next, and so on."""
    return np.unique(values, return_inverse=True)[1].astype(np.int64)
