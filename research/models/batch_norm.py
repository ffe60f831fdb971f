"""Batch normalisation (Ioffe and Szegedy, 2015): γ (x - μ) / √(σ² + ε) + β, channels last."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array, lax

from research import kernels
from research.errors import InputError

EPSILON, MOMENTUM = 1e-5, 0.9


class BatchNorm(nn.Module):
    """Training uses the batch's μ and σ², and evaluation their running averages."""

    @nn.compact
    def __call__(self, x: Array, train: bool) -> Array:
        channels, dtype, rows = x.shape[-1:], x.dtype, kernels.Rows(x.shape)
        scale = self.param("scale", nn.initializers.ones, channels, jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, channels, jnp.float32)
        means = self.variable("batch_stats", "mean", jnp.zeros, channels, jnp.float32)
        variances = self.variable("batch_stats", "var", jnp.ones, channels, jnp.float32)

        x = rows.table(x.astype(jnp.promote_types(dtype, jnp.float32)))
        mean = rows.mean(x) if train else means.value
        centred = rows.keep(x - rows.repeat(mean))
        # A second pass, because E[x²] - E[x]² is zero in float32 for a batch near 10,000.
        variance = rows.mean(centred * centred) if train else variances.value
        y = centred * rows.repeat(scale * lax.rsqrt(variance + EPSILON)) + rows.repeat(bias)

        if train and not self.is_initializing():
            for average, value in ((means, mean), (variances, variance)):
                average.value += (1 - MOMENTUM) * (lax.stop_gradient(value) - average.value)
        return rows.array(y).astype(dtype)


def refusing_one_value() -> AbstractContextManager[None]:
    """Inside it, this layer or Flax's raises `InputError` if it takes a mean of a single value."""

    def check(method: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        layer = context.module
        if not isinstance(layer, BatchNorm | nn.BatchNorm) or context.method_name != "__call__":
            return method(*args, **kwargs)
        before: Any = layer.get_variable("batch_stats", "mean")
        y = method(*args, **kwargs)
        mean = layer.get_variable("batch_stats", "mean")
        if mean is not before and y.size == mean.size:
            raise InputError(
                "BatchNorm gets one row at a time, and so outputs a constant; raise "
                "train.batch_size or lower train.accumulate, or use model.norm=layer"
            )
        return y

    return nn.intercept_methods(check)
