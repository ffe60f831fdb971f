"""LSTM and GRU cells, with gates set for long memory, hold a value longer than the plain RNN.

    ablax run memory

In this adding problem, after Hochreiter and Schmidhuber (1997), two marked values in a sequence
must be averaged at its end, and an answer within 0.04 is right. Always answering a half is right
15% of the time. Each cell gets 1,000 steps at the better of two learning rates; 0.001 and 0.1 do
not help the plain one. It takes about 30 s of CPU time a seed on two cores.
"""

from research import Data, Experiment, Supervised, Train
from research.analyses.fits import accuracy_within
from research.analyses.panels import titled
from research.claims import Falls, Higher, Within
from research.data.synthetic import Adding
from research.models.rnn import RNN

LAG = "data.source.lag"
gated, plain = {"model.cell": ["gru", "lstm"]}, {"model.cell": "rnn"}

experiment = Experiment(
    Supervised(
        Data(Adding(rows=3000), scale="none"),
        model=RNN(hidden=(16,), memory=100),
        train=Train(steps=1000, batch_size=32),
    ),
    axes={
        "model.cell": ["rnn", "gru", "lstm"],
        LAG: [5, 20, 80],
        "optimizer.lr": [5e-3, 2e-2],
    },
    tune=["optimizer.lr"],
    seeds=4,
    quick={"model.cell": "gru", LAG: 5, "optimizer.lr": 2e-2},
    measures=[accuracy_within(0.04)],
    claims=[
        Falls("test_accuracy", along=LAG, where=plain),
        Higher("test_accuracy", gated | {LAG: 80}, than=plain),
        Within("test_accuracy", at_least=0.9, where=gated),
    ],
    figures=[
        titled("The adding problem, to within 0.04", LAG, "lag", "test_accuracy", ylim=(0, 1.05))
    ],
)
