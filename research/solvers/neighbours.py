"""Exact nearest neighbours, in memory that does not grow with the number of rows.

Euclidean distances come from one matrix product, as ‖x‖² - 2 q·x. That loses digits, so it only
draws up a shortlist, which is then measured by differences. If rounding could have kept a true
neighbour off the shortlist, the whole search is done by differences.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from research import kernels
from research.solvers.products import product

Reader = Callable[[Array], Array]  # indices [...] -> those rows [..., features]

_SPARE = 6  # shortlisted beyond k
_BLOCK = 4096  # rows whose distances are held at once
_FEATURES, _ROWS = 16, 256  # compared in one pass of differences, which stays in the cache


def nearest(queries: Array, read: Reader, size: int, k: int, p: int) -> tuple[Array, Array]:
    """Minkowski distances [queries, k], rising, to the nearest of `size` rows, and their indices.

    Ties go to the first row.
    """

    def by_differences() -> tuple[Array, Array]:
        return _search(lambda rows: _powered_distances(queries, read(rows), p), size, k)

    if p == 1 or queries.shape[1] <= _FEATURES or size <= k + _SPARE:
        powers, indices = by_differences()
    else:
        found, is_sure = _by_product(queries, read, size, k)
        powers, indices = lax.cond(is_sure, lambda: found, by_differences)
    return (jnp.sqrt(powers) if p == 2 else powers), indices


def _by_product(
    queries: Array, read: Reader, size: int, k: int
) -> tuple[tuple[Array, Array], Array]:
    """Squared distances and indices, and whether they are certain to be the nearest."""
    centre = read(jnp.arange(0, size, -(-size // 256))).mean(axis=0)
    q = queries - centre

    def offsets(rows: Array) -> Array:
        x = read(rows) - centre
        return jnp.sum(x * x, axis=1)[:, None] + product(x, -2 * q.T)

    rough, shortlist = _search(offsets, size, k + _SPARE)
    shortlist = jnp.sort(shortlist, axis=1)
    exact = lax.map(
        lambda pair: jnp.sum((read(pair[1]) - pair[0]) ** 2, axis=1),
        (queries, shortlist),
        batch_size=math.gcd(
            len(q), 2 ** (kernels.block(2**18) // ((k + _SPARE) * q.shape[1])).bit_length()
        ),
    )
    found = _least(exact, shortlist, k)
    # A rival to the k-th neighbour is within its distance of the query, which bounds its norm.
    kth, norms = found[0][:, -1], jnp.sum(q * q, axis=1)
    scale = (2 * jnp.sqrt(norms) + jnp.sqrt(kth)) ** 2
    rounding = (4 + math.sqrt(q.shape[1])) * jnp.finfo(q.dtype).eps * scale
    return found, jnp.all(rough[:, -1] + norms > kth + rounding)


def _search(score: Callable[[Array], Array], size: int, k: int) -> tuple[Array, Array]:
    """The k least scores for each query, and their rows. `score` gives [rows, queries]."""
    blocks = -(-size // max(_BLOCK, k))
    block = -(-max(-(-size // blocks), k) // _ROWS) * _ROWS

    def least_of(start: Array) -> tuple[Array, Array]:
        rows = start + jnp.arange(block)
        scores = score(jnp.minimum(rows, size - 1))
        values, places = _least_in_columns(jnp.where(rows[:, None] < size, scores, jnp.inf), k)
        return values, start + places

    def merge(best: tuple[Array, Array], start: Array) -> tuple[tuple[Array, Array], None]:
        values, rows = (jnp.hstack(pair) for pair in zip(best, least_of(start), strict=True))
        return _least(values, rows, k), None

    values, rows = jax.eval_shape(least_of, jnp.int32(0))
    nothing = jnp.full_like(values, jnp.inf), jnp.zeros_like(rows)
    return lax.scan(merge, nothing, jnp.arange(0, size, block))[0]


def _least_in_columns(values: Array, k: int) -> tuple[Array, Array]:
    """The k least of each column, sought only in the k runs with the least minima."""
    size, count = values.shape
    run = math.gcd(2 ** int(math.log2(size / k) / 2), size)
    minima = values.reshape(-1, run, count).min(axis=1)
    chosen = jnp.sort(lax.top_k(-minima.T, k)[1], axis=1)
    candidates = (chosen[:, :, None] * run + jnp.arange(run)).reshape(count, -1)
    return _least(values[candidates, jnp.arange(count)[:, None]], candidates, k)


def _least(values: Array, names: Array, k: int) -> tuple[Array, Array]:
    """The k least of each row, rising, with their names. Of equals, the first."""
    negated, places = lax.top_k(-values, k)
    return -negated, jnp.take_along_axis(names, places, axis=1)


def _powered_distances(queries: Array, rows: Array, p: int) -> Array:
    """Σ |q - x|ᵖ, [rows, queries], with no array of all the differences."""
    width = min(rows.shape[1], _FEATURES)
    spare = [(0, 0), (0, -rows.shape[1] % width)]
    q = jnp.pad(queries, spare).T.reshape(-1, width, len(queries))
    block = math.gcd(len(rows), kernels.block(_ROWS))
    x = jnp.pad(rows, spare).reshape(-1, block, len(q), width)

    def add(total: Array, features: tuple[Array, Array]) -> tuple[Array, None]:
        terms = (jnp.abs(a - b[:, None]) ** p for a, b in zip(*features, strict=True))
        return sum(terms, total), None

    def from_rows(some: Array) -> Array:
        start = jnp.zeros((block, len(queries)), rows.dtype)
        return lax.scan(add, start, (q, some.transpose(1, 2, 0)))[0]

    return lax.map(from_rows, x).reshape(-1, len(queries))
