"""From a file or a DataFrame to a `Sheet`. A file's first bytes say what it is, not its name."""

import gzip
import io
import pathlib
import zipfile
import zlib
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from research.data.tables.sheet import (
    MAX_BYTES,
    Cells,
    Sheet,
    check_size,
    from_objects,
    heading,
    tidied,
)
from research.errors import InputError

_GZIP, _PARQUET, _ZIP, _OLD_EXCEL = b"\x1f\x8b", b"PAR1\x15", b"PK\x03\x04", b"\xd0\xcf\x11\xe0"


def load(source: Any, wanted: Collection[str]) -> Sheet:
    """`wanted` are names that the header is expected to have. They help to find it."""
    if isinstance(source, pd.DataFrame):
        sheet = _frame(source, wanted)
    else:
        path = pathlib.Path(source).expanduser()
        raw = _content(path)
        if raw.startswith(_PARQUET):
            sheet = _parquet(raw, str(path))
        elif raw.startswith((_ZIP, _OLD_EXCEL)):
            from research.data.tables import workbook

            sheet = workbook.read(raw, str(path), wanted)
        else:
            from research.data.tables import delimited

            sheet = delimited.read(raw, str(path), wanted)
    if not len(sheet) or not sheet.names:
        raise InputError(f"{sheet.origin} has no rows; add a row for each example")
    return sheet


def _content(path: pathlib.Path) -> bytes:
    try:
        _check_bytes(path, path.stat().st_size)
        raw = path.read_bytes()
        if raw.startswith(_GZIP):
            raw = gzip.GzipFile(fileobj=io.BytesIO(raw)).read(MAX_BYTES + 1)
            _check_bytes(path, len(raw))
        elif raw.startswith(_ZIP):
            _check_bytes(path, sum(f.file_size for f in zipfile.ZipFile(io.BytesIO(raw)).filelist))
    except (OSError, EOFError, zlib.error, zipfile.BadZipFile) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"cannot read {path} ({cause}); check it, or save it again") from None
    return raw


def _check_bytes(path: pathlib.Path, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(
            f"{path} holds over {MAX_BYTES / 1e9:g} GB, the limit for a table; save a part of it"
        )


def _parquet(raw: bytes, origin: str) -> Sheet:
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(pa.BufferReader(raw))
        check_size(origin, file.metadata.num_rows, file.metadata.num_columns)
        table = file.read()
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"cannot read {origin} ({str(error)[:120]}); save it again") from None
    kept = [i for i, name in enumerate(table.column_names) if not name.startswith("__index_level")]
    table = table.select(kept)
    return _typed(origin, table.column_names, table.columns, table.num_rows)


def _frame(frame: pd.DataFrame, wanted: Collection[str]) -> Sheet:
    origin = "the DataFrame"
    check_size(origin, *frame.shape)
    if indices := [n for n in frame.index.names if n and n in wanted and n not in frame.columns]:
        frame = frame.reset_index(indices)
    names = [" ".join(map(str, n)) if isinstance(n, tuple) else str(n) for n in frame.columns]
    return _typed(origin, names, [_series(series) for _, series in frame.items()], len(frame))


def _typed(origin: str, names: list[str], columns: list[Cells], size: int) -> Sheet:
    return Sheet(
        origin,
        [heading(name, index) for index, name in enumerate(names)],
        [tidied(_plain(cells)) for cells in columns],
        np.arange(size),
        lambda record: f"row {record} (from 0)",
        is_typed=True,
    )


def _plain(cells: Cells) -> Cells:
    """The cells in a type that all Arrow's functions take. Numeric categories stay categories."""
    if pa.types.is_dictionary(cells.type):
        kind = cells.type.value_type
        return cells if pa.types.is_integer(kind) else _plain(cells.cast(kind))
    if pa.types.is_float16(cells.type):
        return cells.cast(pa.float32())
    return cells.cast(pa.large_string()) if pa.types.is_string_view(cells.type) else cells


def _series(series: pd.Series) -> Cells:
    if isinstance(series.dtype, pd.SparseDtype):
        series = series.sparse.to_dense()
    is_plain = not isinstance(series.dtype, pd.PeriodDtype | pd.IntervalDtype)
    if is_plain and (series.dtype != object or pd.api.types.infer_dtype(series) == "string"):
        try:
            cells = pa.chunked_array([pa.array(series)])
            if not isinstance(getattr(cells.type, "value_type", None), pa.BaseExtensionType):
                return cells
        except (pa.ArrowException, TypeError):
            pass
    return from_objects(series.astype(object).where(series.notna(), None).tolist())
