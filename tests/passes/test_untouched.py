"""An operand of `np.dot` is copied only if a later write may reach the part that it read."""

import numpy as np
import pytest
from numba import njit

import revertase as rv


def substitution(ahead, behind):
    def solve(matrix, b):
        x = b.copy()
        for i in range(1, len(x) - 1):
            x[i - behind] = b[i] - matrix[i, : i + ahead] @ x[: i + ahead]
        return np.sum(x * x)

    return solve


@pytest.mark.parametrize(
    ("ahead", "behind"),
    [
        (0, 0),
        pytest.param(1, 0, marks=pytest.mark.slow),
        pytest.param(0, 1, marks=pytest.mark.slow),
    ],
)
def test_a_substitution_keeps_no_copies(ahead, behind):
    kernel, rng = substitution(ahead, behind), np.random.default_rng(0)
    matrix, b, way = 0.01 * rng.random((400, 400)), rng.random(400), rng.random((400, 400))
    with rv.measure_tape() as usage:
        gradient = rv.grad(njit(kernel))(matrix, b)
    expected = kernel(matrix + 1e-30j * way, b + 0j).imag * 1e30
    assert np.sum(gradient * way) == pytest.approx(expected, rel=1e-11)
    assert (usage.peak < matrix.nbytes / 8) == (not ahead and not behind)
