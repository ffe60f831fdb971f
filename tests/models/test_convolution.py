import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from research.models import convolution, forms, layers, pooling
from research.models.batch_norm import BatchNorm

# These programs run once on tiny inputs, so optimising their machine code would only cost time.
jit = functools.partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})


def assert_forms_agree(function, *args):
    """`function` has the same value, and the same gradient for every argument, in both forms."""

    def value_and_gradient(*args):
        y, pull = jax.vjp(function, *args)
        return y, pull(jnp.cos(jnp.arange(y.size, dtype=y.dtype)).reshape(y.shape))

    plain = jit(value_and_gradient)(*args)
    with forms.use("cpu"):
        fast = jit(value_and_gradient)(*args)
    for actual, expected in zip(jax.tree.leaves(fast), jax.tree.leaves(plain), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=2e-4, strict=True)


def normal(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def random_parameters(rng, module, x, members=()):
    shapes = jax.eval_shape(module.init, jax.random.key(0), x)
    return jax.tree.map(lambda leaf: normal(rng, *members, *leaf.shape), shapes)


def random_convolution(rng):
    rank, groups = int(rng.choice([1, 2, 2])), int(rng.choice([1, 1, 2, 3]))

    def draw(low, high):
        return tuple(rng.integers(low, high + 1, rank).tolist())

    explicit = tuple(zip(draw(-1, 4), draw(0, 4), strict=True))
    paddings = ["SAME", "VALID", explicit, explicit, "CAUSAL" if rank == 1 else "CIRCULAR"]
    conv = nn.Conv(
        groups * int(rng.integers(1, 4)),
        draw(1, 4),
        draw(1, 3),
        paddings[rng.integers(5)],
        kernel_dilation=draw(1, rng.choice([1, 2])),
        feature_group_count=groups,
    )
    return conv, normal(rng, rng.integers(1, 4), *draw(8, 11), groups * rng.integers(1, 4))


def lowered_gradient(module, x):
    parameters = jax.eval_shape(module.init, jax.random.key(0), x)
    return jax.jit(jax.grad(lambda p: module.apply(p, x).sum())).lower(parameters).as_text()


@pytest.mark.parametrize("form", ["plain", "cpu"])
def test_worked_example(form):
    rows = ["11100", "01110", "00111", "00110", "01100"]
    image = np.float32([list(row) for row in rows]).reshape(1, 5, 5, 1)
    kernel = np.float32([[1, 0, 1], [0, 1, 0], [1, 0, 1]]).reshape(3, 3, 1, 1)
    conv = nn.Conv(1, (3, 3), padding="VALID", use_bias=False)
    with forms.use(form):
        y = conv.apply({"params": {"kernel": kernel}}, image)
    assert y[0, :, :, 0].tolist() == [[4, 3, 4], [2, 4, 3], [2, 3, 4]]


@pytest.mark.parametrize("seed", range(12))
def test_cpu_convolution_equals_plain(seed):
    rng = np.random.default_rng(seed)
    conv, x = random_convolution(rng)
    assert_forms_agree(conv.apply, random_parameters(rng, conv, x), x)


@pytest.mark.parametrize("seed", range(100, 104))
def test_cpu_convolution_equals_plain_under_vmap(seed):
    rng = np.random.default_rng(seed)
    conv, x = random_convolution(rng)
    parameters = random_parameters(rng, conv, x, members=(2,))
    inputs, axis = (x, None) if seed % 2 else (normal(rng, 2, *x.shape), 0)
    assert_forms_agree(jax.vmap(conv.apply, (0, axis)), parameters, inputs)


SPECIAL_CASES = {
    "batch in chunks": (nn.Conv(2, (3, 3)), (24, 4, 5, 2)),
    "depthwise": (nn.Conv(6, (3, 2), (2, 1), feature_group_count=3), (2, 6, 5, 3)),
    "many channels, unpadded": (nn.Conv(17, (2, 3), padding="VALID"), (2, 7, 6, 3)),
    "many channels, strided": (nn.Conv(18, (3, 3), 2, padding=1), (2, 8, 8, 17)),
    "many channels, cropped": (nn.Conv(17, (3, 2), padding=[(4, -1), (-1, 4)]), (2, 3, 3, 2)),
    "window over the map": (nn.Conv(34, (5, 5), feature_group_count=2), (2, 2, 3, 4)),
    "one pixel": (nn.Conv(3, (3, 3)), (2, 1, 1, 2)),
    "pointwise": (nn.Conv(3, (1, 1)), (2, 3, 4, 2)),
    "odd channels": (nn.Conv(27, (3, 3)), (3, 4, 5, 19)),
    "two pixels together": (nn.Conv(16, (3, 3)), (2, 3, 18, 9)),
    "four, and eight backwards": (nn.Conv(6, (2, 4)), (2, 3, 16, 3)),
}


@pytest.mark.parametrize(("conv", "shape"), SPECIAL_CASES.values(), ids=SPECIAL_CASES)
def test_special_cases_equal_plain(conv, shape, monkeypatch):
    monkeypatch.setattr(convolution, "_CHUNK_BYTES", 1)
    rng = np.random.default_rng(0)
    x = normal(rng, *shape)
    assert_forms_agree(conv.apply, random_parameters(rng, conv, x), x)


@pytest.mark.parametrize(("window", "height"), [((3, 3), 8), ((3, 2), 7), ((3, 1), 13)])
def test_winograds_method_trains_as_the_plain_form_does(window, height, monkeypatch):
    monkeypatch.setattr(convolution, "_LARGE_STEP", 1)
    monkeypatch.setattr(convolution, "_LONG_RUN", 1)
    rng, conv = np.random.default_rng(0), nn.Conv(33, window)
    x = normal(rng, 2, height, 5, 32)
    parameters = random_parameters(rng, conv, x, members=(2,))
    assert_forms_agree(jax.vmap(conv.apply, (0, None)), parameters, x / 4)
    with forms.use("cpu"):
        assert f"tensor<1x{window[1]}x32x33xf32>" in lowered_gradient(conv, x)


def test_only_a_long_run_compiles_winograds_method():
    def is_halved(steps):
        with forms.use("cpu", steps):
            x = np.zeros((64, 16, 16, 32), np.float32)
            return "tensor<1x3x32x32xf32>" in lowered_gradient(nn.Conv(32, (3, 3)), x)

    assert is_halved(10_000) and not is_halved(100)


def test_cpu_local_response_norm_equals_plain():
    x = 30 * normal(np.random.default_rng(0), 2, 3, 7)
    assert_forms_agree(layers.local_response_norm, x)


def test_gradient_of_a_gradient_equals_plain():
    rng, conv = np.random.default_rng(0), nn.Conv(2, (3, 3), 2)
    x = normal(rng, 2, 5, 6, 2)
    gradient = jax.grad(lambda *args: jnp.sin(conv.apply(*args)).sum(), argnums=1)
    assert_forms_agree(gradient, random_parameters(rng, conv, x), x)


@pytest.mark.parametrize("shape", [(4, 3, 2, 5), (3, 7, 2), (2, 2, 1, 300)])
def test_cpu_batch_norm_equals_plain_and_flax(shape):
    rng = np.random.default_rng(0)
    x, scale, bias = 3 + normal(rng, 2, *shape), *normal(rng, 2, shape[-1])
    averages = {"mean": normal(rng, shape[-1]), "var": 1 + scale**2}

    def both_modes(layer, modes, x, params):
        variables = {"params": params, "batch_stats": averages}
        y, updated = layer.apply(variables, x, modes[0], mutable=True)
        return jnp.stack([y, layer.apply(jax.lax.stop_gradient(updated), x, modes[1])])

    ours = jax.vmap(functools.partial(both_modes, BatchNorm(), (True, False)), (0, None))
    flaxs = functools.partial(both_modes, nn.BatchNorm(momentum=0.9), (False, True))
    params = {"scale": scale, "bias": bias}
    np.testing.assert_allclose(jit(ours)(x, params)[0], jit(flaxs)(x[0], params), atol=1e-3)
    assert_forms_agree(ours, x, params)


def test_cpu_batch_norm_survives_a_large_offset():
    x = 10000 + np.arange(4, dtype=np.float32).reshape(2, 2, 1, 1)
    with forms.use("cpu"):
        y, _ = jit(lambda x: BatchNorm().init_with_output(jax.random.key(0), x, True))(x)
    np.testing.assert_allclose(y.ravel(), [-1.3416, -0.4472, 0.4472, 1.3416], atol=1e-4)


@pytest.mark.parametrize("seed", range(6))
def test_cpu_max_pool_equals_plain_with_ties(seed):
    rng = np.random.default_rng(seed)
    window, strides = map(tuple, rng.integers(1, 4, (2, 2)).tolist())
    padding = ["VALID", "SAME", [(side // 2, 0) for side in window]][seed % 3]
    # All negative, so that a padding of zeros would win.
    x = np.float32(rng.integers(-3, 0, (2, 2, *rng.integers(3, 9, 2), 3)))
    assert_forms_agree(jax.vmap(lambda x: pooling.max_pool(x, window, strides, padding)), x)


@pytest.mark.parametrize(
    ("conv", "shape"),
    [
        (nn.Conv(2, (2, 2, 2)), (2, 3, 3, 3, 2)),
        (nn.Conv(2, (3, 3), padding=1, input_dilation=2), (2, 4, 4, 2)),
        (nn.Conv(2, (5, 5), padding="VALID"), (2, 3, 3, 2)),
        (nn.ConvLocal(2, (2, 2)), (2, 3, 3, 2)),
    ],
    ids=["3-D", "transposed", "empty", "local"],
)
def test_unusual_convolutions_stay_stock(conv, shape):
    plain = lowered_gradient(conv, np.ones(shape, np.float32))
    with forms.use("cpu"):
        assert lowered_gradient(conv, np.ones(shape, np.float32)) == plain


def test_cpu_form_reaches_a_users_module_only_inside_the_block():
    model, x = nn.Sequential([nn.Conv(2, (3, 3)), nn.relu]), np.ones((2, 4, 4, 1), np.float32)
    plain = lowered_gradient(model, x)
    with forms.use("cpu"):
        assert lowered_gradient(model, x) != plain
        with forms.use("plain"):
            assert lowered_gradient(model, x) == plain
    assert lowered_gradient(model, x) == plain


def test_a_users_own_convolution_is_kept():
    conv = nn.Conv(1, (1,), conv_general_dilated=lambda x, *args, **kwargs: 7 * x)
    with forms.use("cpu"):
        y, _ = conv.init_with_output(jax.random.key(0), np.ones((1, 1, 1), np.float32))
    assert y.item() == 7


@pytest.mark.parametrize(("inputs", "outputs", "side"), [(1, 16, 3), (3, 5, 2), (6, 8, 5)])
def test_pixels_that_are_computed_together_equal_plain(inputs, outputs, side):
    rng, conv = np.random.default_rng(0), nn.Conv(outputs, (side, side))
    x = normal(rng, 2, 5, 16, inputs)
    assert_forms_agree(conv.apply, random_parameters(rng, conv, x), x)
