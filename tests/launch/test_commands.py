import json
import os
import pathlib
import subprocess
import sys

import pandas as pd
import pytest

from research import catalogue

BAD_FILES = {
    "wrong_width.py": """
import flax.linen as nn
from research import Experiment, Supervised
class Fixed(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        return nn.Dense(3)(x.reshape(len(x), -1))
experiment = Experiment(Supervised(model=Fixed()))
""",
    "wrong_shape.py": """
import flax.linen as nn
from research import Experiment, Supervised
class Fixed(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        return nn.Dense(10)(x.reshape(len(x), 784))
experiment = Experiment(Supervised(model=Fixed()))
""",
    "reduced.py": """
from research import Experiment, Supervised
experiment = Experiment(Supervised(loss=lambda logits, labels: logits.mean()))
""",
    "broken.py": "\nimport no_such_module\n",
    "one_hot.py": """
import optax
from research import Supervised
experiment = Supervised(loss=optax.softmax_cross_entropy)
""",
    "empty.py": "",
    "nan.txt": "1 1:2\n0 1:nan\n",
}


@pytest.mark.parametrize(
    ("words", "cause", "way_out"),
    [
        ("mlp optimiser.lr=1", "unknown key 'optimiser.lr'", "did you mean 'optimizer.lr'?"),
        ("mlp --seeds 2 lr=1", "unknown key 'lr'", "did you mean 'optimizer.lr'?"),
        ("mlp model.dropout=0,1.5", "out of range", "at least 0 and below 1"),
        ("mlp data.source=gone.npz", "no such file: gone.npz", "check the path"),
        ("mlp data.source=minst", "unknown data source", "did you mean 'mnist'?"),
        ("gone.py", "no such experiment file", "ablax list"),
        ("mpl", "unknown experiment", "mlp"),
        ("lenet data.source=diabetes", "image", "model=mlp"),
        ("wrong_width.py", "returns [3] for each row", "field `outputs"),
        ("wrong_shape.py", "wrong_shape.py, line 7", "change the model or the data"),
        ("reduced.py", "one value for each example", "leave out the mean"),
        ("broken.py", "no_such_module", "line 2"),
        ("empty.py", "defines no experiment", "experiment = Experiment("),
        ("mlp optimizer.lr=log(1e-4,1,1000) --seeds 101", "101,000 members", "--random"),
        ("mlp model.hidden=[99999999,9999]", "GB", "smaller model"),
        ("mlp data.classes=[3]", "only one class", "data.classes"),
        ("mlp loss=gaussian", "cannot classify", "choose from logistic"),
        ("mlp train.patience=2 data.val_fraction=0", "validation rows", "data.val_fraction"),
        ("mlp train.steps=2 train.epochs=2", "override", "give one"),
        ("mlp --optimizer.lr=1", "unknown argument", "no dashes"),
        ("mlp optimizer=lbfgs model.dropout=0.1", "same loss at every step", "optimizer=adam"),
        ("knn k=5000", "above the 1,294 training rows", "lower k"),
        ("knn data.classes=[3]", "only one class", "data.classes"),
        ("svm data.source=diabetes", "cannot regress", "another method"),
        ("linear data.source=nan.txt", "NaN", "drop those rows"),
        ("mlp model.hidden=64,64", "is an axis", "model.hidden=[64,64]"),
        ("mlp --one-at-a-time", "unknown argument", "did you mean --one_at_a_time"),
        ("one_hot.py", "the loss softmax_cross_entropy fails", "class codes"),
        ("mlp --width 0", "--width", "from 1"),
    ],
)
def test_bad_input_exits_2_with_the_cause_and_the_way_out(command, words, cause, way_out):
    for name, text in BAD_FILES.items():
        pathlib.Path(name).write_text(text)
    status, output, errors = command("run", *words.split())
    assert (status, output) == (2, "")
    written = [path for path in pathlib.Path().glob("runs/**/*") if path.is_file()]
    assert cause in errors and way_out in errors and len(errors.splitlines()) <= 2 + len(written)
    # Only the traceback of an error in a user's file is kept.
    assert all(path.parent.name == "failures" and str(path) in errors for path in written)
    assert os.path.exists("runs") == bool(written)


@pytest.mark.parametrize("words", [["--help"], ["list"], ["run", "--help"]])
def test_help_and_list_import_no_heavy_library(words):
    command = [sys.executable, "-X", "importtime", "-m", "research.launch.main", *words]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "absl" in imported and not imported & {"jax", "numpy", "pandas"}
    assert words != ["list"] or len(done.stdout.splitlines()) == len(catalogue.shipped())


@pytest.mark.skipif(sys.platform != "linux", reason="it tunes glibc")
@pytest.mark.parametrize(("own", "seen"), [({}, "hugetlb=1"), ({"GLIBC_TUNABLES": "x=1"}, "x=1")])
def test_a_run_asks_for_huge_pages_unless_the_user_tunes_the_allocator(ablax, own, seen):
    pathlib.Path("spy.py").write_text("import os; raise ValueError(os.environ['GLIBC_TUNABLES'])")
    plain = {name: value for name, value in os.environ.items() if name != "GLIBC_TUNABLES"}
    done = ablax("run", "spy.py", env=plain | own)
    assert done.returncode == 2 and seen in done.stderr


def test_show_gives_keys_and_cost_and_writes_nothing(command):
    status, output, _ = command("show", "mlp", "optimizer.lr=1,2", "model.hidden=8,9", "--seeds", 3)
    lines = {line.split()[0]: line.split()[1:] for line in output.splitlines() if line}
    assert status == 0 and not os.listdir()
    assert lines["optimizer.lr"][:3] == ["1,2", "traced", "peak"]
    assert lines["model.hidden"][:2] == ["[8],[9]", "static"]
    assert "12 members in 4 settings; 2 programs" in output and "MB" in output


def test_a_study_with_no_usable_member_exits_1(command):
    status, output, _ = command("run", "mlp", "optimizer.lr=1e38", "--quick")
    assert status == 1 and "1 diverged" in output
    (entry,) = json.loads(pathlib.Path("runs/mlp-quick/study.json").read_text())["commands"]
    assert entry["words"] == [
        "run",
        "mlp",
        "optimizer.lr=1e38",
        "--workdir",
        "runs/mlp-quick",
        "--quick",
    ]
    assert entry["provenance"]["versions"]["jax"] and entry["plan"][0]["width"] == 1


@pytest.mark.slow
def test_quickstart_shows_that_batch_norm_rescues_sigmoid_units(command):
    assert command("run", "quickstart")[0] == 0
    summary = pd.read_csv("runs/quickstart/summary.csv")
    assert summary["n"].sum() >= 24
    best = summary.sort_values("val_error_mean").groupby(["model.activation", "model.norm"]).first()
    low, high = (best["test_error_mean"] + sign * best["test_error_ci"] for sign in (-1, 1))
    assert high["sigmoid", "batch"] < 0.05 < low["sigmoid", "none"]
    assert high["relu", "none"] < 0.05


def test_a_terminal_gets_a_bar_with_the_time_left(monkeypatch, capsys):
    from research.process import progress

    clock = iter(range(0, 1000, 20))
    monkeypatch.setattr(progress.time, "monotonic", lambda: next(clock))
    for is_terminal in (False, True):
        monkeypatch.setattr("sys.stderr.isatty", lambda answer=is_terminal: answer)
        with progress.Progress().training(8) as shown:
            shown.update(0, 0.5, 0, 0)
            shown.update(0, 0.5, 2, 0.5)
            if shown._bar:
                shown._bar.refresh()
        text = capsys.readouterr().err
        assert "2 of 8 members done, 01:00 left" in text
        assert ("\r" in text and "|" in text) == is_terminal
