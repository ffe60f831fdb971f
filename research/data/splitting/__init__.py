"""Divides a source's rows into training, validation and test rows, as a `Data` asks."""

import numpy as np

from research.data.rows import Rows
from research.data.spec import Data
from research.data.splitting import sampling
from research.errors import InputError


class Splitter:
    """Its methods draw from one random stream, so the order in which they are called matters."""

    def __init__(self, data: Data, task: str):
        self._data, self._task = data, task
        # RandomState, because NumPy promises that its stream will never change. Seeded with a
        # plain number, it would repeat the values of data made after `np.random.seed(0)`.
        seed = data.split_seed % 2**32
        self._rng = np.random.RandomState(seed if data.old_stream else [seed, 0, 4])

    def split(self, pool: Rows, val: Rows | None, test: Rows | None) -> dict[str, Rows]:
        """Holds out the test rows and then the validation rows, where they are not given."""
        if self._data.folds:
            return self._fold(pool, self._data.folds)
        if test is None:
            pool, test = self._divide(pool, self._data.test_fraction)
        if val is None:
            pool, val = self._divide(pool, self._data.val_fraction)
        return {"train": pool, "val": val, "test": test}

    def limit(self, train: Rows) -> Rows:
        """At most `data.limit` rows. Resampled ones have the same class counts for every seed."""
        limit, strata = self._data.limit, sampling.strata_of(train.y, self._task)
        if self._data.resample:
            if limit is None or limit >= len(strata):
                raise InputError(
                    f"data.resample needs a data.limit below the {len(strata):,} training rows"
                )
            usual = strata[sampling.sample(strata, limit, self._rng)]
            counts = np.bincount(usual, minlength=strata.max() + 1)
            own = np.random.RandomState([self._data.draw, 2])
            return train.take(sampling.pick(strata, counts, own))
        if limit is None:
            return train
        if train.shuffled or train.queries is not None:
            return train.take(np.arange(min(limit, len(train.x))))
        return train.take(sampling.sample(strata, limit, self._rng))

    def _fold(self, pool: Rows, count: int) -> dict[str, Rows]:
        (strata, units), fraction = self._units(pool), self._data.val_fraction
        is_grouped = pool.groups is not None or pool.queries is not None
        if len(strata) < count:
            kind = "groups" if is_grouped else "rows"
            raise InputError(
                f"data.folds={count} is more than the {len(strata):,} {kind}; lower it"
            )
        tested = sampling.folds(strata, count, self._rng)[units] == self._data.fold
        rest, test = pool.take(~tested), pool.take(tested)
        if is_grouped or not fraction:
            train, val = self._divide(rest, fraction)
        else:
            counts = sampling.training_counts(strata, count, fraction, self._rng)
            own = np.random.RandomState([self._data.split_seed % 2**32, self._data.fold, 3])
            trained = sampling.pick(strata[~tested], counts, own)
            train, val = rest.take(trained), rest.take(~trained)
        return {"train": train, "val": val, "test": test}

    def _divide(self, rows: Rows, fraction: float) -> tuple[Rows, Rows]:
        strata, units = self._units(rows)
        held = sampling.hold_out(strata, fraction, self._rng)[units]
        return rows.take(~held) if held.any() else rows, rows.take(held)

    def _units(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """A split keeps each group whole, or else each row. Gives their strata, and each row's."""
        is_ranking = rows.groups is None and rows.queries is not None
        strata = sampling.strata_of(rows.y, "unlabelled" if is_ranking else self._task)
        if (groups := rows.queries if is_ranking else rows.groups) is None:
            return strata, np.arange(len(strata))
        _, first, units = np.unique(groups, return_index=True, return_inverse=True)
        return strata[first], units
