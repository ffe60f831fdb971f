"""Each launcher has `add_arguments(parser)` and `launch(args, command) -> exit status`.

`args.words` is the command to launch, and `command` is the same, parsed. None imports JAX.
"""

import argparse
import os
import shlex
import sys
from collections.abc import Iterable

from research.errors import InputError
from research.process.shell import STOPPED as STOPPED

# Without -P, a file in the current folder could shadow a library, which it cannot under `ablax`.
ABLAX = ["-P", "-m", "research.launch.main"]
CLUSTER_VARIABLES = [
    "ABLAX_COORDINATOR",
    "ABLAX_PROCESSES",
    "ABLAX_PROCESS_ID",
    "ABLAX_LOCAL_DEVICES",
]


def join(words: Iterable[str]) -> str:
    """The words as one printable line of bash. (sbatch refuses a script that holds a CR LF.)"""
    return " ".join(shlex.quote(w) if w.isprintable() else _escape(w) for w in words)


def _escape(word: str) -> str:
    plain = set(range(32, 127)) - set(b"'\\!")
    text = "".join(chr(byte) if byte in plain else f"\\x{byte:02x}" for byte in os.fsencode(word))
    return f"$'{text}'"


def count(text: str) -> int:
    """The type of a flag that counts something."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"needs a whole number from 1 up, not {text!r}")
    return int(text)


def share_gpus(gpus: int, processes: int, advice: str) -> int:
    """How many GPUs each of a machine's processes gets."""
    if gpus % processes:
        raise InputError(f"{processes} processes cannot share {gpus} GPUs equally; {advice}")
    return gpus // processes


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
