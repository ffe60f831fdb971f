"""Runs `ablax` and sends it a signal at an exact moment: interrupt.py SIGNAL MOMENT WORD...

MOMENT is `step:N`, or `rename:PATTERN` for just before a matching path is moved into place.
"""

import os
import re
import signal
import sys

from research.engine import loop
from research.launch import main

number, (kind, _, where) = signal.Signals[sys.argv.pop(1)], sys.argv.pop(1).partition(":")
sent = []


def send():
    if not sent:
        sent.append(True)
        os.kill(os.getpid(), number)


def chunk(self, *arguments, original=loop.Loop._take_chunk):
    following = original(self, *arguments)
    if kind == "step" and self.step == int(where):
        send()
    return following


def audit(event, arguments):
    if kind == "rename" and event == "os.rename" and re.search(where, str(arguments[0])):
        send()


loop._CHUNK_SECONDS = loop._SLOW_CHUNK_SECONDS = 0  # one step a chunk
loop.Loop._take_chunk = chunk
sys.addaudithook(audit)
main.main()
