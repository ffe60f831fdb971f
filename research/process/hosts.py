"""Several processes that run one command: how they join, agree, and leave the writing to one.

Every process runs the same code on the same study. With one process, all of this does nothing.
"""

import contextlib
import functools
import ipaddress
import json
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any, NoReturn, ParamSpec

import jax
import numpy as np
from jax.experimental import multihost_utils

from research.errors import InputError, Missing, Stopped, StorageError, describe

P = ParamSpec("P")

_HEARTBEAT_SECONDS = 60
_SHARED = (Missing, InputError, StorageError, Stopped, RuntimeError)
_is_alone = False  # the leader is doing something that the others wait for


def join() -> None:
    """Joins the cluster that the launcher's variables describe, before JAX starts."""
    address = os.environ.get("ABLAX_COORDINATOR")
    if not address or jax.distributed.is_initialized():
        return
    # Its handler would replace ours, and it stops no process by itself.
    jax.config.update("jax_enable_preemption_service", False)
    options = {} if address == "auto" else _described(address)
    jax.distributed.initialize(heartbeat_timeout_seconds=_HEARTBEAT_SECONDS, **options)
    if len({len(jax.local_devices(index)) for index in range(count())}) > 1:
        raise InputError("the processes have different numbers of devices; give each the same")
    gather(None)  # connects the hosts now, while they are in step


def count() -> int:
    return jax.process_count() if jax.distributed.is_initialized() else 1


def is_leader() -> bool:
    return count() == 1 or jax.process_index() == 0


def gather(value: Any) -> list[Any]:
    """Each process's `value`, which JSON can hold. All must call it, and all get the same list."""
    if count() == 1 or _is_alone:
        return [value]
    encoded, size = json.dumps(value).encode(), 252
    while True:
        message = len(encoded).to_bytes(4) + encoded[:size].ljust(size)
        messages = multihost_utils.process_allgather(np.frombuffer(message, np.uint8))
        longest = max(int.from_bytes(row[:4].tobytes()) for row in messages)
        if longest <= size:
            return [json.loads(row[4:].tobytes()) for row in messages]
        size = 2 ** longest.bit_length()


@contextlib.contextmanager
def agreed() -> Iterator[None]:
    """Around work with no exchange in it: if it fails in any process, it fails in all."""
    try:
        yield
    except Exception as error:
        kind = next((i for i, kind in enumerate(_SHARED) if isinstance(error, kind)), -1)
        gather([kind, describe(error) if kind < 0 else str(error)])
        raise
    for index, failure in enumerate(gather(None)):
        if failure:
            raise _SHARED[failure[0]](f"{failure[1]} (in process {index})")


def leading(function: Callable[P, None]) -> Callable[P, None]:
    """For what changes the workdir: the first process does it, and the others wait for it."""

    @functools.wraps(function)
    def wrapped(*args: P.args, **kwargs: P.kwargs) -> None:
        global _is_alone
        if count() == 1 or _is_alone:
            return function(*args, **kwargs)
        with agreed():
            _is_alone = True
            try:
                return function(*args, **kwargs) if is_leader() else None
            finally:
                _is_alone = False

    return wrapped


def require_same(value: Any, problem: str) -> None:
    if any(other != value for other in gather(value)):
        raise InputError(problem)


def abandon(error: Exception, keep_traceback: Callable[[Exception], str]) -> NoReturn:
    """The others are inside an exchange and cannot be told. Ending this process ends theirs."""
    print(f"error in process {jax.process_index()}: {describe(error)}", file=sys.stderr, flush=True)
    with contextlib.suppress(StorageError):
        print(f"the traceback is in {keep_traceback(error)}", file=sys.stderr, flush=True)
    os._exit(1)


def _described(address: str) -> dict[str, Any]:
    try:
        total, index = (int(os.environ[f"ABLAX_{name}"]) for name in ("PROCESSES", "PROCESS_ID"))
        own = [int(n) for n in os.environ.get("ABLAX_LOCAL_DEVICES", "").split(",") if n]
    except (KeyError, ValueError):
        raise InputError(
            "ABLAX_COORDINATOR needs whole numbers in ABLAX_PROCESSES and ABLAX_PROCESS_ID"
        ) from None
    return {
        "coordinator_address": address,
        "num_processes": total,
        "process_id": index,
        "local_device_ids": own or None,
        "coordinator_bind_address": address if _is_loopback(address) else None,
        "cluster_detection_method": "deactivate",
    }


def _is_loopback(address: str) -> bool:
    host = address.rpartition(":")[0].strip("[]")
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"
