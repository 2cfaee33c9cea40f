"""`autodiff` as compiled code calls it."""

import numpy as np
import pytest
from numba import njit
from numpy.testing import assert_array_equal

from revertase import Active, ActivityError, Duplicated, Forward, Reverse, autodiff


@njit
def cubes(x, k):
    total = 0.0
    for value in x:
        total += k * value**3
    return total


@njit
def compiled(x, dx):
    return autodiff(Reverse, cubes, Duplicated(x, dx), Active(2))[1]


@pytest.mark.parametrize("step", [1, 2])
def test_from_compiled_code(step):
    x, dx = np.array([1.0, 2.0]), np.zeros(2 * step)[::step]
    assert compiled(x, dx) == 9.0
    assert_array_equal(dx, [6, 24])
    with pytest.raises(ActivityError, match="`x` has shape"):
        compiled(np.ones(3), dx)


def test_within_a_function_that_is_being_differentiated():
    x, dx = Duplicated(np.array([1.0, 2.0]), np.ones(2)), Duplicated(np.zeros(2), np.zeros(2))
    assert autodiff(Forward, compiled, x, dx) == 15.0
    assert_array_equal([dx.val, dx.dval], [[6, 24], [12, 24]])
