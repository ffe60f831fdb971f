"""`index.html`: one file that needs no other, and no network."""

import base64
import collections
import math
import re
import shlex
import struct
from collections.abc import Mapping, Sequence
from typing import Any

from research.errors import counted
from research.report import finding, style, wording
from research.report.comparison import Comparison
from research.report.gallery import Gallery, Picture
from research.report.page import curves, template
from research.report.paper.layout import Layout
from research.report.sheet import Column, Sheet
from research.store.records import Provenance

_PIXELS_PER_INCH = 136


def render(
    sheet: Sheet,
    paper: Layout | None,
    table_files: Mapping[str, bytes],
    figures: Sequence[Picture],
    gallery: Gallery,
    commands: Sequence[Sequence[str]],
    troubles: Sequence[str],
) -> str:
    """Returns the page.

    Args:
        paper: the paper's table, if the user laid one out.
        table_files: the contents of `table.tex` and `table.md`, by those names.
        figures: the general figures of the table.
        commands: the words of each command that it takes to repeat the report.
    """
    comparison, command = sheet.comparison, sheet.comparison.tables.command
    # What is compared comes before the further metrics, so that a narrow screen shows it.
    columns = sorted((c for c in sheet.columns if any(c.cells)), key=lambda c: c.is_further)
    opening, *points = finding.points(comparison)
    headline, *lead = re.split(r"(?<=\)\.) (?=[A-Z])", opening, maxsplit=1)  # after a verdict
    logged = curves.data(sheet)
    scripts = ["page.js", "table.js", *(["chart.js", "curves.js"] if logged else [])]
    return template.PAGE.render(
        css=template.asset("page.css"),
        script="\n".join(map(template.asset, scripts)),
        name=command.name,
        about=command.about,
        size=_size(comparison),
        headline=headline,
        lead=lead,
        points=points,
        cautions=[*finding.cautions(comparison), *troubles],
        claims=command.claims,
        columns=columns,
        rows=[
            (row == sheet.best, [_cell(column, place) for column in columns])
            for place, row in enumerate(sheet.rows)
        ],
        table_notes=sheet.notes(columns),
        latex=_data_url(table_files["table.tex"], "application/x-tex"),
        markdown=_data_url(table_files["table.md"], "text/markdown"),
        curves=logged,
        paper=paper,
        own=list(map(_figure, gallery.own)),
        figures=list(map(_figure, figures)),
        learned=list(map(_figure, gallery.learned)),
        member=_pictured_member(comparison, gallery),
        shows_best=any((row.id,) == gallery.members[:1] for row in comparison.best_members),
        notes=command.notes,
        commands=[shlex.join(["ablax", *words]) for words in commands],
        in_python=command.in_python,
        setup=_setup(command.provenance),
    )


def _data_url(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def _cell(column: Column, place: int) -> tuple[str, str, str | None]:
    """A cell's text, its CSS class, and the number that it is sorted by, if it has one."""
    text = column.cells[place]
    order = column.order[place] if column.order else None
    key = None if order is None else "" if math.isnan(order) else f"{order:.8g}"
    return (text, column.role, key) if column.is_text else (template.with_minus(text), "", key)


def _figure(picture: Picture) -> dict[str, Any]:
    """A figure for the template. Its size goes by its inches, so that all have one type size."""
    width, height = struct.unpack(">II", picture.png[16:24])
    return {
        "name": picture.name,
        "caption": picture.caption,
        "png": _data_url(picture.png, "image/png"),
        "pdf": _data_url(picture.pdf, "application/pdf"),
        "width": round(_PIXELS_PER_INCH * width / style.DPI),
        "height": round(_PIXELS_PER_INCH * height / style.DPI),
    }


def _size(comparison: Comparison) -> str:
    tables = comparison.tables
    size = f"{counted(len(tables.rows), 'member')} in {counted(len(tables.labels), 'setting')}"
    return f"{size}, {len(comparison.labels):,} after tuning" if comparison.tuned else size


def _pictured_member(comparison: Comparison, gallery: Gallery) -> str:
    """Names the member in the pictures. It was the run's best, but may not be this report's."""
    tables = comparison.tables
    row = next((row for row in tables.rows if (row.id,) == gallery.members[:1]), None)
    if not row:
        return ""
    words = [wording.setting(tables.labels, row.setting)] if tables.labels.shape[1] else []
    words.append(f"seed {row.seed}")
    if row.fold is not None:
        words.append(f"fold {row.fold}")
    return f"Member {row.id}: {', '.join(words)}."


def _setup(provenance: Provenance) -> dict[str, str]:
    devices = collections.Counter(provenance.devices)
    found = {
        "versions": ", ".join(f"{name} {number}" for name, number in provenance.versions.items()),
        "devices": ", ".join(f"{number} × {kind}" for kind, number in devices.items()),
        "git commit": provenance.git_commit,
        "XLA flags": provenance.precision.get("xla_flags"),
    }
    return {name: text for name, text in found.items() if text}
