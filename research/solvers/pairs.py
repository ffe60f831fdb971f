"""Sums over the pairs of rows (i, j) in one query with y_i > y_j, a tile at a time.

Rows are sorted by query and then by falling relevance, so the pairs lie in a band above the
diagonal. Only the tiles that touch the band are visited, and no pair is ever stored.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from research import kernels
from research.losses import MarginLoss

TILE = 64


class Pairs(NamedTuple):
    """Row i is paired with the rows from first[i] up to end[i]. Both are [rows]."""

    first: Array
    end: Array

    @property
    def total(self) -> Array:
        return (self.end - self.first).sum(dtype=float)


def find(relevance: Array, queries: Array) -> tuple[Array, Pairs]:
    """The order in which to put the rows, and their pairs once they are in it."""
    order = jnp.lexsort((-relevance, queries))
    relevance, queries, rows = relevance[order], queries[order], len(order)

    def next_after(changes: Array) -> Array:
        starts = jnp.append(jnp.where(changes, jnp.arange(1, rows), rows), rows)
        return jax.lax.cummin(starts, reverse=True)

    new_query = queries[1:] != queries[:-1]
    new_grade = new_query | (relevance[1:] != relevance[:-1])
    return order, Pairs(next_after(new_grade), next_after(new_query))


def mean(pairs: Pairs, loss: MarginLoss, scores: Array) -> tuple[Array, Array]:
    """The mean of `loss` on s_i - s_j, and its gradient. The sorted rows' scores are [1, rows]."""
    side = min(kernels.block(TILE), scores.size)
    tiles, pairs = _tiled(scores[0], side), Pairs(*(_tiled(bound, side) for bound in pairs))
    paired = pairs.first < pairs.end
    begins = jnp.where(paired, pairs.first, scores.size).min(axis=1) // side
    ends = (jnp.where(paired, pairs.end, 0).max(axis=1) + side - 1) // side

    def row_of_tiles(i: Array, sums: tuple[Array, Array]) -> tuple[Array, Array]:
        def add_tile(j: Array, sums: tuple[Array, Array]) -> tuple[Array, Array]:
            others = j * side + jnp.arange(side)
            inside = (pairs.first[i, :, None] <= others) & (others < pairs.end[i, :, None])
            differences = tiles[i, :, None] - tiles[j]
            ones = jnp.ones_like(differences)
            found = jax.jvp(lambda d: loss(d, ones), (differences,), (ones,))
            values, slopes = (jnp.where(inside, part, 0) for part in found)
            gradient = sums[1].at[i].add(slopes.sum(axis=1)).at[j].add(-slopes.sum(axis=0))
            return sums[0] + values.sum(), gradient

        return jax.lax.fori_loop(begins[i], ends[i], add_tile, sums)

    zeros = jnp.zeros((), scores.dtype), jnp.zeros_like(tiles)
    value, gradient = jax.lax.fori_loop(0, len(tiles), row_of_tiles, zeros)
    count = jnp.maximum(pairs.total, 1)
    return value / count, gradient.reshape(1, -1)[:, : scores.size] / count


def _tiled(values: Array, side: int) -> Array:
    return jnp.pad(values, (0, -len(values) % side)).reshape(-1, side)
