"""A workdir on `gs://`. An object is written whole or not at all, but nothing can be renamed or
locked, so a folder counts only once its marker is there, and a lease stands in for the lock."""

import contextlib
import os
import pathlib
import threading
import time
import uuid
from collections.abc import Iterator
from typing import Any

from etils import epath

from research.errors import InputError, StorageError, describe

SCHEME = "gs://"
MARKER = "commit_success.txt"  # Orbax's own
# A holder rewrites its lease this often. One that has not for six times as long is dead.
RENEW_SECONDS = 5.0
_RELEASED = b"released"
_held: dict[str, "Lease"] = {}


def is_bucket(path: Any) -> bool:
    return str(path).startswith(SCHEME)


def open_root(url: str) -> epath.Path:
    os.environ.setdefault("EPATH_USE_TF", "0")  # one client, whether or not TensorFlow is there
    root = epath.Path(url)
    # Other processes write here too, so no listing may be remembered.
    _system(root).dircache.use_listings_cache = False
    _system(root).invalidate_cache()
    return root


def put(path: epath.Path, content: bytes) -> None:
    with _changing(path) as system:
        system.pipe_file(str(path), content)


def upload(folder: pathlib.Path, path: epath.Path) -> None:
    names = [file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file()]
    names = [name for name in names if name != MARKER]
    with _changing(path) as system:
        system.put([str(folder / name) for name in names], [f"{path}/{name}" for name in names])
    put(path / MARKER, b"")


def download(path: epath.Path, folder: pathlib.Path) -> None:
    if not (path / MARKER).exists():
        raise FileNotFoundError(f"{path} is not whole")
    _system(path).get(f"{path}/", str(folder), recursive=True)


def remove(path: epath.Path) -> None:
    with _changing(path) as system:
        for doomed in (path / MARKER, path):
            with contextlib.suppress(FileNotFoundError):
                system.rm(str(doomed), recursive=True)


@contextlib.contextmanager
def leased(root: epath.Path, say: Any) -> Iterator[None]:
    lease, done = Lease(root, say), threading.Event()

    def keep() -> None:
        while not done.wait(RENEW_SECONDS):
            with contextlib.suppress(Exception):  # the next write finds out what that cost
                lease.renew()

    renewer = threading.Thread(target=keep, daemon=True)
    renewer.start()
    _held[str(root)] = lease
    try:
        yield
    finally:
        del _held[str(root)]
        done.set()
        renewer.join()
        with contextlib.suppress(Exception):  # it then runs out by itself
            lease.renew(_RELEASED)


class Lease:
    """The object `.lease/N` with the highest N. Only one run can create the next.

    No clocks are compared: a run that finds a lease watches whether it still changes.
    """

    def __init__(self, root: epath.Path, say: Any):
        self._root, self._system, self._guard = root, _system(root), threading.Lock()
        busy = InputError(f"another run is using {root}; wait for it, or pick another --workdir")
        number, content = self._latest()
        if content != _RELEASED:
            say(
                f"{root} has a lease; watching for {6 * RENEW_SECONDS:g} s whether its run is alive"
            )
            for _ in range(12):
                time.sleep(RENEW_SECONDS / 2)
                if (seen := self._latest()) == (number, _RELEASED):
                    break
                if seen != (number, content):
                    raise busy
        self._number, self._renewed_at = number + 1, time.monotonic()
        try:
            with self._system.open(self._path(self._number), "xb") as file:
                file.write(uuid.uuid4().hex.encode())
        except FileExistsError:
            raise busy from None
        if self._latest()[0] != self._number:
            raise busy
        with contextlib.suppress(FileNotFoundError):
            self._system.rm(self._path(number))

    def renew(self, content: bytes = b"") -> None:
        with self._guard:
            began = time.monotonic()
            if self._latest()[0] != self._number:
                raise StorageError(
                    f"another run has taken over {self._root}, which this had left idle"
                )
            self._system.pipe_file(self._path(self._number), content or uuid.uuid4().hex.encode())
            self._renewed_at = began

    def confirm(self) -> None:
        """A run that was suspended or cut off must not write over its successor."""
        if time.monotonic() - self._renewed_at > 3 * RENEW_SECONDS:
            self.renew()

    def _path(self, number: int) -> str:
        return f"{self._root}/.lease/{number}"

    def _latest(self) -> tuple[int, bytes]:
        names = (name.rpartition("/")[2] for name in self._system.find(f"{self._root}/.lease"))
        number = max((int(name) for name in names if name.isdigit()), default=0)
        return number, self._system.cat_file(self._path(number)) if number else _RELEASED


@contextlib.contextmanager
def _changing(path: epath.Path) -> Iterator[Any]:
    try:
        for root, lease in list(_held.items()):
            if str(path).startswith(root + "/"):
                lease.confirm()
        yield _system(path)
    except StorageError:
        raise
    except Exception as error:  # the client has errors of its own, for credentials and HTTP
        raise StorageError(f"cannot write {path}: {describe(error)}") from error


def _system(path: epath.Path) -> Any:
    from etils.epath import backend

    return backend.fsspec_backend.fs(path)
