"""LIBSVM's text format: `label [qid:N] index:value ...`, a row a line, zeros left out."""

import dataclasses
import io
import pathlib
import re

import numpy as np

from research.data.rows import Rows, from_arrays
from research.errors import InputError

MAX_VALUES = 10**9


def read(path: pathlib.Path) -> Rows:
    """Dense rows, whose first column is index 1, or index 0 if the file uses that."""
    from sklearn.datasets import load_svmlight_file

    try:
        text = path.read_text(encoding="utf-8-sig", errors="replace")
        is_unlabelled = bool(re.match(r"\s*\w+:", text))
        text = re.sub(r"(?m)^(?=[ \t]*\w+:)", "0 ", text) if is_unlabelled else text
        x, y, queries = load_svmlight_file(
            io.BytesIO(text.encode()), zero_based=True, query_id=True
        )
    except (OSError, ValueError, OverflowError) as error:
        raise InputError(
            f"cannot read {path} as LIBSVM text ({str(error)[:120]}); a data file is an .npz with "
            "arrays x and y, or has lines such as `+1 1:0.5 3:-2`, with indices rising"
        ) from None
    if not x.nnz or len(queries) not in (0, len(y)):
        cause = "only some lines have a qid" if x.nnz else "it has no index:value pairs"
        raise InputError(f"cannot read {path} as LIBSVM text: {cause}; write `+1 1:0.5 3:-2`")
    if x.shape[0] * x.shape[1] > MAX_VALUES:
        raise InputError(
            f"{path} is {x.shape[0]:,} × {x.shape[1]:,} when dense, over the limit of "
            f"{MAX_VALUES:,} values; keep fewer rows or features"
        )
    first = int(x.indices.min() > 0)
    arrays = {"x": x[:, first:].toarray()} | ({} if is_unlabelled else {"y": y})
    arrays |= {"queries": queries} if len(queries) else {}
    return dataclasses.replace(from_arrays(arrays, str(path)), first_index=first)


def align(train: Rows, test: Rows) -> tuple[Rows, Rows]:
    """Gives two such files the same columns. Neither says how wide it is, only what is not zero."""
    if train.first_index is None or test.first_index is None:
        return train, test
    starts = [train.first_index, test.first_index]
    ends = [start + rows.x.shape[1] for start, rows in zip(starts, (train, test), strict=True)]
    train, test = (
        dataclasses.replace(
            rows,
            x=np.pad(rows.x, [(0, 0), (start - min(starts), max(ends) - end)]),
            first_index=min(starts),
        )
        for rows, start, end in zip((train, test), starts, ends, strict=True)
    )
    return train, test
