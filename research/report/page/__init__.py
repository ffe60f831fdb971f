"""`index.html`: one file that needs no other, and no network."""

import base64
import collections
import importlib.resources
import math
import shlex
import struct
from collections.abc import Sequence
from typing import Any

from research.errors import counted
from research.report import finding, style, wording
from research.report.comparison import Comparison
from research.report.gallery import Gallery, Picture
from research.report.sheet import Column, Sheet
from research.store.records import Provenance


def render(
    sheet: Sheet,
    figures: Sequence[Picture],
    gallery: Gallery,
    commands: Sequence[Sequence[str]],
    troubles: Sequence[str],
) -> str:
    """`commands` are the words of those that repeat it."""
    import jinja2

    comparison, command = sheet.comparison, sheet.comparison.tables.command
    folder = importlib.resources.files(__name__)
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    columns = _ordered([column for column in sheet.columns if any(column.cells)])
    return environment.from_string((folder / "page.html").read_text("utf-8")).render(
        css=(folder / "page.css").read_text("utf-8"),
        script=(folder / "page.js").read_text("utf-8"),
        name=command.name,
        about=command.about,
        size=_size(comparison),
        finding=finding.points(comparison),
        cautions=[*finding.cautions(comparison), *troubles],
        claims=command.claims,
        columns=columns,
        rows=[
            (row == sheet.best, [_cell(column, place) for column in columns])
            for place, row in enumerate(sheet.rows)
        ],
        table_notes=sheet.notes(columns),
        own=list(map(_figure, gallery.own)),
        figures=list(map(_figure, figures)),
        learned=list(map(_figure, gallery.learned)),
        member=_member(comparison, gallery),
        shows_best=any((row.id,) == gallery.members[:1] for row in comparison.best_members),
        notes=command.notes,
        commands=[shlex.join(["ablax", *words]) for words in commands],
        in_python=command.in_python,
        setup=_setup(command.provenance),
    )


def _ordered(columns: list[Column]) -> list[Column]:
    """What is compared comes before the further metrics, so that a narrow screen shows it."""
    return sorted(columns, key=lambda column: column.is_further)


def _cell(column: Column, place: int) -> tuple[str, str, str | None]:
    """Its text, its class, and the number that it is sorted by."""
    text = column.cells[place]
    if not column.is_text:
        text = text.replace("-", "–" if text.strip() == "-" else "−")
    order = column.order[place] if column.order else None
    key = None if order is None else "" if math.isnan(order) else f"{order:.8g}"
    return text, column.role * column.is_text, key


def _figure(picture: Picture) -> dict[str, Any]:
    """Its sizes on the page go by its inches, so that all figures have the same type size."""
    width, height = struct.unpack(">II", picture.png[16:24])
    return {
        "name": picture.name,
        "caption": picture.caption,
        "data": base64.b64encode(picture.png).decode(),
        "width": round(136 * width / style.DPI),
        "height": round(136 * height / style.DPI),
        "least": round(min(80 * width / style.DPI, 900)),
    }


def _size(comparison: Comparison) -> str:
    tables = comparison.tables
    tuned = f", {len(comparison.labels):,} after tuning" * bool(comparison.tuned)
    return (
        f"{counted(len(tables.rows), 'member')} in {counted(len(tables.labels), 'setting')}{tuned}"
    )


def _member(comparison: Comparison, gallery: Gallery) -> str:
    """Which member is pictured: the run's best, which another report may not find best."""
    tables = comparison.tables
    row = next((row for row in tables.rows if (row.id,) == gallery.members[:1]), None)
    if not row:
        return ""
    words = [wording.setting(tables.labels, row.setting)] * bool(tables.labels.shape[1])
    words += [f"seed {row.seed}"] + [f"fold {row.fold}"] * (row.fold is not None)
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
