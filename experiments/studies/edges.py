"""Sparsity makes an autoencoder learn edge detectors.

    ablax run edges

The 8 × 8 recipe is that of the UFLDL sparse autoencoder exercise, and 10 × 10 with 100 units is the
picture in its notes (Ng, 2011). Patches come from two whitened photos, which do not keep every unit
busy: the dark tiles are units that learned no pattern. It takes about 40 s of CPU time on two
cores.
"""

from research import Autoencoder, Data, Experiment
from research.analyses.sparsity import most_exciting_inputs, orientation, sparsity_penalty
from research.claims import Higher, Within

experiment = Experiment(
    Autoencoder(Data("photos", val_fraction=0), rho=0.01, weight_decay=1e-4),
    axes={"data.patch": [8, 10], "model.hidden": [(25,), (100,)], "beta": [0.0, 3.0]},
    zip=[["data.patch", "model.hidden"]],
    seeds=4,
    quick={"data.patch": 8, "model.hidden": (25,)},
    measures=[orientation],
    claims=[
        Higher("orientation", {"beta": 3.0}, than={"beta": 0.0}),
        Within("mean_activation", at_least=0.005, at_most=0.02, where={"beta": 3.0}),
    ],
    figures=[most_exciting_inputs, sparsity_penalty],
)
