import pandas as pd
import pytest
from scipy import stats

import research
from research.report import tables, terminal, wording
from research.report.sheet import Sheet


def test_formulas_are_defused_and_numbers_are_not():
    cells = ["=1+1", "@a", "+b", "-x", " =c", "-1", "-1e-3", -1, "a=b"]
    lines = tables.to_csv(pd.DataFrame({"=h": cells})).decode().splitlines()
    assert lines == ["'=h", "'=1+1", "'@a", "'+b", "'-x", "' =c", "-1", "-1e-3", "-1", "a=b"]


def test_the_files_and_the_printed_table_agree(capsys):
    axes = ("optimizer.lr=1e-5,0.01", "model.hidden=[8,8]", "train.epochs=3")
    returned = research.run("mlp", *axes, seeds=3, workdir="w")
    results, summary = pd.read_csv("w/results.csv"), pd.read_csv("w/summary.csv")
    pd.testing.assert_frame_equal(results, returned)
    assert list(results)[:10] == [
        *("member", "seed", "optimizer.lr", "status", "width", "weights_sha256"),
        *("train_error", "val_error", "test_error", "test_count"),
    ]
    errors = results["test_error"][3:]
    half_width = stats.t.ppf(0.975, 2) * stats.sem(errors)
    assert summary["n"].tolist() == [3, 3]
    assert summary["test_error_mean"][1] == pytest.approx(errors.mean())
    assert summary["test_error_ci"][1] == pytest.approx(half_width)
    printed = capsys.readouterr().out
    best = next(line for line in printed.splitlines() if line.endswith("best"))
    written = wording.measurement(100 * errors.mean(), 100 * half_width)
    assert best.split()[0] == "0.01" and written in " ".join(best.split())
    assert f"optimizer.lr=0.01, with test error {written}%" in " ".join(printed.split())
    effect = pd.read_csv("w/effects.csv").iloc[0]
    assert effect[["key", "value", "reference"]].tolist() == ["optimizer.lr", 0.01, 1e-5]
    assert effect["difference"] == pytest.approx(errors.mean() - results["test_error"][:3].mean())
    assert list(pd.read_csv("w/curves.csv"))[:5] == [
        "member",
        "step",
        "loss",
        "val_error",
        "val_loss",
    ]


def test_a_metric_that_some_folds_lack_has_its_own_n(invent):
    folds = [{"test_error": 0.1 * n, "val_error": 0.1} for n in range(5)]
    for fold, auroc in zip(folds, (0.7, 0.8, 0.9), strict=False):
        fold["test_auroc"] = auroc
    comparison = invent(({}, folds), folds=True)
    summary = comparison.tables.summary
    assert summary.loc[0, ["n", "test_error_n", "test_auroc_n"]].tolist() == [5, 5, 3]
    cells = {column.title: column.cells[0] for column in Sheet(comparison, 9).columns}
    assert cells["test AUROC"] == "0.80 ± 0.33 (n=3)"
    assert "n=" not in cells["test error (%)"] and "0.80 (n=3)" in terminal.render(comparison)
