"""The report: `ablax report` from the shell, start-up included, and what a run pays for its own."""

import os
import time

from bench_commands import ablax
from harness import Row, Side, Timing, best_of


def report(run: str) -> Timing:
    ablax(f"run {run} --workdir w")
    seconds = best_of(3, lambda: ablax("report w"))
    return Timing(seconds, f"a page of {os.path.getsize('w/report/index.html') / 1e6:.2f} MB")


def within_a_run(experiment: str) -> Timing:
    """CPU time to draw and write it. Matplotlib was imported while the programs compiled."""
    from unittest import mock

    import research

    run = research.run  # first, since this claims the cores
    from research.report import publishing

    conclude, times = publishing.conclude, []

    def timed(*arguments: object) -> None:
        start = time.process_time()
        conclude(*arguments)
        times.append(time.process_time() - start)

    with mock.patch.object(publishing, "conclude", timed):
        run(experiment, workdir="w", quiet=True)
    return Timing(times[0], "of CPU time")


TINY = "mlp model.hidden=8 train.epochs=5"
ROWS = [
    Row("ablax report, quickstart", Side("Ablax", report, ("quickstart",))),
    Row(
        "ablax report, 10,000 members",
        Side("1,000 settings", report, (f"{TINY} optimizer.lr=log(1e-4,1,1000) --seeds 10",)),
        (
            Side(
                "10,000 settings",
                report,
                (f"{TINY} optimizer.lr=log(1e-4,1,100) weight_decay=log(1e-6,1,100)",),
            ),
        ),
    ),
    Row("the report at the end of quickstart", Side("Ablax", within_a_run, ("quickstart",))),
]
