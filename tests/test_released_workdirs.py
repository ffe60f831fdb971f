"""A workdir that a released version wrote opens whole. Add one to workdirs/ for each new format.

Each is from: ablax run mlp model.hidden=4 train.epochs=5 optimizer.lr=0.05 \\
    after=pca after.components=6 --seeds 2
"""

import pathlib
import shutil

import numpy as np
import pandas as pd
import pytest

import research
from research.store import origins
from research.store.workdir import Workdir

WORKDIRS = sorted(pathlib.Path(__file__).with_name("workdirs").iterdir())


@pytest.mark.parametrize("workdir", WORKDIRS, ids=lambda path: path.name)
def test_it_predicts_as_it_did_and_takes_a_new_study(workdir):
    shutil.copytree(workdir, "w")
    results, store = pd.read_csv("w/results.csv"), Workdir("w")
    store.read()
    old = [member.id for member in research.load("w", all=True)]
    research.run("pca", "components=2", workdir="w", quiet=True)
    members = {member.id: member for member in research.load("w", all=True)}
    assert len(members) == len(old) + 1 and len(results) == 2
    for row in results.itertuples():
        test = origins.dataset_of(store.members[row.member]).rows["test"]
        assert np.mean(members[row.member].predict(test.x) != test.y) == pytest.approx(
            row.test_error
        )
        assert members[row.member].curve["step"][-1] == row.steps
