"""A forward derivative that is differentiated again, whose rule calls inactive functions."""

import numpy as np
import pytest
from numba import njit

import revertase as rv

pytestmark = pytest.mark.slow

X, V = np.array([3.0, 5.0]), np.array([1.0, 2.0])


@rv.inactive
@njit
def times(u, c):
    return u * c


def slope_with(rule_of):
    """The derivative of `sum(x**2)` at `x`, along `v`."""
    square = njit(lambda u: u * u)
    rv.define_jvp(square, rule_of(square))
    total = njit(lambda x: square(x).sum())
    return njit(lambda x, v: rv.jvp(total, (x,), (v,))[1])


def test_tangents_pass_through_an_inactive_function():
    slope = slope_with(lambda square: lambda p, d: (square(p[0]), times(d[0], 2 * p[0])))
    value, gradients = rv.value_and_grad(slope, argnums=(0, 1))(X, V)
    assert value == 26 and np.array_equal(gradients, (2 * V, 2 * X))
    assert rv.jvp(slope, (X, V), (V, X)) == (26, 2 * V @ V + 2 * X @ X)


def test_a_call_on_primals_stays_inactive():
    slope = slope_with(lambda square: lambda p, d: (square(p[0]), d[0] * times(p[0], 2.0)))
    assert np.array_equal(rv.grad(slope, argnums=(0, 1))(X, V), (0 * V, 2 * X))


def test_a_rule_may_apply_its_function_to_tangents_too():
    double = njit(lambda u: 2 * u)
    rv.define_jvp(double, lambda p, d: (double(p[0]), double(d[0]) * times(1.0, 1.0)))
    kernel = njit(lambda x: double(x[0]) * x[1])

    @njit
    def slope(x, v):
        lanes = rv.BatchDuplicated(x, (v, 2 * v))
        return rv.autodiff(rv.Forward, kernel, lanes)[1]

    assert rv.jvp(slope, (X, V), (V, X)) == (44, 16 + 120)


def test_tangents_pass_through_the_function_and_an_inactive_one():
    double = njit(lambda u: 2 * u)
    rv.define_jvp(double, lambda p, d: (double(p[0]), times(double(d[0]), 3.0)))
    kernel = njit(lambda x: double(x[0]) * x[1])
    slope = njit(lambda x, v: rv.jvp(kernel, (x,), (v,))[1])  # 6 v[0] x[1] + 2 x[0] v[1]
    assert rv.jvp(slope, (X, V), (0 * V, X)) == (42, 120)
    assert np.array_equal(rv.grad(slope, argnums=1)(X, V), (30, 6))


def test_a_rule_that_mutates():
    @njit
    def square(u):
        u *= u

    def rule(primals, tangents):
        tangents[0][:] = times(tangents[0], 2 * primals[0])
        square(primals[0])
        return None, None

    rv.define_jvp(square, rule, mutates="u")

    @njit
    def total(x):
        u = x.copy()
        square(u)
        return u.sum()

    slope = njit(lambda x, v: rv.jvp(total, (x,), (v,))[1])
    assert np.array_equal(rv.grad(slope, argnums=(0, 1))(X, V), (2 * V, 2 * X))
