import concurrent.futures

import pytest

from research import catalogue
from research.config.sweep import Request
from research.engine import placement, resolving
from research.engine.preparing import GroupLoader
from research.engine.program import Program
from research.engine.study import lanes_of


@pytest.fixture(scope="session")
def resolved():
    """The study of a command, without running it."""

    def resolve(experiment, *words, seeds=1):
        found = catalogue.source_of(experiment).experiment
        return resolving.resolve(found, Request(words, seeds=seeds))

    return resolve


@pytest.fixture(scope="session")
def loaded():
    """A study of one group as a single wave: its `LoadedGroup`, and its lanes."""

    def load(study, batch_split=None):
        (group,), lanes = study.groups, lanes_of(study.members)
        placed = placement.place(group, len(study.members), batch_split)
        with concurrent.futures.ThreadPoolExecutor(2) as pool:
            program = Program(group.info, placed, lanes, pool)
        return GroupLoader(study, None).loaded(group, program), lanes

    return load
