"""What a command prints of a study: its finding, its table and its claims."""

import re
import shutil
import textwrap
from collections.abc import Sequence

from research.report import finding, wording
from research.report.comparison import Comparison
from research.report.sheet import DIGIT, POINT, Column, Sheet
from research.store.records import Verdict

_MAX_ROWS, _WIDTH, _GAP = 60, 120, "  "
_SPACES = str.maketrans(DIGIT + POINT, "  ")
_UNBROKEN = "\u00a0"


def render(comparison: Comparison) -> str:
    """The output as paragraphs, of which the finding is the first and the table the second."""
    width = max(shutil.get_terminal_size((_WIDTH, 0)).columns, _WIDTH)
    sheet = Sheet(comparison, _MAX_ROWS)
    columns = _fitting(sheet, width)
    table = _lines([[_title(c), *c.cells] for c in columns], [c.is_text for c in columns], _GAP)
    paragraphs = [
        _wrap(finding.points(comparison), "  "),
        [line.translate(_SPACES) for line in table],
        _wrap([" ".join(sheet.notes(columns))]),
        [wording.value(line) for line in finding.cautions(comparison)],
        _claims(comparison.tables.command.claims),
    ]
    return "\n\n".join("\n".join(lines) for lines in paragraphs if lines)


def align(columns: dict[str, list[str]], left: Sequence[str]) -> list[str]:
    """A table as lines, with a header. Columns not named in `left` are set to the right."""
    cells = [[title, *column] for title, column in columns.items()]
    return _lines(cells, [title in left for title in columns], "   ")


def _lines(columns: list[list[str]], is_left: list[bool], gap: str) -> list[str]:
    padded = []
    for cells, left in zip(columns, is_left, strict=True):
        width = max(map(len, cells))
        padded.append([cell.ljust(width) if left else cell.rjust(width) for cell in cells])
    return [gap.join(line).rstrip() for line in zip(*padded, strict=True)]


def _fitting(sheet: Sheet, width: int) -> list[Column]:
    """The columns that must be there, and as many further ones as there is room for."""
    columns = [c for c in sheet.columns if c.role != "wilson" or sheet.needs_wilson]
    columns = [_bare(column) if column.role == "extra" else column for column in columns]
    # The interval and the verdict already say what p does.
    columns = [column._replace(want=2) if column.role == "p" else column for column in columns]
    further = sorted((c for c in columns if c.is_further or c.role == "p"), key=lambda c: c.want)
    while further and sum(map(_width, columns)) > width + len(_GAP):
        columns.remove(further.pop())
    return columns


def _bare(column: Column) -> Column:
    """A column without its intervals, which the page and summary.csv have."""
    cells = [re.sub(r"\s*±\s*\S+\s*?(?= \(|$)", "", cell).strip() for cell in column.cells]
    return column._replace(cells=[" ".join(cell.split()) for cell in cells])


def _width(column: Column) -> int:
    return max(map(len, [_title(column), *column.cells])) + len(_GAP)


def _title(column: Column) -> str:
    if column.is_text:
        return column.title
    if column.role == "seeds":
        return "seeds"
    short = column.title.replace("(%)", "%").replace("validation ", "val ")
    return (
        short.replace(" error", " err").removeprefix("test ") if column.role == "extra" else short
    )


def _wrap(paragraphs: list[str], indent: str = "") -> list[str]:
    """Breaks paragraphs into lines, but never inside a setting's word or around a ±."""
    wrapper = textwrap.TextWrapper(
        _WIDTH, "", indent, break_long_words=False, break_on_hyphens=False
    )
    joined = (paragraph.replace(" ± ", f"{_UNBROKEN}±{_UNBROKEN}") for paragraph in paragraphs)
    return [line.replace(_UNBROKEN, " ") for text in joined for line in wrapper.wrap(text)]


def _claims(verdicts: list[Verdict]) -> list[str]:
    lines = [
        f"{v.outcome:9}{v.claim}: {v.measured}"
        + (f"; published {v.published}" if v.published else "")
        for v in verdicts
    ]
    return _wrap(list(map(wording.value, lines)), " " * 9)
