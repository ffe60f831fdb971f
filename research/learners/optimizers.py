"""The values of the `optimizer` key: optax's transformations, with a traced learning rate."""

import dataclasses
from collections.abc import Callable
from typing import Annotated, Any, Literal

import jax
import jax.numpy as jnp
import optax

from research import losses
from research.config.keys import Key, Parts, name_of
from research.errors import InputError

LearningRate = Annotated[float, Key("peak learning rate", traced=True, at_least=0)]
Decay = Annotated[float, Key("decay of a running average", traced=True, at_least=0, below=1)]


def _adapt(value: Any) -> Any:
    if isinstance(value, Optimizer | Transformation | LBFGS):
        return value
    if isinstance(value, optax.GradientTransformation):
        return Transformation(value)
    if callable(value):
        return Factory(name=name_of(value), make=value)
    raise InputError(f"optimizer must be a name or an optax optimiser, not {value!r}")


OPTIMIZERS = Parts(adapt=_adapt)


def _decay(strength: Any) -> optax.GradientTransformation:
    """Adds λW, the gradient of `losses.weight_decay`."""
    return optax.add_decayed_weights(strength, lambda p: jax.tree.map(losses.is_penalised, p))


@dataclasses.dataclass(frozen=True)
class Optimizer:
    lr: LearningRate = 1e-3
    schedule: Annotated[
        Literal["constant", "cosine", "step"],
        Key("cosine: warm up, then decay to 0; step: ÷10 at 50% and 75% of the steps"),
    ] = "cosine"
    warmup: Annotated[
        float,
        Key(
            "share of the steps spent warming up",
            traced=True,
            at_least=0,
            below=1,
            when=lambda self: self.schedule == "cosine",
        ),
    ] = 0.05
    name: str | None = None

    def direction(self) -> optax.GradientTransformation:
        """The transformation from gradients to what the learning rate multiplies."""
        return optax.identity()

    def build(self, steps: int, weight_decay: Any) -> optax.GradientTransformation:
        return optax.chain(_decay(weight_decay), self.direction(), self._descend(steps))

    def rate(self, count: Any, steps: int) -> Any:
        """The learning rate of step `count`, from 0, of `steps`."""
        if self.schedule == "constant":
            return self.lr
        if self.schedule == "step":
            return self.lr * 0.1 ** ((count >= 0.5 * steps) * 1.0 + (count >= 0.75 * steps))
        warm = self.warmup * steps
        cosine = (1 + jnp.cos(jnp.pi * jnp.maximum(count - warm, 0) / (steps - warm))) / 2
        return self.lr * jnp.minimum((count + 1) / (warm + 1), cosine)

    def _descend(self, steps: int) -> optax.GradientTransformation:
        return optax.scale_by_learning_rate(lambda count: self.rate(count, steps))


@OPTIMIZERS.register
@dataclasses.dataclass(frozen=True)
class SGD(Optimizer):
    lr: LearningRate = 0.1


@OPTIMIZERS.register
@dataclasses.dataclass(frozen=True)
class Momentum(Optimizer):
    lr: LearningRate = 0.05
    momentum: Decay = 0.9
    nesterov: Annotated[bool, Key("take the gradient after the momentum step")] = False

    def direction(self) -> optax.GradientTransformation:
        return optax.trace(self.momentum, self.nesterov)


@OPTIMIZERS.register
@dataclasses.dataclass(frozen=True)
class Adam(Optimizer):
    b1: Decay = 0.9
    b2: Decay = 0.999
    eps: Annotated[float, Key("added to the denominator", traced=True, above=0)] = 1e-8

    def direction(self) -> optax.GradientTransformation:
        return optax.scale_by_adam(self.b1, self.b2, self.eps)


@OPTIMIZERS.register
@dataclasses.dataclass(frozen=True)
class AdamW(Adam):
    """Adam whose weight decay bypasses the moments (Loshchilov and Hutter, 2019)."""

    def build(self, steps: int, weight_decay: Any) -> optax.GradientTransformation:
        return optax.chain(self.direction(), _decay(weight_decay), self._descend(steps))


@dataclasses.dataclass(frozen=True)
class Factory(Optimizer):
    """Any optax function of a learning rate, such as `optax.lion`. It gets the usual keys."""

    make: Annotated[Callable[..., Any], Key(hidden=True)] = optax.sgd

    def build(self, steps: int, weight_decay: Any) -> optax.GradientTransformation:
        return optax.chain(_decay(weight_decay), self.make(lambda count: self.rate(count, steps)))


@dataclasses.dataclass(frozen=True)
class Transformation:
    """A finished optax optimiser, such as `optax.lion(1e-4)`. It has no keys."""

    transformation: Annotated[Any, Key(hidden=True)]
    name: str = "custom"

    def build(self, steps: int, weight_decay: Any) -> optax.GradientTransformation:
        return optax.chain(_decay(weight_decay), self.transformation)


@OPTIMIZERS.register
@dataclasses.dataclass(frozen=True)
class LBFGS:
    """Full batches and a line search, so there is no learning rate, and an epoch is one step."""

    memory: Annotated[int, Key("past steps that shape the next", at_least=1, at_most=1000)] = 30
    name: str | None = None

    def build(self, steps: int, weight_decay: Any) -> optax.GradientTransformation:
        """L-BFGS without weight decay, which `Descent` adds to the loss for the line search."""
        search = optax.scale_by_zoom_linesearch(10, initial_guess_strategy="one")
        return optax.lbfgs(memory_size=self.memory, linesearch=search)


def warmup_share(optimizer: Any) -> Any:
    """The share of the steps over which its learning rate rises."""
    return optimizer.warmup if getattr(optimizer, "schedule", None) == "cosine" else 0
