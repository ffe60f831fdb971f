"""The checkpoint of a wave that is still training."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from etils import epath

from research.errors import Damaged
from research.process import hosts
from research.store import arrays, files

_HASH = "sha256"


class Checkpoint(NamedTuple):
    step: int
    tree: dict[str, Any]  # with lists as dicts by index


class Checkpoints:
    """A folder with an Orbax checkpoint named by its step.

    One is deleted only once another is whole, or the wave is committed. Reading deletes nothing.
    """

    def __init__(self, folder: epath.Path, warn: Callable[[str], None] = print):
        self.folder, self._warn = folder, warn
        self._whole: int | None = None

    def steps(self) -> list[int]:
        paths = self.folder.iterdir() if self.folder.exists() else []
        return sorted(int(p.name) for p in paths if p.name.isdigit() and arrays.exists(p))

    def latest(self) -> Checkpoint | None:
        """The last that is not damaged. An error that may pass is a `StorageError`."""
        for step in reversed(self.steps()):
            try:
                flat = arrays.read(path := self.folder / str(step))
                if flat.pop(_HASH, np.zeros(0)).tobytes().hex() != arrays.sha256(flat):
                    raise Damaged(path)
            except Damaged as damage:
                self._warn(f"the checkpoint {damage}, so it is not used")
            else:
                self._whole = step
                return Checkpoint(step, arrays.unflatten(flat))
        return None

    @hosts.leading
    def save(self, step: int, tree: dict[str, Any]) -> None:
        if step != self._whole:
            flat = arrays.flatten(tree)
            flat[_HASH] = np.frombuffer(bytes.fromhex(arrays.sha256(flat)), np.uint8)
            arrays.write(self.folder / str(step), flat)
            self._whole = step
        for other in list(self.folder.iterdir()):
            if other.name != str(step):
                files.discard(other)

    def clear(self) -> None:
        files.discard(self.folder)
