"""The entry point: parses the command line, and turns errors into exit statuses.

Subcommands import JAX only when they run, so `--help` and `list` are instant.
"""

import argparse
import difflib
import gc
import os
import re
import signal
import sys
from typing import Any, NoReturn

from absl import app, flags, logging
from absl.flags import argparse_flags

from research.errors import InputError, Stopped, StorageError
from research.process import shell
from research.process.shell import STOPPED

from . import launch, predict, report, reproduce, run, show
from . import list as list_

FAILED, BAD_INPUT = 1, 2
COMMANDS = {
    "list": list_,
    "show": show,
    "run": run,
    "report": report,
    "predict": predict,
    "reproduce": reproduce,
    "launch": launch,
}


class Parser(argparse_flags.ArgumentParser):
    def __init__(self, **options: object):
        super().__init__(
            **options,
            inherited_absl_flags=None,
            allow_abbrev=False,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )

    def error(self, message: str) -> NoReturn:
        self.exit(BAD_INPUT, f"error: {message}; see `{self.prog} --help`\n")


def parse(argv: list[str]) -> argparse.Namespace:
    parser = Parser(prog="ablax", description="Does this choice matter? Try: ablax run quickstart")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, module in COMMANDS.items():
        about = module.__doc__ or ""
        command = commands.add_parser(name, help=about.partition("\n")[0], description=about)
        module.add_arguments(command)
        command.set_defaults(main=module.main, parser=command)
    # argparse stops collecting positionals at the first flag, so later overrides are left over.
    cut = argv.index("--") if argv[1:2] == ["launch"] and "--" in argv else len(argv)
    args, rest = parser.parse_known_args(argv[1:cut] or ["--help"])
    if args.main is launch.main:
        args.words, args.parse = argv[cut + 1 :], parse
    for word in rest:
        if word.startswith("-") or "overrides" not in args:
            name = word.lstrip("-")
            hint = f" (a key takes no dashes: {name})" if "." in name.partition("=")[0] else ""
            if near := difflib.get_close_matches(
                word, re.findall(r"--\w+", args.parser.format_usage()), 1, 0.8
            ):
                hint = f" (did you mean {near[0]}?)"
            args.parser.error(f"unknown argument {word}{hint}")
        args.overrides.append(word)
    flags.FLAGS.mark_as_parsed()
    return args


def execute(args: argparse.Namespace) -> int:
    logging.set_verbosity(logging.WARNING)
    try:
        return args.main(args)
    except InputError as error:
        return _say(f"error: {error}", BAD_INPUT)
    except StorageError as error:
        advice = "Nothing finished is lost: put that right, and run the same command again."
        return _say(f"error: {error}\n{advice}", FAILED)
    except Stopped as stop:
        return _say(f"{stop}; the same command goes on from the last checkpoint", STOPPED)
    except KeyboardInterrupt:
        return _say("stopped; the same command goes on from the last checkpoint", STOPPED)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return FAILED


def _say(message: str, status: int) -> int:
    hosts = sys.modules.get("research.process.hosts")  # which takes JAX to import
    if hosts is None or hosts.is_leader():
        print(message, file=sys.stderr)
    return status


def _report_unraisable(failure: Any) -> None:
    # When a save fails, each of TensorStore's writes still in flight complains of this.
    if str(failure.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(failure)


def _trains() -> bool:
    return sys.argv[1:2] in (["run"], ["reproduce"])


def main() -> None:
    sys.unraisablehook = _report_unraisable
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")  # XLA's own logging
    # OpenBLAS's idle threads would spin for 2²⁶ cycles after each call, on cores that XLA needs.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if os.environ.get("ABLAX_COORDINATOR"):
        # Gloo announces each connection on standard output, which is the table's.
        sys.stdout = open(os.dup(1), "w", encoding=sys.stdout.encoding, closefd=False)  # noqa: SIM115
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    if _trains():
        shell.outlive_readers()
        shell.stop_on_signals(watch=not os.environ.get("ABLAX_COORDINATOR"))
    # Importing and tracing make many objects that all live on. Scanning them at the default
    # rate, and again at exit, takes a fifth of a short command.
    gc.set_threshold(100_000, 20, 100)
    try:
        app.run(execute, flags_parser=parse)
    except SystemExit as ending:
        if ending.code == STOPPED and _trains() and not os.environ.get("ABLAX_COORDINATOR"):
            sys.stdout.flush()
            os._exit(STOPPED)  # Python would first wait for any compiler or step that is at work
        raise
    finally:
        gc.freeze()


def start() -> None:
    """`main`, in a process whose C allocator asks for huge pages. It can be told so only at start.

    XLA maps fresh memory for each call, and faulting that in page by page takes a tenth of a run.
    """
    if _trains() and sys.platform == "linux" and "GLIBC_TUNABLES" not in os.environ:
        tuned = os.environ | {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], tuned)
    main()


if __name__ == "__main__":
    start()
