"""The statistics, against references and by seeded simulation."""

import hypothesis.strategies as st
import numpy as np
import pytest
from hypothesis import given
from scipy import stats
from sklearn import metrics

from research.learners import classification
from research.report import statistics


@pytest.mark.parametrize("seeds", [3, 5])
def test_intervals_cover_95_percent(seeds):
    found = statistics.estimate(np.random.RandomState(0).normal(2, 3, (20_000, seeds)))
    assert np.mean(abs(found.mean - 2) <= found.ci) == pytest.approx(0.95, abs=0.005)


@given(st.lists(st.floats(-9, 9), min_size=2, max_size=30).filter(lambda v: np.std(v) > 1e-3))
def test_the_interval_and_p_are_students_and_skip_missing_draws(values):
    reference, found = stats.ttest_1samp(values, 0), statistics.estimate([np.nan, *values])
    low, high = reference.confidence_interval()
    assert (found.ci, found.p) == pytest.approx(((high - low) / 2, reference.pvalue), abs=1e-9)


def test_one_seed_gives_no_interval():
    found = statistics.estimate([0.0], grain=0.1)
    assert np.isnan([found.ci, found.p]).all()


def test_folds_widen_the_interval_by_nadeau_and_bengios_factor():
    plain, folded = (statistics.estimate([1, 2, 4, 7, 9], overlap) for overlap in (0, 1 / 4))
    assert folded.ci / plain.ci == pytest.approx(1.5)


def test_error_counts_that_agree_by_chance_are_not_called_different():
    first, second = np.random.RandomState(0).binomial(1, 0.5, (2, 20_000, 2)) / 100
    assert np.mean(statistics.estimate(first - second).p < 0.05) > 0.1
    assert np.mean(statistics.estimate(first - second, grain=0.01).p < 0.05) <= 0.05


def test_holm_by_hand():
    adjusted = statistics.holm([0.04, np.nan, 0.01, 0.03, 0.6])
    np.testing.assert_allclose(adjusted, [0.09, np.nan, 0.04, 0.09, 0.6])


@given(st.integers(1, 500), st.floats(0, 1))
def test_wilsons_interval_is_scipys(count, share):
    wrong = round(share * count)
    expected = stats.binomtest(wrong, count).proportion_ci(method="wilson")
    assert statistics.wilson(wrong / count, count) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("classes", [2, 4])
def test_a_classifiers_metrics_are_scikit_learns(classes):
    rng = np.random.RandomState(0)
    y = rng.choice(classes, 200, p=rng.dirichlet([5] * classes))
    votes = rng.randint(1, 4, (200, classes)) + np.eye(classes)[y]  # with many ties
    p = (votes / votes.sum(axis=1, keepdims=True)).astype(np.float32)
    rows = classification.examine({"prediction": p.argmax(axis=1), "probabilities": p}, y)
    found = classification.summarise({k: np.asarray(v)[None] for k, v in rows.items()}, y, classes)
    scores = p[:, 1] if classes == 2 else p
    assert found["auroc"] == pytest.approx(metrics.roc_auc_score(y, scores, multi_class="ovr"))
    assert 1 - found["balanced_error"] == pytest.approx(
        metrics.balanced_accuracy_score(y, p.argmax(axis=1))
    )
    assert found["brier"] == pytest.approx(((p - np.eye(classes)[y]) ** 2).sum(1).mean(), rel=1e-5)


def test_calibration_error_is_the_gap_within_bins():
    confidence, right = np.array([[0.9, 0.9, 0.5, 0.5]]), np.array([[1, 0, 1, 0]])
    assert classification.calibration_error(confidence, right) == pytest.approx(0.2)


def test_auroc_orders_negative_scores_and_zeros():
    scores = np.array([-3.0, -0.0, 0.0, -1.0, 2.0])
    assert classification.auroc(scores, np.array([0, 0, 1, 1, 1], bool)) == pytest.approx(4.5 / 6)
