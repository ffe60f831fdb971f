"""The promises on a real GPU. Every run is a process of its own, and they start side by side.

GPU_TESTS_PLATFORM=cpu lets a CPU stand in, which checks only the tests themselves.
"""

import concurrent.futures
import os
import pathlib
import signal
import subprocess
import sys
import tempfile

import numpy as np
import pandas as pd
import pytest

ROOT = pathlib.Path(__file__).resolve().parents[2]
GPU = os.environ.get("GPU_TESTS_PLATFORM", "cuda,cpu")
ABLAX = ["-m", "research.launch.main"]
BASELINES = sorted(file.stem for file in ROOT.glob("experiments/baselines/[!_]*.py"))
NETWORKS = {
    "mlp": ["mlp", "model.norm=batch", "model.dropout=0.2"],
    "lenet": ["lenet", "data.image_size=28"],
}


def python(platform, folder, *words, status=0, **settings):
    """With an empty compilation cache, which would otherwise hide XLA choosing other kernels."""
    folder.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as cache:
        settings |= {"JAX_PLATFORMS": platform, "JAX_COMPILATION_CACHE_DIR": cache}
        environment = os.environ | settings | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
        command = [sys.executable, *map(str, words)]
        done = subprocess.run(
            command, cwd=folder, env=environment, capture_output=True, text=True, timeout=300
        )
    assert done.returncode == status, done.stderr[-2000:]
    return done


def has_gpu():
    probe = [sys.executable, "-c", "import jax; jax.devices('cuda')"]
    has_driver = any(map(os.path.exists, ["/dev/nvidiactl", "/dev/dxg"]))
    return has_driver and not subprocess.run(probe, capture_output=True, timeout=120).returncode


pytestmark = pytest.mark.skipif(GPU != "cpu" and not has_gpu(), reason="needs an NVIDIA GPU")


def table(folder, name="results"):
    return pd.read_csv(folder / "w" / f"{name}.csv")


def train(folder, name, how):
    words = ["run", *NETWORKS[name], "train.epochs=3", "--seeds=4", "--workdir=w", "--no_report"]
    if how == "killed":
        script = [ROOT / "tests/launch/interrupt.py", "SIGKILL", "step:15"]
        python(GPU, folder, *script, *words, "--checkpoint_every=0", status=-signal.SIGKILL)
    said = python(GPU, folder, *ABLAX, *words).stderr
    assert ("from a checkpoint" in said) == (how == "killed")
    return folder


def quick(folder, name, how):
    """In true float32, since a GPU's default TF32 rounds a thousand times more."""
    words = ["run", name, "--quick", "--workdir=w", "--no_report"]
    platform = GPU if how == "gpu" else "cpu"
    python(platform, folder, *ABLAX, *words, JAX_DEFAULT_MATMUL_PRECISION="highest")
    return folder


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """`run(job, name, how)` gives that run's folder. On a GPU all are started at once."""
    root, started = tmp_path_factory.mktemp("runs"), {}
    pool = concurrent.futures.ThreadPoolExecutor(min(os.cpu_count() or 1, 16))

    def start(job, name, how):
        if (job, name, how) not in started:
            started[job, name, how] = pool.submit(job, root / f"{name}-{how}", name, how)
        return started[job, name, how]

    if GPU != "cpu":
        for job, names, ways in [
            (train, NETWORKS, ["killed", "first", "second"]),
            (quick, BASELINES, ["gpu", "cpu"]),
        ]:
            for name in names:
                for how in ways:
                    start(job, name, how)
    yield lambda *key: start(*key).result()
    pool.shutdown(cancel_futures=True)


@pytest.mark.parametrize("how", ["second", "killed"])
@pytest.mark.parametrize("name", NETWORKS)
def test_another_process_gives_the_same_weights_even_across_a_kill(run, name, how):
    first, other = (table(run(train, name, way)) for way in ("first", how))
    assert (first["status"] == "ok").all() and first["weights_sha256"].is_unique
    assert list(other["weights_sha256"]) == list(first["weights_sha256"])


@pytest.mark.parametrize("name", ["lenet", "svm"])
def test_a_workdir_trained_on_the_gpu_predicts_on_the_cpu(run, name, tmp_path):
    from research.data.sources import embedded

    digits, workdir = embedded.digits(), run(quick, name, "gpu") / "w"
    np.savez(tmp_path / "x.npz", x=digits.x)
    words = ["predict", workdir, "--input=x.npz", "--output=out.csv"]
    python("cpu", tmp_path, *ABLAX, *words)
    error = np.mean(pd.read_csv(tmp_path / "out.csv")["prediction"] != digits.y)
    # The rows are those of all three splits, so their error lies between the splits' own.
    errors = table(workdir.parent).iloc[0][["train_error", "val_error", "test_error"]]
    assert errors.min() - 0.002 <= error <= errors.max() + 0.002


@pytest.mark.parametrize("name", BASELINES)
def test_a_baseline_gives_the_cpus_results_to_rounding(run, name):
    folders = [run(quick, name, how) for how in ("gpu", "cpu")]
    gpu, cpu = map(table, folders)
    assert list(gpu["member"]) == list(cpu["member"])
    assert list(gpu["status"]) == list(cpu["status"]) == ["ok"] * len(cpu)
    metric = next(column for column in cpu if column.startswith("test_"))
    is_trained = "parameters" in cpu and "loss" in table(folders[1], "curves")
    # Training amplifies rounding, so only its first losses are close. One test row is 0.003.
    rtol, atol = (0.25, 0.05) if is_trained else (1e-3, 0.003 * metric.endswith("_error"))
    np.testing.assert_allclose(gpu[metric], cpu[metric], rtol, atol)
    if is_trained and name != "fine_tune":  # which starts from earlier training
        first = [table(folder, "curves").groupby("member")["loss"].first() for folder in folders]
        np.testing.assert_allclose(*first, rtol=5e-3)
