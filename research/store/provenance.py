"""What `study.json` notes about a command, so that it can be repeated."""

import importlib.metadata
import os
import pathlib
import platform
import subprocess

import jax

from research.kernels import compiler
from research.store.records import Provenance

_PACKAGES = ("ablax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")


def describe(experiment: pathlib.Path | None) -> Provenance:
    """The git commit is that of the experiment's file, or else of the current folder."""
    packages = {name: importlib.metadata.version(name) for name in _PACKAGES}
    return Provenance(
        versions={"python": platform.python_version()} | packages,
        git_commit=_git_commit(str(experiment.resolve().parent) if experiment else os.curdir),
        devices=[device.device_kind for device in jax.devices()],
        precision={
            "matmul": jax.config.values["jax_default_matmul_precision"] or "default",
            "xla_options": compiler.options(),
            "xla_flags": os.environ.get("XLA_FLAGS", ""),
        },
    )


def _git_commit(folder: str) -> str | None:
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=10)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return done.stdout.strip() or None
