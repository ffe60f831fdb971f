"""Newton steps on the multipliers of an SVM that lie strictly between their bounds.

SMO zigzags for millions of iterations if C is large or the features' scales differ. It still finds
which multipliers should leave a bound, and these steps, which conditioning does not slow, do the
rest. The notation is that of `research.solvers.smo`.
"""

import jax
import jax.numpy as jnp
from jax import Array

from research.kernels.reductions import greatest, jointly
from research.solvers.products import product

_MAX_FREE = 128


def descend(
    gram: Array,
    beta: Array,
    lower: Array,
    upper: Array,
    residual: Array,
    resolution: Array,
    is_wanted: Array,
) -> tuple[Array, Array]:
    """Minimises over the free multipliers, fixing each one that meets a bound on the way.

    Unless it `is_wanted` it takes no step, since under `vmap` a `cond` around it would not skip it.

    Returns:
        β, and the work done: how many multipliers moved, summed over the steps.
    """
    rows = greatest((lower < beta) & (beta < upper), min(len(beta), _MAX_FREE))
    gram, lower, upper = gram[rows[:, None], rows], lower[rows], upper[rows]

    def step(loop: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        beta, residual, work, _ = loop
        free = (lower < beta) & (beta < upper)
        direction = _newton_direction(gram, residual, free, resolution)
        change = product(gram, direction)
        bound = jnp.where(direction > 0, upper, lower)
        room = jnp.where(direction != 0, (bound - beta) / direction, jnp.inf)
        count, slope, curvature, square, nearest = jointly(
            sums=[free, direction * residual, direction * change, direction**2], maxima=[-room]
        )
        length = jnp.minimum(slope / jnp.maximum(curvature, resolution * square), -nearest)
        # Also false if the factorisation failed.
        descends = (count > 1) & (length > 0)
        moved = jnp.where(length >= room, bound, jnp.clip(beta + length * direction, lower, upper))
        beta = jnp.where(descends, moved, beta)
        return beta, residual - length * change, work + count, descends & (length >= -nearest)

    start = (beta[rows], residual[rows], jnp.int32(0), is_wanted)
    moved, _, work, _ = jax.lax.while_loop(lambda loop: loop[3], step, start)
    return beta.at[rows].set(moved, unique_indices=True), work


def _newton_direction(gram: Array, residual: Array, free: Array, resolution: Array) -> Array:
    """The d that minimises ½ dᵀKd - rᵀd with Σ d = 0, and is 0 where not `free`.

    A ridge at the level of rounding makes d long, but finite, where K is singular.
    """
    count, identity = free.sum(), jnp.eye(len(free))

    def centred(vector: Array) -> Array:
        return jnp.where(free, vector - jnp.where(free, vector, 0).sum() / count, 0)

    # A constant added to K leaves d as it is, and keeps the constraint's own direction regular.
    hessian = jnp.where(free[:, None] & free, gram + resolution / jnp.finfo(gram.dtype).eps, 0)
    factor = jnp.linalg.cholesky(hessian + 4 * count * resolution * identity)
    sides = jnp.stack([centred(residual), free.astype(gram.dtype)], axis=1)
    u, v = jax.scipy.linalg.cho_solve((factor, True), sides).T
    # Twice, since once leaves a sum that is large beside d if d is nearly constant.
    return centred(centred(u - v * u.sum() / v.sum()))
