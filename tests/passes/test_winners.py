"""The search that stands for the reverse loop of a running extremum finds the kernel's choice."""

import numpy as np
import pytest
from numba import njit

import revertase as rv

ROWS = [[1.0], [3.0, 1.0, 2.0], [1.0, 2.0, 3.0], [1.0, 3.0, 2.0, 3.0, 0.5], [2.0, np.nan, 1.0, 2.0]]


@njit
def first_largest(x):
    best = x[0]
    for i in range(1, len(x)):
        best = x[i] if x[i] > best else best
    return best


@njit
def last_largest_square(x):
    best = x[0]
    for i in range(1, len(x)):
        best = best if not x[i] * x[i] >= best else x[i] * x[i]
    return best


@njit
def sum_of_records(x):
    best, total = x[0], 0.0
    for i in range(1, len(x)):
        best = x[i] if x[i] > best else best
        total += best
    return total


def searches(kernel):
    x = np.ones(3)
    stages = rv.explain(rv.Reverse, kernel, rv.Duplicated(x, x.copy())).passes
    return "search" in next(each.ir for each in stages if each.name == "zero-adjoints")


def by_forward_mode(kernel, x):
    return [rv.autodiff(rv.Forward, kernel, rv.Duplicated(x, axis)) for axis in np.eye(len(x))]


@pytest.mark.parametrize(
    ("kernel", "is_searched"),
    [(first_largest, True), (last_largest_square, True), (sum_of_records, False)],
)
def test_ties_ends_and_nans_go_as_in_forward_mode(kernel, is_searched):
    assert searches(kernel) == is_searched
    for x in map(np.array, ROWS):
        np.testing.assert_array_equal(rv.grad(kernel)(x), by_forward_mode(kernel, x))


def test_each_lane_of_a_batch_goes_to_the_winner():
    @njit
    def store(x, out):
        out[0] = first_largest(x)

    x, shadows = np.array(ROWS[3]), (np.ones(5), np.zeros(5))
    out = rv.BatchDuplicated(np.zeros(1), (np.array([2.0]), np.array([-3.0])))
    rv.autodiff(rv.Reverse, store, rv.BatchDuplicated(x, shadows), out)
    np.testing.assert_array_equal(shadows, [[1, 3, 1, 1, 1], [0, -3, 0, 0, 0]])


def test_a_second_derivative_goes_to_the_winner():
    x = np.array(ROWS[3])
    np.testing.assert_array_equal(rv.hvp(last_largest_square)(x, np.ones(5)), [0, 0, 0, 2, 0])
