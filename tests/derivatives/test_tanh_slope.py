"""The slope of `tanh` keeps its digits where the value rounds to 1."""

import cmath
import math

import numpy as np
import pytest
from numba import njit

import revertase as rv


@njit
def total(x):
    return np.sum(np.tanh(x))


@pytest.mark.parametrize(("dtype", "end", "rtol"), [("f8", 350, 1e-12), ("f4", 42, 1e-5)])
def test_the_slope_is_right_until_it_underflows(dtype, end, rtol):
    x = np.concatenate([np.linspace(-end, end, 2001), np.linspace(0, 6, 500)]).astype(dtype)
    np.testing.assert_allclose(rv.grad(total)(x), np.cosh(x.astype(float)) ** -2, rtol=rtol)
    far = np.array([10 * end, -1e30, np.inf, -np.inf, np.nan], dtype)
    np.testing.assert_array_equal(rv.grad(total)(far), [0, 0, 0, 0, np.nan])


def test_higher_slopes():
    first = rv.grad(njit(lambda x: math.tanh(x)))
    second = rv.grad(first)
    for x in (1e-20, 0.5, -25.0):
        assert second(x) == pytest.approx(-2 * math.tanh(x) / math.cosh(x) ** 2, rel=1e-12, abs=0)
    assert rv.jvp(second, (0.0,), (1.0,))[1] == -2


def test_a_complex_argument():
    z = 25 + 0.3j
    slope = rv.jvp(njit(lambda z: cmath.tanh(z)), (z,), (1 + 0j,))[1]
    assert slope == pytest.approx(cmath.cosh(z) ** -2, rel=1e-12, abs=0)
