"""Many classes as one two-class SVM for each pair, and the vote among them.

Pairs (a, b) with a < b are in sorted order, and b is the positive class. A row belongs only to the
pairs of its own class, so tables are [rows, classes]: column c is for the pair with class c.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from research import kernels
from research.kernels import gram
from research.kernels.reductions import jointly
from research.solvers import lanes, smo
from research.solvers.products import product
from research.solvers.svm_kernels import Kernel, Points


class Settings(NamedTuple):
    C: Array  # [classes]
    gamma: Array
    tolerance: Array


class Machines(NamedTuple):
    """Every pair's `smo.Solution` and `smo.Report`. All but the two tables are [pairs]."""

    beta: Array
    residual: Array
    iterations: Array
    status: Array
    report: smo.Report


@dataclasses.dataclass(frozen=True)
class Pairs:
    """The pairs of classes, from the rows in each class. An empty class is in no pair."""

    counts: tuple[int, ...]

    @functools.cached_property
    def classes(self) -> np.ndarray:
        """The two classes of each pair: [pairs, 2]."""
        present = np.flatnonzero(self.counts).astype(np.int32)
        return present[np.stack(np.triu_indices(len(present), 1), axis=1)]

    def __len__(self) -> int:
        return len(self.classes)

    @property
    def largest(self) -> int:
        return sum(sorted(self.counts)[-2:])

    @property
    def size(self) -> int:
        """The number of rows that every pair is padded to."""
        return gram.padded(self.largest)

    def signs(self, labels: Array) -> Array:
        """Each row's y in each of its pairs, and 0 where there is no such pair."""
        signs = jnp.sign(labels[:, None] - jnp.arange(len(self.counts)))
        return jnp.where(np.array(self.counts) > 0, signs, 0.0)

    def rows(self, pair: Array, by_class: Array) -> tuple[Array, Array]:
        """A pair's row numbers and its y, both [size]. Padding has y = 0."""
        counts, at = jnp.array(self.counts), jnp.arange(self.size)
        starts = jnp.asarray(np.cumsum((0, *self.counts)))
        a, b = jnp.asarray(self.classes)[pair]
        y = jnp.where(at < counts[a], -1.0, jnp.where(at < counts[a] + counts[b], 1.0, 0.0))
        at = jnp.where(y > 0, starts[b] + at - counts[a], starts[a] + at * (y < 0))
        return by_class[at].astype(jnp.uint32), y


def untrained(pairs: Pairs, labels: Array) -> Machines:
    signs, zeros = pairs.signs(labels), jnp.zeros(len(pairs))
    status = jnp.full(len(pairs), smo.RUNNING, jnp.int32)
    report = smo.Report(*[zeros] * len(smo.Report._fields))
    return Machines(jnp.zeros_like(signs), signs, zeros.astype(int), status, report)


def train(
    kernel: Kernel,
    pairs: Pairs,
    points: Callable[[Array], Points],
    by_class: Array,
    span: tuple[Array, Array],
    max_iterations: Array,
    settings: Settings,
    machines: Machines,
) -> Machines:
    """Goes on with the unfinished pairs in `span`, and perhaps others, for several members.

    Args:
        points: gives the training rows at some row numbers.
        by_class: all row numbers, sorted by class.
        settings, machines: with a leading axis of members.
    """

    def solve(state: Machines, pair: Array, member: Array, x: Points, matrix: gram.Gram) -> Any:
        (numbers, y), (a, b) = pairs.rows(pair, by_class), jnp.asarray(pairs.classes)[pair]
        C, tolerance = settings.C[member], settings.tolerance[member]
        problem = smo.Problem(x, y, jnp.where(y == 0, 0, jnp.where(y > 0, C[b], C[a])), tolerance)
        # Padding lies past the end of the tables, where it is neither read nor written.
        own = jnp.where(y == 0, len(by_class) + jnp.arange(len(y)), numbers)
        cells = own, jnp.where(y > 0, a, b)
        start = _read(state, member, pair, cells)
        found, matrix = smo.solve(kernel, problem, start, matrix, max_iterations)
        return (cells, found, smo.report(problem, found)), matrix

    problems = gram.Problems(
        kernel,
        sets=len(pairs),
        size=pairs.size,
        at_once=smo.working_set_size(pairs.size),
        gammas=settings.gamma,
        points=lambda pair: points(pairs.rows(pair, by_class)[0]),
        solve=solve,
        store=_write,
    )
    numbers = jnp.arange(len(pairs))
    wanted = (
        (machines.status == smo.RUNNING).any(axis=0) & (span[0] <= numbers) & (numbers < span[1])
    )
    first, last = jointly(maxima=[jnp.where(wanted, n, -len(pairs)) for n in (-numbers, numbers)])
    return gram.solve_each(problems, -first, last, machines)


def scores(
    pairs: Pairs, kernel_rows: Callable[[Array], Array], labels: Array, beta: Array
) -> Array:
    """Σ_i β_i k(x_i, x) for each query and pair, from the support vectors alone.

    Args:
        kernel_rows: gives k(x_i, x) as [rows, queries], for some training row numbers.
    """
    classes, block = len(pairs.counts), min(kernels.block(gram.BLOCK), max(pairs.counts))
    groups = jnp.where(lanes.in_any((beta != 0).any(axis=1)), labels, classes)
    support = jnp.argsort(groups, stable=True)
    ends = jnp.searchsorted(groups[support], jnp.arange(classes + 1), method="compare_all")
    queries = jax.eval_shape(kernel_rows, support[:1]).shape[1]

    def one_class(start: Array, stop: Array) -> Array:
        def add(index: Array, total: Array) -> Array:
            at = start + index * block + jnp.arange(block)
            rows = support[jnp.minimum(at, stop - 1)]
            weights = jnp.where((at < stop)[:, None], beta[rows], 0)
            return total + product(weights.T, kernel_rows(rows))

        return jax.lax.fori_loop(0, -((start - stop) // block), add, jnp.zeros((classes, queries)))

    sums = jax.lax.map(lambda span: one_class(*span), (ends[:-1], ends[1:]))
    a, b = pairs.classes.T
    return (sums[a, b] + sums[b, a]).T


def vote(pairs: Pairs, scores: Array) -> Array:
    """Each query's class. As in LIBSVM, 0 votes for the later; ties go to the earliest."""
    a, b = pairs.classes.T
    winners = jnp.where(scores >= 0, b, a)
    votes = jax.vmap(functools.partial(jnp.bincount, length=len(pairs.counts)))(winners)
    return votes.argmax(axis=1)


def in_doubt(pairs: Pairs, labels: Array, machines: Machines) -> Array:
    """Which training rows may be misclassified. One that wins all its own pairs cannot be."""
    (a, b), bias = pairs.classes.T, machines.report.bias
    table = jnp.zeros((len(pairs.counts),) * 2).at[a, b].set(bias, unique_indices=True)
    slack = pairs.signs(labels) * (machines.residual - (table + table.T)[labels])
    return (slack > 0.9).any(axis=1) | (machines.status == smo.UNRESOLVED).any()


def _read(machines: Machines, member: Array, pair: Array, cells: Any) -> smo.Solution:
    beta, residual = (t.at[member, *cells].get(mode="fill", fill_value=0) for t in machines[:2])
    return smo.Solution(
        beta, residual, machines.iterations[member, pair], machines.status[member, pair]
    )


def _write(machines: Machines, pair: Array, member: Array, solved: Any) -> Machines:
    cells, new, report = solved
    places = member[..., None], *cells
    tables = jax.tree.map(
        lambda old, new: old.at[places].set(new, mode="drop", unique_indices=True),
        machines[:2],
        new[:2],
    )
    scalars = jax.tree.map(
        lambda old, new: old.at[member, pair].set(new, unique_indices=True),
        machines[2:],
        (*new[2:], report),
    )
    return Machines(*tables, *scalars)
