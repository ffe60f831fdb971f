"""Trees of arrays as Orbax folders, and the hashes that they are checked by."""

import contextlib
import hashlib
import pathlib
import tempfile
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from etils import epath
from flax import serialization, traverse_util

from research.errors import Damaged
from research.process import hosts
from research.store import buckets, files

Arrays = dict[str, np.ndarray]

_EMPTY = "empty:"


def flatten(tree: Any) -> Arrays:
    """Arrays by their paths, sorted, on the host."""
    flat = traverse_util.flatten_dict(serialization.to_state_dict(tree), sep="/")
    return {name: np.asarray(flat[name]) for name in sorted(flat) if flat[name] is not None}


def unflatten(flat: Mapping[str, Any]) -> dict[str, Any]:
    """As nested dicts. `arrange` and `like` bring back other containers."""
    return traverse_util.unflatten_dict(flat, sep="/")


def like(tree: Any, flat: Mapping[str, Any]) -> Any:
    """That very kind of tree, with these arrays for its leaves."""
    paths = traverse_util.flatten_dict(serialization.to_state_dict(tree), keep_empty_nodes=True)
    filled = {path: flat.get("/".join(path), leaf) for path, leaf in paths.items()}
    return serialization.from_state_dict(tree, traverse_util.unflatten_dict(filled))


def layout(tree: Any) -> Any:
    """Its containers, as JSON. Lists and tuples stay what they are, and any other is a dict."""
    if type(tree) in (list, tuple):
        return {type(tree).__name__: list(map(layout, tree))}
    if hasattr(tree, "dtype") or tree is None:
        return None if tree is None else "array"
    children = tree._asdict() if hasattr(tree, "_asdict") else tree
    children = children if isinstance(children, Mapping) else serialization.to_state_dict(tree)
    return {"dict": {str(name): layout(child) for name, child in children.items()}}


def arrange(containers: Any, flat: Mapping[str, Any], *path: str) -> Any:
    """The arrays below that path, in the containers that `layout` noted."""
    if not isinstance(containers, dict):
        return containers and flat["/".join(path)]
    ((kind, children),) = containers.items()
    if kind == "dict":
        return {name: arrange(child, flat, *path, name) for name, child in children.items()}
    items = [arrange(child, flat, *path, str(index)) for index, child in enumerate(children)]
    return items if kind == "list" else tuple(items)


def sha256(arrays: Mapping[str, np.ndarray], seed: str = "") -> str:
    """A hash of the arrays' names, types, shapes and bytes."""
    digest = hashlib.sha256(seed.encode())
    for name, array in arrays.items():
        digest.update(f"{name}:{array.dtype}{array.shape}".encode())
        digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def checksum(path: epath.Path) -> str:
    """A hash of a folder's files as they lie on disk. A bucket checks its own, and gets none."""
    digest = hashlib.sha256()
    with files.reading(path):
        if not exists(path):
            raise FileNotFoundError
        for file in [] if buckets.is_bucket(path) else sorted(pathlib.Path(path).rglob("*")):
            if file.is_file():
                with file.open("rb") as content:
                    digest.update(hashlib.file_digest(content, "sha256").digest())
    return digest.hexdigest()


def exists(path: epath.Path) -> bool:
    return (path / buckets.MARKER if buckets.is_bucket(path) else path).exists()


@hosts.leading
def write(path: epath.Path, flat: Arrays) -> None:
    files.discard(path)
    if buckets.is_bucket(path):
        with tempfile.TemporaryDirectory() as scratch:
            write(epath.Path(scratch, "arrays"), flat)
            buckets.upload(pathlib.Path(scratch, "arrays"), path)
        return
    # Orbax refuses empty trees and arrays, so an array with no entries is stored as its shape.
    tree = {"format": np.ones(1, np.int32)}
    tree |= {f"array:{name}": a for name, a in flat.items() if a.size}
    tree |= {
        f"{_EMPTY}{a.dtype}:{name}": np.array(a.shape) for name, a in flat.items() if not a.size
    }
    with files.writing(path) as partial:
        _checkpointer().save(partial, tree)


def read(path: epath.Path) -> Arrays:
    """Raises `Damaged` if its files can be read but make no sense, and else `StorageError`."""
    if not buckets.is_bucket(path):
        return _read_local(path, path)
    with files.reading(path), tempfile.TemporaryDirectory() as scratch:
        buckets.download(path, pathlib.Path(scratch))
        return _read_local(epath.Path(scratch), path)


def _read_local(path: epath.Path, name: epath.Path) -> Arrays:
    # Orbax raises the same errors for damage as for a disk's passing trouble. So after one, the
    # files are read plainly, which fails if the trouble lasts, and then Orbax tries once more.
    with contextlib.suppress(Exception):
        return _restore(path)
    checksum(path)
    with files.reading(name):
        try:
            return _restore(path)
        except (FileNotFoundError, ValueError, LookupError, TypeError, AssertionError) as error:
            raise Damaged(name) from error


def _restore(path: epath.Path) -> Arrays:
    flat = {}
    for name, array in _checkpointer().restore(path).items():
        if name.startswith(_EMPTY):
            _, dtype, name = name.split(":", 2)
            flat[name] = np.zeros(array, jax.numpy.dtype(dtype))
        elif name != "format":
            flat[name.removeprefix("array:")] = np.array(array)
    return dict(sorted(flat.items()))


def _checkpointer() -> Any:
    import orbax.checkpoint as ocp  # slow to import, and a finished study needs none of it

    # Whole arrays on the host, so each process reads or writes by itself.
    me = jax.process_index() if hosts.count() > 1 else 0
    alone = ocp.options.MultiprocessingOptions(primary_host=me, active_processes={me})
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)
