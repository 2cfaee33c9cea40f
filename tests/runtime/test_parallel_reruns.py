"""Each thread of a `prange` loop runs its items again in the reverse sweep, one at a time."""

import numba
import numpy as np
import pytest
from numba import njit, prange

import revertase as rv
from revertase.runtime.threads import install, reversal

WEIGHTS = np.array([0.3, -0.7, 0.5])
ROWS = np.random.default_rng(0).uniform(-1.0, 1.0, (2000, 40))


def payoffs(w, rows):
    total = 0.0
    for i in prange(len(rows)):
        state = w[0]
        for t in range(rows.shape[1]):
            state = np.sin(state * w[1]) + w[2] * rows[i, t]
        if state > 0.0:
            total += state * np.exp(w[2] * state)
    return total


def outputs_through_scratch(w, rows):
    out = np.empty(len(rows))
    for i in prange(len(rows)):
        y, z = np.empty(len(w)), np.empty(len(w))
        for j in range(len(w)):
            y[j] = w[j]
        for t in range(rows.shape[1]):
            for j in range(len(w)):
                z[j] = np.sin(y[j] * w[j])
            for j in range(len(w)):
                y[j] += z[j] * rows[i, t]
        out[i] = y[0] * y[1]
    return np.sum(out * out)


def weights_chosen_on_the_way(w, rows):
    total = 0.0
    for i in prange(len(rows)):
        state = w[0]
        for t in range(rows.shape[1]):
            state = np.sin(state * w[int(3.0 * abs(state)) % 3]) + rows[i, t]
        total += state
    return total


@pytest.mark.parametrize(
    ("kernel", "is_recomputed"),
    [
        (payoffs, True),
        pytest.param(outputs_through_scratch, True, marks=pytest.mark.slow),
        pytest.param(weights_chosen_on_the_way, False, marks=pytest.mark.slow),
    ],
)
def test_the_reverse_sweep_stays_parallel(kernel, is_recomputed):
    gradient = rv.grad(njit(kernel, parallel=True), (0, 1))
    with rv.measure_tape() as usage:
        found = gradient(WEIGHTS, ROWS)
    assert (usage.peak < ROWS.nbytes / 2) == is_recomputed
    assert numba.get_num_threads() == 1 or not install.last_way.value & reversal.SERIAL
    for ours, serial in zip(found, rv.grad(njit(kernel), (0, 1))(WEIGHTS, ROWS), strict=True):
        np.testing.assert_allclose(ours, serial, rtol=1e-9, atol=1e-12)


@pytest.mark.slow
def test_such_a_gradient_has_a_tangent():
    direction = np.array([1.0, 0.5, -1.0])
    ours, serial = (rv.hvp(njit(payoffs, parallel=each)) for each in (True, False))
    found = ours(WEIGHTS, direction, ROWS)
    np.testing.assert_allclose(found, serial(WEIGHTS, direction, ROWS), rtol=1e-9)
