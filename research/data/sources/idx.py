"""IDX files, the format of the MNIST family."""

import dataclasses
import gzip
import pathlib
import zlib

import numpy as np

from research.data.rows import Rows, from_arrays
from research.errors import InputError

FILES = (
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
)


def find(folder: pathlib.Path, name: str) -> pathlib.Path | None:
    """The file of that name, compressed or not. Some unzippers put a dot before `idx`."""
    spellings = (name + ".gz", name, name.replace("-idx", ".idx"))
    return next((folder / s for s in spellings if (folder / s).is_file()), None)


def is_folder(folder: pathlib.Path) -> bool:
    return any(find(folder, name) for name in FILES)


def read_folder(folder: pathlib.Path) -> Rows:
    """The training pair of files, and the test pair if it is there."""
    paths = [find(folder, name) for name in FILES]
    wanted = 4 if any(paths[2:]) else 2
    if None in paths[:wanted]:
        raise InputError(
            f"{folder} has no {FILES[paths.index(None)]}[.gz]; a folder of IDX files holds "
            f"{', '.join(FILES)}"
        )
    names = ("x", "y", "x_test", "y_test")
    arrays = {name: read(path) for name, path in zip(names, paths, strict=True) if path}
    return dataclasses.replace(from_arrays(arrays, str(folder)), task="classify")


def read(path: pathlib.Path) -> np.ndarray:
    """One array of unsigned bytes: 0, 0, 8, the rank, a big-endian size per axis, the values."""
    try:
        raw = path.read_bytes()
        raw = gzip.decompress(raw) if path.suffix == ".gz" else raw
        if raw[:3] != b"\0\0\x08":
            raise ValueError("no IDX header for unsigned bytes")
        shape = np.frombuffer(raw, ">u4", count=raw[3], offset=4).tolist()
        return np.frombuffer(raw, np.uint8, offset=4 + 4 * raw[3]).reshape(shape)
    except (OSError, EOFError, ValueError, IndexError, zlib.error) as error:
        raise InputError(f"cannot read {path} ({error}); replace or delete the file") from None
