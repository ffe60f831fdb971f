"""Marks on a source's rows what a split must respect: copies, times, and rows of `data.test`."""

import dataclasses

import numpy as np

from research.data.rows import Rows
from research.data.spec import AUTO, Data
from research.data.splitting import copies, serial
from research.errors import InputError, counted


def pool(rows: Rows, data: Data) -> Rows:
    """The rows that are to be split, with their `copies` and `times` filled in."""
    if data.copies == "together":
        rows = copies.marked(rows)
    name = serial.date_column(rows) if data.time == AUTO else data.time
    if name is None:
        return rows
    if rows.table is None and rows.times is None:
        raise InputError(f"data.time needs a column or an array named {name!r}; add one")
    times = rows.times if rows.table is None else rows.table.times(name)
    return dataclasses.replace(rows, times=times, time_name=name)


def against_test(rows: Rows, test: Rows, data: Data) -> Rows:
    """The rows with `in_test` filled in, and with notes on those that it marks."""
    in_test, notes = np.zeros(len(rows.x), bool), list(rows.notes)
    if rows.groups is not None and test.groups is None:
        notes.append(f"data.test lacks {data.group!r}, so its groups may also be trained on")
    elif rows.groups is not None and test.groups is not None:
        in_test = _among(rows.groups, test.groups)
        if in_test.all():
            raise InputError(
                f"every value of {data.group!r} is in both data.source and data.test, so no rows "
                "are left to train on; test on other groups, or leave data.group out"
            )
        if in_test.any():
            notes.append(
                f"left out {counted(in_test.sum(), 'row')} of data.source whose {data.group!r} is "
                "also in data.test; without data.group they are kept"
            )
    if data.copies == "together" and (copied := copies.lie_in(rows, test) & ~in_test).any():
        in_test = in_test | copied
        if in_test.all():
            raise InputError(
                "every row of data.source is also in data.test, so none is left to train on; "
                "test on other rows, or set data.copies=ignore"
            )
        notes.append(
            f"left out {counted(copied.sum(), 'row')} of data.source with a duplicate in "
            "data.test; data.copies=ignore keeps them"
        )
    return dataclasses.replace(rows, in_test=in_test if in_test.any() else None, notes=tuple(notes))


def _among(groups: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Which rows' groups are among the `others`. Text matches in any letter case."""
    if groups.dtype.kind in "biuf" and others.dtype.kind in "biuf":
        return np.isin(groups, others)
    names, codes = np.unique(groups.astype(str), return_inverse=True)
    wanted = np.unique(others.astype(str))
    return np.isin(np.char.lower(names), np.char.lower(wanted))[codes]
