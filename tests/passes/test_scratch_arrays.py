"""Scratch arrays as users write them keep no loop from being reversed an iteration at a time."""

import numpy as np
import pytest
from numba import njit
from test_independent_loops import WEIGHTS, by_complex_step, points, tape_bytes

import revertase as rv


@njit
def larger_than_its_use(w, rows):
    scratch, total = np.ones(2 * len(w)) * w[0], 0.0
    for i in range(len(rows)):
        for j in range(len(w)):
            scratch[j] = np.sin(w[j] * rows[i, j])
        product = 1.0
        for j in range(len(w)):
            product *= 2.0 + scratch[j]
        total += product
    return total


@njit
def row_after_row(w, rows):
    steps, total = np.empty((rows.shape[1], len(w)), w.dtype), 0.0
    for i in range(len(rows)):
        for k in range(len(w)):
            steps[0, k] = w[k] * rows[i, 0]
        for t in range(1, rows.shape[1]):
            for k in range(len(w)):
                steps[t, k] = np.sin(steps[t - 1, k] + steps[t - 1, 0]) * rows[i, t]
        for k in range(len(w)):
            total += steps[rows.shape[1] - 1, k] ** 2
    return total


@njit
def one_more_read_than_written(w, rows):
    scratch, total = np.ones(len(w) + 1) * w[0], 0.0
    for i in range(len(rows)):
        for j in range(len(w)):
            scratch[j] = np.sin(w[j] * rows[i, j])
        for j in range(len(w)):
            total += scratch[j] * scratch[j + 1]
        scratch[len(w)] = scratch[0]
    return total


@pytest.mark.parametrize(
    ("kernel", "is_scratch"),
    [(larger_than_its_use, True), (row_after_row, True), (one_more_read_than_written, False)],
)
def test_the_tape_grows_only_if_an_array_carries_values(kernel, is_scratch):
    gradient = rv.grad(kernel)
    expected = by_complex_step(kernel, WEIGHTS, points(9))
    np.testing.assert_allclose(gradient(WEIGHTS, points(9)), expected, rtol=1e-13)
    assert (tape_bytes(gradient, 50_000) == tape_bytes(gradient, 10)) is is_scratch
