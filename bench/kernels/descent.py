"""Gradient descent in the plane, as GradBench's particle and saddle evals define it.

A point is a pair of floats. An objective takes a point and one more argument, held constant.
"""

import math

from numba import njit

import revertase as rv

TOLERANCE = 1e-5
FIRST_RATE = 1e-5
STREAK = 10  # the rate doubles after so many good steps in a row, and halves after a bad one


def gradient_by(mode, objective):
    """The gradient in the point, by reverse mode for "r" and forward mode for "f"."""
    if mode == "r":
        return rv.grad(objective)

    @njit
    def gradient(point, other):
        axes = rv.BatchDuplicated(point, ((1.0, 0.0), (0.0, 1.0)))
        return rv.autodiff(rv.Forward, objective, axes, other)

    return gradient


def minimiser(objective, gradient):
    @njit
    def argmin(point, other):
        value, slope = objective(point, other), gradient(point, other)
        rate, streak = FIRST_RATE, 0
        while True:
            steepness = math.sqrt(slope[0] ** 2 + slope[1] ** 2)
            if steepness <= TOLERANCE:
                return point
            if streak == STREAK:
                rate, streak = 2.0 * rate, 0
            if rate * steepness <= TOLERANCE:
                return point
            trial = (point[0] - rate * slope[0], point[1] - rate * slope[1])
            trial_value = objective(trial, other)
            if trial_value < value:
                point, value, slope = trial, trial_value, gradient(trial, other)
                streak += 1
            else:
                rate, streak = 0.5 * rate, 0

    return argmin
