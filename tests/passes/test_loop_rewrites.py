"""Rewrites that make loops faster change no value, and hide no exception."""

import math

import numpy as np
import pytest
from numba import njit

import revertase as rv


def after(name, mode, kernel, *annotated):
    return next(each for each in rv.explain(mode, kernel, *annotated).passes if each.name == name)


def test_only_indices_that_cannot_be_negative_lose_their_wrap():
    @njit
    def triangle(x, shift):
        total, entry = 0.0, 0
        for column in range(3):
            for row in range(column + 1, shift + 5):
                total += x[entry] * x[row] * x[column - 1] * x[row + shift]
                entry += 1
        return total

    x = np.linspace(0.5, 1.5, 12)
    stages = rv.explain(rv.Reverse, triangle, rv.Duplicated(x, x.copy()), -2).passes
    wraps = {each.name: each.ir.count("i64 %arg.x.5.0, i64 0") for each in stages}
    assert wraps["canonicalise"] > wraps["index-wraps"] > 0
    expected = [triangle.py_func(step, -2).imag * 1e30 for step in x + 1e-30j * np.eye(12)]
    np.testing.assert_allclose(rv.grad(triangle)(x, -2), expected)


def test_a_loop_of_unknown_length_keeps_its_counter_when_a_wrap_goes():
    @njit
    def walk(x, at):
        total, entry = 1.0, 0
        for i in range(len(x)):
            for _ in range(i):
                total += x[entry]
                entry += 1
            entry = 0
        while at != 1:
            total *= x[at % len(x)]
            at = at // 2 if at % 2 == 0 else 3 * at + 1
        return total

    x = np.linspace(0.5, 1.5, 4)
    expected = [walk.py_func(step, 6).imag * 1e30 for step in x + 1e-30j * np.eye(4)]
    np.testing.assert_allclose(rv.grad(walk)(x, 6), expected)


def test_a_test_for_zero_waits_only_if_nobody_can_tell():
    @njit
    def reciprocals(x, out):
        own = np.empty(len(x))
        for i in range(len(x)):
            own[i] = 1.0 / (x[i] - 1.0)
        for i in range(len(x)):
            out[i] = own[i] / x[i]

    def run(x):
        out, dx = np.full(3, 7.0), np.zeros(3)
        annotated = rv.Duplicated(np.array(x), dx), rv.Duplicated(out, np.ones(3))
        return out, dx, annotated

    _, dx, annotated = run([2.0, 3.0, -1.0])
    rv.autodiff(rv.Reverse, reciprocals, *annotated)
    np.testing.assert_allclose(dx, [-3 / 4, -5 / 36, 3 / 4])
    assert after("zero-checks", rv.Reverse, reciprocals, *annotated).ir.count("= phi i1") == 2
    for x, expected in [([2.0, 1.0, 3.0], [7, 7, 7]), ([2.0, 0.0, 3.0], [0.5, 7, 7])]:
        out, _, annotated = run(x)
        with pytest.raises(ZeroDivisionError):
            rv.autodiff(rv.Reverse, reciprocals, *annotated)
        np.testing.assert_array_equal(out, expected)


@njit
def inner_products(a, b, out):
    for i in range(a.shape[0]):
        for j in range(b.shape[1]):
            for k in range(a.shape[1]):
                out[i, j] += a[i, k] * b[k, j]


@njit
def row_updates(a, b, out):
    for i in range(a.shape[0]):
        for k in range(a.shape[1]):
            for j in range(b.shape[1]):
                out[i, j] += a[i, k] * b[k, j]


@pytest.mark.parametrize("kernel", [inner_products, row_updates])
def test_a_matrix_product_gives_the_same_bits(kernel):
    rng = np.random.default_rng(0)
    for n in (0, 1, 3, 8, 17, 35):
        a, b, out, seed = (rng.normal(size=shape) for shape in [(2, n), (n, n), (2, n), (2, n)])
        expected, shadows = out.copy(), (np.zeros_like(a), np.zeros_like(b), seed.copy())
        kernel(a, b, expected)
        annotated = list(map(rv.Duplicated, (a, b, out), shadows))
        rv.autodiff(rv.Reverse, kernel, *annotated)
        np.testing.assert_array_equal(out, expected)
        for actual, wanted in zip(shadows, (seed @ b.T, a.T @ seed, seed), strict=True):
            np.testing.assert_allclose(actual, wanted, atol=1e-13)


def test_rows_that_depend_on_each_other_keep_their_order():
    @njit
    def substitute(a, x):
        for i in range(len(x)):
            total = 0.0
            for j in range(len(x)):
                total += a[i, j] * x[j]
            x[i] = total

    a, x, dx = np.tri(40, k=-1) + np.eye(40), np.ones(40), np.ones(40)
    rv.autodiff(rv.Forward, substitute, a, rv.Duplicated(x, dx))
    np.testing.assert_array_equal([x, dx], [2.0 ** np.arange(40)] * 2)


def test_the_loops_behind_all_but_the_least_distance_are_skipped():
    @njit
    def cost(centres, point):
        nearest, handicap = np.inf, 0.0
        for c in range(len(centres)):
            handicap += 0.01 * point[0]  # so no iteration can be repeated alone
            distance = handicap
            for j in range(len(point)):
                distance += (point[j] - centres[c, j]) ** 2
            nearest = min(nearest, distance)
        return nearest

    centres, point = np.arange(12.0).reshape(6, 2), np.array([4.5, 4.5])
    expected = np.zeros((6, 2))
    expected[2] = -1.0, 1.0
    np.testing.assert_array_equal(rv.grad(cost)(centres, point), expected)
    annotated = rv.Duplicated(centres, expected.copy()), point
    assert ".reverse.loop" in after("zero-adjoints", rv.Reverse, cost, *annotated).ir


@pytest.mark.parametrize(
    ("factor", "expected"), [(2.0, [2, 0] * 10), (0.0, [0, 0] * 10), (math.inf, [math.inf, 0] * 10)]
)
def test_zero_beats_an_infinite_factor_that_a_loop_does_not_change(factor, expected):
    dx = np.zeros(20)
    out = rv.Duplicated(np.zeros(20), np.array([1.0, 0.0] * 10))
    rv.autodiff(rv.Reverse, scaled, rv.Duplicated(np.ones(20), dx), factor, out)
    np.testing.assert_array_equal(dx, expected)


@njit
def scaled(x, factor, out):
    for i in range(len(x)):
        out[i] = factor * x[i]


def test_a_sum_that_met_zero_times_infinity_is_made_again_and_nothing_else_is():
    @njit
    def scaled_by(x, factor, out):
        for i in range(len(x)):
            out[i] += factor * x[i]

    x, dx = np.array([3.0, np.inf] * 10), np.zeros(20)
    out = rv.Duplicated(np.zeros(20), np.array([1.0, 0.0] * 10))
    slopes = rv.autodiff(rv.Reverse, scaled_by, rv.Duplicated(x, dx), rv.Active(2.0), out)
    assert slopes[1] == 30.0
    np.testing.assert_array_equal(dx, [2.0, 0.0] * 10)


def test_the_sign_of_a_hash_may_choose_an_index():
    @njit
    def tosses(x):
        state, total = np.uint64(1), 0.0
        for _ in range(20):
            state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
            total += x[3 if np.int64(state) < 0 else 0]
        return total

    assert rv.grad(tosses)(np.ones(4)).tolist() == [tosses(each) for each in np.eye(4)]


def test_a_users_test_for_zero_still_guards_what_follows():
    @njit
    def gather(x, weights, at):
        total = 0.0
        for i in range(len(at)):
            if weights[i] == 0.0:
                raise ValueError("unset")
            total += x[at[i]] * weights[i]
        return total

    with pytest.raises(ValueError, match="unset"):
        rv.grad(gather)(np.ones(2), np.array([1.0, 0.0]), np.array([0, 2**44]))
