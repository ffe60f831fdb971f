"""For layers that slice or reshape the batch, which XLA could not then split over devices."""

from collections.abc import Callable
from typing import Any

import jax
from jax.sharding import PartitionSpec

AXIS = "data"  # of the mesh, along which a batch is split


def summed(f: Callable[..., Any], weights: Any, *batch: jax.Array, axis: int = 0) -> Any:
    """`f(weights, *batch)`, a sum over the rows along `axis`. Each device adds up its own."""
    if not _is_split(batch[0].shape[axis]):
        return f(weights, *batch)
    rows = PartitionSpec(*[None] * axis, AXIS)
    return _on_each(lambda *own: jax.lax.psum(f(*own), AXIS), rows, PartitionSpec(), weights, batch)


def by_rows(f: Callable[..., Any], weights: Any, *batch: jax.Array) -> Any:
    """`f(weights, *batch)`, which has a row for each of the batch. Each device does its own."""
    if not _is_split(len(batch[0])):
        return f(weights, *batch)
    return _on_each(f, PartitionSpec(AXIS), PartitionSpec(AXIS), weights, batch)


def _is_split(rows: int) -> bool:
    mesh = jax.sharding.get_abstract_mesh()
    return AXIS in mesh.auto_axes and rows % mesh.shape[AXIS] == 0


def _on_each(
    f: Any, rows: PartitionSpec, result: PartitionSpec, weights: Any, batch: tuple[jax.Array, ...]
) -> Any:
    specs = (PartitionSpec(), *[rows] * len(batch))
    mapped = jax.shard_map(f, in_specs=specs, out_specs=result, axis_names={AXIS}, check_vma=False)
    return mapped(weights, *batch)
