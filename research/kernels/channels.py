"""Sums over the rows, or over neighbouring channels, of arrays whose channels come last."""

import math

import jax.numpy as jnp
from jax import Array

from research.kernels import forms

_CPU_ROW = 256  # values


class Rows:
    """Treats an array of that shape as a table with a column for each channel.

    Use the table only in elementwise arithmetic and in these methods, since its layout depends on
    the form: XLA does not vectorise over few channels on a CPU, so there a row has several pixels.
    """

    def __init__(self, shape: tuple[int, ...]):
        self._shape, self._channels, self._count = shape, shape[-1], math.prod(shape[:-1])
        self._form = forms.current() if len(shape) > 2 else "plain"
        most = 2 ** (_CPU_ROW // self._channels).bit_length() if self._form == "cpu" else 1
        self._pixels = math.gcd(self._count, most)

    def table(self, x: Array) -> Array:
        return self.keep(x.reshape(-1, self._pixels * self._channels))

    def array(self, table: Array) -> Array:
        """The inverse of `table`."""
        return table.reshape(self._shape)

    def keep(self, table: Array) -> Array:
        """The table itself, marked as worth storing because it is used more than once."""
        return forms.fence(self._form, table)

    def mean(self, table: Array) -> Array:
        """[channels]: each one's mean over all rows."""
        sums = self.keep(table.sum(axis=0))
        return sums.reshape(-1, self._channels).sum(axis=0) / self._count

    def repeat(self, per_channel: Array) -> Array:
        """[channels] → a row that broadcasts against the table."""
        return self.keep(jnp.tile(per_channel, self._pixels))


def sum_over_neighbours(x: Array, reach: int) -> Array:
    """For each channel, the sum of itself and those up to `reach` channels away."""
    count = x.shape[-1]
    if forms.current() == "cpu":  # XLA does not vectorise shifts along the channels
        channels = jnp.arange(count)
        return x @ (abs(channels[:, None] - channels) <= reach).astype(x.dtype)
    padded = jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(reach, reach)])
    return jnp.asarray(sum(padded[..., i : i + count] for i in range(2 * reach + 1)))
