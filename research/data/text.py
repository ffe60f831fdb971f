"""A text file as windows of characters, each labelled with the characters that follow."""

import codecs
import collections
import csv
import io
import pathlib
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from research.data.rows import Rows
from research.errors import InputError

TASK = "predict_text"
# The code of no character: before the start of a text, and after its end.
BLANK = -1

_SNIFFED_BYTES = 2**16
_NUMBER = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?"
_VALUE = re.compile(rf"{_NUMBER}|(\d+|qid):\S+")


def is_prose(path: pathlib.Path) -> bool:
    """Whether a file starts as running text does, and not as LIBSVM rows, a table or binary."""
    try:
        with path.open("rb") as file:
            start = file.read(_SNIFFED_BYTES)
    except OSError:
        return False
    if path.suffix.lower() in (".csv", ".tsv", ".npz"):
        return False
    is_wide = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    if b"\0" in start and not is_wide and path.suffix.lower() != ".txt":
        return False
    content = start.decode("utf-16" if is_wide else "utf-8-sig", "replace")
    lines = [line.strip() for line in content.splitlines()]
    lines = [line for line in lines if line and not line.startswith("#")]
    # A third is enough, so that bad lines do not turn a short data file into prose.
    if 3 * sum(map(_is_numbers, lines)) >= len(lines):
        return False
    return not any(_is_table(lines, delimiter) for delimiter in ",\t;|")


def _is_numbers(line: str) -> bool:
    words = re.split(r"[\s,;]+", line.partition("#")[0].strip())
    return 2 * sum(bool(_VALUE.fullmatch(word)) for word in words) > len(words)


def _is_table(lines: list[str], delimiter: str) -> bool:
    """Nearly all lines have the same number of fields, and those are not clauses of a sentence."""
    records = list(csv.reader(lines, delimiter=delimiter))
    width, count = collections.Counter(map(len, records)).most_common(1)[0]
    if width < 2 or count < max(2, int(0.9 * len(records))):
        return False
    columns = list(zip(*(record for record in records if len(record) == width), strict=True))
    if np.mean([field.startswith(" ") for field in columns[1]]) < 0.5:
        return True
    # Prose has a space after its commas. A table that does too has columns of single words.
    words = [np.mean([len(field.split()) == 1 for field in column]) > 0.9 for column in columns]
    return bool(sum(words) > 1)


def read(source: Any) -> str:
    """A file's text, without a byte-order mark, and with every kind of line end as a newline."""
    if not isinstance(source, str):
        raise InputError(f"data.task={TASK} needs the path of a text file, not arrays")
    try:
        content = pathlib.Path(source).expanduser().read_bytes().decode("utf-8-sig")
    except OSError as error:
        raise InputError(
            f"cannot read {source} as a text file ({error.strerror}); check the path and data.task"
        ) from None
    except UnicodeDecodeError as error:
        raise InputError(
            f"{source} is not UTF-8 text (byte {error.start:,} is not valid); save it as UTF-8, "
            "for example with iconv -f ENCODING -t utf-8"
        ) from None
    if "\0" in content:
        raise InputError(f"{source} is not UTF-8 text (it has zero bytes); save it as UTF-8")
    return io.StringIO(content, newline=None).read()


def stretches(content: str, val_fraction: float, test_fraction: float) -> dict[str, str]:
    """The end of the text tests, what comes before it validates, and the beginning trains."""
    held = {}
    for name, fraction in [("test", test_fraction), ("val", val_fraction)]:
        cut = max(len(content) - max(round(fraction * len(content)), 1 if fraction else 0), 0)
        content, held[name] = content[:cut], content[cut:]
    return {"train": content, "val": held["val"], "test": held["test"]}


def windows(content: str, alphabet: Sequence[str], context: int) -> Rows:
    """y [n, context] holds each character's code once, and x the code of the one before it."""
    codes = _encode(content, alphabet)
    before = np.append(np.int32(BLANK), codes[:-1])
    x, y = (
        np.pad(a, (0, -len(a) % context), constant_values=BLANK).reshape(-1, context)
        for a in (before, codes)
    )
    return Rows(x, y)


def prompts(texts: Any, alphabet: Sequence[str], context: int) -> np.ndarray:
    """[n, context]: the last characters of each text, after blanks if it has too few."""
    texts = [texts] if isinstance(texts, str) else list(texts)
    if not texts or not all(isinstance(each, str) for each in texts):
        raise InputError("this member continues text; give it a string, or a list of strings")
    x = np.full((len(texts), context), BLANK, np.int32)
    for row, each in zip(x, texts, strict=True):
        end = io.StringIO(each, newline=None).read()[-context:]
        if strangers := set(end) - set(alphabet):
            raise InputError(
                f"the member's text never had the character {min(strangers)!r}; leave it out"
            )
        row[context - len(end) :] = _encode(end, alphabet)
    return x


def _encode(content: str, alphabet: Sequence[str]) -> np.ndarray:
    """Each character's position in the sorted alphabet."""
    points = np.frombuffer(content.encode("utf-32-le"), "<u4")
    return np.searchsorted([ord(letter) for letter in alphabet], points).astype(np.int32)
