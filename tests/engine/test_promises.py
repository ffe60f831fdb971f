"""The store's promises, through the Python API. tests/launch has those that need real processes."""

import json
import pathlib
import shutil

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import research
from research import Data, InputError, Supervised, Train
from research.engine import loop, outcomes
from research.errors import Stopped
from research.models.mlp import MLP

NET = Supervised(model=MLP(hidden=(16,), norm="batch"), train=Train(epochs=3))

USER_FILE = """
import flax.linen as nn
import optax
from research import Data, Experiment, Supervised

def focal(logits, labels):            # per example, [batch]
    nll = optax.softmax_cross_entropy_with_integer_labels(logits, labels)
    return nll * (1 - 2.718282 ** -nll) ** 2

class Gated(nn.Module):
    width: int = 64
    outputs: int = 1

    @nn.compact
    def __call__(self, x, train):
        x = x.reshape(len(x), -1)
        gate = nn.sigmoid(nn.Dense(self.width)(x))
        return nn.Dense(self.outputs)(nn.Dense(self.width)(x) * gate)

experiment = Experiment(
    Supervised(data=Data("digits")),
    axes={"model": ["mlp", Gated()], "loss": ["logistic", focal]},
    seeds=5,
)
"""


def run(*overrides, experiment=NET, workdir="w", **flags):
    return research.run(experiment, *overrides, workdir=workdir, quiet=True, **flags)


@pytest.fixture
def trained(monkeypatch):
    """The ids of the members that get trained, in order."""
    ids, record = [], outcomes.wave_record

    def spy(members, *more):
        ids.extend(member.id for member in members)
        return record(members, *more)

    monkeypatch.setattr(outcomes, "wave_record", spy)
    return ids


def test_neighbours_and_slots_change_nothing():
    crowd = run("optimizer.lr=0.01,0.001,1e38", "model.dropout=0.3,0", seeds=2, width=4)
    alone = run("optimizer.lr=0.001", seeds=2, width=4, workdir="alone")
    same = crowd.set_index("member").loc[alone["member"]]
    assert same["weights_sha256"].tolist() == alone["weights_sha256"].tolist()
    assert crowd.query("status == 'ok'")["weights_sha256"].nunique() == 8


def test_the_width_changes_only_rounding():
    narrow, wide = (run("model.dropout=0.3", seeds=4, width=w, workdir=str(w)) for w in (1, 4))
    assert (narrow["width"] == 1).all() and (wide["width"] == 4).all()
    np.testing.assert_allclose(narrow["train_loss"], wide["train_loss"], rtol=1e-3)
    assert narrow["train_loss"].std() > 0.01


def test_where_chunks_end_changes_nothing(monkeypatch):
    whole = run(seeds=2, width=4)
    monkeypatch.setattr(loop, "_CHUNK_SECONDS", 0)
    monkeypatch.setattr(loop, "_SLOW_CHUNK_SECONDS", 0)
    assert_frame_equal(run(seeds=2, width=4, workdir="cut"), whole, check_exact=True)
    assert pathlib.Path("cut/curves.csv").read_text() == pathlib.Path("w/curves.csv").read_text()


def test_a_study_grows_by_seeds_values_and_an_axis(trained, capsys):
    first = run("optimizer.lr=0.001,0.01", seeds=2, width=4)
    for overrides, seeds, total, new in [
        (["optimizer.lr=0.001,0.01"], 2, 4, 0),
        (["optimizer.lr=0.001,0.01"], 3, 6, 2),
        (["optimizer.lr=log(1e-3,1e-1,3)"], 3, 9, 3),
        (["optimizer.lr=0.001,0.01", "model.dropout=0,0.5", "data.scale=unit"], 2, 8, 4),
    ]:
        trained.clear()
        grown = run(*overrides, seeds=seeds, width=4)
        assert (len(grown), len(trained)) == (total, new)
        assert set(first["weights_sha256"]) <= set(grown["weights_sha256"])
    research.run(NET, workdir="w")
    assert "also holds 12 members" in capsys.readouterr().err
    assert len(pd.read_csv("w/results.csv")) == pd.read_csv("w/curves.csv")["member"].nunique() == 1
    assert (len(research.load("w")), len(research.load("w", all=True))) == (1, 13)


def test_part_of_a_stopped_wave_can_finish_first_and_the_rest_loses_nothing(monkeypatch):
    expected = run(seeds=4, width=4, workdir="unbroken")
    steps, chunk = [], loop.Loop._take_chunk

    def stop_once(self, *arguments):
        following = chunk(self, *arguments)
        steps.append(self.step)
        if len(steps) == 2:
            raise Stopped
        return following

    monkeypatch.setattr(loop.Loop, "_take_chunk", stop_once)
    with pytest.raises(Stopped):
        run(seeds=4, width=4)
    assert_frame_equal(run(seeds=2), expected[:2], check_exact=True)
    assert_frame_equal(run(seeds=4), expected, check_exact=True)
    assert steps == sorted(set(steps))
    assert not list(pathlib.Path("w/checkpoints/running").iterdir())


def test_a_users_file_runs_and_an_edited_loss_is_trained_afresh(trained, capsys):
    file = pathlib.Path("mine.py")
    file.write_text(USER_FILE)
    first = run(experiment=file, seeds=2)
    assert first.groupby(["model", "loss"]).size().to_dict() == {
        (model, loss): 2 for model in ("mlp", "gated") for loss in ("logistic", "focal")
    }
    assert (first["test_error"] < 0.25).all()
    x = np.ones((1, 8, 8))
    before = research.load("w")[-1].outputs(x)["probabilities"]

    gated = {"experiment": "renamed.py", "seeds": 2}
    trained.clear()
    pathlib.Path("renamed.py").write_text("# A comment.\n\n" + USER_FILE)
    run("model=gated", **gated)
    assert not trained

    pathlib.Path("renamed.py").write_text(USER_FILE.replace("** 2\n", "** 3\n"))
    stale = run("model=gated", **gated, keep_stale=True)
    assert not trained and stale["member"].tolist() == first["member"].tolist()[4:]
    assert len(json.loads(pathlib.Path("w/study.json").read_text())["commands"][-1]["stale"]) == 2
    capsys.readouterr()
    edited = run("model=gated", **gated)
    assert trained == edited.query("loss == 'focal'")["member"].tolist()
    assert "code (an edit" in capsys.readouterr().err

    file.unlink()
    shutil.move("w", "moved")
    old = {member.id: member for member in research.load("moved", all=True)}
    assert len(old) == 10
    np.testing.assert_array_equal(old[first["member"].iloc[-1]].outputs(x)["probabilities"], before)


def test_an_edit_deep_in_a_closed_over_array_is_seen(resolved):
    def code(last):
        weights = np.append(np.ones(4999, np.float32), np.float32(last))
        learner = Supervised(loss=lambda z, y: z[:, 0] * (weights * z[0, 0]).sum())
        return resolved(learner).members[0].id

    assert code(1) == code(1) != code(2)


def test_test_labels_change_the_member_but_never_its_weights(capsys):
    x = np.random.default_rng(0).normal(size=(600, 4))
    y = (x[:, 0] > 0).astype(int)
    results = []
    for shift, labels in [(0, y[300:]), (5, 1 - y[300:])]:
        np.savez("a.npz", x=x[:300], y=y[:300], x_test=x[300:] + shift, y_test=labels)
        results.append(run("data.source=a.npz", "train.patience=1").iloc[0])
    assert "the data changed" in capsys.readouterr().err
    assert results[0]["member"] != results[1]["member"]
    assert results[0]["weights_sha256"] == results[1]["weights_sha256"]


def test_every_example_is_evaluated_once_when_the_batch_does_not_divide_the_test_set():
    from research.data.preparation import prepare

    results = run(seeds=2, width=4)
    test = prepare(Data()).rows["test"]
    assert len(test.y) % 128 and len(test.y) % 256 and len(test.y) > 256
    for member, row in zip(research.load("w"), results.itertuples(), strict=True):
        assert row.test_count == len(test.y)
        assert row.test_error == np.mean(member.predict(test.x) != test.y)
        chance = member.outputs(test.x)["probabilities"][np.arange(len(test.y)), test.y]
        assert row.test_loss == pytest.approx(-np.log(chance).mean(), rel=1e-5)


def test_a_nan_member_is_marked_and_blank_beside_healthy_ones():
    results = run("optimizer.lr=0.01,1e38", seeds=2, width=4)
    assert results["status"].tolist() == ["ok", "ok", "diverged", "diverged"]
    assert results["test_error"].isna().tolist() == [False, False, True, True]
    summary = pd.read_csv("w/summary.csv")
    assert summary["n_diverged"].tolist() == [0, 2]
    with pytest.raises(InputError, match="diverged"):
        research.load("w")[-1].predict(np.zeros((1, 64)))


def test_a_network_that_explodes_but_stays_finite_has_diverged():
    learner = Supervised(model=MLP(hidden=(16,), activation="tanh"), train=Train(epochs=1))
    results = run("optimizer=sgd", "optimizer.lr=0.1,1e9", experiment=learner)
    assert results["status"].tolist() == ["ok", "diverged"]
    assert np.isfinite(research.load("w")[1].curve["loss"]).all()


def test_a_failed_wave_harms_no_other_and_is_tried_again(monkeypatch, trained):
    waves, finish = [], loop.Loop.finish

    def fail_first(self):
        waves.append(self)
        if len(waves) == 1:
            raise ValueError("no luck")
        return finish(self)

    monkeypatch.setattr(loop.Loop, "finish", fail_first)
    assert run(seeds=8, width=4)["status"].tolist() == ["failed"] * 4 + ["ok"] * 4
    assert (run(seeds=8, width=4)["status"] == "ok").all()
    assert len(trained) == 8


def test_keep_says_whose_weights_stay():
    axis = "optimizer.lr=1e-5,0.03"
    results = run(axis, seeds=2, width=4)
    before = research.load("w")[3].predict(np.eye(64) * 16)
    assert_frame_equal(run(axis, seeds=2, keep="best"), results)
    members = research.load("w")
    assert (members[3].predict(np.eye(64) * 16) == before).all()
    with pytest.raises(InputError, match="not kept"):
        members[0].predict(np.eye(64))
    run(axis, seeds=2, keep="none")
    assert not [path for path in pathlib.Path("w/checkpoints").rglob("*") if path.is_file()]


def test_a_damaged_record_is_trained_again(capsys):
    results = run(seeds=2, width=4)
    next(pathlib.Path("w/records").iterdir()).write_text("")
    assert_frame_equal(run(seeds=2, width=4), results)
    assert "damaged" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("results.csv", "mine", "not a workdir"),
        ("study.json", "[]", "not Ablax's"),
        ("study.json", '{"format": 99}', "upgrade Ablax"),
    ],
)
def test_another_programs_folder_is_left_alone(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        run(workdir=tmp_path)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: text}
