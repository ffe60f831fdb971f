"""Running, resuming, `report` and `predict`: from the shell, and as a call of the Python API.

The API's time leaves out the imports, and its runs write no report. Except in the first run, the
compilation cache is warm.
"""

import functools
import os
import shutil
import signal
from typing import Any

import cases
import commands
import harness
import scores
from harness import Row, Side, Timing, best_of, sized

HAS_SMOKE = True

STUDY = sized(["quickstart"], ["mlp", "model.hidden=8", "train.epochs=4", "optimizer.lr=0.1,0.01"])
NETWORK = {"experiment": "mlp", **cases.mnist(10_000), "train.epochs": 1}


def ablax(line: str) -> Timing:
    return commands.command(*line.split())


def instant(line: str) -> Timing:
    return Timing(best_of(3, lambda: ablax(line)))


def run() -> Timing:
    timing, rows = commands.study(STUDY, with_api=True)
    return timing._replace(result=f"{len(rows)} members")


def resume(state: str) -> Timing:
    timing = commands.command("run", *STUDY, "--workdir", _copy(state, "w"))
    api = commands.api("run", *STUDY, workdir=_copy(state, "api"), report=False, quiet=True)
    return timing._replace(variants={"API": api}, result=f"{len(commands.results('w'))} members")


def report() -> Timing:
    timing = commands.command("report", _copy("finished", "w"))
    return timing._replace(variants={"API": commands.api("report_of", _copy("finished", "api"))})


def predict(rows: int) -> Timing:
    workdir, source = _copy("network", "w"), str(harness.shared() / f"queries-{rows}.npz")
    commands.command("predict", workdir, "--input", source, "--output", "first.csv")
    timing = commands.command("predict", workdir, "--input", source, "--output", "out.csv")
    api = commands.api("predict", workdir, source, "api.csv", quiet=True)
    return timing._replace(
        variants={"API": api}, result=_error(source), flops=2 * rows * (784 + 10) * 256
    )


def numpy_script(rows: int) -> Timing:
    """The same weights, applied by hand: no framework starts faster."""
    import numpy as np
    import pyarrow.csv

    source = str(harness.shared() / f"queries-{rows}.npz")

    def column(values: np.ndarray) -> Any:
        """`pyarrow.array` would spend longer importing pandas than all the rest takes."""
        kind, memory = pyarrow.from_numpy_dtype(values.dtype), pyarrow.py_buffer(values.copy())
        return pyarrow.Array.from_buffers(kind, len(values), [None, memory])

    def work() -> None:
        (w1, b1, w2, b2), x = (
            np.load(harness.shared() / "weights.npz").values(),
            np.load(source)["x"],
        )
        tiles = np.array_split(x.reshape(len(x), -1), len(x) // 4096 + 1)
        logits = np.concatenate([np.maximum(t / np.float32(255) @ w1 + b1, 0) @ w2 for t in tiles])
        odds = np.exp(logits + b2 - logits.max(axis=1, keepdims=True))
        columns = map(column, [odds.argmax(axis=1), *(odds / odds.sum(axis=1, keepdims=True)).T])
        table = pyarrow.Table.from_arrays(list(columns), ["prediction", *"0123456789"])
        pyarrow.csv.write_csv(table, "out.csv")

    api, whole = best_of(1, work), harness.since_start()
    return Timing(whole, _error(source), {"API": api})


def _error(source: str) -> str:
    import numpy as np

    said = np.loadtxt("out.csv", delimiter=",", skiprows=1, usecols=0)
    return scores.summary([{"test_error": np.mean(said != np.load(source)["y"])}], ["test_error"])


def _copy(state: str, workdir: str) -> str:
    """Of a workdir that `prepare` left. Later commands get the cache that it filled."""
    os.environ["XDG_CACHE_HOME"] = str(harness.shared() / "cache")
    return str(shutil.copytree(harness.shared() / state, workdir))


def prepare(sizes: list[int]) -> Timing:
    """Leaves the study finished and stopped half way, a trained network, and rows to predict."""
    os.chdir(harness.shared())
    os.environ["XDG_CACHE_HOME"] = os.path.abspath("cache")
    import numpy as np

    import research
    from research.data import sources
    from research.process.progress import Progress

    research.run(*STUDY, workdir="finished", quiet=True)
    research.run(*cases.words(NETWORK), workdir="network", report=False, quiet=True)
    layers = research.load("network")[0].weights["variables"]["params"]
    np.savez("weights.npz", *(layers[f"Dense_{i}"][a] for i in (0, 1) for a in ("kernel", "bias")))
    test = sources.load("mnist").test
    for rows in sizes:
        picked = np.arange(rows) % len(test.y)
        np.savez(f"queries-{rows}.npz", x=test.x[picked], y=test.y[picked])

    def stop(_: Any, start: float, end: float, finished: int, within: float) -> None:
        if start + (end - start) * within >= 0.5:
            Progress.update = lambda *_: None
            signal.raise_signal(signal.SIGTERM)

    Progress.update = stop
    try:
        research.run(*STUDY, workdir="half", quiet=True)
    except KeyboardInterrupt:
        return Timing(0)
    raise RuntimeError("the study was not stopped half way")


@functools.cache
def _prepared() -> dict[str, Any]:
    return harness.measure(Side("setup", prepare, (SIZES,)), 300)


def _require() -> None:
    if "failed" in _prepared():
        raise RuntimeError(_prepared()["failed"])


def tiny(members: int) -> Timing:
    rates = f"optimizer.lr=log(1e-4,1,{members // 10})"
    return commands.command(
        "run", "mlp", "model.hidden=8", "train.epochs=5", rates, "--seeds", "10"
    )


SIZES = [100, sized(200_000, 500)]
ROWS = [
    Row("`--help`", Side("Ablax", instant, ("--help",))),
    Row("`list`", Side("Ablax", instant, ("list",))),
    Row("`run quickstart`", Side("Ablax", run)),
    Row("resume it, finished", Side("Ablax", resume, ("finished",), _require)),
    Row("resume it, stopped half way", Side("Ablax", resume, ("half",), _require)),
    Row("`report` on it", Side("Ablax", report, (), _require)),
    *(
        Row(
            f"`predict` {rows:,} digits by an MLP 784-256-10",
            Side("Ablax", predict, (rows,), _require),
            (Side("NumPy script", numpy_script, (rows,), _require),),
        )
        for rows in SIZES
    ),
    Row("`run` 1,000 MLPs 64-8-10 for 5 epochs", Side("Ablax", tiny, (sized(1000, 20),))),
]
