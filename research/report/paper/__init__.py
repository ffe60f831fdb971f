"""The table for a paper, as LaTeX and as Markdown.

`options` reads what the user asked for, `names` and `layout` make columns of it from the same
`Sheet` as the terminal's, `fitting` keeps those within a page, and `to_latex` and `to_markdown`
write them.
"""

from research.report.paper import layout, to_latex, to_markdown
from research.report.sheet import Sheet
from research.store.records import TableRecord


def latex(sheet: Sheet, asked: TableRecord | None = None) -> str:
    """The text of `table.tex`. By default it is laid out as the experiment asked."""
    return to_latex.write(layout.for_print(sheet, asked or sheet.comparison.tables.command.table))


def markdown(sheet: Sheet, asked: TableRecord | None = None) -> str:
    """The text of `table.md`. It has every column, unless the user picked some."""
    asked = asked or sheet.comparison.tables.command.table
    lay_out = layout.for_print if asked.columns else layout.in_full
    return to_markdown.write(lay_out(sheet, asked))
