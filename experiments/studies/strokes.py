"""On handwritten digits, a sparse autoencoder learns pen strokes, at a mean activation near ρ.

    ablax run strokes

Source: the UFLDL tutorial's exercise on vectorisation (Ng et al.). A stroke is a mark in one place
that runs one way, so its units should be more local and more oriented than those of β = 0.
It costs about a minute a seed on two cores.
"""

from research import Autoencoder, Data, Experiment
from research.analyses.locality import locality
from research.analyses.sparsity import most_exciting_inputs, orientation, sparsity_penalty
from research.claims import Higher, Within
from research.models.autoencoder import Dense

experiment = Experiment(
    Autoencoder(
        Data("mnist", val_fraction=0, limit=10_000),
        model=Dense(hidden=(196,)),
        rho=0.1,
        weight_decay=3e-3,
    ),
    axes={"beta": [0.0, 3.0]},
    seeds=4,
    quick={"model.hidden": (16,)},
    measures=[locality, orientation],
    claims=[
        Within("mean_activation", at_least=0.09, at_most=0.11, where={"beta": 3}),
        Higher("locality", {"beta": 3}, than={"beta": 0}),
        Higher("orientation", {"beta": 3}, than={"beta": 0}),
    ],
    figures=[most_exciting_inputs, sparsity_penalty],
)
