"""What a label column means: the task, the classes and their codes."""

import numpy as np

from research.errors import InputError, unknown

MAX_CLASSES = 100_000


def infer_task(y: np.ndarray) -> str:
    """Classifies text, and whole numbers that repeat and are few or consecutive."""
    if not y.size:
        return "unlabelled"
    if y.dtype.kind not in "iuf":
        return "classify"
    if y.ndim > 1:
        return "classify" if _is_one_hot(y) else "regress"
    if (y != np.round(y)).any():
        return "regress"
    values = np.unique(y)
    numbered = values[0] in (0, 1) and values[-1] - values[0] == len(values) - 1
    repeats = len(y) >= (5 if len(values) > 20 else 2) * len(values)
    return (
        "classify"
        if len(values) <= 2 or (repeats and (len(values) <= 20 or numbered))
        else "regress"
    )


def tidy(y: np.ndarray, task: str) -> np.ndarray:
    """Labels [n] in which 1.0 is 1, or float targets [n, outputs]."""
    if task == "unlabelled":
        return np.zeros((len(y), 0))
    if not y.size:
        raise InputError(f"to {task}, rows need labels, and these have none; add an array named y")
    if task == "regress":
        if y.dtype.kind not in "biuf":
            raise InputError(f"data.task=regress needs numbers, but one label is {str(y[0])!r}")
        return y.astype(np.float64).reshape(len(y), -1)
    if y.ndim > 1:
        if not _is_one_hot(y):
            raise InputError(f"labels have shape {y.shape}; to classify, give one label a row")
        return y.argmax(axis=1)
    return y.astype(np.int64) if y.dtype.kind == "f" and (y == np.round(y)).all() else y


def among(y: np.ndarray, names: tuple[str, ...], key: str = "") -> np.ndarray:
    """Which rows have one of these labels. If a `key` named them, each must occur."""
    values, codes = np.unique(y, return_inverse=True)
    known = [str(value) for value in values]
    names = tuple(str(name).removeprefix("+") if name not in known else name for name in names)
    for name in names:
        if key and name not in known:
            raise unknown(f"class in {key}:", name, known[:50])
    return np.isin(known, names)[codes]


def classes_of(y: np.ndarray) -> np.ndarray:
    classes = np.unique(y)
    if len(classes) > MAX_CLASSES:
        raise InputError(
            f"the labels have {len(classes):,} distinct values, and the limit is {MAX_CLASSES:,} "
            "classes; did you mean data.task=regress?"
        )
    return classes


def encode(y: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Each label's position in `classes`."""
    if len(strangers := y[~np.isin(y, classes)]):
        raise InputError(
            f"the test rows have the label {strangers[0].item()!r}, which the training source "
            f"lacks (it has {classes[:10].tolist()}); fix the labels, or pick with data.classes"
        )
    return np.searchsorted(classes, y).astype(np.int32)


def _is_one_hot(y: np.ndarray) -> bool:
    return bool(np.isin(y, (0, 1)).all() and (y.sum(axis=1) == 1).all())
