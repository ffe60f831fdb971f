"""Arrays that take reading a whole data set to work out, kept in the user's cache folder."""

import contextlib
import hashlib
import os
import tempfile
import zipfile

import numpy as np
import platformdirs


class Entry:
    """One cached result. The `repr` of `key` must change with all that it depends on."""

    def __init__(self, kind: str, key: object):
        name = hashlib.sha256(repr(key).encode()).hexdigest()
        self._path = platformdirs.user_cache_path("ablax") / kind / f"{name}.npz"

    def load(self) -> dict[str, np.ndarray] | None:
        try:
            with self._path.open("rb") as file:
                return dict(np.load(file, allow_pickle=False))
        except (OSError, ValueError, EOFError, zipfile.BadZipFile):
            return None

    def save(self, arrays: dict[str, np.ndarray]) -> None:
        with contextlib.suppress(OSError):  # a cache that cannot be written only costs time
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=self._path.parent, delete=False) as new:
                np.savez(new, allow_pickle=False, **arrays)
            os.replace(new.name, self._path)
