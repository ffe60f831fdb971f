import hypothesis.strategies as st
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from sklearn.model_selection import StratifiedGroupKFold

from research import Data
from research.data import sources
from research.data.preparation import prepare
from research.data.splitting import groups


def arrays(y, **more):
    return sources.adapt({"x": np.arange(len(y), dtype=float), "y": y, **more})


def mixed(count, seed):
    """Groups of 1 to 14 rows, each with its own mix of three classes."""
    rng = np.random.RandomState(seed)
    group = np.repeat(np.arange(count), rng.randint(1, 15, count))
    bounds = rng.dirichlet([0.6, 0.3, 0.1], count).cumsum(axis=1)[group, :2]
    return group, (rng.rand(len(group), 1) > bounds).sum(axis=1)


def test_a_class_that_no_group_starts_with_is_spread_over_the_folds_and_the_splits():
    patient, visit = np.divmod(np.arange(200), 4)
    source = arrays(1 * ((patient % 5 == 2) & (visit >= 2)), patient=patient)
    for fold in range(5):
        test = prepare(Data(source, group="patient", folds=5, fold=fold)).rows["test"]
        assert np.bincount(test.y).tolist() == [36, 4]
    rows = prepare(Data(source, group="patient")).rows
    assert [split.y.sum() for split in rows.values()] == [14, 2, 4]


def test_folds_are_as_even_as_scikit_learns():
    ours, theirs = [], []
    for seed in range(10):
        group, y = mixed(60, seed)
        reference = np.zeros(len(y), int)
        for fold, (_, tested) in enumerate(StratifiedGroupKFold(5).split(y, y, group)):
            reference[tested] = fold
        own = groups.assign(group, y, np.full(5, 0.2), np.random.RandomState(seed))
        for found, folds in ((ours, own), (theirs, reference)):
            found.append(np.abs(pd.crosstab(folds, y) / np.bincount(y) - 0.2).to_numpy().mean())
    assert np.mean(ours) <= np.mean(theirs)


def test_thousands_of_groups_give_each_part_its_share_of_each_class():
    group, y = mixed(20_000, 0)
    held = groups.assign(group, y, np.array([0.8, 0.2]), np.random.RandomState(0)) == 1
    assert np.bincount(y[held]) / np.bincount(y) == pytest.approx(0.2, abs=0.001)


@given(st.integers(2, 40), st.integers(2, 6), st.integers(0, 99))
def test_groups_are_whole_and_no_part_is_empty(count, parts, seed):
    group, y = mixed(count, seed)
    part = groups.assign(group, y, np.full(parts, 1 / parts), np.random.RandomState(seed))
    assert len(set(zip(group, part, strict=True))) == count
    assert len(set(part)) == min(parts, count)


def test_the_split_seed_picks_the_groups_even_if_all_differ_in_size():
    patient = np.repeat(np.arange(20), np.arange(5, 25))
    source = arrays(np.arange(len(patient)) % 2, patient=patient)
    tested = (prepare(Data(source, group="patient", split_seed=seed)) for seed in range(5))
    assert len({frozenset(found.rows["test"].groups) for found in tested}) == 5


def test_a_class_of_one_row_is_named_and_trained_on_in_the_folds_that_do_not_test_it():
    source = arrays(np.repeat(["common", "pair", "single", "usual"], [50, 2, 1, 30]))
    parts = [prepare(Data(source, folds=4, fold=fold)) for fold in range(4)]
    assert sorted((p.counts[2], int((p.rows["test"].y == 2).sum())) for p in parts) == [
        (0, 1),
        *[(1, 0)] * 3,
    ]
    assert "the classes 'pair', 'single' have fewer rows than the 4 folds" in parts[0].notes[0]
