"""Tuning, differences and claims, on studies whose results are made up."""

import types

import numpy as np
import pytest

from research.claims import Close, Falls, Higher, Lower, Rises, Within
from research.errors import InputError
from research.learners.base import Criterion
from research.report import verdicts
from research.report.comparison import Comparison
from research.report.tables import Tables
from research.store.records import (
    CommandRecord,
    Inputs,
    Listed,
    MemberRecord,
    SettingRecord,
    Stored,
    WaveRecord,
)


def made_up(*settings, folds=False, **command):
    """Each is (labels, test errors) or (labels, test errors, validation errors); None diverged."""
    members, listed = {}, []
    for labels, tests, *vals in settings:
        listed.append(SettingRecord(labels, []))
        wave = WaveRecord(
            **dict.fromkeys(["id", "method", "data", "code"], ""),
            command=0,
            width=1,
            criterion=Criterion("error"),
            exact=len(tests) == 1,
            inputs=Inputs(sizes={"train": 4, "test": 1}),
            members=[],
        )
        for draw, (test, val) in enumerate(zip(tests, vals[0] if vals else tests, strict=True)):
            id_, status = f"m{len(members)}", "diverged" if test is None else "ok"
            metrics = {"val_error": val, "test_error": test, "test_count": 10**6}
            metrics = {} if test is None else metrics
            member = MemberRecord(id=id_, values={}, seed=draw, status=status, metrics=metrics)
            members[id_] = Stored(member, wave)
            listed[-1].members.append(Listed(id_, 0, draw) if folds else Listed(id_, draw))
    latest = CommandRecord(words=[], started="", settings=listed, **command)
    return Tables(types.SimpleNamespace(members=members, commands=[latest]))


def test_the_best_of_coin_tosses_scores_a_half_when_each_fold_chooses():
    rng, nested, pooled = np.random.default_rng(0), [], []
    for _ in range(30):
        # A fold's validation rows are the next fold's test rows.
        errors = rng.binomial(20, 0.5, (12, 5)) / 20
        rows = (({"a": a}, list(e), list(np.roll(e, -1))) for a, e in enumerate(errors))
        comparison = Comparison(made_up(*rows, folds=True))
        nested.append(comparison.best_score().mean)
        pooled.append(errors[comparison.ranking[0]].mean())
    assert np.mean(pooled) < 0.44 and np.mean(nested) == pytest.approx(0.5, abs=0.025)


def test_without_folds_the_best_score_is_the_best_rows():
    tables = made_up(({"a": 0}, [0.1, 0.2], [0.5, 0.1]), ({"a": 1}, [0.3, 0.5], [0.2, 0.2]))
    assert Comparison(tables).best_score().mean == pytest.approx(0.4)


def test_differences_are_paired_over_the_seeds_that_both_have():
    tables = made_up(({"a": 0}, [0.1, 0.5, 0.9, 0.3]), ({"a": 1}, [0.111, 0.509, None, 0.31]))
    row = Comparison(tables).table.iloc[1]
    assert row["difference"] == pytest.approx(0.01) and row["p"] < 0.05 and row["n_diverged"] == 1


def test_an_exact_method_has_wilsons_interval_only_but_others_can_be_compared_with_it():
    tables = made_up(({"a": 0}, [0.1]), ({"a": 1}, [0.2, 0.3, 0.4]), ({"a": 2}, [0.2]))
    table = Comparison(tables).table
    assert np.isnan(table["ci"][0]) and table["wilson_low"][0] < 0.1 < table["wilson_high"][0]
    assert table["difference_ci"][1] >= table["ci"][1] and table["seeds_needed"][1] > 3
    assert table["difference"][2] == pytest.approx(0.1) and np.isnan(table["p"][2])


def test_a_baseline_on_one_axis_pairs_rows_that_are_otherwise_alike():
    grid = [({"a": a, "b": b}, [0.1, 0.2]) for a in ("x", "y") for b in (0.001, 1 / 3)]
    assert Comparison(made_up(*grid), baseline={"a": "y"}).baselines.tolist() == [2, 3, -1, -1]
    assert Comparison(made_up(*grid), baseline={"b": "0.3333"}).baselines.tolist() == [1, -1, 3, -1]
    with pytest.raises(InputError, match="no row of the table has a=z"):
        Comparison(made_up(*grid), baseline={"a": "z"})


def test_a_setting_that_diverged_never_wins_and_never_vanishes():
    tables = made_up(
        ({"a": "x", "lr": 1.0}, [0.0, None]),
        ({"a": "x", "lr": 0.1}, [0.4, 0.5]),
        ({"a": "y", "lr": 1.0}, [0.0, None]),
        ({"a": "z", "lr": 1.0}, [None, None]),
    )
    comparison = Comparison(tables, tune=["lr"])
    assert comparison.choices(0) == {"lr": [0.1]} and comparison.ranking == [0, 1]
    assert comparison.table["n_diverged"].tolist() == [0, 1, 2]


def test_each_fold_chooses_by_its_own_validation_rows_and_an_edge_is_pointed_out():
    tables = made_up(
        ({"C": 0.1}, [0.9, 0.0, 0.0], [0.1, 0.5, 0.5]),
        ({"C": 1.0}, [0.0, 0.0, 0.0], [0.3, 0.3, 0.3]),
        ({"C": 10.0}, [0.0, 0.6, 0.3], [0.9, 0.2, 0.2]),
        folds=True,
        tune=["C"],
    )
    comparison = Comparison(tables)
    assert comparison.choices(0) == {"C": [0.1, 10.0, 10.0]}
    assert [row.id for row in comparison.best_members] == ["m7", "m8", "m0"]
    assert comparison.table["mean"][0] == pytest.approx(0.6)
    assert comparison.table["ci"][0] == pytest.approx(4.3027 * 0.3 * (1 / 3 + 1 / 4) ** 0.5, 1e-4)
    assert "the best C is the largest tried" in comparison.edges[0]
    assert len(Comparison(tables, tune=["none"]).table) == 3


def test_a_tie_is_no_win_and_no_sign_that_a_range_is_too_narrow():
    tables = made_up(
        *(({"C": c}, [0.2, 0.3], [v, v]) for c, v in [(0.1, 0.1), (1.0, 0.1), (9.0, 0.4)])
    )
    assert Comparison(tables).tied == [1] and not Comparison(tables, tune=["C"]).edges


NOISY = (
    *(
        ({"m": "slow", "n": n}, [e - 0.001, e, e + 0.002])
        for n, e in [(1, 0.3), (2, 0.25), (4, 0.2)]
    ),
    *(
        ({"m": "fast", "n": n}, [e, e - 0.001, e + 0.001])
        for n, e in [(1, 0.3), (2, 0.1), (4, 0.0144)]
    ),
    *(({"m": "vague", "n": n}, [0.5 - n / 9, 0.1, n / 15]) for n in (1, 2, 4)),
    *(({"m": "exact", "n": n}, [e]) for n, e in [(1, 0.5), (2, 0.6), (4, 0.1)]),
    *(({"m": "lost", "n": n}, [0.0, 0.0, None]) for n in (1, 2, 4)),
)
E, SLOW, FAST = "test_error", {"m": "slow"}, {"m": "fast"}


@pytest.mark.parametrize(
    ("holds", "misses"),
    [
        (Within(E, at_most="1.4%", where=FAST | {"n": 4}), Within(E, None, 0.014, FAST | {"n": 4})),
        (Within(E, 0.19, 0.31, SLOW), Within(E, 0.21, where=SLOW)),
        (Within(E, 0.21, where=SLOW, average=True), Within(E, 0.26, where=SLOW, average=True)),
        (Within(E, at_most=0.6, where={"m": "exact"}), Within(E, at_most=1, where={"m": "lost"})),
        (Within("val_error", 0, where=SLOW), Within("absent", 0, where=SLOW)),
        (Lower(E, FAST | {"n": [2, 4]}, than=SLOW), Lower(E, FAST, than=SLOW)),
        (Higher(E, SLOW | {"n": 2}, FAST), Higher(E, SLOW | {"n": 1}, {"m": "vague"})),
        (Higher(E, {"m": "exact", "n": 2}, {"n": 1}), Higher(E, {"m": "exact", "n": 4}, {"n": 1})),
        (Close(E, SLOW | {"n": 1}, FAST, 0.01), Close(E, SLOW | {"n": 4}, {"m": "vague"}, 0.1)),
        (Falls(E, "n", {"m": ["slow", "fast"]}), Rises(E, "n", SLOW)),
        (Falls(E, "n", FAST, than=SLOW, log=True), Falls(E, "n", SLOW, than=FAST, log=True)),
        (Rises(E, "n", {"m": "exact", "n": [1, 2]}), Falls(E, "n", {"m": "exact"})),
        (Falls(E, "n", SLOW), Falls(E, "n", {"m": "vague"})),
    ],
)
def test_each_kind_of_claim_holds_and_fails_when_it_should(holds, misses):
    comparison = Comparison(made_up(*NOISY))
    outcomes = [verdicts.judge(claim, comparison).outcome for claim in (holds, misses)]
    assert outcomes == ["held", "missed"]


@pytest.mark.parametrize(
    "claim",
    [
        Within(E),
        Within(E, "much"),
        Lower(E, {"m": "typo"}, SLOW),
        Lower(E, SLOW, SLOW),
        Falls(E, "k"),
    ],
)
def test_a_claim_that_could_not_be_judged_is_refused(claim):
    with pytest.raises(InputError):
        verdicts.check([claim], made_up(*NOISY).labels)
