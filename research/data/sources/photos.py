"""Patches of whitened natural images, prepared as in the UFLDL sparse autoencoder exercise.

The two photos are those that scikit-learn installs: china.jpg by danielbuechele and flower.jpg
by vultilion, both CC BY 2.0.
"""

import numpy as np

from research.data.rows import Rows
from research.data.sources import embedded

NAMES = ("china.jpg", "flower.jpg")
PATCHES, TEST_PATCHES = 10_000, 2_000


def load(patch: int = 8) -> Rows:
    """Test patches come from the right-hand fifth of each photo, and the others from the rest."""
    from PIL import Image

    paths = [embedded.folder() / "images" / name for name in NAMES]
    photos = np.stack([whiten(np.asarray(Image.open(path).convert("L"), float)) for path in paths])
    rng, edge = np.random.RandomState(0), photos.shape[2] * 4 // 5
    train = _cut(photos[:, :, :edge], patch, PATCHES, rng)
    test = _cut(photos[:, :, edge:], patch, TEST_PATCHES, rng)

    def rows(patches: np.ndarray, test: Rows | None = None) -> Rows:
        # Into the range of a sigmoid: clipped at three standard deviations, then to [0.1, 0.9].
        x = 0.5 + 0.4 * np.clip(patches / (3 * train.std()), -1, 1)
        unlabelled = np.zeros((len(x), 0))
        return Rows(x[..., None].astype(np.float32), unlabelled, test=test, peak=1, shuffled=True)

    return rows(train, rows(test))


def whiten(image: np.ndarray) -> np.ndarray:
    """Olshausen and Field's filter, f exp(-(f / 0.4)⁴) in cycles per pixel, to unit variance."""
    frequency = np.hypot(np.fft.fftfreq(len(image))[:, None], np.fft.rfftfreq(image.shape[1]))
    gain = frequency * np.exp(-((frequency / 0.4) ** 4))
    # The transform joins opposite sides, which puts false edges along them.
    filtered = np.fft.irfft2(np.fft.rfft2(image) * gain, image.shape)[4:-4, 4:-4]
    return filtered / filtered.std()


def _cut(photos: np.ndarray, size: int, count: int, rng: np.random.RandomState) -> np.ndarray:
    windows = np.lib.stride_tricks.sliding_window_view(photos, (size, size), axis=(1, 2))
    patches = windows[tuple(rng.randint(extent, size=count) for extent in windows.shape[:3])]
    return patches - patches.mean(axis=(1, 2), keepdims=True)
