"""No edit, to code on the device or on the host, and no edit to the data, gives a stale result."""

import pathlib

import numpy as np
import pandas as pd
import pytest

import research
from research import Data, source_code
from research.engine import loop

EXPERIMENT = """
import dataclasses
import jax, jax.numpy as jnp, numpy as np
from research import Experiment, Supervised, Train
from research.learners.base import Criterion
from research.models.mlp import MLP
import shared_metrics

QUANTILE, SCALE = 0.5, 1.0

def tail(values):
    return float(np.quantile(values, QUANTILE))

def on_host(x):
    return x * np.float32(SCALE)

@dataclasses.dataclass(frozen=True)
class Mine(Supervised):
    def batch(self, key, index, data):
        batch = super().batch(key, index, data)
        return batch._replace(x=CALL(batch.x))

    def measure(self, weights, x, y):
        return super().measure(weights, x, y) | {"ink": x.sum(axis=(1, 2, 3))}

    def summarise(self, values, split):
        more = {"tail": tail(values["loss"]), "worst": shared_metrics.worst(values["loss"])}
        return super().summarise(values, split) | more | self.helper()

    def helper(self):
        return {"constant": 1.0}

    def criterion(self, data):
        return Criterion("error")

experiment = Experiment(Mine(model=MLP(hidden=(8,)), train=Train(epochs=2)), seeds=2)
"""
WITH_CALLBACK = "(lambda x: jax.pure_callback(on_host, x, x, vmap_method='sequential'))"


@pytest.fixture
def run(monkeypatch):
    """Runs the experiment after some edits. Gives its results, and whether anything trained."""
    loops, finish = [], loop.Loop.finish
    monkeypatch.setattr(loop.Loop, "finish", lambda self: loops.append(self) or finish(self))

    def edited(*edits, words=(), workdir="w", call="jnp.asarray", **flags):
        texts = {
            "mine.py": EXPERIMENT.replace("CALL", call),
            "shared_metrics.py": "def worst(v):\n    return float(v.max())\n",
        }
        for name, text in texts.items():
            for old, new in edits:
                text = text.replace(old, new)
            pathlib.Path(name).write_text(text)
        loops.clear()
        return research.run("mine.py", *words, workdir=workdir, quiet=True, **flags), bool(loops)

    return edited


EDITS = {
    "a constant": ("= 0.5,", "= 0.99,", "test_tail"),
    "a function": ("np.quantile(values,", "np.quantile(-values,", "test_tail"),
    "a method": ('"constant": 1.0', '"constant": 2.0', "test_constant"),
    "a neighbouring module": ("v.max()", "v.min()", "test_worst"),
    "measure": ("x.sum(", "x.max(", "test_ink"),
}


def test_an_edit_to_evaluation_measures_the_same_weights_again(run):
    before, edits = run()[0], []
    for old, new, column in EDITS.values():
        edits.append((old, new))
        after, has_trained = run(*edits)
        assert not has_trained and (after[column] != before[column]).all()
        assert list(after["weights_sha256"]) == list(before["weights_sha256"])
        before = after
    pd.testing.assert_frame_equal(after, run(*edits, workdir="fresh")[0])
    curve = research.load("w")[0].curve
    assert "val_error" in curve and "val_tail" not in curve


def test_an_edit_to_the_criterion_changes_the_table_and_a_comment_changes_nothing(run, capsys):
    run()
    records = set(pathlib.Path("w/records").iterdir())
    run(("def tail(values):\n", '# Why.\ndef tail(values):\n    """What."""\n'))
    assert set(pathlib.Path("w/records").iterdir()) == records
    results, has_trained = run(('Criterion("error")', 'Criterion("loss")'))
    assert not has_trained and list(results).index("test_loss") < list(results).index("test_error")


def test_with_patience_evaluation_is_code_of_training(run):
    before = run(words=["train.patience=1"])[0]
    after, has_trained = run(EDITS["a constant"][:2], words=["train.patience=1"])
    assert has_trained and not set(after["member"]) & set(before["member"])


def test_an_edit_behind_a_callback_in_a_step_trains_afresh(run):
    before = run(call=WITH_CALLBACK)[0]
    assert (before["status"] == "ok").all() and not run(call=WITH_CALLBACK)[1]
    after, has_trained = run(("0.5, 1.0", "0.5, 2.0"), call=WITH_CALLBACK)
    assert has_trained and not set(after["weights_sha256"]) & set(before["weights_sha256"])


def test_a_member_without_weights_is_trained_again_for_a_new_metric(run):
    run(keep="none")
    assert not run(keep="none")[1] and run(EDITS["a constant"][:2], keep="none")[1]


def test_a_closure_a_default_and_an_array_are_part_of_a_functions_hash():
    def make(offset, default, array):
        def function(x, scale=default):
            return x * scale + offset + array.sum()

        return source_code.digest(function)

    ones = np.ones(5000)
    other = np.append(ones[1:], 2)
    assert make(0, 1, ones) == make(0, 1, ones.copy())
    assert len({make(0, 1, ones), make(1, 1, ones), make(0, 2, ones), make(0, 1, other)}) == 4


def test_a_file_that_is_saved_during_a_run_is_never_stored_under_its_old_hash(monkeypatch):
    x = np.random.default_rng(0).normal(size=(200, 2))

    def save(name, column):
        np.savez(name, x=x, y=(x[:, column] > 0).astype(int))

    save("a.npz", 0)
    save("b.npz", 1)
    words, finish = ("knn", "data.source=a.npz,b.npz"), loop.Loop.finish
    with monkeypatch.context() as patch:
        patch.setattr(loop.Loop, "finish", lambda self: save("b.npz", 0) or finish(self))
        assert list(research.run(*words, workdir="w", quiet=True)["status"]) == ["ok", "failed"]
    save("b.npz", 1)
    again, fresh = (research.run(*words, workdir=name, quiet=True) for name in ("w", "fresh"))
    pd.testing.assert_frame_equal(again, fresh)


def test_a_source_that_ignores_its_generator_is_not_trained_on_other_rows(capsys):
    unseeded = np.random.default_rng(0)

    def source(rng):
        return unseeded.normal(size=(30, 2)), np.arange(30) % 2

    results = research.run(research.KNN(Data(source)), seeds=2, workdir="w", quiet=True)
    assert "failed" in list(results["status"]) and "other rows each time" in capsys.readouterr().err


def test_none_and_a_number_for_a_traced_key_are_different_programs():
    results = research.run("svm", "gamma=0.1,none", "data.limit=100", workdir="w", quiet=True)
    assert list(results["status"]) == ["ok", "ok"] and results["dual_objective"].is_unique
