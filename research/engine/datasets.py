"""A study's data: prepared on demand, with few sets held at once however many it has."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax

from research.data import preparation, reading
from research.data.dataset import Dataset
from research.data.spec import Data
from research.data.split import Split
from research.engine import outline
from research.learners.base import Learner


class Part(NamedTuple):
    """Which of a `Data`'s data sets a member has: its fold, and its seed if rows are drawn."""

    fold: int = 0
    draw: int = 0


class Sketch(NamedTuple):
    """The little that is kept of every data set."""

    data: Data
    train: Split  # shapes only
    digest: str  # of all that the learner is given, an earlier stage included
    rows_digest: str
    splits: dict[str, int]  # their sizes
    description: str
    notes: tuple[str, ...]
    conventions: dict[str, Any]
    part: Part

    def with_features(self, shape: tuple[int, ...]) -> "Sketch":
        """As `Dataset.transformed` would leave it, given the shape of a row's features."""
        dtype = self.train.dtype
        stored = jax.ShapeDtypeStruct((self.train.size, *shape), dtype)
        scalar = jax.ShapeDtypeStruct((), dtype)
        train = self.train.replace(stored=stored, shift=scalar, gain=scalar, from_files=False)
        return self._replace(train=train)

    def with_given(self, given: Any) -> "Sketch":
        """With the shapes of those arrays, in the learner's own precision."""

        def shaped(array: Any) -> jax.ShapeDtypeStruct:
            is_double = array.dtype == "float64"
            return jax.ShapeDtypeStruct(array.shape, self.train.dtype if is_double else array.dtype)

        return self._replace(train=self.train.replace(given=jax.tree.map(shaped, given)))


class Datasets:
    def __init__(self) -> None:
        read = functools.lru_cache(1)(reading.read)
        self._prepare = functools.lru_cache(1)(functools.partial(preparation.prepare, read=read))
        self._sketches: dict[tuple[Data, Part, Any], Sketch] = {}
        self._as_asked: dict[Data, Data] = {}

    def get(self, data: Data, part: Part) -> Dataset:
        asked = self._as_asked.get(data.rows(), data.rows())
        return self._prepare(dataclasses.replace(asked, **part._asdict()))

    def sketch(self, learner: Learner, part: Part) -> Sketch:
        data = learner.data.rows()
        key = (self._as_asked.get(data, data), part, learner.dtype)
        if key not in self._sketches:
            found = self.get(data, part)
            settled = dataclasses.replace(found.data, **Part()._asdict())
            self._as_asked.setdefault(settled, key[0])
            self._sketches[key] = Sketch(
                settled,
                outline.abstract(found.on_device(learner.dtype)),
                found.identity,
                found.digest,
                {name: len(rows.x) for name, rows in found.rows.items()},
                found.describe(),
                found.notes,
                found.conventions,
                part,
            )
        return self._sketches[key]
