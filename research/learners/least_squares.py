"""Linear regression, p(y | x) = N(b + φ(x)·w, σ²), in closed form.

It minimises mean ½ (h(x) - y)² + (ridge / 2) ‖w‖². That is maximum likelihood at ridge = 0, and
otherwise the mode of the Gaussian posterior under the prior w ~ N(0, σ² / (n ridge)). The
predictive distribution comes from that posterior.
"""

import dataclasses
import math
from typing import Annotated, Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy import linalg, special

from research.config.keys import Key
from research.data.split import Split
from research.errors import InputError
from research.learners import base
from research.learners.base import Learner, Metrics, Weights
from research.solvers.moments import column_means

MAX_VALUES, MAX_RANK = 500_000_000, 10_000


@dataclasses.dataclass(frozen=True)
class LeastSquares(Learner):
    """Classes are fitted as one-hot targets. Where many fits are equally good, it is the one
    with the least ‖w‖."""

    degree: Annotated[
        int, Key("of the polynomial features, products included", at_least=1, at_most=100)
    ] = 1
    ridge: Annotated[float, Key("λ of (λ/2) ‖w‖²", traced=True, at_least=0)] = 0.0
    sigma: Annotated[float | None, Key("the noise, if known; else from the residuals", above=0)] = (
        None
    )

    name = "least_squares"
    dtype = np.float64
    highlights = ("test_coverage",)
    uses_seed = False

    def bind(self, data: Split) -> Self:
        base.require_classes(data)
        columns = self._columns(data)
        if data.size * columns > MAX_VALUES or min(data.size, columns) > MAX_RANK:
            raise InputError(
                f"degree={self.degree} gives {data.size:,} rows of {columns:,} features, over the "
                f"limit of {MAX_VALUES:,} values and {MAX_RANK:,} on the smaller side; lower "
                "degree, or set after=pca"
            )
        return self

    def share(self, data: Split) -> dict[str, Array]:
        y = jax.nn.one_hot(data.y, data.outputs, dtype=data.dtype) if data.counts else data.y
        return factorise(polynomial(data.inputs(), self.degree), y)

    def init(self, key: Array, data: Split) -> Weights:
        """Solves [R; penalty] w = [Qᵀy; 0] by a QR whose size does not depend on the rows."""
        shared = data.shared
        r, rank = shared["r"], len(shared["r"])
        strength = jnp.sqrt(data.size * self.ridge)
        penalty = jnp.where(self.ridge > 0, strength * jnp.eye(rank), shared["null"])
        q, triangle = jnp.linalg.qr(jnp.vstack([r, penalty]))
        w = linalg.solve_triangular(triangle, q[:rank].T @ shared["qy"])
        squares = shared["floor"] + jnp.sum((r @ w - shared["qy"]) ** 2, axis=0)
        freedom = data.size - 1 - jnp.sum(q[:rank] ** 2)
        # With nothing left over, the noise cannot be told from the fit.
        estimate = jnp.sqrt(squares / jnp.where(freedom > 1e-6, freedom, jnp.inf))
        w = shared["basis"] @ w if "basis" in shared else w
        fit = {"w": w, "b": shared["y_mean"] - shared["mean"] @ w}
        if data.counts:
            return fit
        return fit | {
            "sigma": jnp.full_like(estimate, self.sigma) if self.sigma else estimate,
            "freedom": jnp.maximum(freedom, 0),
            "quantile": special.ndtri(0.975) if self.sigma else _t_quantile(freedom),
            "spread": linalg.solve_triangular(triangle, jnp.eye(rank)),
        }

    def weights(self, state: Weights, data: Split) -> Weights:
        return state

    def group_weights(self, data: Split) -> Weights:
        kept = {
            name: data.shared[name] for name in ("mean", "y_mean", "basis") if name in data.shared
        }
        return kept | {"rows": jnp.asarray(data.size, data.dtype)}

    def predict(self, weights: Weights, x: Array) -> dict[str, Array]:
        centred = polynomial(x, self.degree) - weights["mean"]
        mean = centred @ weights["w"] + weights["y_mean"]
        if "sigma" not in weights:
            return {"prediction": mean.argmax(axis=1), "scores": mean}
        leverage = 1 / weights["rows"]
        if "basis" in weights:
            # Along what no training row spans, only the prior speaks.
            spanned = centred @ weights["basis"]
            outside = jnp.maximum(jnp.sum(centred**2, axis=1) - jnp.sum(spanned**2, axis=1), 0)
            leverage += jnp.where(self.ridge > 0, outside / (weights["rows"] * self.ridge), 0)
            centred = spanned
        leverage += jnp.sum((centred @ weights["spread"]) ** 2, axis=1)
        sigma = weights["sigma"] * jnp.sqrt(1 + leverage)[:, None]
        if not self.sigma:
            sigma = jnp.where(weights["freedom"] > 1e-6, sigma, jnp.inf)
        reach = weights["quantile"] * sigma
        return {"prediction": mean, "sigma": sigma, "lower": mean - reach, "upper": mean + reach}

    def measure(self, weights: Weights, x: Array, y: Array) -> Metrics:
        found = self.predict(weights, x)
        errors = base.errors(found["prediction"], y) | base.passing_on(found)
        if "sigma" not in found:
            return errors
        return errors | {"coverage": ((found["lower"] <= y) & (y <= found["upper"])).mean(axis=1)}

    def facts(self, state: Weights, data: Split) -> dict[str, Any]:
        facts = {
            "parameters": state["w"].size + state["b"].size,
            "weight_norm": jnp.linalg.norm(state["w"]),
        }
        return facts | ({"residual_sd": state["sigma"].mean()} if "sigma" in state else {})

    def lanes(self, data: Split) -> int:
        """Keeps members together on one device, where LAPACK has all the cores."""
        rank = min(data.size, self._columns(data))
        return max(1, min(2**25 // (rank * self._columns(data)), 256))

    def _columns(self, data: Split) -> int:
        return math.comb(math.prod(data.shape) + self.degree, self.degree) - 1

    def tile(self, data: Split) -> int:
        return min(256, data.size)


def polynomial(x: Array, degree: int) -> Array:
    """All products of 1 to `degree` features, by rising degree: a, b, a², ab, b², ..."""
    x = x.reshape(len(x), -1)
    powers, last = [x], np.arange(x.shape[1])  # the last factor of each product
    for _ in range(degree - 1):
        earlier, last = np.nonzero(last[:, None] <= np.arange(x.shape[1]))
        powers.append(powers[-1][:, earlier] * x[:, last])
    return jnp.hstack(powers)


def factorise(x: Array, y: Array) -> dict[str, Array]:
    """The QR of the centred features, which serves every ridge.

    QR keeps the digits that the normal equations lose. With more columns than rows, the
    features are first written in a `basis` of the rows' span.
    """
    mean, y_mean = column_means(x), column_means(y)
    found, x = {"mean": mean, "y_mean": y_mean}, x - mean
    if len(x) < x.shape[1]:
        found["basis"], lower = jnp.linalg.qr(x.T)
        x = lower.T
    rank = x.shape[1]
    both = jnp.linalg.qr(jnp.hstack([x, y - y_mean]), mode="r")
    r = both[:rank, :rank]
    norms = jnp.linalg.norm(r, axis=0)
    if "basis" in found:
        norms = jnp.full(rank, norms.max())
    return found | {
        "r": r,
        "qy": both[:rank, rank:],
        "floor": jnp.sum(both[rank:, rank:] ** 2, axis=0),
        "null": _null_rows(r, jnp.where(norms > 0, norms, 1)),
    }


def _null_rows(r: Array, norms: Array) -> Array:
    """Rows that span the null space of `r`, and zero rows. Judged on columns of equal norm, so
    that a small feature is not mistaken for a redundant one."""
    _, values, vectors = jnp.linalg.svd(r / norms)
    is_null = values <= values[0] * max(len(r), 100) * 10 * jnp.finfo(r.dtype).eps
    rows = vectors / norms
    return jnp.where(is_null[:, None], rows / jnp.linalg.norm(rows / norms, axis=1)[:, None], 0)


def _t_quantile(freedom: Array) -> Array:
    """Student's 97.5% point, by bisection on ln t."""
    freedom = jnp.maximum(freedom, 0.1)

    def halve(index: int, log_t: Array) -> Array:
        tails = special.betainc(freedom / 2, 0.5, freedom / (freedom + jnp.exp(2 * log_t)))
        return log_t + jnp.where(tails > 0.05, 16.0, -16.0) * 0.5**index

    return jnp.exp(jax.lax.fori_loop(0, 40, halve, jnp.zeros_like(freedom)))
