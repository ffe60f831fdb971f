"""The settings of every command that a workdir has seen, for `report --all`."""

import json
from collections.abc import Iterable
from typing import Any

from research.engine.store import Store

# The column that tells settings apart once their data or code has changed.
COMMAND = "command"


def settings(store: Store) -> list[dict[str, Any]]:
    """In the form of a command's own, with stored members only, labelled by what differs."""
    found: dict[str, dict[str, Any]] = {}
    addressed = {key for c in store.commands for s in c["settings"] for key in s["labels"]}
    for number, command in enumerate(store.commands, 1):
        for setting in command["settings"]:
            members = {m[0]: m for m in setting["members"] if m[0] in store.members}
            if not members:
                continue
            # With the same keys, data and code, a setting starts with the same member.
            first = store.members[next(iter(members))]
            name = setting["labels"].get("learner", first.record["method"])
            values = {"learner": name}
            for key, value in first.entry["values"].items():
                values[f"{name}.{key}" if f"{name}.{key}" in addressed else key] = value
            new = {"members": {}, "values": values, "command": number, "record": first.record}
            found.setdefault(setting["members"][0][0], new)["members"] |= members
    labels = _differences([one["values"] for one in found.values()])
    if len({json.dumps(row) for row in labels}) < len(labels) or _data_changed(found.values()):
        pairs = zip(labels, found.values(), strict=True)
        labels = [row | {COMMAND: f"no. {one['command']}"} for row, one in pairs]
    return [
        {"labels": row, "members": list(one["members"].values())}
        for row, one in zip(labels, found.values(), strict=True)
    ]


def _data_changed(found: Iterable[dict[str, Any]]) -> bool:
    """Whether the same data keys gave one method other rows at some time."""
    seen: dict[str, str] = {}
    for one in found:
        record, values = one["record"], one["values"]
        asked = {key: value for key, value in values.items() if "data." in key or key == "learner"}
        if seen.setdefault(json.dumps([asked, record["after"]]), record["data"]) != record["data"]:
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
