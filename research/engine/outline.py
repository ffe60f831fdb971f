"""Traces one member without running it: its code's hash, its shapes and its size.

The hash is of the lowered program in one canonical form: one lane, one CPU device, plain layers,
a fixed name. So it sees an edit to a loss or a model, wherever that is, and it ignores comments,
the plan and the hardware.
"""

import ast
import contextlib
import dataclasses
import hashlib
import inspect
import textwrap
from typing import Any

import jax
import numpy as np

from research import kernels
from research.data.split import Fed, Split
from research.engine import costs, member
from research.engine.member import Lane
from research.learners.base import Learner
from research.learners.training import Train


@dataclasses.dataclass(frozen=True)
class Outline:
    """What the engine needs to know of a group before compiling it.

    Attributes:
        logged: the names of the metrics that a step logs.
        is_solver: it has a tolerance, and so can fail to converge.
        weights: the shapes of a member's own.
        features: the shape of one row's features, if it gives a later stage any.
        counts: the facts that follow from shapes alone, such as `parameters`.
        state_bytes: of one member's state.
        step_bytes: of all that one step computes, which bounds its memory from above.
        batch_rows: that a step works on at once; 0 if it draws no batches that devices can share.
    """

    code: str
    logged: tuple[str, ...]
    is_solver: bool
    weights: Any
    features: tuple[int, ...] | None
    counts: dict[str, int]
    state_bytes: int
    step_bytes: int
    batch_rows: int


def abstract(tree: Any) -> Any:
    return jax.tree.map(lambda a: jax.ShapeDtypeStruct(np.shape(a), a.dtype), tree)


def tile_of(data: Split, rows: int) -> Split:
    """The shapes of a tile of that many rows, as `measure` gets it."""
    stored, y = (jax.ShapeDtypeStruct((rows, *a.shape[1:]), a.dtype) for a in (data.stored, data.y))
    return dataclasses.replace(
        abstract(data), stored=stored, y=y, queries=None, shared=None, given=None
    )


def fed_of(template: Learner, data: Split) -> Fed | None:
    """The shapes of what one lane gets from the host at each step, if anything."""
    if not (data.is_streamed and (train := _train(template))):
        return None
    rows = train.rows(data)
    stored = jax.ShapeDtypeStruct((rows, *data.shape), data.stored.dtype)
    return Fed(stored, jax.ShapeDtypeStruct((rows,), np.int32))


def outline(template: Learner, lane: Lane, data: Split) -> Outline:
    counts: dict[str, int] = {}

    def one_step(lane: Lane, state: Any, data: Split, index: jax.Array) -> Any:
        return member.step(template, lane, state, data, index)

    def canonical(lane: Lane, data: Split, index: jax.Array, tile: Split) -> dict[str, Any]:
        data, common = member.prepare(template, data)
        first = member.start(template, (), lane, data).state
        streaming = {}
        if fed_of(template, data):  # with any rows in the place of those that the host sends
            rows, streaming["crops"] = member.order(template, data, lane, index)
            data = data.replace(fed=Fed(tile.stored[rows % tile.size], rows))
        state, logged = jax.jit(one_step)(lane, first, data, index)
        snapshot = member.snapshot(template, lane, state, data)
        counts.update(member.counts(template, lane, state, data))
        return streaming | {
            "state": state,
            "logged": logged,
            "converged": member.converged(template, lane, state),
            "snapshot": snapshot,
            "measure": member.measure(template, lane, snapshot.weights, common, tile),
            "predict": member.predict(
                template, lane.traced, common | snapshot.weights, tile.inputs()
            ),
        }

    index = jax.ShapeDtypeStruct((), np.int32)
    with member.precision(template), kernels.use("plain"):
        traced = jax.jit(canonical).trace(
            abstract(lane), data, index, tile_of(data, template.tile(data))
        )
        code = program_hash(traced, template.budget(data)[:4], counts, _source(template.summarise))
    step = next(eqn for eqn in traced.jaxpr.eqns if eqn.params.get("name") == one_step.__name__)
    features = traced.out_info["predict"].get("features")
    return Outline(
        code,
        logged=tuple(traced.out_info["logged"]),
        is_solver=traced.out_info["converged"] is not None,
        features=None if features is None else features.shape[1:],
        weights=abstract(traced.out_info["snapshot"].weights),
        counts=counts,
        state_bytes=costs.size(traced.out_info["state"]),
        step_bytes=costs.written(step),
        batch_rows=train.rows(data) // train.accumulate if (train := _train(template)) else 0,
    )


def program_hash(traced: Any, *extras: Any) -> str:
    """Of a traced function as lowered for a CPU, with the arrays that it closes over."""
    digest = hashlib.sha256(repr(extras).encode())
    digest.update(traced.lower(lowering_platforms=("cpu",)).as_text().encode())
    for constant in traced.jaxpr.consts:
        if not jax.dtypes.issubdtype(constant.dtype, jax.dtypes.prng_key):
            digest.update(np.asarray(constant).tobytes())
    return digest.hexdigest()


def _train(template: Learner) -> Train | None:
    train = getattr(template, "train", None)
    return train if template.draws_batches and isinstance(train, Train) else None


def _source(method: Any) -> str:
    """`summarise` runs in NumPy, so it counts by its statements, without comments or docstring."""
    with contextlib.suppress(OSError, TypeError):
        function: Any = ast.parse(textwrap.dedent(inspect.getsource(method))).body[0]
        return ast.unparse(function.body[bool(ast.get_docstring(function)) :])
    return ""
