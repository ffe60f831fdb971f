"""Which of the usual choices matter to a tuned CNN, changed one at a time?

    ablax run tricks

The network learns 1,000 MNIST digits of 14 × 14, at the best of four learning rates by validation.
Every other change keeps that rate and the 800 steps, so one that looks harmful may only need
others. It costs about 30 s of CPU time a seed.
"""

from research import Data, Experiment, Supervised, Train
from research.analyses import changes
from research.claims import Higher, Lower
from research.learners.optimizers import Adam
from research.models.cnn import CNN

axes: dict[str, list] = {
    "model.init": ["small"],
    "model.activation": ["sigmoid"],
    "model.depth": [1, 4],
    "model.features": [(4, 8)],
    "model.kernel": [5],
    "model.pool_window": [3],
    "model.norm": ["batch"],
    "optimizer.lr": [0.001, 0.1],
    "model.dropout": [0.25],
    "data.augment": ["affine"],
}

experiment = Experiment(
    Supervised(
        Data("mnist", image_size=14, limit=1000, val_fraction=0.03),
        CNN(),
        optimizer=Adam(0.01),
        train=Train(steps=800, batch_size=32),
    ),
    axes=axes,
    one_at_a_time=True,
    seeds=6,
    quick={key: values[0] for key, values in axes.items()} | {"optimizer.lr": [0.001, 0.1]},
    claims=[
        Lower("test_error", {"data.augment": "affine"}, than={"data.augment": None}),
        Higher("test_error", {"optimizer.lr": [0.001, 0.1]}, than={"optimizer.lr": 0.01}),
    ],
    figures=[changes.effects],
)
