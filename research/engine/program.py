"""A group's functions, mapped over lanes and devices, and compiled."""

import concurrent.futures
import functools
from collections.abc import Generator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from research import kernels
from research.data import batches, stream
from research.data.split import Fed, Split
from research.engine import costs, member, outline, transfer
from research.engine.member import Carry, Lane, Snapshot
from research.engine.placement import Placement
from research.host import cores
from research.kernels import compiler, rewriting
from research.learners.base import Learner, Metrics, Weights

_BY_MEMBER, _BY_ROW, _WHOLE = PartitionSpec("member"), PartitionSpec("data"), PartitionSpec()
_BY_BOTH = PartitionSpec("member", "data")


class Program:
    """`jit(shard_map(vmap(f)))` for each function of `research.engine.member`.

    Lanes and carries have a leading axis of the wave's width. The data is an argument, whole on
    every device, and members exchange nothing. Where a batch is split, XLA partitions the step
    over the `data` axis, so any mean over the batch is that of all of it.
    Call it inside `member.precision(template)`.
    """

    def __init__(
        self,
        template: Learner,
        logged: tuple[str, ...],
        placement: Placement,
        lanes: Lane,
        data: Split,
        common: Weights,
    ):
        self.template, self._placement = template, placement
        self._given: Split | None = None
        self.load(data, common)
        # Each device along the `data` axis measures tiles of its own.
        self._rows = placement.tiling.rows * placement.tiling.tiles * placement.mesh.shape["data"]
        self._tile_specs = outline.tile_of(data, 0).replace(
            stored=_BY_ROW, y=_BY_ROW, shift=_WHOLE, gain=_WHOLE
        )
        self._fed_spec = _BY_BOTH if placement.splits_batch else _BY_MEMBER
        self._pool = concurrent.futures.ThreadPoolExecutor(cores())
        self._build_all(logged, outline.abstract(lanes))
        self._pool.shutdown(wait=False)

    def _build_all(self, logged: tuple[str, ...], lanes: Lane) -> None:
        template, data, placement = self.template, self._data, self._placement
        budget, tiling = template.budget(data), placement.tiling
        start = functools.partial(member.start, template, logged)
        self._start, self.carry = self._build(
            self._map(start, 1),
            (lanes, data),
            (_BY_MEMBER, _WHOLE),
        )
        advance = functools.partial(member.advance, template, self._any_lane, self._spread)
        fed, span = outline.fed_of(template, data), jax.ShapeDtypeStruct((2,), np.int32)
        fed = jax.tree.map(lambda a: a.update(shape=(len(lanes.keys), *a.shape)), fed)
        self._advance, _ = self._build(
            self._map(advance, 3),
            (lanes, self.carry, fed, data, span),
            (_BY_MEMBER, _BY_MEMBER, self._fed_spec, _WHOLE, _WHOLE),
            partitioned=placement.splits_batch,
            steps=budget.usual or budget.steps,
            donate_argnums=1,
        )
        self._snapshot, self.snapshot_shapes = self._build(
            self._map(functools.partial(member.snapshot, template), 2),
            (lanes, self.carry.state, data),
            (_BY_MEMBER, _BY_MEMBER, _WHOLE),
            calls=1 + budget.validate * budget.steps / budget.every,
        )
        self._measure, _ = self._build(
            self._map(functools.partial(member.examine, template, tiling.rows), 2),
            (lanes, self.snapshot_shapes.weights, self._common, outline.tile_of(data, self._rows)),
            (_BY_MEMBER, _BY_MEMBER, _WHOLE, self._tile_specs),
            out_spec=_BY_BOTH,
            calls=tiling.calls,
        )

    def load(self, data: Split, common: Weights) -> None:
        """Its compiled functions serve any data of the same shapes."""
        if data is not self._given:
            self._data, self._common = self._put((data, common), _WHOLE)
            self._given = data

    @property
    def step(self) -> Any:
        """The compiled training loop, whose text and costs can be inspected."""
        return self._advance.result()

    def start(self, lanes: Lane) -> Carry:
        return self._start.result()(lanes, self._data)

    def advance(
        self, lanes: Lane, carry: Carry, start: int, stop: int, fed: Fed | None = None
    ) -> tuple[Carry, Any]:
        return self.step(lanes, carry, fed, self._data, np.array([start, stop], np.int32))

    def snapshot(self, lanes: Lane, carry: Carry) -> Snapshot:
        return self._snapshot.result()(lanes, carry.state, self._data)

    def measure(self, lanes: Lane, weights: Weights, tile: Split) -> tuple[Metrics, Metrics]:
        return self._measure.result()(lanes, weights, self._common, tile)

    def distribute(self, stacked: Any) -> Any:
        return self._put(stacked, _BY_MEMBER)

    def tiles(self, split: Split) -> Generator[Split, None, None]:
        """All its rows in order, as `measure` takes them. The last row fills up the last call."""
        rows = list(batches.tiles(split.size, self._rows))
        shift, gain = self._put((split.shift, split.gain), _WHOLE)
        if split.from_files:
            fed = self._feed(split, _BY_ROW, lambda i: (rows[i], None), 0, len(rows))
        else:
            fed = ((self._put(split.stored[own], _BY_ROW), own) for own in rows)
        for stored, own in fed:
            y = self._put(split.y[own], _BY_ROW)
            yield self._tile_specs.replace(stored=stored, y=y, shift=shift, gain=gain)

    def fed(self, lanes: Lane, train: Split, start: int, stop: int) -> Generator[Fed, None, None]:
        """Each step's streamed inputs, for all lanes. The host works out which rows those are."""
        cpu, shapes = jax.local_devices(backend="cpu")[0], outline.abstract(self._data)
        own = jax.device_put(lanes, cpu)
        rows_of = functools.partial(member.order, self.template, shapes)
        compiled = jax.jit(jax.vmap(rows_of, (0, None))).lower(own, np.int32(0)).compile()

        def order(index: int) -> Any:
            with member.precision(self.template):  # it is called in the loader's thread
                return jax.device_get(compiled(own, np.int32(index)))

        for stored, rows in self._feed(train, self._fed_spec, order, start, stop):
            yield Fed(stored, self._put(rows, self._fed_spec))

    def _feed(self, split: Split, spec: Any, order: stream.Order, start: int, stop: int) -> Any:
        return transfer.feed(split.stored, self._sharding(spec), order, start, stop)

    def _put(self, tree: Any, spec: PartitionSpec) -> Any:
        return transfer.put(tree, self._sharding(spec))

    def _sharding(self, spec: PartitionSpec) -> NamedSharding:
        return NamedSharding(self._placement.mesh, spec)

    def _any_lane(self, flag: jax.Array) -> jax.Array:
        return (
            jax.lax.psum(flag.astype(jnp.int32), "lane") > 0 if self._placement.lanes > 1 else flag
        )

    def _spread(self, batch: Any) -> Any:
        """Asks for a batch's rows to be split over the `data` axis."""
        if not self._placement.splits_batch:
            return batch
        return jax.tree.map(
            lambda a: jax.lax.with_sharding_constraint(a, _BY_ROW) if np.ndim(a) else a, batch
        )

    def _map(self, f: Any, mapped: int) -> Any:
        """Over one device's lanes, which the first `mapped` arguments have."""

        def on_device(*args: Any) -> Any:
            own, rest = args[:mapped], args[mapped:]
            if self._placement.lanes > 1:
                return jax.vmap(lambda one: f(*one, *rest), axis_name="lane")(own)
            # No vmap for one lane: it would turn convolutions into grouped ones, and `cond`
            # into `select`.
            return jax.tree.map(lambda a: a[None], f(*jax.tree.map(lambda a: a[0], own), *rest))

        on_device.__name__ = f.func.__name__
        return on_device

    def _build(
        self,
        f: Any,
        arguments: tuple[Any, ...],
        specs: tuple[Any, ...],
        out_spec: PartitionSpec = _BY_MEMBER,
        partitioned: bool = False,
        calls: float = 1,
        steps: int | None = None,
        **options: Any,
    ) -> tuple[Any, Any]:
        """Its compiled form to come, while the next is traced, and its result's shapes.

        A wave makes that many `calls` of it; or, if it is a loop, takes that many `steps` in it.
        """
        mesh, form = self._placement.mesh, self._placement.form
        by_hand = tuple(_BY_MEMBER if s == _BY_BOTH else s for s in specs) if partitioned else specs
        sharded = jax.shard_map(
            rewriting.rewritten(f, mesh.local_devices[0].platform),
            mesh=mesh,
            in_specs=by_hand,
            out_specs=out_spec,
            axis_names={"member"} if partitioned else {"member", "data"},
            check_vma=False,
        )
        into, out = jax.tree.map(self._sharding, (specs, out_spec))
        with kernels.use(form, self._placement.lanes, steps or 1):
            jitted = jax.jit(sharded, in_shardings=into, out_shardings=out, **options)
            traced = jitted.trace(*arguments)
            lowered = traced.lower()
        work = costs.work(traced.jaxpr) * (calls if steps is None else steps / costs.TURNS)
        settings = compiler.options(mesh.local_devices, work, self._placement.lanes)
        return self._pool.submit(lowered.compile, settings), outline.abstract(lowered.out_info)
