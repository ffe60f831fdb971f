"""`MemberLoader`: reads a stored member's weights, encoder and predictor when they are needed."""

import contextlib
import functools
import json
import os
from collections.abc import Callable, Iterator
from typing import Any

from research import catalogue
from research.data import scaling
from research.data.dataset import Dataset
from research.data.split import Split
from research.data.tables import Encoder
from research.errors import Damaged, InputError, StorageError, describe
from research.experiment import Experiment
from research.learners.base import Learner
from research.process.progress import Progress
from research.store import arrays, rebuilding
from research.store.arrays import Arrays
from research.store.predictor import Predictor
from research.store.records import Stored
from research.store.workdir import Workdir


class MemberLoader:
    """It holds the last few of each kind, since the members of a wave share their files.

    Args:
        experiment: has the user's own parts, in case a predictor must be rebuilt.
    """

    def __init__(self, workdir: Workdir, experiment: Experiment | None = None):
        self.workdir, self._experiment, self._contents = workdir, experiment, workdir.contents
        self._stacked: dict[str, Arrays] = {}
        self._encoder = functools.lru_cache(4)(self._read_encoder)
        self._exported = functools.lru_cache(4)(self._read_exported)
        self._rebuilt: dict[str, Predictor] = {}

    @classmethod
    def open(cls, path: Any, experiment: Any = None) -> "MemberLoader":
        """For the workdir at that path. An experiment's file is run only if it is given here."""
        found = None if experiment is None else catalogue.source_of(experiment).experiment
        return cls(Workdir(path, Progress().warn).read(), found)

    def own_arrays(self, stored: Stored) -> Arrays:
        with _explaining(stored):
            if stored.wave.id not in self._stacked:
                latest = dict(list(self._stacked.items())[-3:])
                self._stacked = latest | {stored.wave.id: self._contents.weights(stored.wave)}
        stacked = self._stacked[stored.wave.id]
        return {name: array[stored.member.row].copy() for name, array in stacked.items()}

    def all_arrays(self, stored: Stored) -> Arrays:
        """Its own weights and its group's, by path."""
        own = self.own_arrays(stored)
        replaced = {path.partition("/")[0] for path in own}
        common = self._common(stored, "weights/").items()
        return {path: a for path, a in common if path.partition("/")[0] not in replaced} | own

    def own_weights(self, stored: Stored) -> dict[str, Any]:
        return _arranged(stored, "own", self.own_arrays(stored))

    def weights(self, stored: Stored) -> dict[str, Any]:
        common = _arranged(stored, "common", self._common(stored, "weights/"))
        return common | self.own_weights(stored)

    def scaler(self, stored: Stored) -> scaling.Scaler:
        return scaling.Scaler(**self._common(stored, "scaler/"))

    def encoder(self, stored: Stored) -> Encoder:
        with _explaining(stored):
            return self._encoder(stored.wave.files.encoder)

    def predictor(self, stored: Stored, training_data: Callable[[], Dataset]) -> Predictor:
        """The stored one, or else a rebuilt one. Only formats 1 and 2 need the data for that."""
        if stored.member.status == "diverged":
            raise InputError(
                f"member {stored.member.id} diverged, so it predicts nothing; pick another"
            )
        with _explaining(stored):
            found = self._exported(stored.wave.files.predictor)
            if isinstance(found, Predictor):
                return found
            if stored.member.id not in self._rebuilt:
                self._rebuilt[stored.member.id] = self._rebuild(stored, found, training_data)
            return self._rebuilt[stored.member.id]

    def _common(self, stored: Stored, prefix: str) -> Arrays:
        with _explaining(stored):
            flat = self._contents.common(stored.wave.files.common).flat
        return {path.removeprefix(prefix): a for path, a in flat.items() if path.startswith(prefix)}

    def _read_encoder(self, path: str) -> Encoder:
        return Encoder.from_json(json.loads(self._contents.blob(path)))

    def _read_exported(self, path: str | None) -> Predictor | str:
        """The stored predictor, or why it cannot be used."""
        if path is None:
            return "JAX could not export its predictor"
        try:
            return Predictor.load(self._contents.blob(path))
        except StorageError:
            raise
        except Damaged as damage:
            return str(damage)
        except Exception as error:  # whatever a later JAX raises for a version that it has dropped
            return f"this JAX cannot load its predictor ({describe(error)})"

    def _rebuild(self, stored: Stored, why: str, training_data: Callable[[], Dataset]) -> Predictor:
        wave, weights = stored.wave, self.weights(stored)
        dataset = functools.cache(training_data)

        def train_for(learner: Learner) -> Split:
            if wave.inputs.shapes:
                return Split.from_description(wave.inputs.shapes)
            return dataset().split("train", learner.dtype)

        try:
            learner = rebuilding.learner_of(stored, self._experiment, train_for)
            found = rebuilding.predictor(learner, weights, train_for(learner))
            if wave.files.probe:
                row, flat = self._contents.probe(wave.files.probe), self.all_arrays(stored)
                rebuilding.check_outputs(stored, found({}, flat, row, lambda x: x, None))
            else:
                rebuilding.check_metrics(stored, learner, weights, dataset())
            return found
        except (StorageError, Damaged):
            raise
        except Exception as error:
            cause = str(error).split(";")[0] if isinstance(error, InputError) else describe(error)
            raise InputError(
                f"member {stored.member.id} cannot predict: {why}, and it cannot be rebuilt: "
                f"{cause}.\n{self._way_out(stored)}"
            ) from error

    def _way_out(self, stored: Stored) -> str:
        command = self.workdir.commands[: stored.wave.command + 1][-1]
        versions = command.provenance.versions
        older = f"install Ablax {versions.get('ablax')} with JAX {versions.get('jax')}"
        if not command.sources:
            return f"If it has code of yours, give that with --experiment FILE; or {older}."
        copy = os.path.join(self.workdir.name, command.sources, os.path.basename(command.words[1]))
        return (
            f"The code that trained it is kept as {copy}. If you trust that file, add "
            f"`--experiment {copy}`, which runs it; or {older}."
        )


@contextlib.contextmanager
def _explaining(stored: Stored) -> Iterator[None]:
    """Around reading a member's files."""
    if stored.member.row is None:
        raise InputError(
            f"the weights of member {stored.member.id} were not kept; run its study again with "
            "--keep all"
        )
    try:
        yield
    except Damaged as damage:
        raise InputError(f"{damage}; run its study again, which trains what is lost") from None


def _arranged(stored: Stored, which: str, flat: Arrays) -> dict[str, Any]:
    containers = stored.wave.layouts.get(which)
    return arrays.arrange(containers, flat) if containers else arrays.unflatten(flat)
