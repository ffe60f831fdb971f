"""Files that are either whole or absent, whenever the process dies."""

import contextlib
import io
import os
import re
from collections.abc import Iterator

from etils import epath

from research.errors import Damaged, StorageError, describe
from research.process import hosts
from research.store import buckets

PARTIAL = ".partial"


@contextlib.contextmanager
def writing(path: epath.Path) -> Iterator[epath.Path]:
    """Gives a name to write under, and moves the result to `path` if all goes well."""
    # With the process's number, since `ablax report` may write what a run is writing.
    partial = path.with_name(f"{path.name}{PARTIAL}{os.getpid()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        _discard(partial)
        yield partial
        partial.replace(path)
    except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError
        with contextlib.suppress(OSError):
            for leftover in path.parent.glob(partial.name + "*"):
                _discard(leftover)
        known = re.search("No space left on device|File too large|Disk quota exceeded", str(error))
        cause = known[0] if known else getattr(error, "strerror", None) or str(error)[:200]
        raise StorageError(f"cannot write {path}: {cause}") from error


@contextlib.contextmanager
def reading(path: epath.Path) -> Iterator[None]:
    """Tells a file that is gone, which is `Damaged`, from an error that may pass."""
    try:
        yield
    except (Damaged, StorageError):
        raise
    except (FileNotFoundError, NotADirectoryError) as error:
        raise Damaged(path, "is missing") from error
    except Exception as error:  # a bucket's client has errors of its own
        raise StorageError(f"cannot read {path}: {describe(error)}") from error


def read_bytes(path: epath.Path) -> bytes:
    with reading(path):
        return path.read_bytes()


@hosts.leading
def write_bytes(path: epath.Path, content: bytes) -> None:
    write_alone(path, content)


def write_alone(path: epath.Path, content: bytes) -> None:
    """Writes from this process, without agreeing with any other."""
    if buckets.is_bucket(path):
        buckets.put(path, content)
        return
    with writing(path) as partial, partial.open("wb") as file:
        file.write(content)
        file.flush()
        with contextlib.suppress(io.UnsupportedOperation):
            os.fsync(file.fileno())


@hosts.leading
def discard(path: epath.Path) -> None:
    """Deletes a file or folder. A folder is renamed first, so no half of it keeps its name."""
    _discard(path)


def _discard(path: epath.Path) -> None:
    if buckets.is_bucket(path):
        buckets.remove(path)
    elif not path.is_dir():
        path.unlink(missing_ok=True)
    elif PARTIAL in path.name:
        path.rmtree()
    else:
        _discard(doomed := path.with_name(path.name + PARTIAL))
        path.replace(doomed)
        doomed.rmtree()
