"""Generated data. Given as `data.source`, each draws new rows for every seed, and its fields are
keys, such as `data.source.rows`. Labels are the same in every draw, so seeds share a program."""

import dataclasses
from typing import Annotated, Any

import numpy as np
from numpy.random import RandomState

from research.config.keys import Key

Count = Annotated[int, Key("drawn in all, before any are held out", at_least=2, at_most=10**7)]
Noise = Annotated[float, Key("deviation of the Gaussian noise", at_least=0)]
Drawn = tuple[np.ndarray, np.ndarray]


@dataclasses.dataclass(frozen=True)
class Sine:
    """y = sin(πx) + noise, for x uniform in [-1, 1]."""

    rows: Count = 1000
    noise: Noise = 0.25

    def __call__(self, rng: RandomState) -> Drawn:
        x = rng.uniform(-1, 1, self.rows)
        return x[:, None], np.sin(np.pi * x) + rng.normal(0, self.noise, self.rows)


@dataclasses.dataclass(frozen=True)
class Moons:
    """Two classes in the plane, on half circles that hook into each other."""

    rows: Count = 1000
    noise: Noise = 0.15

    def __call__(self, rng: RandomState) -> Drawn:
        y, angle = np.arange(self.rows) % 2, rng.uniform(0, np.pi, self.rows)
        arc = np.stack([np.cos(angle) - 0.5, np.sin(angle) - 0.25], axis=1)
        return (1 - 2 * y[:, None]) * arc + rng.normal(0, self.noise, arc.shape), y


@dataclasses.dataclass(frozen=True)
class Clouds:
    """Two Gaussian classes of unit variance. Their means differ only in the first `useful`
    features, so the least possible error is Φ(-gap / 2), however many others there are."""

    rows: Count = 1000
    useful: Annotated[int, Key("features that depend on the class", at_least=1)] = 2
    useless: Annotated[int, Key("features of pure noise", at_least=0)] = 0
    gap: Annotated[float, Key("distance between the classes' means", at_least=0)] = 3.0

    def __call__(self, rng: RandomState) -> Drawn:
        y = np.arange(self.rows) % 2
        # A feature at a time, so that adding useless ones leaves the others as they were.
        x = rng.standard_normal((self.useful + self.useless, self.rows))
        x[: self.useful] += (y - 0.5) * self.gap / np.sqrt(self.useful)
        return x.T, y


@dataclasses.dataclass(frozen=True)
class Tree:
    """A function of functions: h(h(a, b), h(c, d)) at two levels, with
    h(a, b) = sin(π(a + b) / 2) and inputs uniform in [-1, 1]."""

    rows: Count = 10_000
    levels: Annotated[int, Key("of composition, over 2^levels inputs", at_least=1, at_most=10)] = 3

    def __call__(self, rng: RandomState) -> Drawn:
        y = x = rng.uniform(-1, 1, (self.rows, 2**self.levels))
        for _ in range(self.levels):
            y = np.sin(np.pi * (y[:, ::2] + y[:, 1::2]) / 2)
        return x, y[:, 0]


@dataclasses.dataclass(frozen=True)
class Adding:
    """The adding problem (Hochreiter and Schmidhuber, 1997). Each step has a value in [0, 1] and a
    marker, and the target is the mean of the two marked values. One is among the first five steps,
    and the other among the `lag` steps that follow."""

    rows: Count = 5000
    lag: Annotated[int, Key("the first value must be kept for this many steps", at_least=1)] = 50

    def __call__(self, rng: RandomState) -> Drawn:
        lead, rows = 5, np.arange(self.rows)[:, None]
        x = np.zeros((self.rows, lead + self.lag, 2), np.float32)
        x[..., 0] = rng.uniform(size=x.shape[:2])
        marked = rng.randint([0, lead], [lead, lead + self.lag], (self.rows, 2))
        x[rows, marked, 1] = 1
        return x, x[rows, marked, 0].mean(axis=1)


@dataclasses.dataclass(frozen=True)
class Walks:
    """The readings of a `BayesFilter`'s robot, labelled by the cell where each walk ends."""

    robot: Annotated[Any, Key(hidden=True)]
    rows: Count = 1000
    readings: Annotated[int, Key("in each walk, with a move after each", at_least=1)] = 20

    def __call__(self, rng: RandomState) -> Drawn:
        ends = np.arange(self.rows) % len(self.robot.world)
        cells = self.robot.wander(rng, self.rows, self.readings)
        # The world is a ring and the start is uniform, so a walk can be turned to end anywhere.
        cells = (cells - cells[:, -1:] + ends[:, None]) % len(self.robot.world)
        return self.robot.read(rng, cells[:, :-1]), ends
