"""A member's `predict` as a stored program, so that using it needs none of the code behind it."""

from collections.abc import Callable, Collection
from typing import Any

import jax
import numpy as np
from flax import serialization, traverse_util

from research.data import batches
from research.data.encoded import Encoded
from research.engine import files
from research.errors import InputError, unknown
from research.kernels import compiler, flax_layers

PLATFORMS = ("cpu", "cuda", "tpu")


def export(predict: Callable[..., Any], traced: Any, weights: Any, x: Any, is_plain: bool) -> bytes:
    """Serialises `predict(traced, weights, x)`, given shapes. It takes its weights by path."""
    flat = traverse_util.flatten_dict(serialization.to_state_dict(weights), keep_empty_nodes=True)
    shapes = {"/".join(path): leaf for path, leaf in flat.items() if hasattr(leaf, "dtype")}

    def predictor(traced: Any, arrays: dict[str, Any], x: Any) -> Any:
        filled = {path: arrays.get("/".join(path), leaf) for path, leaf in flat.items()}
        tree = serialization.from_state_dict(weights, traverse_util.unflatten_dict(filled))
        if is_plain:
            return predict(traced, tree, x)
        return flax_layers.on_any_platform(predict, traced, tree, x)

    with flax_layers.use("plain"):
        exported = jax.export.export(jax.jit(predictor), platforms=PLATFORMS)(traced, shapes, x)
    return bytes(exported.serialize())


def in_memory(x: np.ndarray | Encoded) -> np.ndarray:
    return x.read() if isinstance(x, Encoded) else x


class Predictor:
    def __init__(self, serialised: bytes):
        self._exported = jax.export.deserialize(bytearray(serialised))
        self.names = list(jax.tree.unflatten(self._exported.out_tree, self._exported.out_avals))
        self._call = jax.jit(self._pick, static_argnums=0, compiler_options=compiler.options())
        arguments, _ = jax.tree.unflatten(self._exported.in_tree, self._exported.in_avals)
        self._traced, _, self._x = arguments
        self.row_shape: tuple[int, ...] = self._x.shape[1:]

    def __call__(
        self,
        values: dict[str, Any],
        weights: Any,
        x: np.ndarray,
        scale: Callable[[np.ndarray], np.ndarray],
        names: Collection[str] | None,
    ) -> dict[str, np.ndarray]:
        """The outputs for any number of rows, given the member's values and weights."""
        traced = {key: np.array(float(values[key]), a.dtype) for key, a in self._traced.items()}
        names = tuple(names or (name for name in self.names if "/" not in name))
        for name in set(names) - set(self.names):
            raise unknown("output", name, self.names)
        tiles = []
        with jax.enable_x64(any(a.dtype.itemsize == 8 for a in self._exported.in_avals)):
            arrays = jax.device_put(files.flatten(weights))
            for rows in batches.tiles(len(x), self._x.shape[0]):
                outputs = self._call(names, traced, arrays, self._tile(x, rows, scale))
                tiles.append(jax.device_get(outputs))
        return jax.tree.map(lambda *parts: np.concatenate(parts)[: len(x)], *tiles)

    def _tile(self, x: Any, rows: np.ndarray, scale: Callable[[np.ndarray], np.ndarray]) -> Any:
        # Each row once, since the last tile repeats one, which may have to be decoded.
        tile = scale(in_memory(x[rows[0] : rows[-1] + 1]))
        with np.errstate(over="ignore"):
            tile = tile.astype(self._x.dtype)
        if not (finite := np.isfinite(tile).reshape(len(tile), -1).all(axis=1)).all():
            raise InputError(
                f"row {rows[finite.argmin()]} (from 0) has a value too large to compute with; "
                "correct it"
            )
        return tile[rows - rows[0]]

    def _pick(self, names: tuple[str, ...], *arguments: Any) -> dict[str, Any]:
        outputs = self._exported.call(*arguments)
        return {name: outputs[name] for name in names}

    def fit_shape(self, x: np.ndarray) -> np.ndarray:
        """Rows in the shape that training had. Flattened images are folded back."""
        shape = self.row_shape
        if x.shape[1:] not in (shape, (np.prod(shape),)):
            raise InputError(
                f"rows have shape {list(x.shape[1:])}, but training rows had {list(shape)}; "
                "give an array of such rows, and for a single row write [row]"
            )
        return x if x.shape[1:] == shape else x.reshape(len(x), *shape)
