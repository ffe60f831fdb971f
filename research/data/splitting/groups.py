"""Deals whole groups of rows out to parts, so that each part has its share of every class."""

import numpy as np

from research.data.splitting import ties

_PLACED_SINGLY = 1000  # the heaviest groups, and as many others, are placed one at a time
_GOLDEN = (5**0.5 - 1) / 2


def joined(groups: np.ndarray, copies: np.ndarray) -> np.ndarray:
    """Codes [n] in which groups that share a copy are one group."""
    from scipy.sparse import coo_array, csgraph

    groups, copies = ties.codes_of(groups), ties.codes_of(copies)
    links = groups, groups[ties.first_rows(copies)][copies]
    graph = coo_array((np.ones(len(groups), bool), links), shape=(groups.max() + 1,) * 2)
    return np.asarray(csgraph.connected_components(graph, directed=False)[1][groups])


def assign(
    groups: np.ndarray, strata: np.ndarray, shares: np.ndarray, rng: np.random.RandomState
) -> np.ndarray:
    """Each row's part, given its group and its stratum, and the share of rows that each part gets.

    As in scikit-learn's StratifiedGroupKFold, the groups that weigh most in some stratum go first,
    each to the part that lacks its labels most. Here the order is partly random, shares may be
    unequal, and where there are thousands of groups the light ones are dealt out all at once.
    """
    from scipy.sparse import csr_array

    groups = ties.codes_of(groups)
    # What each group holds of each stratum, as a share of that stratum: [groups, strata].
    held = csr_array((1 / np.bincount(strata)[strata], (groups, strata)))
    sizes = np.bincount(groups)
    weight = np.maximum.reduceat(held.data, held.indptr[:-1])
    order = np.argsort(-weight * rng.uniform(0.5, 1, len(sizes)))
    is_single = rng.random_sample(len(sizes)) < _PLACED_SINGLY / len(sizes)
    is_single[order[:_PLACED_SINGLY]] = True

    part = np.full(len(sizes), -1)
    dealt = order[~is_single[order]]
    dealt = dealt[np.lexsort((sizes[dealt], held.indices[held.indptr[dealt]]))]
    part[dealt] = np.searchsorted(np.cumsum(shares)[:-1], np.arange(len(dealt)) * _GOLDEN % 1)
    has = np.array([(part == index) @ held for index in range(len(shares))])
    rows = np.bincount(part[dealt], sizes[dealt], len(shares)).astype(float)

    for group in order[is_single[order]]:
        cells = slice(*held.indptr[group : group + 2])
        own, amounts = held.indices[cells], held.data[cells]
        # Half the rise in the sum of has² / share, which is least when each part has its share.
        cost = (has[:, own] + amounts / 2) @ amounts / shares
        fullness = (rows + sizes[group] / 2) / (shares * len(groups))
        part[group] = best = np.lexsort((fullness, cost.round(14), fullness > 1))[0]
        has[best, own] += amounts
        rows[best] += sizes[group]
    _fill_empty(part, order, len(shares))
    return part[groups]


def _fill_empty(part: np.ndarray, order: np.ndarray, count: int) -> None:
    """Moves into each empty part the last group in `order` that its own part can spare."""
    for empty in np.flatnonzero(np.bincount(part, minlength=count) == 0):
        spare = order[ties.is_repeated(part)[order]]
        part[spare[-1:]] = empty
