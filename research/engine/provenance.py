"""What `study.json` notes about a command, so that it can be repeated."""

import datetime
import importlib.metadata
import os
import platform
import subprocess
from typing import Any

import jax

from research.kernels import compiler

_PACKAGES = ("ablax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")


def describe(folder: str) -> dict[str, Any]:
    """`folder` holds the experiment; its git commit is noted if it has one."""
    return {
        "started": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "versions": {"python": platform.python_version()}
        | {name: importlib.metadata.version(name) for name in _PACKAGES},
        "git_commit": _git_commit(folder),
        "devices": [device.device_kind for device in jax.devices()],
        "precision": {
            "matmul": jax.config.values["jax_default_matmul_precision"] or "default",
            "xla_options": compiler.options(),
            "xla_flags": os.environ.get("XLA_FLAGS", ""),
        },
    }


def _git_commit(folder: str) -> str | None:
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=10)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return done.stdout.strip() or None
