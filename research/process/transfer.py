"""Moves arrays between hosts and devices, also where the devices belong to several processes."""

import contextlib
import functools
from collections.abc import Callable, Generator
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from research.data.images import stream
from research.data.images.encoded import Encoded


def put(tree: Any, sharding: NamedSharding) -> Any:
    """Every process has all of `tree`, and gives its own devices their parts."""
    if sharding.is_fully_addressable:
        return jax.device_put(tree, sharding)
    arrays = jax.device_get(tree)
    return jax.tree.map(
        lambda a: jax.make_array_from_callback(np.shape(a), sharding, np.asarray(a).__getitem__),
        arrays,
    )


def fetch(tree: Any) -> Any:
    """All of it, in NumPy, in every process. All must call it."""
    leaves, structure = jax.tree.flatten(tree)
    # An exchange costs milliseconds however small, so arrays that are split alike share one.
    alike: dict[Any, list[int]] = {}
    for index, a in enumerate(leaves):
        if isinstance(a, jax.Array) and not a.is_fully_addressable:
            alike.setdefault(a.sharding, []).append(index)
    for indices in alike.values():
        for index, whole in zip(indices, _gathered([leaves[i] for i in indices]), strict=True):
            leaves[index] = whole
    return jax.device_get(jax.tree.unflatten(structure, leaves))


def feed(
    stored: Any, sharding: NamedSharding, order: stream.Order, start: int, stop: int
) -> Generator[tuple[jax.Array, np.ndarray], None, None]:
    """For each i, `stored[rows]` on the devices, and `rows`, where `rows, crops = order(i)`.

    A process reads only the rows that its devices need, and each of those once: members that
    have the same seed have the same batches.
    """
    shape = order(start)[0].shape
    indices = sharding.addressable_devices_indices_map(shape)
    plans: dict[int, tuple[np.ndarray, np.ndarray]] = {}
    needed = np.zeros(shape, bool)
    for index in indices.values():
        needed[index] = True

    def own(i: int) -> tuple[np.ndarray, np.ndarray | None]:
        rows, crops = order(i)
        wanted = rows[needed][:, None] if crops is None else np.c_[rows[needed], crops[needed]]
        _, first, again = np.unique(wanted, axis=0, return_index=True, return_inverse=True)
        places = np.zeros(shape, int)
        places[needed] = again.ravel()
        plans[i] = rows, places
        return rows[needed][first], None if crops is None else crops[needed][first]

    if isinstance(stored, Encoded):
        reader = stream.batches(stored, own, start, stop)
    else:
        reader = (stored[own(i)[0]] for i in range(start, stop))
    with contextlib.closing(reader):
        for i, read in enumerate(reader, start):
            rows, places = plans.pop(i)
            parts = [jax.device_put(read[places[at]], device) for device, at in indices.items()]
            whole = (*shape, *read.shape[1:])
            yield jax.make_array_from_single_device_arrays(whole, sharding, parts), rows


def _gathered(arrays: list[Any]) -> list[np.ndarray]:
    """Arrays of one sharding, whole. They travel as one row of bytes for each device."""
    mesh, spec = arrays[0].sharding.mesh, arrays[0].sharding.spec
    grid = [mesh.shape[axis] if axis else 1 for axis in spec]
    blocks = [a.sharding.shard_shape(a.shape) for a in arrays]
    ends = np.cumsum([a.addressable_data(0).nbytes for a in arrays]).tolist()
    # Few different lengths, since each is compiled.
    length = max(ends[-1], min(8 ** -(-ends[-1].bit_length() // 3), 2**21))
    parts = []
    for shards in zip(*(a.addressable_shards for a in arrays), strict=True):
        own = [np.asarray(shard.data).ravel().view(np.uint8) for shard in shards]
        row = np.concatenate([*own, np.zeros(length - ends[-1], np.uint8)])
        parts.append(jax.device_put(row.reshape(*[1] * len(grid), -1), shards[0].device))
    rows = jax.make_array_from_single_device_arrays((*grid, length), arrays[0].sharding, parts)
    pieces = np.split(np.asarray(_gatherer(mesh)(rows).addressable_data(0)), ends, axis=-1)
    found = []
    for array, block, piece in zip(arrays, blocks, pieces, strict=False):
        whole = piece.copy().view(array.dtype).reshape(*grid, *block)
        # Each axis of the grid goes before the axis that it cuts.
        whole = np.moveaxis(whole, range(len(grid)), range(0, 2 * len(grid), 2))
        found.append(whole.reshape(array.shape))
    return found


@functools.cache
def _gatherer(mesh: Mesh) -> Callable[[jax.Array], jax.Array]:
    return jax.jit(lambda a: a, out_shardings=NamedSharding(mesh, PartitionSpec()))
