import jax
import numpy as np
import pytest

from research.errors import InputError
from research.models import MODELS
from research.models.lenet import LeNet


def shapes(model, *image):
    x = np.zeros((2, *image), np.float32)
    return jax.eval_shape(lambda: model.init(jax.random.key(0), x, False))


def test_is_registered():
    assert MODELS.by_name()["lenet"] is LeNet


@pytest.mark.parametrize(("side", "count"), [(32, 61_706), (28, 61_706), (8, 21_386)])
def test_parameter_count(side, count):
    parameters = shapes(LeNet(outputs=10), side, side, 1)["params"]
    assert sum(leaf.size for leaf in jax.tree.leaves(parameters)) == count


def test_names_its_activations():
    model, x = LeNet(), np.zeros((2, 28, 28, 1), np.float32)
    _, state = jax.eval_shape(
        lambda variables: model.apply(variables, x, False, mutable="intermediates"),
        shapes(model, 28, 28, 1),
    )
    assert {name: value.shape for name, (value,) in state["intermediates"].items()} == {
        "pool1": (2, 14, 14, 6),
        "pool2": (2, 5, 5, 16),
        "hidden1": (2, 120),
        "hidden2": (2, 84),
    }


def test_pads_every_convolution_rather_than_run_out_of_image():
    parameters = shapes(LeNet(features=(2, 2, 2)), 32, 32, 1)["params"]
    assert parameters["Dense_0"]["kernel"].shape == (4 * 4 * 2, 120)


@pytest.mark.parametrize(
    ("image", "way_out"), [((64,), "model=mlp"), ((3, 9, 1), "data.image_size=4")]
)
def test_unsuitable_input_names_the_way_out(image, way_out):
    with pytest.raises(InputError, match=way_out):
        shapes(LeNet(), *image)
