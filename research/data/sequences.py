"""Sequences of unequal length.

A source gives `lengths` [n] beside x [n, time, ...], or x as a list of arrays [length, ...].
Learners get [n, time, features + 1, 1]. The added last feature is 1 while a sequence lasts and 0
in its padding, and is never scaled. Whatever the padding held is discarded.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from research.data import scaling
from research.errors import InputError


def unpack(arrays: Mapping[str, Any], origin: str) -> tuple[Any, np.ndarray | None]:
    """x and its lengths. If it has any, x is [n, time, features] with zeros as its padding."""
    x, lengths = arrays["x"], arrays.get("lengths")
    is_list = isinstance(x, list | tuple) or (np.ndim(x) == 1 and np.asarray(x).dtype == object)
    if is_list and len({len(row) if hasattr(row, "__len__") else 0 for row in x}) > 1:
        x, own = _stack(x, origin)
        lengths = own if lengths is None else lengths
    if lengths is None:
        return x, None
    x, lengths = np.asarray(x), np.asarray(lengths)
    if x.ndim < 2 or not x.size or lengths.shape != (len(x),):
        raise InputError(
            f"{origin}: x has shape {x.shape} and lengths {lengths.shape}; "
            "give x as [rows, time, features] and one length a row"
        )
    if lengths.dtype.kind not in "iuf" or not np.isin(lengths, range(1, x.shape[1] + 1)).all():
        raise InputError(
            f"{origin}: lengths must be whole numbers from 1 to {x.shape[1]}, the steps in x; "
            "correct them, or drop those rows"
        )
    x = x.reshape(*x.shape[:2], -1)
    return np.where(_lasts(lengths, x.shape[1])[..., None], x, x.dtype.type(0)), lengths.astype(int)


def mark(x: np.ndarray, lengths: np.ndarray | None, time: int) -> np.ndarray:
    """[n, steps, ...] as learners get it, with `time` steps. No lengths means no padding."""
    lengths = np.full(len(x), x.shape[1]) if lengths is None else lengths
    if lengths.max() > time:
        raise InputError(
            f"a sequence has {lengths.max()} steps, and training rows had room for {time}; "
            "shorten it, or train on an x with more padding"
        )
    x = x.reshape(*x.shape[:2], -1)[:, :time]
    marked = np.zeros((len(x), time, x.shape[2] + 1), np.result_type(x, np.float32))
    marked[:, : x.shape[1], :-1], marked[..., -1] = x, _lasts(lengths, time)
    return marked[..., None]


def fit_scaler(marked: np.ndarray, kind: str) -> scaling.Scaler:
    """One scaler for every step, fitted on the steps that are not padding."""
    steps = marked[marked[:, :, -1, 0] == 1][:, :-1]
    fitted = scaling.fit(steps, kind, None)
    shift, spread = (np.broadcast_to(a, steps.shape[1:]) for a in (fitted.shift, fitted.spread))
    return scaling.Scaler(np.vstack([shift, [0.0]]), np.vstack([spread, [1.0]]))


def _lasts(lengths: np.ndarray, time: int) -> np.ndarray:
    return np.arange(time) < lengths[:, None]


def _stack(sequences: Any, origin: str) -> tuple[np.ndarray, np.ndarray]:
    try:
        lengths = np.array([len(sequence) for sequence in sequences])
        steps = np.concatenate(list(sequences))
    except (TypeError, ValueError):
        raise InputError(
            f"{origin}: the sequences in x differ in more than length; "
            "give each as [steps] or [steps, features], with the same features"
        ) from None
    x = np.zeros((len(lengths), lengths.max(), *steps.shape[1:]), steps.dtype)
    x[_lasts(lengths, x.shape[1])] = steps
    return x, lengths
