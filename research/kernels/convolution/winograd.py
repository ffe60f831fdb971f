"""A convolution three rows high in half the multiplications: F(4, 3) of Lavin and Gray (2016).

Four output rows are Aᵀ [(G kernel) ⋆ (Bᵀ x)]: six convolutions one row high, in place of twelve.
Only rows are mixed, since they are contiguous; mixing columns too costs XLA more than it saves.
"""

import functools
from collections.abc import Callable, Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_BT = [
    [4, 0, -5, 0, 1, 0],
    [0, -4, -4, 1, 1, 0],
    [0, 4, -4, -1, 1, 0],
    [0, -2, -1, 2, 1, 0],
    [0, 2, -1, -2, 1, 0],
    [0, 4, 0, -5, 0, 1],
]
_G = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_AT = [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]


def convolve(along_rows: Callable[[Array, Array], Array], x: Array, kernel: Array) -> Array:
    """x [batch, H, W, in], with a row of zeros above and below, and kernel [3, k, in, out].

    `along_rows` convolves with a kernel that is one row high.
    """
    batch, height, width, _ = x.shape
    tiles = -(-height // 4)
    padded = jnp.pad(x.reshape(batch, height, -1), [(0, 0), (1, 4 * tiles + 3 - height), (0, 0)])
    padded = lax.optimization_barrier(padded).reshape(batch, tiles + 1, 4, -1)
    inputs = _mix(_BT, [padded[:, i // 4 : i // 4 + tiles, i % 4] for i in range(6)])
    kernels = jnp.tensordot(_G.astype(kernel.dtype), kernel, 1)
    products = [
        along_rows(lax.optimization_barrier(rows).reshape(batch, tiles, width, -1), own[None])
        for rows, own in zip(inputs, kernels, strict=True)
    ]
    y = jnp.stack(_mix(_AT, [each.reshape(batch, tiles, -1) for each in products]), axis=2)
    return y.reshape(batch, 4 * tiles, *products[0].shape[2:])[:, :height]


def _mix(matrix: Sequence[Sequence[int]], rows: Sequence[Array]) -> list[Array]:
    terms = ([c * row for c, row in zip(line, rows, strict=True) if c] for line in matrix)
    return [functools.reduce(jnp.add, some) for some in terms]
