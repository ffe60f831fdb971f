"""A learner's functions as the engine calls them: for one member, given its lane.

A lane is all that tells the members of a group apart: its seed's keys, and its traced values.
Everything here is pure. `research.engine.program` maps it over lanes and devices, and compiles it.
"""

import copy
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from research import keys, randomness
from research.data.split import Fed, Split
from research.learners import classification
from research.learners.base import Learner, Metrics, State, Weights


class Lane(NamedTuple):
    keys: Any  # uint32 [3, 2]: for the initial state, the batches and the steps
    traced: dict[str, Any]


class Carry(NamedTuple):
    """What the loop carries. `totals` are summed over the `steps` since the last review."""

    state: State
    totals: Metrics
    steps: Array
    first_loss: Array


class Snapshot(NamedTuple):
    weights: Weights
    facts: Metrics


def precision(learner: Learner) -> Any:
    """The context in which a learner is traced and run, whatever the user's own JAX setting."""
    return jax.enable_x64(jnp.dtype(learner.dtype) == "float64")


def prepare(template: Learner, data: Split) -> tuple[Split, Weights]:
    """The data with what all members share, and their common weights."""
    data = data.replace(shared=template.share(data))
    return data, template.common(data)


def start(template: Learner, logged: tuple[str, ...], lane: Lane, data: Split) -> Carry:
    state = keys.replace(template, lane.traced).init(_keys(lane)[0], data)
    zero = jnp.zeros((), template.dtype)
    return Carry(state, dict.fromkeys(logged, zero), jnp.int32(0), zero)


def step(
    template: Learner,
    lane: Lane,
    state: State,
    data: Split,
    index: Array,
    spread: Callable[[Any], Any] = lambda batch: batch,
) -> tuple[State, Metrics]:
    """`spread` says how the batch lies over devices."""
    learner = keys.replace(template, lane.traced)
    _, batch_key, step_key = _keys(lane)
    batch = spread(learner.batch(batch_key, index, data))
    return learner.step(state, jax.random.fold_in(step_key, index), batch)


def order(template: Learner, data: Split, lane: Lane, index: Array) -> tuple[Array, Array | None]:
    """Which rows step `index` needs, and how to crop them. It uses only the data's shapes."""
    learner: Any = keys.replace(template, lane.traced)
    return learner.train.order(_keys(lane)[1], index, data, learner.data.augment)


def converged(template: Learner, lane: Lane, state: State) -> Array | None:
    return keys.replace(template, lane.traced).converged(state)


def advance(
    template: Learner,
    any_lane: Callable[[Array], Array],
    spread: Callable[[Any], Any],
    lane: Lane,
    carry: Carry,
    fed: Fed | None,
    data: Split,
    span: Array,
) -> tuple[Carry, Array]:
    """Takes steps span[0] to span[1] - 1, and says whether the member has converged.

    The bounds are arguments, so chunks of any length share one program and give the same bits.
    `any_lane` reduces a flag over the lanes on this device. With it the step index stays
    unmapped, and so does any work on the data that depends on nothing else.
    """
    is_solver = converged(template, lane, carry.state) is not None
    data = data.replace(fed=fed)

    def is_live(carry: Carry) -> Array:
        finite = jnp.isfinite(carry.totals.get("loss", 0.0))
        return ~jnp.asarray(converged(template, lane, carry.state)) & finite

    def goes_on(loop: tuple[Array, Carry]) -> Array:
        index, carry = loop
        return (index < span[1]) & (any_lane(is_live(carry)) if is_solver else True)

    def body(loop: tuple[Array, Carry]) -> tuple[Array, Carry]:
        index, old = loop
        state, logged = step(template, lane, old.state, data, index, spread)
        logged = jax.tree.map(lambda value: jnp.asarray(value, template.dtype), logged)
        first_loss = jnp.where(index == 0, logged.get("loss", 0), old.first_loss)
        new = Carry(state, jax.tree.map(jnp.add, old.totals, logged), old.steps + 1, first_loss)
        if is_solver:
            live = is_live(old)
            new = jax.tree.map(lambda a, b: jnp.where(live, a, b), new, old)
        return index + 1, new

    after_review = span[0] % template.budget(data).every == 0
    totals, steps = jax.tree.map(lambda a: jnp.where(after_review, 0, a), carry[1:3])
    carry = carry._replace(totals=totals, steps=steps)
    carry = jax.lax.while_loop(goes_on, body, (span[0], carry))[1]
    return carry, jnp.asarray(is_solver and converged(template, lane, carry.state))


def snapshot(template: Learner, lane: Lane, state: State, data: Split) -> Snapshot:
    learner = keys.replace(template, lane.traced)
    facts = {k: v for k, v in learner.facts(state, data).items() if not isinstance(v, int)}
    return jax.tree.map(jnp.asarray, Snapshot(learner.weights(state, data), facts))


def counts(template: Learner, lane: Lane, state: State, data: Split) -> dict[str, int]:
    """The facts that are Python integers, known from shapes alone and too large for int32."""
    facts = keys.replace(template, lane.traced).facts(state, data)
    return {name: value for name, value in facts.items() if isinstance(value, int)}


def measure(
    template: Learner, lane: Lane, weights: Weights, common: Weights, tile: Split
) -> Metrics:
    return keys.replace(template, lane.traced).measure(common | weights, tile.inputs(), tile.y)


def examine(
    template: Learner, rows: int, lane: Lane, weights: Weights, common: Weights, tiles: Split
) -> tuple[Metrics, Metrics]:
    """For each row, its own measures and a classifier's, taken that many `rows` at a time."""
    weights = common | weights

    def of_tile(tile: tuple[Array, Array]) -> tuple[Metrics, Metrics]:
        learner, (stored, y) = _remembering(keys.replace(template, lane.traced)), tile
        measured = learner.measure(weights, x := tiles.scale(stored), y)
        is_classifier = tiles.task == "classify" and learner.predicts_labels and "error" in measured
        outputs = learner.predict(weights, x) if is_classifier and not learner.data.unseen else {}
        return measured, classification.examine(outputs, y) if "prediction" in outputs else {}

    if tiles.size == rows:
        return of_tile((tiles.stored, tiles.y))
    shape = tiles.size // rows, rows
    stacked = jax.tree.map(lambda a: a.reshape(*shape, *a.shape[1:]), (tiles.stored, tiles.y))
    return jax.tree.map(lambda a: jax.lax.collapse(a, 0, 2), jax.lax.map(of_tile, stacked))


def predict(
    template: Learner, traced: dict[str, Any], weights: Weights, x: Array
) -> dict[str, Array]:
    return keys.replace(template, traced).predict(weights, x)


def _remembering(learner: Learner) -> Learner:
    """A copy for one trace, whose `costly` methods compute once for the same arrays.

    XLA would merge two plain computations, but not two with a loop or a barrier in them.
    """
    twin, known = copy.copy(learner), dict[Any, Any]()

    def once(name: str, *arrays: Any, **options: Any) -> Any:
        key = name, *map(id, (*arrays, *options.values())), *options
        if key not in known:
            # The arguments are kept, so that no others can get their ids.
            known[key] = getattr(type(twin), name)(twin, *arrays, **options), arrays, options
        return copy.copy(known[key][0])

    vars(twin).update({name: functools.partial(once, name) for name in learner.costly})
    return twin


def _keys(lane: Lane) -> list[Array]:
    return [jax.random.wrap_key_data(words, impl=randomness.GENERATOR) for words in lane.keys]
