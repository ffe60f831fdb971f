"""Which rows of a table show the effect of each key, whatever form the sweep had."""

import functools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from research.report import selection

ABSENT = -1


class Factor(NamedTuple):
    """A varied key, or several that only change together, as zipped ones do.

    Attributes:
        levels: the values that it takes, each with an entry for every key.
        reference: the index of the level that the others are compared with.
    """

    keys: tuple[str, ...]
    levels: list[tuple[Any, ...]]
    reference: int


class Cell(NamedTuple):
    """Rows at one level of a factor, and the rows at another that are otherwise like them.

    A side has several rows only if it has keys that the other side lacks.
    """

    rows: list[int]
    references: list[int]


class Contrast(NamedTuple):
    """One level of a factor against its reference, in every cell that has both."""

    factor: int
    level: int
    cells: list[Cell]

    @property
    def pair(self) -> tuple[int, int] | None:
        """The two rows, if it compares no more than two."""
        if len(self.cells) != 1 or len(self.cells[0].rows) + len(self.cells[0].references) > 2:
            return None
        return self.cells[0].rows[0], self.cells[0].references[0]


class Design:
    """The factors of a table's `labels`. The row `base` gives each its reference level.

    Args:
        sweep: "grid", "one_at_a_time" or "random".

    Attributes:
        codes: [rows, factors], each row's level, or `ABSENT` if it has no such key.
    """

    def __init__(self, labels: pd.DataFrame, base: int = 0, sweep: str = "grid"):
        self.sweep = sweep
        by_key = {key: _codes(labels[[key]]) for key in labels}
        varied = {key: codes for key, codes in by_key.items() if codes.max() > 0}
        self.factors: list[Factor] = []
        columns = []
        for keys in _inseparable(varied, is_sampled=sweep == "random"):
            columns.append(codes := _codes(labels[keys]))
            levels, firsts = np.unique(codes, return_index=True)
            values = labels[keys].to_numpy()[firsts[levels != ABSENT]]
            self.factors.append(Factor(tuple(keys), list(map(tuple, values)), max(codes[base], 0)))
        self.codes = np.array(columns, int).reshape(len(columns), len(labels)).T

    @functools.cached_property
    def contrasts(self) -> list[Contrast]:
        found = []
        for index, factor in enumerate(self.factors):
            levels = [level for level in range(len(factor.levels)) if level != factor.reference]
            matched = match(self.codes, index, levels, factor.reference)
            for level, cells in zip(levels, matched, strict=True):
                if self.sweep == "one_at_a_time":
                    # The first row of a side has the defaults of the keys that only it has.
                    cells = [Cell(cell.rows[:1], cell.references[:1]) for cell in cells]
                found.append(Contrast(index, level, cells))
        return found

    @functools.cached_property
    def is_scattered(self) -> bool:
        """Whether the rows are a random sample of a grid, in which some rows have no match."""
        if self.sweep != "random":
            return False
        matched = sum(len(cell.rows) for contrast in self.contrasts for cell in contrast.cells)
        references = [factor.reference for factor in self.factors]
        return matched < int(np.sum((self.codes != ABSENT) & (self.codes != references)))


def match(
    codes: np.ndarray, factor: int, levels: Iterable[int], reference: int
) -> Iterator[list[Cell]]:
    """For each of a factor's `levels`, its cells: rows are alike in the factors both sides have."""
    rows_at = _grouped(np.arange(len(codes)), codes[:, [factor]])
    references = np.array(rows_at[(reference,)])
    is_there = (codes[references] != ABSENT).any(axis=0) & (np.arange(codes.shape[1]) != factor)

    @functools.cache
    def grouped_references(shared: tuple[int, ...]) -> dict[tuple[int, ...], list[int]]:
        return _grouped(references, codes[references][:, list(shared)])

    for level in levels:
        rows = np.array(rows_at[(level,)])
        shared = np.flatnonzero(is_there & (codes[rows] != ABSENT).any(axis=0))
        partners, groups = grouped_references(tuple(shared)), _grouped(rows, codes[rows][:, shared])
        yield [Cell(group, partners[kind]) for kind, group in groups.items() if kind in partners]


def _grouped(rows: np.ndarray, codes: np.ndarray) -> dict[tuple[int, ...], list[int]]:
    groups: dict[tuple[int, ...], list[int]] = {}
    for row, kind in zip(rows.tolist(), codes.tolist(), strict=True):
        groups.setdefault(tuple(kind), []).append(row)
    return groups


def _codes(labels: pd.DataFrame) -> np.ndarray:
    """Numbers the distinct rows from 0, in order of appearance."""
    codes, is_there = np.full(len(labels), ABSENT), labels.notna().all(axis=1).to_numpy()
    codes[is_there] = selection.kinds(labels[is_there])
    return codes


def _inseparable(codes: dict[str, np.ndarray], is_sampled: bool) -> list[list[str]]:
    """Groups keys of which one fixes the other's value, so that it never changes alone."""

    def are_tied(first: np.ndarray, second: np.ndarray) -> bool:
        if ((first == ABSENT) != (second == ABSENT)).any():
            return False
        pairs = np.stack([first, second], axis=1)[first != ABSENT]
        count, sizes = len(np.unique(pairs, axis=0)), pairs.max(axis=0) + 1
        if is_sampled:  # a key that is never drawn twice fixes every other by chance
            return count == sizes.min() and count < len(pairs)
        return count == sizes.max()

    groups: list[list[str]] = []
    for key in codes:
        tied = [g for g in groups if any(are_tied(codes[key], codes[other]) for other in g)]
        groups = [group for group in groups if group not in tied]
        groups.append([*(other for group in tied for other in group), key])
    return groups
