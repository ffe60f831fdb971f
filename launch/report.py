"""Print a study's table, and write its page, figures and LaTeX table to DIR/report.

It trains nothing, needs none of the data or code, and works while the study is still running.
"""

import argparse
import sys


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("workdir", metavar="DIR", help="a workdir, such as runs/quickstart")
    add("--tune", action="append", default=[], metavar="KEY,KEY", help="choose these by validation")
    add("--tune_by", metavar="METRIC", help="tune, and pick the best, by this validation metric")
    add(
        "--baseline",
        action="extend",
        nargs="+",
        metavar="KEY=VALUE",
        help="what rows are compared with (default: the experiment's, or the first row)",
    )
    add("--metric", metavar="NAME", help="a column of results.csv (default: the method's own)")
    add("--all", action="store_true", help="the members of every command, not only the latest")
    add("--tensorboard", action="store_true", help="also write the curves for TensorBoard")


def main(args: argparse.Namespace) -> int:
    from research.report import publishing, terminal

    flags = {name: value for name, value in vars(args).items() if name not in ("main", "parser")}
    report = publishing.report_of(**flags)
    print(terminal.render(report.comparison), flush=True)
    print(f"open {report.path}", file=sys.stderr)
    return 0
