"""Against standins/gcloud.py, whose workers really run what they are sent."""

import json
import os
import pathlib
import shutil
import signal
import subprocess
import sys
import zipfile

import pytest

from research.launch.launchers import join, tpu_bundle, tpu_job, tpu_slice

pytestmark = pytest.mark.slow

ROOT = pathlib.Path(__file__).parents[2]
TPU = ["tpu", "--project", "p", "--zone", "z"]
NEW = [*TPU, "--accelerator", "v6e-16"]
RUN = ["--", "run", "mlp", "--workdir", "gs://bucket/study"]


class Cloud:
    def __init__(self, stage):
        self.stage, self.slice = stage, stage.folder / "slice.json"

    def calls(self, verb=None):
        file = self.stage.folder / "calls"
        lines = file.read_text().split("\n")[:-1] if file.exists() else []
        return [call for call in map(json.loads, lines) if verb in (None, call[3])]

    def flag(self, name):
        return self.stage.folder / name

    def put(self, found):
        self.flag("next").write_text(json.dumps(found))
        self.flag("next").replace(self.slice)

    def set_state(self, **state):
        self.put(json.loads(self.slice.read_text()) | {"state": state})

    def cut_power(self):
        for engine in self.stage.engines():
            os.killpg(os.getpgid(engine.pid), signal.SIGKILL)

    def preempt(self):
        self.set_state(state="SUSPENDED", stateInitiator="SERVICE")
        self.cut_power()


@pytest.fixture
def cloud(stage, monkeypatch):
    monkeypatch.setattr(tpu_slice, "POLL_SECONDS", 0.05)
    monkeypatch.setattr(tpu_slice, "_DELETE_TRIES", 2)
    return Cloud(stage)


def write(files):
    for name, text in files.items():
        pathlib.Path(name).parent.mkdir(parents=True, exist_ok=True)
        pathlib.Path(name).write_text(text)


def test_a_slice_is_created_used_and_deleted_as_the_dry_run_says(stage, cloud, command):
    words = [*NEW, "--spot", "--pip", "einops>=0.8", "--env", "MY_NOTE=a 'b'", *RUN, *stage.AWKWARD]
    plan = command("launch", words[0], "--dry_run", *words[1:])[1]
    assert not cloud.calls() and not os.listdir()
    status, output, error = command("launch", *words)
    assert (status, output, error.count("training\n")) == (0, "the table\n", 1)
    assert not cloud.slice.exists() and "--spot" in cloud.calls("create")[0]
    for call in cloud.calls("list") + cloud.calls("create") + cloud.calls("delete"):
        assert join(["gcloud", *call]) in plan.splitlines()
    started = stage.notes("start")
    assert len({note["folder"] for note in started}) == len(started) == 2
    for note in started:
        assert note["words"][3:] == [*RUN[1:], *stage.AWKWARD]
        assert note["variables"]["ABLAX_COORDINATOR"] == "auto"
        assert note["variables"]["MY_NOTE"] == "a 'b'"
    assert {"jax[tpu]", "einops>=0.8"} < set(cloud.flag("installed-r").read_text().split())
    assert (ROOT / "constraints.txt").read_text() in cloud.flag("installed-c").read_text()


def test_the_job_outlasts_a_preemption_a_reboot_and_a_lost_network(stage, cloud):
    launcher = stage.launch(*NEW, "--spot", *RUN, "do=wait")
    stage.notes("start", 2)
    cloud.preempt()
    stage.notes("start", 4)
    assert (len(cloud.calls("delete")), len(cloud.calls("create"))) == (1, 2)
    cloud.cut_power()
    stage.notes("start", 6)
    cloud.flag("fail-all").touch()
    before = len(cloud.calls())
    stage.until(lambda: len(cloud.calls()) > before + 3)
    assert len(stage.engines()) == 2
    cloud.flag("go").touch()
    cloud.flag("fail-all").unlink()
    output, error = launcher.communicate(timeout=60)
    assert (launcher.returncode, output) == (0, "the table\n") and "preempted" in error
    assert len(stage.notes("start")) == 6 and len(cloud.calls("create")) == 2
    assert not cloud.slice.exists()


def test_a_new_launcher_follows_the_job_and_ctrl_c_saves_and_deletes(stage, cloud, command):
    first = stage.launch(*NEW, *RUN, "do=wait")
    stage.notes("start", 2)
    os.killpg(first.pid, signal.SIGKILL)
    status, _, error = command("launch", *NEW, *RUN, "other=1")
    assert status == 2 and "another job" in error
    assert len(stage.engines()) == 2 and cloud.slice.exists()

    second = stage.launch(*NEW, *RUN, "do=wait")
    assert "training\n" in iter(second.stderr.readline, "")
    os.killpg(second.pid, signal.SIGINT)
    assert second.wait(60) == 75 and len(stage.notes("start")) == 2
    assert [note["signals"] for note in stage.notes("stop")] == [[signal.SIGTERM]] * 2
    assert not cloud.slice.exists()


def test_a_slice_made_by_someone_else_is_used_and_left(cloud, command):
    cloud.put({"name": "projects/p/locations/z/nodes/lab", "state": "READY"})
    status, _, error = command("launch", *TPU, "--name", "lab", *RUN, "do=2")
    assert status == 2 and "lab is left READY" in error
    assert not cloud.calls("create") and not cloud.calls("delete")


def test_someone_elses_slice_is_neither_mistaken_nor_replaced(cloud, command):
    spec = {"nodeId": "n", "node": {"acceleratorType": "v4-8", "labels": {"ablax": "another"}}}
    cloud.put({"name": "q/lab", "state": {"state": "SUSPENDED"}, "tpu": {"nodeSpec": [spec]}})
    status, _, error = command("launch", *NEW, "--name", "lab", *RUN)
    assert status == 2 and "is a v4-8" in error
    assert command("launch", *TPU, "--name", "lab", *RUN)[0] == 75
    assert not cloud.calls("create") and not cloud.calls("delete")


@pytest.mark.parametrize("ending", ["ctrl_c", "deleted", "failed"])
def test_a_request_that_is_never_filled_is_withdrawn(stage, cloud, ending):
    cloud.flag("sold-out").touch()
    launcher = stage.launch(*NEW, *RUN)
    stage.until(cloud.slice.exists)
    if ending == "ctrl_c":
        launcher.send_signal(signal.SIGINT)
    elif ending == "deleted":
        cloud.slice.unlink()
    else:
        cloud.set_state(state="FAILED", failedData={"error": {"message": "no quota"}})
    error = launcher.communicate(timeout=60)[1]
    assert launcher.returncode == (75 if ending == "ctrl_c" else 1)
    assert ("no quota" in error) == (ending == "failed")
    assert not cloud.slice.exists() and len(cloud.calls("create")) == 1


@pytest.mark.parametrize(("fault", "says"), [("install", "no solution"), ("scp", "request failed")])
def test_a_failure_deletes_the_slice(stage, cloud, command, monkeypatch, fault, says):
    monkeypatch.setattr(tpu_job, "_CONNECT_TRIES", 2)
    cloud.flag(f"fail-{fault}").touch()
    status, _, error = command("launch", *NEW, *RUN)
    assert status == 1 and says in error
    assert not cloud.slice.exists() and not stage.notes("start")


def test_a_crash_on_one_worker_stops_the_other_and_is_not_retried(
    stage, cloud, command, monkeypatch
):
    monkeypatch.setattr(tpu_job, "_STRAGGLER_POLLS", 1)
    engine = (stage.bin / "engine").read_text()
    stage.program("engine", f'[ "$WORKER" = 1 ] || exit 134\n{engine}')
    status, _, error = command("launch", *NEW, "--keep_slice", *RUN, "do=wait")
    assert status == 134 and not stage.engines() and len(stage.notes("start")) <= 1
    assert cloud.slice.exists() and "To delete it: gcloud" in error


def test_a_slice_that_cannot_be_deleted_is_reported(cloud, command):
    cloud.flag("fail-delete").touch()
    status, output, error = command("launch", *NEW, *RUN)
    assert (status, output) == (1, "the table\n") and "MAY STILL BE RUNNING" in error
    assert error.endswith(join(["gcloud", *cloud.calls("delete")[0]]) + "\n")


@pytest.mark.parametrize(
    ("words", "says"),
    [
        ([*NEW, *RUN[:3]], "--workdir gs://"),
        ([*NEW, *RUN[:4], "runs/a"], "--workdir gs://"),
        ([*TPU, *RUN], "--accelerator"),
        ([*TPU, "--accelerator", "tpu7x-8", *RUN], "TPU7x"),
        ([*TPU, "--accelerator", "v5e-8", *RUN], "v5litepod-N"),
        ([*NEW, "--name", "My TPU", *RUN], "small letters"),
        ([*NEW, "--env", "$(id)=1", *RUN], "NAME=VALUE"),
        ([*NEW, "--create_flag=--labels=a=b", *RUN], "--label KEY"),
        ([*NEW, "--upload", "..", *RUN], "under the current"),
        ([*NEW, *RUN, "data.source=digits,./rows.npz"], "--upload ./rows.npz"),
    ],
)
def test_bad_input_creates_nothing(cloud, command, words, says):
    write({"rows.npz": ""})
    status, _, error = command("launch", *words)
    assert status == 2 and says in error and not cloud.calls("create")


def test_only_imported_neighbours_and_named_uploads_are_sent(monkeypatch):
    imported = {
        "lab/study.py": "import secrets, numpy, nets.deep\nfrom losses import focal",
        "lab/losses.py": "def focal():\n    from parts import gate",
        "lab/parts/gate.py": "import losses",
        "lab/nets/__init__.py": "from .wide import Wide",
        "lab/nets/wide.py": "",
        "lab/nets/deep.py": "from . import blocks",
        "lab/nets/blocks.py": "",
    }
    private = ["lab/secrets.py", "lab/keys.py", "lab/.env", "lab/rows.csv", "here/set/.git/config"]
    write(imported | dict.fromkeys([*private, "here/set/a.png"], ""))

    def sent(*words, uploads=()):
        files = tpu_bundle.Bundle(["run", *words], uploads, [], []).files
        names = {name.removeprefix("files/") for name in files if name.startswith("files/")}
        return names, files["train.sh"].decode()

    assert sent("lab/study.py")[0] == set(imported)
    monkeypatch.chdir("here")
    names, script = sent(os.path.abspath("../lab/study.py"), "data.source=./set", uploads=["set"])
    assert names == {"set/a.png"} | {name.replace("lab", "_experiment1") for name in imported}
    assert script.endswith(" run ./_experiment1/study.py data.source=./set\n")


def test_an_edit_changes_the_code_but_not_the_job():
    write({"study.py": "import helper", "helper.py": "rate = 1"})
    before = tpu_bundle.Bundle(["run", "study.py"], [], [], [])
    write({"helper.py": "rate = 2"})
    after = tpu_bundle.Bundle(["run", "study.py"], [], [], [])
    assert before.key == after.key and before.digest != after.digest


def test_the_uploaded_library_is_whole_and_stands_alone(tmp_path):
    bundle = tpu_bundle.Bundle(["run", "mlp"], [], [], [])
    zipfile.ZipFile(bundle.write(tmp_path)).extractall()
    if (ROOT / ".git").exists() and shutil.which("git"):
        git = ["git", "ls-files", "research", "experiments", "launch"]
        for name in subprocess.check_output(git, cwd=ROOT, text=True).splitlines():
            if (ROOT / name).exists():
                assert f"site/research/{name.removeprefix('research/')}" in bundle.files
    code = """if True:
        import importlib.metadata, research.catalogue as catalogue
        print(catalogue.find("mlp"), importlib.metadata.version("ablax"))
    """
    env = {"PYTHONPATH": str(tmp_path / "site")}
    found = subprocess.check_output([sys.executable, "-S", "-c", code], env=env, text=True)
    assert found.startswith(str(tmp_path / "site"))


def test_an_installed_copy_is_pinned_to_the_versions_in_use(monkeypatch, tmp_path):
    import importlib.metadata

    monkeypatch.setattr(tpu_bundle.research, "__file__", str(tmp_path / "research" / "__init__.py"))
    files = tpu_bundle.Bundle(["run", "mlp"], [], [], []).files
    needed = files["requirements.txt"].decode().splitlines()
    assert "jax[tpu]" in needed and not any("pytest" in line or "cuda" in line for line in needed)
    assert f"jax=={importlib.metadata.version('jax')}" in files["constraints.txt"].decode().split()


def test_words_arrive_intact(stage, for_any_words, tmp_path):
    def send(words):
        files = tpu_bundle.Bundle(words, [], [], []).files
        env = os.environ | {"HOME": str(tmp_path)}
        for name in ("requirements.txt", "constraints.txt", "install.sh", "train.sh"):
            (tmp_path / name).write_bytes(files[name])
        subprocess.run(["bash", "-c", "bash install.sh && bash train.sh"], env=env, check=True)

    for_any_words(send)
