"""Keeps a table within an article's text block, by wrapping its text and cutting it into parts.

Widths are estimates, in ems of Computer Modern. LaTeX makes up for their error, and for another
class or font, by picking the type size; see `to_latex`.
"""

import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from research.report.paper.layout import Column
from research.report.paper.names import Formula, Text
from research.report.sheet import POINT

# The width of an article's text block in ems of each type size, and the space between columns.
_SMALL, _FOOTNOTE, _SCRIPT = 36.5, 40.0, 43.3
_GAP, _SCRIPT_GAP = 0.95, 0.75
_TEXT_WIDTHS = (18.0, 13.0, 10.0)  # what a column of text may be wrapped to, the best first
_MAX_LINES = 40  # of one part, which leaves room on the page for a caption
_WIDTHS = {
    **dict.fromkeys(f"iljf.,:;!|'[]{POINT}", 0.29),
    **dict.fromkeys(" -()rstI", 0.38),
    **dict.fromkeys("mw%&@+=<>≈", 0.8),
    **dict.fromkeys("MW", 1.0),
    "±": 0.48,  # with a space on each side
}

Lines = list[Text]


class Wrapped(NamedTuple):
    """A column whose title and cells are broken into lines."""

    column: Column
    title: Lines
    cells: list[Lines]
    width: float


class Part(NamedTuple):
    """Some rows of some columns, to be set as one `tabular`."""

    columns: list[Wrapped]
    places: range


def parts(columns: list[Column]) -> list[Part]:
    """The table as one part if it can be, and else as several that each repeat the rows' names."""
    wrapped = [_wrap(column, None) for column in columns]
    if _total(wrapped) > _SMALL:
        options = [[_wrap(column, limit) for column in columns] for limit in _TEXT_WIDTHS]
        roomy = [one for one in options if _total(one) <= _FOOTNOTE]
        wrapped = [*roomy, *filter(_fits_in_one, options), options[1]][0]
    return [Part(block, places) for block in _blocks(wrapped) for places in _pages(block)]


def _blocks(columns: list[Wrapped]) -> list[list[Wrapped]]:
    """Divides the columns into the fewest groups that fit the width, as evenly as it can."""
    if _fits_in_one(columns):
        return [columns]
    names = [one for one in columns if one.column.role == "key"]
    rest = columns[len(names) :]
    if _total(names) > _FOOTNOTE / 2:  # too wide to repeat, so the parts number their rows
        numbers = [[str(place + 1)] for place in range(len(columns[0].cells))]
        names, rest = [_wrap(Column("key", ["no."], numbers, is_text=True), None)], columns
    blocks, width = _packed(names, rest, _FOOTNOTE), _FOOTNOTE - 1
    while width > 0 and len(narrower := _packed(names, rest, width)) == len(blocks):
        blocks, width = narrower, width - 1
    return blocks


def _packed(names: list[Wrapped], rest: list[Wrapped], width: float) -> list[list[Wrapped]]:
    blocks: list[list[Wrapped]] = []
    for one in rest:
        if not blocks or _total([*blocks[-1], one]) > width:
            blocks.append(list(names))
        blocks[-1].append(one)
    return blocks


def _pages(columns: list[Wrapped]) -> Iterator[range]:
    """Divides the rows into runs that each fit the height of a page."""
    heights = [max(map(len, cells)) for cells in zip(*(one.cells for one in columns), strict=True)]
    room = _MAX_LINES - max(len(one.title) for one in columns)
    start, used = 0, 0
    for place, height in enumerate(heights):
        if used and used + height > room:
            yield range(start, place)
            start, used = place, 0
        used += height
    yield range(start, len(heights))


def _total(columns: list[Wrapped], gap: float = _GAP) -> float:
    return sum(one.width + gap for one in columns) - gap


def _fits_in_one(columns: list[Wrapped]) -> bool:
    return _total(columns, _SCRIPT_GAP) <= _SCRIPT


def _wrap(column: Column, limit: float | None) -> Wrapped:
    """Wraps text to `limit`, and the title to the width of the cells. None wraps nothing."""
    cells = [_lines(cell, limit) if limit and column.is_text else [cell] for cell in column.cells]
    width = max(_width(line) for lines in cells for line in lines)
    if column.bold is not None:
        width = max(width, *(1.15 * _width(line) for line in cells[column.bold]))
    title = [column.title]
    if limit:
        longest_word = max(map(_width, _words(column.title)), default=0)
        title = _lines(column.title, max(width, min(longest_word, limit), _width(column.title) / 3))
    return Wrapped(column, title, cells, max(width, *map(_width, title)))


def _lines(text: Text, limit: float) -> Lines:
    """Breaks text at spaces, and inside a word only if that is longer than a line."""
    if _width(text) <= limit:
        return [text]
    lines: Lines = [[]]
    for word in _words(text):
        for at, chunk in enumerate(_chunks(word, limit)):
            space = [" "] if lines[-1] and not at else []
            if lines[-1] and _width([*lines[-1], *space, *chunk]) > limit:
                lines.append(chunk)
            else:
                lines[-1] += [*space, *chunk]
    return lines


def _words(text: Text) -> list[Text]:
    """Splits text at its spaces, but not in a formula or beside an equals sign."""
    words: list[Text] = [[]]
    for piece in text:
        first, *others = [piece] if isinstance(piece, Formula) else re.split("(?<!=) (?!=)", piece)
        words[-1].append(first)
        words += [[other] for other in others]
    return words


def _chunks(word: Text, limit: float) -> Iterator[Text]:
    """Cuts a word that is too long after its punctuation, or failing that anywhere."""
    if _width(word) <= limit:
        yield word
        return
    for piece in word:
        is_formula = isinstance(piece, Formula)
        for chunk in [piece] if is_formula else re.split(r"(?<=[/_,=-])|(?<=\D\.)", piece):
            if is_formula or _width([chunk]) <= limit:
                yield [chunk]
            else:
                yield from ([character] for character in chunk)


def _width(text: Text) -> float:
    return sum(map(_piece_width, text))


def _piece_width(piece: str) -> float:
    if isinstance(piece, Formula):
        return 0.6 * len(re.sub(r"[{}^_ ]", "", re.sub(r"\\[a-zA-Z]+", "x", piece)))
    return sum(_WIDTHS.get(character) or _usual_width(character) for character in piece)


def _usual_width(character: str) -> float:
    if unicodedata.east_asian_width(character) == "W":
        return 2.2  # pdfLaTeX sets a syllable in its place
    return 0.74 if character.isupper() else 0.51
