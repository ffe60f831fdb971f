"""Finds the rows that are equal in every column, and the images whose files are the same."""

import hashlib
from collections.abc import Iterable, Sequence

import numpy as np

from research.data.images.encoded import Encoded


def codes_of(values: np.ndarray) -> np.ndarray:
    """Numbers the distinct values from 0, in the order in which they first occur. NaN is one."""
    import pandas as pd

    return np.asarray(pd.factorize(values, use_na_sentinel=False)[0])


def paired(codes: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Codes that are equal for the rows that have the same code and the same value."""
    return codes_of(codes_of(values) * (codes.max(initial=0) + 1) + codes)


def is_repeated(codes: np.ndarray) -> np.ndarray:
    return np.bincount(codes)[codes] > 1


def first_rows(codes: np.ndarray) -> np.ndarray:
    """The first row that has each code, for codes from `codes_of`."""
    return np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))


def of_columns(columns: Iterable[np.ndarray], size: int) -> np.ndarray:
    """Codes that are equal for the rows that agree in every column.

    Each column is compared only among the rows that are still tied, and none is asked for once
    all rows differ. So a table with a column of measurements costs one or two passes.
    """
    tied, codes = np.arange(size), np.zeros(size, int)
    for column in columns:
        codes = paired(codes, column[tied])
        still = is_repeated(codes)
        tied, codes = tied[still], codes[still]
        if not len(tied):
            return np.arange(size)
    everywhere = -1 - np.arange(size)
    everywhere[tied] = codes
    return codes_of(everywhere)


def of_arrays(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """Codes for the rows of these arrays, one after another, by a 64-bit hash of each row."""
    hashes = (hash(row.tobytes()) for array in arrays for row in array)
    return codes_of(np.fromiter(hashes, np.int64, sum(map(len, arrays))))


def of_files(sets: Sequence[Encoded]) -> np.ndarray:
    """Codes for the images of these sets, one after another, by the bytes of their files.

    Files are compared by size, then by their cached checksums, and only then by their content.
    """
    codes = codes_of(np.concatenate([x.store.sizes[x.rows] for x in sets]))
    ends = np.cumsum([len(x) for x in sets])[:-1]
    has_checksums = all(len(x.store.checksums(x.rows[:1])) for x in sets)
    for summary in [_checksums, _hashes] if has_checksums else [_hashes]:
        tied, values = is_repeated(codes), np.zeros(len(codes), np.int64)
        parts = zip(sets, np.split(tied, ends), strict=True)
        values[tied] = np.concatenate([summary(x[own]) for x, own in parts])
        codes = paired(codes, values)
    return codes


def _checksums(x: Encoded) -> np.ndarray:
    return x.store.checksums(x.rows).astype(np.int64)


def _hashes(x: Encoded) -> np.ndarray:
    digests = bytearray()
    for row in x.rows.tolist():
        with x.store.open(row) as file:
            digests += hashlib.sha256(file.read()).digest()[:8]
    return np.frombuffer(digests, np.int64)
