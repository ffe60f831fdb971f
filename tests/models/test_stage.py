import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from research.models import forms
from research.models.cnn import CNN
from research.models.lenet import LeNet

# These programs run once on tiny inputs, so optimising their machine code would only cost time.
jit = functools.partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})


def random_variables(rng, model, image, members=()):
    def draw(leaf):
        return rng.standard_normal((*members, *leaf.shape), np.float32) / 4

    x = jax.ShapeDtypeStruct((2, *image), np.float32)
    return jax.tree.map(draw, jax.eval_shape(lambda x: model.init(jax.random.key(0), x, False), x))


def assert_forms_agree(model, variables, x, transform=lambda function: function):
    """In outputs, named activations, and the gradients for parameters and pixels."""

    def loss(variables, x):
        y, state = model.apply(variables, x, True, mutable=True, rngs=jax.random.key(0))
        return jnp.sin(y).sum(), (y, state["intermediates"])

    gradient = transform(jax.grad(loss, (0, 1), has_aux=True))
    plain = jit(gradient)(variables, x)
    with forms.use("cpu"):
        fast = jit(gradient)(variables, x)
    for actual, expected in zip(jax.tree.leaves(fast), jax.tree.leaves(plain), strict=True):
        tolerance = 1e-4 * max(1, np.abs(expected).max())
        np.testing.assert_allclose(actual, expected, atol=tolerance, strict=True)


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
def test_cpu_form_equals_plain(fields, image):
    rng, model = np.random.default_rng(0), LeNet(hidden=(5,), outputs=3, **fields)
    x = rng.standard_normal((3, *image), np.float32)
    assert_forms_agree(model, random_variables(rng, model, image), x)


def test_initial_values_do_not_depend_on_the_form():
    model, x = LeNet(features=(2,), hidden=()), np.zeros((1, 4, 4, 1), np.float32)
    init = jax.jit(lambda key: model.init(key, x, False))
    plain = init(jax.random.key(0))
    with forms.use("cpu"):
        jax.tree.map(np.testing.assert_array_equal, init(jax.random.key(0)), plain)


def test_ties_in_pooling_go_to_the_same_cell():
    rng, model = np.random.default_rng(0), LeNet(features=(3,), kernel=2, hidden=(), outputs=2)
    # Small integers keep the sums exact, so ties survive any order of summation.
    variables = jax.tree.map(np.sign, random_variables(rng, model, (8, 8, 1)))
    assert_forms_agree(model, variables, np.float32(rng.integers(0, 2, (4, 8, 8, 1))))


def test_cpu_form_equals_plain_under_vmap():
    rng, model = np.random.default_rng(0), LeNet(features=(2, 3), kernel=3, hidden=(), outputs=2)
    variables = random_variables(rng, model, (8, 9, 1), members=(2,))
    x = rng.standard_normal((3, 8, 9, 1), np.float32)
    assert_forms_agree(model, variables, x, lambda function: jax.vmap(function, (0, None)))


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
def test_a_cnn_fuses_only_where_that_changes_nothing(fields, image, is_fused):
    rng, model = np.random.default_rng(0), CNN(features=(2, 3), hidden=(), outputs=3, **fields)
    x, variables = rng.standard_normal((3, *image), np.float32), random_variables(rng, model, image)
    assert_forms_agree(model, variables, x)
    with forms.use("cpu"):
        assert ("gather" in str(jax.make_jaxpr(model.apply, 2)(variables, x, False))) == is_fused
