"""The discrete Bayes filter: a robot finds itself on a cyclic row of coloured cells."""

import dataclasses
from typing import Annotated, Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from research.config.keys import Key
from research.data.split import Split
from research.errors import InputError
from research.learners import base
from research.learners.base import Learner, Metrics, Weights


def sense(belief: Array, matches: Array, hit: Any, miss: Any) -> Array:
    """Multiplies by the likelihood of a reading, which `matches` some cells, and normalises."""
    posterior = belief * jnp.where(matches, hit, miss)
    return posterior / posterior.sum(axis=-1, keepdims=True)


def move(belief: Array, exact: Any) -> Array:
    """Convolves with a move of +1 that is `exact`, or else one short or one over."""
    astray = belief + jnp.roll(belief, 2, axis=-1)
    return exact * jnp.roll(belief, 1, axis=-1) + (1 - exact) / 2 * astray


@dataclasses.dataclass(frozen=True)
class BayesFilter(Learner):
    """A row of the data is one walk's readings, with a move after each. Its label is the cell
    where the walk ends. Nothing is learned: the keys are the robot's model of itself."""

    world: Annotated[tuple[int, ...], Key("each cell's colour", at_least=0)] = (0, 1, 1, 0, 0)
    hit: Annotated[float, Key("likelihood of a reading that matches", traced=True, above=0)] = 0.6
    miss: Annotated[float, Key("likelihood of one that does not", traced=True, above=0)] = 0.2
    exact: Annotated[
        float, Key("chance that a move is exact", traced=True, at_least=0, at_most=1)
    ] = 0.8

    name = "bayes_filter"
    tasks = ("classify",)
    highlights = ("test_true_belief",)
    uses_seed = False

    def bind(self, data: Split) -> Self:
        if self.data.scale != "none" or len(data.shape) != 1:
            raise InputError(
                "the Bayes filter reads rows of colours as they are; set data.scale=none"
            )
        if data.outputs != len(self.world):
            raise InputError(
                f"the world has {len(self.world)} cells, but the labels name {data.outputs}; "
                "give walks that end in each cell"
            )
        return self

    def init(self, key: Array, data: Split) -> Any:
        return ()

    def weights(self, state: Any, data: Split) -> Weights:
        return {
            "world": jnp.array(self.world),
            "hit": self.hit,
            "miss": self.miss,
            "exact": self.exact,
        }

    def predict(self, weights: Weights, x: Array) -> dict[str, Array]:
        def update(belief: Array, readings: Array) -> tuple[Array, Array]:
            matches = readings[:, None] == weights["world"]
            belief = move(sense(belief, matches, self.hit, self.miss), self.exact)
            return belief, belief

        uniform = jnp.full((len(x), len(self.world)), 1 / len(self.world))
        belief, history = jax.lax.scan(update, uniform, x.T)
        return {
            "prediction": belief.argmax(axis=1),
            "probabilities": belief,
            "beliefs": history.swapaxes(0, 1),
        }

    def measure(self, weights: Weights, x: Array, y: Array) -> Metrics:
        found = self.predict(weights, x)
        true_belief = found["probabilities"][jnp.arange(len(y)), y]
        return (
            base.errors(found["prediction"], y)
            | {"true_belief": true_belief}
            | base.passing_on(found)
        )

    def simulate(self, walks: int, readings: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """Data from this very model: readings [walks, readings], and the final cells."""
        rng = np.random.RandomState(seed)
        cells = self.wander(rng, walks, readings)
        return self.read(rng, cells[:, :-1]), cells[:, -1]

    def wander(self, rng: np.random.RandomState, walks: int, moves: int) -> np.ndarray:
        """True cells [walks, 1 + moves], from a uniform start."""
        astray, size = (1 - self.exact) / 2, len(self.world)
        steps = rng.choice(3, (walks, moves), p=[astray, self.exact, astray])
        return np.hstack([rng.randint(size, size=(walks, 1)), steps]).cumsum(1) % size

    def read(self, rng: np.random.RandomState, cells: np.ndarray) -> np.ndarray:
        """The colour that the sensor reports at each of these cells."""
        world, colours = np.array(self.world), np.unique(self.world)
        odds = np.where(world[cells, None] == colours, self.hit, self.miss).cumsum(axis=-1)
        draws = rng.random_sample((*cells.shape, 1)) * odds[..., -1:]
        return colours[(draws > odds).sum(axis=-1)]
