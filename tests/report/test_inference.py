"""The table of comparisons: its error rates by seeded simulation, and its effects by sweep form."""

import itertools
import pathlib
import runpy
import types

import hypothesis.strategies as st
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from scipy import stats

from research.report import effects
from research.report.comparison import Comparison
from research.report.inference import judging
from research.report.inference.design import Design
from research.report.publishing import report_of

_SCRIPT = pathlib.Path(__file__).parents[2] / "benchmarks" / "false_alarms.py"
simulation = types.SimpleNamespace(**runpy.run_path(str(_SCRIPT)))
WOBBLE = np.array([-0.001, 0, 0.001])


def found(comparison):
    """Each effect's difference, by its key, value and reference."""
    rows = effects.frame(comparison).itertuples()
    return {(row.key, row.value, row.reference): round(row.difference, 6) for row in rows}


@pytest.mark.parametrize(
    ("shape", "noise"), [((6,), "unequal"), ((6,), "one_noisy"), ((2, 3), "shared")]
)
def test_false_alarms_stay_at_5_percent_with_a_best_picked_by_looking(shape, noise):
    share, _ = simulation.false_alarms(shape, getattr(simulation, noise), 400)
    assert 0 < share <= stats.binom.ppf(0.95, 400, 0.05) / 400


def test_three_seeds_find_a_gap_that_the_plain_rule_misses():
    effect, _, _, against_best, plain = simulation.power((2, 2, 3), simulation.equal, 8, 60)
    assert effect == 1 and against_best > 0.75 and plain < 0.2


def test_an_erratic_80_percent_differs_from_3_percent_among_36_rows():
    rng, design = np.random.default_rng(0), simulation.grid((2, 2, 3, 3))
    is_bad = design.codes[:, 0] == 1
    values = np.where(is_bad[:, None], rng.normal(80, 4, (36, 3)), rng.normal(3, 0.4, (36, 3)))
    verdicts = simulation.table_of(design, values).pairs(np.arange(36), 0).verdict
    assert ((verdicts == "differs") == is_bad).all()


def test_one_erratic_row_does_not_hide_the_gap_between_two_steady_ones():
    values = np.array([[3.0, 3.1, 2.9], [5.1, 4.9, 5.0], [20, 80, 50]])
    assert simulation.table_of(simulation.grid((3,)), values).pairs(0, 1).verdict == "differs"


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.sampled_from(simulation.SHAPES[:5]))
def test_a_pair_has_one_verdict_which_its_interval_and_p_agree_with(seed, shape):
    rng, design = np.random.default_rng(seed), simulation.grid(shape)
    values = simulation.unequal(rng, design.codes) + rng.normal(0, 10, (len(design.codes), 1))
    values[rng.random(values.shape) < 0.05] = np.nan
    table, (rows, others) = simulation.table_of(design, values), np.triu_indices(len(values), 1)
    there, back = table.pairs(rows, others), table.pairs(others, rows)
    np.testing.assert_allclose(there.ci, back.ci)
    differs = there.verdict == "differs"
    assert (there.verdict == back.verdict).all() and (differs == (there.p < 0.05)).all()
    assert (differs == (abs(there.difference) > there.ci)).all()
    # So a claim, which takes the plain t-test, holds whenever the table says that it differs.
    plain = simulation.statistics.estimate(values[rows] - values[others])
    assert (plain.p[differs] < 0.05).all()
    for effect in (effect for each in table.effects for effect in each if effect.is_pair):
        pair = table.pairs(*effect.cells[0]).at(0)
        np.testing.assert_array_equal(pair[:3], effect.judged[:3])


def test_rows_that_move_in_step_are_close_however_noisy_their_neighbours(invent):
    noisy = [0.4, 0.55, 0.66]
    rows = [noisy, noisy, [0.3, 0.1, 0.2], [0.1, 0.08, 0.07], np.add(noisy, [0.05, 0.051, 0.05])]
    table = invent(*(({"a": a}, row) for a, row in enumerate(rows))).table
    assert table["verdict"][[1, 4]].tolist() == ["close", "differs"]


def test_two_rows_alone_get_the_paired_t_test():
    values = np.array([[1.0, 2.5, 2.0], [3.0, 4.0, 4.5]])
    pair = simulation.table_of(simulation.grid((2,)), values).pairs(1, 0)
    assert pair.p == pytest.approx(stats.ttest_rel(*values).pvalue)


def test_the_seeds_needed_settle_a_gap_four_times_in_five():
    gaps, design = np.array([0.02, -0.01, 0.02]), simulation.grid((2,))
    seeds = simulation.table_of(design, np.stack([0 * gaps, gaps]), True).pairs(1, 0).seeds_needed
    draws = np.random.default_rng(0).normal(gaps.mean(), gaps.std(ddof=1), (4000, int(seeds[0])))
    assert 0.77 < np.mean(stats.ttest_1samp(draws, 0, axis=1).pvalue < 0.05) < 0.86


@pytest.mark.parametrize(
    ("means", "is_percentage", "margin"),
    [([0.3, 0.1], True, 0.01), ([0.01, 0.9], True, 0.005), ([0], True, 0.002), ([55], False, 1)],
)
def test_the_margin_of_close_follows_the_best_mean(means, is_percentage, margin):
    assert judging.margin_for(np.array(means), is_percentage) == margin


def test_in_a_grid_an_effect_is_averaged_over_the_other_keys_after_tuning(invent):
    errors = {
        ("x", 1): (0.5, 0.1),
        ("x", 2): (0.2, 0.6),
        ("y", 1): (0.3, 0.9),
        ("y", 2): (0.8, 0.6),
    }
    rows = [
        ({"a": a, "b": b, "lr": lr}, error + WOBBLE)
        for (a, b), by_lr in errors.items()
        for lr, error in enumerate(by_lr)
    ]
    assert found(invent(*rows, tune=["lr"])) == {("a", "y", "x"): 0.3, ("b", 2, 1): 0.2}
    report_of("w", baseline={"b": 2})
    written = pd.read_csv("w/effects.csv")
    assert list(written) == ["key", "value", "reference", "difference", "ci", "p", "verdict"]
    assert written.iloc[1, :4].tolist() == ["b", "1", "2", pytest.approx(-0.2)]
    assert written["verdict"].tolist() == ["differs", "differs"]


def test_zipped_keys_have_one_effect(invent):
    rows = [
        ({"a": a, "b": b, "c": c}, 0.1 * a + 0.02 * c + WOBBLE)
        for (a, b), c in itertools.product([(1, "p"), (2, "q")], (0, 1))
    ]
    assert found(invent(*rows)) == {("a,b", "2,q", "1,p"): 0.1, ("c", 1, 0): 0.02}


KERNELS = [
    ({"kernel": "rbf", "gamma": 1}, 0.1 + WOBBLE),
    ({"kernel": "rbf", "gamma": 2}, 0.3 + WOBBLE),
    ({"kernel": "linear"}, 0.5 + WOBBLE),
]


@pytest.mark.parametrize(("sweep", "gap"), [("grid", 0.3), ("one_at_a_time", 0.4)])
def test_a_key_that_only_some_rows_have_is_compared_within_those(invent, sweep, gap):
    expected = {("kernel", "linear", "rbf"): gap, ("gamma", 2, 1): 0.2}
    assert found(invent(*KERNELS, sweep=sweep)) == expected


def test_named_learners_are_a_key_and_have_keys_of_their_own(invent):
    rows = [({"learner": "svm", "svm.C": c}, 0.1 * c + WOBBLE) for c in (1, 2)]
    rows += [({"learner": "knn", "knn.k": k}, 0.1 * k + WOBBLE) for k in (3, 7)]
    comparison = invent(*rows)
    assert list(found(comparison).items()) == [
        (("knn.k", 7, 3), 0.4),
        (("learner", "knn", "svm"), 0.35),
        (("svm.C", 2, 1), 0.1),
    ]
    assert found(Comparison(comparison.tables, ["C", "k"])) == {("learner", "knn", "svm"): 0.2}


def test_a_diverged_member_does_not_tilt_an_average_towards_the_cells_that_are_left(invent):
    rows = [
        ({"a": 0, "b": 0}, [0.1, 0.1, 0.1]),
        ({"a": 0, "b": 1}, [0.1, 0.1, 0.1]),
        ({"a": 1, "b": 0}, [0.2, 0.2, 0.2]),
        ({"a": 1, "b": 1}, [0.8, "diverged", 0.8]),
    ]
    effect = effects.frame(invent(*rows)).set_index("key").loc["a"]
    assert effect["difference"] == pytest.approx(0.4) and effect["ci"] < 0.02


def test_a_grid_of_exact_methods_has_effects_but_no_intervals(invent):
    rows = [({"a": a, "b": b}, [0.1 + 0.2 * a]) for a in (0, 1) for b in (0, 1)]
    table = effects.frame(invent(*rows, exact=True))
    assert table["difference"].tolist() == pytest.approx([0.2, 0])
    assert table[["ci", "p"]].isna().all(axis=None) and set(table["verdict"]) == {"unresolved"}


def test_a_random_sweep_finds_the_key_that_matters_and_blames_no_other():
    rng, verdicts = np.random.default_rng(0), []
    for _ in range(60):
        levels = rng.integers(0, [2, 50, 3, 50], (24, 4))
        design = Design(
            pd.DataFrame(levels.tolist(), columns=list("abcd"), dtype=object), 0, "random"
        )
        # No additive fit is exact, and the seeds agree closely.
        means = 10 * levels[:, 0] + 3 * np.sin(levels[:, 1] / 5)
        table = simulation.table_of(design, means[:, None] + rng.normal(0, 0.01, (24, 3)))
        differs = {
            design.factors[e.factor].keys: e.judged.verdict == "differs" for e, *_ in table.effects
        }
        verdicts.append((differs["a",], differs["c",] or differs["d",]))
    power, alarms = np.mean(verdicts, axis=0)
    assert power == 1 and alarms <= 0.05
