"""Rows are measured once each, in tiles, by programs that are compiled no harder than pays."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import research
from research import kernels
from research.config import sweep
from research.engine import costs, member, placement, tracing
from research.engine.program import Program
from research.kernels import compiler


def group_of(name, *words):
    found = resolving.resolve(catalogue.source_of(name).experiment, sweep.Request(words, seeds=1))
    return found.groups[0], found


@pytest.mark.parametrize("name", ["lenet", "knn"])
def test_a_classifiers_metrics_come_from_one_pass_over_a_tile(name):
    group, found = group_of(name)
    template, data = group.template, group.data.train
    lane = jax.tree.map(lambda stacked: stacked[0], group.lanes(found.members))
    common = jax.eval_shape(lambda data: member.prepare(template, data)[1], data)
    arguments = lane, group.info.weights, common, tracing.tile_of(data, 32)
    with kernels.use("cpu"):
        own = jax.make_jaxpr(functools.partial(member.measure, template))(*arguments)
        both = jax.make_jaxpr(functools.partial(member.examine, template, 32))(*arguments)
    assert len(both.out_avals) > len(own.out_avals)
    assert costs.work(both.jaxpr) < 1.2 * costs.work(own.jaxpr)


def test_many_tiles_a_call_measure_every_row_once():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((40_003, 3))
    y = (x[:, 0] + rng.standard_normal(len(x)) > 0).astype(int)
    np.savez("rows.npz", x=x[:-5001], y=y[:-5001], x_test=x[-5001:], y_test=y[-5001:])
    words = "data.source=rows.npz", "model.hidden=[4]", "train.steps=20"
    assert placement.place(group_of("mlp", *words)[0], 2).tiling.tiles > 1
    results = research.run("mlp", *words, seeds=2, workdir="w", quiet=True)
    wrong = [np.mean(one.predict(x[-5001:]) != y[-5001:]) for one in research.load("w")]
    assert results["test_error"].tolist() == pytest.approx(wrong)


def test_a_large_network_is_measured_in_small_tiles():
    group, _ = group_of("resnet", "model.depth=50", "data.image_size=224", "data.limit=8")
    assert placement.place(group, 1).tiling.rows <= 32


def test_work_counts_every_turn_of_a_loop():
    def work(turns):
        def loop(x):
            return jax.lax.scan(lambda x, _: (jnp.sin(x), None), x, length=turns)[0]

        return costs.work(jax.make_jaxpr(loop)(np.zeros(1000, np.float32)).jaxpr)

    assert (work(1), work(50)) == (4000, 200_000)


@pytest.mark.parametrize(("steps", "is_optimised"), [(10, False), (100_000, True)])
def test_only_a_step_that_runs_long_is_optimised(steps, is_optimised, monkeypatch):
    group, found = group_of("mlp", f"train.steps={steps}")
    data, common = member.prepare(group.template, found.dataset(group).on_device(np.float32))
    asked, options = [], compiler.options
    monkeypatch.setattr(
        compiler, "options", lambda *args: asked.append(options(*args)) or asked[-1]
    )
    placed, lanes = placement.place(group, 1), group.lanes(found.members)
    Program(group.template, ("loss",), placed, lanes, data, common).start(lanes)
    start, step = ("xla_backend_optimization_level" not in one for one in asked[:2])
    assert (start, step) == (False, is_optimised)
