import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from research import kernels
from research.kernels import rewriting
from research.kernels.convolution import cpu, gpu
from research.models import layers, pooling
from research.models.batch_norm import BatchNorm

# These programs run once on tiny inputs, so optimising their machine code would only cost time.
jit = functools.partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})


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


@pytest.mark.parametrize("form", ["plain", "cpu", "gpu"])
def test_worked_example(form):
    rows = ["11100", "01110", "00111", "00110", "01100"]
    image = np.float32([list(row) for row in rows]).reshape(1, 5, 5, 1)
    kernel = np.float32([[1, 0, 1], [0, 1, 0], [1, 0, 1]]).reshape(3, 3, 1, 1)
    conv = nn.Conv(1, (3, 3), padding="VALID", use_bias=False)
    with kernels.use(form, lanes=2):
        y = conv.apply({"params": {"kernel": kernel}}, image)
    assert y[0, :, :, 0].tolist() == [[4, 3, 4], [2, 4, 3], [2, 3, 4]]


@pytest.mark.parametrize("seed", range(12))
def test_a_convolution_equals_plain(seed, assert_equals_plain):
    rng = np.random.default_rng(seed)
    conv, x = random_convolution(rng)
    assert_equals_plain(conv.apply, random_parameters(rng, conv, x), x)


@pytest.mark.parametrize("seed", range(100, 104))
def test_a_convolution_equals_plain_under_vmap(seed, assert_equals_plain):
    rng = np.random.default_rng(seed)
    conv, x = random_convolution(rng)
    parameters = random_parameters(rng, conv, x, members=(2,))
    inputs, axis = (x, None) if seed % 2 else (normal(rng, 2, *x.shape), 0)
    assert_equals_plain(jax.vmap(conv.apply, (0, axis)), parameters, inputs)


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
def test_special_cases_equal_plain(conv, shape, monkeypatch, assert_equals_plain):
    monkeypatch.setattr(cpu, "_CHUNK_BYTES", 1)
    rng = np.random.default_rng(0)
    x = normal(rng, *shape)
    assert_equals_plain(conv.apply, random_parameters(rng, conv, x), x)


@pytest.mark.parametrize("target", [("cpu", 1)])
@pytest.mark.parametrize(("window", "height"), [((3, 3), 8), ((3, 2), 7), ((3, 1), 13)])
def test_winograds_method_trains_as_the_plain_form_does(
    window, height, monkeypatch, assert_equals_plain
):
    monkeypatch.setattr(cpu, "_LARGE_STEP", 1)
    monkeypatch.setattr(cpu, "_LONG_RUN", 1)
    rng, conv = np.random.default_rng(0), nn.Conv(33, window)
    x = normal(rng, 2, height, 5, 32)
    parameters = random_parameters(rng, conv, x, members=(2,))
    assert_equals_plain(jax.vmap(conv.apply, (0, None)), parameters, x / 4)
    with kernels.use("cpu"):
        assert f"tensor<1x{window[1]}x32x33xf32>" in lowered_gradient(conv, x)


def test_only_a_long_run_compiles_winograds_method():
    def is_halved(steps):
        with kernels.use("cpu", steps=steps):
            x = np.zeros((64, 16, 16, 32), np.float32)
            return "tensor<1x3x32x32xf32>" in lowered_gradient(nn.Conv(32, (3, 3)), x)

    assert is_halved(10_000) and not is_halved(100)


def test_local_response_norm_equals_plain(assert_equals_plain):
    x = 30 * normal(np.random.default_rng(0), 2, 3, 7)
    assert_equals_plain(layers.local_response_norm, x)


@pytest.mark.parametrize("channels", [2, 16, 65])
def test_forward_mode_and_higher_derivatives_equal_plain(channels, assert_equals_plain):
    rng, conv = np.random.default_rng(0), nn.Conv(2, (3, 3), 1 + (channels == 2))
    x = normal(rng, 2, 4, 4, channels) / channels

    def loss(parameters, x):
        y = pooling.max_pool(jnp.sin(conv.apply(parameters, x)), (2, 2), (1, 1))
        return (y * y).sum()

    def derivatives(*point):
        slope = jax.jvp(loss, point, point)[1]
        curvature = jax.jvp(jax.grad(loss, (0, 1)), point, point)[1]
        return slope, curvature, jax.grad(loss, 1)(*point)

    assert_equals_plain(derivatives, random_parameters(rng, conv, x), x, rtol=1e-3, atol=2e-3)


def middle_convolution(rng):
    """At stride 1, with an output as wide as its input, and padding that may be lopsided."""
    window, rows = tuple(rng.integers(1, 6, 2).tolist()), tuple(rng.integers(0, 6, 2).tolist())
    left = int(rng.integers(window[1]))
    padding = rows, (left, window[1] - 1 - left)
    conv = nn.Conv(int(rng.choice([3, 16, 40, 64])), window, padding=padding)
    shape = rng.choice([1, 8]), rng.integers(5, 8), rng.choice([5, 6, 8, 12]), rng.integers(16, 20)
    return conv, normal(rng, 2, *shape) / 4


@pytest.mark.parametrize("target", [("gpu", 2)])
@pytest.mark.parametrize("seed", range(8))
def test_middle_layers_equal_plain_under_vmap(seed, assert_equals_plain):
    rng = np.random.default_rng(seed)
    conv, x = middle_convolution(rng)
    assert_equals_plain(jax.vmap(conv.apply), random_parameters(rng, conv, x[0], members=(2,)), x)


@pytest.mark.parametrize("target", [("gpu", 3)])
@pytest.mark.parametrize("seed", range(200, 206))
def test_wide_layers_equal_plain_under_vmap(seed, monkeypatch, assert_equals_plain):
    monkeypatch.setattr(gpu, "_FILLS_THE_GPU", 0)
    monkeypatch.setattr(gpu, "_UNROLLED", 2 + seed % 2)
    rng = np.random.default_rng(seed)
    conv, x = random_convolution(rng)
    inputs, axis = (x, None) if seed % 3 == 0 else (normal(rng, 3, *x.shape), 0)
    parameters = random_parameters(rng, conv, x, members=(3,))
    assert_equals_plain(jax.vmap(conv.apply, (0, axis)), parameters, inputs)


@pytest.mark.parametrize("channels", [3, 16, 65])
def test_bfloat16_equals_plain_to_its_rounding(channels, assert_equals_plain):
    rng, conv = np.random.default_rng(0), nn.Conv(8, (3, 3), dtype=jnp.bfloat16)
    x = normal(rng, 8, 4, 4, channels) / 8
    assert_equals_plain(conv.apply, random_parameters(rng, conv, x), x, rtol=0.03, atol=0.15)


@pytest.mark.parametrize("seed", range(4))
def test_flaxs_max_pool_keeps_its_gradient_and_loses_its_scatter(seed, target):
    rng = np.random.default_rng(seed)
    window, strides = map(tuple, rng.integers(2, 4, (2, 1 + seed % 2)).tolist())
    x = np.float32(rng.integers(-3, 0, (2, 2, *rng.integers(4, 9, len(window)), 3)))

    def loss(x):
        def add(total, scale):
            return total + jnp.sin(scale * nn.max_pool(x, window, strides, "SAME")).sum(), None

        return jax.lax.scan(add, 0.0, jnp.arange(1.0, 3.0))[0]

    gradient = jax.vmap(jax.grad(loss))
    with kernels.use(*target):
        fast = jit(rewriting.rewritten(gradient, "cpu"))
        assert "scatter" not in fast.lower(x).as_text()
        found = fast(x)
    assert "select_and_scatter" in jit(gradient).lower(x).as_text()
    np.testing.assert_allclose(found, jit(gradient)(x), atol=1e-5)


@pytest.mark.parametrize("shape", [(4, 3, 2, 5), (3, 7, 2), (2, 2, 1, 300)])
def test_batch_norm_equals_plain_and_flax(shape, assert_equals_plain):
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
    assert_equals_plain(ours, x, params)


def test_batch_norm_survives_a_large_offset():
    x = 10000 + np.arange(4, dtype=np.float32).reshape(2, 2, 1, 1)
    with kernels.use("cpu"):
        y, _ = jit(lambda x: BatchNorm().init_with_output(jax.random.key(0), x, True))(x)
    np.testing.assert_allclose(y.ravel(), [-1.3416, -0.4472, 0.4472, 1.3416], atol=1e-4)


@pytest.mark.parametrize("seed", range(6))
def test_max_pool_equals_plain_with_ties(seed, assert_equals_plain):
    rng = np.random.default_rng(seed)
    window, strides = map(tuple, rng.integers(1, 4, (2, 2)).tolist())
    padding = ["VALID", "SAME", [(side // 2, 0) for side in window]][seed % 3]
    # All negative, so that a padding of zeros would win.
    x = np.float32(rng.integers(-3, 0, (2, 2, *rng.integers(3, 9, 2), 3)))
    assert_equals_plain(jax.vmap(lambda x: pooling.max_pool(x, window, strides, padding)), x)
    ours, flaxs = (
        jit(jax.grad(lambda x, pool=pool: jnp.sin(pool(x, window, strides, padding)).sum()))(x[0])
        for pool in (pooling.max_pool, nn.max_pool)
    )
    np.testing.assert_allclose(ours, flaxs, atol=1e-6)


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
    with kernels.use("cpu"):
        assert lowered_gradient(conv, np.ones(shape, np.float32)) == plain


def test_a_form_reaches_a_users_module_only_inside_the_block():
    model, x = nn.Sequential([nn.Conv(2, (3, 3)), nn.relu]), np.ones((2, 4, 4, 1), np.float32)
    plain = lowered_gradient(model, x)
    with kernels.use("cpu"):
        assert lowered_gradient(model, x) != plain
        with kernels.use("plain"):
            assert lowered_gradient(model, x) == plain
    assert lowered_gradient(model, x) == plain


def test_a_users_own_convolution_is_kept():
    conv = nn.Conv(1, (1,), conv_general_dilated=lambda x, *args, **kwargs: 7 * x)
    with kernels.use("cpu"):
        y, _ = conv.init_with_output(jax.random.key(0), np.ones((1, 1, 1), np.float32))
    assert y.item() == 7


@pytest.mark.parametrize(("inputs", "outputs", "side"), [(1, 16, 3), (3, 5, 2), (6, 8, 5)])
def test_pixels_that_are_computed_together_equal_plain(inputs, outputs, side, assert_equals_plain):
    rng, conv = np.random.default_rng(0), nn.Conv(outputs, (side, side))
    x = normal(rng, 2, 5, 16, inputs)
    assert_equals_plain(conv.apply, random_parameters(rng, conv, x), x)
