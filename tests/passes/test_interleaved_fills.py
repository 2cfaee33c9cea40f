"""A fill clears every lane of an interleaved shadow, though only some elements are active."""

import numpy as np
import pytest
from numba import njit

import revertase as rv


@njit
def refills(x, size):
    total, space = 0.0, np.zeros(size)
    for i in range(len(x)):
        if x[i] > 0.0:
            space[:] = 0.0
        total += space[1] * x[i]
        space[1] = x[i] * x[i]
    return total


@pytest.mark.parametrize("mode", [rv.Forward, rv.Reverse])
def test_one_active_element(mode):
    x, gradient = np.array([1.0, 2.0, -3.0, 4.0]), np.array([0.0, -12.0, 4.0, 0.0])
    lanes = tuple(np.eye(4)[1:3] * mode.is_forward)
    found = rv.autodiff(mode, refills, rv.BatchDuplicated(x, lanes), 3)
    if mode.is_forward:
        np.testing.assert_array_equal(found, gradient[1:3])
    else:
        np.testing.assert_array_equal(lanes, [gradient, gradient])
