"""`Member` and `Group`: what is trained, and what is compiled."""

import dataclasses
import hashlib
import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from research import kernels, randomness, source_code
from research.engine.datasets import Sketch
from research.engine.member import Lane
from research.engine.outline import Outline
from research.engine.settings import Setting
from research.learners.base import Learner


@dataclasses.dataclass(frozen=True, eq=False)
class Group:
    """Members that share one compiled program, and one data set.

    Attributes:
        template: their learner, with None for each traced key and for `after`.
        sketch: of the data that it sees, which is the features of `upstream` if there is one.
        upstream: the member of the earlier stage. It is trained and stored like any other.
        is_plain: every kernel is switched off.
    """

    template: Learner
    traced: dict[str, np.dtype]
    sketch: Sketch
    outline: Outline
    upstream: "Member | None"
    is_plain: bool

    @property
    def code(self) -> str:
        """A hash of its program in the plain form, and of the kernels that stand in for that."""
        return digest(self.outline.code, self.is_plain or source_code.package_digest(kernels))

    def lanes(self, members: Sequence["Member"]) -> Lane:
        """Stacked, a row for each member."""
        return stack_lanes(self.traced, [m.setting for m in members], [m.seed for m in members])


@dataclasses.dataclass(frozen=True, eq=False)
class Member:
    """One setting with one seed, and one fold if its data has folds.

    Attributes:
        address: a hash of its values, seed and fold.
        id: a hash of its address, its data and its code.
    """

    id: str
    address: str
    setting: Setting
    seed: int
    fold: int | None
    group: Group

    @property
    def stages(self) -> list["Member"]:
        """The members that it is trained after, first to last, and itself."""
        return [*(self.group.upstream.stages if self.group.upstream else []), self]


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def stack_lanes(traced: dict[str, np.dtype], settings: list[Setting], seeds: list[int]) -> Lane:
    # A rate beyond float32 becomes infinite, and its member diverges like any other.
    with np.errstate(over="ignore"):
        columns = {
            key: np.array([float(setting.values[key]) for setting in settings]).astype(dtype)
            for key, dtype in traced.items()
        }
    return Lane(randomness.words(seeds, 3), columns)
