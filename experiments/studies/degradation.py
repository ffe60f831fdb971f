"""A deeper plain network has a higher training error, and shortcuts remove that.

    ablax run degradation

After He et al. (2016), with their CIFAR networks on 8 × 8 digits, and 300 steps for each. The plain
network still fits at 20 layers and fails at 44. The rate is the better of 0.01 and 0.05 for a plain
network of 32 layers, by validation. It costs about a minute of CPU time a seed.
"""

from research import Data, Experiment, Supervised, Train
from research.analyses import shortcuts
from research.claims import Close, Rises
from research.learners.optimizers import Momentum
from research.models.resnet import ResNet

plain, residual = {"model.shortcuts": False}, {"model.shortcuts": True}

experiment = Experiment(
    Supervised(
        Data("digits"),
        ResNet(),
        optimizer=Momentum(0.01),
        train=Train(steps=300, batch_size=32),
        weight_decay=1e-4,
    ),
    axes={"model.shortcuts": [False, True], "model.depth": [8, 20, 44]},
    seeds=6,
    baseline={"model.depth": 8},
    quick={"model.depth": [8], "model.width": 0.25},
    claims=[
        Rises("train_error", along="model.depth", where=plain),
        Rises("train_error", along="model.depth", where=plain, than=residual),
        Close("train_error", residual | {"model.depth": [20, 44]}, {"model.depth": 8}, margin=0.01),
    ],
    figures=[shortcuts.curves_by_depth],
)
