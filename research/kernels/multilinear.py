"""Functions that are linear in each operand, with a hand-written kernel for each transpose.

`jax.custom_vjp` would allow reverse mode alone. A convolution y = conv(x, kernel) and its two
gradients are the three partial derivatives of one number, ⟨dy, conv(x, kernel)⟩, so every
derivative of any of them, in either mode and of any order, is again one of the three. Call x,
kernel and y the *slots*: each kernel computes one slot from the others.
"""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import jax
import jax.extend
import jax.numpy as jnp
from jax import Array
from jax.interpreters import ad, batching, mlir


class _Call(NamedTuple):
    """The parameter of `PRIMITIVE`. Equal ones are lowered once."""

    kernels: tuple[Callable[..., Array], ...]
    static: Hashable
    slots: tuple[jax.ShapeDtypeStruct, ...]  # without any mapped axis
    wanted: int
    maps: tuple[tuple[int, tuple[bool, ...]], ...] = ()  # each vmap's size, and the slots it maps


def apply(
    kernels: Sequence[Callable[..., Array]], static: Hashable, shape: Sequence[int], *operands: Any
) -> Array:
    """The last slot, which has that shape, from the others.

    Args:
        kernels: one for each slot, called as `kernel(*slots, static)`. In the place of the slot
            that it computes, it gets a `jax.ShapeDtypeStruct`. Kernels are traced only when the
            program is lowered, so `static` must hold all else that they go by.
    """
    shapes = [*(operand.shape for operand in operands), tuple(shape)]
    slots = tuple(jax.ShapeDtypeStruct(each, operands[0].dtype) for each in shapes)
    return PRIMITIVE.bind(*operands, call=_Call(tuple(kernels), static, slots, len(operands)))


def _run(*operands: Array, call: _Call) -> Array:
    def compute(*operands: Array) -> Array:
        slots = _inserted(operands, call.wanted, call.slots[call.wanted])
        return call.kernels[call.wanted](*slots, call.static)

    for size, mapped in call.maps:
        compute = functools.partial(_map, compute, size, mapped, call.wanted)
    return compute(*operands)


def _map(compute: Any, size: int, mapped: Sequence[bool], wanted: int, *operands: Array) -> Array:
    axes = [0 if is_mapped else None for slot, is_mapped in enumerate(mapped) if slot != wanted]
    results = jax.vmap(compute, axes, axis_size=size)(*operands)
    return results if mapped[wanted] else results.sum(axis=0)


def _result(*operands: Any, call: _Call) -> Any:
    sizes = [size for size, mapped in reversed(call.maps) if mapped[call.wanted]]
    slot = call.slots[call.wanted]
    return jax.core.ShapedArray((*sizes, *slot.shape), slot.dtype)


def _jvp(primals: Sequence[Array], tangents: Sequence[Any], *, call: _Call) -> tuple[Array, Array]:
    terms = [
        PRIMITIVE.bind(*primals[:index], tangent, *primals[index + 1 :], call=call)
        for index, tangent in enumerate(tangents)
        if not isinstance(tangent, ad.Zero)
    ]
    return PRIMITIVE.bind(*primals, call=call), functools.reduce(jnp.add, terms)


def _transpose(cotangent: Any, *operands: Any, call: _Call) -> list[Array | None]:
    if isinstance(cotangent, ad.Zero):
        return [None] * len(operands)
    slots = _inserted(operands, call.wanted, cotangent)
    (wanted,) = (slot for slot, value in enumerate(slots) if ad.is_undefined_primal(value))
    del slots[wanted]
    found = PRIMITIVE.bind(*slots, call=call._replace(wanted=wanted))
    return [found if ad.is_undefined_primal(operand) else None for operand in operands]


def _batch(operands: Sequence[Array], axes: Sequence[Any], *, call: _Call) -> tuple[Array, int]:
    pairs = list(zip(operands, axes, strict=True))
    size = next(operand.shape[axis] for operand, axis in pairs if axis is not None)
    mapped = tuple(_inserted([axis is not None for axis in axes], call.wanted, True))
    moved = [operand if axis is None else jnp.moveaxis(operand, axis, 0) for operand, axis in pairs]
    return PRIMITIVE.bind(*moved, call=call._replace(maps=(*call.maps, (size, mapped)))), 0


def _inserted(items: Sequence[Any], index: int, item: Any) -> list[Any]:
    return [*items[:index], item, *items[index:]]


PRIMITIVE = jax.extend.core.Primitive("multilinear")
PRIMITIVE.def_impl(_run)
PRIMITIVE.def_abstract_eval(_result)
mlir.register_lowering(PRIMITIVE, mlir.lower_fun(_run, multiple_results=False))
ad.primitive_jvps[PRIMITIVE] = _jvp
ad.primitive_transposes[PRIMITIVE] = _transpose
batching.primitive_batchers[PRIMITIVE] = _batch
