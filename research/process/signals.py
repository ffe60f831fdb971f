"""Turns SIGTERM and Ctrl-C into `Stopped`: at once, or while training at the next safe point."""

import _thread
import contextlib
import signal
import sys
import threading
from collections.abc import Iterator
from typing import Any, Self

from research.errors import Stopped
from research.process import hosts, shell


class Abandoned(Stopped):
    """The signal could not wait for a safe point, so the last checkpoint stands."""


class Signals:
    """Handles both signals inside its `with` block. A second Ctrl-C interrupts anything.

    Several hosts stop only at safe points, since none may leave without the others.
    """

    def __init__(self) -> None:
        self._received: int | None = None
        self._timer = threading.Timer(0, lambda: None)
        self._is_deferring = self._is_reminder = False
        self._polls = 0
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGINT):
                self._previous[number] = signal.signal(number, self._receive)
        return self

    def __exit__(self, *_: object) -> None:
        self._timer.cancel()
        for number, handler in self._previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    @contextlib.contextmanager
    def deferred(self) -> Iterator[None]:
        """Around work that has progress to save, and that calls `check` where it could."""
        self._is_deferring = True
        try:
            yield
        finally:
            self._is_deferring = False
        self.check()

    def check(self) -> None:
        """Every process must call it, and a signal to any one stops them all."""
        if received := max(hosts.gather(self._received or 0)):
            self._timer.cancel()
            raise Stopped(f"stopped by {signal.Signals(received).name}")

    def poll(self) -> None:
        """`check`, for between very short pieces of work. Hosts ask each other only at times."""
        self._polls += 1
        if hosts.count() == 1 or self._polls % 32 == 0:
            self.check()

    def _receive(self, number: int, _: object) -> None:
        message, is_alone = f"stopped by {signal.Signals(number).name}", hosts.count() == 1
        if self._received is None:
            self._received = number
            shell.signal_is_handled.set()
            if is_alone:
                # It comes again, in case a step outlasts it or a library swallows the exception.
                self._timer = threading.Timer(shell.PATIENCE_SECONDS, self._remind)
                self._timer.start()
            if is_alone and not self._is_deferring:
                raise Stopped(message)
            return
        is_reminder, self._is_reminder = self._is_reminder, False
        if number == self._received == signal.SIGINT and not is_reminder:
            raise Abandoned(message)
        if is_reminder and not isinstance(sys.exception(), Stopped):
            raise Abandoned(message)

    def _remind(self) -> None:
        self._is_reminder = True
        _thread.interrupt_main(signal.Signals(self._received or 0))
