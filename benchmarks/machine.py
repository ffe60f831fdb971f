"""What the machine can do at best: its rate of matrix products, and its memory bandwidth."""

import importlib.metadata
import platform

import harness
import jax
import jax.numpy as jnp
import numpy as np
from harness import Timing, best_of, sized

from research.process.machine import cores

IS_CPU = harness.device() == "cpu"
# A GPU's call returns early, so several are queued before waiting.
CALLS = 1 if IS_CPU else 10


def products(dtype: str) -> float:
    """FLOP/s by XLA, or on a CPU by NumPy if that is faster. A GPU's float32 is TF32."""
    side = sized(2048 if IS_CPU else 8192, 128)
    with jax.enable_x64(True):
        a, product = jax.random.normal(jax.random.key(0), (side, side), dtype), jax.jit(jnp.matmul)
        seconds = best_of(5, lambda: jax.block_until_ready([product(a, a) for _ in range(CALLS)]))
    if IS_CPU:
        b, c = np.array(a), np.array(a)
        seconds = min(seconds, best_of(4, lambda: b @ c))
    return CALLS * 2 * side**3 / seconds


def bandwidth() -> float:
    """Bytes a second, read and written, to update an array far larger than any cache in place."""
    array, update = jnp.ones(sized(2**28, 2**16)), jax.jit(lambda a: a + 1, donate_argnums=0)

    def work() -> None:
        nonlocal array
        for _ in range(CALLS):
            array = update(array)
        array.block_until_ready()

    return CALLS * 2 * array.nbytes / best_of(5, work)


def rates() -> Timing:
    """They are its `variants`."""
    found = {
        dtype: products(dtype) for dtype in ["float32", "float64"] + ["bfloat16"] * (not IS_CPU)
    }
    said = ", ".join(f"{rate / 1e9:,.0f} GFLOP/s in {dtype}" for dtype, rate in found.items())
    found["bandwidth"] = bandwidth()
    versions = [f"Python {platform.python_version()}"] + [
        f"{name} {one.version}"
        for name in ("jax", "torch", "scikit-learn")
        for one in list(importlib.metadata.distributions(name=name))[:1]
    ]
    where = f"{cores()} cores" if IS_CPU else jax.devices()[0].device_kind
    said = f"{where}: {said}; {found['bandwidth'] / 1e9:,.0f} GB/s. {', '.join(versions)}."
    return Timing(0, said, found)
