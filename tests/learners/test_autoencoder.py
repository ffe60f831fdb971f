import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import research
from research import Data, InputError
from research.data.preparation import prepare
from research.models.autoencoder import most_exciting


def run(experiment, *overrides):
    return research.run(experiment, *overrides, workdir="w", quiet=True)


def orientation(filters):
    """From 0, for power spread evenly over directions, to 1, for a single edge direction."""
    power = np.abs(np.fft.fft2(filters, (32, 32))) ** 2
    angle = np.arctan2(*np.meshgrid(np.fft.fftfreq(32), np.fft.fftfreq(32), indexing="ij"))
    return np.abs((power * np.exp(2j * angle)).sum(axis=(1, 2))) / power.sum(axis=(1, 2))


def test_sparsity_gives_edge_detectors_and_without_it_there_are_none():
    results = run("autoencoder", "beta=0,3", "model.hidden=25", "rho=0.01", "weight_decay=1e-4")
    filters = [most_exciting(m.weights["variables"]["params"]) for m in research.load("w")]
    assert_allclose(np.linalg.norm(filters, axis=2), 1, rtol=1e-5)
    plain, sparse = (orientation(each.reshape(25, 8, 8)) for each in filters)
    assert (plain < 0.5).all() and np.mean(sparse > 0.5) > 0.6
    assert results["mean_activation"][0] > 0.1
    assert results["mean_activation"][1] == pytest.approx(0.01, abs=0.002)


def test_a_deep_one_trains_in_minibatches_and_its_codes_feed_another_learner():
    words = ["model.hidden=[48,8]", "model.activation=tanh", "beta=0", "weight_decay=0"]
    words += ["optimizer=adam", "optimizer.lr=0.005", "train.epochs=100"]
    results = run("knn", "after=autoencoder", *(f"after.{word}" for word in words))
    (member,) = research.load("w")
    assert member.weights["x"].shape[1:] == (8,) and results["test_error"][0] < 0.1
    assert member.after.metrics["test_reconstruction_mse"] < 0.03


def test_sparsity_on_units_outside_the_unit_interval_is_refused():
    with pytest.raises(InputError, match="between 0 and 1"):
        run("autoencoder", "model.activation=relu")


@pytest.mark.slow
def test_fine_tuning_starts_from_the_stack_and_improves_on_it():
    results = run("fine_tune", "optimizer=sgd,lbfgs", "optimizer.lr=0", "data.classes=[3,8]")
    untuned, tuned = research.load("w")
    x = prepare(Data()).rows["test"].x
    stack = untuned.after.outputs(x)["scores"][:, 0]
    assert_allclose(untuned.outputs(x)["probabilities"][:, 1], special.expit(stack), atol=1e-4)
    assert tuned.after.id == untuned.after.id
    assert results["train_loss"][1] < results["train_loss"][0] / 2
