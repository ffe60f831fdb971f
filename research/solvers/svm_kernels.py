"""Kernels, in two halves: `compare` is costly and free of γ, and `apply` is cheap.

Rows are held as z = x - centre, so that a large offset does not cancel their differences away.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

# Up to this many features, subtracting rows costs little more than multiplying them.
_FEW_FEATURES = 16


class Points(NamedTuple):
    """Rows x = centre + unit × codes. With int8 codes, products are both exact and fast."""

    codes: Array  # [rows, features]
    columns: Array  # their transpose, with which a CPU multiplies int8 ten times as fast
    unit: Array  # []
    squares: Array  # [rows]: z·z
    along: Array  # [rows]: z·centre
    centre_square: Array  # []

    def take(self, rows: Array) -> "Points":
        codes, squares, along = (a[rows] for a in (self.codes, self.squares, self.along))
        return Points(codes, codes.T, self.unit, squares, along, self.centre_square)


def points(codes: Array, unit: Array | float, centre: Array) -> Points:
    z = codes.astype(centre.dtype) * unit
    squares, along = (z * z).sum(axis=1), (z * centre).sum(axis=1)
    return Points(codes, codes.T, jnp.asarray(unit), squares, along, (centre * centre).sum())


@dataclasses.dataclass(frozen=True)
class Kernel:
    """linear: z·z'. polynomial: (γ x·x' + coef0)^degree. rbf: exp(-γ ‖x - x'‖²).

    The linear kernel is that of the centred rows, which changes an SVM's bias and nothing else.
    """

    name: str
    degree: int = 3
    coef0: float = 0.0

    def compare(self, a: Points, b: Points) -> Array:
        """Squared distances for rbf, and otherwise inner products. [len(a), len(b)]."""
        if self.name == "rbf":
            return _squared_distances(a, b)
        if self.name == "linear":
            return _products(a, b)
        return _products(a, b) + a.along[:, None] + b.along + a.centre_square

    def compare_with_itself(self, a: Points) -> Array:
        """The diagonal of `compare(a, a)`."""
        if self.name == "rbf":
            return jnp.zeros_like(a.squares)
        return a.squares if self.name == "linear" else a.squares + 2 * a.along + a.centre_square

    def apply(self, compared: Array, gamma: Array) -> Array:
        if self.name == "rbf":
            return jnp.exp(-gamma * compared)
        return compared if self.name == "linear" else (gamma * compared + self.coef0) ** self.degree


def _products(a: Points, b: Points) -> Array:
    exact = jnp.int32 if a.codes.dtype == jnp.int8 else None
    products = jnp.matmul(
        a.codes, b.columns, precision=jax.lax.Precision.HIGHEST, preferred_element_type=exact
    )
    return products.astype(a.squares.dtype) * (a.unit * b.unit)


def _squared_distances(a: Points, b: Points) -> Array:
    if a.codes.shape[1] <= _FEW_FEATURES:
        return ((a.unit * a.codes[:, None] - b.unit * b.codes) ** 2).sum(axis=2)
    squares = a.squares[:, None] + b.squares
    distances = squares - 2 * _products(a, b)
    # What is left of a row's distance to itself is rounding, which a large γ would magnify.
    return jnp.where(distances < 32 * jnp.finfo(squares.dtype).eps * squares, 0, distances)
