"""Members over two processes, and what checkpoints and logging cost. It needs Linux."""

import collections
import concurrent.futures
import os
import time
from typing import Any

import cases
import commands
import scores
from harness import Row, Side, Timing, best_of, sized

HAS_SMOKE = True

SEEDS = sized(8, 2)
# Fifteen times the default rate, so that each of the short waves has one.
CHECKPOINT_EVERY = sized(2, 0)


def _study(epochs: int) -> list[str]:
    return cases.words({"experiment": "mlp", **cases.mnist(), "train.epochs": sized(epochs, 2)})


def on_cores(count: int) -> Timing:
    """A process on each of that many cores."""
    cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[:count]))
    launcher = ["launch", "local", "--processes", str(count), "--"] * (count > 1)
    flags = ["--seeds", str(SEEDS), "--workdir", "w", "--no_report"]
    timing = commands.command(
        *launcher, "run", *_study(20), *flags, before=["taskset", "-c", cores]
    )
    return timing._replace(result=scores.best_setting(commands.results("w"), []))


def apart() -> Timing:
    """Two commands with half the seeds each, which never wait for each other: the limit."""

    def half(core: int) -> Timing:
        flags = ["--seeds", str(SEEDS // 2), "--workdir", f"w{core}", "--no_report"]
        return commands.command("run", *_study(20), *flags, before=["taskset", "-c", str(core)])

    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        return max(pool.map(half, sorted(os.sched_getaffinity(0))[:2]), key=lambda t: t.seconds)


def overheads() -> Timing:
    """Times the engine's own methods in a run. Logging is a review without its validation.

    Files are written in the background, so only the time that training waits counts.
    """
    from research import run
    from research.engine.loaded import LoadedGroup
    from research.engine.loop import Loop
    from research.engine.training import Trainer

    spent: dict[str, list[float]] = collections.defaultdict(list)
    inside: list[str] = []

    def watch(owner: type, method: str, name: str) -> None:
        original = getattr(owner, method)

        def watched(*arguments: Any, **named: Any) -> Any:
            inside.append(name)
            start = time.perf_counter()
            try:
                return original(*arguments, **named)
            finally:
                spent["/".join(inside)].append(time.perf_counter() - start)
                inside.pop()

        setattr(owner, method, watched)

    watch(Loop, "save", "checkpoint")
    watch(Trainer, "_commit", "commit")
    watch(Loop, "_review_if_due", "review")
    watch(LoadedGroup, "score", "evaluation")
    options = {"seeds": SEEDS, "checkpoint_every": CHECKPOINT_EVERY, "report": False}
    seconds = best_of(1, lambda: run(*_study(12), quiet=True, **options))
    share = collections.defaultdict(float, {k: sum(times) / seconds for k, times in spent.items()})
    said = {
        f"{len(spent['checkpoint'])} checkpoints": share["checkpoint"],
        "storing the members": share["commit"],
        "logging": share["review"] - share["review/evaluation"],
        "validation": share["review/evaluation"],
    }
    return Timing(seconds, ", ".join(f"{name} {part:.1%}" for name, part in said.items()))


ROWS = [
    Row(
        "8 MLPs on MNIST for 20 epochs over 2 processes, a core each",
        Side("Ablax", on_cores, (2,)),
        (Side("one process on one core", on_cores, (1,)),),
    ),
    Row(
        "the same as two separate commands",
        Side("Ablax", apart),
        (Side("one process on one core", on_cores, (1,)),),
    ),
    Row("the same for 12 epochs in one process, checkpoints every 2 s", Side("Ablax", overheads)),
]
