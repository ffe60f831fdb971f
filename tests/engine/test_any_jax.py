"""Whatever is valid JAX trains, checkpoints and comes back as it was."""

import dataclasses
import subprocess
import sys

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import research
from research import Learner, Supervised, Train
from research.models.mlp import MLP

FEW = Train(steps=4, batch_size=16)


def run(learner, *words, **flags):
    results = research.run(
        learner, *words, **{"workdir": "w", "seeds": 4, "width": 4} | flags, quiet=True
    )
    assert set(results["status"]) == {"ok"} and results["weights_sha256"].is_unique
    return results


class With(nn.Module):
    extra: object
    outputs: int = 1

    @nn.compact
    def __call__(self, x, train):
        conv = nn.Conv(2, (3, 3))
        hidden = conv(x) + self.extra(self, conv, x, train)
        return nn.Dense(self.outputs)(hidden.reshape(len(x), -1))


def forward_mode(model, conv, x, train):
    return nn.jvp(lambda conv, x: conv(x), conv, (x,), (jnp.ones_like(x),), {})[1]


def poisson(model, conv, x, train):
    return jax.random.poisson(model.make_rng("dropout"), 1.0, x.shape) if train else 0


def printing(model, conv, x, train):
    if train:
        jax.debug.print("ink {}", x.sum())
    return 0


@pytest.mark.parametrize("extra", [forward_mode, poisson])
def test_a_model_may_use(extra):
    run(Supervised(model=With(extra), train=FEW))
    assert research.load("w")[0].predict(np.ones((1, 64))).shape == (1,)


def test_a_step_may_print(capfd):
    run(Supervised(model=With(printing), train=FEW))
    assert capfd.readouterr().out.count("ink") == 4 * 4


def test_an_optimiser_may_keep_a_key_in_its_state_across_checkpoints():
    learner = Supervised(model=MLP(hidden=(4,)), optimizer=optax.noisy_sgd(0.1, key=0), train=FEW)
    often, seldom = run(learner, checkpoint_every=0), run(learner, workdir="seldom")
    assert list(often["weights_sha256"]) == list(seldom["weights_sha256"])


def test_weights_come_back_in_their_own_containers():
    @dataclasses.dataclass(frozen=True)
    class Layers(Learner):
        def init(self, key, data):
            return [(jax.random.normal(key, (64, 10)), jnp.zeros(10))] * 11, key

        def weights(self, state, data):
            return {"layers": state[0], "a/b": {"key": state[1], "none": None, "empty": {}}}

        def predict(self, weights, x):
            (w, b), noise = weights["layers"][10], jax.random.normal(weights["a/b"]["key"], (10,))
            return {"prediction": (x.reshape(len(x), -1) @ w + b + noise).argmax(1)}

    run(Layers())
    member = research.load("w")[0]
    layers = member.weights["layers"]
    assert (type(layers), len(layers), type(layers[10]), layers[10][0].shape) == (
        list,
        11,
        tuple,
        (64, 10),
    )
    assert member.weights["a/b"]["none"] is None and member.weights["a/b"]["empty"] == {}
    assert member.predict(np.ones((2, 64))).shape == (2,)


FACTORISING = """
import jax, jax.numpy as jnp, optax
from research import Experiment, Supervised, Train
from research.models.mlp import MLP

def precondition(g):
    if g.ndim != 2:
        return g
    square = g.T @ g + jnp.eye(g.shape[1])
    q, pair = jnp.linalg.qr(jnp.linalg.eigh(square)[1])[0], jnp.stack([square, 2 * square])
    return jnp.linalg.solve(pair, q[None].repeat(2, 0)).sum() * 1e-9 + g @ jnp.linalg.inv(square)

def optimiser(rate):
    return optax.chain(optax.stateless(lambda g, _: jax.tree.map(precondition, g)), optax.sgd(rate))

experiment = Experiment(Supervised(model=MLP((128,)), optimizer=optimiser, train=Train(steps=20)))
"""


@pytest.mark.slow
def test_factorisations_in_a_step_do_not_deadlock(tmp_path):
    (tmp_path / "e.py").write_text(FACTORISING)
    words = ["run", "e.py", "--seeds=8", "--width=8", "--no_report"]
    subprocess.run([sys.executable, "-m", "research.launch.main", *words], timeout=120, check=True)
