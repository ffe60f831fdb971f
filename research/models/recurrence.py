"""Unrolls a recurrent cell through time, with backpropagation through time written out.

Autodiff would add a small product to the kernels' gradients at every step, and save every
intermediate of the cell. Here only states and gates are saved, and those gradients are one large
product after the backward scan. Derivatives are reverse-mode only.
"""

import functools
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from research.models import shards

State = tuple[Array, ...]
Squash = Literal["sigmoid", "tanh", "identity"]


class Cell(NamedTuple):
    """`update(state, gates)` is the next state, whose first array is the output h.

    Each of the gates is a [batch, units] block of W x + b + U h, after its function in `squashes`.
    The first `unfed` blocks have no W x, and the last `open_loop` have no U h.
    """

    update: Callable[[State, list[Array]], State]
    squashes: tuple[Squash, ...]
    states: int = 1
    unfed: int = 0
    open_loop: int = 0


# Each function's derivative, given its value.
_SLOPES: dict[Squash, Callable[[Array], Any]] = {
    "sigmoid": lambda y: y * (1 - y),
    "tanh": lambda y: 1 - y * y,
    "identity": lambda y: 1,
}


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def unroll(cell: Cell, x: Array, w: Array, u: Array, live: Array | None) -> tuple[Array, Array]:
    """From a state of zeros: the last output [batch, units], and all [time, batch, units].

    Args:
        x: [time, batch, features]. A feature of ones gives the bias.
        w: [features, blocks × units].
        u: [units, (blocks - open_loop) × units].
        live: [time, batch, 1]. Where it is false, the state passes through unchanged.
    """
    return _forward(cell, x, w, u, live)[0]


def _forward(cell: Cell, x: Array, w: Array, u: Array, live: Array | None) -> Any:
    def step(state: State, drive: Array, live: Array | None) -> Any:
        looped = drive[:, : u.shape[1]] + state[0] @ u
        gates = _squash(cell, lax.dynamic_update_slice(drive, looped, (0, 0)))
        return _advance(cell, live, state, jnp.hsplit(gates, len(cell.squashes))), gates, state

    zeros = (jnp.zeros((x.shape[1], len(u)), w.dtype),) * cell.states
    last, tape, before = _overwrite(step, zeros, x @ w, live)
    outputs = jnp.concatenate([before[0][1:], last[0][None]])
    return (last[0], outputs), (x, w, u, live, before, tape)


def _backward(cell: Cell, saved: Any, cotangents: tuple[Array, Array]) -> Any:
    (x, w, u, live, before, tape), (dlast, doutputs) = saved, cotangents
    looped, transposed = u.shape[1], u.T

    def step(dstate: State, row: Array, inputs: Any) -> Any:
        (live, state, doutput), gates = inputs, jnp.hsplit(row, len(cell.squashes))
        pull_back = jax.vjp(functools.partial(_advance, cell, live), state, gates)[1]
        (dh, *rest), dgates = pull_back((dstate[0] + doutput, *dstate[1:]))
        blocks = zip(cell.squashes, gates, dgates, strict=True)
        da = jnp.hstack([dgate * _SLOPES[squash](gate) for squash, gate, dgate in blocks])
        return (dh + da[:, :looped] @ transposed, *rest), da, None

    dstate = (dlast, *(jnp.zeros_like(dlast),) * (cell.states - 1))
    da = _overwrite(step, dstate, tape, (live, before, doutputs), reverse=True)[1]
    both = shards.summed(_over_time, None, jnp.dstack([x, before[0]]), da, axis=1)
    return da @ w.T, both[: len(w)], both[len(w) :, :looped], None


def _over_time(_: None, inputs: Array, da: Array) -> Array:
    # The barrier keeps the transpose out of the product, where it would pick a slower kernel.
    return lax.optimization_barrier(lax.collapse(inputs, 0, 2).T) @ lax.collapse(da, 0, 2)


unroll.defvjp(_forward, _backward)


def _overwrite(step: Any, carry: Any, tape: Array, inputs: Any, reverse: bool = False) -> Any:
    """A scan of `carry, tape[t], outputs[t] = step(carry, tape[t], inputs[t])`.

    One tape holds W x, then the gates, then their gradient, since filling fresh memory costs a CPU
    as much as the cell does. Each row is read a step ahead, or XLA would copy the whole tape.
    """

    def body(loop: Any, item: Any) -> Any:
        (carry, row, tape), (t, inputs) = loop, item
        carry, row, outputs = step(carry, row, inputs)
        tape = lax.dynamic_update_index_in_dim(tape, row, t, 0)
        following = jnp.clip(t - 1 if reverse else t + 1, 0, len(tape) - 1)
        return (carry, lax.dynamic_index_in_dim(tape, following, keepdims=False), tape), outputs

    start, times = (carry, tape[-1 if reverse else 0], tape), jnp.arange(len(tape), dtype="uint32")
    (carry, _, tape), outputs = lax.scan(body, start, (times, inputs), reverse=reverse)
    return carry, tape, outputs


def _squash(cell: Cell, a: Array) -> Array:
    """All blocks in one pass, by σ(a) = (1 + tanh(a / 2)) / 2. Block by block is ten times slower
    on a CPU, where XLA does not vectorise it."""
    kinds = np.repeat(cell.squashes, a.shape[1] // len(cell.squashes))
    scale = np.where(kinds == "sigmoid", 0.5, 1).astype(a.dtype)
    squashed = jnp.tanh(a * scale) * scale + (1 - scale)
    return jnp.where(kinds == "identity", a, squashed) if "identity" in cell.squashes else squashed


def _advance(cell: Cell, live: Array | None, state: State, gates: list[Array]) -> State:
    new = cell.update(state, gates)
    return new if live is None else jax.tree.map(functools.partial(jnp.where, live), new, state)
