import hypothesis.strategies as st
import numpy as np
import pandas as pd
import pytest
from hypothesis import given

import research
from research import Data
from research.data import sources
from research.data.preparation import prepare
from research.learners.trivial import Trivial
from research.store import origins
from research.store.workdir import Workdir


def dated(y, per_day=1, **more):
    day = np.arange(len(y)) // per_day
    date = pd.Timestamp("2021-03-01") + pd.to_timedelta(day, "D")
    return pd.DataFrame({"date": date, "a": np.random.RandomState(9).rand(len(y)), "y": y, **more})


def walk(rows, seed=0):
    return np.random.RandomState(seed).normal(size=rows).cumsum()


def prepared(source, **keys):
    return prepare(Data(sources.adapt(source), **keys))


def places(dataset):
    return {name: sorted(rows.index.tolist()) for name, rows in dataset.rows.items()}


def is_in_order(dataset, times):
    train, val, test = (np.asarray(times)[rows.index] for rows in dataset.rows.values())
    return train.max() < val.min() and val.max() < test.min()


def test_a_series_is_tested_on_its_last_rows_and_validated_on_those_before():
    dated(walk(200)).to_csv("t.csv", index=False)
    expected = {"train": [*range(144)], "val": [*range(144, 160)], "test": [*range(160, 200)]}
    for keys in ({}, {"drop": ("date",)}, {"columns": ("a",)}, {"time": "Date"}):
        assert places(prepared("t.csv", **keys)) == expected
    found = prepared("t.csv")
    assert found.data.time == "date" and any("data.time=none" in note for note in found.notes)
    assert places(prepared("t.csv", time=None))["test"][0] < 50


def test_folds_go_forward():
    for fold in range(4):
        found, start = places(prepared(dated(walk(200)), folds=4, fold=fold)), 40 * (fold + 1)
        assert found["train"] + found["val"] == list(range(start))
        assert found["test"] == list(range(start, start + 40)) and len(found["val"]) == start / 10


@given(st.integers(8, 60), st.integers(0, 99), st.sampled_from([None, 2, 5]), st.booleans())
def test_held_out_rows_are_strictly_later_however_times_repeat(days, seed, folds, is_limited):
    rng = np.random.RandomState(seed)
    times = rng.permutation(np.repeat(np.arange(days), rng.geometric(0.1, days)))
    source = {"x": rng.rand(len(times)), "y": rng.rand(len(times)), "t": times}
    for fold in range(folds or 1):
        found = prepared(source, time="t", folds=folds, fold=fold, limit=5 if is_limited else None)
        assert is_in_order(found, times)


@pytest.mark.parametrize("folds", [None, 3])
@pytest.mark.parametrize("shop", [np.arange(600) % 20, np.arange(600) // 7], ids=["lasts", "brief"])
def test_with_groups_held_out_rows_are_both_later_and_of_other_groups(shop, folds):
    frame = dated(walk(600), per_day=5, shop=shop)
    for fold in range(folds or 1):
        found = prepared(frame, time="date", group="shop", folds=folds, fold=fold)
        sides = [set(shop[rows.index]) for rows in found.rows.values()]
        assert is_in_order(found, frame["date"]) and sum(map(len, sides)) == len(set.union(*sides))


def test_with_a_test_table_the_latest_training_rows_validate():
    frame = dated(walk(250))
    found = prepared(frame[:200], test=sources.adapt(frame[200:]))
    assert places(found)["val"] == list(range(180, 200))


@pytest.mark.parametrize(
    "make",
    [
        lambda rng: dated(rng.normal(size=300)),
        lambda rng: dated(rng.standard_cauchy(300)),
        lambda rng: dated(1 * (rng.rand(500) < 0.02)),
        lambda rng: dated(rng.choice(list("uvw"), 300), per_day=6).sort_values(["date", "y"]),
        lambda rng: pd.concat([dated(rng.normal(size=150))] * 3),
    ],
    ids=["normal", "heavy tails", "a rare class", "sorted within a day", "copies"],
)
def test_independent_rows_with_a_date_are_shuffled(make):
    assert {prepared(make(np.random.RandomState(seed))).data.time for seed in range(20)} == {"auto"}


@pytest.mark.parametrize(
    "make",
    [
        lambda rng: dated(rng.normal(size=150).cumsum()).sample(frac=1, random_state=rng),
        lambda rng: dated(np.where(rng.rand(800) < np.linspace(0.2, 0.8, 800), "up", "down")),
        lambda rng: dated(rng.normal(size=(80, 20)).cumsum(axis=0).ravel(), per_day=20),
        lambda rng: dated(rng.normal(size=150).cumsum()).set_index("date"),
    ],
    ids=["a shuffled walk", "drifting classes", "twenty walks", "an index"],
)
def test_serial_dependence_is_found(make):
    assert {prepared(make(np.random.RandomState(seed))).data.time for seed in range(5)} == {"date"}


def test_what_depends_on_age_or_on_the_group_is_not_a_series():
    ages = dated(np.arange(200.0) + walk(200)).rename(columns={"date": "birth_date"})
    assert prepared(ages).data.time == "auto"
    patient = np.arange(400) // 8
    visits = dated(np.random.RandomState(0).normal(size=50)[patient], patient=patient)
    assert prepared(visits, group="patient").data.time == "auto"


def test_years_months_and_rows_without_a_time():
    months = [f"{2000 + row // 12}-{row % 12 + 1:02}" for row in range(100)][::-1]
    frame = dated(walk(100), month=months, year=[*range(1900, 1999), None])
    assert places(prepared(frame, time="month"))["test"] == list(range(20))
    found = prepared(frame, time="year")
    assert places(found)["test"] == list(range(79, 99)) and 99 in places(found)["train"]


@pytest.mark.parametrize(
    ("source", "keys", "cause"),
    [
        (dated(walk(30)), {"time": "data"}, "did you mean 'date'"),
        (dated(walk(30), site=["n", "s"] * 15), {"time": "site"}, "needs dates or numbers"),
        (dated(walk(30), per_day=30), {"time": "date"}, "too few values of 'date'"),
        (dated(walk(30), per_day=6), {"time": "date", "folds": 5}, "needs 7 different values"),
        ("digits", {"time": "date"}, "needs a column or an array named 'date'"),
    ],
)
def test_what_cannot_be_split_by_time_is_refused(source, keys, cause):
    with pytest.raises(research.InputError, match=cause):
        prepared(source, **keys)


def test_a_stored_member_finds_its_rows_again_with_time_on_or_off():
    dated(walk(200)).to_csv("t.csv", index=False)
    research.run("knn", "data.source=t.csv", "data.time=auto,none", workdir="w", quiet=True)
    store = Workdir("w")
    store.read()
    first_tested = {
        stored.member.values["data.time"]: places(origins.dataset_of(stored))["test"][0]
        for stored in store.members.values()
    }
    assert first_tested["date"] == 160 and first_tested[None] < 50


def test_of_folds_by_time_the_latest_predicts(capsys):
    frame = dated(np.arange(200.0) + np.random.default_rng(0).normal(size=200))
    frame.to_csv("t.csv", index=False)
    research.run(Trivial(), "data.source=t.csv", "data.folds=3", workdir="w")
    assert "3 folds that grow with time, from 45 train" in capsys.readouterr().err
    by_fold = [member.predict(frame[-1:]).item() for member in research.load("w")]
    for committee in (False, True):
        found = research.predict("w", frame[-1:], committee=committee)["prediction"].item()
        assert found == pytest.approx(by_fold[2]) and found > by_fold[1] > by_fold[0]
