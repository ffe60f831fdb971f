import json

import hypothesis.strategies as st
import numpy as np
import pytest
from hypothesis import given, settings
from numpy.testing import assert_allclose
from scipy import stats
from sklearn import linear_model, preprocessing

import research
from research import Data
from research.learners.least_squares import LeastSquares, polynomial


@pytest.mark.parametrize(
    ("name", "degree", "digits"), [("norris", 1, 12), ("longley", 1, 10), ("filip", 10, 7)]
)
def test_nists_certified_digits(reference_data, name, degree, digits):
    table = np.loadtxt(reference_data(f"nist/{name}.csv"), delimiter=",", skiprows=1)
    certified = json.loads(reference_data("nist/certified.json").read_text())[name]
    data = Data((table[:, 1:], table[:, 0]), None, "regress", 0, 0, scale="none")
    results = research.run(LeastSquares(data, degree=degree), workdir="w", quiet=True)
    weights = research.load("w")[0].weights
    assert_allclose([*weights["b"], *weights["w"][:, 0]], certified["coefficients"], 10.0**-digits)
    assert results["residual_sd"][0] == pytest.approx(certified["residual_sd"], rel=1e-7)


@pytest.mark.parametrize("shape", [(30, 6), (8, 25)])
@pytest.mark.parametrize("ridge", [0.0, 0.3])
@settings(max_examples=2)
@given(seed=st.integers(0, 999))
def test_it_agrees_with_scikit_learn_on_redundant_data(fit, shape, ridge, seed):
    rng = np.random.default_rng(seed)
    x, y = rng.normal(size=shape) * rng.uniform(0.1, 9, shape[1]), rng.normal(size=(shape[0], 2))
    x[:, 1], x[:, 3] = 0.1, 7 * x[:, 2]
    x[2] = x[0]
    theirs = linear_model.Ridge(len(x) * ridge) if ridge else linear_model.LinearRegression()
    theirs.fit(x, y)
    weights, _ = fit(LeastSquares(ridge=ridge), x, y)
    assert_allclose(weights["w"], theirs.coef_.T, atol=1e-8)
    assert_allclose(weights["b"], theirs.intercept_, atol=1e-8)


@pytest.mark.parametrize("shape", [(30, 6), (8, 25)])
def test_the_predictive_distribution_is_the_gaussian_posteriors(fit, shape):
    rng = np.random.default_rng(0)
    x, y, queries = rng.normal(size=shape), rng.normal(size=shape[0]), rng.normal(size=shape)
    found = fit(LeastSquares(ridge=0.2, sigma=0.5), x, y)[1](queries)
    design, asked = (np.hstack([np.ones((len(a), 1)), a]) for a in (x, queries))
    prior = np.diag([0] + [len(x) * 0.2] * shape[1])
    covariance = 0.25 * np.linalg.inv(design.T @ design + prior)
    assert_allclose(found["prediction"][:, 0], asked @ covariance @ design.T @ y / 0.25)
    assert_allclose(found["sigma"][:, 0] ** 2, 0.25 + np.diag(asked @ covariance @ asked.T))


def test_with_estimated_noise_the_interval_is_students(fit):
    x, y = np.arange(6.0), np.array([0.1, 1.3, 1.8, 3.4, 3.9, 5.2])
    line = stats.linregress(x, y)
    noise = np.sqrt(np.sum((y - line.intercept - line.slope * x) ** 2) / 4)
    reach = stats.t.ppf(0.975, 4) * noise * np.sqrt(1 + 1 / 6 + 6.5**2 / 17.5)
    found = fit(LeastSquares(), x, y)[1](np.array([[9.0]]))
    assert_allclose(found["upper"], [[line.intercept + 9 * line.slope + reach]])
    interpolated = fit(LeastSquares(degree=5), x, y)[1](np.array([[2.0]]))
    assert_allclose(interpolated["prediction"], 1.8)
    assert np.isinf(interpolated["upper"])


def test_polynomial_features_are_scikit_learns():
    x = np.arange(1.0, 7).reshape(2, 3)
    expected = preprocessing.PolynomialFeatures(3, include_bias=False).fit_transform(x)
    assert_allclose(polynomial(x, 3), expected)


def test_many_ridges_on_wide_features_finish(ablax):
    """In a process with a time limit, since batched LAPACK calls can deadlock XLA's threads."""
    rng = np.random.default_rng(0)
    np.savez("a.npz", x=rng.normal(size=(500, 300)), y=rng.normal(size=500))
    done = ablax("run", "least_squares", "data.source=a.npz", "ridge=log(1e-3,1,8)", "--width", 8)
    assert done.returncode == 0 and "test RMSE" in done.stdout
