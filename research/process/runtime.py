"""The process-wide settings that a command runs under. It puts them back when it ends."""

import contextlib
import logging
import os
import pathlib
import shutil
import warnings
from collections.abc import Iterator
from typing import Any

import absl.logging
import jax
import platformdirs
from jax.experimental.compilation_cache import compilation_cache

from research.process import devices

# JAX lists the whole cache at each write, so it is kept small, and free of trivial programs.
_CACHE_BYTES, _CACHE_SECONDS = 2**27, 0.05


@contextlib.contextmanager
def configured() -> Iterator[None]:
    """Quiet libraries, and compiled programs cached in the user's own cache folder."""
    devices.claim_cores()
    # Source locations slow tracing, and would put the user's paths into stored predictors.
    with _jax_settings(jax_traceback_in_locations_limit=0), _quiet_orbax(), _program_cache():
        yield


@contextlib.contextmanager
def _jax_settings(**settings: Any) -> Iterator[None]:
    before = {name: jax.config.values[name] for name in settings}
    try:
        for name, value in settings.items():
            jax.config.update(name, value)
        yield
    finally:
        for name, value in before.items():
            jax.config.update(name, value)


@contextlib.contextmanager
def _quiet_orbax() -> Iterator[None]:
    """It logs through absl, which would also give Python's root logger a handler if it had none."""
    logger, placeholder = absl.logging.get_absl_logger(), logging.NullHandler()
    level, has_handler = logger.level, bool(logging.root.handlers)
    logger.setLevel(logging.CRITICAL)
    if not has_handler:
        placeholder = logging.lastResort or placeholder  # type: ignore[assignment]
        logging.root.addHandler(placeholder)
    try:
        yield
    finally:
        logger.setLevel(level)
        logging.root.removeHandler(placeholder)


@contextlib.contextmanager
def _program_cache() -> Iterator[None]:
    """Whoever can write to the cache can run code, so it never goes in a workdir."""
    cache, show = platformdirs.user_cache_path("ablax") / "programs", warnings.showwarning

    def heal_cache(message: Any, *details: Any, **more: Any) -> None:
        if "persistent compilation cache" not in str(message):
            show(message, *details, **more)
        else:
            # An entry cut short by a kill or a full disk would otherwise fail for ever.
            shutil.rmtree(cache, ignore_errors=True)
            _make_private(cache)

    with warnings.catch_warnings(), contextlib.ExitStack() as undo:
        if jax.config.values["jax_compilation_cache_dir"] is None and _make_private(cache):
            settings = _jax_settings(
                jax_compilation_cache_dir=str(cache),
                jax_compilation_cache_max_size=_CACHE_BYTES,
                jax_persistent_cache_min_compile_time_secs=_CACHE_SECONDS,
            )
            # JAX decides whether it has a cache when it first compiles, and must be told again.
            undo.callback(compilation_cache.reset_cache)
            undo.enter_context(settings)
            compilation_cache.reset_cache()
            warnings.showwarning = heal_cache
        yield


def _make_private(folder: pathlib.Path) -> bool:
    with contextlib.suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return os.access(folder, os.W_OK)
