"""Features learned without labels from the digits 5 to 9 help to classify the digits 0 to 4.

    ablax run self_taught

Source: the UFLDL tutorial's exercise on self-taught learning (Ng et al.), which gets about 98%,
against about 96% from pixels. It trains on one half of the training set's 0 to 4 and scores on the
other. So do these claims, on a random half: it is called validation, but nothing is chosen by it.
It costs about two minutes a seed on two cores.
"""

from research import Data, Experiment, Linear
from research.analyses import published
from research.claims import Lower
from research.learners.self_taught import SelfTaught
from research.models.autoencoder import Dense

data = Data("mnist", classes=("0", "1", "2", "3", "4"), val_fraction=0.5)
encoder = SelfTaught(model=Dense(hidden=(200,)), rho=0.1, beta=3, weight_decay=3e-3)
errors = {"pixels": "4%", "features": "2%"}

experiment = Experiment(
    {
        "pixels": Linear(data, l2=1e-4, bias=False),
        "features": Linear(data, l2=1e-4, bias=False, after=encoder),
    },
    seeds=4,
    quick={"after.model.hidden": (16,)},
    claims=[
        *published.ceilings(errors, "val_error"),
        Lower("val_error", {"learner": "features"}, than={"learner": "pixels"}),
    ],
    figures=[published.beside(errors, "val_error")],
)
