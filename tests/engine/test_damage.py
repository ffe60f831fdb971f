"""Stored bytes are checked, passing trouble deletes nothing, and what is lost is trained again."""

import errno
import pathlib
import shutil

import numpy as np
import pytest
from etils import epath
from pandas.testing import assert_frame_equal

import research
from research import InputError, Supervised, Train
from research.engine import loop
from research.errors import Stopped, StorageError
from research.models.mlp import MLP
from research.store import arrays
from research.store.checkpoints import Checkpoints
from research.store.predictor import Predictor

NET = Supervised(model=MLP(hidden=(16,)), train=Train(epochs=2))
ROWS = np.random.default_rng(0).integers(0, 17, (20, 64))
OWN = """
import flax.linen as nn
from research import Experiment, Supervised, Train
from sizes import GAIN

open("ran", "w").close()

class Own(nn.Module):
    outputs: int = 1

    @nn.compact
    def __call__(self, x, train):
        return nn.Dense(self.outputs)(GAIN * x.reshape(len(x), -1))

experiment = Experiment(Supervised(train=Train(epochs=1)), axes={"model": [Own(), "mlp"]})
"""


def run(*words, workdir="w", **flags):
    return research.run(NET, *words, workdir=workdir, quiet=True, seeds=2, **flags)


def probabilities(workdir="w", **options):
    return research.load(workdir, **options)[0].outputs(ROWS)["probabilities"]


def flip(folder, share=0.5):
    files = (path for path in pathlib.Path(folder).rglob("*") if path.is_file())
    content = bytearray((path := max(files, key=lambda path: path.stat().st_size)).read_bytes())
    content[int(share * len(content))] ^= 0x10
    path.write_bytes(content)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished") / "w"
    return folder, run(workdir=folder, report=False), probabilities(folder)


@pytest.fixture
def expired(monkeypatch):
    def refuse(serialised):
        raise NotImplementedError("unsupported serialisation version")

    return lambda: monkeypatch.setattr(Predictor, "load", refuse)


@pytest.mark.parametrize(
    "harm",
    [
        lambda: flip("w/checkpoints/weights", 0.3),
        lambda: flip("w/checkpoints/weights", 0.9),
        lambda: shutil.rmtree("w/checkpoints/weights"),
        lambda: shutil.rmtree("w/checkpoints/common"),
    ],
)
def test_damage_is_named_and_a_run_trains_what_is_lost(finished, harm):
    folder, results, expected = finished
    shutil.copytree(folder, "w")
    harm()
    with pytest.raises(InputError, match=r"checkpoints/.* is (damaged|missing); run its study"):
        probabilities()
    assert_frame_equal(run(), results)
    np.testing.assert_array_equal(probabilities(), expected)


def test_a_changed_digit_in_a_record_is_noticed(finished, capsys):
    shutil.copytree(finished[0], "w")
    (path,) = pathlib.Path("w/records").glob("*.json")
    path.write_text(path.read_text().replace('"test_error": 0.', '"test_error": 1.', 1))
    assert_frame_equal(run(), finished[1])
    assert "is damaged" in capsys.readouterr().err


def test_a_damaged_predictor_is_rebuilt_and_changes_no_prediction(finished):
    shutil.copytree(finished[0], "w")
    flip("w/predictors")
    np.testing.assert_allclose(probabilities(), finished[2], atol=1e-6)


@pytest.fixture
def stopped(monkeypatch):
    """A workdir with a checkpoint after the first step."""
    chunk = loop.Loop._take_chunk

    def stop(self, *arguments):
        chunk(self, *arguments)
        raise Stopped

    with monkeypatch.context() as patch, pytest.raises(Stopped):
        patch.setattr(loop.Loop, "_take_chunk", stop)
        run()


def test_a_flipped_bit_in_a_checkpoint_changes_no_result(finished, stopped, capsys):
    flip("w/checkpoints/running", 0.1)
    assert_frame_equal(run(), finished[1])
    assert "is damaged, so it is not used" in capsys.readouterr().err


def test_a_checkpoint_of_another_training_loop_is_passed_over(finished, stopped):
    (folder,) = epath.Path("w/checkpoints/running").resolve().iterdir()
    step, tree = Checkpoints(folder).latest()
    del tree["carry"][str(len(tree["carry"]) - 1)]
    Checkpoints(folder).save(step + 1, tree)
    assert_frame_equal(run(), finished[1])


def test_an_error_that_passes_does_not_cost_the_checkpoint(finished, stopped, monkeypatch, capsys):
    def fail(path):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(StorageError, match="cannot read"):
        patch.setattr(arrays, "_restore", fail)
        run()
    results = research.run(NET, workdir="w", seeds=2)
    assert "2 of them from a checkpoint" in capsys.readouterr().err
    assert_frame_equal(results, finished[1])


@pytest.mark.parametrize(("keep", "usable"), [("all", 4), ("best", 2), ("none", 0)])
def test_dropped_weights_are_trained_again_when_they_are_wanted(keep, usable):
    results = run("optimizer.lr=1e-5,0.01", keep="none")
    assert_frame_equal(
        run("optimizer.lr=1e-5,0.01", keep=keep, width=None).drop(columns="width")[
            ["member", "status"]
        ],
        results[["member", "status"]],
    )
    assert [member.is_usable for member in research.load("w")] == [False] * (4 - usable) + [
        True
    ] * usable


def test_a_users_code_is_kept_and_runs_only_when_asked_and_only_if_it_still_fits(expired):
    pathlib.Path("own.py").write_text(OWN)
    pathlib.Path("sizes.py").write_text("GAIN = 1.0")
    research.run("own.py", workdir="w", quiet=True)
    expected = probabilities()
    pathlib.Path("ran").unlink()
    expired()
    with pytest.raises(InputError, match=r"--experiment w/sources/\w+/own.py") as refusal:
        probabilities()
    assert not pathlib.Path("ran").exists()
    assert research.load("w")[1].predict(ROWS).shape == (20,)  # which is Ablax's own model

    pathlib.Path("sizes.py").write_text("GAIN = 1.5")
    with pytest.raises(InputError, match="another `"):
        probabilities(experiment="own.py")
    copy = str(refusal.value).partition("--experiment ")[2].partition("`")[0]
    np.testing.assert_allclose(probabilities(experiment=copy), expected, atol=1e-6)
