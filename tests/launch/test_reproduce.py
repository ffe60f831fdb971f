import pathlib

import pandas as pd
import pytest

from research import catalogue
from research.data import sources
from research.errors import Missing

STUDY = """
from research import KNN, Data, Experiment
from research.claims import Higher, Within

def twice(member, results):
    return {{"twice": 2 * member.metrics["test_error"]}}

experiment = Experiment(
    KNN(Data({source!r})),
    axes={{"k": [1, 200]}},
    measures=[twice],
    claims=[Higher("twice", {{"k": 200}}, {{"k": 1}}), Within("test_error", at_most={bound!r})],
    accelerators={accelerators},
)
"""


def write(name, source="digits", bound="50%", accelerators=0):
    pathlib.Path(name).write_text(
        STUDY.format(source=source, bound=bound, accelerators=accelerators)
    )
    return name


def outcomes(name="claims"):
    return pd.read_csv(f"runs/{name}.csv")["outcome"].tolist()


def test_claims_hold_or_miss_and_a_miss_exits_1(command):
    status, output, _ = command("reproduce", write("mine.py"))
    assert status == 0 and "50%" in output and outcomes() == ["held", "held"]
    status, _, said = command("reproduce", write("mine.py", bound="1%"))
    assert status == 1 and "all already done" in said and outcomes() == ["held", "missed"]
    assert command("run", "mine.py")[0] == 1
    assert command("run", "mine.py", "k=1")[0] == 0
    assert command("reproduce", "mine.py", "--quick")[0] == 0
    assert outcomes("claims-quick") == ["not run"] * 2


def test_missing_data_or_hardware_is_not_run_with_the_reason(command, monkeypatch):
    def unreachable():
        raise Missing("cannot download it")

    monkeypatch.setitem(sources.NAMED, "kmnist", unreachable)
    studies = write("data.py", source="kmnist"), write("pod.py", accelerators=4096)
    assert command("reproduce", *studies)[0] == 0 and outcomes() == ["not run"] * 4
    reasons = pd.read_csv("runs/claims.csv")["measured"]
    assert "cannot download" in reasons[0] and "needs 4096 GPUs" in reasons[2]


@pytest.mark.slow
def test_a_study_with_bad_input_loses_no_other_studys_verdicts(command):
    studies = write("first.py"), write("typo.py", source="absent.npz"), write("last.py", bound="1%")
    status, output, said = command("reproduce", *studies)
    assert status == 2 and "typo.py: no such file" in said and "3 held, 1 missed" in output
    assert outcomes() == ["held", "held", "held", "missed"]


@pytest.mark.slow
def test_studies_do_not_share_a_neighbouring_module_of_the_same_name(command):
    for folder, k in [("a", 1), ("b", 1000)]:
        pathlib.Path(folder).mkdir()
        pathlib.Path(folder, "settings_of_study.py").write_text(f"K = {k}")
        pathlib.Path(folder, f"{folder}.py").write_text(
            "from research import KNN, Experiment\n"
            "from research.claims import Within\n"
            "from settings_of_study import K\n"
            "experiment = Experiment(KNN(k=K), claims=[Within('test_error', at_most=0.1)])"
        )
    assert command("reproduce", "a/a.py", "b/b.py")[0] == 1 and outcomes() == ["held", "missed"]
    pathlib.Path("b/settings_of_study.py").write_text("K = 0x01")
    assert command("reproduce", "b/b.py")[0] == 0


def test_a_measure_that_raises_is_a_miss_and_the_results_stand(command):
    file = pathlib.Path(write("mine.py"))
    file.write_text(file.read_text().replace('["test_error"]', '["typo"]'))
    status, _, said = command("reproduce", "mine.py")
    assert status == 1 and "twice failed: KeyError" in said
    assert outcomes() == ["missed", "held", "missed"]


@pytest.mark.parametrize("word", ["mlp", "quickstrat"])
def test_a_name_that_has_no_claims_or_is_unknown_is_refused_before_any_study_runs(command, word):
    assert command("reproduce", "quickstart", word)[0] == 2 and not pathlib.Path("runs").exists()


@pytest.mark.parametrize("name", catalogue.studies())
def test_a_shipped_study_says_its_command_and_makes_claims(name):
    file = catalogue.find(name)
    assert f"ablax run {name}" in file.read_text() and catalogue.load(file).claims
