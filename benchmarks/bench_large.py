"""What `make bench` has no time for: more networks, all of MNIST for the SVM, and large counts."""

import bench_classical
import bench_commands
import bench_steps
import cases
import commands
import scores
from cases import Case
from harness import Row, Side, Timing, sized

HAS_SMOKE = True


def queries(case: Case, count: int) -> Timing:
    import numpy as np

    from research.data import sources

    test = sources.load("mnist").test
    picked = np.arange(count) % len(test.y)
    np.savez("queries.npz", x=test.x[picked], y=test.y[picked])
    data = cases.mnist() | {"data.test": "queries.npz", "data.val_fraction": 0}
    timing = commands.command("run", *cases.words(case | data), "--workdir", "w", "--no_report")
    return timing._replace(result=scores.summary(commands.results("w"), ["test_error"]))


def memory(case: Case) -> Row:
    few, many = (
        Side(f"{n:,} queries", queries, (case, n // sized(1, 100))) for n in (10_000, 100_000)
    )
    return Row(f"memory of {case['experiment']} on 60,000 rows, for 10,000 queries", few, (many,))


SVM, GRID = {"C": [5], "gamma": [0.02]}, {"C": [1, 3, 10, 30], "gamma": [0.005, 0.01, 0.02, 0.04]}
ROWS = [
    *bench_steps.FURTHER,
    bench_classical.row("RBF SVM, one fit", "svm", 15_000, SVM, "", "precomputed kernel"),
    bench_classical.row("RBF SVM, one fit", "svm", 60_000, SVM),
    bench_classical.row("RBF SVM, a 4 × 4 grid", "svm", 10_000, GRID, "", "precomputed kernel"),
    bench_classical.row(
        "kNN, 10 values of k", "knn", 60_000, {"k": list(range(1, 11))}, "", "one search"
    ),
    bench_classical.row("kNN, k = 3, Manhattan", "knn", 12_000, {"k": [3], "p": [1]}),
    memory({"experiment": "knn", "k": 3}),
    memory({"experiment": "svm", "C": 5, "gamma": 0.02}),
    Row(
        "10,000 MLPs 64-8-10 for 5 epochs", Side("Ablax", bench_commands.tiny, (sized(10_000, 20),))
    ),
]
