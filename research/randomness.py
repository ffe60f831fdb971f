"""The generator behind the keys that learners get. They work with `jax.random` like any others.

On a CPU, JAX's default, Threefry, takes longer to compile than a small network, and longer to
run than its whole step. This one is counter-based too, but is a few integer operations that XLA
fuses into whatever uses them. It is made for sampling, and is not cryptographic.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

T = TypeVar("T")


def scramble(x: Array) -> Array:
    """MurmurHash3's finaliser: a bijection of uint32 in which each bit affects all others."""
    x = (x ^ (x >> 16)) * np.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * np.uint32(0xC2B2AE35)
    return x ^ (x >> 16)


def _hash(words: Array, counters: Array, salt: int) -> Array:
    """Each word of the key enters in a round of its own. The salt separates the uses of a key."""
    return scramble(scramble(counters + words[0]) ^ (words[1] + np.uint32(salt)))


def _derive(words: Array, counters: Array, salt: int) -> Array:
    """New keys [..., 2]. Both words depend on all of the old key, and on the counter."""
    first = _hash(words, counters, salt)
    return jnp.stack([first, _hash(words[::-1], first, salt)], axis=-1)


def _count(shape: Sequence[int]) -> Array:
    return lax.iota(np.uint32, math.prod(shape)).reshape(shape)


@functools.partial(jax.jit, static_argnums=(1, 2))
def _bits(words: Array, width: int, shape: Sequence[int]) -> Array:
    low = _hash(words, _count(shape), 0)
    if width <= 32:
        return low.astype(f"uint{width}")
    return _hash(words, _count(shape), 0x9E3779B9).astype(np.uint64) << 32 | low


GENERATOR = jax.extend.random.define_prng_impl(
    key_shape=(2,),
    seed=lambda seed: _derive(jnp.array([1, 2], np.uint32), seed.astype(np.uint32), 0x243F6A88),
    split=jax.jit(lambda words, shape: _derive(words, _count(shape), 0x13198A2E), static_argnums=1),
    random_bits=_bits,
    fold_in=jax.jit(lambda words, data: _derive(words, data.astype(np.uint32), 0xA4093822)),
    name="ablax",
    tag="ablax",
)


# For a member's initial state, its batches and its steps, in order of preference.
# `jax.random.poisson` takes only Threefry's keys. Batches change last, as other members share them.
CHOICES: list[tuple[Any, Any, Any]] = [
    (GENERATOR, GENERATOR, GENERATOR),
    ("threefry2x32", GENERATOR, "threefry2x32"),
    ("threefry2x32", "threefry2x32", "threefry2x32"),
]


def with_first_accepted(use: Callable[[tuple[Any, Any, Any]], T]) -> T:
    """`use(generators)`, for the first of `CHOICES` whose keys the code in it does not refuse."""
    for generators in CHOICES[:-1]:
        try:
            return use(generators)
        except NotImplementedError as refusal:
            if "threefry" not in str(refusal):
                raise
    return use(CHOICES[-1])


def key(seed: int) -> Array:
    return jax.random.key(seed, impl=GENERATOR)


def words(seeds: Sequence[int], count: int) -> np.ndarray:
    """uint32 [seeds, count, 2]: the data of `count` unrelated keys for each seed, on the host."""
    states = [np.random.SeedSequence(seed).generate_state(2 * count) for seed in seeds]
    return np.array(states).reshape(len(seeds), count, 2)
