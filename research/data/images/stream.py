"""Batches of images that are decoded ahead of the step that needs them."""

import concurrent.futures
import threading
from collections.abc import Callable, Generator

import numpy as np

from research.data.images.encoded import Encoded

Order = Callable[[int], tuple[np.ndarray, np.ndarray | None]]


def batches(
    x: Encoded, order: Order, start: int, stop: int, ahead: int = 2
) -> Generator[np.ndarray, None, None]:
    """For each i in range(start, stop), `x[rows].read(crops)` where `rows, crops = order(i)`.

    At most `ahead` batches are held besides the one given out. `order` is called in another
    thread, one call at a time. All the work is in threads, since a process with JAX cannot fork.
    """
    import grain

    if start >= stop:
        return
    closed, busy = threading.Event(), threading.Lock()

    def batch(index: int) -> np.ndarray | Exception:
        with busy:
            try:
                if closed.is_set():
                    raise concurrent.futures.CancelledError
                rows, crops = order(index)
                return x[rows].read(crops, closed)
            except Exception as error:
                return error  # Grain would add to its message

    # One batch at a time, on every core: the next one is then ready as early as it can be.
    options = grain.ReadOptions(num_threads=1, prefetch_buffer_size=ahead)
    loader = iter(grain.MapDataset.range(start, stop).map(batch).to_iter_dataset(options))
    try:
        for pixels in loader:
            if isinstance(pixels, Exception):
                raise pixels
            yield pixels
    finally:
        closed.set()
        with busy:
            loader.close()
