import pathlib

import msgspec
import numpy as np
import pytest

from research.learners.base import Criterion
from research.report.comparison import Comparison
from research.report.tables import Tables
from research.store import formats
from research.store.records import CommandRecord, Inputs, MemberRecord, WaveRecord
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

    A row is its labels and a result for each seed or fold: a test error, a dict of metrics, a
    status, or None if it is pending. The validation error is the test error, unless the row has a
    third item, which is one value or one for each result. Further keywords are the command's.
    """

    def write(*rows, workdir="w", exact=False, folds=False, validation=True, **command):
        settings, members = [], []
        for index, (labels, results, *given) in enumerate(rows):
            listed = [(f"m{index}-{n}", *((0, n) if folds else (n,))) for n in range(len(results))]
            settings.append({"labels": labels, "members": listed})
            scores = np.broadcast_to(given[0], len(results)).tolist() if given else results
            for (id_, seed, *_), result, score in zip(listed, results, scores, strict=True):
                if result is not None:
                    members.append(
                        _member(id_, seed, labels, result, score if validation else None)
                    )
        wave = WaveRecord(
            id="r",
            command=0,
            method="invented",
            width=1,
            data="",
            code="",
            criterion=Criterion("error"),
            exact=exact,
            inputs=Inputs(sizes={"train": 4000, "test": 1000}),
            members=members,
        )
        fields = {
            "words": ["run", "invented", "--workdir", workdir],
            "name": "invented",
            "settings": settings,
            "started": "2020-01-01T00:00:00+00:00",
            "provenance": {"versions": {"jax": "9.9"}, "devices": ["cpu"]},
        }
        latest = msgspec.convert(fields | command, CommandRecord)
        root = pathlib.Path(workdir)
        (root / "records").mkdir(parents=True, exist_ok=True)
        (root / "records" / "r.json").write_bytes(formats.wave_to_json(wave))
        (root / "study.json").write_bytes(formats.study_to_json([latest]))
        return Comparison(Tables(Workdir(workdir).read()))

    return write


def _member(id_, seed, labels, result, val_error):
    fields = {"id": id_, "seed": seed, "values": labels, "weights_sha256": ""}
    if isinstance(result, str):
        return MemberRecord(**fields, status=result)
    if isinstance(result, dict):
        return MemberRecord(**fields, status="ok", metrics={"test_count": 1000} | result)
    metrics = {"test_error": float(result), "test_count": 1000}
    metrics |= {} if val_error is None else {"val_error": float(val_error)}
    curve = {"step": [10, 20, 30], "loss": (result * np.array([3, 2, 1])).tolist()}
    return MemberRecord(**fields, status="ok", metrics=metrics, curve=curve)
