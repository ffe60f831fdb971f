import itertools
import re

import numpy as np
import pytest
from scipy import stats

from research.report import finding, terminal, wording
from research.report.sheet import Sheet

LOW, NEAR, HIGH = [0.10, 0.12, 0.11], [0.12, 0.11, 0.13], [0.50, 0.53, 0.51]


def said(comparison):
    return " ".join(finding.points(comparison))


def table_lines(comparison):
    return terminal.render(comparison).split("\n\n")[1].splitlines()


def test_it_opens_with_a_line_for_each_key_the_largest_first(invent):
    rng = np.random.default_rng(0)
    rows = [
        (
            {"inert": inert, "small": small, "large": large},
            0.2 + 0.05 * (small == "q") + 0.3 * (large == "on") + rng.normal(0, 0.001, 4),
        )
        for inert, small, large in itertools.product((1, 2), "pq", ("off", "on"))
    ]
    large, small, inert, best = finding.points(comparison := invent(*rows))[:4]
    ending = r" ± 0\.\d+ points higher with {} than with {} \(differs\)\."
    assert re.fullmatch(r"large: test error is (29\.9|30\.0)\d" + ending.format("on", "off"), large)
    assert re.fullmatch(r"small: test error is (4\.9|5\.0)\d+" + ending.format("q", "p"), small)
    assert inert.startswith("inert: ") and inert.endswith("(close: within 1 point).")
    assert best.startswith("Best by validation is inert=") and "small=p large=off, with" in best
    assert terminal.render(comparison).startswith(large)


def test_it_names_the_key_that_an_effect_depends_on(invent):
    rng = np.random.default_rng(0)
    rows = [
        ({"a": a, "b": b, "c": c}, 0.2 + 0.3 * (a == "y" and b == 2) + rng.normal(0, 1e-4, 3))
        for a, b, c in itertools.product("xy", (1, 2), (1, 2))
    ]
    line = next(line for line in finding.points(invent(*rows)) if line.startswith("a:"))
    assert line.startswith("a: on average, test error is 14.997 ± ")
    assert line.endswith("depends on b: it is 0.0 points at b=1 and +30.0 points at b=2.")


def test_it_names_the_best_what_that_beats_and_what_is_unresolved(invent):
    comparison = invent(({"a": "far"}, HIGH), ({"a": "top"}, LOW), ({"a": "near"}, NEAR))
    text = said(comparison)
    assert "Best by validation is a=top, with test error 11.0 ± 2.5%." in text
    assert "a lower test error than a=far and is unresolved against a=near." in text
    assert re.search(r"With a=near, test error is 1\.0 ± .* about \d+ seeds would settle it", text)
    assert [line.split()[-1] for line in table_lines(comparison)[2:]] == ["best", "?"]


@pytest.mark.parametrize("folds", [False, True])
def test_if_nothing_is_resolved_no_winner_is_named(invent, folds):
    comparison = invent(({"a": "p"}, LOW), ({"a": "q"}, NEAR), folds=folds)
    assert said(comparison).startswith("Nothing is resolved") and "a=p" not in said(comparison)
    assert Sheet(comparison, 9).best is None and "best" not in " ".join(table_lines(comparison))


def test_settings_that_are_all_close_are_not_called_unresolved(invent):
    text = said(invent(({"a": 1}, LOW), ({"a": 2}, LOW)))
    assert text.startswith("No key changes the test error by more than 1 point")
    assert "changes by 0.00 ± 0.10 points from 1 to 2 (close" in text


def test_with_folds_the_best_is_scored_by_each_folds_own_choice(invent):
    comparison = invent(
        ({"a": "far"}, [0.9, 0.92, 0.9]),
        ({"a": "p"}, [0.10, 0.11, 0.12], [0.1, 0.1, 0.3]),
        ({"a": "q"}, [0.14, 0.15, 0.18], [0.2, 0.2, 0.2]),
        folds=True,
    )
    assert "best by validation gives test error 13.0 ± " in said(comparison)
    assert "a=p, which 2 of the 3 folds" in said(comparison) and "11.0" not in said(comparison)
    sheet = Sheet(comparison, 9)
    assert "inside each fold gives test error 13.0 ± " in " ".join(sheet.notes(sheet.columns))


def test_a_value_is_written_alike_in_the_sentences_and_the_table(invent):
    rng = np.random.default_rng(0)
    for _ in range(8):
        spread = 10 ** rng.uniform(-3, -1.5, (4, 1))
        errors = np.array([[0.8], [0.05], [0.3], [0.12]]) + spread * rng.normal(size=(4, 3))
        comparison = invent(*(({"a": a}, row) for a, row in enumerate(errors)))
        table = " ".join(" ".join(table_lines(comparison)).split())
        values = re.findall(r"[\d.]+ ± [\d.]*\d", " ".join(finding.points(comparison)[:2]))
        assert len(values) == 4 and all(value in table for value in values)


def test_an_effect_says_that_it_leaves_out_members_that_diverged(invent):
    rows = ({"lr": 1}, [*HIGH, 0.5]), ({"lr": 2}, [*LOW, "diverged"]), ({"lr": 3}, ["diverged"] * 4)
    line = finding.points(invent(*rows))[0]
    assert "every member diverged at lr=3" in line and "1 member that diverged at lr=2." in line


def test_the_best_is_by_validation_even_where_the_test_rows_disagree(invent):
    text = said(invent(({"a": 1}, LOW, 0.9), ({"a": 2}, HIGH, 0.1), ({"a": 3}, LOW, 0.9)))
    assert "Best by validation is a=2" in text and "a higher test error than a=1 and a=3" in text


def test_without_validation_rows_nothing_is_best(invent):
    comparison = invent(({"a": 1}, LOW), ({"a": 2}, HIGH), validation=False)
    assert "No setting is called best" in said(comparison)
    assert "best" not in " ".join(table_lines(comparison))


@pytest.mark.parametrize(("exact", "remedy"), [(False, "--seeds 3"), (True, "data.folds")])
def test_one_result_a_side_gives_the_gap_and_claims_no_difference(invent, exact, remedy):
    text = said(invent(({"a": 1}, [0.1]), ({"a": 2}, [0.5]), exact=exact))
    assert text.startswith("Nothing is resolved") and remedy in text and "±" not in text
    assert "a: test error is 40.0 points higher with 2 than with 1 (unresolved)." in text


def test_a_method_with_no_randomness_gets_wilsons_interval(invent):
    printed = terminal.render(invent(({}, [0.1]), exact=True))
    low, high = stats.binomtest(100, 1000).proportion_ci(method="wilson")
    assert printed.split("\n\n")[1].endswith(f"{100 * low:.1f} to {100 * high:.1f}")
    assert "no randomness" in printed and "±" not in printed


def test_folds_are_not_called_seeds(invent):
    printed = terminal.render(invent(({"a": 1}, LOW), ({"a": 2}, HIGH), folds=True))
    assert "Nadeau" in printed and "3 folds" in printed and "seed" not in printed


def test_members_that_are_missing_or_suspect_are_counted(invent):
    rows = ({"a": 1}, [0.1, "diverged", None]), ({"a": 2}, HIGH)
    printed = terminal.render(invent(*rows, stale=["m1-0"]))
    for words in (
        "no setting is named",
        "1 diverged, 1 pending",
        "1 of 6 members not",
        "--keep_stale",
    ):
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
    table = [line.split()[:2] for line in printed.split("\n\n")[1].splitlines()]
    assert table == [["a", "chosen"], ["x", "lr=0.4"], ["y", "lr=0.4"]]
    assert "the largest tried" in printed and "missed   x wins: +0 ± 1" in printed


def test_a_long_table_keeps_its_best_row_and_its_width(invent, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    rows = [({"a.rather_long_key": n, "k" * 45: 1}, np.add(LOW, -n / 1e4)) for n in range(200)]
    lines = terminal.render(invent(*rows)).splitlines()
    best = next(line for line in lines if line.endswith("best"))
    assert max(map(len, lines)) <= 120 and best.startswith("199 ")
    assert "140 more settings" in " ".join(lines)


@pytest.mark.parametrize(
    ("mean", "ci", "text"),
    [
        (1.2534, 0.5712, "1.25 ± 0.57"),
        (12345.6, 1234.5, "12,300 ± 1,200"),
        (-35.12, 141.23, "-35.1 ± 141.2"),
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
