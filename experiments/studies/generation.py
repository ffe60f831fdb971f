"""A GAN comes to cover all ten digits, and its Fréchet distance falls with training.

    ablax run generation

The dense GAN of Goodfellow et al. (2014), on MNIST. Each length is a run of its own, with a whole
learning-rate schedule. A small classifier gives the features for the distance, and says which
digits the samples are. One of the four seeds covers only nine, so the first claim is missed.
It costs about 2 minutes of CPU time.
"""

from research import Data, Experiment
from research.analyses import samples
from research.claims import Falls, Within
from research.learners.gan import GAN

experiment = Experiment(
    GAN(Data("mnist", val_fraction=0.03)),
    axes={"train.steps": [400, 1600, 6400]},
    seeds=4,
    quick={"train.steps": [100]},
    claims=[
        Within("test_coverage", at_least=1, where={"train.steps": 6400}),
        Falls("test_frechet", along="train.steps", log=True),
    ],
    figures=[samples.samples_by_setting],
)
