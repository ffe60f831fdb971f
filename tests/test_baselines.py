"""What every method must do. A new one joins these tests by having a file in baselines/."""

import functools
from pathlib import Path

import jax
import numpy as np
import pytest

import research
from research import catalogue, kernels
from research.engine import loop, member, tracing
from research.errors import Stopped
from research.kernels import forms
from research.store.checkpoints import Checkpoints

pytestmark = pytest.mark.slow

BASELINES = [name for name, file in catalogue.shipped().items() if file.parent.name == "baselines"]
BASELINES.remove("compare")  # a sweep of the others, which the tests of folds run


def clueless_score(criterion, split):
    """What a method that ignores its input scores, or None if only a curve can tell."""
    if criterion == "error":
        return 1 - np.bincount(split.y.ravel()).max() / split.y.size
    if criterion == "rmse":
        return split.y.std()
    if criterion in ("reconstruction_mse", "inertia"):
        with jax.enable_x64(True):
            variances = np.asarray(split.inputs()).var(axis=0)
        return variances.sum() if criterion == "inertia" else variances.mean()
    return None


def lower_for_accelerators(self, lanes):
    template, data = self._program.template, self._program._data
    lane, state = jax.tree.map(
        lambda a: jax.ShapeDtypeStruct(a.shape[1:], a.dtype), (lanes, self._program.carry.state)
    )
    step = jax.jit(functools.partial(member.step, template))
    with kernels.use("plain"):
        exported = jax.export.export(step, platforms=("tpu", "cuda"))(
            lane, state, tracing.abstract(data), np.int32(0)
        )
    return exported.platforms


def stop_and_resume(self, lanes, run):
    """The same wave again: stopped after one step, and taken up from the files by a new loop."""

    def fresh():
        checkpoints = Checkpoints(self._checkpoints._folder)
        parts = self._group, self._program, self._evaluate, checkpoints, self._signals
        return loop.Loop(*parts, loop.Pace(checkpoint_every=1e9))

    def stop(share):
        raise Stopped

    with pytest.raises(Stopped):
        run(fresh(), lanes, stop)
    assert fresh()._checkpoints.steps() == [1]
    return run(fresh(), lanes, lambda share: None)


@pytest.mark.parametrize("name", BASELINES)
def test_a_baseline_learns_fuses_resumes_and_lowers(name, monkeypatch):
    waves, run = {}, loop.Loop.run

    def observe(self, lanes, on_progress):
        outcomes = run(self, lanes, on_progress)
        resumed = stop_and_resume(self, lanes, run) if self._budget.steps else outcomes
        waves[self._group] = self, outcomes, resumed, lower_for_accelerators(self, lanes)
        return outcomes

    monkeypatch.setattr(loop.Loop, "run", observe)
    results = research.run(name, quick=True, seeds=2, workdir="w", quiet=True)
    assert (results["status"] == "ok").all()
    assert results["weights_sha256"].is_unique
    for group, (wave, outcomes, resumed, platforms) in waves.items():
        assert platforms == ("tpu", "cuda")
        for unbroken, again in zip(outcomes, resumed, strict=True):
            np.testing.assert_equal(vars(again), vars(unbroken))
        if group.upstream is None:
            assert len(outcomes) == (2 if group.template.uses_seed else 1)

        criterion, first = wave._criterion, outcomes[0]
        sign, score = (-1 if criterion.maximise else 1), first.metrics[f"val_{criterion.name}"]
        clueless = clueless_score(criterion.name, wave._evaluate._splits["val"])
        if "val_pair_accuracy" in first.metrics:
            assert first.metrics["val_pair_accuracy"] > 0.6
        elif clueless is None or "val_mean_activation" in first.curve:
            assert sign * score < sign * first.curve[f"val_{criterion.name}"][0]
        else:
            assert score < 0.9 * clueless


def quick_run(name, *words, **flags):
    workdir = "-".join([*words, *flags]) or "usual"
    return research.run(name, *words, quick=True, workdir=workdir, quiet=True, **flags)


@pytest.mark.parametrize("name", BASELINES)
def test_a_baseline_trains_alike_in_the_gpus_forms_and_in_the_plain_ones(name, monkeypatch):
    """Two members on a device, so that the forms are those of a sweep."""
    learner = catalogue.load(catalogue.find(name)).learner
    is_network = hasattr(learner, "train")
    words = ["train.steps=3", "data.limit=200"] if is_network else []
    plain = quick_run(name, *words, seeds=4, width=4, plain=True)
    monkeypatch.setattr(forms, "for_platform", lambda platform: "gpu")
    gpu = quick_run(name, *words, seeds=4, width=4)
    assert list(gpu["status"]) == list(plain["status"]) == ["ok"] * len(plain)
    assert not set(gpu["member"]) & set(plain["member"])
    metric = "val_loss" if "val_loss" in plain else next(c for c in plain if c.startswith("val_"))
    np.testing.assert_allclose(gpu[metric], plain[metric], rtol=0.02, atol=1e-6)


@pytest.mark.parametrize(
    "words",
    [
        ["mlp"],
        ["lenet"],
        ["rnn"],
        ["autoencoder", "optimizer=adam"],
        ["gan"],
        ["gan", "model=conv"],
    ],
    ids=" ".join,
)
def test_bfloat16_trains_to_nearly_but_not_exactly_the_same_loss(words):
    results = quick_run(*words, "train.steps=20", "model.dtype=float32,bfloat16", seeds=1)
    assert results["weights_sha256"].is_unique and (results["status"] == "ok").all()
    full, half = (member.curve["loss"][-1] for member in research.load(next(Path().iterdir())))
    assert half == pytest.approx(full, rel=0.03)
