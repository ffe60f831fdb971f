"""Differences from the baseline, as a forest plot."""

from typing import TYPE_CHECKING, Any

import numpy as np

from research.claims import Where
from research.report import style, wording
from research.report.figures.view import NothingToDraw, View, figure_and_axes
from research.report.inference.judging import DIFFERS

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from research.report.figures.view import Source

MAX_ROWS = 30


@style.drawing()
def effects(
    source: "Source", metric: str | None = None, where: Where | None = None, axes: Any = None
) -> "Figure":
    """Each setting's difference from its baseline."""
    view = View(source, where)
    metric, baselines = view.metric(metric), view.comparison.baselines
    found = view.comparison.comparisons(metric).pairs(np.arange(len(baselines)), baselines)
    known = [row for row in view.rows if baselines[row] >= 0 and np.isfinite(found.difference[row])]
    if not known:
        raise NothingToDraw("no row of the table has a baseline to differ from")
    rows = sorted(view.ranked(known)[:MAX_ROWS])
    bases = np.unique(baselines[rows])
    heading, names = wording.legend(view.changes.iloc[[*rows, *bases]])
    width = style.COLUMN + 0.06 * max(max(map(len, names)) - 12, 0)
    figure, axes = figure_and_axes(axes, size=(width, 0.85 + 0.17 * len(rows)))
    mean, ci = (values[rows] * wording.factor(metric) for values in (found.difference, found.ci))
    places, differs = np.arange(len(rows)), found.verdict[rows] == DIFFERS
    axes.axvline(0, color=style.GREY, linewidth=0.6)
    axes.hlines(places, mean - ci, mean + ci, color=style.COLOURS[0])
    for picked, face in [(differs, style.COLOURS[0]), (~differs, "white")]:
        axes.plot(mean[picked], places[picked], "o", color=style.COLOURS[0], mfc=face, ms=4)
    axes.set_yticks(places, names[: len(rows)])
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.locator_params(axis="x", nbins=5)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    axes.annotate(heading, (0, 1), (-3.5, 1), "axes fraction", "offset points", **_HEADING)
    unit = " (points)" if wording.factor(metric) > 1 else ""
    axes.set_xlabel(f"difference in {wording.name(metric)}{unit}")
    notes = []
    if len(bases) == 1:
        notes.append(f"The baseline is {wording.setting(view.changes, bases[0])}.")
    if np.isfinite(ci).any():
        notes.append(f"Bars are the table's 95% intervals, paired over {view.averaged_over}.")
        notes.append("A filled point differs from its baseline.")
    if np.isnan(ci).any():
        notes.append("A point with no bar is untested, since a test takes two seeds or folds.")
    if len(rows) < len(known):
        which = "best" if view.comparison.ranking else "first"
        notes.append(f"These are the {which} {len(rows)} of {len(known):,} settings.")
    figure.note = " ".join(notes)
    return figure


_HEADING = {"ha": "right", "va": "bottom", "size": 7, "color": style.GREY}
