"""Reductions in the forms that compile to the fewest kernels.

On a CPU, XLA compiles each plain reduction as three or four kernels, and a joint one as a single
kernel with its inputs fused in. In a solver that is much of the time spent compiling.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array


def jointly(sums: Sequence[Array] = (), maxima: Sequence[Array] = ()) -> Sequence[Array]:
    """The sum of each of `sums`, then the maximum of each of `maxima`: vectors of one length."""
    operands = [a.astype(jnp.int32) if a.dtype == bool else a for a in (*sums, *maxima)]
    operations = [jax.lax.add] * len(sums) + [jax.lax.max] * len(maxima)
    if alone := len(operands) == 1:
        # It would count as a plain reduction, so it is given cheap company.
        operands.append(jnp.arange(len(operands[0]), dtype=jnp.int32))
        operations.append(jax.lax.add)
    starts = [
        a.dtype.type(0 if operation is jax.lax.add else _least(a))
        for a, operation in zip(operands, operations, strict=True)
    ]
    results = jax.lax.reduce(
        operands,
        starts,
        lambda a, b: [f(x, y) for f, x, y in zip(operations, a, b, strict=True)],
        (0,),
    )
    return results[:1] if alone else results


def greatest(scores: Array, count: int) -> Array:
    """Where the greatest scores are. Unsigned indices spare each use a check for negative ones."""
    return jax.lax.top_k(scores.astype(jnp.float32), count)[1].astype(jnp.uint32)


def _least(array: Array) -> float:
    return -jnp.inf if array.dtype.kind == "f" else jnp.iinfo(array.dtype).min
