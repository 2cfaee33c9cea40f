"""The LU factors of a tridiagonal matrix."""

import numpy as np
import pytest

from revertase.derivatives.linalg import tridiagonal


@pytest.mark.parametrize("n", [2, 3, 30])
def test_both_substitutions_solve_a_system_that_needs_pivots(n):
    rng = np.random.default_rng(n)
    diagonals, b, swaps = rng.normal(size=(3, n)), rng.normal(size=n), np.empty(n, int)
    diagonals[0, 0] = diagonals[1, 0] = diagonals[2, -1] = 0
    a = np.diag(diagonals[0, 1:], 1) + np.diag(diagonals[1]) + np.diag(diagonals[2, :-1], -1)
    lu, y, transposed = tridiagonal.factorise(diagonals, swaps), b.copy(), b.copy()
    tridiagonal.substitute(lu, swaps, y)
    tridiagonal.substitute_transposed(lu, swaps, transposed)
    np.testing.assert_allclose([a @ y, a.T @ transposed], [b, b], atol=1e-9)
