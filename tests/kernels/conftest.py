import jax
import jax.numpy as jnp
import numpy as np
import pytest

from research import kernels


@pytest.fixture(params=[("cpu", 1), ("gpu", 2)], ids=["cpu", "gpu"])
def target(request):
    """The arguments of `kernels.use` for each fast form. A CPU runs the GPU's too."""
    return request.param


@pytest.fixture
def assert_equals_plain(target):
    """Checks that a function has the plain form's value, and its gradient for every argument."""

    def check(function, *args, rtol=1e-4, atol=2e-4):
        def value_and_gradient(*args):
            y, pull = jax.vjp(function, *args)
            return y, pull(jax.tree.map(ripple, y))

        # These programs run once on tiny inputs, so optimising them would only cost time.
        run = jax.jit(value_and_gradient, compiler_options={"xla_backend_optimization_level": 0})
        plain = run(*args)
        with kernels.use(*target):
            fast = run(*args)
        for actual, expected in zip(jax.tree.leaves(fast), jax.tree.leaves(plain), strict=True):
            assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
            np.testing.assert_allclose(np.float32(actual), np.float32(expected), rtol, atol)

    return check


def ripple(like):
    return jnp.cos(jnp.arange(like.size)).reshape(like.shape).astype(like.dtype)
