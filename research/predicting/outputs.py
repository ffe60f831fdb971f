"""Where results go. A file is whole or absent, and never takes the place of data."""

import os
import pathlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from etils import epath

from research.errors import InputError
from research.predicting.inputs import file_of
from research.report.tables import to_csv
from research.store import files
from research.store.trained import Trained
from research.store.workdir import Workdir

_TABLES = ("results.csv", "summary.csv", "curves.csv", "effects.csv")


class Output:
    """A destination, checked before any work is done. Without a path it writes nothing."""

    def __init__(
        self,
        path: str | os.PathLike[str] | None,
        is_features: bool,
        workdir: Workdir,
        member: Trained,
        inputs: Sequence[Any],
    ):
        self._path = None if path is None else pathlib.Path(path).expanduser()
        trained_on = [member.inputs.source, member.inputs.test]
        trained_on = [*trained_on, member.values.get("data.source"), member.values.get("data.test")]
        self._data = {
            file: what
            for what, group in [
                ("one of the workdir's own tables", [workdir.root / name for name in _TABLES]),
                ("data that the member was trained on", trained_on),
                ("the input", inputs),
            ]
            for source in group
            if (file := file_of(source)) and os.path.exists(file)
        }
        if self._path is None:
            return
        self._check(self._path)
        if self._path.suffix.lower() not in ((".npz", ".csv") if is_features else (".csv",)):
            way = "name it .npz or .csv" if is_features else "name it .csv (.npz is for --features)"
            raise InputError(f"cannot write this to {path}; {way}")

    def write_table(self, table: pd.DataFrame) -> None:
        if self._path:
            files.write_bytes(epath.Path(self._path), to_csv(table))

    def write_features(self, features: np.ndarray, names: list[str] | None) -> None:
        if self._path and self._path.suffix.lower() == ".npz":
            arrays: dict[str, Any] = {} if names is None else {"files": np.array(names)}
            with files.writing(epath.Path(self._path)) as partial, partial.open("wb") as file:
                np.savez(file, features=features, **arrays)
        elif self._path:
            self.write_table(_feature_table(features, names))

    def picture_path(self) -> epath.Path | None:
        """Where a contact sheet goes: beside the table, under its name."""
        if not self._path:
            return None
        self._check(path := self._path.with_suffix(".png"))
        for folder, what in self._data.items():
            if path.resolve().is_relative_to(folder.resolve()):
                raise InputError(
                    f"the contact sheet {path} would become one of the images of {what}; "
                    "put --output outside that folder"
                )
        return epath.Path(path)

    def _check(self, path: pathlib.Path) -> None:
        if path.is_dir():
            raise InputError(f"{path} is a folder; give --output the name of a file")
        for file, what in self._data.items():
            if path.exists() and path.samefile(file):
                raise InputError(f"{path} is {what}, and would be lost; pick another --output")
        folder = next(each for each in path.absolute().parents if each.exists())
        if not folder.is_dir() or not os.access(folder, os.W_OK):
            raise InputError(f"cannot write in {folder}; pick another --output")


def _feature_table(features: np.ndarray, names: list[str] | None) -> pd.DataFrame:
    table = pd.DataFrame(features.reshape(len(features), -1))
    table = table.rename(columns=lambda index: f"feature_{index + 1}")
    if names is not None:
        table.insert(0, "file", names)
    return table
