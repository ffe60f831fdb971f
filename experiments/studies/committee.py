"""A committee of CNNs trained on distorted digits gets at most 0.23% of MNIST's test set wrong.

    ablax run committee

Source: Ciresan, Meier and Schmidhuber (2012), who used 35 networks. These are eight deeper ones
with BatchNorm, each as it is after its last epoch, and the committee averages their probabilities.

It needs a GPU. The recipe is untuned. With Ablax 0.3.0 on an H100 it gave 0.21%, from members of
0.247 ± 0.027%, in five minutes.
"""

from research import Data, Experiment, Supervised, Train
from research.analyses.committees import committee_error, committee_mistakes
from research.claims import Within
from research.data.augment import Affine
from research.learners.optimizers import AdamW
from research.models.cnn import CNN

experiment = Experiment(
    Supervised(
        Data("mnist", val_fraction=0, augment=Affine(rotation=10, shift=0.1, shear=10, zoom=0.2)),
        model=CNN(
            depth=9,
            features=(64, 64, 64, 128, 128, 128, 256),
            pools=3,
            hidden=(),
            norm="batch",
            dropout=0.3,
            dtype="bfloat16",
        ),
        optimizer=AdamW(lr=2e-3),
        weight_decay=0.05,
        label_smoothing=0.1,
        train=Train(epochs=25, batch_size=128),
    ),
    seeds=8,
    quick={"model.depth": 2, "model.features": (16,), "model.dtype": "float32", "train.steps": 200},
    measures=[committee_error],
    claims=[Within("committee_error", at_most="0.23%")],
    figures=[committee_mistakes],
    accelerators=1,
)
