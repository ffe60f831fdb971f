"""With polynomial degree, training error falls and test error turns up; ridge all but stops it.

    ablax run overfitting

Each seed draws 15 noisy points of a sine wave, as in Bishop (2006), section 1.1. No fit can beat
the noise, an RMSE of 0.25. With a tuned ridge the error still creeps up past degree 3, but by under
0.1, where without one it grows manyfold. A few wild fits make that claim need many seeds, and
so a minute or two.
"""

from research import Data, Experiment, LeastSquares
from research.analyses.fits import fitted_curves
from research.analyses.panels import titled
from research.claims import Close, Falls, Lower, Rises
from research.data.synthetic import Sine

data = Data(Sine(noise=0.25), limit=15, val_fraction=0.5, test_fraction=0.5, scale="none")
plain, ridge = {"learner": "plain"}, {"learner": "ridge"}

experiment = Experiment(
    {"plain": LeastSquares(data), "ridge": LeastSquares(data)},
    axes={"degree": [1, 3, 6, 9, 12], "ridge.ridge": [1e-5, 1e-4, 1e-3, 1e-2, 0.1]},
    tune=["ridge.ridge"],
    seeds=100,
    quick={"degree": 9, "ridge.ridge": 0.01},
    claims=[
        Falls("train_rmse", along="degree", where=plain),
        Lower("test_rmse", plain | {"degree": 3}, than={"degree": 1}),
        # In factors, since a few wild fits would swamp a mean.
        Rises("test_rmse", along="degree", where=plain | {"degree": [3, 6, 9, 12]}, log=True),
        Close("test_rmse", ridge | {"degree": [6, 9, 12]}, than=plain | {"degree": 3}, margin=0.1),
    ],
    figures=[
        fitted_curves,
        titled(
            "Error on seen and unseen rows", "degree", "degree", metric=["train_rmse", "test_rmse"]
        ),
    ],
)
