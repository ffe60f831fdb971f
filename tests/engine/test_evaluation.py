"""Rows are measured once each, in tiles, by programs that are compiled no harder than pays."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import research
from research.engine import costs, placement
from research.kernels import compiler


@pytest.mark.parametrize("name", ["lenet", "knn"])
def test_a_classifiers_metrics_come_from_one_pass_over_a_tile(name, resolved):
    info = resolved(name).groups[0].info
    assert info.examine.result.classified and "error" in info.examine.result.own
    assert costs.work(info.examine.jaxpr) < 1.2 * costs.work(info.predict.jaxpr)


def test_many_tiles_a_call_measure_every_row_once(resolved):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((40_003, 3))
    y = (x[:, 0] + rng.standard_normal(len(x)) > 0).astype(int)
    np.savez("rows.npz", x=x[:-5001], y=y[:-5001], x_test=x[-5001:], y_test=y[-5001:])
    words = "data.source=rows.npz", "model.hidden=[4]", "train.steps=20"
    assert placement.place(resolved("mlp", *words).groups[0], 2).tiling.tiles > 1
    results = research.run("mlp", *words, seeds=2, workdir="w", quiet=True)
    wrong = [np.mean(one.predict(x[-5001:]) != y[-5001:]) for one in research.load("w")]
    assert results["test_error"].tolist() == pytest.approx(wrong)


def test_a_large_network_is_measured_in_small_tiles(resolved):
    (group,) = resolved("resnet", "model.depth=50", "data.image_size=224", "data.limit=8").groups
    assert placement.place(group, 1).tiling.rows <= 32


def test_work_counts_every_turn_of_a_loop():
    def work(turns):
        def loop(x):
            return jax.lax.scan(lambda x, _: (jnp.sin(x), None), x, length=turns)[0]

        return costs.work(jax.make_jaxpr(loop)(np.zeros(1000, np.float32)).jaxpr)

    assert (work(1), work(50)) == (4000, 200_000)


@pytest.mark.parametrize(("steps", "is_optimised"), [(10, False), (100_000, True)])
def test_only_a_step_that_runs_long_is_optimised(
    steps, is_optimised, monkeypatch, resolved, loaded
):
    asked, options = [], compiler.options
    monkeypatch.setattr(
        compiler, "options", lambda *args: asked.append(options(*args)) or asked[-1]
    )
    loaded(resolved("mlp", f"train.steps={steps}"))
    start, step = ("xla_backend_optimization_level" not in one for one in asked[:2])
    assert (start, step) == (False, is_optimised)
