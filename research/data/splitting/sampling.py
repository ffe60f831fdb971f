"""Which rows are held out. Nothing here depends on a member's seed."""

import numpy as np


def sample(strata: np.ndarray, count: int, rng: np.random.RandomState) -> np.ndarray:
    """A mask of `count` rows, in which each stratum has its share to within a row or two.

    Each stratum's rows are spread evenly over (0, 1] in random order, and the lowest are taken.
    So a larger sample contains a smaller one, and a stratum's last row is taken last of all.
    """
    sizes, rank = np.bincount(strata), _ranks(strata, rng)
    position = np.where(rank == sizes[strata] - 1, 1, (rank + 0.5) / sizes[strata])
    chosen = np.zeros(len(strata), bool)
    chosen[np.lexsort((rng.random_sample(len(strata)), position))[:count]] = True
    return chosen


def pick(strata: np.ndarray, counts: np.ndarray, rng: np.random.RandomState) -> np.ndarray:
    """A mask of exactly `counts[s]` random rows from each stratum s."""
    return _ranks(strata, rng) < counts[strata]


def hold_out(strata: np.ndarray, fraction: float, rng: np.random.RandomState) -> np.ndarray:
    """A stratified mask of about that fraction of the rows."""
    return sample(strata, max(round(fraction * len(strata)), 1) if fraction else 0, rng)


def folds(strata: np.ndarray, count: int, rng: np.random.RandomState) -> np.ndarray:
    """Each row's fold. Rows are shuffled, and dealt out stratum by stratum."""
    sizes = np.bincount(strata)
    return (_ranks(strata, rng) + (np.cumsum(sizes) - sizes)[strata]) % count


def training_counts(
    strata: np.ndarray, count: int, val_fraction: float, rng: np.random.RandomState
) -> np.ndarray:
    """How many rows of each stratum every one of `count` folds can train on.

    With the same counts, folds share one compiled program. The odd rows go to validation.
    """
    sizes = np.bincount(strata)
    fewest = np.repeat(np.arange(len(sizes)), sizes - -(-sizes // count))
    return np.bincount(fewest[~hold_out(fewest, val_fraction, rng)], minlength=len(sizes))


def strata_of(y: np.ndarray, task: str) -> np.ndarray:
    """Classes, or for regression up to ten bands of the first target with equal counts."""
    if task == "classify":
        return y
    if task == "unlabelled":
        return np.zeros(len(y), int)
    rank = np.argsort(np.argsort(y[:, 0], kind="stable"))
    return rank * min(max(len(y) // 10, 1), 10) // len(y)


def _ranks(strata: np.ndarray, rng: np.random.RandomState) -> np.ndarray:
    """Each row's place in a random order of its stratum."""
    sizes = np.bincount(strata)
    order = np.lexsort((rng.random_sample(len(strata)), strata))
    rank = np.empty(len(strata), int)
    rank[order] = np.arange(len(strata)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return rank
