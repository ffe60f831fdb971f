"""`Results`: a finished study as its own measures and figures see it."""

import contextlib
import copy
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from research.claims import Where
from research.config import keys
from research.data import dataset
from research.data.dataset import Dataset
from research.engine.study import Study
from research.errors import StorageError, describe
from research.learners.base import Learner
from research.report.comparison import Comparison
from research.store.loading import MemberLoader
from research.store.trained import Trained


class Results:
    """A finished study. `where` picks rows of its table, after tuning, as in `research.claims`."""

    def __init__(self, study: Study, comparison: Comparison, warn: Callable[[str], None]):
        self.comparison, self._study, self.warn = comparison, study, warn
        self.loader = MemberLoader(comparison.tables.workdir, study.experiment)
        asked = [member for _, members in study.rows for member in members]
        self._asked = {row.id: m for row, m in zip(comparison.tables.rows, asked, strict=True)}
        self._outputs = functools.lru_cache(256)(self._compute)
        self.troubles: list[str] = []

    def untuned(self) -> "Results":
        """These results with every setting, and not only those that tuning chose."""
        other = copy.copy(self)
        other.comparison = Comparison(self.comparison.tables, tune=["none"])
        return other

    def table(self, metric: str, where: Where | None = None) -> pd.DataFrame:
        """A row for each setting: its axes, and the `mean` and `ci` of that metric."""
        mean, ci = self.comparison.estimate(metric)[:2]
        return self.comparison.labels.assign(mean=mean, ci=ci).iloc[self._rows(where)]

    def members(self, where: Where | None = None) -> list[Trained]:
        """The members that have weights and did not diverge, in table order."""
        design = self.comparison.members
        return self._trained(design.index[design["row"].isin(self._rows(where))])

    def siblings(self, member: Trained) -> list[Trained]:
        """All the members of that member's setting, itself included."""
        tables = self.comparison.tables
        setting = next(row.setting for row in tables.rows if row.id == member.id)
        return self._trained(tables.design.index[tables.design["setting"] == setting])

    def data(self, member: Trained) -> Dataset:
        """A member's `rows` by split, each with unscaled `x` and with `y`; classes are codes."""
        return self._study.dataset(self._asked[member.id].group)

    def learner(self, member: Trained) -> Learner:
        return self._asked[member.id].setting.learner

    def output(self, member: Trained, name: str = "prediction", split: str = "test") -> np.ndarray:
        """One of a member's outputs for every row of a split."""
        return self._outputs(member.id, name, split)

    def measure(self, measures: Any) -> dict[str, dict[str, float]]:
        """What the experiment's own measures give, by member."""
        found: dict[str, dict[str, float]] = {}
        members = self._trained(self.comparison.tables.design.index) if measures else []
        for measure in measures:
            with self.guarding(measure):
                for member in members:
                    values = {name: float(value) for name, value in measure(member, self).items()}
                    found.setdefault(member.id, {}).update(values)
        return found

    @contextlib.contextmanager
    def guarding(self, function: Any) -> Iterator[None]:
        """A context for a measure or a figure, in which a failure is reported and not raised."""
        try:
            yield
        except StorageError:
            raise
        except Exception as error:
            kept = f"the traceback is in {self.loader.workdir.keep_traceback(error)}"
            self.troubles.append(f"{keys.name_of(function)} failed: {describe(error)}; {kept}")
            self.warn(self.troubles[-1])

    def _rows(self, where: Where | None) -> list[int]:
        return self.comparison.select(where or {})

    def _trained(self, positions: Any) -> list[Trained]:
        stored = (self.comparison.tables.rows[position].stored for position in positions)
        return [Trained(one, self.loader) for one in stored if one and one.member.is_usable]

    def _compute(self, id_: str, name: str, split: str) -> np.ndarray:
        member = Trained(self.loader.workdir.members[id_], self.loader)
        x = self.data(member).rows[split].x
        return dataset.whole(lambda rows: member.of_prepared(rows, [name])[name], x)
