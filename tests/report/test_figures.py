import itertools
import shutil
import subprocess

import matplotlib
import numpy as np
import pytest
from scipy import stats

from research.errors import InputError
from research.report import figures, style, terminal

NOISE = np.array([-0.01, 0, 0.01])


def grid(invent, **options):
    """The test error is a + b, and validation prefers the larger b."""
    pairs = itertools.product([0.1, 0.2, 0.3], [0.01, 0.02])
    return invent(*(({"a": a, "b": b}, a + b + NOISE, 1 - b) for a, b in pairs), **options)


def test_labels_are_printed_as_they_are_and_the_users_settings_stay(tmp_path):
    if not shutil.which("pdftotext"):
        pytest.skip("needs pdftotext")
    before = dict(matplotlib.rcParams.copy())
    figure, axes = style.figure()
    axes.plot(["$a$", "$b_$"], [1, 1e4], label="$c^$")
    axes.set(yscale="log", xlabel="$d$ & 50%")
    axes.legend()
    (tmp_path / "f.pdf").write_bytes(style.render(figure)["pdf"])
    text = subprocess.check_output(["pdftotext", "f.pdf", "-"], text=True)
    assert all(label in text for label in ("$a$", "$b_$", "$c^$", "$d$ & 50%", "1000"))
    assert "mathdefault" not in text and b"/Type3" not in (tmp_path / "f.pdf").read_bytes()
    assert dict(matplotlib.rcParams.copy()) == before


def test_series_differ_without_their_colours():
    assert len({(s["marker"], s["linestyle"]) for s in map(style.series, range(40))}) == 40


def test_tiles_go_row_by_row_and_signed_ones_have_zero_as_grey():
    images = np.array([-3.0, 0, 5])[:, None, None] * np.ones((3, 2, 2))
    sheet = style.tiles(images, 2, scale="signed").axes[0].images[0].get_array()
    assert sheet[::3, ::3, 0].tolist() == [[0, 0.5], [1, 1]]


def test_effects_show_paired_differences_and_fill_only_those_that_are_clear(invent):
    base = np.array([0.1, 0.2, 0.3])
    rows = ({"a": 0}, base), ({"a": 1}, base + 0.3 + NOISE), ({"a": 2}, base + 0.01 + NOISE)
    comparison = invent(*rows)
    (axes,) = figures.effects(comparison).axes
    reach = 100 * comparison.table["difference_ci"].to_numpy()[1:, None]
    bars = np.array(axes.collections[0].get_segments())[..., 0]
    assert bars == pytest.approx([[30], [1]] + reach * [-1, 1])
    filled, hollow = axes.lines[1:]
    assert (filled.get_ydata().tolist(), hollow.get_ydata().tolist()) == ([0], [1])


def test_an_axis_has_a_line_for_each_other_setting_or_the_best_by_validation(invent):
    comparison = grid(invent)
    lines = figures.against(comparison, "a").axes[0].lines
    assert np.array([line.get_ydata() for line in lines]) == pytest.approx(
        np.array([[11, 21, 31], [12, 22, 32]])
    )
    _, best = figures.against(comparison, "a", by=[]).axes[0].lines
    assert best.get_ydata() == pytest.approx([12, 22, 32])
    (picked,) = figures.against(comparison, "a", "val_error", {"b": 0.01}).axes[0].lines
    assert picked.get_ydata() == pytest.approx([99] * 3)
    with pytest.raises(InputError, match="did you mean 'test_error'"):
        figures.against(comparison, "a", "test_eror")


def test_keys_varied_one_at_a_time_are_shown_against_the_default_alone(invent):
    base = dict.fromkeys("abcd", 0)
    rows = [(base | {key: 1}, n / 10 + NOISE) for n, key in enumerate(base, 1)]
    comparison = invent((base, 0.5 + NOISE), *rows)
    names = [label.get_text() for label in figures.effects(comparison).axes[0].get_yticklabels()]
    assert names == ["a=1", "b=1", "c=1", "d=1"]
    (line,) = figures.against(comparison, "b").axes[0].lines
    assert line.get_ydata() == pytest.approx([50, 20])
    assert "Best by validation is a=1," in terminal.render(comparison)


def test_panels_of_one_metric_share_a_scale(invent):
    base = dict.fromkeys("abcd", 0)
    rows = [(base | {key: 1}, 0.9 / 3**n + NOISE / 10) for n, key in enumerate(base)]
    comparison = invent((base, 0.02 + NOISE / 10), *rows)
    ((scale, (low, high)),) = {
        (axes.get_yscale(), axes.get_ylim()) for axes in figures.each_axis(comparison).axes
    }
    assert scale == "log" and low < 2 and high > 90
    for row in comparison.tables.rows:
        row.stored.member.curve.update(val_loss=[9, 8, 7], norm=[500, 600, 700])
    training, validation, norm = figures.curves(comparison, ["loss", "val_loss", "norm"]).axes
    assert training.get_ylim() == validation.get_ylim() != norm.get_ylim()


def test_two_axes_make_a_heat_map(invent):
    axes = figures.heat_map(grid(invent)).axes[0]
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("a", "b")
    assert axes.images[0].get_array().data == pytest.approx(np.array([[11, 21, 31], [12, 22, 32]]))


def test_tuning_is_shown_by_the_validation_score(invent):
    (axes,) = figures.tuning(grid(invent, tune=["b"])).axes
    assert axes.get_xlabel() == "b" and axes.lines[0].get_ydata() == pytest.approx([99, 98])


def test_a_curve_is_a_mean_with_its_band_and_ends_where_a_member_stops(invent):
    comparison = invent(({}, [0.1, 0.2, 0.3, "diverged"]))
    for column in comparison.tables.rows[0].stored.member.curve.values():
        column.pop()
    (axes,) = figures.curves(comparison, "loss", log=False).axes
    assert axes.lines[0].get_xydata() == pytest.approx(np.array([[10, 0.6], [20, 0.4]]))
    top = axes.collections[0].get_paths()[0].vertices[:, 1].max()
    assert top == pytest.approx(stats.ttest_1samp([0.3, 0.6, 0.9], 0).confidence_interval().high)
