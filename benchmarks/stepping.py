"""Rows that time a member's training step, and Ablax's side of them. Compiling is left out.

Every side holds the data in memory, draws shuffled batches, and takes as many steps of the same
optimiser. Its result is its parameter count, and its last batch's loss.
"""

import functools
import math
import os
from typing import Any

import cases
import harness
from cases import Case
from harness import Row, Side, Timing, best_of, sized

REPEATS = 3
# The members that PyTorch runs at once, each on a stream of its own.
STREAMS = 8
# Adam reads and writes each float32 parameter and its two moments.
ADAM_BYTES = 24


def adam(batch: int) -> Case:
    constant = {"optimizer": "adam", "optimizer.lr": 1e-3, "optimizer.schedule": "constant"}
    return constant | {"train.batch_size": sized(batch, 4)}


def row(name: str, case: Case, members: int, steps: int, forms: list[str], unit: str = "µs") -> Row:
    """A form is "Flax", or PyTorch's "loop" or any of "vmap", "compiled", "per core", "graphs"
    and "streams", joined by commas."""
    members, steps = sized(members, min(members, 2)), sized(steps, 1)

    def peer(form: str) -> Side:
        if form == "Flax":
            return cases.peer("Flax loop", "flax_steps:time", case, steps)
        stacked = members if "vmap" in form else min(members, STREAMS) if "streams" in form else 1
        return cases.peer(
            f"PyTorch {form}", "torch_steps:time", case, steps, form.split(", "), stacked
        )

    return Row(name, Side("Ablax", ablax, (case, members, steps)), tuple(map(peer, forms)), unit)


def describe(parameters: int, loss: float) -> str:
    return f"{parameters:,} parameters, loss {loss:.3g}"


def ablax(case: Case, members: int, steps: int, xla_flags: str = "") -> Timing:
    """The engine's own compiled loop, at the width that its plan picks for that many members."""
    os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} {xla_flags}".strip()
    import jax
    import numpy as np

    from research.engine import member, placement
    from research.engine.program import Program

    study = resolve([*cases.words(case), "train.steps=1000000"], members)
    (group,) = study.groups
    template, width = group.template, placement.width_for(group, members)
    data = study.dataset(group).split("train", template.dtype)
    data, common = member.prepare(template, jax.device_put(data))
    # As in a run, copies fill up the wave, and their time counts.
    lanes, place = group.lanes((study.members * 2)[:width]), placement.place(group, width)
    waves = math.ceil(members / width)
    program = Program(template, group.info.logged, place, lanes, data, common)
    lanes = program.distribute(lanes)
    carry, done = program.start(lanes), 0

    def advance(count: int) -> None:
        nonlocal carry, done
        carry = jax.block_until_ready(program.advance(lanes, carry, done, done + count))[0]
        done += count

    advance(steps)
    program._pool.shutdown(cancel_futures=True)  # evaluation may still be compiling
    seconds = best_of(REPEATS, lambda: advance(steps)) / steps * waves / members
    zeros = jax.tree.map(np.zeros_like, jax.device_get(carry.totals))
    carry = carry._replace(totals=program.distribute(zeros))
    advance(1)
    loss = np.mean(next(total for name, total in carry.totals.items() if "loss" in name))
    parameters, memory = group.info.counts["parameters"], jax.devices()[0].memory_stats()
    return Timing(
        seconds,
        f"{describe(parameters, loss)}; width {width}",
        flops=flops(study),
        dtype=case.get("model.dtype", "float32"),
        # A CPU keeps a member's state in its caches, so only a GPU is bound by this.
        moved=ADAM_BYTES * parameters * (harness.device() == "cuda"),
        peak=memory["peak_bytes_in_use"] / 1e9 if memory else None,
    )


def resolve(words: list[str], seeds: int) -> Any:
    from research.config import sweep
    from research.process import runtime

    runtime.claim_cores()
    return resolving.resolve(
        catalogue.source_of(words[0]).experiment, sweep.Request(words[1:], seeds=seeds)
    )


def flops(study: Any) -> float:
    """Of the products in one member's step, in the plain form that wastes none on layout."""
    import jax
    import numpy as np
    from jax.interpreters import partial_eval

    from research.engine import member, tracing

    group = study.members[0].group
    lane = jax.tree.map(lambda stacked: stacked[0], group.lanes(study.members[:1]))
    data = tracing.abstract(study.dataset(group).split("train", group.template.dtype))
    data = jax.eval_shape(lambda data: member.prepare(group.template, data)[0], data)
    state = jax.eval_shape(functools.partial(member.start, group.template, ()), lane, data).state
    step = functools.partial(member.step, group.template)
    jaxpr = jax.make_jaxpr(step)(lane, state, data, np.int32(0)).jaxpr
    return sum(map(_flops, partial_eval.dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))[0].eqns))


def _flops(equation: Any) -> float:
    """A `while` counts once, and a `cond` by its cheapest branch."""
    from jax.extend import core

    name, params = equation.primitive.name, equation.params
    if name == "dot_general":
        summed = (equation.invars[0].aval.shape[i] for i in params["dimension_numbers"][0][0])
        return 2 * equation.outvars[0].aval.size * math.prod(summed)
    if name == "conv_general_dilated":
        kernel = equation.invars[1].aval
        taps = kernel.size / kernel.shape[params["dimension_numbers"].rhs_spec[0]]
        return 2 * equation.outvars[0].aval.size * taps / math.prod(params["lhs_dilation"])
    inner = [sum(map(_flops, jaxpr.eqns)) for jaxpr in core.jaxprs_in_params(params)]
    return (
        min(inner) if name == "cond" else sum(inner) * (params["length"] if name == "scan" else 1)
    )
