"""`Comparison`: a study's settings after tuning, with their intervals and differences."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from research.errors import InputError, unknown
from research.report import selection, statistics, tuning
from research.report.statistics import Estimate
from research.report.tables import Row, Tables, rank, tally


class Comparison:
    """Rows are numbered from 0. A *draw* is a seed, or with folds a fold, averaged over its seeds.

    Args:
        tune: keys to tune, beside those that the run did; "none" drops those.
        baseline: values of some keys. Each row is compared with the row that has them, and is
            otherwise like it. The default is the experiment's, or else the first row.
        metric: the one to compare. The default is the methods' criterion on the test rows.

    Attributes:
        tuned: the keys that were tuned.
        labels: each row's values of the other varied keys; NaN where it has no such key.
        members: the part of `tables.design` that tuning kept, with each member's `row`.
        metric: None while no member has any.
    """

    def __init__(
        self,
        tables: Tables,
        tune: Sequence[str] = (),
        baseline: Mapping[str, Any] | None = None,
        metric: str | None = None,
    ):
        self.tables = tables
        self.tuned = tuning.columns(tune, tables.command.tune, list(tables.labels))
        self.members = tuning.choose(tables, self.tuned)
        first = self.members.groupby("row")["setting"].first()
        self.labels = tables.labels.drop(columns=self.tuned).iloc[first].reset_index(drop=True)
        self.has_folds = bool((self.members["fold"] >= 0).any())
        self.metric = self._pick_metric(metric)
        own = {k: v for k, v in tables.command.baseline.items() if k in self.labels}
        has_partners = (selection.partners(self.labels, own) >= 0).sum() > len(self.select(own))
        self.baselines = self._match(baseline or (own if has_partners else {}))
        by_row = self.members.groupby("row")
        self.is_exact = by_row["exact"].all().to_numpy()
        self._overlap = by_row["overlap"].mean().fillna(0).to_numpy()

    def select(self, where: Mapping[str, Any]) -> list[int]:
        return selection.select(self.labels, where)

    def draws(self, metric: str) -> np.ndarray:
        """[rows, draws], with NaN where a member has no value."""
        values = self.tables.metrics.get(metric, pd.Series(np.nan, self.members.index))
        means = values.groupby([self.members["row"], self.members["draw"]]).mean()
        return means.unstack().to_numpy(float)

    def estimate(self, metric: str) -> Estimate:
        """For each row."""
        return statistics.estimate(self.draws(metric), self._overlap)

    def paired(self, metric: str) -> np.ndarray:
        """As `draws`, with a method that has no randomness giving its one value at every seed."""
        values = self.draws(metric)
        return np.where(self.is_exact[:, None], values[:, :1], values)

    def combine(self, metric: str, rows: Any, values: np.ndarray) -> Estimate:
        """For `values` [..., draws] worked out from the `paired` values of `rows` [..., k].

        Between methods with no randomness, a difference has no interval.
        """
        rows = np.asarray(rows)
        values = np.where(self.is_exact[rows].all(-1, keepdims=True), _first_only(values), values)
        # Folds pair with the same folds only.
        folds = self.members.groupby("row")["fold"].max().to_numpy()[rows]
        values = np.where(np.ptp(folds, axis=-1, keepdims=True) > 0, np.nan, values)
        grain = 1 / self.estimate("test_count").mean[rows].max(-1) if is_rate(metric) else 0
        return statistics.estimate(values, self._overlap[rows].max(-1), np.nan_to_num(grain))

    def difference(self, metric: str, rows: Any, others: Any) -> Estimate:
        """Each of `rows` minus each of `others`, over the draws that both have."""
        values = self.paired(metric)
        pairs = np.stack(np.broadcast_arrays(rows, others), axis=-1)
        return self.combine(metric, pairs, values[pairs[..., 0]] - values[pairs[..., 1]])

    @functools.cached_property
    def table(self) -> pd.DataFrame:
        """For each row: `n` and `n_diverged` and so on; `mean` and `ci` of the metric; for an error
        rate, `wilson_low` and `wilson_high`; the row that is its `baseline`, or -1; the
        `difference` from that, with `difference_ci`; Holm's `p`; and, unless p is under 0.05,
        `seeds_needed`."""
        table, metric = tally(self.members, "row"), self.metric or ""
        table["mean"], table["ci"] = self.estimate(metric)[:2]
        if is_rate(metric):
            tested = np.nansum(self.draws("test_count"), 1) if self.has_folds else None
            counts = self.estimate("test_count").mean if tested is None else tested
            with np.errstate(all="ignore"):
                ends = statistics.wilson(table["mean"], counts)
            table["wilson_low"], table["wilson_high"] = ends
        found = self.difference(metric, table.index, self.baselines)
        mean, ci, p, _, deviation = (np.where(self.baselines >= 0, a, np.nan) for a in found)
        table = table.assign(baseline=self.baselines, difference=mean, difference_ci=ci)
        table["p"] = statistics.holm(p)
        strictest = statistics.ALPHA / max(table["p"].count(), 1)
        needed = np.maximum(statistics.seeds_needed(mean, deviation, strictest), found.draws + 1)
        is_open = (table["p"] >= statistics.ALPHA) & (not self.has_folds)
        return table.assign(seeds_needed=np.where(is_open, needed, np.nan))

    @functools.cached_property
    def ranking(self) -> list[int]:
        """Rows from best to worst by validation. Empty if that cannot compare them."""
        if len(self.tables.criteria) != 1:
            return []
        return list(rank(self.members, self.tables.validation, ["row"]).index)

    @property
    def best_members(self) -> list[Row]:
        """Those of the best row, or of the only one. Its folds may be tuned differently."""
        best = self.ranking[:1] if len(self.labels) > 1 else [0]
        return [self.tables.rows[at] for at in self.members.index[self.members["row"].isin(best)]]

    @functools.cached_property
    def tied(self) -> list[int]:
        """The other rows that validation finds exactly as good as the best."""
        order = rank(self.members, self.tables.validation, ["row"])
        return [r for r in self.ranking[1:] if np.allclose(order.loc[r], order.iloc[0], 1e-9, 0)]

    def against_best(self) -> Estimate:
        """Each row minus the best. The best was picked by looking, so p is corrected for all the
        pairs of rows (Bonferroni), which holds whichever row won."""
        count = len(self.labels)
        found = self.difference(self.metric or "", np.arange(count), self.ranking[0])
        return found._replace(p=np.minimum(found.p * count * (count - 1) / 2, 1))

    def choices(self, row: int) -> dict[str, list[Any]]:
        """What tuning chose for each of a row's keys: a value, or one for each fold."""
        picked = self._tuned_values[self._chosen[row]].T
        found = zip(self.tuned, picked, strict=True)
        return {key: values.tolist() for key, values in found if not pd.isna(values).all()}

    @functools.cached_property
    def _tuned_values(self) -> np.ndarray:
        return self.tables.labels[self.tuned].to_numpy()

    @functools.cached_property
    def _chosen(self) -> list[np.ndarray]:
        """For each row, its setting in each fold."""
        settings = self.members.groupby(["row", "fold"])["setting"].first()
        rows = settings.index.get_level_values("row")
        return np.split(settings.to_numpy(), np.flatnonzero(np.diff(rows)) + 1)

    @property
    def edges(self) -> list[str]:
        return tuning.edges(self.tables, self.members, self.tuned)

    def _pick_metric(self, asked: str | None) -> str | None:
        known = self.tables.metrics.dropna(axis=1, how="all").columns
        names = [asked] if asked else [*self.tables.criteria, *known]
        spellings = (p + name for name in names for p in ("test_", "val_", "train_", ""))
        found = next((name for name in spellings if name in known), None)
        if asked and not found and len(known):
            raise unknown("metric", asked, known)
        return found

    def _match(self, baseline: Mapping[str, Any]) -> np.ndarray:
        """For each row, the row that it is compared with, or -1."""
        bases = self.select(baseline) if baseline else [0]
        if not bases:
            wanted = selection.spell(baseline)
            raise InputError(f"no row of the table has {wanted}; give --baseline values from it")
        found = (
            selection.partners(self.labels, baseline) if baseline else 0 * self.labels.index.values
        )
        found[bases] = -1
        if baseline and len(bases) < len(found) and (found < 0).all():
            raise InputError(
                f"{len(bases)} rows have {selection.spell(baseline)}, and no other row is like one "
                "of them; give --baseline more keys, or --tune the ones that tell them apart"
            )
        return found


def is_rate(metric: str) -> bool:
    """Whether it is a share of the test rows."""
    return metric in ("test_error", "test_top5_error")


def _first_only(values: np.ndarray) -> np.ndarray:
    return np.where(np.arange(values.shape[-1]) == 0, values, np.nan)
