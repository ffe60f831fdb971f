"""Studies of networks, and `compare`, from the shell against a peer's whole script.

Ablax's time has start-up, compiling, evaluation, storing the members and the report. PyTorch
runs in the forms that can be fastest for that network; the suite `steps` compares them all.
"""

import cases
import commands
import scores
import stepping
from cases import Axes, Case, mnist
from harness import Row, Side, Timing, sized

HAS_SMOKE = True


def ablax(case: Case, axes: Axes, seeds: int) -> Timing:
    words = cases.words(case, axes)
    timing, rows = commands.study([*words, "--seeds", str(seeds)])
    return timing._replace(result=scores.best_setting(rows, list(axes)), flops=_flops(words, rows))


def _flops(words: list[str], rows: scores.Results) -> float:
    steps = sum(float(row["steps"] or 0) for row in rows)
    return steps * stepping.flops(stepping.resolve(words, 1))


def row(name: str, case: Case, axes: Axes, seeds: int, forms: list[str]) -> Row:
    axes, seeds = {key: sized(values, values[-2:]) for key, values in axes.items()}, sized(seeds, 1)
    peers = [
        cases.peer(f"PyTorch {form}", "torch_study:time", case, axes, seeds, form.split(", "))
        for form in forms
    ]
    return Row(name, Side("Ablax", ablax, (case, axes, seeds)), tuple(peers))


def recipe(experiment: str, data: Case, optimizer: str, epochs: int, batch: int) -> Case:
    train = {"train.epochs": sized(epochs, 1), "train.batch_size": batch}
    return {"experiment": experiment, **data, "optimizer": optimizer, **train}


def compare(case: Case) -> Timing:
    timing, rows = commands.study(cases.words(case))
    return timing._replace(result=scores.tuned(rows))


def fast_mnist(seeds: int) -> Timing:
    """The command's time over its seeds."""
    timing = commands.command(
        "run", "fast_mnist", "--seeds", str(seeds), "--workdir", "w", *sized([], ["--quick"])
    )
    rows = commands.results("w")
    return timing._replace(
        seconds=timing.seconds / seeds,
        result=scores.best_setting(rows, []),
        flops=_flops(["fast_mnist"], rows) / seeds,
    )


TABLE = {"experiment": "compare", "data.source": sized("table-1000-20.csv", "table-120-20.csv")}
TABLE |= {"data.target": "y", "data.val_fraction": 0.2, "data.folds": sized(5, 2)}
QUICKSTART_AXES = {
    "model.activation": sized(["sigmoid", "relu"], ["relu"]),
    "model.norm": sized(["none", "batch"], ["batch"]),
    "optimizer.lr": [0.01, 0.1, 1.0],
}
ROWS = [
    row(
        "quickstart: 48 MLPs on 8 × 8 digits",
        recipe("quickstart", {"data.source": "digits"}, "momentum", 30, 64)
        | {"model.hidden": [64, 64, 64]},
        QUICKSTART_AXES,
        4,
        ["per core", "vmap, per core"],
    ),
    row(
        "16 MLPs 784-256-10 on MNIST, 3 epochs",
        recipe("mlp", mnist(), "adam", 3, 128) | {"model.hidden": [256]},
        {"optimizer.lr": [3e-4, 1e-3, 3e-3, 1e-2]},
        4,
        ["per core"],
    ),
    row(
        "6 LeNet-5s on MNIST, 2 epochs",
        recipe("lenet", mnist(), "adam", 2, 128),
        {"optimizer.lr": [1e-3, 3e-3, 1e-2]},
        2,
        ["per core"],
    ),
    row(
        "2 ResNet-20s on 10,000 images of 32 × 32, 5 epochs",
        recipe("resnet", {"data.source": f"images-{sized(10_000, 60)}-32.npz"}, "adam", 5, 64)
        | {"model.depth": sized(20, 8)},
        {"optimizer.lr": [1e-3, 3e-3]},
        1,
        ["per core"],
    ),
    Row(
        "compare: 1,000 rows by 20 columns, 5 folds",
        Side("Ablax", compare, (TABLE,)),
        (cases.peer("scikit-learn", "scikit_learn:compare", TABLE),),
    ),
    Row("fast_mnist: 5 seeds, per seed", Side("Ablax", fast_mnist, (sized(5, 1),))),
]
