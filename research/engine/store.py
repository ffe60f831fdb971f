"""The workdir (see docs/workdir.md). One record commits each wave, and is written last."""

import contextlib
import dataclasses
import hashlib
import json
import os
import uuid
from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np
from etils import epath

from research.engine import buckets, files, hosts, locks
from research.engine.checkpoints import Checkpoints
from research.errors import InputError, blame

FORMAT = 2
_OURS = ("results.csv", "curves.csv", "summary.csv", "records", "predictors", "checkpoints")
_PARTS = ("weights", "common", "predictor", "encoder")  # a record's files

Arrays = dict[str, np.ndarray]


@dataclasses.dataclass(frozen=True)
class Stored:
    """A committed member: its own entry, in its wave's record."""

    entry: dict[str, Any]
    record: dict[str, Any]


class Store:
    def __init__(self, workdir: str | os.PathLike[str], warn: Callable[[str], None] = print):
        if buckets.is_bucket(workdir):
            with blame(f"cannot reach {workdir}", "Check the bucket and your credentials."):
                self.root = buckets.open_root(str(workdir))
                self.root.exists()
        elif "://" in str(workdir):
            raise InputError(f"the workdir must be a folder, or on gs://; {workdir} is neither")
        else:
            self.root = epath.Path(os.path.abspath(os.path.expanduser(workdir)))
        self.commands: list[dict[str, Any]] = []
        self.members: dict[str, Stored] = {}
        self._name, self._warn = str(workdir), warn
        self._records: dict[str, dict[str, Any]] = {}
        self._is_whole = True

    def read(self) -> None:
        """Loads what is committed. It needs no lock."""
        if not (self.root / "study.json").exists():
            raise InputError(f"{self._name} is not a workdir: it has no study.json")
        self.commands = self._read_study()
        for path in sorted((self.root / "records").glob("*.json")):
            try:
                self._index(json.loads(path.read_bytes()))
            except (ValueError, KeyError, TypeError):
                self._is_whole = False
                self._warn(f"the record {path} is damaged, so its members count as not trained")

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Makes or opens the workdir, for this run alone. The lock ends with the process."""
        with contextlib.ExitStack() as held:
            with hosts.agreed():
                if hosts.is_leader():
                    self._check_ours()
                    held.enter_context(locks.hold(self.root, self._name, self._warn))
            self._check_shared()
            with hosts.agreed():
                if (self.root / "study.json").exists():
                    self.read()
            yield

    def add_command(self, command: dict[str, Any]) -> None:
        self.commands.append(command)
        files.write_json(self.root / "study.json", {"format": FORMAT, "commands": self.commands})

    def amend_command(self, **more: Any) -> None:
        """Adds to the latest command those that are not empty."""
        if more := {name: value for name, value in more.items() if value}:
            self.commands[-1] |= more
            self.add_command(self.commands.pop())

    def checkpoints(self, wave: str) -> Checkpoints:
        return Checkpoints(self.root / "checkpoints" / "running" / wave, self._warn)

    def started(self) -> set[str]:
        """The ids of the waves that have a checkpoint."""
        folders = (self.root / "checkpoints" / "running").glob("*")
        return {path.name for path in folders if self.checkpoints(path.name).steps()}

    def put_predictor(self, serialised: bytes, suffix: str = "jax") -> str:
        name = f"predictors/{hashlib.sha256(serialised).hexdigest()[:16]}.{suffix}"
        files.write_once(self.root / name, serialised)
        return name

    def put_common(self, arrays: Arrays, sha256: str) -> str:
        name = f"checkpoints/common/{sha256[:16]}"
        files.write_once(self.root / name, arrays)
        return name

    def commit(self, record: dict[str, Any], stacked: Arrays | None = None) -> None:
        """Writes the weights of the members whose entries have a `row`, and then the record."""
        rows = [entry["id"] for entry in record["members"] if entry["row"] is not None]
        record["weights"] = None
        if stacked is not None and rows:
            record["weights"] = f"checkpoints/weights/{record['id']}-{len(rows)}"
            files.write_arrays(self.root / record["weights"], stacked)
        files.write_json(self.root / "records" / f"{record['id']}.json", record)
        self._index(record)

    def drop_weights(self, ids: Collection[str]) -> None:
        """Rewrites the records that hold these members' weights. `tidy` then frees the space.

        The weights of an earlier stage always stay, since later ones are useless without them.
        """
        ids = set(ids) - {record["after"] for record in self._records.values()}
        for record in list(self._records.values()):
            held = [entry for entry in record["members"] if entry["row"] is not None]
            staying = [entry for entry in held if entry["id"] not in ids]
            if len(staying) == len(held):
                continue
            stacked = files.read_arrays(self.root / record["weights"]) if staying else {}
            rows = [entry["row"] for entry in staying]
            new_rows = {entry["id"]: row for row, entry in enumerate(staying)}
            entries = [entry | {"row": new_rows.get(entry["id"])} for entry in record["members"]]
            changes: dict[str, Any] = {} if staying else dict.fromkeys(_PARTS)
            self.commit(
                record | {"members": entries} | changes, {k: a[rows] for k, a in stacked.items()}
            )

    @hosts.leading
    def tidy(self, finished_waves: Collection[str]) -> None:
        """Deletes what no record refers to: the leavings of a kill, and dropped weights."""
        for wave in self.started().intersection(finished_waves):
            self.checkpoints(wave).clear()
        for folder in ("", "checkpoints/running", "records"):
            for path in list((self.root / folder).glob(f"*{files.PARTIAL}*")):
                if folder or path.name.startswith((*_OURS, "study.json")):
                    files.discard(path)
        if not self._is_whole:
            return
        used = {record.get(part) for record in self._records.values() for part in _PARTS}
        for folder in ("checkpoints/weights", "checkpoints/common", "predictors"):
            for path in list((self.root / folder).glob("*")):
                if f"{folder}/{path.name}" not in used:
                    files.discard(path)

    def _check_ours(self) -> None:
        if (self.root / "study.json").exists():
            self._read_study()
        elif foreign := [name for name in _OURS if (self.root / name).exists()]:
            raise InputError(
                f"{self._name} has a {foreign[0]} but no study.json, so it is not a workdir; "
                "pick another with --workdir"
            )

    def _check_shared(self) -> None:
        """Processes resume from what the first wrote, so all must see the same files."""
        if hosts.count() > 1:
            probe = self.root / f".{hosts.gather(uuid.uuid4().hex)[0]}{files.PARTIAL}"
            files.write_bytes(probe, b"")
            seen = hosts.gather(probe.exists())
            files.discard(probe)
            if not all(seen):
                raise InputError(
                    f"process {seen.index(False)} does not see the same {self._name}; "
                    "put --workdir on a shared file system, or in a bucket"
                )

    def _index(self, record: dict[str, Any]) -> None:
        for entry in record["members"]:
            # An earlier stage is trained again if its weights were dropped. The latest counts.
            known = self.members.get(entry["id"])
            if not known or known.record["command"] <= record["command"]:
                self.members[entry["id"]] = Stored(entry, record)
        self._records[record["id"]] = record

    def _read_study(self) -> list[dict[str, Any]]:
        path = self.root / "study.json"
        try:
            study = json.loads(path.read_bytes())
            if study["format"] > FORMAT:
                raise InputError(
                    f"{self._name} has format {study['format']}, and this Ablax reads up to "
                    f"{FORMAT}; upgrade Ablax, or pick another --workdir"
                )
            return list(study["commands"])
        except InputError:
            raise
        except (OSError, ValueError, KeyError, TypeError):
            raise InputError(
                f"{path} is damaged, or is not Ablax's; restore it, or pick another --workdir"
            ) from None
