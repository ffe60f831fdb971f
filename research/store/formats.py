"""The door of the store: records to and from JSON, in every format that has been released.

What comes in is migrated to the current format, so no other code knows of earlier ones.
"""

import hashlib
import json
import math
from typing import Any

import msgspec

from research.errors import Damaged, InputError
from research.store.records import CommandRecord, Files, Inputs, Provenance, WaveRecord

FORMAT = 3
_SEAL = "sha256"


def study_to_json(commands: list[CommandRecord]) -> bytes:
    return _sealed({"commands": msgspec.to_builtins(commands)})


def wave_to_json(wave: WaveRecord) -> bytes:
    return _sealed(msgspec.to_builtins(wave))


def study_from_json(content: bytes, name: str) -> list[CommandRecord]:
    """Raises `Damaged`, or `InputError` if the workdir of that name is from a later version."""
    try:
        study = json.loads(content)
        if study["format"] > FORMAT:
            raise InputError(
                f"{name} has format {study['format']}, and this Ablax reads up to {FORMAT}; "
                "upgrade Ablax, or pick another --workdir"
            )
        commands = study["commands"] if _is_sealed(study) else map(_old_command, study["commands"])
        return msgspec.convert(list(commands), list[CommandRecord])
    except InputError:
        raise
    except (ValueError, KeyError, TypeError) as error:
        raise Damaged(name) from error


def wave_from_json(content: bytes, name: str) -> WaveRecord:
    """Raises `Damaged`."""
    try:
        wave = json.loads(content)
        return msgspec.convert(wave if _is_sealed(wave) else _old_wave(wave), WaveRecord)
    except (ValueError, KeyError, TypeError, AttributeError, IndexError) as error:
        raise Damaged(name) from error


def _sealed(fields: dict[str, Any]) -> bytes:
    """With the format, and a hash of all the rest."""
    fields = {"format": FORMAT} | _finite(fields)
    return json.dumps(fields | {_SEAL: _hash(fields)}).encode()


def _is_sealed(fields: dict[str, Any]) -> bool:
    """False for formats 1 and 2, which had no hash. A wrong one raises `ValueError`."""
    if _SEAL not in fields and fields.get("format", 1) < 3:
        return False
    if fields.pop(_SEAL) != _hash(fields):
        raise ValueError("its content does not have its hash")
    return True


def _hash(fields: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(fields).encode()).hexdigest()


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity. They become null."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _old_command(command: dict[str, Any]) -> dict[str, Any]:
    provenance = _picked(command, Provenance)
    return {"name": command["words"][1], **command, "provenance": provenance}


def _old_wave(wave: dict[str, Any]) -> dict[str, Any]:
    # Format 1 has no origin, and only a first stage's `data` is a hash of the rows themselves.
    values = wave["members"][0]["values"] if wave["members"] else {}
    origin = wave.get("origin") or {name: values.get(f"data.{name}") for name in ("source", "test")}
    digest = wave.get("rows", None if wave["after"] else wave["data"])
    return wave | {
        "criterion": [wave["criterion"]["name"], wave["criterion"]["maximise"]],
        "inputs": _picked(wave, Inputs) | origin | {"digest": digest, "old_split": True},
        "files": _picked(wave, Files),
    }


def _picked(fields: dict[str, Any], kind: type[msgspec.Struct]) -> dict[str, Any]:
    return {name: fields[name] for name in kind.__struct_fields__ if name in fields}
