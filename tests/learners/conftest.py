import jax
import pytest

from research import Data
from research.config import values
from research.data.preparation import prepare


@pytest.fixture(scope="session")
def fit():
    """Trains a closed form on unscaled arrays, without the engine. Gives (weights, predict)."""

    def train(learner, x, y=None, task=None):
        arrays = {"x": x} if y is None else {"x": x, "y": y}
        dataset = prepare(Data(arrays, task=task, val_fraction=0, test_fraction=0, scale="none"))
        with learner.precision():
            data = dataset.split("train", learner.dtype)
            learner = values.normalise(learner).bind(data)

            @jax.jit
            def solve(data):
                data = data.replace(shared=learner.share(data))
                return learner.group_weights(data) | learner.weights(learner.init(None, data), data)

            weights = jax.device_get(solve(data))

        def predict(queries):
            with learner.precision():
                return jax.device_get(
                    jax.jit(learner.predict)(weights, queries.astype(learner.dtype))
                )

        return weights, predict

    return train
