"""A compiled loop pays no reference counts for the views that it passes to a derivative."""

import numpy as np
import pytest
from numba import njit

import revertase as rv


@njit
def ratio(row, out):
    out[0] = row[0] / row[1]


@njit
def by_rows(x, dx, out, seeds):
    for i in range(len(x)):
        rv.autodiff(rv.Reverse, ratio, rv.Duplicated(x[i], dx[i]), rv.Duplicated(out[i], seeds[i]))


def test_no_count_changes_within_the_loop_and_an_error_still_leaves_it():
    x, dx, out = np.array([[1.0, 2.0], [3.0, 0.0]]), np.zeros((2, 2)), np.zeros((2, 1))
    with pytest.raises(ZeroDivisionError):
        by_rows(x, dx, out, np.ones((2, 1)))
    np.testing.assert_array_equal(dx, [[0.5, -0.25], [0, 0]])
    body = by_rows.inspect_llvm(by_rows.signatures[0]).split("\ndefine ")[1]
    assert "@NRT_incref" not in body.partition("\n\n")[2]
