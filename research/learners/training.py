"""`Train`: how long, and in what batches, a gradient-trained learner trains."""

import dataclasses
import math
from typing import Annotated, Any

import jax
import jax.numpy as jnp
from jax import Array

from research.config.keys import Key
from research.data import batches
from research.data.split import Split
from research.errors import InputError
from research.learners.base import BatchSize, Budget, Learner

MAX_STEPS = 2**31 - 1
_REVIEWS = 20


@dataclasses.dataclass(frozen=True)
class Train:
    epochs: Annotated[
        float | None,
        Key(
            "passes over the training rows",
            above=0,
            when=lambda self: self.steps is None,
            clears="steps",
        ),
    ] = 20.0
    steps: Annotated[int | None, Key("updates, in place of epochs", at_least=1)] = None
    batch_size: Annotated[
        int,
        Key(
            "rows in a step; all of them if there are no more",
            at_least=1,
            when=lambda self: not self.is_full_batch,
        ),
    ] = 128
    patience: Annotated[
        int | None,
        Key("stop after this many epochs without a better validation score", at_least=1),
    ] = None
    is_full_batch: Annotated[bool, Key(hidden=True)] = False
    accumulate: Annotated[
        int,
        Key(
            "take each batch in this many parts, to save memory; BatchNorm sees one part",
            at_least=1,
            when=lambda self: not self.is_full_batch,
        ),
    ] = 1

    def budget(self, data: Split) -> Budget:
        epoch = 1 if self.is_full_batch else batches.steps_per_epoch(data.size, self.batch_size)
        if self.steps is None and self.epochs is None:
            raise InputError("train.epochs and train.steps are both none; set one of them")
        if self.rows(data) % self.accumulate:
            raise InputError(
                f"train.accumulate={self.accumulate} must divide a batch's {self.rows(data)} rows"
            )
        steps = self.steps or math.ceil((self.epochs or 0) * epoch)
        if steps > MAX_STEPS:
            raise InputError(f"{steps:,} steps is over the limit of {MAX_STEPS:,}; train for less")
        # Validation costs time, so without patience it runs about _REVIEWS times: at the ends
        # of epochs, unless those are too few to draw a curve.
        if self.patience:
            every = epoch
        elif steps >= 5 * epoch:
            every = epoch * math.ceil(steps / epoch / _REVIEWS)
        else:
            every = math.ceil(steps / 10)
        return Budget(steps, every, validate=True, patience=self.patience)

    def rows(self, data: Split) -> int:
        """The number of rows in one step."""
        return data.size if self.is_full_batch else min(self.batch_size, data.size)

    def order(
        self, key: Array, index: Array, data: Split, augment: Any
    ) -> tuple[Array, Array | None]:
        """The rows of step `index`, and their crops if those are cut while files are read."""
        order_key, augment_key = jax.random.split(key)
        if (rows := self._draw(order_key, index, data)) is None:
            rows = jnp.arange(data.size, dtype=jnp.int32)
        if not _crops_files(data, augment):
            return rows, None
        return rows, augment.crops(jax.random.fold_in(augment_key, index), len(rows))

    def batch(self, key: Array, index: Array, data: Split, augment: Any) -> tuple[Array, Array]:
        """The inputs and labels of step `index`. `augment` is the learner's `data.augment`."""
        order_key, augment_key = jax.random.split(key)
        if data.fed is not None and not self.is_full_batch:
            x, y = data.scale(data.fed.stored), data.y[data.fed.rows]
        elif (rows := self._draw(order_key, index, data)) is None:
            x, y = data.inputs(), data.y
        else:
            x, y = data.inputs(rows), data.y.at[rows].get(mode="promise_in_bounds")
        # A later stage's features are not images.
        if augment is not None and x.ndim == 4 and not _crops_files(data, augment):
            x = augment(jax.random.fold_in(augment_key, index), x, blank=-data.shift * data.gain)
        return x, y

    def parts(self, batch: Any) -> Any:
        """Reshapes each array [rows, ...] to [accumulate, rows / accumulate, ...].

        A part takes every so-many-th row, so that it lies over devices as the batch does.
        """
        return jax.tree.map(
            lambda a: a.reshape(-1, self.accumulate, *a.shape[1:]).swapaxes(0, 1), batch
        )

    def quick(self, steps: int = 30) -> dict[str, Any]:
        return {"train.steps": min(self.steps or steps, steps)}

    def _draw(self, key: Array, index: Array, data: Split) -> Array | None:
        """The indices of a step's rows, or None for all the rows in order."""
        is_whole = self.rows(data) == data.size
        return None if is_whole else batches.rows(key, index, data.size, self.batch_size)


@dataclasses.dataclass(frozen=True)
class Minibatched(Learner):
    """A learner with a field `train`, through which it draws its batches."""

    draws_batches = True

    def budget(self, data: Split) -> Budget:
        return self._train.budget(data)

    def batch_size(self, data: Split) -> BatchSize:
        return BatchSize(self._train.rows(data), self._train.rows(data) // self._train.accumulate)

    def order(self, key: Array, index: Array, data: Split) -> tuple[Array, Array | None]:
        return self._train.order(key, index, data, self.data.augment)

    @property
    def _train(self) -> Train:
        return self.train  # type: ignore[attr-defined]


def _crops_files(data: Split, augment: Any) -> bool:
    return data.from_files and hasattr(augment, "crops")
