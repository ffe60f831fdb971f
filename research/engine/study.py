"""Resolves a command to members in groups. It reads data and traces code, and writes nothing,
so all bad input is found here."""

import dataclasses
from typing import Any

from research.data.dataset import Dataset
from research.engine.datasets import Datasets, Part
from research.engine.groups import Group, Member
from research.engine.resolver import Resolver
from research.engine.sweep import Request, Sweep, check_member_count
from research.errors import InputError
from research.experiment import Experiment
from research.learners.base import Learner


@dataclasses.dataclass(frozen=True)
class Study:
    """`rows` has an entry for each setting: its labels in tables, and its members."""

    rows: list[tuple[dict[str, Any], list[Member]]]
    datasets: Datasets
    notes: list[str]

    @property
    def members(self) -> list[Member]:
        """Each once, though two named learners may be the same."""
        return list({m.id: m for _, members in self.rows for m in members}.values())

    def dataset(self, group: Group) -> Dataset:
        """The rows of a group's first stage."""
        return self.datasets.get(group.sketch.data, group.sketch.part)

    @property
    def groups(self) -> list[Group]:
        return list(dict.fromkeys(stage.group for m in self.members for stage in m.stages))


def resolve(experiment: Experiment, request: Request) -> Study:
    sweep, resolver = Sweep(experiment, request), Resolver(request.plain)
    left_out: dict[str, str] = {}
    unsuited: dict[str, InputError] = {}

    def bind(name: str, learner: Learner) -> Learner | None:
        task = resolver.datasets.sketch(learner, Part()).train.task
        if len(sweep.learners) > 1 and task not in learner.tasks:
            left_out[name] = task
            return None
        try:
            return resolver.bind(learner, Part())
        except InputError as error:
            if not sweep.tunes_itself(name):
                raise
            unsuited.setdefault(name, error)  # such as a k above the number of rows
            return None

    settings = sweep.settings(bind)
    notes = [f"{', '.join(left_out)}: left out, as not made for this task"] if left_out else []
    for name, error in unsuited.items():
        if not any(setting.name == name for setting in settings):
            raise error
        notes.append(f"{name or 'tuning'}: some values are left out, as {str(error).split(';')[0]}")
    if not settings:
        raise InputError(f"{notes[0]} ({', '.join(set(left_out.values()))}); see data.task")
    seeds = [sweep.seeds if setting.learner.is_random else 1 for setting in settings]
    check_member_count(
        sum(n * (s.learner.data.folds or 1) for n, s in zip(seeds, settings, strict=True))
    )
    rows = [
        (labels, resolver.members(setting, count))
        for labels, setting, count in zip(sweep.labels(settings), settings, seeds, strict=True)
    ]
    return Study(rows, resolver.datasets, notes)
