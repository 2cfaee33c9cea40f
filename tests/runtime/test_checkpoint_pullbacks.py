"""A pullback cannot start again, so the forward sweep finds out whether its reruns will fit."""

import numpy as np
import pytest
from numba import njit
from numpy.testing import assert_allclose

import revertase as rv
from revertase.runtime.tape.install import variable

X, STEPS = np.linspace(0.5, 1.0, 50), 4000


@njit
def relax(u, steps):
    for _ in range(steps):
        for i in range(len(u)):
            u[i] -= 1e-4 * np.sin(u[i])
    return u.sum()


@njit
def shots(u, steps):
    total = 0.0
    for shot in range(len(u) // 16):
        total += relax(u * (1 + shot), steps) ** 2
    return total


@njit
def one_long_item(u, steps):
    out = np.empty_like(u)
    for item in range(len(u)):
        x, left = u[item], 50 * steps if item == 21 else 3
        while left > 0 and x > 0:
            x -= 1e-6 * np.sin(x)
            left -= 1
        out[item] = x
    return (out * out).sum()


@pytest.mark.slow
@pytest.mark.parametrize("kernel", [shots, one_long_item], ids=lambda f: f.__name__)
def test_an_item_whose_length_is_unknown_beforehand(kernel):
    with rv.measure_tape() as usage:
        wanted = rv.vjp(kernel, X, STEPS)[1](1.0)[0]
    assert not usage.checkpointed
    rv.set_tape_limit(variable("held").value + 300_000)
    try:
        assert_allclose(rv.vjp(kernel, X, STEPS)[1](1.0)[0], wanted, rtol=1e-10)
    finally:
        rv.set_tape_limit(None)
