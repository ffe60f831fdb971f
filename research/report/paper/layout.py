"""The columns of the paper's table, before they are written in any format.

Every number is a cell of the `Sheet`, so the paper says what the terminal does.
"""

import decimal
import re
from collections.abc import Collection
from typing import NamedTuple

from research.report import sheet as sheet_
from research.report import wording
from research.report.paper.names import Names, Text
from research.report.sheet import BEST, DIGIT, Sheet
from research.report.tables import Tables
from research.store.records import TableRecord

# The columns that a user can ask for beside metrics. Each is the role of one of the `Sheet`'s.
STATISTICS = ("n", "chosen", "wilson", "difference", "p", "verdict")
_NUMBER = r"\d[\d.]*(?:e[+-]\d+)?"


class Column(NamedTuple):
    """A column with its final words.

    Attributes:
        role: as in `sheet.Column`.
        bold: the place of the cell that is set in bold, if any.
    """

    role: str
    title: Text
    cells: list[Text]
    is_text: bool
    bold: int | None = None


class Layout(NamedTuple):
    """A table's columns, the sentences for its caption, and how many rows it leaves out."""

    columns: list[Column]
    notes: list[Text]
    left_out: int

    @property
    def height(self) -> int:
        return len(self.columns[0].cells)


def metrics_of(tables: Tables) -> dict[str, str]:
    """For each metric that can be shown, the stored one: itself, or for an accuracy, its error."""
    stored = list(tables.metrics.dropna(axis=1, how="all"))
    rates = [name for name in stored if wording.factor(name) > 1 and "calibration" not in name]
    accuracies = {f"{name.removesuffix('error')}accuracy": name for name in rates}
    return accuracies | {name: name for name in stored}


def find_metric(word: str, metrics: Collection[str]) -> str | None:
    """The metric that a word means. One that names no split means the test rows, if it can."""
    spellings = (prefix + word for prefix in ("", "test_", "val_", "train_"))
    return next((name for name in spellings if name in metrics), None)


def in_full(sheet: Sheet, asked: TableRecord) -> Layout:
    """Every column of the sheet, under the user's names."""
    builder = _Builder(sheet, asked)
    shown = [column for column in sheet.columns if any(column.cells)]
    if asked.names:
        columns = builder.row_names() + [builder.named(c) for c in shown if c.role != "key"]
    else:
        columns = list(map(_as_it_is, shown))
    notes = builder.names.notes() if asked.names else []
    return Layout(columns, notes + [[note] for note in sheet.notes(shown)], builder.left_out)


def for_print(sheet: Sheet, asked: TableRecord) -> Layout:
    """The rows' names, the columns that were asked for, and any remarks. Bold marks the best."""
    builder = _Builder(sheet, asked)
    picked = builder.pick(asked.columns) or builder.pick(_default_columns(sheet))
    (remarks,) = (column for column in sheet.columns if column.role == "remark")
    cells = [cell.removeprefix(BEST).removeprefix(", ") for cell in remarks.cells]
    if any(cells):
        picked.append(remarks._replace(cells=cells))
    columns = builder.row_names() + list(map(builder.named, picked))
    if sheet.best is not None:
        roles = [column.role for column in columns]
        at = roles.index("metric") if "metric" in roles else 0
        columns[at] = columns[at]._replace(bold=sheet.rows.index(sheet.best))
    notes = builder.names.notes()
    if all(column.role != "n" for column in picked):
        fewest, most = sheet.table["n"].min(), sheet.table["n"].max()
        notes.append(
            [f"n = {fewest} in each row." if fewest == most else f"n is {fewest} to {most}."]
        )
    notes += [[note.replace("Best is", "Bold is best")] for note in sheet.notes(picked)]
    if any(c.is_further for c in picked) and any(
        c.role in ("p", "verdict", "remark") for c in picked
    ):
        notes.append([f"Rows are compared by {wording.name(builder.compared)}."])
    return Layout(columns, notes, builder.left_out)


def _default_columns(sheet: Sheet) -> list[str]:
    metric, words = sheet.comparison.metric, ["chosen"]
    if sheet.table["n"].nunique() > 1 or not metric:
        words.append("n")
    if metric:
        words.append(metric)
    if sheet.needs_wilson:
        words.append("wilson")
    return [*words, "difference", "p", "verdict"]


class _Builder:
    """Picks a sheet's columns, and puts the user's names on them.

    Attributes:
        compared: the metric that differences are in. It is an accuracy if that is what is shown.
    """

    def __init__(self, sheet: Sheet, asked: TableRecord):
        self._sheet, self._metrics = sheet, metrics_of(sheet.comparison.tables)
        self.names = Names(sheet.comparison, asked.names)
        self.left_out = len(sheet.comparison.table) - len(sheet.rows)
        shown = list(filter(None, map(self._metric, asked.columns)))
        self._stored = sheet.comparison.metric or ""
        self.compared = next((m for m in shown if self._metrics[m] == self._stored), self._stored)
        self._has_others = any(metric != self.compared for metric in shown)
        self._titles = {
            self._title(metric): name
            for subject, name in self.names.given.items()
            if (metric := self._metric(subject))
        }

    def row_names(self) -> list[Column]:
        named = self.names.columns(self._sheet.rows)
        return [Column("key", title, cells, is_text=True) for title, cells in named]

    def pick(self, words: list[str]) -> list[sheet_.Column]:
        """The columns that those words ask for, as far as the study has them."""
        columns = []
        for word in dict.fromkeys(words):
            if metric := self._metric(word):
                columns.append(self._measured(metric))
            elif word in STATISTICS:
                columns += [self._oriented(c) for c in self._sheet.columns if c.role == word]
        return columns

    def named(self, column: sheet_.Column) -> Column:
        plain = _as_it_is(column)
        if column.role not in STATISTICS:
            return plain._replace(title=self._titles.get(column.title, plain.title))
        title = plain.title
        if column.role == "chosen":
            plain = plain._replace(cells=list(map(self.names.chosen, self._sheet.rows)))
        elif column.role == "difference" and self._has_others:
            metric = self._titles.get(self._title(self.compared), [wording.name(self.compared)])
            title = ["difference in ", *metric]
        return plain._replace(title=self.names.given.get(column.role, title))

    def _metric(self, word: str) -> str | None:
        is_statistic = word in STATISTICS and word not in self._metrics
        return None if is_statistic else find_metric(word, self._metrics)

    def _title(self, metric: str) -> str:
        is_accuracy = self._metrics.get(metric, metric) != metric
        return f"{wording.name(metric)} (%)" if is_accuracy else wording.title(metric)

    def _measured(self, metric: str) -> sheet_.Column:
        cells = self._sheet.measurements(self._metrics[metric])
        if self._metrics[metric] != metric:
            cells = _accuracies(cells)
        role = "metric" if metric == self.compared else "own"
        return sheet_.Column(role, self._title(metric), cells)

    def _oriented(self, column: sheet_.Column) -> sheet_.Column:
        """Turns a statistic of the error into one of the accuracy, if that is what is compared."""
        if self.compared == self._stored or column.role not in ("difference", "wilson"):
            return column
        turn = _negated if column.role == "difference" else _accuracy_span
        return column._replace(cells=list(map(turn, column.cells)))


def _as_it_is(column: sheet_.Column) -> Column:
    return Column(column.role, [column.title], [[cell] for cell in column.cells], column.is_text)


def _from_hundred(number: str) -> str:
    """100 minus a rounded percentage, exactly, so that an accuracy and its error add up."""
    return f"{100 - decimal.Decimal(number):f}"


def _accuracies(errors: list[str]) -> list[str]:
    """A column of error rates as accuracies, with the decimal points still in line."""
    matches = [re.match(rf"{DIGIT}*({_NUMBER})(.*)", cell) for cell in errors]
    numbers = [_from_hundred(match[1]) if match else "" for match in matches]
    digits = [len(number.partition(".")[0]) for number in numbers]
    most = max(digits)
    return [
        DIGIT * (most - count) + number + match[2] if match else cell
        for cell, match, number, count in zip(errors, matches, numbers, digits, strict=True)
    ]


def _accuracy_span(cell: str) -> str:
    return " to ".join(map(_from_hundred, re.findall(_NUMBER, cell)[::-1])) or cell


def _negated(cell: str) -> str:
    return re.sub(rf"^({DIGIT}*)([+-])(?=\d)", lambda m: m[1] + {"+": "-", "-": "+"}[m[2]], cell)
