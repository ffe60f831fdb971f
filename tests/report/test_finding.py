import numpy as np
import pytest
from scipy import stats

from research.report import finding, terminal, wording

LOW, NEAR, HIGH = [0.10, 0.12, 0.11], [0.12, 0.11, 0.13], [0.50, 0.53, 0.51]


def said(comparison):
    return " ".join(finding.points(comparison))


def test_it_names_the_best_what_that_beats_and_what_it_cannot_be_told_from(invent):
    comparison = invent(({"a": "far"}, HIGH), ({"a": "top"}, LOW), ({"a": "near"}, NEAR))
    text = said(comparison)
    assert text.startswith("Best by validation is a=top, with test error 11.0 ± 2.5%.")
    assert "lower than that of a=far. It cannot be told from a=near." in text
    marks = [line.split()[-1] for line in terminal.render(comparison).splitlines()[2:4]]
    assert marks == ["best", "≈"]


def test_the_seeds_that_it_asks_for_would_find_the_gap_four_times_in_five(invent):
    text = said(invent(({"a": 1}, LOW), ({"a": 2}, NEAR)))
    seeds = int(text.partition("it would take about ")[2].split()[0])
    gaps = np.subtract(NEAR, LOW)
    draws = np.random.default_rng(0).normal(gaps.mean(), gaps.std(ddof=1), (4000, seeds))
    assert 0.77 < np.mean(stats.ttest_1samp(draws, 0, axis=1).pvalue < 0.05) < 0.86


def test_a_gap_that_only_the_correction_leaves_open_says_so(invent):
    rows = [({"a": 1}, LOW), ({"a": 2}, [0.125, 0.134, 0.14]), ({"a": 3}, HIGH), ({"a": 4}, HIGH)]
    assert "points before that correction; the best's" in said(invent(*rows))
    assert "before that" not in said(invent(({"a": 1}, LOW), ({"a": 2}, NEAR)))


def test_a_gap_that_rounds_to_zero_has_no_direction(invent):
    text = said(invent(({"a": 1}, [0.1, 0.3, 0.2]), ({"a": 2}, [0.3, 0.1, 0.201])))
    assert "is 0 ± 50 points." in text


def test_the_best_is_by_validation_even_where_the_test_rows_disagree(invent):
    text = said(invent(({"a": 1}, LOW, 0.9), ({"a": 2}, HIGH, 0.1)))
    assert text.startswith("Best by validation is a=2") and "higher than that of a=1" in text


def test_without_validation_rows_nothing_is_best(invent):
    comparison = invent(({"a": 1}, LOW), ({"a": 2}, HIGH), validation=False)
    assert "No setting is called best" in said(comparison)
    assert "best" not in terminal.render(comparison).partition("\n\n")[0]


def test_one_seed_claims_no_difference(invent):
    text = said(invent(({"a": 1}, [0.1]), ({"a": 2}, [0.5])))
    assert "One seed gives no interval" in text and "no test against a=2" in text
    assert "±" not in text and "lower" not in text


def test_a_method_with_no_randomness_gets_wilsons_interval(invent):
    printed = terminal.render(invent(({}, [0.1]), exact=True))
    low, high = stats.binomtest(100, 1000).proportion_ci(method="wilson")
    assert printed.splitlines()[1].endswith(f"{100 * low:.1f} to {100 * high:.1f}")
    assert "no randomness" in printed and "±" not in printed


def test_folds_are_not_called_seeds(invent):
    printed = terminal.render(invent(({"a": 1}, LOW), ({"a": 2}, NEAR), folds=True))
    assert "Nadeau" in printed and "3 folds" in printed and "seed" not in printed


def test_members_that_are_missing_or_suspect_are_counted(invent):
    rows = ({"a": 1}, [0.1, "diverged", None]), ({"a": 2}, HIGH)
    printed = terminal.render(invent(*rows, stale=["m1-0"]))
    for words in ("so far is a=2", "1 diverged, 1 pending", "1 of 6 members not", "--keep_stale"):
        assert words in printed


@pytest.mark.parametrize(("status", "words"), [(None, "result yet"), ("diverged", "is usable")])
def test_a_study_with_no_result_says_so(invent, status, words):
    rows = [({"a": a, "lr": lr}, [status]) for a in (1, 2) for lr in (1, 2, 3)]
    printed = terminal.render(invent(*rows, tune=["lr"]))
    assert words in printed and "best" not in printed.lower()


def test_a_tuned_table_has_the_chosen_values_and_warns_of_an_edge(invent):
    errors = {0.1: HIGH, 0.2: NEAR, 0.4: LOW}
    rows = [({"a": a, "lr": lr}, errors[lr]) for a in "xy" for lr in errors]
    verdict = {"claim": "x wins", "published": "", "measured": "+0 ± 1", "outcome": "missed"}
    printed = terminal.render(invent(*rows, tune=["lr"], claims=[verdict]))
    table = [line.split()[:2] for line in printed.partition("\n\n")[0].splitlines()]
    assert table == [["a", "chosen"], ["x", "lr=0.4"], ["y", "lr=0.4"]]
    assert "the largest tried" in printed and "missed   x wins: +0 ± 1" in printed


def test_a_long_table_keeps_its_best_row_and_its_width(invent, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    rows = [({"a.rather_long_key": n, "k" * 45: 1}, np.add(LOW, -n / 1e4)) for n in range(200)]
    lines = terminal.render(invent(*rows)).splitlines()
    assert max(map(len, lines)) <= 120 and lines[60].startswith("199 ")
    assert lines[60].endswith("best") and "140 more settings" in " ".join(lines)


@pytest.mark.parametrize(
    ("mean", "ci", "text"),
    [
        (1.2534, 0.5712, "1.25 ± 0.57"),
        (12345.6, 1234.5, "12,300 ± 1,200"),
        (0.5, 0.0996, "0.50 ± 0.10"),
        (-0.001, 1.5, "0.0 ± 1.5"),
        (90.04, 1e-14, "90.0 ± 0.0"),
        (1.234e-9, 2.34e-10, "1.23e-09 ± 2.3e-10"),
        (0.123456, np.nan, "0.123"),
    ],
)
def test_a_mean_has_the_digits_that_its_interval_supports(mean, ci, text):
    assert wording.measurement(mean, ci) == text


def test_rounding_does_not_move_p_across_the_level():
    assert [wording.p_value(p) for p in (0.04999, 0.05, 1e-9)] == ["0.049", "0.050", "<0.001"]
