"""`--tune_by`, and how the keys to tune are matched."""

import pathlib
import types

import numpy as np
import pandas as pd
import pytest

import research
from research import KNN, Data, Experiment, InputError, Linear, Supervised
from research.data import text
from research.report import criteria, finding, tuning
from research.report.comparison import Comparison
from research.report.tables import label_frame
from research.store.workdir import Workdir


def scored(error, **more):
    metrics = {"error": error} | more
    return [{f"{split}_{name}": v for name, v in metrics.items() for split in ("val", "test")}] * 2


@pytest.mark.parametrize(
    ("metric", "best"), [(None, 0), ("auroc", 1), ("val_brier", 2), ("min:auroc", 0)]
)
def test_the_metric_picks_the_best_in_its_own_direction(invent, metric, best):
    comparison = invent(
        ({"a": 0}, scored(0.1, auroc=0.6, brier=0.5)),
        ({"a": 1}, scored(0.2, auroc=0.9, brier=0.4)),
        ({"a": 2}, scored(0.3, auroc=0.7, brier=0.1)),
        tune_by=metric,
    )
    assert comparison.ranking[0] == best
    assert Comparison(comparison.tables, ["a"]).choices(0) == {"a": [best]}


def test_a_method_that_lacks_the_metric_is_tuned_by_its_own_and_that_is_said(invent):
    rows = [({"m": "x", "c": c}, scored(0.1 * c, brier=1 / c)) for c in (1, 2)]
    rows += [({"m": "y", "c": c}, scored(0.4 / c)) for c in (1, 2)]
    comparison = invent(*rows, tune=["c"], tune_by="brier")
    assert [comparison.choices(row) for row in (0, 1)] == [{"c": [2]}, {"c": [2]}]
    assert "brier is missing for 4 members" in finding.cautions(comparison)[0]


def test_a_metric_of_unknown_direction_must_be_given_one():
    with pytest.raises(InputError, match="write max:margin or min:margin"):
        criteria.read("margin", {})
    assert criteria.read("max:margin", {}) == criteria.read("margin", {"margin": True})


@pytest.mark.parametrize(
    ("metric", "words"),
    [
        ("balanced_eror", "did you mean 'balanced_error'"),
        ("test_error", "chooses by the validation rows"),
        ("rmse", "choose from auroc, "),
        ("up:error", "min:METRIC or max:METRIC"),
    ],
)
def test_a_bad_metric_is_refused_before_anything_is_written(metric, words):
    with pytest.raises(InputError, match=words):
        research.run("knn", "k=1,3", tune_by=metric, workdir="w")
    assert not pathlib.Path("w").exists()


def test_balanced_error_picks_balanced_weights_for_the_table_and_for_what_is_kept():
    rng, y = np.random.default_rng(1), (np.arange(1000) < 50) * 1
    pd.DataFrame({"a": rng.normal(1.5 * y), "y": y}).to_csv("t.csv", index=False)
    learner = Linear(Data("t.csv", val_fraction=0.3))
    experiment = Experiment(
        learner, {"class_weight": ["none", "balanced"]}, tune_by="balanced_error"
    )
    research.run(experiment, workdir="w", keep="best", report=False, quiet=True)
    assert [member.is_usable for member in research.load("w")] == [False, True]
    assert research.report_of("w", tune_by="error").table["best"].tolist() == [True, False]
    with pytest.raises(InputError, match="unknown metric in --tune_by"):
        research.report_of("w", tune_by="ndcg")


def test_a_language_model_is_judged_by_its_loss():
    by_task = (
        Supervised().criterion(types.SimpleNamespace(task=t)) for t in (text.TASK, "classify")
    )
    assert list(by_task) == [("loss", False), ("error", False)]


def test_a_key_reaches_every_named_learner_that_varies_it():
    rows = [{"learner": "muon", "muon.optimizer.lr": 1}, {"learner": "sgd", "optimizer.lr": 1}]
    labels = label_frame(rows)
    assert tuning.columns([], ["optimizer.lr"], labels) == ["muon.optimizer.lr", "optimizer.lr"]
    with pytest.raises(InputError, match="unknown axis"):
        tuning.columns(["lr"], [], labels)


def test_an_experiments_tune_key_is_used_refused_or_remarked_on():
    def run(tune, *overrides):
        learners = dict.fromkeys(["near", "far"], KNN(Data("digits", limit=100)))
        experiment = Experiment(learners, {"near.k": [1, 3]}, tune=[tune])
        research.run(experiment, *overrides, workdir="w", report=False, quiet=True)
        return Workdir("w").read().commands[-1]

    assert run("k").tune == ["near.k"]
    assert "k is not tuned, since this command does not vary it" in run("k", "k=3").notes
    with pytest.raises(InputError, match="unknown key in the experiment's tune: 'kk'"):
        run("kk", "data.limit=50")
    with pytest.raises(InputError, match="not an axis"):
        run("data.limit")


def test_show_takes_the_flags(command):
    status, output, _ = command("show", "knn", "k=1,3", "--tune", "k", "--tune_by", "auroc")
    assert status == 0 and "tuned by validation auroc: k" in output
    assert command("show", "knn", "k=1,3", "--tune", "kk")[0] == 2
