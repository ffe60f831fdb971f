import hypothesis.strategies as st
import numpy as np
import pandas as pd
import pytest
from hypothesis import given

import research
from research import KNN, Data, Experiment, LeastSquares
from research.data import sources
from research.data.preparation import prepare
from research.report.comparison import Comparison
from research.report.tables import Tables
from research.store.workdir import Workdir


def numbered(rows, classes=3, **more):
    y = np.random.RandomState(rows).randint(classes, size=rows)
    return sources.adapt({"x": np.arange(rows, dtype=float), "y": y, **more})


def ids(dataset, split):
    return set(dataset.rows[split].x[:, 0])


@given(st.integers(40, 200), st.integers(2, 7), st.sampled_from([0.1, 0.3]))
def test_each_row_is_tested_once_and_all_folds_train_on_the_same_counts(rows, folds, fraction):
    source = numbered(rows)
    parts = [
        prepare(Data(source, val_fraction=fraction, folds=folds, fold=k)) for k in range(folds)
    ]
    assert sorted(x for part in parts for x in ids(part, "test")) == list(range(rows))
    assert len({part.counts for part in parts}) == 1
    for part in parts:
        assert sorted(x for split in part.rows for x in ids(part, split)) == list(range(rows))
        assert part.scaler.shift == pytest.approx(np.mean(list(ids(part, "train"))))


@given(st.integers(10, 30), st.sampled_from([None, 2, 5]))
def test_a_group_stays_on_one_side_of_every_split(groups, folds):
    source = numbered(120, patient=np.arange(120) % groups)
    for fold in range(folds or 1):
        part = prepare(Data(source, group="patient", folds=folds, fold=fold))
        sides = [{x % groups for x in ids(part, split)} for split in ("train", "val", "test")]
        assert sum(map(len, sides)) == groups == len(set.union(*sides))


def test_resampling_changes_only_the_training_rows():
    first, second = (prepare(Data(limit=100, resample=True, draw=draw)) for draw in (0, 1))
    assert first.counts == second.counts and first.digest != second.digest
    np.testing.assert_equal(first.rows["test"].x, second.rows["test"].x)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (Data(numbered(4), folds=5), "more than the 4 rows"),
        (Data(test="digits", folds=5), "give one of them"),
        (Data(group="patient"), "needs a column or an array named 'patient'"),
        (Data(resample=True), "needs a data.limit"),
        (Data(target="y"), "needs a table"),
    ],
)
def test_what_cannot_be_split_is_refused(data, cause):
    with pytest.raises(research.InputError, match=cause):
        prepare(data)


def test_drawn_data_gives_a_method_without_randomness_an_interval_in_one_program(capsys):
    def line(rng):
        x = rng.normal(size=(50, 1))
        return x, x[:, 0] + rng.normal(size=50)

    results = research.run(Experiment(LeastSquares(Data(line)), seeds=4), workdir="w")
    assert results["test_rmse"].nunique() == 4 and "in 1 program" in capsys.readouterr().err


def tuned_knn(frame, workdir, **data):
    experiment = Experiment(KNN(Data(frame, target="y", **data)), {"k": range(1, 40)}, tune=["k"])
    results = research.run(experiment, workdir=workdir, quiet=True)
    store = Workdir(workdir)
    store.read()
    return results, Comparison(Tables(store))


def noise(rows, seed=0):
    rng = np.random.RandomState(seed)
    return pd.DataFrame(rng.normal(size=(rows, 3)), columns=list("abc")).assign(
        y=np.arange(rows) % 2
    )


def test_tuned_cross_validation_on_random_labels_gives_chance():
    results, comparison = tuned_knn(noise(2400), "w", folds=10)
    assert comparison.table["mean"][0] == pytest.approx(0.5, abs=0.025)
    # What choosing on the test rows would have reported.
    assert results.groupby("fold")["test_error"].min().mean() < 0.475


def test_changing_test_labels_changes_no_choice():
    train, test = noise(200), noise(100, seed=1)
    (before, first), (after, second) = (
        tuned_knn(train, name, test=test.assign(y=y))
        for name, y in [("a", test.y), ("b", 1 - test.y)]
    )
    assert first.choices(0) == second.choices(0)
    assert before["weights_sha256"].tolist() == after["weights_sha256"].tolist()
    np.testing.assert_allclose(before["test_error"], 1 - after["test_error"])


@pytest.mark.slow
def test_compare_tunes_each_method_inside_the_folds_of_a_small_table(command):
    table = noise(45).assign(colour=["red", "blue", None] * 15)
    table.assign(y=np.where(table["a"] > 0, "up", "down")).to_csv("my.csv", index=False)
    status, output, said = command(
        "run", "compare", "data.source=my.csv", "data.folds=3", "--keep=best"
    )
    assert status == 0 and "in 6 programs" in said and "k=31 is above" in said
    names = ["trivial", "least_squares", "linear", "svm", "knn", "mlp"]
    lines = output.strip().split("\n\n")[1].splitlines()[1:]
    assert [line.split()[0] for line in lines] == names
    best = names[Comparison(Tables(Workdir("runs/compare").read())).ranking[0]]
    said = command("predict", "runs/compare", "--input", "my.csv", "--committee")[2]
    assert "a committee of 3" in said and f"learner={best}" in said
    store = Workdir("runs/compare")
    store.read()
    assert Comparison(Tables(store, all=True)).labels["learner"].tolist() == names
    auroc = pd.read_csv("runs/compare/results.csv").groupby("learner")["test_auroc"].median()
    assert auroc["trivial"] == 0.5 and (auroc.drop("trivial") > 0.75).all()


def test_tuning_is_refused_without_validation_rows(command, tmp_path):
    status, _, said = command("run", "knn", "k=1,3", "--tune", "k", "data.val_fraction=0")
    assert status == 2 and "needs validation rows" in said and not (tmp_path / "runs").exists()


def test_a_feature_drawn_with_the_splits_own_seed_does_not_decide_the_split():
    x = np.random.RandomState(0).uniform(size=500)
    rows = prepare(Data(sources.adapt((x, np.arange(500) % 2)))).rows
    assert rows["test"].x.mean() == pytest.approx(0.5, abs=0.1)


def test_the_columns_picked_do_not_change_the_split():
    table = noise(200).assign(a=np.random.RandomState(0).uniform(size=200))
    picks = [{}, {"columns": ("a", "b")}, {"columns": ("b",)}, {"drop": ("a",)}]
    tested = [prepare(Data(sources.adapt(table), **pick)).rows["test"].index for pick in picks]
    assert len(tested[0]) == 40 and len({tuple(rows) for rows in tested}) == 1


def test_data_sets_that_differ_only_in_width_each_get_their_own_programs():
    y, sources = np.arange(40.0), {}
    for width in (2, 3):
        sources[f"of{width}"] = np.random.RandomState(1).normal(size=(40, width)), y
    results = research.run(
        "mlp", {"data.source": sources}, "train.steps=1", workdir="w", quiet=True
    )
    assert results["status"].tolist() == ["ok", "ok"]


@pytest.mark.parametrize(("name", "prefix"), [("Patient", "Dr "), ("case", "P")])
def test_a_column_that_names_who_a_row_is_from_is_pointed_out(name, prefix):
    frame = noise(90).assign(**{name: [f"{prefix}{row // 3}" for row in range(90)]})
    assert any("data.group" in note for note in prepare(Data(sources.adapt(frame))).notes)


def test_columns_to_drop_need_their_brackets(command):
    status, _, said = command("run", "knn", "data.drop=a,b")
    assert status == 2 and "'data.drop=[a,b]' or 'data.drop=[a],[b]'" in said
