"""Under `fastmath`, a gradient follows the path that gave the result, however a sum was rounded."""

import numpy as np
import pytest
from numba import njit

import revertase as rv

# Each row sums to 1, but for rounding.
ROWS = np.random.default_rng(0).random((203, 100))
ROWS /= ROWS.sum(axis=1, keepdims=True)


def gated(gate):
    gate = njit(gate)

    @njit(fastmath=True)
    def kernel(w, rows, out):
        for i in range(len(rows)):
            mass, state = 0.0, 1.0
            for t in range(rows.shape[1]):
                mass += rows[i, t]
            for _ in range(rows.shape[1]):
                state = 0.5 * state + np.sin(w[0] * state)
            out[i] = w[1] * state * gate(mass, rows[i, 0])

    return kernel


@pytest.mark.parametrize(
    ("gate", "is_recomputed"),
    [
        pytest.param(lambda mass, _: 2.0 if mass > 1.0 else 0.0, False, id="comparison"),
        pytest.param(lambda mass, _: int(mass), False, id="integer"),
        pytest.param(lambda mass, _: np.floor(mass), False, id="floor"),
        pytest.param(lambda mass, first: mass if first > 0.01 else 0.0, True, id="an input"),
    ],
)
def test_a_decision_on_a_rounded_sum_is_taken_once(gate, is_recomputed):
    dw, out, seed = np.zeros(2), np.zeros(len(ROWS)), np.random.default_rng(1).random(len(ROWS))
    marked = rv.Duplicated(np.ones(2), dw), rv.Const(ROWS), rv.Duplicated(out, seed.copy())
    with rv.measure_tape() as usage:
        rv.autodiff(rv.Reverse, gated(gate), *marked)
    assert dw[1] == pytest.approx(out @ seed, rel=1e-12)  # `out` is proportional to `w[1]`
    assert (usage.peak < ROWS.nbytes / 2) == is_recomputed
