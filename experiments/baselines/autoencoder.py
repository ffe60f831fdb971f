"""A sparse autoencoder on patches of photos, where it learns oriented filters.

ablax run autoencoder beta=0,3
ablax run autoencoder data.source=mnist 'model.hidden=[256,32]' beta=0 optimizer=adam train.epochs=9

A smaller `rho` or more weight decay gives cleaner edge detectors and worse reconstructions. With 25
units and rho=0.01, as in the `edges` study, too few are active to rebuild a patch.
"""

from research import Data, Experiment
from research.learners.autoencoder import Autoencoder
from research.models.autoencoder import Dense

experiment = Experiment(
    Autoencoder(
        data=Data("photos", patch=8),
        model=Dense(hidden=(100,)),
        rho=0.02,
        beta=3,
        weight_decay=4e-5,
    )
)
