"""Useless features hurt kNN more than a linear model, and far more than one that can drop them.

    ablax run dimensionality

Each seed draws 200 training rows from two Gaussian classes that differ in two features; the least
possible error is 6.7%. Each method is tuned at each dimension. The lasso can drop a feature, which
is an advantage of its own, so the ridge is here too. It takes a few minutes on two cores.
"""

from research import KNN, Data, Experiment, Linear
from research.analyses.panels import titled
from research.claims import Rises
from research.data.synthetic import Clouds

data = Data(Clouds(rows=2000), limit=200, val_fraction=0.8, test_fraction=0.5)
NOISE = "data.source.useless"
tuned = {"knn.k": [15, 45, 91, 135], "ridge.l2": [0.1, 1.0, 10.0], "lasso.l1": [0.03, 0.1, 0.2]}

experiment = Experiment(
    {"knn": KNN(data), "ridge": Linear(data), "lasso": Linear(data, l2=0)},
    axes={NOISE: [0, 32, 256], **tuned},
    tune=list(tuned),
    seeds=10,
    quick={NOISE: 32},
    claims=[
        Rises("test_error", along=NOISE, where={"learner": "knn"}, than={"learner": linear})
        for linear in ("ridge", "lasso")
    ],
    figures=[titled("kNN and two logistic regressions", NOISE, "features of pure noise")],
)
