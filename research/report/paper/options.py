"""Turns a user's `Table` into the record that reports read, and checks it against a study."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import pandas as pd

from research.config import axes, keys, values
from research.errors import InputError, unknown
from research.report import selection
from research.report.paper import layout, names
from research.report.tables import Tables, label_frame
from research.store.records import NameRecord, TableRecord
from research.table import Math, Table

if TYPE_CHECKING:
    from research.experiment import Experiment


def record(table: Table) -> TableRecord:
    words = [table.columns] if isinstance(table.columns, str) else table.columns
    columns = [column.strip() for word in words for column in word.split(",") if column.strip()]
    return TableRecord(columns, {subject: _name(name) for subject, name in table.names.items()})


def of_experiment(experiment: "Experiment", labels: list[dict[str, Any]]) -> TableRecord:
    """The experiment's `table`, with the names that its dict axes give to the study's values."""
    from_axes = dict(_names_from_axes(experiment.axes, label_frame(labels)))
    return merged(TableRecord(names=from_axes), record(experiment.table))


def merged(stored: TableRecord, asked: TableRecord) -> TableRecord:
    """Columns that are asked for replace the stored ones. Names are added, after the stored."""
    kept = {subject: name for subject, name in stored.names.items() if subject not in asked.names}
    return TableRecord(asked.columns or stored.columns, kept | asked.names)


def check(asked: TableRecord, tables: Tables) -> None:
    """Raises `InputError` if the flags of a report speak of something that the study lacks."""
    for error in _unknown_columns(asked, tables) + _unknown_subjects(asked, tables):
        raise error


def warnings(tables: Tables, is_as_written: bool) -> list[str]:
    """What the experiment's table speaks of and the finished study lacks.

    A command that changes the study may well drop a value that has a name, so that is no fault.
    """
    errors = _unknown_columns(tables.command.table, tables)
    if is_as_written:
        errors += _unknown_subjects(tables.command.table, tables)
    return [f"in the experiment's table: {error}" for error in errors]


def _unknown_columns(asked: TableRecord, tables: Tables) -> list[InputError]:
    """An error for each column that the study lacks. Until it has results, none can be known."""
    metrics = layout.metrics_of(tables)
    return [
        unknown("column", word, [*metrics, *layout.STATISTICS])
        for word in asked.columns
        if metrics and word not in layout.STATISTICS and not layout.find_metric(word, metrics)
    ]


def _unknown_subjects(asked: TableRecord, tables: Tables) -> list[InputError]:
    """An error for each name that is given to something that the study lacks."""
    labels, metrics, errors = tables.labels, layout.metrics_of(tables), []
    known = [*labels, *metrics, *layout.STATISTICS, *names.HEADINGS, names.DEFAULT]
    for subject in asked.names:
        if subject in known or layout.find_metric(subject, metrics):
            continue
        if where := names.parse_values(subject):
            try:
                if not selection.select(labels, where):
                    errors.append(InputError(f"no setting has {subject}, so it cannot be named"))
            except InputError as error:
                errors.append(error)
        elif holders := [key for key in labels if selection.select(labels, {key: subject})]:
            errors.append(InputError(f"{subject!r} is a value; name it as {holders[0]}={subject}"))
        elif metrics:
            errors.append(unknown("key or column to name:", subject, known))
    return errors


def flags(asked: TableRecord) -> list[str]:
    """The words that ask `ablax report` for this."""
    words = ["--columns", ",".join(asked.columns)] if asked.columns else []
    for subject, name in asked.names.items():
        words += ["--math" if name.is_math else "--name", subject, name.text]
    return words


def _name(name: Any) -> NameRecord:
    return NameRecord(name.source, True) if isinstance(name, Math) else NameRecord(str(name))


def _names_from_axes(
    given: Mapping[str, Any], labels: pd.DataFrame
) -> Iterator[tuple[str, NameRecord]]:
    """Each name in a dict axis, with the values by which the labels know its rows."""
    for key in (key for key in given if key in labels):
        axis = axes.from_python(key, given[key], always=True)
        inner = [other for other in labels if other.startswith(f"{key}.") and other not in given]
        for name, value in zip(axis.names or (), axis.values, strict=False):
            for where in _spellings(key, name, value, inner):
                if selection.select(labels, where):
                    yield " ".join(f"{k}={text}" for k, text in where.items()), _name(name)
                    break


def _spellings(key: str, name: Any, value: Any, inner: list[str]) -> list[dict[str, str]]:
    """The labels that a value of a dict axis may have. `inner` are the keys inside such parts."""
    text = keys.text(value)
    if not values.is_object(value):
        return [{key: text}, {key: f"[{text}]"}]  # 64 can stand for [64]
    if "name" in getattr(value, "__dataclass_fields__", ()):
        return [{key: str(name)}]
    # A part that cannot take a name is told from others of its class by the keys inside it.
    found = {other: keys.lookup(value, other.removeprefix(f"{key}.")) for other in inner}
    inside = {other: keys.text(field[1]) for other, field in found.items() if field}
    return [{key: str(name)}, {key: text} | inside]
