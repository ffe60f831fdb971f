"""Which form layers take. Every form has the same parameters and, to rounding, the same values."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, Literal

import flax.linen as nn
import jax

from research.models import convolution

Form = Literal["plain", "cpu"]

# Part of jit's cache key, so a function traced in one form is not reused for another.
_FORM, _STEPS = jax.make_user_context("plain"), jax.make_user_context(1)


def current() -> Form:
    return _FORM.value


@contextlib.contextmanager
def use(form: Form, steps: int = 1) -> Iterator[None]:
    """Layers traced inside this block take that form. Many `steps` repay a longer compiling."""
    with _FORM(form), _STEPS(steps), nn.intercept_methods(_supply_convolution):
        yield


def by_platform(function: Callable[..., Any], *args: Any) -> Any:
    """`function(*args)` in a program that is exported before its platform is known."""

    def in_form(form: Form, *args: Any) -> Any:
        with use(form):
            return function(*args)

    cpu, plain = (functools.partial(in_form, form) for form in ("cpu", "plain"))
    return jax.lax.platform_dependent(*args, cpu=cpu, default=plain)


def _supply_convolution(method: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
    """Lends the CPU form to any `nn.Conv` that was not given a convolution of its own."""
    conv = context.module
    is_stock = isinstance(conv, nn.Conv) and conv.conv_general_dilated is None
    if not (is_stock and context.method_name == "__call__" and current() == "cpu"):
        return method(*args, **kwargs)
    # Modules are frozen, and a clone would not own this one's parameters.
    convolve = functools.partial(convolution.convolve, steps=_STEPS.value)
    object.__setattr__(conv, "conv_general_dilated", convolve)
    try:
        return method(*args, **kwargs)
    finally:
        object.__setattr__(conv, "conv_general_dilated", None)
