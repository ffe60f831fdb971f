"""Process-wide JAX settings. Whatever the user has already set is left alone."""

import contextlib
import os
import pathlib
import shutil
import warnings
from collections.abc import Iterator
from typing import Any

import jax
import platformdirs
from absl import logging

from research.engine import hosts
from research.host import cores

# JAX lists the whole cache at each write, so it is kept small, and free of trivial programs.
_CACHE_BYTES, _CACHE_SECONDS = 2**27, 0.05


def claim_cores() -> None:
    """Makes each CPU core a device, unless JAX has already started, and joins any cluster."""
    chosen = "xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    if not chosen and jax.config.values["jax_num_cpu_devices"] < 0:
        with contextlib.suppress(RuntimeError):
            jax.config.update("jax_num_cpu_devices", cores())
    hosts.join()


@contextlib.contextmanager
def configured() -> Iterator[None]:
    """Quiet libraries, and compiled programs cached in the user's own cache folder.

    Whoever can write to that cache can run code, so it never goes in a workdir.
    """
    claim_cores()
    cache = platformdirs.user_cache_path("ablax") / "programs"
    if jax.config.values["jax_compilation_cache_dir"] is None and _make_private(cache):
        jax.config.update("jax_compilation_cache_dir", str(cache))
        jax.config.update("jax_compilation_cache_max_size", _CACHE_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", _CACHE_SECONDS)
    verbosity, show = logging.get_verbosity(), warnings.showwarning

    def heal_cache(message: Any, *details: Any, **more: Any) -> None:
        if "persistent compilation cache" not in str(message):
            show(message, *details, **more)
        else:
            # An entry cut short by a kill or a full disk would otherwise fail for ever.
            shutil.rmtree(cache, ignore_errors=True)
            _make_private(cache)

    # Source locations slow tracing, and would put the user's paths into stored predictors.
    locations = jax.config.values["jax_traceback_in_locations_limit"]
    jax.config.update("jax_traceback_in_locations_limit", 0)
    logging.set_verbosity(logging.FATAL)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = heal_cache
            yield
    finally:
        logging.set_verbosity(verbosity)
        jax.config.update("jax_traceback_in_locations_limit", locations)


def _make_private(folder: pathlib.Path) -> bool:
    with contextlib.suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return os.access(folder, os.W_OK)
