"""Streaming JPEG files with ImageNet's training crops, against PyTorch's DataLoader.

The files are cut from scikit-learn's two photographs, and lie in the page cache. Both sides give
uint8 batches of 224 × 224 from the same crops' distribution, and nothing trains meanwhile.
"""

import importlib.util
import os
import pathlib
from typing import Any

import numpy as np
from harness import Row, Side, Timing, best_of
from PIL import Image

BATCH, SIDE, DISTINCT = 64, 224, 32


def folder(count: int, width: int) -> list[pathlib.Path]:
    """`count` files of 4:3 photographs in ten classes. Beyond the first few they are hard links."""
    home = pathlib.Path(importlib.util.find_spec("sklearn").origin).parent
    paths = [pathlib.Path(f"photos/{index % 10}/{index}.jpg") for index in range(count)]
    for index, path in enumerate(paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        if index >= DISTINCT:
            os.link(paths[index % DISTINCT], path)
            continue
        photo = Image.open(home / "datasets/images" / ("china.jpg", "flower.jpg")[index % 2])
        part = (4 * index, index, 4 * index + 500, index + 375)
        photo.resize((width, width * 3 // 4), Image.Resampling.BICUBIC, part).save(path, quality=95)
    return paths


def ours(count: int, width: int, repeats: int = 3) -> Timing:
    from research.data.images import stream
    from research.data.sources import image_folders

    folder(count, width)
    x = image_folders.read("photos", SIDE).x
    shuffled, seen = np.random.default_rng(0).permutation(count), []

    def order(step: int) -> tuple[np.ndarray, np.ndarray]:
        area, aspect, down, across, mirror = np.random.default_rng(step).random((5, BATCH))
        crops = [0.08 + 0.92 * area, (4 / 3) ** (2 * aspect - 1), down, across, mirror < 0.5]
        return shuffled[step * BATCH :][:BATCH], np.stack(crops, axis=1, dtype=np.float32)

    def epoch() -> None:
        seen[:] = map(glance, stream.batches(x, order, 0, count // BATCH))

    return Timing(best_of(repeats, epoch) / count, f"mean pixel {np.mean(seen):.0f}")


def glance(batch: Any) -> float:
    return float(np.asarray(batch)[:, ::32, ::32].mean())


class Cropped:
    """torchvision's ImageFolder, RandomResizedCrop and RandomHorizontalFlip, in Pillow's calls."""

    def __init__(self, paths: list[pathlib.Path]) -> None:
        self.paths = paths

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> np.ndarray:
        rng = np.random.default_rng(index)
        image = Image.open(self.paths[index]).convert("RGB")
        width, height = image.size
        for _ in range(10):
            area = rng.uniform(0.08, 1) * image.width * image.height
            aspect = (4 / 3) ** rng.uniform(-1, 1)
            wanted = round((area * aspect) ** 0.5), round((area / aspect) ** 0.5)
            if wanted[0] <= image.width and wanted[1] <= image.height:
                width, height = wanted
                break
        left, top = rng.integers([image.width - width + 1, image.height - height + 1])
        image = image.crop((left, top, left + width, top + height))
        image = image.resize((SIDE, SIDE), Image.Resampling.BILINEAR)
        if rng.random() < 0.5:
            image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        return np.array(image)


def pytorch(count: int, width: int) -> Timing:
    """The best of a few numbers of workers, which are kept alive between epochs."""
    from torch.utils.data import DataLoader

    from research.process.machine import cores

    data, seen = Cropped(folder(count, width)), []

    def timed(workers: int) -> float:
        loader = DataLoader(data, BATCH, True, num_workers=workers, persistent_workers=True)

        def epoch() -> None:
            seen[:] = map(glance, loader)

        return best_of(3, epoch) / count

    seconds, workers = min((timed(n), n) for n in {max(1, cores() - 1), cores(), 2 * cores()})
    return Timing(seconds, f"mean pixel {np.mean(seen):.0f}, {workers} workers")


ROWS = [
    *(
        Row(
            f"stream JPEGs of {width} × {width * 3 // 4} with ImageNet's crops, per image",
            Side("ablax", ours, (count, width)),
            (Side("PyTorch DataLoader", pytorch, (count, width)),),
            "µs",
        )
        for count, width in [(2048, 500), (256, 2000)]
    ),
    Row(
        "peak memory for an epoch of a streamed set, and of one ten times larger",
        Side("2,048 images, 0.3 GB decoded", ours, (2048, 500, 1)),
        (Side("20,480 images, 3.1 GB decoded", ours, (20480, 500, 1)),),
        "µs",
    ),
]
