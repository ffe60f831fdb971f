import hypothesis.strategies as st
import numpy as np
import pytest
from hypothesis import given
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import datasets

from research import Data, InputError
from research.data import labels
from research.data.preparation import prepare
from research.data.sources import embedded


def numbered(y):
    """Each row's only feature is its index."""
    return np.arange(len(y), dtype=float), np.asarray(y)


def test_embedded_sets_are_scikit_learns():
    assert_array_equal(embedded.digits().x.reshape(-1, 64), datasets.load_digits().data)
    assert_array_equal(embedded.digits().y, datasets.load_digits().target)
    assert_array_equal(embedded.diabetes().x, datasets.load_diabetes(scaled=False).data)


@given(
    st.lists(st.integers(8, 60), min_size=2, max_size=6), st.floats(0.05, 0.5), st.integers(0, 9)
)
def test_splits_are_a_stratified_partition(sizes, fraction, seed):
    y = np.repeat(np.arange(len(sizes)), sizes)
    rows = prepare(Data(numbered(y), test_fraction=fraction, split_seed=seed)).rows
    assert sorted(np.concatenate([split.x[:, 0] for split in rows.values()])) == list(range(len(y)))
    assert len(rows["test"].y) == round(fraction * len(y))
    held = np.bincount(rows["test"].y, minlength=len(sizes))
    assert_allclose(held, fraction * np.array(sizes), atol=1.5)


def test_the_split_seed_alone_picks_the_held_out_rows():
    first, again, other = (prepare(Data(split_seed=seed)).digest for seed in (0, 0, 1))
    assert first == again != other


def test_a_class_with_one_row_is_trained_on():
    for seed in range(10):
        found = prepare(Data(numbered([0] * 20 + [1]), test_fraction=0.6, split_seed=seed))
        assert found.counts[1] == 1


def test_fractions_may_be_zero():
    assert list(prepare(Data(val_fraction=0, test_fraction=0)).rows) == ["train"]


def test_scaling_is_fitted_on_training_rows_only():
    x = np.random.default_rng(0).normal(1e9, 2, (100, 3))
    x[:, 2] = 7
    found = prepare(Data((x, np.arange(100) % 2), test=(x + 1000, np.arange(100) % 2)))
    train = found.split("train", np.float32).inputs()
    assert_allclose(train.mean(axis=0), 0, atol=1e-5)
    assert_allclose(train.std(axis=0), [1, 1, 0], atol=1e-5)
    assert found.split("test", np.float32).inputs().min() > 100


@pytest.mark.parametrize("scale", ["none", "unit", "standard"])
def test_images_stay_bytes_and_are_scaled_like_floats(scale):
    found = prepare(Data(scale=scale))
    train = found.split("train", np.float32)
    assert train.stored.dtype == np.uint8
    assert_allclose(train.inputs(), found.scaler(found.rows["train"].x), atol=1e-5, rtol=1e-5)
    assert scale != "unit" or train.inputs().max() == 1


def test_a_limit_samples_a_sorted_file_and_takes_the_start_of_a_named_set():
    assert prepare(Data(numbered([0] * 300 + [1] * 100), limit=40)).counts == (30, 10)
    named = prepare(Data(limit=25, val_fraction=0, test_fraction=0))
    assert_array_equal(named.rows["train"].x, embedded.digits().x[:25])


def test_a_subset_of_classes_keeps_its_labels():
    found = prepare(Data(classes=(7, 2), image_size=12))
    assert found.classes == (2, 7)
    assert found.rows["test"].x.shape[1:] == (12, 12, 1)
    with pytest.raises(InputError, match="unknown class"):
        prepare(Data(classes=(2, 11)))


def test_a_query_is_never_split():
    x, y = numbered(np.arange(90) % 3)
    rows = prepare(Data({"x": x, "y": y, "queries": np.arange(90) // 5})).rows
    assert sum(len(np.unique(split.queries)) for split in rows.values()) == 18


@pytest.mark.parametrize(
    ("y", "task"),
    [
        (["a", "b"], "classify"),
        ([-1.0, 1.0], "classify"),
        (np.arange(1000) % 100, "classify"),
        (np.eye(3)[[0, 1, 2, 1]], "classify"),
        (np.arange(100), "regress"),
        ([0.5, 1.5, 0.5, 1.5], "regress"),
        (embedded.diabetes().y, "regress"),
    ],
)
def test_the_task_is_inferred_from_the_labels(y, task):
    assert labels.infer_task(np.asarray(y)) == task
