"""Batch normalisation (Ioffe and Szegedy, 2015): γ (x - μ) / √(σ² + ε) + β, channels last."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array, lax

from research import kernels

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
