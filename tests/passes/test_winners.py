"""The slope of a running maximum or minimum is that of the iteration which the kernel chose."""

from unittest import mock

import contests
import numpy as np
import pytest
from numba import njit

import revertase as rv
from revertase_passes.synthesis import winners


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "count"),
    [
        (contests.over_a_triangle, 1),
        (contests.largest_of_the_smallest, 2),
        (contests.stops_early, 1),
        (contests.overwritten_afterwards, 1),
        (contests.overwritten_meanwhile, 0),
        (contests.sum_of_records, 0),
        (contests.candidate_has_a_past, 0),
    ],
)
def test_ties_ends_and_nans(function, count):
    with mock.patch.object(winners, "_repeat", wraps=winners._repeat) as repeat:
        contests.assert_as_interpreted(njit(function), (0, 1, 2, 9))
    assert repeat.call_count == 2 * count  # in each mode


@njit
def largest_cube(x):
    best = x[0] ** 3
    for i in range(1, len(x)):
        best = max(best, x[i] ** 3)
    return best


X = np.array([1.0, 3.0, np.nan, 3.0, 0.5])


def test_there_is_no_tape():
    gradient = rv.grad(largest_cube)
    np.testing.assert_array_equal(gradient(X), [0, 27, 0, 0, 0])
    with rv.measure_tape() as usage:
        gradient(np.arange(1e5))
    assert not any(usage.lines.values())


def test_each_lane_of_a_batch_goes_to_the_winner():
    @njit
    def store(x, out):
        out[0] = largest_cube(x)

    shadows = np.ones(5), np.zeros(5)
    out = rv.BatchDuplicated(np.zeros(1), (np.array([2.0]), np.array([-3.0])))
    rv.autodiff(rv.Reverse, store, rv.BatchDuplicated(X.copy(), shadows), out)
    np.testing.assert_array_equal(shadows, [[1, 55, 1, 1, 1], [0, -81, 0, 0, 0]])


def test_a_second_derivative_goes_to_the_winner():
    np.testing.assert_array_equal(rv.hvp(largest_cube)(X, np.ones(5)), [0, 18, 0, 0, 0])


def test_split_mode_keeps_the_winner_in_single_precision():
    x, shadow = X.astype(np.float32), np.zeros(5, np.float32)
    tape = rv.autodiff(rv.ReverseSplit, largest_cube, rv.Duplicated(x, shadow))
    x[:] = 9.0
    tape.pullback()
    np.testing.assert_array_equal(shadow, [0, 27, 0, 0, 0])


def test_the_largest_error_is_no_hazard():
    @njit
    def norm(x):
        largest = 0.0
        for i in range(len(x)):
            largest = max(largest, abs(x[i] - 1.0))
        return largest

    stages = rv.explain(rv.Reverse, norm, rv.Duplicated(X, X.copy())).passes
    assert "with_slope" in next(each.ir for each in stages if each.name == "winners")
    assert not next(each.remarks for each in stages if each.name == "hazards")


def test_a_tie_that_hides_curvature_is_refused():
    @njit
    def squared_norm(x):
        largest = 0.0
        for i in range(len(x)):
            largest = max(largest, abs(x[i]))
        return largest * largest

    hessian = rv.hessian(squared_norm)
    with pytest.raises(rv.NotDifferentiableError, match="wrong-slope"):
        hessian(np.zeros(1))
    np.testing.assert_array_equal(hessian(np.array([1.0, -2.0])), [[0, 0], [0, 2]])
