"""Tells copies from rows that are equal by chance, because a source has few possible values.

For each set of equal rows, it estimates how many twins chance would give such a row. The set is
one of copies if that number is small, by Benjamini and Hochberg's rule over all distinct rows.
"""

from collections.abc import Sequence

import numpy as np

from research.data.splitting import ties

FALSE_SHARE = 0.1  # of the sets that are taken for copies, at most this share is chance
_FEW = 20  # distinct values, which may well be all that a column can hold
_SAMPLE, _SMALL_SAMPLE = 50_000, 1000
_MOST_PAIRED = 64  # columns, up to which each is compared with each other


def copies(codes: np.ndarray, columns: Sequence[np.ndarray], y: np.ndarray) -> np.ndarray:
    """New codes [n], which only copies share.

    Args:
        codes: [n] from `ties`, equal for the rows that agree in all `columns`.
        y: the labels [n] or [n, outputs].
    """
    sizes, first = np.bincount(codes), ties.first_rows(codes)
    twins = _expected_twins(columns, first, sizes > 1, len(codes))
    labelled = codes
    for target in y.reshape(len(y), -1).T:
        labelled = ties.paired(labelled, target)
    labelled_first = ties.first_rows(labelled)
    kinds = np.bincount(codes[labelled_first])  # how many different labels each set has
    # Features that keep recurring with other labels describe a category, such as a town.
    if 2 * sizes[(sizes > 3) & (kinds > 1)].sum() > sizes[sizes > 1].sum():
        twins = np.maximum(twins, sizes - 1)
    found = -1 - np.arange(len(codes))
    # Where features may coincide, a measured target that they do not determine can still tell.
    if _is_measured(y) and np.mean(kinds > 1) > 0.01:
        target, sets = y.reshape(len(y), -1)[labelled_first, 0], codes[labelled_first]
        with_target = np.maximum(twins, kinds - 1)[sets] * _match_chance(target, target)
        is_copy = _are_unlikely(with_target, np.bincount(labelled) > 1)[labelled]
        found[is_copy] = len(codes) + labelled[is_copy]
    is_copy = _are_unlikely(twins, sizes > 1)[codes]
    found[is_copy] = codes[is_copy]
    return ties.codes_of(found)


def _expected_twins(
    columns: Sequence[np.ndarray], distinct: np.ndarray, is_tied: np.ndarray, size: int
) -> np.ndarray:
    """For each of the `distinct` rows that is tied, how many of `size` rows would equal it.

    Going through the columns, it counts the other distinct rows that agree so far, which allows
    for columns that depend on each other. Once there are none, each further column multiplies the
    last count by the chance of a match in it: that of the row's value or, if it is higher, the
    share of pairs that agreed so far and still do.
    """
    count = len(distinct)
    expected = np.full(count, count - 1.0)
    sample = _spread(distinct, _SAMPLE)
    undecided = np.flatnonzero(is_tied)
    agreeing, prefix = np.arange(count), np.zeros(count, int)
    pairs = count * (count - 1)
    for column in _informative(columns, _spread(distinct, _SMALL_SAMPLE)):
        prefix = ties.paired(prefix, column[distinct[agreeing]])
        others = np.bincount(prefix)[prefix] - 1
        staying, pairs = others.sum() / (pairs + _FEW), int(others.sum())
        matching = _match_chance(column[distinct[undecided]], column[sample])
        expected[undecided] *= np.maximum(matching, staying)
        agreeing, prefix = agreeing[others > 0], prefix[others > 0]
        expected[agreeing] = others[others > 0]
        undecided = undecided[expected[undecided] * size > FALSE_SHARE]
        if not len(undecided):
            break
    return expected * size / count


def _informative(columns: Sequence[np.ndarray], rows: np.ndarray) -> list[np.ndarray]:
    """The columns that no other determines, as a town does its altitude; fewest values first."""
    coded = [ties.codes_of(column[rows]) for column in columns]
    kept: list[int] = []
    for index in sorted(range(len(columns)), key=lambda index: -coded[index].max()):
        rivals = kept if len(columns) <= _MOST_PAIRED else []
        if not any(_determines(coded[rival], coded[index]) for rival in rivals):
            kept.append(index)
    return [columns[index] for index in reversed(kept)]


def _determines(codes: np.ndarray, others: np.ndarray) -> bool:
    """Whether values recur, and always with the same value of the `others`."""
    first = ties.first_rows(codes)
    return 2 * len(first) <= len(codes) and bool((others[first][codes] == others).all())


def _match_chance(values: np.ndarray, sample: np.ndarray) -> np.ndarray:
    """For each value, the chance that another row has it too, judged by a sample of its column."""
    values, sample = (np.nan_to_num(a.astype(float), nan=np.inf) for a in (values, sample))
    levels, counts = np.unique(sample, return_counts=True)
    place = np.searchsorted(levels, values).clip(max=len(levels) - 1)
    others = np.where(levels[place] == values, counts[place] - 1, 0)
    # The smallest gap shows the column's resolution, and so how many values lie between two.
    gaps = np.diff(levels[np.isfinite(levels)])
    taken_share = gaps.min() / np.median(gaps) if len(gaps) >= _FEW else 1.0
    return np.asarray((others + taken_share) / len(sample))


def _are_unlikely(twins: np.ndarray, is_tied: np.ndarray) -> np.ndarray:
    """Which distinct rows are tied more often than chance explains (Benjamini and Hochberg)."""
    ordered = np.sort(twins[is_tied])
    passed = ordered[ordered <= FALSE_SHARE * np.arange(1, len(ordered) + 1) / len(twins)]
    return is_tied & (twins <= passed.max(initial=-1))


def _is_measured(y: np.ndarray) -> bool:
    return y.size > 0 and y.dtype.kind in "iuf" and len(np.unique(_spread(y, _SAMPLE))) > _FEW


def _spread(rows: np.ndarray, most: int) -> np.ndarray:
    """At most that many rows, evenly spaced."""
    return rows[:: -(-len(rows) // most)]
