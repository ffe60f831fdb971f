import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from research import kernels, randomness
from research.errors import InputError
from research.models import MODELS
from research.models.alexnet import AlexNet
from research.models.cnn import CNN
from research.models.googlenet import GoogLeNet
from research.models.lenet import LeNet
from research.models.resnet import BASIC, Block, Layout, ResNet

# These programs run once on tiny inputs, so optimising their machine code would only cost time.
jit = functools.partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})


def traced(model, *row, train=False):
    """The shapes of the outputs, of the variables and of what was sown."""
    init = functools.partial(model.init_with_output, train=train, mutable=True)
    return jax.eval_shape(init, randomness.key(0), jax.ShapeDtypeStruct((2, *row), np.float32))


def count(model, *row):
    return sum(leaf.size for leaf in jax.tree.leaves(traced(model, *row)[1]["params"]))


def activations(model, *row):
    sown = traced(model, *row)[1]["intermediates"]
    return {name: value.shape[1:] for name, (value,) in sown.items()}


def test_are_registered():
    assert {"cnn", "alexnet", "googlenet", "resnet"} <= MODELS.by_name().keys()


@pytest.mark.parametrize(
    ("model", "side", "parameters"),
    [
        (AlexNet(outputs=1000), 227, 60_965_224),
        (AlexNet(outputs=1000), 224, 60_965_224),
        (GoogLeNet(auxiliary=False, outputs=1000), 224, 6_998_552),
        (GoogLeNet(outputs=1000), 224, 13_378_280),
        (ResNet(outputs=1000), 224, 11_689_512),
        (ResNet(34, outputs=1000), 224, 21_797_672),
        (ResNet(50, outputs=1000), 224, 25_557_032),
        (ResNet(101, outputs=1000), 224, 44_549_160),
        (ResNet(152, outputs=1000), 224, 60_192_808),
        (ResNet(outputs=10), 32, 269_722),
        (ResNet(shortcuts=False, outputs=10), 32, 269_722),
        (ResNet(56, outputs=10), 32, 853_018),
    ],
    ids=lambda value: value if isinstance(value, int) else type(value).__name__,
)
def test_published_parameter_count(model, side, parameters):
    assert count(model, side, side, 3) == parameters


@pytest.mark.parametrize(
    ("model", "side", "expected"),
    [
        (AlexNet(), 227, {"conv1": (55, 55, 96), "conv2": (27, 27, 256), "pool5": (6, 6, 256)}),
        (GoogLeNet(), 224, {"stem": (28, 28, 192), "inception5b": (7, 7, 1024)}),
        (ResNet(18), 224, {"stem": (56, 56, 64), "stage4": (7, 7, 512), "pooled": (512,)}),
        (ResNet(50), 8, {"stem": (8, 8, 64), "stage4": (1, 1, 2048)}),
        (ResNet(8), 33, {"stage1": (33, 33, 16), "stage3": (9, 9, 64)}),
    ],
)
def test_named_activations_have_the_published_shapes(model, side, expected):
    assert expected.items() <= activations(model, side, side, 3).items()


def test_googlenet_offers_two_auxiliary_heads_of_weight_three_tenths():
    seen = {}

    def init(x):
        seen.update(GoogLeNet(outputs=7).init(randomness.key(0), x, True)["auxiliary"])

    jax.eval_shape(init, np.zeros((2, 8, 8, 1), np.float32))
    heads = {name: (weight, logits.shape) for name, ((weight, logits),) in seen.items()}
    assert heads == {"4a": (0.3, (2, 7)), "4d": (0.3, (2, 7))}


@pytest.mark.parametrize("shortcut", [True, False])
def test_a_block_with_no_residual_passes_on_its_shortcut_alone(shortcut):
    block = Block(4, 2, Layout((), BASIC, projects=False), shortcut, "none")
    x = np.random.default_rng(0).random((1, 4, 4, 2), np.float32)
    zeros = jax.tree.map(lambda a: np.zeros(a.shape, a.dtype), traced(block, 4, 4, 2)[1])
    expected = np.concatenate([x[:, ::2, ::2] * shortcut, np.zeros((1, 2, 2, 2))], axis=-1)
    np.testing.assert_array_equal(jit(lambda v: block.apply(v, x, False))(zeros), expected)


@pytest.mark.parametrize(
    "model",
    [
        CNN(pool="stochastic", norm="layer", connectivity="local"),
        CNN(pool="mean", norm="batch"),
        AlexNet(),
        GoogLeNet(),
        ResNet(8),
        LeNet(),
    ],
    ids=lambda model: type(model).__name__,
)
def test_bfloat16_computes_but_stores_and_returns_float32(model):
    with kernels.use("cpu"):
        logits, variables = traced(model.clone(dtype="bfloat16"), 8, 8, 1, train=True)
    maps = [a for a in jax.tree.leaves(variables["intermediates"]) if a.ndim == 4]
    assert {a.dtype for a in maps} == {jnp.dtype("bfloat16")}
    kept = jax.tree.leaves([logits, variables["params"], variables.get("batch_stats")])
    assert {a.dtype for a in kept} == {jnp.dtype("float32")}


@pytest.mark.parametrize(
    ("model", "side"),
    [
        (AlexNet(), 8),
        (AlexNet("imagenet"), 64),
        (GoogLeNet(), 4),
        (ResNet(8), 4),
        (ResNet(18, variant="imagenet"), 32),
        (CNN(depth=3, pools=3, pool_stride=3), 27),
    ],
)
def test_too_small_an_image_is_told_a_size_that_works(model, side):
    with pytest.raises(InputError, match=f"data.image_size={side} "):
        traced(model, side - 1, 200, 1)
    assert all(np.prod(shape) for shape in activations(model, side, side, 1).values())


@pytest.mark.parametrize(
    ("model", "row", "way_out"),
    [
        (ResNet(19), (8, 8, 1), r"6n \+ 2"),
        (ResNet(), (64,), "model=mlp"),
        (CNN(), (3,), "model.pool=none"),
        (CNN(features=()), (8,), "model.features"),
    ],
)
def test_bad_input_names_the_way_out(model, row, way_out):
    with pytest.raises(InputError, match=way_out):
        traced(model, *row)


def test_cnn_spreads_its_pooling_over_its_depth_and_reads_signals():
    assert activations(CNN(depth=4, features=(2, 3), hidden=(5,)), 11) == {
        "conv1": (11, 2),
        "conv2": (11, 3),
        "pool2": (6, 3),
        "conv3": (6, 3),
        "conv4": (6, 3),
        "pool4": (3, 3),
        "hidden1": (5,),
    }


def test_cnn_connectivity_decides_the_sharing():
    model = CNN(depth=1, features=(2,), kernel=5, pool="none", hidden=())
    head, filters = 6 * 6 * 2 + 1, (5 * 5 + 1) * 2
    assert count(model, 6, 6, 1) == filters + head
    assert count(model.clone(connectivity="local"), 6, 6, 1) == 6 * 6 * filters + head


@pytest.mark.parametrize("connectivity", ["convolution", "local"])
def test_cnn_receptive_fields_are_what_its_units_depend_on(connectivity):
    model = CNN(3, (1,), 3, connectivity, "mean", pool_window=3, activation="identity")
    ones = jax.tree.map(lambda a: np.ones(a.shape, a.dtype), traced(model, 40)[1]["params"])

    def middle_units(x):
        sown = model.apply({"params": ones}, x, False, mutable=True)[1]["intermediates"]
        return {k: a[0, a.shape[1] // 2, 0] for k, (a,) in sown.items() if a.ndim == 3}

    reach = jit(jax.jacrev(middle_units))(np.zeros((1, 40), np.float32))
    assert {name: np.count_nonzero(g) for name, g in reach.items()} == model.receptive_fields()


def test_cnn_pools_at_random_only_in_training():
    model, x = CNN(1, (2,), pool="stochastic", hidden=()), np.arange(16.0).reshape(2, 8)
    ones = jax.tree.map(lambda a: np.ones(a.shape, a.dtype), traced(model, 8)[1]["params"])

    @jit
    def both(key):
        return [model.apply({"params": ones}, x, train, rngs=key) for train in (True, False)]

    first, second = both(randomness.key(0)), both(randomness.key(1))
    assert (first[0] != second[0]).any() and (first[1] == second[1]).all()
