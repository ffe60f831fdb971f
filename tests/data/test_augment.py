import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage

import research
from research import InputError, randomness
from research.data import augment
from research.data.sources import photos

KEY = randomness.key(0)
IMAGES = np.random.default_rng(0).random((64, 8, 10, 2), np.float32)


def apply(change, images=IMAGES, blank=0.0):
    """With every key traced, as in a study."""
    traced = jax.jit(lambda values: dataclasses.replace(change, **values)(KEY, images, blank))
    return np.asarray(traced(dataclasses.asdict(change)))


def test_resampling_is_bilinear_with_blank_outside():
    y, x = np.random.default_rng(1).uniform(-8, 8, (2, 1, 8, 10)).astype(np.float32)
    found = augment.resample(jnp.asarray(IMAGES[:1]), y, x, blank=-1.0)
    at = [y[0] + 3.5, x[0] + 4.5]
    expected = ndimage.map_coordinates(
        IMAGES[0, ..., 1], at, order=1, mode="grid-constant", cval=-1
    )
    assert_allclose(found[0, ..., 1], expected, atol=1e-5)


@pytest.mark.parametrize(
    "change", [augment.CropFlip(0, 0), augment.Affine(0, 0, 0, 0), augment.Elastic(0.0)]
)
def test_zero_strength_changes_nothing(change):
    assert_allclose(apply(change), IMAGES, atol=1e-6)


def test_crop_flip_makes_every_whole_shift_and_mirror_and_nothing_else():
    padded = np.pad(IMAGES[0], [(1, 1), (1, 1), (0, 0)])
    crops = [padded[y : y + 8, x : x + 10] for y in range(3) for x in range(3)]
    crops = np.array(crops + [crop[:, ::-1] for crop in crops])
    found = apply(augment.CropFlip(), np.repeat(IMAGES[:1], 400, axis=0))
    matches = (found[:, None] == crops).all(axis=(2, 3, 4))
    assert matches.any(axis=1).all() and matches.sum(axis=0).min() >= 8


def test_a_rotation_stays_within_its_key_and_fills_it():
    ramp = np.broadcast_to(np.arange(21.0, dtype=np.float32)[:, None], (200, 21, 21, 1))
    found = apply(augment.Affine(30, 0, 0, 0), ramp)[..., 0]
    slope = found[:, 11, 10] - found[:, 10, 10], found[:, 10, 11] - found[:, 10, 10]
    angles = np.degrees(np.arctan2(*slope))
    assert -30.01 < angles.min() < -27 and 27 < angles.max() < 30.01


def test_elastic_displacements_are_simards():
    ramp = np.broadcast_to(np.arange(28.0, dtype=np.float32)[:, None], (500, 28, 28, 1))
    moved = (apply(augment.Elastic(), ramp) - ramp)[:, 12:16, 12:16]
    noise = np.random.default_rng(0).uniform(-1, 1, (500, 28, 28))
    expected = 34 * ndimage.gaussian_filter(noise, (0, 4, 4), mode="constant")[:, 12:16, 12:16]
    assert moved.std() == pytest.approx(expected.std(), rel=0.1)


def test_an_imagenet_crop_stays_inside_the_image():
    assert_allclose(apply(augment.ImageNet(), np.ones_like(IMAGES)), 1, atol=1e-5)
    assert np.abs(apply(augment.ImageNet()) - IMAGES).mean() > 0.1


def test_strengths_share_a_program_and_only_batched_learners_have_them():
    axes = ("data.augment=affine", "data.augment.rotation=0,90", "train.epochs=3")
    results = research.run("mlp", *axes, workdir="w", quiet=True)
    assert (results["width"] == 2).all() and results["test_error"].diff()[1] > 0.05
    with pytest.raises(InputError, match="no effect"):
        research.run("knn", "data.augment=affine")
    with pytest.raises(InputError, match="needs images"):
        research.run("mlp", "data.augment=affine", "data.source=diabetes")


def test_photo_patches_are_whitened_and_fit_a_sigmoid():
    rows = photos.load(10)
    assert rows.x.shape == (10_000, 10, 10, 1) and len(rows.test.x) == 2000
    assert_allclose([rows.x.min(), rows.x.mean(), rows.x.max()], [0.1, 0.5, 0.9], atol=2e-3)
    assert abs(np.corrcoef(rows.x[:, 3, 3, 0], rows.x[:, 3, 6, 0])[0, 1]) < 0.2
