"""A folder of generated files, which may hold a user's own too."""

import contextlib
import hashlib
import json
from collections.abc import Callable, Mapping
from typing import Any

from etils import epath

from research.store import files

_LIST = ".ablax.json"


class Folder:
    """A folder that lists the files Ablax wrote, by hash, and never destroys any other file."""

    def __init__(self, root: epath.Path, warn: Callable[[str], None]):
        self.root, self._warn = root, warn
        self._key: str | None = None
        self._written: dict[str, list[str]] = {}
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            listed = json.loads((root / _LIST).read_bytes())
            self._key, written = listed["key"], dict(listed["files"])
            self._written = {n: d for n, d in written.items() if not {"", ".."} & {*n.split("/")}}

    def holds(self, key: str) -> bool:
        """Whether the folder was last filled under that key, and has lost no file since."""
        return self._key == key and all((self.root / name).exists() for name in self._written)

    def fill(self, contents: Mapping[str, bytes], key: str | None = None) -> None:
        """Writes the files in order, and removes the others that Ablax once wrote here."""
        new = {name: [_digest(content)] for name, content in contents.items()}
        both = {
            name: self._written.get(name, []) + new.get(name, []) for name in self._written | new
        }
        # First, so that whatever a kill leaves is still known to be ours.
        self._write_list(both, None)
        for name, content in contents.items():
            path = self.root / name
            if (found := self._digest_on_disk(name)) in new[name]:
                continue
            if found and found not in both[name]:
                kept = path.with_name(f"{path.stem}.yours-{found[:6]}{path.suffix}")
                files.write_bytes(kept, path.read_bytes())
                self._warn(f"{path} is not as Ablax wrote it, so it is kept as {kept.name}")
            files.write_bytes(path, content)
        for name in self._written.keys() - new.keys():
            if self._digest_on_disk(name) in both[name]:
                files.discard(path := self.root / name)
                if "/" in name and path.parent.exists() and not any(path.parent.iterdir()):
                    files.discard(path.parent)
        self._write_list(new, key)

    def _digest_on_disk(self, name: str) -> str | None:
        try:
            return _digest((self.root / name).read_bytes())
        except OSError:
            return None

    def _write_list(self, written: dict[str, Any], key: str | None) -> None:
        files.write_bytes(self.root / _LIST, json.dumps({"key": key, "files": written}).encode())
        self._written, self._key = written, key


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
