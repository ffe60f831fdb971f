import dataclasses
import functools
from typing import Annotated, Literal

import flax.linen as nn
import hypothesis.strategies as st
import optax
import pytest
from hypothesis import given

from research import Experiment, InputError, Key, Learner, Supervised, Train
from research.config import grammar, keys
from research.config.sweep import Request, Sweep
from research.learners.optimizers import Adam
from research.models.mlp import MLP


@dataclasses.dataclass(frozen=True)
class Toy(Learner):
    a: int = 1
    b: Annotated[float, Key(traced=True, at_least=0)] = 0.5
    kind: Literal["flat", "curved"] = "flat"
    bend: Annotated[float, Key(when=lambda self: self.kind == "curved")] = 1.0
    sizes: tuple[int, ...] = ()
    note: str | None = None
    flag: bool = False


def settings(experiment, *overrides, **flags):
    experiment = experiment if isinstance(experiment, Experiment) else Experiment(experiment)
    sweep = Sweep(experiment, Request(overrides, **flags))
    return sweep, sweep.settings(lambda _, learner: learner)


def table(experiment, *overrides, **flags):
    sweep, found = settings(experiment, *overrides, **flags)
    return [tuple(row.values()) for row in sweep.labels(found)]


@pytest.mark.parametrize(
    ("word", "expected"),
    [
        ("b=1,2e-1", [1.0, 0.2]),
        ("b=log(1e-4,1e-2,3)", [0.0001, 0.001, 0.01]),
        ("b=0,lin(0.1, 0.3, 3)", [0.0, 0.1, 0.2, 0.3]),
        ("a=range(1,4)", [1, 2, 3]),
        ("a=range(9,0,-4),1e3", [9, 5, 1, 1000]),
        ("a=log(1,10,3)", [1, 3, 10]),
        ("sizes=[256],[128,128],[],64", [(256,), (128, 128), (), (64,)]),
        ('note="x,y",none,"none",7', ["x,y", None, "none", "7"]),
        ("flag=True,no", [True, False]),
        ("kind=Curved", ["curved"]),
        ("b=1,1.0", [1.0]),
    ],
)
def test_the_fields_type_reads_the_text(word, expected):
    found = [getattr(s.learner, word.partition("=")[0]) for s in settings(Toy(), word)[1]]
    assert found == expected
    assert list(map(type, found)) == list(map(type, expected))


@given(st.lists(st.lists(st.integers(0, 999), max_size=3).map(tuple), min_size=1, unique=True))
def test_values_as_tables_spell_them_read_back_the_same(sizes):
    word = "sizes=" + ",".join(map(keys.text, sizes))
    assert [s.learner.sizes for s in settings(Toy(), word)[1]] == sizes


@given(st.text('ab=,[]()"1.-loginrae ', max_size=14))
def test_any_text_is_parsed_or_refused_cleanly(text):
    try:
        assert grammar.parse(f"a={text}")[1]
    except InputError as error:
        assert str(error).startswith("a=")


def test_axes_multiply_zip_or_vary_alone():
    axes = ("a=2,3", "b=7,8")
    assert table(Toy(), *axes) == [(2, 7), (2, 8), (3, 7), (3, 8)]
    assert table(Toy(), *axes, zip=[["a", "b"]]) == [(2, 7), (3, 8)]
    alone = table(Toy(), "a=1,3", "b=7,8", one_at_a_time=True)
    assert alone == [(1, 0.5), (3, 0.5), (1, 7), (1, 8)]


@given(st.integers(1, 40))
def test_a_larger_random_sample_extends_a_smaller_without_repeats(n):
    axes = ("a=range(6)", "kind=flat,curved", "bend=1,2,3,4")
    small, large = (table(Toy(), *axes, random=count) for count in (n, n + 3))
    assert len(set(small)) == len(small) == min(n, 30)
    assert set(small) <= set(large)


def test_a_huge_grid_can_be_sampled():
    assert len(table(Toy(), "a=range(99999)", "b=lin(0,1,99999)", random=5)) == 5


def test_a_key_applies_only_where_it_is_used():
    assert table(Toy(), "kind=flat,curved", "bend=2,3") == [("flat",), ("curved", 2), ("curved", 3)]
    found = table(Supervised(), "optimizer=sgd,momentum", "optimizer.momentum=0.5,0.9")
    assert found == [("sgd",), ("momentum", 0.5), ("momentum", 0.9)]


def test_an_override_replaces_the_experiments_axis():
    experiment = Experiment(Toy(kind="curved"), axes={"a": [1, 2], "bend": [5, 6]})
    assert table(experiment, "a=9") == [(5,), (6,)]
    assert table(experiment, "kind=flat") == [(1,), (2,)]
    with pytest.raises(InputError, match="unknown key 'typo'"):
        table(Experiment(Toy(), axes={"typo": [1, 2]}), "a=9")


def test_named_learners_are_a_column_and_can_be_addressed():
    experiment = Experiment({"one": Toy(), "two": Toy(), "net": Supervised()})
    assert table(experiment, "one.a=4,5") == [("one", 4), ("one", 5), ("two",), ("net",)]
    _, found = settings(experiment, "learner=two,one", "two.a=3", "a=2")
    assert [(s.name, s.learner.a) for s in found] == [("two", 3), ("one", 2)]


def test_steps_and_epochs_override_each_other():
    by_steps = Supervised(train=Train(steps=5))
    assert "train.steps" in (values := settings(by_steps)[1][0].values)
    assert "train.epochs" not in values
    assert settings(by_steps, "train.epochs=3")[1][0].learner.train == Train(epochs=3)
    assert table(Experiment(by_steps, axes={"train.steps": [1, 2]}), "train.epochs=3") == [()]


def test_swapping_the_optimiser_keeps_the_experiments_schedule():
    learner = Supervised(optimizer=Adam(schedule="step"))
    sgd = settings(learner, "optimizer=sgd")[1][0].learner.optimizer
    assert (sgd.schedule, sgd.lr) == ("step", 0.1)


def test_only_static_keys_make_another_group():
    _, found = settings(Supervised(), "optimizer.lr=1,2", "model.dropout=0,.5", "model.hidden=8,9")
    assert len(found) == 8
    assert len({setting.signature for setting in found}) == 2


def test_a_users_parts_get_names_that_tell_them_apart():
    class Wide(nn.Module):
        sizes: list = dataclasses.field(default_factory=lambda: [1])
        act: object = nn.relu

    def focal(logits, labels, gamma=1): ...

    def rows(key, values, *overrides):
        return table(Experiment(Supervised(model=Wide()), axes={key: values}), *overrides)

    losses = [focal, functools.partial(focal, gamma=2), lambda *_: 0, lambda *_: 1]
    assert rows("loss", losses) == [("focal",), ("focal(gamma=2)",), ("lambda",), ("lambda_2",)]
    assert rows("loss", losses, "loss=hinge,focal") == [("hinge",), ("focal",)]
    assert rows("optimizer", [optax.lion, optax.sgd(1)]) == [("lion",), ("custom",)]
    assert rows("optimizer", {"a": optax.sgd(1), "b": optax.sgd(2)}) == [("a",), ("b",)]
    assert rows("model", [MLP(hidden=(1,)), MLP(hidden=(2,))]) == [("mlp", [1]), ("mlp", [2])]
    assert rows("model.act", [nn.tanh, nn.relu]) == [("tanh",), ("relu",)]


@pytest.mark.parametrize(
    ("overrides", "flags", "message"),
    [
        (["bend=2"], {}, "no effect on any member"),
        (["a=1.5"], {}, "expected a whole number"),
        (["b=nan"], {}, "out of range"),
        (["b=inf"], {}, "finite"),
        (["kind=round"], {}, "one of flat, curved"),
        (["a=1,,2"], {}, "missing"),
        (["sizes=[1,2"], {}, "closing ]"),
        (["b=log(0,1,3)"], {}, "above 0"),
        (["a=range(3,3)"], {}, "no values"),
        (["a=range(0,1000000000000)"], {}, "over the limit"),
        (["a=1", "a=2"], {}, "given twice"),
        (["data=digits"], {}, "source"),
        (["a"], {}, "KEY=VALUE"),
        (["a=1,2", "b=1,2,3"], {"zip": [["a", "b"]]}, "a has 2, b has 3"),
        (["a=1,2"], {"zip": [["a", "z"]]}, "unknown axis"),
        ([], {"seeds": 0}, "at least 1"),
    ],
)
def test_bad_sweeps_are_refused_with_the_cause(overrides, flags, message):
    with pytest.raises(InputError, match=message):
        settings(Toy(), *overrides, **flags)
