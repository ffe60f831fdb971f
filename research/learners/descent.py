"""`Descent`: what the learners that follow one loss downhill have in common."""

import dataclasses
from collections.abc import Callable
from typing import Annotated, Any, Self

import jax
import optax
from jax import Array
from jax.flatten_util import ravel_pytree

from research import losses
from research.config.keys import Key
from research.data.split import Split
from research.errors import InputError
from research.learners.optimizers import LBFGS, OPTIMIZERS, warmup_share
from research.learners.training import Minibatched, Train

WeightDecay = Annotated[
    float, Key("λ of (λ/2) Σ W²; decoupled under adamw", traced=True, at_least=0)
]
# (parameters, key, batch, kept) -> (mean loss, kept), where BatchNorm's averages, say, are kept
Loss = Callable[[Any, Array, Any, Any], tuple[Array, Any]]
Choice = Annotated[Any, Key("the update rule", parts=OPTIMIZERS)]


@dataclasses.dataclass(frozen=True)
class Descent(Minibatched):
    """Minimises a loss plus (weight_decay / 2) Σ W², in minibatches or by full-batch L-BFGS."""

    _: dataclasses.KW_ONLY
    optimizer: Choice = "adam"
    train: Train = Train()
    weight_decay: WeightDecay = 0.0
    total_steps: Annotated[int, Key(hidden=True)] = 0

    def bind(self, data: Split) -> Self:
        train = self.train
        if isinstance(self.optimizer, LBFGS):
            is_dropping = getattr(getattr(self, "model", None), "dropout", 0)
            if is_dropping or self.data.augment:
                raise InputError(
                    "lbfgs needs the same loss at every step, and dropout and augmentation change "
                    "it; set model.dropout=0 and data.augment=none, or optimizer=adam"
                )
            train = dataclasses.replace(train, is_full_batch=True, accumulate=1)
        return dataclasses.replace(self, train=train, total_steps=train.budget(data).steps)

    def warmup_steps(self) -> Any:
        return warmup_share(self.optimizer) * self.total_steps

    def quick(self) -> dict[str, Any]:
        return self.train.quick()

    def begin(self, params: Any) -> optax.OptState:
        """The optimiser's first state."""
        is_flat = isinstance(self.optimizer, LBFGS)
        return self._transformation().init(ravel_pytree(params)[0] if is_flat else params)

    def descend(
        self,
        loss: Loss,
        params: Any,
        state: optax.OptState,
        key: Array,
        batch: Any,
        kept: Any = None,
    ) -> tuple[Any, optax.OptState, Array, Any]:
        """One update: the new parameters and optimiser state, and what `loss` gave before it."""
        if not isinstance(self.optimizer, LBFGS):
            (value, kept), grads = self._gradient(loss, params, key, batch, kept)
            updates, state = self._transformation().update(grads, state, params)
            return optax.apply_updates(params, updates), state, value, kept

        # On one vector, since L-BFGS makes many passes over its history, each cheap.
        flat, unravel = ravel_pytree(params)

        def objective(flat: Array) -> Array:
            value = loss(unravel(flat), key, batch, kept)[0]
            return value + losses.weight_decay(unravel(flat), self.weight_decay)

        # The last line search ended here, and left the value and the gradient in the state.
        total, grads = optax.value_and_grad_from_state(objective)(flat, state=state)
        updates, state = self._transformation().update(
            grads, state, flat, value=total, grad=grads, value_fn=objective
        )
        value = total - losses.weight_decay(params, self.weight_decay)
        return unravel(flat + updates), state, value, loss(params, key, batch, kept)[1]

    def _gradient(self, loss: Loss, params: Any, key: Array, batch: Any, kept: Any) -> Any:
        """As `jax.value_and_grad`, averaged over the batch's parts."""
        of, count = jax.value_and_grad(loss, has_aux=True), self.train.accumulate
        if count == 1:
            return of(params, key, batch, kept)

        def add(so_far: Any, part: Any) -> tuple[Any, Array]:
            (value, kept), grads = of(params, *part, so_far[0])
            return (kept, optax.tree.add_scale(so_far[1], 1 / count, grads)), value

        parts = jax.random.split(key, count), self.train.parts(batch)
        (kept, grads), values = jax.lax.scan(add, (kept, optax.tree.zeros_like(params)), parts)
        return (values.mean(), kept), grads

    def _transformation(self) -> Any:
        return self.optimizer.build(self.total_steps, self.weight_decay)
