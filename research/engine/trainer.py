"""Trains the waves of one group, and commits each to the store."""

import dataclasses
import functools
import json
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from research import keys
from research.data.dataset import Dataset
from research.engine import files, outline, placement, predictor, records
from research.engine import member as member_
from research.engine.evaluation import Evaluator
from research.engine.groups import Group, Member
from research.engine.loop import Loop, Outcome, Pace
from research.engine.member import Lane
from research.engine.plan import Wave
from research.engine.program import Program
from research.engine.reuse import Latest, Reuse
from research.engine.signals import Signals
from research.engine.store import Store
from research.errors import describe


@dataclasses.dataclass(frozen=True)
class Shop:
    """What the trainers of one command have in common.

    Attributes:
        meanwhile: is called while a program compiles, which leaves Python free.
    """

    store: Store
    signals: Signals
    checkpoint_every: float
    batch_split: int | None
    warn: Callable[[str], None]
    meanwhile: Callable[[], object]
    reuse: Reuse = dataclasses.field(default_factory=Reuse)


class Trainer:
    """Holds one group's data and compiled programs. Use it inside `member.precision`."""

    def __init__(self, group: Group, dataset: Dataset, given: Any, keep_weights: bool, shop: Shop):
        self._group, self._dataset, self._keep_weights = group, dataset, keep_weights
        self._shop, self._store, self._pace = shop, shop.store, Pace(shop.checkpoint_every)
        data = dataset.on_device(group.template.dtype).replace(given=given)
        data = jax.device_put(data, placement.home(group))
        self._data = data.replace(shared=shop.reuse.share(group, data))
        self._common = group.template.common(self._data)
        self._evaluator = Latest[Evaluator]()

    def train(
        self, wave: Wave, members: Mapping[str, Member], on_progress: Callable[[float], None]
    ) -> None:
        """Commits those of the wave that are in `members`. Any others stay in its checkpoint."""
        checkpoints = self._store.checkpoints(wave.id)
        lanes_of = {lane: members[id_] for lane, id_ in enumerate(wave.members) if id_ in members}
        if found := checkpoints.latest():
            lanes = Lane(found[1]["lanes"]["keys"], found[1]["lanes"].get("traced", {}))
        else:
            # The same wave, unless its checkpoint was damaged and only some of it is wanted.
            own = list(lanes_of.values())
            wave, lanes_of = Wave(tuple(m.id for m in own), wave.width), dict(enumerate(own))
            checkpoints = self._store.checkpoints(wave.id)
            lanes = self._group.lanes(own + own[-1:] * (wave.width - len(own)))
        program, evaluator, exported = self._compile(lanes)
        loop = Loop(self._group, program, evaluator, checkpoints, self._shop.signals, self._pace)
        outcomes = loop.run(lanes, on_progress)
        waiting = any(id_ not in members and id_ not in self._store.members for id_ in wave.members)
        if waiting:
            loop.save()
        self._commit(wave, {m: outcomes[lane] for lane, m in lanes_of.items()}, exported)
        if not waiting:
            checkpoints.clear()

    def _compile(self, lanes: Lane) -> tuple[Program, Evaluator, bytes | None]:
        group, width = self._group, len(lanes.keys)
        template = group.template.widen(lanes.traced)
        placed = placement.place(group, width, self._shop.batch_split)

        def build() -> tuple[Program, bytes | None]:
            logged = group.outline.logged
            program = Program(template, logged, placed, lanes, self._data, self._common)
            rows = placed.tiling.rows
            exported = self._export(lanes, program, rows) if self._keep_weights else None
            self._shop.meanwhile()
            return program, exported

        key = id(group.outline), keys.signature(template), placed, self._keep_weights
        program, exported = self._shop.reuse.program.get(key, build)
        program.load(self._data, self._common)
        evaluator = self._evaluator.get(program, lambda: Evaluator(program, self._dataset))
        return program, evaluator, exported

    def _export(self, lanes: Lane, program: Program, rows: int) -> bytes | None:
        traced, weights = jax.tree.map(
            lambda a: jax.ShapeDtypeStruct(a.shape[1:], a.dtype),
            (lanes.traced, program.snapshot_shapes.weights),
        )
        x = jax.ShapeDtypeStruct((rows, *self._data.shape), self._data.dtype)
        predict = functools.partial(member_.predict, program.template)
        try:
            return predictor.export(
                predict, traced, outline.abstract(self._common) | weights, x, self._group.is_plain
            )
        except (ValueError, NotImplementedError) as error:
            self._shop.warn(f"weights will be stored without a predictor: {describe(error)}")
            return None

    @functools.cached_property
    def _common_arrays(self) -> tuple[dict[str, np.ndarray], str, str]:
        """What is stored once for the group; a hash of its weights alone; and one of it all."""
        weights = files.flatten({"weights": self._common})
        scaler = files.flatten({"scaler": vars(self._dataset.scaler)})
        sha256 = files.sha256(weights)
        return scaler | weights, sha256, files.sha256(scaler, sha256)

    def _commit(self, wave: Wave, outcomes: dict[Member, Outcome], exported: bytes | None) -> None:
        store = self._store
        record = records.build(self._group, outcomes, wave.width, len(store.commands) - 1)
        record["classes"] = self._dataset.classes if self._group.template.predicts_labels else ()
        earlier = store.members[record["after"]].entry if record["after"] else None
        for entry in record["members"]:
            if earlier and earlier["status"] == "not_converged" and entry["status"] == "ok":
                entry.update(
                    status="not_converged", reason=f"in its earlier stage, {earlier['reason']}"
                )
        common, common_sha256, name = self._common_arrays
        weights = [files.flatten(outcome.weights) for outcome in outcomes.values()]
        for row, entry in enumerate(record["members"]):
            entry["weights_sha256"] = files.sha256(weights[row], common_sha256)
            entry["row"] = row if self._keep_weights else None
        if self._keep_weights:
            record["predictor"] = exported and store.put_predictor(exported)
            if encoder := self._dataset.encoder:
                record["encoder"] = store.put_predictor(
                    json.dumps(encoder.to_json()).encode(), "json"
                )
            record["common"] = store.put_common(common, name)
        store.commit(record, {path: np.stack([w[path] for w in weights]) for path in weights[0]})
