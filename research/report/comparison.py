"""`Comparison`: a study's settings after tuning, with their intervals and differences."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from research.errors import InputError, unknown
from research.report import selection, statistics, tuning, wording
from research.report.inference import judging
from research.report.inference.design import Design
from research.report.inference.judging import DIFFERS
from research.report.inference.noise import Scores
from research.report.inference.table import ComparisonTable
from research.report.statistics import Estimate
from research.report.tables import Row, Tables, rank, tally


class Score(NamedTuple):
    """A mean with the half-width of its interval, which is NaN for one draw."""

    mean: float
    ci: float
    draws: int


class Comparison:
    """A study's table. Its rows are the settings that are left after tuning, numbered from 0.

    A *draw* is a seed, or with folds a fold, averaged over its seeds.

    Args:
        tune: keys to tune, beside those that the run did; "none" drops those.
        baseline: values of some keys. Each row is compared with the row that has them, and is
            otherwise like it. The default is the experiment's, or else the first row.
        metric: the one to compare. The default is that which choices are made by, on the test rows.

    Attributes:
        tuned: the keys that were tuned.
        labels: each row's values of the other varied keys; NaN where it has no such key.
        members: the part of `tables.design` that tuning kept, with each member's `row`.
        metric: None while no member has any.
        baselines: for each row, the row that it is compared with, or -1.
        is_exact: for each row, whether it is without randomness and folds.
    """

    def __init__(
        self,
        tables: Tables,
        tune: Sequence[str] = (),
        baseline: Mapping[str, Any] | None = None,
        metric: str | None = None,
    ):
        self.tables = tables
        self.tuned = tuning.columns(tune, tables.command.tune, tables.labels)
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
        self._last_fold = by_row["fold"].max().to_numpy()
        self._comparisons: dict[str, ComparisonTable] = {}
        self._overlap = by_row["overlap"].mean().fillna(0).to_numpy()

    def select(self, where: Mapping[str, Any]) -> list[int]:
        """The rows that have these values."""
        return selection.select(self.labels, where)

    def draws(self, metric: str) -> np.ndarray:
        """A metric's values as [rows, draws], with NaN where no member has one."""
        values = self.tables.metrics.get(metric, pd.Series(np.nan, self.members.index))
        means = values.groupby([self.members["row"], self.members["draw"]]).mean()
        return means.unstack().to_numpy(float)

    def estimate(self, metric: str) -> Estimate:
        """Each row's mean of a metric, with its interval."""
        return statistics.estimate(self.draws(metric), self._overlap)

    def wilson(self, metric: str) -> tuple[np.ndarray, np.ndarray]:
        """The ends of each row's Wilson interval, for a metric that is a share of the test rows."""
        counts = self.draws("test_count")
        tested = np.nansum(counts, 1) if self.has_folds else statistics.estimate(counts).mean
        with np.errstate(all="ignore"):
            return statistics.wilson(self.estimate(metric).mean, tested)

    def reach(self, metric: str) -> np.ndarray:
        """How far each row's mean can be trusted if it has no interval, which sets its digits."""
        if not is_rate(metric):
            return np.abs(self.estimate(metric).mean) / 10
        low, high = self.wilson(metric)
        return (high - low) / 2

    def counts(self, metric: str) -> np.ndarray:
        """How many members of each row have that metric."""
        values = self.tables.metrics.get(metric, pd.Series(np.nan, self.members.index))
        return values.groupby(self.members["row"]).count().to_numpy()

    def paired(self, metric: str) -> np.ndarray:
        """As `draws`, with a method that has no randomness giving its one value at every seed."""
        values = self.draws(metric)
        return np.where(self.is_exact[:, None], values[:, :1], values)

    def combine(self, metric: str, rows: Any, values: np.ndarray) -> Estimate:
        """The plain t-test, by which claims are judged, of a quantity that is made from rows.

        `values` [..., draws] are worked out from the `paired` values of `rows` [..., k].
        Between methods with no randomness, a difference has no interval.
        """
        rows = np.asarray(rows)
        values = np.where(self.is_exact[rows].all(-1, keepdims=True), _first_only(values), values)
        # Folds pair with the same folds only.
        folds = self._last_fold[rows]
        values = np.where(np.ptp(folds, axis=-1, keepdims=True) > 0, np.nan, values)
        grain = 1 / self.estimate("test_count").mean[rows].max(-1) if is_rate(metric) else 0
        return statistics.estimate(values, self._overlap[rows].max(-1), np.nan_to_num(grain))

    def difference(self, metric: str, rows: Any, others: Any) -> Estimate:
        """Each of `rows` minus each of `others`, as `combine` tests it. A report's verdicts come
        from `comparisons`."""
        values = self.paired(metric)
        pairs = np.stack(np.broadcast_arrays(rows, others), axis=-1)
        return self.combine(metric, pairs, values[pairs[..., 0]] - values[pairs[..., 1]])

    def comparisons(self, metric: str | None = None) -> ComparisonTable:
        """The table of comparisons of a metric, by default the compared one."""
        metric = metric or self.metric or ""
        if metric not in self._comparisons:
            grain = np.nan_to_num(is_rate(metric) / self.estimate("test_count").mean)
            scores = Scores(
                self.paired(metric), self.is_exact, self._last_fold, self._overlap, grain
            )
            margin = judging.margin_for(self.estimate(metric).mean, wording.factor(metric) > 1)
            self._comparisons[metric] = ComparisonTable(
                self.design, scores, margin, not self.has_folds
            )
        return self._comparisons[metric]

    @functools.cached_property
    def design(self) -> Design:
        """The varied keys. Each one's reference is its value in the first baseline."""
        bases = self.baselines[self.baselines >= 0]
        return Design(self.labels, bases.min() if bases.size else 0, self.tables.command.sweep)

    @functools.cached_property
    def table(self) -> pd.DataFrame:
        """The statistics of each row. docs/statistics.md lists the columns."""
        table, metric = tally(self.members, "row"), self.metric or ""
        table["n_scored"] = self.counts(metric)
        table["mean"], table["ci"] = self.estimate(metric)[:2]
        if is_rate(metric):
            table["wilson_low"], table["wilson_high"] = self.wilson(metric)
        best = np.full(len(table), self.ranking[0] if self.ranking else -1)
        from_baseline = self._against(self.baselines).rename(columns={"ci": "difference_ci"})
        from_best = self._against(best).add_prefix("best_")
        return pd.concat([table.assign(baseline=self.baselines), from_baseline, from_best], axis=1)

    def _against(self, others: np.ndarray) -> pd.DataFrame:
        """Each row minus its entry in `others`. All is NaN where there is nothing to compare."""
        rows = np.arange(len(others))
        found = pd.DataFrame(self.comparisons().pairs(rows, others)._asdict())
        return found.where((others >= 0) & (others != rows) & found["difference"].notna(), axis=0)

    @functools.cached_property
    def has_difference(self) -> bool:
        """Whether anything that the report compares has the verdict `differs`."""
        comparisons = self.comparisons()
        return bool(self.table[["verdict", "best_verdict"]].eq(DIFFERS).to_numpy().any()) or any(
            leading.judged.verdict == DIFFERS or comparisons.dependences(leading)
            for leading, *_ in comparisons.effects
        )

    @property
    def winner(self) -> int | None:
        """The row that the report calls best. There is none unless something differs."""
        return self.ranking[0] if self.ranking and self.has_difference else None

    @functools.cached_property
    def ranking(self) -> list[int]:
        """Rows from best to worst by validation. Empty if that cannot compare them."""
        if len(self.tables.criteria) != 1:
            return []
        return list(rank(self.members, self.tables.validation, ["row"]).index)

    @property
    def best_members(self) -> list[Row]:
        """The members of the best row, or of the only row.

        Its folds may be tuned differently. The setting that most of them chose then comes first.
        """
        best = self.ranking[:1] if len(self.labels) > 1 else [0]
        settings = self.members["setting"][self.members["row"].isin(best)]
        votes = settings.map(settings.value_counts()).sort_values(ascending=False, kind="stable")
        return [self.tables.rows[at] for at in votes.index]

    @functools.cached_property
    def tied(self) -> list[int]:
        """The other rows that validation finds exactly as good as the best."""
        order = rank(self.members, self.tables.validation, ["row"])
        return [r for r in self.ranking[1:] if np.allclose(order.loc[r], order.iloc[0], 1e-9, 0)]

    @functools.cached_property
    def fold_winners(self) -> pd.DataFrame:
        """The `members` of the row that each fold's own validation rows find best.

        It is empty unless there are several rows to choose from, and the best has folds.
        """
        if len(self.ranking) < 2 or (last := self._last_fold[self.ranking[0]]) < 0:
            return self.members.iloc[:0]
        rivals = self.members[self._last_fold[self.members["row"]] == last]
        return tuning.winners(self.tables, rivals, "row", within=["fold"])

    def best_score(self, metric: str | None = None) -> Score:
        """What picking the best row by validation scores, on rows that had no say in the choice.

        With folds, `ranking` pools validation rows that are other folds' test rows, so the mean of
        its first row is too good. Each fold is therefore scored by the row that it chose itself.
        """
        values, best = self.draws(metric or self.metric or ""), self.ranking[0]
        chosen = self.fold_winners.drop_duplicates("fold")
        draws = np.searchsorted(np.unique(self.members["draw"]), chosen["fold"])
        scores = values[chosen["row"], draws] if len(chosen) else values[best]
        found = statistics.estimate(scores, self._overlap[best])
        return Score(float(found.mean), float(found.ci), int(found.draws))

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
        """A line for each tuned key whose best value is at an end of its range."""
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
    """Whether that metric is a share of the test rows."""
    return metric in ("test_error", "test_top5_error")


def _first_only(values: np.ndarray) -> np.ndarray:
    return np.where(np.arange(values.shape[-1]) == 0, values, np.nan)
