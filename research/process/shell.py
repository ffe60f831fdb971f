"""What a command that trains must do about its shell: hear signals always, and outlive readers.

This imports no heavy library, so that it can act before those are loaded.
"""

import io
import os
import signal
import socket
import sys
import threading
import time
from typing import Any, NoReturn

STOPPED = 75  # the exit status that asks a scheduler to run the command again
# How long a signal waits for a running step. The step is then given up, as a kill would give it up.
PATIENCE_SECONDS = 1.5
# Whoever takes over the signals sets this on getting one, and is then left to end the process.
signal_is_handled = threading.Event()


def stop_on_signals(watch: bool) -> None:
    """Exits at SIGTERM or Ctrl-C, since an import could swallow an exception.

    Python runs no handler during a long call into C. With `watch`, a thread then exits for it.
    """
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _exit)
    if watch:
        ends = socket.socketpair()
        ends[1].setblocking(False)
        signal.set_wakeup_fd(ends[1].fileno(), warn_on_full_buffer=False)
        threading.Thread(target=_watch, args=ends, daemon=True).start()


def outlive_readers() -> None:
    """After `| head`, neither a progress line nor a `print` in a user's code may end a run."""
    for name in ("stdout", "stderr"):
        old = getattr(sys, name)
        pipe = io.BufferedWriter(_Pipe(old.fileno(), "w", closefd=False))
        setattr(sys, name, io.TextIOWrapper(pipe, old.encoding, old.errors, line_buffering=True))


class _Pipe(io.FileIO):
    def write(self, content: Any) -> int:
        try:
            return super().write(content)
        except BrokenPipeError:
            return len(content)


def _watch(reader: socket.socket, _writer: socket.socket) -> None:
    """Python writes each signal's number to the other end, which this keeps open."""
    while (number := reader.recv(1)[0]) not in (signal.SIGINT, signal.SIGTERM):
        pass
    time.sleep(PATIENCE_SECONDS)
    if not signal_is_handled.is_set():
        _exit(number)


def _exit(number: int, _: object = None) -> NoReturn:
    try:
        os.write(2, f"stopped by {signal.Signals(number).name}\n".encode())
    finally:
        os._exit(STOPPED)
