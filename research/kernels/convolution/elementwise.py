"""Reads from a traced formula whether it may run on tiles, whose layout is not the usual one.

The answers come from what the formula does, and not from its name, so they stay right when it is
edited. Anything that is not known here to be safe gets the usual layout.
"""

from collections.abc import Callable, Iterator
from typing import Any

import flax.errors
import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jax.extend import core

from research.kernels import forms, multilinear, windows

Layer = Callable[[Array], Array]

_ARITHMETIC = (
    *("add", "sub", "mul", "div", "neg", "abs", "sign", "max", "min", "convert_element_type"),
    *("exp", "expm1", "log", "log1p", "logistic", "tanh", "erf", "erfc"),
    *("pow", "integer_pow", "square", "sqrt", "rsqrt"),
    *("eq", "ne", "ge", "gt", "le", "lt", "and", "or", "not", "select_n"),
)
_OVER_CELLS = ("reduce_sum", "reduce_max", "squeeze", "unstack", "slice", "split")
_INCREASING = (jax.nn.relu, jax.nn.sigmoid, jnp.tanh, jax.nn.leaky_relu, jax.nn.elu, lambda z: z)


def for_one_tile(formula: Layer, z: Array) -> core.ClosedJaxpr | None:
    """The formula for one 2 × 2 image of one channel, if it does just that to each tile of z."""
    try:
        whole, tile = (_trace(formula, shape, z.dtype) for shape in (z.shape, (1, 2, 2, 1)))
    except (flax.errors.FlaxError, TypeError, ValueError):  # it has variables, or needs more values
        return None
    batch, height, width, channels = z.shape
    halves = whole.out_avals[0].shape == (batch, height // 2, width // 2, channels)
    is_local = not whole.consts and all(map(_keeps_places, _equations(whole.jaxpr)))
    # A formula that reads a size, to divide by the number of channels say, differs in a constant.
    return tile if halves and is_local and _outline(whole) == _outline(tile) else None


def increasing_before_maximum(tile: core.ClosedJaxpr) -> Layer | None:
    """The increasing function f, if that is the formula max f(z)."""

    def is_formula(f: Layer) -> bool:
        def formula(z: Array) -> Array:
            return windows.maximum(windows.cells(f(z), (2, 2), (2, 2)))

        return str(_trace(formula, (1, 2, 2, 1), tile.in_avals[0].dtype)) == str(tile)

    return next(filter(is_formula, _INCREASING), None)


class _Trial(nn.Module):
    """Adopts any module that a formula makes, which its model would otherwise gain."""

    formula: Layer

    @nn.compact
    def __call__(self, z: Array) -> Array:
        return self.formula(z)


def _trace(formula: Layer, shape: tuple[int, ...], dtype: Any) -> core.ClosedJaxpr:
    trial = _Trial(formula, parent=None)
    return jax.make_jaxpr(lambda z: trial.apply({}, z))(jax.ShapeDtypeStruct(shape, dtype))


def _equations(jaxpr: core.Jaxpr) -> Iterator[Any]:
    for equation in jaxpr.eqns:
        if equation.primitive.name in ("jit", "custom_jvp_call"):
            for called in core.jaxprs_in_params(equation.params):
                yield from _equations(called)
        yield equation


def _keeps_places(equation: Any) -> bool:
    """Whether it mixes nothing but the cells of one window, which lie along a fifth, first axis."""
    name = equation.primitive.name
    if equation.primitive is multilinear.PRIMITIVE:
        return equation.params["call"].static == windows.Window((2, 2), (2, 2), forms.current())
    if name == "broadcast_in_dim":
        return equation.invars[0].aval.shape == ()
    if name in _OVER_CELLS:
        cells, result = equation.invars[0].aval.shape, equation.outvars[0].aval.shape
        return len(cells) == 5 and result[-4:] == cells[1:]
    return name in ("jit", "custom_jvp_call", *_ARITHMETIC)


def _outline(traced: core.ClosedJaxpr) -> list[Any]:
    """Its operations and constants, without their shapes."""
    return [
        (equation.primitive, [v.val for v in equation.invars if isinstance(v, core.Literal)])
        for equation in _equations(traced.jaxpr)
    ]
