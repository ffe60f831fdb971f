"""Writes the paper's table as LaTeX that needs only `booktabs`."""

import itertools
import re

from research.report.paper import escaping, fitting
from research.report.paper.fitting import Lines, Part, Wrapped
from research.report.paper.layout import Layout
from research.report.paper.names import Formula, Text
from research.report.sheet import BASELINE, DIGIT, POINT

_FIT_MACRO = r"""% \ablaxfit sets a table in the largest type in which it fits the line.
\providecommand{\ablaxfit}[1]{\noindent\begingroup\sbox0{#1}%
  \def\ablaxtry##1{\ifdim\wd0>\linewidth\sbox0{##1{#1}}\fi}%
  \tabcolsep=5pt \ablaxtry\small \tabcolsep=4pt \ablaxtry\footnotesize
  \tabcolsep=3pt \ablaxtry\scriptsize
  \ifdefined\resizebox\ablaxtry{\resizebox{\linewidth}{!}}\else\ablaxtry\tiny\fi
  \usebox0\endgroup}%"""
_IN_NUMBERS = {
    DIGIT: r"\phantom{0}",
    POINT: r"\phantom{.}",
    "±": r"\pm",
    ",": "{,}",
    " to ": r"\mbox{ to }",
    " (n=": r"\ (n{=}",
    "<": "{<}",
}


def write(layout: Layout) -> str:
    parts = fitting.parts(layout.columns)
    tables = [_tabular(part, layout.left_out if part is parts[-1] else 0) for part in parts]
    body = "\\par\\medskip\n".join(f"\\ablaxfit{{%\n{table}}}" for table in tables)
    if len(parts) > 1:  # in one size, and with page breaks allowed between them
        body = f"{{\\footnotesize\\tabcolsep=4pt\n{body}\\par}}"
    lines = [r"% Needs \usepackage{booktabs}. For the caption:"]
    apostrophe = escaping.escape("'")
    lines += [f"%   {_text(note)}".replace(apostrophe, "'") for note in layout.notes]
    if any(r"\ablaxtext{" in line for line in [*lines, body]):
        lines.append(f"{escaping.TRANSLITERATION_MACRO}%")
    return "\n".join([*lines, _FIT_MACRO, f"{body}%", ""])


def _tabular(part: Part, left_out: int) -> str:
    columns = part.columns
    rows = [" & ".join(_cell(one, place) for one in columns) + r" \\" for place in part.places]
    if left_out:
        more = f"and {left_out:,} more settings"
        rows.append(rf"\multicolumn{{{len(columns)}}}{{l}}{{{more}}} \\")
    return "\n".join(
        [
            rf"\begin{{tabular}}{{@{{}}{''.join(map(_alignment, columns))}@{{}}}}",
            r"\toprule",
            " & ".join(map(_title, columns)) + r" \\",
            r"\midrule",
            *rows,
            r"\bottomrule",
            r"\end{tabular}",
        ]
    )


def _alignment(one: Wrapped) -> str:
    return "l" if one.column.is_text else "r" if one.column.role in ("n", "p") else "c"


def _title(one: Wrapped) -> str:
    if one.column.role in ("n", "p") and one.column.title == [one.column.role]:
        return f"${one.column.role}$"
    return _stacked(one.title, "b", _alignment(one))


def _cell(one: Wrapped, place: int) -> str:
    plain, is_bold = "".join(one.column.cells[place]), place == one.column.bold
    if plain.strip() == "-":
        return "--"
    if one.column.is_text or plain == BASELINE:
        text = _stacked(one.cells[place], "t", "l")
        return rf"{{\bfseries\boldmath {text}}}" if is_bold else text
    return rf"{{\boldmath${_number(plain)}$}}" if is_bold else f"${_number(plain)}$"


def _number(cell: str) -> str:
    formula = re.sub("|".join(map(re.escape, _IN_NUMBERS)), lambda m: _IN_NUMBERS[m[0]], cell)
    formula = re.sub(r"e([+-]\d+)", lambda match: rf"{{\times}}10^{{{int(match[1])}}}", formula)
    # Braces keep a sign from being spaced as a sum.
    return re.sub(r"(?<!\{)[+-]", r"{\g<0>}", formula)


def _stacked(lines: Lines, position: str, alignment: str) -> str:
    """Several lines in one cell, whose top or bottom line is level with the rest of the row."""
    body = r"\\ ".join(map(_text, lines))
    if len(lines) == 1:
        return body
    return rf"\begin{{tabular}}[{position}]{{@{{}}{alignment}@{{}}}}{body}\end{{tabular}}"


def _text(text: Text) -> str:
    # Plain pieces are joined first, so that two hyphens cannot meet and make a dash.
    runs = itertools.groupby(text, lambda piece: isinstance(piece, Formula))
    return "".join(
        "{}".join(map(escaping.formula, pieces)) if is_formula else escaping.escape("".join(pieces))
        for is_formula, pieces in runs
    )
