"""A plain run holds back signs and factors of two, and gives what the guarded run would."""

import math

import numpy as np
import pytest
from numba import njit

import revertase as rv


def optimised(mode, kernel, *annotated):
    """Up to the first function that has the guards."""
    ir = next(e.ir for e in rv.explain(mode, kernel, *annotated).passes if e.name == "optimism")
    assert "@guarded" in ir
    return ir.partition("define internal {")[0]


@njit(error_model="numpy")
def potential(x):
    return x[2] / np.sqrt(x[0] ** 2 + x[1] ** 2) - 3 * x[2] * x[2] * x[0] / np.sqrt(x[1])


def forces(x):
    a, b, c = map(float, x)
    r, root = math.hypot(a, b), math.sqrt(b)
    return [
        -c / r * (a / r) / r - 3 * c * c / root,
        -c / r * (b / r) / r + 1.5 * c * c * a / root / b,
        1 / r - 6 * c * a / root,
    ]


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_factors_of_two_cancel_in_both_modes(dtype):
    x = np.array([0.7, 1.9, -0.4], dtype)
    tolerance = 20 * np.finfo(dtype).eps
    np.testing.assert_allclose(rv.grad(potential)(x), forces(x), rtol=tolerance)
    axes = rv.BatchDuplicated(x, tuple(np.eye(3, dtype=dtype)[[0, 1, 2, 0]]))
    found = rv.autodiff(rv.Forward, potential, axes)
    np.testing.assert_allclose(found, [*forces(x), forces(x)[0]], rtol=tolerance)


def test_one_lane_of_a_batch_meets_zero_times_infinity():
    x = np.array([2.0, 0.0, 1.0])
    axes = rv.BatchDuplicated(x, tuple(np.eye(3)[[1, 2, 0, 1]] * [1.0, 0.0, 0.0]))
    assert "<4 x double>" in optimised(rv.Forward, potential, axes)
    assert rv.autodiff(rv.Forward, potential, axes) == (0.0, 0.0, -np.inf, 0.0)


def test_a_factor_that_is_held_back_does_not_overflow():
    @njit(error_model="numpy")
    def roots(x, y):
        return np.sqrt(x) * y * y * y * y * y * y

    annotated = rv.Duplicated(0.25, 1.5e308), rv.Duplicated(1.0, 0.0)
    optimised(rv.Forward, roots, *annotated)
    assert rv.autodiff(rv.Forward, roots, *annotated) == 1.5e308


@njit
def turn(x):
    sin, cos = np.sin(x[0]), np.cos(x[0])
    return sin * x[1] + cos * x[2] + np.sinh(x[1]) * np.cosh(x[1])


def test_a_sine_and_a_cosine_are_each_other_s_slopes():
    x = a, b, c = np.array([0.3, -0.8, 1.1])
    stages = rv.explain(rv.Reverse, turn, rv.Duplicated(x, x.copy())).passes
    ir = next(each.ir for each in stages if each.name == "adjoint")
    for name in ("sin", "cos", "sinh", "cosh"):
        calls = [line for line in ir.splitlines() if " call " in line]
        assert sum(f"@{name}(" in each or f".{name}.f64(" in each for each in calls) == 1
    sin, cos = np.sin(a), np.cos(a)
    np.testing.assert_allclose(rv.grad(turn)(x), [cos * b - sin * c, sin + np.cosh(2 * b), cos])
    hessian = [[-sin * b - cos * c, cos, -sin], [cos, 2 * np.sinh(2 * b), 0], [-sin, 0, 0]]
    np.testing.assert_allclose(rv.hessian(turn)(x), hessian)
