"""A study's curves as TensorBoard's event files: a run for each member, in `tensorboard/`."""

import datetime
import os
import pathlib
import re
import tempfile
from collections.abc import Callable
from typing import Any

from research.report import wording
from research.report.folder import Folder
from research.report.tables import Tables
from research.store.records import Stored


def write(tables: Tables, warn: Callable[[str], None] = print) -> None:
    contents, names = (
        {},
        [_folder_name(wording.setting(tables.labels, r)) for r in tables.labels.index],
    )
    with tempfile.TemporaryDirectory() as scratch:
        for row in tables.rows:
            if row.stored and row.stored.member.curve.get("step"):
                words = [names[row.setting]] if tables.labels.shape[1] else []
                words.append(f"seed={row.seed}")
                if row.fold is not None:
                    words.append(f"fold={row.fold}")
                words.append(row.id)
                events = _events(row.stored.member.curve, _time(tables, row.stored), scratch)
                contents[f"{','.join(words)}/events.out.tfevents.ablax"] = events
    if not contents:
        warn("no member has logged a curve, so there is nothing for TensorBoard")
    Folder(tables.workdir.root / "tensorboard", warn).fill(contents)


def _events(curve: dict[str, list[Any]], time: float, scratch: str) -> bytes:
    from tensorboardX import RecordWriter
    from tensorboardX.proto.event_pb2 import Event

    # Its writer takes only a path, and the workdir's files must appear whole or not at all.
    writer = RecordWriter(path := os.path.join(scratch, "events"))
    writer.write(Event(wall_time=time, file_version="brain.Event:2").SerializeToString())
    for place, step in enumerate(curve["step"]):
        event = Event(wall_time=time, step=int(step))
        for name, values in curve.items():
            if name != "step" and values[place] is not None:
                event.summary.value.add(tag=name, simple_value=values[place])
        writer.write(event.SerializeToString())
    writer.close()
    return pathlib.Path(path).read_bytes()


def _time(tables: Tables, stored: Stored) -> float:
    """When the command that trained the member began. Steps are not timed, so all get this."""
    # A command may have begun since `commands` were read.
    started = tables.workdir.commands[: stored.wave.command + 1][-1].started
    return datetime.datetime.fromisoformat(started).timestamp()


def _folder_name(name: str) -> str:
    return (
        re.sub(r"[^\w.=,+\[\]-]", "_", name.replace(" ", ","))
        .encode()[:160]
        .decode(errors="ignore")
    )
