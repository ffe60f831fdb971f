"""Dates and times, as days since 1970. A time with a zone is taken to UTC."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from research.data.tables.schema import MARKERS
from research.data.tables.sheet import Cells, among, mask, without

ORDERS = ("day first", "month first")

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_ISO = r"\d{4}-\d\d-\d\d"
# With dots, a short year needs a two-digit day and month, or 1.2.10 would be a date.
_DATE = (
    r"(?i)^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/]\d\d?[-/](\d\d){1,2}|\d\d?\.\d\d?\.\d{4}"
    rf"|\d\d\.\d\d\.\d\d|\d\d?[-. ]+({'|'.join(_MONTHS)})[a-z]*[-., ]+(\d\d){{1,2}}"
    rf"|({'|'.join(_MONTHS)})[a-z]*[-. ]+\d\d?[-, ]+\d{{4}})($|[T, ]+\d\d?:)"
)
_PARTS = (
    r"(?i)^(?P<a>\d+|[a-z]+)[-/., ]+(?P<b>\d+|[a-z]+)[-/., ]+(?P<c>\d+)"
    r"(?:[T, ]+(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))?"
    r" ?(?P<half>[ap]m)?)?$"
)


def share(cells: Cells) -> float:
    """The share of the filled cells that have the shape of a date."""
    shaped = pc.match_substring_regex(without(cells, among(cells, MARKERS)), _DATE)
    return pc.mean(shaped.cast(pa.int8())).as_py() or 0.0


def days(cells: Cells) -> np.ndarray:
    """Arrow's dates or timestamps as days since 1970."""
    if not pa.types.is_timestamp(cells.type):
        cells = cells.cast(pa.timestamp("s"))
    ticks = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}[cells.type.unit]
    seconds = cells.cast(pa.int64()).cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return np.asarray(seconds / ticks / 86400)


def parse(cells: Cells, order: str) -> tuple[np.ndarray, np.ndarray]:
    """Text as days, with NaN for what is missing; and which cells are neither.

    `order` says how to read 01/02/2024. With dots, the day is always first.
    """
    cells = without(cells, among(cells, MARKERS))
    distinct = pc.unique(cells).drop_null()
    is_iso = mask(pc.match_substring_regex(distinct, f"^{_ISO}"))
    found = np.full(len(distinct) + 1, np.nan)
    found[:-1][is_iso] = _iso(distinct.filter(is_iso))
    rest = np.isnan(found[:-1]) & mask(pc.match_substring_regex(distinct, _DATE))
    if rest.any():
        found[:-1][rest] = _spelt_out(distinct.filter(rest), order)
    values = found[np.asarray(pc.index_in(cells, distinct).fill_null(-1))]
    return values, np.isnan(values) & mask(cells.is_valid())


def _iso(text: Cells) -> np.ndarray:
    times = pd.to_datetime(text.to_pandas(), format="ISO8601", errors="coerce", utc=True)
    return days(pa.array(times))


def _spelt_out(text: Cells, order: str) -> np.ndarray:
    parts = pc.extract_regex(text, _PARTS)
    a, b, c, hour, minute, second = (_number(pc.struct_field(parts, i)) for i in range(6))
    first, middle, half = (pc.struct_field(parts, name) for name in ("a", "b", "half"))
    year_first = mask(pc.match_substring_regex(first, r"^\d{4}$"))
    day_first = ~mask(pc.ascii_is_alpha(first)) & (
        mask(pc.ascii_is_alpha(middle))
        | mask(pc.match_substring_regex(text, r"^\d+\."))
        | (order == "day first")
    )
    year = np.where(year_first, a, c)
    year = np.where(year < 100, 1969 + (year - 69) % 100, year)  # as POSIX reads two digits
    month = np.where(year_first | day_first, b, a)
    day = np.where(year_first, c, np.where(day_first, a, b))
    fields = pd.DataFrame({"year": year, "month": month, "day": np.where(day < 32, day, np.nan)})
    dates = days(pa.array(pd.to_datetime(fields, errors="coerce")))
    hour = np.where(mask(among(half, ["am", "pm"])), hour % 12, hour)
    hour = hour + 12 * mask(among(half, ["pm"]))
    seconds = np.nan_to_num(3600 * hour + 60 * minute) + np.nan_to_num(second)
    return (np.round(dates * 86400) + seconds) / 86400


def _number(part: Cells) -> np.ndarray:
    """Digits as their number, a month's name as its own, and anything else as NaN."""
    start = pc.utf8_slice_codeunits(pc.ascii_lower(part), 0, 3)
    month = pc.add(pc.index_in(start, pa.array(_MONTHS, part.type)), 1).cast(pa.float64())
    digits = pc.if_else(pc.match_substring_regex(part, r"^\d"), part, None).cast(pa.float64())
    return np.asarray(pc.coalesce(digits, month).to_numpy(zero_copy_only=False))
