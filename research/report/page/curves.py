"""The learning curves of the table's rows, as the JSON that `curves.js` draws."""

import math
from typing import Any

import numpy as np

from research.report import wording
from research.report.figures import bands
from research.report.figures.view import View, spans_decades
from research.report.sheet import Sheet

_POINTS_ON_PAGE = 120_000  # about 1.5 MB
_FEWEST_POINTS, _MOST_POINTS = 20, 300  # of one curve
_FIRST_PICKS = 5


def data(sheet: Sheet) -> dict[str, Any] | None:
    """Returns None if no row has a curve. Rows are numbered by their place in the page's table.

    A curve is [the index of its steps in `steps`, its means, its intervals or null].
    """
    if not sheet.comparison.metric:
        return None
    view = View(sheet.comparison)
    logged = bands.Bands(view, least=2)
    places = {row: place for place, row in enumerate(sheet.rows) if row in logged.curves}
    if not places or not logged.default_metrics:
        return None
    room = _POINTS_ON_PAGE // len(places)
    metrics = list(dict.fromkeys(logged.default_metrics + logged.metrics))
    metrics = metrics[: room // _FEWEST_POINTS]
    limit = min(room // len(metrics), _MOST_POINTS)
    labels = view.changes.set_axis(wording.short(list(view.changes)), axis=1)
    steps: dict[tuple[int, ...], int] = {}
    rows, is_thinned = {}, False
    for row, place in places.items():
        curves = {}
        for metric in metrics:
            if band := logged.band(row, metric):
                is_thinned |= len(band.steps) > limit
                curves[metric] = _encode(band, limit, steps)
        rows[place] = {"name": wording.setting(labels, row), "curves": curves}
    baseline = [row for row in sheet.bases[:1].tolist() if row in places]
    picked = sorted({*baseline, *view.spread(list(places), _FIRST_PICKS)})
    first = (logged.band(row, metrics[0]) for row in picked)
    return {
        "metrics": {
            name: {"title": bands.title(name), "quantity": bands.quantity(name)} for name in metrics
        },
        "panels": logged.default_metrics,
        "steps": list(steps),
        "rows": rows,
        "picked": [places[row] for row in picked],
        "log": spans_decades([value for band in first if band for value in band.mean]),
        "note": _note(view, logged, limit if is_thinned else None, len(metrics)),
    }


def _encode(band: bands.Band, limit: int, steps: dict[tuple[int, ...], int]) -> list[Any]:
    """Keeps at most `limit` points, the first and last among them. Adds new steps to `steps`."""
    kept = np.linspace(0, len(band.steps) - 1, min(limit, len(band.steps))).round().astype(int)
    index = steps.setdefault(tuple(band.steps[kept].tolist()), len(steps))
    ci = _rounded(band.ci[kept], 2) if np.isfinite(band.ci).any() else None
    return [index, _rounded(band.mean[kept], 5), ci]


def _rounded(values: np.ndarray, digits: int) -> list[float | None]:
    return [float(f"{v:.{digits}g}") if math.isfinite(v) else None for v in values.tolist()]


def _note(view: View, logged: bands.Bands, limit: int | None, metrics: int) -> str:
    notes = []
    if any(len(members) > 1 for members in logged.curves.values()):
        notes.append(
            f"Lines are means over {view.averaged_over}, and bands are 95% intervals. "
            "A curve ends where its first member stopped."
        )
    if limit:
        notes.append(f"Curves are thinned to {limit} points; curves.csv has them all.")
    if left_out := len(logged.metrics) - metrics:
        notes.append(f"curves.csv has {left_out:,} more of the logged metrics.")
    return " ".join(notes)
