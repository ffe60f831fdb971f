"""Keeps a second run out of a workdir, without a dead run ever blocking the next."""

import contextlib
from collections.abc import Callable, Iterator

import filelock
from etils import epath

from research.errors import InputError, blame
from research.store import buckets


@contextlib.contextmanager
def hold(root: epath.Path, name: str, say: Callable[[str], None]) -> Iterator[None]:
    with contextlib.ExitStack() as held:
        if buckets.is_bucket(root):
            with blame(f"cannot use {name} as a workdir", "Check the bucket and your credentials."):
                held.enter_context(buckets.leased(root, say))
        else:
            held.enter_context(_flocked(root, name))
        yield


@contextlib.contextmanager
def _flocked(root: epath.Path, name: str) -> Iterator[None]:
    lock = filelock.FileLock(root / ".lock", blocking=False)
    try:
        root.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise InputError(
            f"another run is using {name}; wait for it, or pick another --workdir"
        ) from None
    except OSError as error:
        raise InputError(
            f"cannot use {name} as a workdir: {error.strerror}; pick another --workdir"
        ) from None
    try:
        yield
    finally:
        lock.release()
