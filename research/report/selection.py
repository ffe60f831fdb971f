"""Picks rows of a table of labels by their values."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from research.config import keys
from research.errors import InputError, unknown


def select(labels: pd.DataFrame, where: Mapping[str, Any]) -> list[int]:
    """The rows with these values, as Python or the command line spells them. A list means any."""
    found = np.ones(len(labels), bool)
    for key, value in where.items():
        if key not in labels:
            if not labels.shape[1]:
                raise InputError(f"{key} is not an axis of the table, so it picks no row")
            raise unknown("axis of the table", key, labels)
        options = value if isinstance(value, list | range) else [value]
        found &= [any(_is_same(cell, option) for option in options) for cell in labels[key]]
    return np.flatnonzero(found).tolist()


def partners(labels: pd.DataFrame, wanted: Mapping[str, Any]) -> np.ndarray:
    """For each row, the one that has the `wanted` values and is otherwise like it, or -1."""
    bases = select(labels, wanted)
    if len(bases) < 2:
        return np.full(len(labels), bases[0] if bases else -1)
    free = labels.drop(columns=list(wanted)).iloc[bases].dropna(axis=1, how="all").columns
    rest = kinds(labels[free])
    alike = {rest[base]: base for base in bases}
    return np.array([alike.get(kind, -1) for kind in rest])


def kinds(labels: pd.DataFrame) -> np.ndarray:
    """For each row, a number that it shares with the rows that have the same values."""
    return pd.Series([repr(cells) for cells in labels.to_numpy().tolist()]).factorize()[0]


def spell(where: Mapping[str, Any]) -> str:
    """Some keys' values, written as on the command line."""
    lists = {k: v if isinstance(v, list | range) else [v] for k, v in where.items()}
    return " ".join(f"{key}={','.join(map(_short, values))}" for key, values in lists.items())


def _short(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else keys.text(value)


def _is_same(cell: Any, value: Any) -> bool:
    """Whether a label is that value. Numbers match to the four digits that tables print."""
    if isinstance(cell, str):
        return cell.lower() == keys.text(value).lower().replace(", ", ",")
    try:
        return cell == float(value) or (
            type(cell) is float and math.isfinite(cell) and float(f"{cell:.4g}") == float(value)
        )
    except (TypeError, ValueError):
        return False
