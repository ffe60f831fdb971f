"""Runs the GPU tests and then the GPU benchmarks, in under 8 minutes.

It installs and downloads nothing: MNIST must be in $ABLAX_DATA_DIR. Results are written as they
come. Whatever is running when its time ends is stopped, and shown so. Sides compile side by side,
and are timed one at a time. `--committee` runs that study alone, which takes minutes of its own.
"""

import argparse
import configparser
import os
import pathlib
import subprocess
import sys
import tempfile
import time

import harness

ROOT = harness.HERE.parent
# In seconds. The total leaves room for stopping the last side and writing the tables.
TOTAL, TESTS = 460, 150
# Each side that waits for its turn holds a few GB of the GPU.
JOBS = min(os.cpu_count() or 1, 12)


def link(folder: pathlib.Path) -> None:
    """Lays this checkout out as an install would, with experiments/ and launch/ in the package."""
    (package := folder / "research").mkdir()
    for path in [*(ROOT / "research").iterdir(), ROOT / "experiments", ROOT / "launch"]:
        (package / path.name).symlink_to(path)
    (setup := configparser.ConfigParser()).read(ROOT / "setup.cfg")
    version = setup["metadata"]["version"]
    (about := folder / f"ablax-{version}.dist-info").mkdir()
    (about / "METADATA").write_text(f"Metadata-Version: 2.1\nName: ablax\nVersion: {version}\n")


def test(folder: str, log: pathlib.Path) -> bool:
    # Without the other tests' conftest.py, these need no test library but pytest.
    flags = ["-v", "--tb=short", "--confcutdir", str(ROOT / "tests/gpu"), str(ROOT / "tests/gpu")]
    with log.open("a") as file:
        file.truncate(0)
        command = [sys.executable, "-m", "pytest", *flags]
        status = harness.within(TESTS, command, cwd=folder, stdout=file, stderr=file)
        file.write(f"\nstopped after {TESTS} s\n" * (status is None))
    print(log.read_text(), flush=True)
    return status == 0


def benchmark(folder: str, args: argparse.Namespace, seconds: float) -> bool:
    stem = args.out.resolve() / ("gpu-smoke" if args.smoke else "cuda")
    flags = [f"--deadline={seconds}", f"--limit={seconds}", f"--results={stem}.jsonl"]
    rows = "committee" if args.committee else f"^(?!.*committee).*({args.rows})"
    run = [sys.executable, str(harness.HERE / "run.py"), "gpu", rows, f"--jobs={JOBS}", *flags]
    with stem.with_suffix(".md").open("w") as tables:
        done = subprocess.run(run + ["--smoke"] * args.smoke, cwd=folder, stdout=tables)
    print(stem.with_suffix(".md").read_text())
    return done.returncode == 0


def main() -> int:
    start, parser = time.monotonic(), argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=pathlib.Path, default=harness.KEPT, help="for the results")
    parser.add_argument("--rows", default="", help="only rows whose names match, and no tests")
    parser.add_argument("--committee", action="store_true", help="only that study, and no tests")
    parser.add_argument("--smoke", action="store_true", help="tiny sizes, on the CPU")
    args = parser.parse_args()
    data = pathlib.Path(os.environ.get("ABLAX_DATA_DIR", "")).expanduser().resolve()
    if len(list(data.glob("mnist/*ubyte*"))) < 4:
        parser.error("set ABLAX_DATA_DIR to the folder that holds mnist/; this downloads nothing")
    probe = [sys.executable, "-c", "import jax; jax.devices('cuda')"]
    if not args.smoke and subprocess.run(probe, capture_output=True, timeout=60).returncode:
        parser.error("JAX finds no GPU here; install it with the extra `cuda`")
    args.out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        link(pathlib.Path(folder))
        others = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
        os.environ["PYTHONPATH"] = os.pathsep.join([folder, *map(os.path.abspath, others)])
        os.environ |= {"ABLAX_DATA_DIR": str(data), "PYTHONUNBUFFERED": "1"}
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
        tested = bool(args.rows or args.committee) or test(folder, args.out / "gpu-tests.txt")
        timed = benchmark(folder, args, TOTAL - (time.monotonic() - start))
    print(f"results are in {args.out}")
    return int(not (tested and timed))


if __name__ == "__main__":
    sys.exit(main())
