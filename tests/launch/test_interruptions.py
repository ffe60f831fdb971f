"""Real processes are killed, starved of disk and run twice at once."""

import os
import pathlib
import resource
import shutil
import signal
import subprocess
import sys
import time

import pytest

pytestmark = pytest.mark.slow

# Two waves of 22 steps, in epochs of 11, with all that has state or randomness switched on.
WORDS = [
    *("run", "mlp", "model.hidden=[16]", "model.norm=batch", "model.dropout=0.2"),
    *("train.epochs=2", "train.patience=5", "--seeds", "6", "--width", "4", "--workdir", "w"),
    "--no_report",
]


def tables(folder):
    return {name: (folder / f"w/{name}.csv").read_text() for name in ("results", "curves")}


def interrupted(name, moment, *flags):
    script = pathlib.Path(__file__).with_name("interrupt.py")
    command = [sys.executable, script, name, moment, *WORDS, *flags]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)


@pytest.fixture(scope="module")
def unbroken(ablax, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    done = ablax(*WORDS, cwd=folder)
    assert done.returncode == 0
    own_lines = ("digits: ", "on 2 CPU cores", "6 members in 1 setting", "results are in")
    assert all(
        line.startswith(own_lines) or "members done" in line for line in done.stderr.splitlines()
    )
    return tables(folder)


@pytest.mark.parametrize("name", ["SIGKILL", "SIGTERM", "SIGINT"])
@pytest.mark.parametrize("moment", ["step:15", r"rename:running/.*/13\.partial"])
def test_a_signal_in_mid_epoch_or_mid_save_changes_nothing(ablax, tmp_path, unbroken, name, moment):
    saves_often = name == "SIGKILL" or moment.startswith("rename")
    process = interrupted(name, moment, *["--checkpoint_every", "0"] * saves_often)
    errors = process.communicate()[1]
    assert process.returncode == (-signal.SIGKILL if name == "SIGKILL" else 75)
    assert "Traceback" not in errors
    again = ablax(*WORDS)
    assert "4 of them from a checkpoint" in again.stderr
    assert tables(tmp_path) == unbroken


def test_kills_while_committing_change_nothing(ablax, tmp_path, unbroken):
    for moment in ("weights/", "records/", r"results\.csv"):
        process = interrupted("SIGKILL", f"rename:{moment}")
        process.communicate()
        assert process.returncode == -signal.SIGKILL
    assert "all already done" in ablax(*WORDS).stderr
    assert tables(tmp_path) == unbroken
    assert not list(tmp_path.rglob("*.partial*"))


def test_a_second_run_is_refused_and_a_dead_one_blocks_nothing(command, tmp_path, unbroken):
    first = interrupted("SIGSTOP", "step:5")
    try:
        assert os.WIFSTOPPED(os.waitpid(first.pid, os.WUNTRACED)[1])
        status, _, errors = command(*WORDS)
        assert status == 2 and "another run is using w" in errors
    finally:
        first.kill()
        first.communicate()
    assert command(*WORDS)[0] == 0
    assert tables(tmp_path) == unbroken


@pytest.fixture(params=["full disk", "file size limit"])
def starved(request, tmp_path):
    """Gives a function that takes the room away, and returns how to run a process without it."""
    if request.param == "file size limit":
        limit = (resource.RLIMIT_FSIZE, (8000, 8000))
        yield lambda: {"preexec_fn": lambda: resource.setrlimit(*limit)}
        return
    (disk := tmp_path / "w").mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", disk]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("cannot mount a small file system")

    def fill():
        (disk / "filler").write_bytes(bytes(shutil.disk_usage(disk).free - 16384))
        return {}

    yield fill
    subprocess.run(["umount", disk], check=True)


@pytest.mark.filterwarnings("ignore:os.fork")
def test_a_full_disk_loses_nothing_finished(ablax, command, tmp_path, unbroken, starved):
    assert command(*WORDS, "--seeds", "4")[0] == 0
    before = tables(tmp_path)
    done = ablax(*WORDS, **starved())
    assert done.returncode == 1
    assert len(done.stderr.splitlines()) == 5 and "cannot write" in done.stderr
    assert tables(tmp_path) == before
    (tmp_path / "w/filler").unlink(missing_ok=True)
    assert "4 already done" in command(*WORDS)[2]
    assert tables(tmp_path) == unbroken


def started(*words):
    command = [sys.executable, "-m", "research.launch.main", *words]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


@pytest.mark.parametrize("module", ["jax", "flax", "pandas"])
def test_a_ctrl_c_during_an_import_that_would_swallow_it_stops_the_run(module):
    script = f"""
import os, signal, sys, time
def swallowing(event, arguments):
    if event == "import" and arguments[0] == {module!r}:
        try:
            os.kill(os.getpid(), signal.SIGINT)
            time.sleep(0.1)
        except KeyboardInterrupt:
            pass
sys.addaudithook(swallowing)
from research.launch import main
main.main()
"""
    done = subprocess.run([sys.executable, "-c", script, *WORDS], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (75, "stopped by SIGINT\n")


ENDLESS = """
import dataclasses, jax
from research import Experiment, Supervised

@dataclasses.dataclass(frozen=True)
class Endless(Supervised):
    def step(self, state, key, batch):
        jax.debug.callback(lambda: open("stepping", "w").close())
        spin = jax.lax.while_loop(lambda x: x < 2, jax.numpy.sin, batch.x.max() / 100)
        return state, {"loss": spin}

experiment = Experiment(Endless())
"""


def test_a_signal_ends_a_step_that_never_would(tmp_path):
    (tmp_path / "endless.py").write_text(ENDLESS)
    process = started("run", "endless.py", "--no_report")
    try:
        while process.poll() is None and not (tmp_path / "stepping").exists():
            time.sleep(0.1)
        process.terminate()
        assert "stopped by SIGTERM" in process.communicate(timeout=60)[0]
        assert process.returncode == 75
    finally:
        process.kill()


def test_training_finishes_after_its_reader_has_left(tmp_path, unbroken):
    process = started(*WORDS)
    process.stdout.readline()
    process.stdout.close()
    assert process.wait() == 0 and tables(tmp_path) == unbroken
