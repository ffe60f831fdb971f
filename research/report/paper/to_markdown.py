"""Writes the paper's table as Markdown, with formulas between dollar signs as on GitHub."""

import re

from research.report.paper import names
from research.report.paper.layout import Column, Layout
from research.report.paper.names import Formula, Text
from research.report.sheet import DIGIT, POINT

_MARKUP = re.compile(r"[\\`*\[\]<>|&$~]|(?<![^\W_])_|_(?![^\W_])")
# These would end a cell or start a tag, even inside a formula.
_IN_FORMULAS = {r"\|": r"\Vert ", "|": r"\vert ", "<": r"\lt ", ">": r"\gt ", "*": r"\ast "}


def write(layout: Layout) -> str:
    lines = [f"| {' | '.join(row)} |" for row in zip(*map(_padded, layout.columns), strict=True)]
    return "\n".join([*lines, "", _text(names.joined(layout.notes, " ")), ""])


def _padded(column: Column) -> list[str]:
    """A column's title, rule and cells, all of one width."""
    title, *cells = map(_text, [column.title, *column.cells])
    if column.bold is not None:
        cells[column.bold] = f"**{cells[column.bold].strip()}**"
    width = max(3, *map(len, [title, *cells]))
    pad, end = (str.ljust, "-") if column.is_text else (str.rjust, ":")
    return [pad(text, width) for text in (title, "-" * (width - 1) + end, *cells)]


def _text(text: Text) -> str:
    return "".join(_formula(p) if isinstance(p, Formula) else _escape(p) for p in text)


def _formula(source: str) -> str:
    safe = re.sub("|".join(map(re.escape, _IN_FORMULAS)), lambda m: _IN_FORMULAS[m[0]], source)
    return f"${safe.strip()}$"


def _escape(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", text.replace(DIGIT, "").replace(POINT, ""))
