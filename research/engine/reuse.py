"""What one group can leave to the next: its compiled program, and the result of `share`.

Folds, drawn data and later stages make groups that differ in nothing but their rows.
"""

from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

import jax

from research.data.split import Split
from research.engine import costs, outline, placement
from research.engine.groups import Group
from research.engine.program import Program
from research.kernels import compiler

T = TypeVar("T")


class Latest(Generic[T]):
    """A cache of one value, which it lets go of before it makes the next."""

    def __init__(self) -> None:
        self._held: dict[Hashable, T] = {}

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self._held:
            self._held.clear()
            self._held[key] = make()
        return self._held[key]


class Reuse:
    def __init__(self) -> None:
        self.program = Latest[tuple[Program, bytes | None]]()  # and its exported predictor
        self._sharer, self._shared = Latest[Any](), Latest[Any]()

    def share(self, group: Group, data: Split) -> Any:
        def share(data: Split) -> Any:
            return group.template.share(data)

        traced = jax.jit(share).trace(data)
        if not jax.tree.leaves(traced.out_info):
            return traced.out_info
        # The lowered text leaves out unused arguments, whose shapes a compiled program checks.
        code = outline.program_hash(traced, jax.tree.flatten(outline.abstract(data)))
        options = compiler.options([placement.home(group)], costs.work(traced.jaxpr))
        sharer = self._sharer.get(code, lambda: traced.lower().compile(options))
        return self._shared.get((group.sketch.digest, code), lambda: sharer(data))
