"""Straight code that runs without its guards gives what it would give with them."""

import math

import numpy as np
import pytest
from numba import njit, prange

import revertase as rv


def retries(mode, kernel, *annotated):
    stages = rv.explain(mode, kernel, *annotated).passes
    return "@guarded" in next(each.ir for each in stages if each.name == "optimism")


@njit(error_model="numpy")
def chain(x, gate):
    inner = np.sqrt(x[0]) * x[1] / x[2]
    return gate * (inner * x[1] * x[2] * x[3] * x[3]) + x[1] * x[3]


def chain_slopes(x, gate):
    root = math.sqrt(x[0])
    term = gate * (x[1] * x[3]) ** 2
    return [term / (2 * root), 2 * term * root / x[1] + x[3], 0, 2 * term * root / x[3] + x[1]]


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_zero_beats_infinity_in_a_run(dtype):
    x, gradient = np.array([4.0, 3.0, 0.5, 2.0], dtype), rv.grad(chain)
    assert retries(rv.Reverse, chain, rv.Duplicated(x, x.copy()), dtype(1))
    np.testing.assert_allclose(gradient(x, dtype(2)), chain_slopes(x, 2.0), rtol=1e-6)
    x[0] = 0.0
    np.testing.assert_array_equal(gradient(x, dtype(0)), [0, 2, 0, 3])
    np.testing.assert_array_equal(gradient(x, dtype(1)), [np.inf, 2, 0, 3])


def test_a_divisor_whose_reciprocal_overflows_still_divides():
    x = np.array([1.0, 2.0**-10, 2.0**-1030, 1.0])
    np.testing.assert_array_equal(rv.grad(chain)(x, 1.0)[0], 2.0**-21)


def test_a_write_that_waits_is_seen_by_the_next_read_of_its_array():
    @njit
    def update(x, i, j):
        x[i] = x[0] * x[1] * x[2] * x[3] * x[0] * x[1]
        x[3] = x[j] * x[1] * x[2] * x[1] * x[2]

    start, direction = np.array([1.5, 2.0, 0.5, 3.0]), np.array([1.0, -2.0, 3.0, 0.5])
    for i, j in [(0, 0), (1, 2), (2, 0)]:
        moved = start + 1e-30j * direction
        update.py_func(moved, i, j)
        x = rv.Duplicated(start.copy(), tangent := direction.copy())
        rv.autodiff(rv.Forward, update, x, i, j)
        np.testing.assert_allclose(tangent, moved.imag * 1e30)
    assert retries(rv.Forward, update, x, 0, 0)


def test_only_a_loop_that_cannot_be_vectorised_gets_a_branch():
    @njit
    def apart(x, out):
        for i in range(len(x)):
            out[i] += np.sqrt(x[i] * out[i] * x[i] + 1.0) * x[i] * out[i] * x[i]

    @njit
    def recurrent(x):
        state = 1.0
        for i in range(len(x)):
            x[i] = state = np.sqrt(x[i] * state * x[i]) * x[i] * state * x[i]
        return state

    x, out = (rv.Duplicated(np.ones(3), np.ones(3)) for _ in range(2))
    assert not retries(rv.Forward, apart, x, out)
    assert retries(rv.Forward, recurrent, x)
    values, direction = np.array([2.0, 0.0, 3.0]), np.array([1.0, 0.0, 1.0])
    assert rv.autodiff(rv.Forward, recurrent, rv.Duplicated(values, direction)) == 0.0


@pytest.mark.slow
def test_a_parallel_loop_shares_its_adjoints_across_a_retry():
    def rows(w, x):
        total = 0.0
        for i in prange(len(x)):
            state = 1.0
            for t in range(x.shape[1]):
                state = np.sqrt(x[i, t] * state * w[0]) * w[1] * state * x[i, t]
            total += state * w[0] * w[1] * state * w[2] * w[2] * state
        return total

    w, x = np.array([0.9, 1.1, 0.7]), np.linspace(0.5, 1.5, 300).reshape(100, 3)
    expected = [rows(step, x[1::2]).imag * 1e30 for step in w + 1e-30j * np.eye(3)]
    x[::2, 1] = 0.0
    kernel = njit(parallel=True)(rows)
    assert retries(rv.Reverse, kernel, rv.Duplicated(w, w.copy()), x)
    np.testing.assert_allclose(rv.grad(kernel)(w, x), expected)
