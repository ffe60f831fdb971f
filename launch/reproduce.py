"""Run studies, and judge their claims: held, missed or not run.

With no STUDY, it runs every shipped one that this machine can. It resumes like any run.
Exit status: 0 no claim missed, 1 a claim missed, 2 bad input, 75 stopped by a signal.
"""

import argparse
import itertools
import textwrap
from typing import Any

_WIDTHS = {"study": 17, "claim": 54, "published": 12, "measured": 30, "outcome": 7}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("overrides", metavar="STUDY", nargs="*", default=[], help="a shipped name, or a .py file")
    add("--workdir", metavar="DIR", default="runs", help="each study goes in DIR/STUDY")
    add("--quick", action="store_true", help="run each on embedded data, and judge no claim")


def main(args: argparse.Namespace) -> int:
    from research import reproduce
    from research.reproduction import BadStudies

    try:
        table = reproduce(*args.overrides, workdir=args.workdir, quick=args.quick)
    except BadStudies as bad:
        _print(bad.table)
        raise
    _print(table)
    return int((table["outcome"] == "missed").any())


def _print(table: Any) -> None:
    from research.process import hosts

    counts = table["outcome"].value_counts()
    if hosts.is_leader() and len(table):
        print(
            _line({name: name for name in _WIDTHS}), *map(_line, table.to_dict("records")), sep="\n"
        )
        print(f"\n{', '.join(f'{counts.get(o, 0)} {o}' for o in ('held', 'missed', 'not run'))}")


def _line(row: dict[str, Any]) -> str:
    """A row, whose long cells go on over further lines."""
    cells = [textwrap.wrap(row[name], width) for name, width in _WIDTHS.items()]
    lines = itertools.zip_longest(*cells, fillvalue="")
    return "\n".join("  ".join(map(str.ljust, line, _WIDTHS.values())).rstrip() for line in lines)
