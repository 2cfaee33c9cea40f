"""A loop that a bridge differentiates is checkpointed at the limit, as any other is."""

import numpy as np
import pytest
from numba import njit

import revertase as rv

X = np.linspace(0.5, 1.0, 50)


@njit
def settle(u):
    for _ in range(4000):
        u = u - 1e-4 * np.sin(u)
    return (u * u).sum()


def by_torch():
    torch = pytest.importorskip("torch", reason="needs the `torch` extra")
    from revertase.torch import wrap

    x = torch.tensor(X, requires_grad=True)
    wrap(settle)(x).backward()
    return x.grad.numpy()


def by_jax():
    jax = pytest.importorskip("jax", reason="needs the jax extra")
    from revertase.jax import wrap

    with jax.enable_x64():
        return np.asarray(jax.jit(jax.grad(wrap(settle)))(X))


@pytest.mark.slow
@pytest.mark.parametrize("gradient", [by_torch, by_jax])
def test_a_gradient_fits(gradient):
    wanted = rv.grad(settle)(X)
    rv.set_tape_limit("300kB")
    try:
        with rv.measure_tape() as usage:
            found = gradient()
    finally:
        rv.set_tape_limit(None)
    assert len(usage.checkpointed) == 1
    np.testing.assert_allclose(found, wanted, rtol=1e-11)
