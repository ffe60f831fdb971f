"""Members that released versions stored, under the oldest JAX, stay usable whatever JAX does."""

import pathlib
import shutil

import numpy as np
import pytest

import research
from research.models import layers
from research.store import contents, formats
from research.store.workdir import Workdir

WORKDIRS = sorted((pathlib.Path(__file__).parents[1] / "workdirs").iterdir())
ROWS = np.random.default_rng(0).integers(0, 17, (50, 64))
each_format = pytest.mark.parametrize("workdir", WORKDIRS, ids=lambda path: path.name)


def expire(monkeypatch):
    """Each predictor keeps its hash, but JAX gets bytes that it cannot load."""
    blob = contents.Contents.blob

    def unloadable(self, path):
        return blob(self, path)[:100] if path.endswith(".jax") else blob(self, path)

    monkeypatch.setattr(contents.Contents, "blob", unloadable)


@each_format
def test_a_predictor_that_no_longer_loads_is_rebuilt(workdir, monkeypatch):
    expected = research.load(workdir)[1].outputs(ROWS)
    expire(monkeypatch)
    found = research.load(workdir)[1].outputs(ROWS)
    np.testing.assert_allclose(found["probabilities"], expected["probabilities"], atol=1e-5)


@each_format
def test_a_rebuilt_predictor_that_gives_other_results_is_refused(workdir, monkeypatch):
    expire(monkeypatch)
    monkeypatch.setitem(layers.ACTIVATIONS, "relu", abs)
    with pytest.raises(research.InputError, match="cannot be rebuilt: this code gives it"):
        research.load(workdir)[0].predict(ROWS)


@each_format
def test_keep_stale_reuses_its_members_though_keys_have_been_added(workdir, capsys):
    shutil.copytree(workdir, "w")
    old = Workdir("w").read()
    keys = [word for word in old.commands[-1].words if "=" in word]
    results = research.run("mlp", *keys, seeds=2, keep_stale=True, workdir="w")
    assert "all already done" in capsys.readouterr().err and set(results["member"]) < set(
        old.members
    )
    assert f'"format": {formats.FORMAT}' in pathlib.Path("w/study.json").read_text()
