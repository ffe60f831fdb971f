"""The member that is pictured, and the few rows of its data that a picture needs."""

from typing import TYPE_CHECKING, Any

import numpy as np

from research.claims import Where
from research.report import wording
from research.report.figures.view import NothingToDraw, View

if TYPE_CHECKING:
    from research.data.dataset import Dataset
    from research.data.rows import Rows
    from research.report.results import Results
    from research.store.trained import Trained


def best(results: "Results", where: Where | None = None) -> "Trained":
    """The first usable member of the best row by validation, or else of the first row."""
    from research.store.trained import Trained

    view, members = View(results, where), results.comparison.members
    usable = members[members["status"].isin(("ok", "not_converged"))].drop_duplicates("row")
    first = dict(zip(usable["row"], usable.index, strict=True))
    tables = results.comparison.tables
    for row in view.ranked(view.rows):
        if row in first and (stored := tables.rows[first[row]].stored):
            return Trained(stored, results.loader)
    raise NothingToDraw("every member with those values diverged or failed")


def in_each_fold(results: "Results", member: "Trained") -> list["Trained"]:
    """The members with the same row of the table and the same seed: one for each usable fold."""
    from research.store.trained import Trained

    tables, members = results.comparison.tables, results.comparison.members
    own = members["row"][[tables.rows[position].id == member.id for position in members.index]]
    usable = members["row"].isin(own) & members["status"].isin(("ok", "not_converged"))
    alike = (tables.rows[position] for position in members.index[usable])
    stored = {row.id: row.stored for row in alike if row.stored and row.seed == member.seed}
    return [Trained(one, results.loader) for one in stored.values()] or [member]


def require(condition: Any, what: str) -> None:
    if not condition:
        raise NothingToDraw(f"this picture needs {what}")


def gives(member: "Trained", output: str) -> bool:
    return member.is_usable and output in member.output_names


def held_out(data: "Dataset") -> tuple[str, "Rows"]:
    """The split that training saw least of, and its name in words."""
    name = next(name for name in ("test", "val", "train") if name in data.rows)
    return {"val": "validation", "train": "training"}.get(name, name), data.rows[name]


def spread(rows: "Rows", limit: int) -> tuple[np.ndarray, np.ndarray]:
    """The x and y of at most `limit` rows, evenly spaced, since a split may be sorted."""
    from research.data.images.encoded import in_memory

    picked = np.linspace(0, len(rows.x) - 1, min(limit, len(rows.x))).round().astype(int)
    return in_memory(rows.x[picked]), rows.y[picked]


def image_shape(data: "Dataset") -> tuple[int, ...]:
    shape = data.rows["train"].x.shape[1:]
    require(len(shape) == 3 and min(shape[:2]) > 2 and not data.data.padded, "images")
    return tuple(shape)


def class_names(data: "Dataset", width: int = 20) -> list[str]:
    return [wording.clip(wording.value(label), width) for label in data.classes]


def feature_names(data: "Dataset", count: int) -> list[str]:
    names = data.encoder.names if data.encoder else [f"feature {i + 1}" for i in range(count)]
    return [wording.clip(wording.value(name), 40) for name in names]
