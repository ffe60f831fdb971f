"""The text after `KEY=`: one value, or an axis of them.

    1,2,3    log(1e-4,1e-1,7)    lin(0,0.5,6)    range(1,9)    [256],[128,128]    "a,b.npz"

Values stay text here. The field's type reads them, in `research.config.values`.
"""

import math
import re
from typing import Any

import numpy as np

from research.errors import InputError

MAX_MEMBERS = 100_000

_CALL = re.compile(r"(log|lin|range)\s*\((.*)\)", re.DOTALL)
_CLOSERS = {"[": "]", "(": ")"}


class Quoted(str):
    """Text that was in double quotes, and so never means None."""


class Spaced(float):
    """A point of `log` or `lin`, which a key that takes whole numbers rounds."""


def parse(word: str) -> tuple[str, list[Any]]:
    """`KEY=VALUE` as the key and its values."""
    key, equals, text = word.partition("=")
    if not equals or not key.strip():
        raise InputError(f"expected KEY=VALUE, not {word!r}; write it with no spaces, or quote it")
    try:
        return key.strip(), _values(text)
    except ValueError as error:
        raise InputError(f"{word}: {error}") from None


def _values(text: str) -> list[Any]:
    found: list[Any] = []
    for item in _split(text):
        if not item:
            raise ValueError("a value is missing; write values as 1,2,3 with no spaces")
        if len(item) > 1 and item[0] == item[-1] == '"':
            found.append(Quoted(item[1:-1]))
        elif item[0] + item[-1] in ("[]", "()"):
            inside = item[1:-1].strip().removesuffix(",")
            found.append(tuple(_values(inside)) if inside else ())
        elif call := _CALL.fullmatch(item):
            found += _range(call[2]) if call[1] == "range" else _spaced(call[1], call[2])
        else:
            found.append(item)
    return found


def _split(text: str) -> list[str]:
    """At the commas that are outside brackets and quotes."""
    items, start, quoted = [], 0, False
    awaited: list[str] = []
    for index, character in enumerate(text):
        if quoted or character == '"':
            quoted ^= character == '"'
        elif character in _CLOSERS:
            awaited.append(_CLOSERS[character])
        elif character in "])" and (not awaited or awaited.pop() != character):
            raise ValueError(f"{character} closes nothing; put literal text in double quotes")
        elif character == "," and not awaited:
            items.append(text[start:index].strip())
            start = index + 1
    if quoted or awaited:
        raise ValueError(f"a closing {awaited[-1] if awaited else 'quote'} is missing")
    return [*items, text[start:].strip()]


def _range(arguments: str) -> list[int]:
    try:
        values = range(*map(int, arguments.split(",")))
    except (TypeError, ValueError):
        raise ValueError(
            "write range(START,STOP) or range(START,STOP,STEP), in whole numbers"
        ) from None
    _check_count(max(0, -((values.start - values.stop) // values.step)))
    return list(values)


def _spaced(kind: str, arguments: str) -> list[Spaced]:
    try:
        first, last, points = arguments.split(",")
        low, high, count = float(first), float(last), int(points)
    except ValueError:
        raise ValueError(f"write {kind}(FIRST,LAST,COUNT), such as {kind}(0.01,1,5)") from None
    if not math.isfinite(high - low) or (kind == "log" and min(low, high) <= 0):
        raise ValueError("both ends must be finite" + (" and above 0" if kind == "log" else ""))
    _check_count(count)
    values = np.geomspace(low, high, count) if kind == "log" else np.linspace(low, high, count)
    # Rounded, so that the 0.001 in log(1e-4,1e-2,3) is the same member as a typed one.
    return [Spaced(f"{value:.12g}") for value in values]


def _check_count(count: int) -> None:
    if count < 1:
        raise ValueError("that gives no values")
    if count > MAX_MEMBERS:
        raise ValueError(
            f"{count:,} values is over the limit of {MAX_MEMBERS:,} members; use fewer"
        )
