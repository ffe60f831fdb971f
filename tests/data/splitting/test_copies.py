import pathlib
import shutil

import hypothesis.strategies as st
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from PIL import Image

import research
from research import Data
from research.data import sources, synthetic
from research.data.preparation import prepare
from research.learners.bayes_filter import BayesFilter


def table(x, y):
    return pd.DataFrame(x).add_prefix("c").assign(y=y)


def measured(rows, seed=0):
    rng = np.random.RandomState(seed)
    return table(rng.normal(size=(rows, 4)).round(3), rng.choice(["u", "v"], rows))


def prepared(source, test=None, **keys):
    return prepare(Data(sources.adapt(source), sources.adapt(test), **keys))


def places(dataset):
    return {name: rows.index.tolist() for name, rows in dataset.rows.items()}


def parted(dataset, original):
    """How many originals lie in more than one split, given each row's original."""
    sides = [set(np.asarray(original)[rows.index]) for rows in dataset.rows.values()]
    return sum(map(len, sides)) - len(set.union(*sides))


def said(dataset):
    return "\n".join(dataset.notes)


@given(st.integers(30, 120), st.integers(1, 200), st.sampled_from([None, 3]), st.booleans())
def test_copies_stay_on_one_side_and_no_row_is_lost(rows, extra, folds, as_arrays):
    original = np.r_[:rows, np.random.RandomState(extra).randint(rows, size=extra)]
    frame = measured(rows).iloc[original]
    source = (frame.iloc[:, :4].to_numpy(), frame["y"].to_numpy()) if as_arrays else frame
    parts = [prepared(source, folds=folds, fold=fold) for fold in range(folds or 1)]
    for part in parts:
        assert parted(part, original) == 0
        assert sorted(np.concatenate([*places(part).values()])) == list(range(rows + extra))
    if folds:
        tested = [row for part in parts for row in places(part)["test"]]
        assert sorted(tested) == list(range(rows + extra))


def test_a_doubled_table_of_coin_tosses_gives_chance_unless_copies_are_ignored():
    pd.concat([measured(500)] * 2).to_csv("t.csv", index=False)
    results = research.run(
        "knn", "k=1", "data.source=t.csv", "data.copies=together,ignore", workdir="w", quiet=True
    )
    together, ignored = results["test_error"]
    assert together == pytest.approx(0.5, abs=0.12) and ignored < 0.25
    assert "1,000 rows have a duplicate" in said(prepared("t.csv"))


def test_copies_are_judged_on_the_source_whatever_columns_are_picked():
    original = np.r_[:100, :50]
    frame = measured(100).assign(flag=np.arange(100) % 2, remark=["1.5", "about 7", *range(98)])
    frame.iloc[original].assign(id=np.arange(150)[::-1]).to_csv("t.csv", index=False)
    picks = [{"drop": ("remark",)}, {"columns": ("flag",)}, {"columns": ("id", "c1")}]
    first, *others = (prepared("t.csv", **pick) for pick in picks)
    assert parted(first, original) == 0 and "100 rows have a duplicate" in said(first)
    assert all(places(other) == places(first) for other in others)
    frame.assign(c0=np.arange(100) // 2 / 7).to_csv("u.csv", index=False)
    assert "duplicate" not in said(prepared("u.csv", columns=("c0",)))


def coins(rng, rows=800):
    return rng.randint(2, size=rows)


def answers(rng):
    mood = rng.normal(size=(800, 1))
    return table((mood + 0.6 * rng.normal(size=(800, 10))).round().clip(-2, 2), mood[:, 0] > 0)


def one_hot(rng):
    levels = rng.randint(4, size=(800, 4))
    return table(np.eye(4)[levels].reshape(800, -1), levels.sum(axis=1) % 2)


FEW_VALUES = {
    "flags": lambda rng: table(rng.randint(2, size=(800, 12)), coins(rng)),
    "age and sex": lambda rng: table(np.c_[rng.randint(70, size=800), coins(rng)], rng.rand(800)),
    "rounded": lambda rng: table(rng.normal(size=800).round(3), coins(rng)),
    "towns": lambda rng: table(rng.normal(size=(40, 4))[rng.randint(40, size=800)], coins(rng)),
    "sparse": lambda rng: table(1 * (rng.rand(800, 60) < 0.03), coins(rng)),
    "a grid run twice": lambda rng: table([*np.ndindex(4, 5, 6)] * 2, rng.rand(240)),
    "correlated answers": answers,
    "one-hot": one_hot,
}


@pytest.mark.parametrize("kind", FEW_VALUES)
def test_rows_that_coincide_among_few_possible_values_are_not_copies(kind):
    for seed in range(3):
        frame = FEW_VALUES[kind](np.random.RandomState(seed))
        assert frame.drop(columns="y").duplicated().sum() > 10
        assert places(prepared(frame)) == places(prepared(frame, copies="ignore"))


@pytest.mark.parametrize(
    "make",
    [
        lambda rng: table(rng.normal(size=300), coins(rng, 300)),
        lambda rng: table(rng.randint(2, size=(300, 30)), coins(rng, 300)),
        lambda rng: table(rng.randint(3, size=(300, 2)), rng.normal(size=300)),
    ],
    ids=["one measurement", "many flags", "only the target is measured"],
)
def test_copies_are_found_with_little_to_go_by(make):
    assert parted(prepared(pd.concat([make(np.random.RandomState(0))] * 2)), [*range(300)] * 2) == 0


def test_a_copy_with_another_label_or_with_gaps_is_a_copy():
    frame = measured(100).mask(np.eye(100, 5, dtype=bool) & (np.arange(5) < 4))
    relabelled = frame.assign(y=frame["y"].to_numpy()[::-1])
    found = prepared(pd.concat([frame, relabelled]))
    assert parted(found, [*range(100)] * 2) == 0 and "200 rows have" in said(found)


def test_generated_data_has_no_copies():
    robot = BayesFilter(world=(0, 1, 1, 0, 2, 0, 0, 2), hit=0.9, miss=0.05, exact=0.9)
    for source in (synthetic.Sine(), synthetic.Adding(500), synthetic.Walks(robot, 2000)):
        assert prepared(source).digest == prepared(source, copies="ignore").digest


def test_folds_with_a_few_copies_still_train_on_the_same_counts():
    frame = measured(300).iloc[np.r_[:300, :20]]
    assert len({prepared(frame, folds=5, fold=fold).counts for fold in range(5)}) == 1


def test_groups_that_share_a_copy_stay_together():
    original = np.r_[:200, 0:100:10]
    frame = measured(200).iloc[original].assign(patient=np.arange(210) // 2)
    for fold in range(3):
        found = prepared(frame, group="patient", folds=3, fold=fold)
        assert parted(found, original) == parted(found, frame["patient"]) == 0


def test_one_row_that_every_group_has_does_not_make_them_one_group():
    x = np.random.RandomState(0).randint(256, size=(100, 8, 8), dtype=np.uint8)
    x[::5] = 0
    found = prepared({"x": x, "y": np.arange(100) % 2, "scan": np.arange(100) // 5}, group="scan")
    assert len(found.rows["test"].x) == 20 and "only the groups are kept whole" in said(found)


def test_rows_that_lie_in_the_test_table_are_not_trained_or_validated_on():
    frame = measured(200).assign(extra=np.arange(200) % 7)
    frame.to_csv("t.csv", index=False)
    test = pd.concat([frame[:60], measured(20, seed=1)])[["y", "c3", "c2", "c1", "c0"]]
    for keys in ({"drop": ("extra",)}, {"columns": ("c0",)}):
        found = prepared("t.csv", test, **keys)
        assert sorted(places(found)["train"] + places(found)["val"]) == list(range(60, 200))
        assert len(places(found)["test"]) == 80 and "left out 60 rows" in said(found)
    assert len(places(prepared("t.csv", test, drop=("extra",), copies="ignore"))["train"]) == 180
    with pytest.raises(research.InputError, match="none is left to train on"):
        prepared("t.csv", "t.csv")


@pytest.mark.parametrize("width", [3, 50])
def test_test_arrays_of_another_precision_are_compared_too(width):
    x, y = np.random.RandomState(0).normal(size=(100, width)), np.arange(100) % 2
    found = prepared((x, y), (x[:30].astype(np.float32), y[:30]), val_fraction=0)
    assert places(found)["train"] == list(range(30, 100))


def test_a_table_of_few_values_loses_no_rows_to_its_test_table():
    train, test = (FEW_VALUES["flags"](np.random.RandomState(seed)) for seed in (0, 1))
    assert len(places(prepared(train, test, val_fraction=0))["train"]) == 800


def test_groups_that_lie_in_the_test_table_are_not_trained_on():
    train = measured(100).assign(patient=np.arange(100) // 5)
    test = measured(30, seed=1).assign(patient=17 + np.arange(30) // 5)
    found = prepared(train, test, group="patient")
    assert sorted(places(found)["train"] + places(found)["val"]) == list(range(85))
    assert "left out 15 rows" in said(found)
    with pytest.raises(research.InputError, match="every value of 'patient' is in both"):
        prepared(train[85:], test, group="patient")


def pictures(folder, numbers):
    """Uncompressed files, which all have one size. Returns the numbers in the order of reading."""
    numbers = sorted(numbers, key=lambda number: number % 2)
    for place, number in enumerate(numbers):
        path = pathlib.Path(folder, "ab"[number % 2], f"{place:03}.bmp")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.random.RandomState(number).randint(256, size=(8, 8), dtype="u1")).save(
            path
        )
    return numbers


def test_copies_of_an_image_stay_together_whether_streamed_resized_or_in_an_array():
    original = pictures("set", [*range(40), *range(30)])
    plain = prepared("set")
    assert parted(plain, original) == 0 < parted(prepared("set", copies="ignore"), original)
    assert places(prepared("set", stream=True)) == places(plain)
    assert places(prepared("set", image_size=1)) == places(plain)
    rows = sources.load("set")
    assert places(prepared((rows.x.read(), rows.y))) == places(plain)


@pytest.mark.parametrize("stream", [False, True])
def test_images_in_data_test_are_left_out_but_a_folders_own_split_stays(stream):
    original = np.array(pictures("set/train", range(40)))
    pictures("set/test", range(30, 50))
    shutil.copytree("set/train", "own")
    given_apart = prepared("own", "set/test", val_fraction=0, stream=stream)
    assert sorted(original[places(given_apart)["train"]]) == list(range(30))
    assert len(places(prepared("set", val_fraction=0, stream=stream))["train"]) == 40
