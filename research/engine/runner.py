"""Trains what a study's workdir lacks."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Mapping
from typing import Any

from research.data.dataset import Dataset
from research.engine import hosts, plan, records
from research.engine import member as member_
from research.engine.groups import Group, Member, digest
from research.engine.loop import Outcome
from research.engine.plan import Wave
from research.engine.progress import Progress
from research.engine.signals import Signals
from research.engine.store import Store
from research.engine.study import Study
from research.engine.trained import Shelf, Trained
from research.engine.trainer import Shop, Trainer
from research.errors import StorageError, counted, describe

# Compiling, evaluating and storing a wave take about as long as steps that compute this much.
_WAVE_BYTES = 10**10


@dataclasses.dataclass(frozen=True)
class Options:
    """The flags of `ablax run` that do not change which members a study has."""

    width: int | None = None
    keep: str = "all"
    keep_stale: bool = False
    checkpoint_every: float = 30.0
    batch_split: int | None = None
    report: bool = True
    tensorboard: bool = False


class Runner:
    """One command on a locked store. It calls `meanwhile` while it waits for the compiler."""

    def __init__(
        self,
        study: Study,
        store: Store,
        options: Options,
        progress: Progress,
        signals: Signals,
        meanwhile: Callable[[], object],
    ):
        self._study, self._store, self._options, self._progress = study, store, options, progress
        self._stand_ins = self._match_stale()
        wanted = [m for m in study.members if self._stand_ins.get(m.id, m.id) not in store.members]
        earlier = {stage.id: stage for member in wanted for stage in member.stages[:-1]}
        self._feeding = {stage.group for stage in earlier.values()}
        needed = [stage for stage in earlier.values() if not self._can_feed(stage.id)]
        self._pending = {m.id: m for m in sorted(needed + wanted, key=lambda m: len(m.stages))}
        self._failures: dict[str, str] = {}
        self._shop = Shop(
            store, signals, options.checkpoint_every, options.batch_split, progress.warn, meanwhile
        )
        self._features = functools.lru_cache(1)(self._compute_features)

    def run(self, about: Mapping[str, Any]) -> dict[str, str]:
        """Adds the command to the store, and trains. Returns why any member failed, by id."""
        store, started = self._store, self._store.started()
        earlier = [
            plan.from_json(w) for command in reversed(store.commands) for w in command["plan"]
        ]
        pending, split = list(self._pending.values()), self._options.batch_split
        waves = plan.waves(pending, self._options.width, split, earlier, started)
        hosts.require_same(
            digest([wave.id for _, wave in waves]),
            "the processes see different files in the workdir, or have different devices",
        )
        settings = [
            {"labels": labels, "members": list(map(self._listed, members))}
            for labels, members in self._study.rows
        ]
        planned = [plan.to_json(group, wave, split) for group, wave in waves]
        stale = list(self._stand_ins.values())
        store.add_command({**about, "settings": settings, "stale": stale, "plan": planned})
        self._announce(waves, started)
        with self._progress.training(len(self._pending)):
            self._train(waves)
        store.tidy({wave.id for wave in earlier if store.members.keys() >= set(wave.members)})
        return self._failures

    def _listed(self, member: Member) -> list[Any]:
        fold = [] if member.fold is None else [member.fold]
        return [self._stand_ins.get(member.id, member.id), member.seed, *fold]

    def _train(self, waves: list[tuple[Group, Wave]]) -> None:
        total, done, finished = sum(_cost(*pair) for pair in waves), 0.0, 0
        pending = dict(self._pending)
        for group, pairs in itertools.groupby(waves, key=lambda pair: pair[0]):
            trainer = functools.cache(functools.partial(self._trainer, group))
            for _, wave in pairs:
                self._shop.signals.check()
                members = {id_: pending.pop(id_) for id_ in wave.members if id_ in pending}
                end = done + _cost(group, wave) / total
                report = functools.partial(self._progress.update, done, end, finished)
                try:
                    if not self._follows_a_loss(group, wave, members):
                        with member_.precision(group.template):
                            trainer().train(wave, members, report)
                except StorageError:
                    raise
                except Exception as error:  # out of memory, say: the other waves may still work
                    if hosts.count() > 1:
                        hosts.abandon(error)
                    self._failures |= dict.fromkeys(members, describe(error))
                done, finished = end, finished + len(members)
                self._progress.update(done, done, finished, 0)

    def _trainer(self, group: Group) -> Trainer:
        upstream, template, shelf = group.upstream, group.template, Shelf(self._store)
        dataset, given = self._study.dataset(group), template.given()
        if upstream and template.continues:
            given = [Trained(self._store.members[s.id], shelf).own_weights for s in upstream.stages]
        elif upstream:
            dataset = self._features(upstream)
        keeps_weights = self._options.keep != "none" or group in self._feeding
        return Trainer(group, dataset, given, keeps_weights, self._shop)

    def _compute_features(self, upstream: Member) -> Dataset:
        trained = Trained(self._store.members[upstream.id], Shelf(self._store))
        dataset = self._study.dataset(upstream.group)
        return dataset.transformed(lambda x: trained.of_prepared(x, ["features"])["features"])

    def _can_feed(self, id_: str) -> bool:
        stored = self._store.members.get(id_)
        entry = stored.entry if stored else {}
        return entry.get("row") is not None or entry.get("status") == "diverged"

    def _follows_a_loss(self, group: Group, wave: Wave, members: dict[str, Member]) -> bool:
        """If the earlier stage failed or diverged, so do these members, without training."""
        if group.upstream is None:
            return False
        if why := self._failures.get(group.upstream.id):
            self._failures |= dict.fromkeys(members, why)
            return True
        if self._store.members[group.upstream.id].entry["status"] != "diverged":
            return False
        outcomes = dict.fromkeys(members.values(), Outcome("diverged", {}, {}, {}, {}))
        self._store.commit(
            records.build(group, outcomes, wave.width, len(self._store.commands) - 1)
        )
        return True

    def _match_stale(self) -> dict[str, str]:
        """Finds members that are stored only with other data or code, and says so.

        Returns, if they are to be reused, the id of the latest such version for each wanted id.
        """
        stored, reuse = self._store.members, self._options.keep_stale
        wanted = {member.id: member for member in self._study.members}
        by_age = sorted(stored.values(), key=lambda one: one.record["command"])
        latest = {s.entry["address"]: s for s in by_age if s.entry["id"] not in wanted}
        stale = {
            member: latest[member.address]
            for member in wanted.values()
            if member.id not in stored and member.address in latest
        }
        if stale:
            causes = dict.fromkeys(_what_changed(m.group, old.record) for m, old in stale.items())
            action = (
                "reusing the old results, as --keep_stale asks"
                if reuse
                else "training afresh and keeping the old ones (--keep_stale would reuse them)"
            )
            members = counted(len(stale), "stored member")
            self._progress.warn(f"{' or '.join(causes)} changed for {members}: {action}")
        return {member.id: old.entry["id"] for member, old in stale.items() if reuse}

    def _announce(self, waves: list[tuple[Group, Wave]], started: set[str]) -> None:
        members, pending = self._study.members, self._pending
        lacking = sum(member.id in pending for member in members)
        line = f"{counted(len(members), 'member')} in {counted(len(self._study.rows), 'setting')}: "
        if pending:
            programs = plan.count_programs(waves)
            line += f"{len(members) - lacking:,} already done, " if len(members) > lacking else ""
            line += f"training {lacking:,}"
            line += f" and {len(pending) - lacking:,} of an earlier stage" * (
                len(pending) > lacking
            )
            line += f" in {counted(programs, 'program')}"
            resumed = sum(id_ in pending for _, w in waves if w.id in started for id_ in w.members)
            line += f", {resumed:,} of them from a checkpoint" if resumed else ""
        self._progress.say(line if pending else line + "all already done")
        asked = {stage.id for m in members for stage in m.stages} | set(self._stand_ins.values())
        if others := len(self._store.members.keys() - asked):
            self._progress.say(
                f"the workdir also holds {counted(others, 'member')} outside this study's tables"
            )


def _what_changed(group: Group, record: dict[str, Any]) -> str:
    # The data first: data of another size changes the program too.
    if group.sketch.digest != record["data"]:
        return "an earlier stage's data or code" if group.upstream else "the data"
    return "the code (an edit, or another JAX version)"


def _cost(group: Group, wave: Wave) -> int:
    """In proportion to the wave's time, roughly."""
    budget = group.template.budget(group.sketch.train)
    steps = budget.usual or budget.steps
    size = group.outline.step_bytes + group.outline.state_bytes
    return _WAVE_BYTES + wave.width * max(steps, 1) * size
