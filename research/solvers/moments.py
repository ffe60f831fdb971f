"""Means to the last bit, for methods that centre their data."""

from jax import Array


def column_means(x: Array) -> Array:
    """Means in two passes, so that a constant column centres to exactly zero."""
    rough = x[0] + (x - x[0]).mean(axis=0)
    return rough + (x - rough).mean(axis=0)
