import json
import pathlib

import numpy as np
import pytest

from research.report.comparison import Comparison
from research.report.tables import Tables
from research.store.workdir import Workdir

AWKWARD = [
    "<b>",
    "a_b & 50%",
    "$x",
    "$x_$",
    "=1+1",
    "a|b",
    "[1,2]",
    "*",
    "\\end{x}",
    "猫",
    "Щи é λ",
]


@pytest.fixture
def awkward():
    """Labels that some format would take for its own markup."""
    return AWKWARD


@pytest.fixture
def invent():
    """Writes a workdir without training, and gives its comparison.

    A row is its labels, and for each seed a test error, or a status, or None if it is pending.
    The validation error is the same, unless the row has a third item.
    """

    def write(*rows, workdir="w", exact=False, folds=False, validation=True, **command):
        settings, entries = [], []
        for index, (labels, errors, *val) in enumerate(rows):
            members = [[f"m{index}-{n}", *([0, n] if folds else [n])] for n in range(len(errors))]
            settings.append({"labels": labels, "members": members})
            for (id_, seed, *_), error in zip(members, errors, strict=True):
                if error is not None:
                    val_error = (val or [error])[0] if validation else None
                    entries.append(_entry(id_, seed, labels, error, val_error))
        record = {
            "id": "r",
            "command": 0,
            "method": "invented",
            "width": 1,
            "highlights": [],
            "criterion": {"name": "error", "maximise": False},
            "exact": exact,
            "sizes": {"train": 4000, "test": 1000},
            "data": "",
            "code": "",
            "after": None,
            "members": entries,
        }
        latest = {
            "words": ["run", "invented", "--workdir", workdir],
            "settings": settings,
            "started": "2020-01-01T00:00:00+00:00",
            "versions": {"jax": "9.9"},
            "stale": [],
            "git_commit": None,
            "devices": ["cpu"],
            "precision": {},
            "plan": [],
            **command,
        }
        root = pathlib.Path(workdir)
        (root / "records").mkdir(parents=True, exist_ok=True)
        (root / "records" / "r.json").write_text(json.dumps(record))
        (root / "study.json").write_text(json.dumps({"format": 2, "commands": [latest]}))
        store = Workdir(workdir)
        store.read()
        return Comparison(Tables(store))

    return write


def _entry(id_, seed, labels, error, val_error):
    entry = {"id": id_, "seed": seed, "values": labels, "reason": None, "weights_sha256": ""}
    if isinstance(error, str):
        return entry | {"status": error, "metrics": {}, "curve": {}}
    metrics = {"test_error": error, "test_count": 1000}
    metrics |= {} if val_error is None else {"val_error": val_error}
    curve = {"step": [10, 20, 30], "loss": (error * np.array([3, 2, 1])).tolist()}
    return entry | {"status": "ok", "metrics": metrics, "curve": curve}
