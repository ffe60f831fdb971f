"""Whether an autoencoder's units look at one part of an image, or at all of it."""

import numpy as np

from research.models.autoencoder import most_exciting
from research.report.results import Results
from research.store.trained import Trained


def locality(member: Trained, results: Results) -> dict[str, float]:
    """`locality`: the mean `concentration` of the inputs that most excite its units."""
    rows = most_exciting(member.weights["variables"]["params"])
    return {"locality": concentration(rows.reshape(-1, *member.row_shape)).mean()}


def concentration(images: np.ndarray) -> np.ndarray:
    """For [n, height, width, channels], the largest share of each one's sum of squares that a
    window of a third of each side holds: 1 for a small mark, and about 1/9 for an even spread."""
    energy = np.square(images, dtype=float).sum(axis=-1)
    window = [max(1, side // 3) for side in energy.shape[1:]]
    views = np.lib.stride_tricks.sliding_window_view(energy, window, axis=(1, 2))
    most = views.sum(axis=(3, 4)).max(axis=(1, 2))
    return most / np.maximum(energy.sum(axis=(1, 2)), np.finfo(float).tiny)
