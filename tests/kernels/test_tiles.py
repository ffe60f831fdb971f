import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from research import kernels
from research.models import pooling
from research.models.cnn import CNN
from research.models.lenet import LeNet

# These programs run once on tiny inputs, so optimising their machine code would only cost time.
jit = functools.partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})


def random_variables(rng, model, image, members=()):
    def draw(leaf):
        return rng.standard_normal((*members, *leaf.shape), np.float32) / 4

    x = jax.ShapeDtypeStruct((2, *image), np.float32)
    return jax.tree.map(draw, jax.eval_shape(lambda x: model.init(jax.random.key(0), x, False), x))


def training(model):
    """Its outputs and named activations, as a function of its variables and pixels."""

    def apply(variables, x):
        y, state = model.apply(variables, x, True, mutable=True, rngs=jax.random.key(0))
        return y, state["intermediates"]

    return apply


def uses_tiles(model, variables, x, target):
    """Only tiles put the batch last."""
    with kernels.use(*target):
        return "(3, 1, 2, 0)" in str(jax.make_jaxpr(training(model))(variables, x))


@pytest.mark.parametrize(
    ("fields", "image"),
    [
        ({}, (28, 28, 1)),
        ({"kernel": 4, "activation": "tanh", "features": (2,)}, (33, 35, 3)),
        ({"kernel": 2, "pool": "mean", "activation": "sigmoid", "features": (2,)}, (9, 14, 2)),
        ({"kernel": 3, "activation": "gelu", "dropout": 0.5, "features": (2,)}, (7, 5, 1)),
        ({"kernel": 1, "features": (3,)}, (2, 3, 2)),
        ({"norm": "batch", "features": (3,)}, (9, 11, 1)),
    ],
    ids=str,
)
def test_lenet_equals_plain(fields, image, assert_equals_plain):
    rng, model = np.random.default_rng(0), LeNet(hidden=(5,), outputs=3, **fields)
    x = rng.standard_normal((3, *image), np.float32)
    assert_equals_plain(training(model), random_variables(rng, model, image), x)


def test_initial_values_do_not_depend_on_the_form():
    model, x = LeNet(features=(2,), hidden=()), np.zeros((1, 4, 4, 1), np.float32)
    init = jax.jit(lambda key: model.init(key, x, False))
    plain = init(jax.random.key(0))
    with kernels.use("cpu"):
        jax.tree.map(np.testing.assert_array_equal, init(jax.random.key(0)), plain)


def test_ties_in_pooling_go_to_the_same_cell(assert_equals_plain):
    rng, model = np.random.default_rng(0), LeNet(features=(3,), kernel=2, hidden=(), outputs=2)
    # Small integers keep the sums exact, so ties survive any order of summation.
    variables = jax.tree.map(np.sign, random_variables(rng, model, (8, 8, 1)))
    assert_equals_plain(training(model), variables, np.float32(rng.integers(0, 2, (4, 8, 8, 1))))


def test_lenet_equals_plain_under_vmap(assert_equals_plain):
    rng, model = np.random.default_rng(0), LeNet(features=(2, 3), kernel=3, hidden=(), outputs=2)
    variables = random_variables(rng, model, (8, 9, 1), members=(2,))
    x = rng.standard_normal((3, 8, 9, 1), np.float32)
    assert_equals_plain(jax.vmap(training(model), (0, None)), variables, x)


@pytest.mark.parametrize(
    ("fields", "image", "is_fused"),
    [
        ({}, (8, 12, 3), True),
        ({"kernel": 4, "pool": "mean", "activation": "gelu"}, (6, 10, 1), True),
        ({}, (9, 9, 1), False),
        ({"pool_window": 3}, (8, 8, 1), False),
        ({"norm": "layer"}, (8, 8, 1), False),
    ],
    ids=str,
)
def test_a_cnn_fuses_only_where_that_changes_nothing(
    fields, image, is_fused, target, assert_equals_plain
):
    rng, model = np.random.default_rng(0), CNN(features=(2, 3), hidden=(), outputs=3, **fields)
    x, variables = rng.standard_normal((3, *image), np.float32), random_variables(rng, model, image)
    assert_equals_plain(training(model), variables, x)
    assert uses_tiles(model, variables, x, target) == is_fused


class Edited(nn.Module):
    """A layer whose formulas a researcher has changed."""

    units: object
    pool: object

    @nn.compact
    def __call__(self, x, train):
        self.sow("intermediates", "input", x)
        return kernels.convolve_and_pool(nn.Conv(3, (3, 3)), x, self.units, self.pool)[1]


def cells(x):
    return kernels.cells(x, (2, 2), (2, 2))


def largest(x):
    return pooling.max_pool(x, (2, 2), (2, 2))


EDITS = {
    "a falling activation": (lambda z: -nn.relu(z), largest, True),
    "the least cell": (nn.relu, lambda x: -largest(-x), True),
    "L2 pooling": (jnp.tanh, lambda x: jnp.sqrt(1 + (cells(x) ** 2).sum(0)), True),
    "a softmax over channels": (nn.softmax, largest, False),
    "a scale from the channels": (lambda z: z / z.shape[-1], largest, False),
    "a constant for each channel": (lambda z: z * np.arange(z.shape[-1]), largest, False),
    "centring over the batch": (nn.relu, lambda x: largest(x - x.mean(0)), False),
    "a learned slope": (lambda z: nn.PReLU()(z), largest, False),
    "subsampling": (nn.relu, lambda x: x[:, 1::2, ::2], False),
}


@pytest.mark.parametrize(("units", "pool", "is_fused"), EDITS.values(), ids=EDITS)
def test_any_edit_to_a_formula_takes_effect_in_every_form(
    units, pool, is_fused, target, assert_equals_plain
):
    rng, model = np.random.default_rng(0), Edited(units, pool)
    x, variables = rng.standard_normal((5, 4, 6, 2), "f"), random_variables(rng, model, (4, 6, 2))
    assert_equals_plain(training(model), variables, x)
    assert uses_tiles(model, variables, x, target) == is_fused
