"""Unrolls a recurrent cell through time.

In the plain form, autodiff adds a small product to the kernels' gradients at every step, and saves
every intermediate of the cell. The other forms write out backpropagation through time: only states
and gates are saved, and those gradients are one large product after the backward scan. Their
derivatives are reverse-mode only.
"""

import functools
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from research.kernels import forms, shards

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


_SQUASHES: dict[Squash, Callable[[Array], Array]] = {
    "sigmoid": jax.nn.sigmoid,
    "tanh": jnp.tanh,
    "identity": lambda a: a,
}
# Each function's derivative, given its value.
_SLOPES: dict[Squash, Callable[[Array], Any]] = {
    "sigmoid": lambda y: y * (1 - y),
    "tanh": lambda y: 1 - y * y,
    "identity": lambda y: 1,
}


def unroll(cell: Cell, x: Array, w: Array, u: Array, live: Array | None) -> tuple[Array, Array]:
    """From a state of zeros: the last output [batch, units], and all [time, batch, units].

    Products are in the operands' type. States and gates are in float32 at least.

    Args:
        x: [time, batch, features]. A feature of ones gives the bias.
        w: [features, blocks × units].
        u: [units, (blocks - open_loop) × units].
        live: [time, batch, 1]. Where it is false, the state passes through unchanged.
    """
    return (_plain if forms.current() == "plain" else _with_tape)(cell, x, w, u, live)


def _plain(cell: Cell, x: Array, w: Array, u: Array, live: Array | None) -> tuple[Array, Array]:
    def step(state: State, inputs: Any) -> tuple[State, Array]:
        drive, live = inputs
        sums = _add_leading(drive, _product(state[0], u))
        blocks = zip(cell.squashes, jnp.hsplit(sums, len(cell.squashes)), strict=True)
        state = _advance(cell, live, state, [_SQUASHES[name](a) for name, a in blocks])
        return state, state[0]

    drives = _product(x, w)
    zeros = (jnp.zeros((x.shape[1], len(u)), drives.dtype),) * cell.states
    last, outputs = lax.scan(step, zeros, (drives, live))
    return last[0], outputs


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _with_tape(cell: Cell, x: Array, w: Array, u: Array, live: Array | None) -> tuple[Array, Array]:
    return _forward(cell, x, w, u, live)[0]


def _forward(cell: Cell, x: Array, w: Array, u: Array, live: Array | None) -> Any:
    def step(state: State, drive: Array, live: Array | None) -> Any:
        gates = _squash(cell, _add_leading(drive, _product(state[0], u)))
        return _advance(cell, live, state, jnp.hsplit(gates, len(cell.squashes))), gates, state

    drives = _product(x, w)
    zeros = (jnp.zeros((x.shape[1], len(u)), drives.dtype),) * cell.states
    last, tape, before = _overwrite(step, zeros, drives, live)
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
        return (dh + _product(da[:, :looped], transposed), *rest), da, None

    dstate = (dlast, *(jnp.zeros_like(dlast),) * (cell.states - 1))
    da = _overwrite(step, dstate, tape, (live, before, doutputs), reverse=True)[1].astype(w.dtype)
    inputs = jnp.dstack([x, before[0].astype(x.dtype)])
    both = shards.summed(_over_time, None, inputs, da, axis=1)
    return da @ w.T, both[: len(w)], both[len(w) :, :looped], None


def _over_time(_: None, inputs: Array, da: Array) -> Array:
    # The barrier keeps the transpose out of the product, where it would pick a slower kernel.
    return lax.optimization_barrier(lax.collapse(inputs, 0, 2).T) @ lax.collapse(da, 0, 2)


_with_tape.defvjp(_forward, _backward)


def _product(a: Array, weights: Array) -> Array:
    wide = jnp.promote_types(weights.dtype, jnp.float32)
    return jnp.matmul(a.astype(weights.dtype), weights, preferred_element_type=wide)


def _add_leading(drive: Array, looped: Array) -> Array:
    """The sum, where `looped` may lack the last columns."""
    if forms.current() == "cpu":
        return lax.dynamic_update_slice(drive, drive[:, : looped.shape[1]] + looped, (0, 0))
    return drive + jnp.pad(looped, [(0, 0), (0, drive.shape[1] - looped.shape[1])])


def _overwrite(step: Any, carry: Any, tape: Array, inputs: Any, reverse: bool = False) -> Any:
    """A scan of `carry, tape[t], outputs[t] = step(carry, tape[t], inputs[t])`.

    On a CPU one tape holds W x, then the gates, then their gradient, since filling fresh memory
    costs as much as the cell does. Each row is read a step ahead, or XLA would copy the whole tape.
    A GPU fills a new one, since `vmap` makes a scatter of writing in place.
    """
    if forms.current() != "cpu":

        def fill(carry: Any, item: Any) -> Any:
            carry, *written = step(carry, *item)
            return carry, written

        carry, written = lax.scan(fill, carry, (tape, inputs), reverse=reverse)
        return carry, *written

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
