"""What the paper's table calls its rows, keys and values."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd

from research.report import selection, wording
from research.report.comparison import Comparison
from research.store.records import NameRecord
from research.table import Math

LEARNER, DEFAULT = "learner", "default"
# Of the columns that hold several keys: those varied one at a time, and those of named learners.
HEADINGS = CHANGE, SETTINGS = "change", "settings"


class Formula(str):
    """LaTeX that the user marked as mathematics."""


Text = list[str]  # pieces that are written one after another; each is plain, or a `Formula`


class _NamedValues(NamedTuple):
    """A name for one value or a combination of values, and the rows that have them."""

    keys: list[str]
    rows: set[int]
    name: Text


def parse_values(subject: str) -> dict[str, str]:
    """Reads "a=1 b=2" as {"a": "1", "b": "2"}. A key or a metric gives an empty dict."""
    pairs = [word.partition("=") for word in re.split(r"\s+(?=[^\s=]+=)", subject.strip())]
    return {key: value for key, _, value in pairs} if all(pair[1] for pair in pairs) else {}


def joined(texts: Iterable[Text], separator: str = ", ") -> Text:
    return [piece for text in texts for piece in (separator, *text)][1:]


class Names:
    """The user's names, applied to the rows of one comparison.

    Attributes:
        given: each name by its subject, such as "model.norm" or "model.norm=batch".
    """

    def __init__(self, comparison: Comparison, given: Mapping[str, NameRecord]):
        self.given = {subject: _text(name) for subject, name in given.items()}
        self._comparison, self._labels = comparison, comparison.labels
        self._cells = [_present(row) for row in self._labels.to_dict("index").values()]
        self._defaults = self._default_rows()
        self._values = [(parse_values(subject), name) for subject, name in self.given.items()][::-1]
        named = [
            _NamedValues(list(where), set(comparison.select(where)), name)
            for where, name in self._values
            if where and where.keys() <= set(self._labels)
        ]
        # A combination wins over its parts, and otherwise the name that was given last.
        self._named = sorted((one for one in named if one.rows), key=lambda one: -len(one.keys))

    def of(self, subject: str, otherwise: str | None = None) -> Text:
        return self.given.get(subject, [subject if otherwise is None else otherwise])

    def columns(self, rows: Sequence[int]) -> list[tuple[Text, list[Text]]]:
        """The heading and the cells of each column that it takes to name these rows."""
        titles = self._key_names(self._labels)
        return [
            (self._heading(group, titles), [self._cell(row, group) for row in rows])
            for group in self._groups()
        ]

    def chosen(self, row: int) -> Text:
        """The values that tuning chose for a row. Folds may have chosen several."""
        choices = self._comparison.choices(row) if self._comparison.metric else {}
        titles, said = self._key_names(choices), []
        for key, values in choices.items():
            distinct = pd.Series(values, dtype=object).dropna().unique().tolist()
            if not any(isinstance(value, str) for value in distinct):
                distinct.sort()
            said.append([*titles[key], " = ", *joined(self._value(key, v) for v in distinct)])
        return joined(said, "; ") or ["-"]

    def notes(self) -> list[Text]:
        """What the default is, where rows are named by what they change from it."""
        notes = []
        for learner, row in self._defaults.items():
            cells = {key: value for key, value in self._cells[row].items() if key != LEARNER}
            titles = self._key_names(cells)
            values = joined([*titles[key], " = ", *self._value(key, cells[key])] for key in cells)
            whose = [" of ", *self._value(LEARNER, learner)] if learner else []
            if values:
                notes.append(["Changes", *whose, " are from ", *values, "."])
        return notes

    def _default_rows(self) -> dict[Any, int]:
        """Each learner's row with no key changed. Empty unless keys vary one at a time."""
        keys = [key for key in self._labels if key != LEARNER]
        if self._comparison.tables.command.sweep == "one_at_a_time" and len(keys) > 1:
            firsts = {cells.get(LEARNER): row for row, cells in list(enumerate(self._cells))[::-1]}
            return dict(reversed(firsts.items()))
        changes = wording.changes(self._labels)
        if changes is self._labels or LEARNER in self._labels:
            return {}
        unchanged = changes.index[changes.isna().all(axis=1)]
        return {None: unchanged[0]} if len(unchanged) else {}

    def _groups(self) -> list[list[str]]:
        """The keys that share each column, in the table's order."""
        keys = list(self._labels)
        together = [one.keys for one in self._named]
        together.append([k for k in keys if k != LEARNER] if self._defaults else self._addressed())
        groups = [{key} for key in keys]
        for linked in filter(None, together):
            apart = [group for group in groups if group.isdisjoint(linked)]
            groups = [*apart, set(keys).difference(*apart)]
        ordered = [[key for key in keys if key in group] for group in groups]
        return sorted(ordered, key=lambda group: keys.index(group[0]))

    def _addressed(self) -> list[str]:
        """The keys that belong to one named learner, such as `svm.C`."""
        prefixes = tuple(f"{name}." for name in set(self._labels.get(LEARNER, ())))
        return [key for key in self._labels if key.startswith(prefixes)]

    def _heading(self, group: list[str], titles: Mapping[str, Text]) -> Text:
        first, *others = group
        if not others or first == LEARNER:
            return titles[first]
        if self._defaults:
            return self.of(CHANGE)
        if all(key.startswith(f"{first}.") for key in others):
            return titles[first]
        return self.of(SETTINGS)

    def _cell(self, row: int, group: list[str]) -> Text:
        """A row's values of those keys, by name where they have one. Defaults go unsaid."""
        cells = {key: value for key, value in self._cells[row].items() if key in group}
        unnamed = list(cells)
        said: dict[int, Text] = {}  # by the place of its key in the group
        if (default := self._defaults.get(self._cells[row].get(LEARNER))) is not None:
            usual = self._cells[default]
            unnamed = [key for key in cells if key == LEARNER or cells[key] != usual.get(key)]
        for keys, rows, name in self._named:
            covered = [key for key in unnamed if key in keys]
            if row in rows and (covered or (set(keys) == cells.keys() and not said)):
                said[group.index((covered or keys)[0])] = name
                unnamed = [key for key in unnamed if key not in keys]
        titles = self._key_names(self._cells[row])
        for key in unnamed:
            prefix = [*titles[key], " = "] if len(group) > 1 and key != LEARNER else []
            said[group.index(key)] = [*prefix, wording.value(cells[key])]
        if not said:
            return self.of(DEFAULT) if row == default else ["-"]
        return joined(said[place] for place in sorted(said))

    def _key_names(self, keys: Iterable[str]) -> dict[str, Text]:
        """Each key's given name, or else as little of it as tells it from the others."""
        keys = list(keys)
        pairs = zip(keys, wording.short(keys), strict=True)
        return {key: self.of(key, wording.value(short)) for key, short in pairs}

    def _value(self, key: str, value: Any) -> Text:
        for where, name in self._values:
            if list(where) == [key] and selection.select(
                pd.DataFrame({key: [value]}, dtype=object), where
            ):
                return name
        return [wording.value(value)]


def _present(cells: Mapping[Any, Any]) -> dict[str, Any]:
    """A row's labels, without the keys that it lacks."""
    return {key: value for key, value in cells.items() if not pd.isna(value)}


def _text(name: NameRecord) -> Text:
    pieces = Math(name.text).pieces if name.is_math else [name.text]
    return [
        Formula(piece) if at % 2 else wording.value(piece)
        for at, piece in enumerate(pieces)
        if piece or len(pieces) == 1
    ]
