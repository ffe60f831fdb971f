import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from research import kernels, randomness
from research.models import cnn, pooling
from research.models.local import LocallyConnected

# These programs run once on tiny inputs, so optimising their machine code would only cost time.
jit = functools.partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})

POOLS = {
    "max": (pooling.max_pool, np.max),
    "mean": (pooling.mean_pool, np.mean),
    "stochastic": (
        functools.partial(pooling.stochastic_pool, key=None),
        lambda a: np.sum(a * np.abs(a)) / np.sum(np.abs(a)),
    ),
}


def signal(*values):
    return np.float32(values).reshape(1, -1, 1)


@pytest.mark.parametrize("form", ["plain", "cpu", "gpu"])
def test_a_signals_convolution_is_a_banded_matrix_that_finds_edges(form):
    conv = nn.Conv(1, (2,), padding="VALID", use_bias=False)
    edges = functools.partial(conv.apply, {"params": {"kernel": signal(-1, 1).reshape(2, 1, 1)}})
    with kernels.use(form):
        assert jit(edges)(signal(0, 0, 1, 1, 0)).ravel().tolist() == [0, 1, 0, -1]
        matrix = jit(edges)(np.eye(5, dtype=np.float32)[..., None])[..., 0].T
    assert_allclose(matrix, np.eye(4, 5, 1) - np.eye(4, 5))


@pytest.mark.parametrize("space", [(6,), (4, 5)])
def test_locally_connected_is_a_convolution_once_its_filters_are_tied(space):
    rng, window, places = np.random.default_rng(0), (3,) * len(space), np.prod(space)
    x = rng.standard_normal((2, *space, 2), np.float32)
    kernel, bias = rng.standard_normal((*window, 2, 4), np.float32), np.float32([1, 2, 3, 4])
    expected = jit(nn.Conv(4, window).apply)({"params": {"kernel": kernel, "bias": bias}}, x)
    own = {"kernel": np.tile(kernel.reshape(-1, 4), (places, 1, 1)), "bias": np.tile(bias, places)}
    local = jit(LocallyConnected(4, window).apply)
    assert_allclose(local({"params": own}, x), expected, atol=1e-5)
    own["kernel"][1] += 1
    changed = np.abs(local({"params": own}, x) - expected).max(axis=(0, -1)) > 1e-3
    assert np.flatnonzero(changed).tolist() == [1]


def test_each_local_filter_is_drawn_for_its_own_fan_in():
    layer, x = LocallyConnected(16, (3, 3)), np.zeros((1, 6, 6, 4), np.float32)
    kernel = np.array(jit(layer.init)(randomness.key(0), x)["params"]["kernel"])
    assert kernel.var() == pytest.approx(1 / 36, rel=0.05)
    assert not np.allclose(kernel[0], kernel[1])


@pytest.mark.parametrize("form", ["plain", "cpu", "gpu"])
@pytest.mark.parametrize("kind", POOLS)
@pytest.mark.parametrize(
    ("space", "window", "strides"),
    [((7,), (3,), (2,)), ((4, 5), (3, 2), (1, 1)), ((5, 2), (2, 3), (3, 2))],
)
def test_pooling_sees_each_window_and_never_its_padding(form, kind, space, window, strides):
    # All negative, so that a padding of zeros would show in every kind.
    x = -1 - np.random.default_rng(0).random(space, np.float32)
    pool, reduce = POOLS[kind]
    with kernels.use(form):
        y = jit(lambda x: pool(x[None, ..., None], window, strides, "SAME")[0, ..., 0])(x)
    assert y.shape == tuple(-(-n // stride) for n, stride in zip(space, strides, strict=True))
    before = np.array(jax.lax.padtype_to_pads(space, window, strides, "SAME"))[:, 0]
    for place in np.ndindex(y.shape):
        start = np.multiply(place, strides) - before
        cells = x[tuple(map(slice, np.maximum(start, 0), start + window))]
        assert np.array(y)[place] == pytest.approx(reduce(cells), rel=1e-5)


def test_a_signals_max_pool_has_the_same_gradient_in_both_forms():
    x = np.float32(np.random.default_rng(0).integers(-3, 0, (2, 9, 2)))
    gradient = jax.grad(lambda x: jnp.sin(pooling.max_pool(x, (3,), (2,), "SAME")).sum())
    plain = jit(gradient)(x)
    with kernels.use("cpu"):
        assert_allclose(jit(gradient)(x), plain, atol=1e-6)


def test_stochastic_pooling_evaluates_to_its_expectation_and_zeros_to_zero():
    def pooled(x, key):
        return pooling.stochastic_pool(x, (4,), (4,), key=key).sum()

    assert jit(pooled)(signal(1, 2, 3, 4), None) == 3.0
    for key in (None, randomness.key(0)):
        value, gradient = jit(jax.value_and_grad(pooled))(signal(0, 0, 0, 0), key)
        assert value == 0 and not gradient.any()


def test_stochastic_pooling_picks_in_proportion_and_sends_the_gradient_there():
    x = np.tile(signal(1, 0, 2, 3, 4), (20_000, 1, 1))

    def pooled(x):
        y = pooling.stochastic_pool(x, (7,), (7,), "SAME", key=randomness.key(0))
        return y.sum(), y

    gradient, y = jit(jax.grad(pooled, has_aux=True))(x)
    assert_allclose(np.bincount(np.int32(y).ravel()) / len(x), [0, 0.1, 0.2, 0.3, 0.4], atol=0.01)
    assert (y > 0).all()
    np.testing.assert_array_equal(gradient, x == y)


def test_receptive_fields_grow_by_the_strides_before():
    assert cnn.receptive_fields([(11, 4), (3, 2), (5, 1), (3, 2)]) == [11, 19, 51, 67]
