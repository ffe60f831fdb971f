import numpy as np
import pytest

import research
from research import Data, Experiment, Supervised, Train
from research.analyses import published
from research.analyses.committees import committee_error, committee_mistakes
from research.claims import Within
from research.models.mlp import MLP

LETTERS = np.array(list("jihgfedcba"))


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Three weak networks on each of two folds, with labels that are not their own codes."""
    from research.data.sources import embedded

    digits, seen = embedded.digits(), []
    data = Data((digits.x[:400], LETTERS[digits.y[:400]]), folds=2, val_fraction=0)
    experiment = Experiment(
        {"weak": Supervised(data, model=MLP(hidden=(8,)), optimizer="sgd", train=Train(steps=200))},
        seeds=3,
        measures=[committee_error, lambda member, results: seen.append(results) or {}],
        claims=[
            Within("committee_error", at_most=1.0),
            *published.ceilings({"weak": "0.1%"}),
            *published.ceilings({"weak": "99%"}),
        ],
    )
    workdir = tmp_path_factory.mktemp("committee")
    return research.run(experiment, workdir=workdir, quiet=True, report=False), seen[0]


def wrong_by_hand(results, fold):
    members = [member for member in results.members() if member.fold == fold]
    mean = np.mean([results.output(member, "probabilities") for member in members], axis=0)
    return mean.argmax(axis=1) != results.data(members[0]).rows["test"].y


@pytest.mark.parametrize("fold", [0, 1])
def test_each_fold_has_one_committee_which_averages_its_own_seeds(study, fold):
    table, results = study
    rows = table[table["fold"] == fold]
    expected = wrong_by_hand(results, fold).mean()
    assert rows["committee_error"].dropna().tolist() == [pytest.approx(expected)]
    assert expected != pytest.approx(rows["test_error"].iloc[0])


def test_the_figure_counts_the_mistakes_and_names_them_by_label(study):
    wrong = wrong_by_hand(study[1], 0).sum()
    figure = committee_mistakes(study[1])
    assert f"of 3 gets {wrong} of 200" in figure.get_suptitle()
    pairs = [text.get_text().split(" → ") for text in figure.axes[0].texts]
    assert len(pairs) == min(wrong, 40)
    assert all(true != said and {true, said} <= set(LETTERS) for true, said in pairs)


def test_a_published_figure_is_a_ceiling_and_is_drawn_beside_the_measured_one(study):
    table, results = study
    assert [claim["outcome"] for claim in table.attrs["claims"]] == ["held", "missed", "held"]
    bars = published.beside({"weak": "12.5%", "absent": "1%"})(results).axes[0].patches
    measured = 100 * table["test_error"].mean()
    assert [bar.get_width() for bar in bars] == pytest.approx([12.5, measured])
