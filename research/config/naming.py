"""Gives a user's models, losses and optimisers distinct names, to show and pick them by."""

import dataclasses
import itertools
from collections.abc import Callable, Mapping
from typing import Any

from research.config import keys, values
from research.config.axes import Axis


def name_objects(axis: Axis, adapt: Callable[[Any], Any] | None) -> tuple[Axis, dict[str, Any]]:
    """The axis with its objects made into named parts, and those parts by name."""
    parts: dict[str, Any] = {}
    named = []
    for position, value in enumerate(axis.values):
        if adapt and not isinstance(value, str | type | None):
            value = adapt(value)
        if values.is_object(value):
            name = axis.names[position] if axis.names else _fresh_name(value, parts)
            value = parts[name] = _renamed(value, name)
        named.append(value)
    return dataclasses.replace(axis, values=named), parts


def _fresh_name(value: Any, taken: Mapping[str, Any]) -> str:
    """Parts with keys may share a name, since their keys tell them apart. Others get a number."""
    name = keys.name_of(value)
    has_own_keys = keys.has_keys(value) and keys.fields(type(value))
    if name not in taken or (has_own_keys and type(taken[name]) is type(value)):
        return name
    return next(f"{name}_{n}" for n in itertools.count(2) if f"{name}_{n}" not in taken)


def _renamed(value: Any, name: str) -> Any:
    can_rename = "name" in getattr(type(value), "__dataclass_fields__", ())
    return (
        dataclasses.replace(value, name=name)
        if can_rename and name != keys.name_of(value)
        else value
    )
