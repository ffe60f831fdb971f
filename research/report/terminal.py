"""What a command prints of a study: its table, its finding and its claims."""

import math
import shutil
import textwrap
from collections.abc import Sequence

import numpy as np

from research.report import finding, wording
from research.report.comparison import Comparison
from research.report.sheet import Column, Sheet
from research.store.records import Verdict

_MAX_ROWS, _WIDTH, _GAP = 60, 120, "  "


def render(comparison: Comparison) -> str:
    width = max(shutil.get_terminal_size((_WIDTH, 0)).columns, _WIDTH)
    sheet = Sheet(comparison, _MAX_ROWS, _measurements)
    columns = _fitting(sheet, width)
    table = _lines([[_title(c), *c.cells] for c in columns], [c.is_text for c in columns], _GAP)
    paragraphs = [
        table,
        _wrap([" ".join(sheet.notes(columns))]),
        _wrap(finding.points(comparison), "  "),
        [wording.value(line) for line in finding.cautions(comparison)],
        _claims(comparison.tables.command.claims),
    ]
    return "\n\n".join("\n".join(lines) for lines in paragraphs if lines)


def align(columns: dict[str, list[str]], left: Sequence[str]) -> list[str]:
    """Lines with a header. Columns not named in `left` are set to the right."""
    cells = [[title, *column] for title, column in columns.items()]
    return _lines(cells, [title in left for title in columns], "   ")


def _lines(columns: list[list[str]], is_left: list[bool], gap: str) -> list[str]:
    padded = []
    for cells, left in zip(columns, is_left, strict=True):
        width = max(map(len, cells))
        padded.append([cell.ljust(width) if left else cell.rjust(width) for cell in cells])
    return [gap.join(line).rstrip() for line in zip(*padded, strict=True)]


def _fitting(sheet: Sheet, width: int) -> list[Column]:
    """The columns that must be there, and as many further metrics as there is room for."""
    unwanted = ["seeds"] + ["wilson"] * (not sheet.needs_wilson)
    columns = [column for column in sheet.columns if column.role not in unwanted]
    columns = [_bare(column) if column.role == "extra" else column for column in columns]
    further = sorted((c for c in columns if c.is_further), key=lambda c: c.want)
    while further and sum(map(_width, columns)) > width + len(_GAP):
        columns.remove(further.pop())
    return columns


def _bare(column: Column) -> Column:
    """Without its intervals, which the page and summary.csv have."""
    return column._replace(cells=[cell.partition(" ±")[0].strip() for cell in column.cells])


def _width(column: Column) -> int:
    return max(map(len, [_title(column), *column.cells])) + len(_GAP)


def _title(column: Column) -> str:
    if column.is_text:
        return column.title
    short = column.title.replace("(%)", "%").replace("validation ", "val ")
    return short.replace(" error", "").removeprefix("test ") if column.role == "extra" else short


def _wrap(paragraphs: list[str], indent: str = "") -> list[str]:
    """A setting's words are not broken, so that they can be copied."""
    wrapper = textwrap.TextWrapper(
        _WIDTH, "", indent, break_long_words=False, break_on_hyphens=False
    )
    return [line for paragraph in paragraphs for line in wrapper.wrap(paragraph)]


def _claims(verdicts: list[Verdict]) -> list[str]:
    lines = [
        f"{v.outcome:9}{v.claim}: {v.measured}"
        + (f"; published {v.published}" if v.published else "")
        for v in verdicts
    ]
    return _wrap(list(map(wording.value, lines)), " " * 9)


def _measurements(means: np.ndarray, intervals: np.ndarray, _: np.ndarray, sign: str) -> list[str]:
    """One column, with its decimal points in line: three digits of the typical mean."""
    known = means[np.isfinite(means)]
    typical = float(np.median(np.abs(known[known != 0]))) if known.any() else math.nan
    decimals = max(2 - math.floor(math.log10(typical)), 0) if math.isfinite(typical) else 0
    if (known % 1 == 0).all() and not (intervals > 0).any() and typical >= 1:
        decimals = 0

    def number(value: float, sign: str = "") -> str:
        is_extreme = math.isfinite(value) and (decimals > 6 or abs(value) >= 1e9)
        return f"{value:{sign}.3g}" if is_extreme else wording.number(value, decimals, sign)

    width = max((len(number(interval)) for interval in intervals[intervals >= 0]), default=0)
    blank = " " * (width + 3) if width else ""
    return [
        number(mean, sign) + (f" ± {number(interval):>{width}}" if interval >= 0 else blank)
        for mean, interval in zip(means, intervals, strict=True)
    ]
