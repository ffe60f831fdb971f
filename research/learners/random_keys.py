"""Packs the random keys in a learner's state or weights, which NumPy and Orbax cannot hold."""

from typing import Any

import jax
from flax import struct


class PackedKey(struct.PyTreeNode):
    """A typed key as its plain words."""

    words: Any
    generator: Any = struct.field(pytree_node=False)


def pack(tree: Any) -> Any:
    def packed(leaf: Any) -> Any:
        if not jax.dtypes.issubdtype(getattr(leaf, "dtype", int), jax.dtypes.prng_key):
            return leaf
        return PackedKey(jax.random.key_data(leaf), jax.random.key_impl(leaf))

    return jax.tree.map(packed, tree)


def unpack(tree: Any) -> Any:
    def unpacked(node: Any) -> Any:
        return jax.random.wrap_key_data(node.words, impl=node.generator) if _is_key(node) else node

    return jax.tree.map(unpacked, tree, is_leaf=_is_key)


def _is_key(node: Any) -> bool:
    return isinstance(node, PackedKey)
