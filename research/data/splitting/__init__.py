"""Divides a source's rows into training, validation and test rows, as a `Data` asks.

`marking` notes what a split must respect, once for each source. The `Splitter` then cuts single
rows (`sampling`), whole groups and sets of copies (`groups`), or stretches of time (`timeline`).
"""

import dataclasses

import numpy as np

from research.data.rows import Rows
from research.data.spec import Data
from research.data.splitting import groups, sampling, ties, timeline
from research.errors import InputError, counted

_SHUFFLE = "data.time=none shuffles them"


class Splitter:
    """Splits rows with one random stream, so the order in which its methods are called matters.

    Attributes:
        notes: what the run should say about the split. They are the same for every fold.
    """

    def __init__(self, data: Data, task: str):
        self._data, self._task = data, task
        # RandomState, because NumPy promises that its stream will never change. Seeded with a
        # plain number, it would repeat the values of data made after `np.random.seed(0)`.
        self._seed = data.split_seed % 2**32
        self._rng = np.random.RandomState(self._seed if data.old_stream else [self._seed, 0, 4])
        self.notes: list[str] = []

    def split(self, pool: Rows, val: Rows | None, test: Rows | None) -> dict[str, Rows]:
        """Holds out the test rows and then the validation rows, where they are not given."""
        pool, val = _without_tested(pool), val and _without_tested(val)
        if val is not None and test is not None:
            return {"train": pool, "val": val, "test": test}
        pool = self._with_units(pool)
        if pool.times is not None:
            self._explain_time(pool, pool.times, has_test=test is not None)
        if self._data.folds:
            return self._fold(pool, self._data.folds)
        if test is None:
            pool, test = self._divide(pool, self._data.test_fraction)
        if val is None:
            pool, val = self._divide(pool, self._data.val_fraction)
        return {"train": pool, "val": val, "test": test}

    def limit(self, train: Rows) -> Rows:
        """At most `data.limit` rows. Resampled ones have the same class counts for every seed."""
        limit = self._data.limit
        if limit is None and not self._data.resample:
            return train
        strata = sampling.strata_of(train.y, self._task)
        if limit is None or (self._data.resample and limit >= len(strata)):
            raise InputError(
                f"data.resample needs a data.limit below the {len(strata):,} training rows"
            )
        if self._data.resample:
            usual = strata[sampling.sample(strata, limit, self._rng)]
            counts = np.bincount(usual, minlength=strata.max() + 1)
            own = np.random.RandomState([self._data.draw, 2])
            return train.take(sampling.pick(strata, counts, own))
        if train.shuffled or train.queries is not None:
            return train.take(np.arange(min(limit, len(train.x))))
        return train.take(sampling.sample(strata, limit, self._rng))

    def _with_units(self, rows: Rows) -> Rows:
        """The rows with `units` filled in, if groups, queries or copies must be kept whole."""
        units = rows.queries if rows.groups is None else rows.groups
        units = None if units is None else ties.codes_of(units)
        if rows.copies is not None and (repeated := ties.is_repeated(rows.copies).sum()):
            whole = rows.copies if units is None else groups.joined(units, rows.copies)
            if units is not None and np.bincount(whole).max() > max(
                len(whole) / 2, np.bincount(units).max()
            ):
                self.notes.append(
                    "duplicates link most groups to each other, so only the groups are kept whole"
                )
            else:
                units = whole
                self.notes.append(
                    f"{repeated:,} rows have a duplicate, and stay with it on one side of every "
                    "split; data.copies=ignore splits them like other rows"
                )
        return dataclasses.replace(rows, units=units)

    def _explain_time(self, rows: Rows, times: np.ndarray, has_test: bool) -> None:
        if self._data.folds:
            how = "each fold is tested on rows later than those it trains and validates on"
        elif has_test:
            how = "the latest are held out for validation"
        else:
            how = "the latest are held out for testing, and those before them for validation"
        why = "" if self._data.time == rows.time_name else ", on which the target depends"
        self.notes.append(f"rows are split in order of {rows.time_name!r}{why}: {how}; {_SHUFFLE}")
        if undated := np.isnan(times).sum():
            self.notes.append(
                f"{rows.time_name!r} is empty in {counted(undated, 'row')}, taken as the earliest"
            )
        if rows.groups is not None:
            self.notes.append("a group that spans a cut in time keeps only its rows on one side")

    def _fold(self, pool: Rows, count: int) -> dict[str, Rows]:
        if pool.times is not None:
            rest, test = self._forward_fold(pool, pool.times, count)
            train, val = self._divide(rest, self._data.val_fraction)
            return {"train": train, "val": val, "test": test}
        strata = self._strata(pool)
        size = len(strata) if pool.units is None else len(np.unique(pool.units))
        if size < count:
            kind = "rows" if pool.units is None else "groups"
            raise InputError(f"data.folds={count} is more than the {size:,} {kind}; lower it")
        if pool.units is None:
            folds = sampling.folds(strata, count, self._rng)
        else:
            folds = groups.assign(pool.units, strata, np.full(count, 1 / count), self._rng)
        tested = folds == self._data.fold
        rest = pool.take(~tested)
        if self._data.val_fraction and _is_mostly_single(pool):
            trained = self._same_counts(strata, count, strata[~tested], rest.units)
            train, val = rest.take(trained), rest.take(~trained)
        else:
            train, val = self._divide(rest, self._data.val_fraction)
        return {"train": train, "val": val, "test": pool.take(tested)}

    def _same_counts(
        self, all_strata: np.ndarray, count: int, strata: np.ndarray, units: np.ndarray | None
    ) -> np.ndarray:
        """A mask of a fold's training rows, with the class counts that all `count` folds have."""
        fraction = self._data.val_fraction
        counts = sampling.training_counts(all_strata, count, fraction, self._rng)
        if not self._data.old_stream:
            counts = np.maximum(counts, 1)  # a class's only row, in the folds that do not test it
        own = np.random.RandomState([self._seed, self._data.fold, 3])
        trained, is_single = np.zeros(len(strata), bool), np.ones(len(strata), bool)
        if units is not None and not (is_single := ~ties.is_repeated(units)).all():
            shares = np.array([1 - fraction, fraction])
            parts = groups.assign(units[~is_single], strata[~is_single], shares, own)
            trained[~is_single] = parts == 0
            counts = counts - np.bincount(strata[trained], minlength=len(counts))
        trained[is_single] = sampling.pick(strata[is_single], counts, own)
        return trained

    def _forward_fold(self, pool: Rows, times: np.ndarray, count: int) -> tuple[Rows, Rows]:
        """The rows before the fold's stretch of time, and those in it. No fold tests the first."""
        first = 2 if self._data.val_fraction else 1
        if (distinct := len(np.unique(times))) < count + first:
            raise InputError(
                f"data.folds={count} needs {count + first} different values of "
                f"{pool.time_name!r}, which has {distinct:,}; lower it, or set data.time=none"
            )
        stretch = timeline.stretches(times, count + 1, first)
        known = stretch <= self._data.fold + 1
        return self._cut(pool.take(known), stretch[known] == self._data.fold + 1)

    def _divide(self, rows: Rows, fraction: float) -> tuple[Rows, Rows]:
        """The rows that are kept, and about that fraction of them held out."""
        if rows.times is not None and fraction:
            return self._cut(rows, timeline.later(rows.times, fraction))
        if rows.units is not None and fraction and len(rows.x):
            shares = np.array([1 - fraction, fraction])
            held = groups.assign(rows.units, self._strata(rows), shares, self._rng) == 1
        else:
            held = sampling.hold_out(self._strata(rows), fraction, self._rng)
        return rows.take(~held) if held.any() else rows, rows.take(held)

    def _cut(self, rows: Rows, is_later: np.ndarray) -> tuple[Rows, Rows]:
        """The earlier rows and the later ones."""
        earlier, later = ~is_later, is_later
        if rows.units is not None and is_later.any():
            earlier, later = timeline.sides(is_later, rows.units, self._rng)
        if not later.any():
            units = " or groups" if rows.groups is not None else ""
            raise InputError(
                f"there are too few values of {rows.time_name!r}{units} to hold out later rows; "
                "hold out fewer parts, as with data.val_fraction=0, or set data.time=none"
            )
        return rows.take(earlier), rows.take(later)

    def _strata(self, rows: Rows) -> np.ndarray:
        is_ranking = rows.groups is None and rows.queries is not None
        return sampling.strata_of(rows.y, "unlabelled" if is_ranking else self._task)


def _without_tested(rows: Rows) -> Rows:
    return rows if rows.in_test is None else rows.take(~rows.in_test)


def _is_mostly_single(rows: Rows) -> bool:
    """Whether enough rows can go anywhere for all folds to train on the same counts."""
    if rows.groups is not None or rows.queries is not None:
        return False
    return rows.units is None or bool(ties.is_repeated(rows.units).mean() < 0.5)
