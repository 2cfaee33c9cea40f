"""GradBench's determinant, by recursive expansion in minors."""

import numpy as np
from numba import njit

import revertase as rv


@njit
def minor(a, row, following):
    """The determinant of the rows from `row` on, and the columns that are still in the list.

    `following` links the columns in a ring through n, which is both its head and its end.
    """
    n = len(a)
    if row == n - 1:
        return a[row, following[n]]
    total, sign = 0.0, 1.0
    previous = n
    for _ in range(n - row):
        column = following[previous]
        following[previous] = following[column]
        total += sign * a[row, column] * minor(a, row + 1, following)
        following[previous] = column
        previous, sign = column, -sign
    return total


@njit
def primal(a):
    following = np.arange(1, len(a) + 2)
    following[len(a)] = 0
    return minor(a, 0, following)


derivative = rv.value_and_grad(primal, (0,))


def inputs(rng, n):
    return (rng.random((n, n)),)
