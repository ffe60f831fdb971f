"""What a run says while it works, on standard error: a bar on a terminal, else plain lines."""

import contextlib
import sys
import time
from typing import Any, Self

import tqdm

from research.process import hosts

_LINE_SECONDS = 10


class Progress:
    def __init__(self, quiet: bool = False):
        self._quiet = quiet or not hosts.is_leader()
        self._bar: Any = None

    def say(self, line: str) -> None:
        if not self._quiet:
            self.warn(line)

    def warn(self, line: str) -> None:
        """Said even when quiet."""
        # Nobody may be reading any more, as after `| head`. The training goes on.
        with contextlib.suppress(BrokenPipeError):
            if hosts.is_leader():
                tqdm.tqdm.write(line, file=sys.stderr)

    def training(self, members: int) -> Self:
        self._members, self._said_at = members, time.monotonic()
        self._origin: tuple[float, float] | None = None
        if sys.stderr.isatty() and not self._quiet:
            layout = "{percentage:3.0f}%|{bar}| {desc}"
            self._bar = tqdm.tqdm(
                total=1,
                desc="compiling",
                bar_format=layout,
                leave=False,
                dynamic_ncols=True,
                miniters=0,
            )
        return self

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None

    def update(self, start: float, end: float, finished: int, within: float) -> None:
        """A wave that spans these shares of the work is `within` done, after `finished` members."""
        now, share = time.monotonic(), start + (end - start) * within
        # The clock starts at the first report, past compiling and any resumed steps.
        began, first = self._origin = self._origin or (now, share)
        text = f"{finished:,} of {self._members:,} members done"
        if share > first + 0.005 and now - began > 0.5:
            left = (now - began) * (1 - share) / (share - first)
            text += f", {tqdm.tqdm.format_interval(left)} left"
        if self._bar is not None:
            self._bar.set_description_str(text, refresh=False)
            self._bar.update(min(share, 1) - self._bar.n)
        elif now - self._said_at >= _LINE_SECONDS:
            self._said_at = now
            self.say(f"{share:4.0%}  {text}")
