import jax
import numpy as np
import pytest

from research import Data, InputError, Train
from research.config import values
from research.data.preparation import prepare
from research.learners.self_taught import SelfTaught

LABELS = np.arange(120) % 4
# Each image is filled with a shade that tells its label, and test images are white.
IMAGES = np.broadcast_to(50 * LABELS[:, None, None], (120, 5, 5)).astype(np.uint8)
SOURCE = {"x": IMAGES, "y": LABELS, "x_test": IMAGES | 255, "y_test": LABELS}


def bound(source=SOURCE, classes=("0", "1"), **keys):
    dataset = prepare(values.normalise(SelfTaught(Data(source, classes=classes, limit=10))).data)
    data = dataset.split("train", np.float32)
    learner = values.normalise(SelfTaught(dataset.data, **keys)).bind(data)
    return learner, data.replace(external=learner.external_arrays())


def test_it_trains_on_all_training_images_of_the_other_classes_and_on_no_others():
    learner, data = bound()
    batch = learner.batch(jax.random.key(0), 0, data)
    assert np.asarray(batch)[:, 0, 0, 0] == pytest.approx(50 * LABELS[LABELS > 1] / 255)


def test_an_epoch_is_a_pass_over_the_other_classes():
    learner, data = bound(optimizer="adam", train=Train(epochs=2, batch_size=5))
    assert learner.budget(data).steps == learner.total_steps == 2 * 60 // 5


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"classes": None}, "none is"),
        ({"classes": ("0", "1", "2", "3")}, "none is"),
        ({"source": (IMAGES / 7.0, LABELS)}, "8-bit images"),
    ],
)
def test_it_refuses_data_that_it_cannot_learn_from(keys, words):
    with pytest.raises(InputError, match=words):
        bound(**keys)
