"""A method is one new class: a closed form, a solver and shared work all run on the engine."""

import dataclasses
from typing import Annotated

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import research
from research import Data, Key, Learner, Supervised
from research.engine import placement
from research.engine.preparing import GroupLoader
from research.engine.program import Program
from research.engine.study import lanes_of
from research.learners.base import Budget

DIABETES = Data("diabetes", val_fraction=0, test_fraction=0)


@dataclasses.dataclass(frozen=True)
class Mean(Learner):
    """A closed form in float64."""

    dtype = np.float64
    uses_seed = False

    def share(self, data):
        return data.y.mean(axis=0)

    def init(self, key, data):
        return data.shared

    def weights(self, state, data):
        return {"mean": state, "nothing": jnp.zeros((0, 3))}

    def predict(self, weights, x):
        return {"prediction": jnp.broadcast_to(weights["mean"], (len(x), 1))}


@dataclasses.dataclass(frozen=True)
class Approach(Mean):
    """A solver that closes a share of the gap to the mean at each step."""

    rate: Annotated[float, Key(traced=True)] = 0.5

    def budget(self, data):
        return Budget(steps=1000, every=4)

    def init(self, key, data):
        return jnp.zeros(1), jnp.ones(())

    def step(self, state, key, batch):
        estimate = state[0] + self.rate * (batch.shared - state[0])
        gap = jnp.abs(1 - estimate / batch.shared)[0]
        return (estimate, gap), {"loss": gap}

    def converged(self, state):
        return state[1] < 1e-3

    def weights(self, state, data):
        return {"mean": state[0]}


def test_a_closed_form_runs_once_in_its_own_precision():
    from research.data.sources import embedded

    results = research.run(Mean(DIABETES), seeds=5, workdir="w", quiet=True)
    y = embedded.diabetes().y
    assert results["train_rmse"].tolist() == [pytest.approx(y.std(), rel=1e-13)]
    (trained,) = research.load("w")
    assert trained.predict(np.zeros((2, 10))) == pytest.approx([y.mean()] * 2, rel=1e-13)
    assert trained.weights["nothing"].shape == (0, 3)


@pytest.mark.parametrize("width", [1, 4])
def test_a_solver_is_frozen_when_it_converges_and_says_when_it_does_not(width):
    rates = "rate=0.5,0.1,1e-3,1e30"
    results = research.run(Approach(DIABETES), rates, width=width, workdir="w", quiet=True)
    assert results["status"].tolist() == ["ok", "ok", "not_converged", "diverged"]
    assert results["steps"].tolist()[:3] == [10, 66, 1000]
    fast, _, slow, _ = research.load("w")
    assert fast.weights["mean"] / slow.weights["mean"] == pytest.approx(
        (1 - 0.5**10) / (1 - 0.999**1000)
    )
    assert fast.curve["step"] == [4, 8, 10]
    assert len(slow.curve["step"]) <= 100 and slow.curve["step"][-1] == 1000


def test_a_sweep_of_traced_keys_compiles_one_training_program(monkeypatch):
    compiled = []

    def count(self, *args, **options):
        compiled.append(self)
        init(self, *args, **options)

    init = Program.__init__
    monkeypatch.setattr(Program, "__init__", count)
    axes = ("optimizer.lr=log(1e-4,1e-2,4)", "model.dropout=0,0.2", "train.steps=3")
    results = research.run("mlp", *axes, seeds=4, workdir="w", quiet=True)
    assert len(results) == 32 > results["width"].max()
    assert len(compiled) == 1
    text = compiled[0].compiled["advance"].result().as_text()
    assert "while" in text
    assert not any(word in text for word in ("all-reduce", "all-gather", "collective-permute"))


def test_the_pure_step_runs_under_pmap(resolved):
    study = resolved(Supervised(), seeds=2)
    (group,), lanes = study.groups, lanes_of(study.members)
    functions, data = group.info.functions, GroupLoader(study, None).data(group).train
    data = jax.tree.map(jnp.asarray, jax.device_get(data))

    def first_loss(lane):
        return functions.step(lane, functions.init(lane, data), data, jnp.int32(0))[1]["loss"]

    assert placement.place(group, 2).mesh.axis_names == ("member", "data")
    np.testing.assert_allclose(
        jax.pmap(first_loss)(lanes), jax.jit(jax.vmap(first_loss))(lanes), 1e-5
    )
