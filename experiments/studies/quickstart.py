"""Does the activation matter in a deep MLP? Much less once there is BatchNorm.

    ablax run quickstart

Three hidden layers learn 8 × 8 digits by SGD with momentum. Without normalisation, sigmoid units
learn poorly at all three rates, and ReLU units fail at the highest. With it, every setting learns.
"""

from research import Data, Experiment, Supervised, Train
from research.claims import Higher, Within
from research.models.mlp import MLP

PLAIN, NORMALISED = {"model.norm": "none"}, {"model.norm": "batch"}

experiment = Experiment(
    Supervised(
        data=Data("digits"),
        model=MLP(hidden=(64, 64, 64)),
        optimizer="momentum",
        train=Train(epochs=30, batch_size=64),
    ),
    axes={
        "model.activation": ["sigmoid", "relu"],
        "model.norm": ["none", "batch"],
        "optimizer.lr": [0.01, 0.1, 1.0],
    },
    seeds=8,
    claims=[
        Higher("test_error", PLAIN | {"model.activation": "sigmoid"}, than=NORMALISED),
        Higher("test_error", PLAIN | {"model.activation": "relu", "optimizer.lr": 1.0}, NORMALISED),
        Within("test_error", at_most=0.1, where=NORMALISED),
    ],
)
