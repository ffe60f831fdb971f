"""Which form the primitives take while a function is being traced."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import jax

Form = Literal["plain", "cpu", "gpu"]


class Target(NamedTuple):
    """What the rules go by, beside the shapes.

    Attributes:
        lanes: the members that one device runs side by side, under `vmap`.
        steps: how often the traced function will run. Many steps repay a longer compiling.
    """

    form: Form = "plain"
    lanes: int = 1
    steps: int = 1


# It is part of jit's cache key, so a function traced in one form is not reused for another.
TARGET = jax.make_user_context(Target())
_WATCHED = jax.make_user_context(0)
_questions: list[Target] = []
_watches = itertools.count(1)
_watch = next(_watches)


def target() -> Target:
    if _WATCHED.value:
        _questions.append(TARGET.value)
    return TARGET.value


def current() -> Form:
    return target().form


@contextlib.contextmanager
def watch() -> Iterator[list[Target]]:
    """Gives a list that, after the block, is empty unless what was traced asked for the form.

    An inner `jit` that is found in JAX's cache asks nothing. So once something has asked, later
    watches get a cache key of their own.
    """
    global _watch
    asked: list[Target] = []
    try:
        with _WATCHED(_watch):
            yield asked
    finally:
        asked += _questions
        _questions.clear()
        _watch = next(_watches) if asked else _watch


def for_platform(platform: str) -> Form:
    """A TPU keeps the plain forms, since no other has been measured on one."""
    forms: dict[str, Form] = {"cpu": "cpu", "gpu": "gpu"}
    return forms.get(platform, "plain")


def fence(form: Form, arrays: Any) -> Any:
    """On a CPU, stops XLA from fusing what made these arrays with what uses them.

    Its CPU backend would repeat the first for each use, or lose the second's vector instructions.
    """
    return jax.lax.optimization_barrier(arrays) if form == "cpu" else arrays
