"""Writes that cross between a kernel and C or Python code, where the derivative has a copy."""

import ctypes
from contextlib import nullcontext

import numpy as np
import pytest
from numba import njit, objmode

import revertase as rv

pytestmark = pytest.mark.slow

X = np.array([3.0, 5.0, 7.0])


@ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)
def clamp_at(address, index):
    if index >= 0:
        ctypes.c_double.from_address(address + 8 * index).value = 2.0


@njit
def in_c(y, index):
    clamp_at(y.ctypes.data, index)


@njit
def in_python(y, index):
    with objmode():
        clamp_at(y.ctypes.data, index)


@pytest.mark.parametrize("clamp", [in_c, in_python])
def test_foreign_code_writes_a_stopped_array(clamp):
    @njit
    def kernel(x, index):
        y = x * x
        clamp(rv.stop_gradient(y), index)
        return (y * x).sum()

    value, gradient = rv.value_and_grad(kernel)(X, 1)
    assert value == kernel(X, 1) and list(gradient) == [27, 2, 147]
    assert rv.jvp(kernel, (X, 1), (X, None)) == (value, gradient @ X)
    assert np.array_equal(rv.grad(kernel)(X, -1), 3 * X**2)


def test_foreign_code_writes_a_stopped_argument():
    @njit
    def kernel(x, index):
        in_c(rv.stop_gradient(x), index)
        return (x * x).sum()

    x = X.copy()
    assert list(rv.grad(kernel)(x, 1)) == [6, 0, 14] and np.array_equal(x, X)
    assert list(rv.hvp(kernel)(x, X, 1)) == [6, 0, 14]
    x.flags.writeable = False
    assert np.array_equal(rv.grad(kernel)(x, -1), 2 * X)


@pytest.mark.parametrize("is_global", [False, True])
def test_a_write_to_what_a_ruled_function_gets_from_python(is_global):
    buffer = np.zeros(3)

    def double(x):
        return np.multiply(x, 2, out=buffer if is_global else None)

    @njit
    def doubled(x):
        with objmode(y="float64[::1]"):
            y = double(x)
        return y

    @njit
    def reads(x):
        x[:] = doubled(x)
        return x.sum()

    @njit
    def writes(x):
        y = doubled(x)
        y[0] = 1.0
        return y.sum()

    rv.define_jvp(doubled, lambda p, d: (doubled(p[0]), 2 * d[0]))
    assert list(rv.grad(reads)(X)) == [2, 2, 2]
    for slope in lambda: rv.grad(writes)(X) @ X, lambda: rv.jvp(writes, (X,), (X,))[1]:
        with pytest.raises(rv.RuleError, match="rule-view") if is_global else nullcontext():
            assert slope() == 24


def test_foreign_writes_to_stopped_arrays_in_several_functions():
    @njit
    def recursive(y, depth):
        if depth:
            return recursive(y, depth - 1)
        in_c(rv.stop_gradient(rv.stop_gradient(y)), 0)
        return 0

    @njit
    def kernel(x, depth):
        y = x * x
        in_c(rv.stop_gradient(y), 1)
        return recursive(y, depth) + (y * x).sum()

    value, gradient = rv.value_and_grad(kernel)(X, 2)
    assert value == kernel(X, 2) and list(gradient) == [2, 2, 147]
    assert rv.jvp(kernel, (X, 2), (X, None)) == (value, gradient @ X)
