"""CSV and its relatives. chardet finds the encoding, CleverCSV the dialect, and Arrow parses."""

import collections
import contextlib
import csv
import dataclasses
import io
import itertools
from collections.abc import Collection, Iterator
from typing import Any

import chardet
import clevercsv
import numpy as np
import pyarrow as pa
import pyarrow.csv

from research.data.tables import layout
from research.data.tables.schema import fold, listed
from research.data.tables.sheet import Sheet, check_size, contains, tidied
from research.errors import InputError, counted

# What spreadsheets save. Among all that it knows, chardet picks exotic ones for short words.
_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "mac-roman", "gb18030"),
    *(f"cp{page}" for page in (932, 949, 1250, 1251, 1252, 1253, 1254, 1255, 1256)),
)
_DELIMITERS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces"}
_NO_DELIMITER = "\x1f"
_REMARKS = ("#", "```")
_SNIFFED, _HEAD_CELLS = 8_000, 200_000


@dataclasses.dataclass(frozen=True)
class Text:
    """A file's content as UTF-8, and its dialect."""

    origin: str
    data: bytes
    delimiter: str
    escape: str | None

    def rows(self, after: int = 0, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
        """Each row `after` that line, with the line that it starts on."""
        lines: Iterator[str] = itertools.islice(_lines(self.data), after, None)
        if self.delimiter == " ":
            lines = map(str.strip, lines)
        dialect: dict[str, Any] = {"delimiter": self.delimiter, "escapechar": self.escape}
        reader, line = csv.reader(lines, skipinitialspace=True, strict=strict, **dialect), after + 1
        try:
            for row in reader:
                yield line, row
                line = after + reader.line_num + 1
        except csv.Error:
            raise InputError(
                f"{self.origin}, line {line}: a cell starts with a quote that is not closed at its "
                f"end, or is over {csv.field_size_limit():,} characters; close or remove the quote"
            ) from None

    def body(self, after: int, width: int, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
        """The rows that have `width` cells. Any other must be empty, a remark or a footnote."""
        footnote, gap = None, False
        for line, row in self.rows(after, strict):
            if len(row) == width and not footnote:
                gap = False
                yield line, row
            elif not "".join(row).strip():
                gap = True
            elif len(row) == 1 and gap:
                footnote = footnote or (line, row)
            elif not row[0].startswith(_REMARKS):
                line, row = footnote or (line, row)
                raise InputError(
                    f"{self.origin}, line {line}: the row {listed([self.delimiter.join(row)])} has "
                    f"{counted(len(row), 'cell')}, and the header {width}; give it one for each "
                    f"column, with quotes around any that holds {self.delimiter!r}"
                )


def read(raw: bytes, origin: str, wanted: Collection[str]) -> Sheet:
    data, encoding = _as_utf8(raw, origin)
    text = Text(origin, data, *_dialect(data, wanted))
    lines, head = _head(text)
    if not head:
        raise InputError(f"{origin} is empty; it needs a header, and a row for each example")
    found = layout.find(head, wanted)
    if found.start >= len(head):
        raise InputError(f"{origin} has a header but no rows; add a row for each example")
    width, after = _width(found.names, head[found.start :]), lines[found.start] - 1
    check_size(origin, data.count(b"\n"), width)
    table = _parse(text, after, width)

    def place(record: int) -> str:
        return f"line {next(itertools.islice(text.body(after, width), record, None))[0]}"

    how = [f"{_DELIMITERS[text.delimiter]} between cells"] if text.delimiter in "; |" else []
    how += [f"the encoding {encoding}"] if data != raw and encoding[:5].lower() != "utf-8" else []
    notes = [f"read with {' and '.join(how)}", *found.notes] if how else [*found.notes]
    names = [*(found.names or ()), *[""] * width][:width]
    columns = [tidied(cells) for cells in table.columns]
    records = np.arange(table.num_rows)
    return layout.trim(Sheet(origin, names, columns, records, place, text.delimiter, notes=notes))


def _as_utf8(raw: bytes, origin: str) -> tuple[bytes, str]:
    if raw.isascii() and b"\0" not in raw:  # which saves a second in a large file
        return raw, "utf-8"
    options: dict[str, Any] = {"max_bytes": len(raw) + 1, "include_encodings": _ENCODINGS}
    encoding = chardet.detect(raw, **options)["encoding"]
    try:
        return raw.decode(encoding or "utf-8").replace("\0", "").encode(), encoding or "utf-8"
    except UnicodeError:
        raise InputError(
            f"{origin} is not text, Excel or Parquet; save it as CSV in UTF-8"
        ) from None


def _lines(data: bytes) -> Iterator[str]:
    return io.TextIOWrapper(io.BytesIO(data), "utf-8", newline="")


def _dialect(data: bytes, wanted: Collection[str]) -> tuple[str, str | None]:
    """The delimiter and the escape character."""
    lines: list[str] = []
    for line in _lines(data):
        if line.strip() and not line.startswith(_REMARKS):
            lines.append(line.rstrip("\r\n")[:_SNIFFED])
        if len(lines) >= layout.HEAD or (len(lines) >= 5 and sum(map(len, lines)) > _SNIFFED):
            break
    sample = "\n".join(lines)
    # The only sign that 1,5 is one cell is a header that is just the one wanted name.
    only = [fold(name) for name in wanted]
    if lines and [fold(lines[0])] == only and fold(sample).count(only[0]) == 1:
        return _NO_DELIMITER, None
    present = [mark for mark in ",;\t|" if 2 * sum(mark in line for line in lines) >= len(lines)]
    dialect = clevercsv.Detector().detect(sample, delimiters=present or list(_DELIMITERS))
    delimiter = (dialect and dialect.delimiter) or (present or [","])[0]
    return delimiter, "\\" if dialect and dialect.escapechar == "\\" and '\\"' in sample else None


def _head(text: Text) -> tuple[list[int], list[list[str]]]:
    """The first rows that are not empty, and their lines."""
    lines, head, size = [], [], 0
    for line, row in text.rows():
        if any(row := [cell.strip() for cell in row]):
            lines.append(line)
            head.append(row)
            size += len(row)
            check_size(text.origin, len(head), len(row))
        if len(head) >= 2 * layout.HEAD or (len(head) >= 10 and size > _HEAD_CELLS):
            break
    return lines, head


def _width(names: list[str] | None, rows: list[list[str]]) -> int:
    """The number of columns. A delimiter may end the header alone, or the rows alone."""
    usual = collections.Counter(map(len, rows)).most_common(1)[0][0]
    if names is None or (not any(names[usual:]) and not any(any(r[len(names) :]) for r in rows)):
        return usual
    return len(names)


def _parse(text: Text, after: int, width: int) -> pa.Table:
    """Parses with Arrow, or else with Python's reader, which says where it fails."""
    skipped = sum(len(line.encode()) for line in itertools.islice(_lines(text.data), after))
    has_quotes, table = b'"' in text.data, None
    if text.delimiter != " " and not (has_quotes and f'{text.delimiter} "'.encode() in text.data):
        with contextlib.suppress(pa.ArrowInvalid):
            table = _arrow(pa.py_buffer(text.data)[skipped:], width, text.delimiter, text.escape)
    if table is None:
        rewritten = io.StringIO()
        csv.writer(rewritten).writerows(row for _, row in text.body(after, width))
        table = _arrow(pa.py_buffer(rewritten.getvalue().encode() or b"\n"), width, ",", None)
    if has_quotes and _has_line_breaks(table):
        collections.deque(text.body(after, width, strict=True), 0)
    return table


def _has_line_breaks(table: pa.Table) -> bool:
    """Whether a cell spans lines, as it would after a quote that is never closed."""
    return any(contains(cells, end) for cells in table.columns for end in "\r\n")


def _arrow(content: pa.Buffer, width: int, delimiter: str, escape: str | None) -> pa.Table:
    names = [str(index) for index in range(width)]
    return pyarrow.csv.read_csv(
        pa.BufferReader(content),
        pyarrow.csv.ReadOptions(column_names=names, block_size=2**24),
        pyarrow.csv.ParseOptions(
            delimiter=delimiter, escape_char=escape or False, newlines_in_values=True
        ),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
            check_utf8=False,
        ),
    )
