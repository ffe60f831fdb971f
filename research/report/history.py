"""The settings of every command that a workdir has seen, for `report --all`."""

import dataclasses
import json
from collections.abc import Iterable
from typing import Any

from research.store.records import Listed, SettingRecord, WaveRecord
from research.store.workdir import Workdir

# The column that tells settings apart once their data or code has changed.
COMMAND = "command"


@dataclasses.dataclass
class _Seen:
    """A setting, as of the first `command` that had it, with its members from every command."""

    command: int
    values: dict[str, Any]
    wave: WaveRecord
    members: dict[str, Listed] = dataclasses.field(default_factory=dict)


def settings(workdir: Workdir) -> list[SettingRecord]:
    """Every command's settings, with stored members only, labelled by the keys that differ."""
    found: dict[str, _Seen] = {}
    addressed = {key for c in workdir.commands for s in c.settings for key in s.labels}
    for number, command in enumerate(workdir.commands, 1):
        for setting in command.settings:
            members = {m.id: m for m in setting.members if m.id in workdir.members}
            if not members:
                continue
            # With the same keys, data and code, a setting starts with the same member.
            first = workdir.members[next(iter(members))]
            name = setting.labels.get("learner", first.wave.method)
            values = {"learner": name}
            for key, value in first.member.values.items():
                values[f"{name}.{key}" if f"{name}.{key}" in addressed else key] = value
            seen = found.setdefault(setting.members[0].id, _Seen(number, values, first.wave))
            seen.members |= members
    labels = _differences([one.values for one in found.values()])
    if len({json.dumps(row) for row in labels}) < len(labels) or _data_changed(found.values()):
        pairs = zip(labels, found.values(), strict=True)
        labels = [row | {COMMAND: f"no. {one.command}"} for row, one in pairs]
    pairs = zip(labels, found.values(), strict=True)
    return [SettingRecord(row, list(one.members.values())) for row, one in pairs]


def _data_changed(found: Iterable[_Seen]) -> bool:
    """Whether the same data keys gave one method other rows at some time."""
    digests: dict[str, str] = {}
    for one in found:
        asked = {k: value for k, value in one.values.items() if "data." in k or k == "learner"}
        if digests.setdefault(json.dumps([asked, one.wave.after]), one.wave.data) != one.wave.data:
            return True
    return False


def _differences(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Each row with only the keys that vary: within its learner, or for the data's, at all."""

    def scope(row: dict[str, Any], key: str) -> tuple[str, str]:
        return "" if key == "learner" or key.startswith("data.") else row["learner"], key

    taken: dict[tuple[str, str], set[str]] = {}
    for row in rows:
        for key, value in row.items():
            taken.setdefault(scope(row, key), set()).add(repr(value))
    return [{k: value for k, value in row.items() if len(taken[scope(row, k)]) > 1} for row in rows]
