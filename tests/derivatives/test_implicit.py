"""`define_implicit` for a root that is one number."""

import ctypes
import math
import pickle
import subprocess
import sys
from collections import namedtuple

import numpy as np
import pytest
from numba import cfunc, njit

import revertase as rv
from revertase import BatchDuplicated, Forward, ReverseSplit, autodiff

Law = namedtuple("Law", "scale power")


@njit
def bisect(g, low, high, law, calls):
    calls[0] += 1
    for _ in range(70):
        middle = (low + high) / 2
        low, high = (low, middle) if g(middle, law) > 0 else (middle, high)
    return middle


rv.define_implicit(bisect, lambda x, g, low, high, law, calls: g(x, law))


@njit
def power_law(x, law):
    return x**law.power - law.scale


@njit
def counted_root(p, calls):
    return bisect(power_law, -1.0, 10.0, Law(p, 3), calls)


@njit
def cube_root(p):
    return counted_root(p, np.zeros(1, np.int64))


def solver_of(residual, answer):
    solver = njit(answer)
    rv.define_implicit(solver, residual)
    return solver


def test_bisection_has_the_slope_of_its_root():
    assert rv.grad(cube_root)(8.0) == pytest.approx(1 / 12)
    assert rv.jvp(cube_root, (8.0,), (3.0,)) == pytest.approx((2, 1 / 4))


@pytest.mark.slow
def test_higher_orders_in_any_mix_of_modes():
    slope = njit(lambda p: rv.jvp(cube_root, (p,), (1.0,))[1])
    for first in (rv.grad(cube_root), slope):
        assert rv.grad(first)(8.0) == pytest.approx(-1 / 144)
        assert rv.jvp(first, (8.0,), (1.0,))[1] == pytest.approx(-1 / 144)
    assert rv.grad(rv.grad(rv.grad(cube_root)))(8.0) == pytest.approx(10 / 27 / 256)


@pytest.mark.slow
def test_the_solver_runs_once_for_all_lanes_and_orders():
    calls = np.zeros(1, np.int64)
    lanes = autodiff(Forward, counted_root, BatchDuplicated(8.0, (12.0, 24.0, 0.0)), calls)
    assert (lanes, calls[0]) == (pytest.approx((1, 2, 0)), 1)
    tape = autodiff(ReverseSplit, counted_root, rv.Active(8.0), calls)
    assert [tape.pullback(seed)[0] for seed in (12.0, 24.0)] == pytest.approx([1, 2])
    assert calls[0] == 2
    slope = njit(lambda p, calls: autodiff(rv.Reverse, counted_root, rv.Active(p), calls)[0])
    assert autodiff(Forward, slope, rv.Duplicated(8.0, 144.0), calls) == pytest.approx(-1)
    assert calls[0] == 3


def test_a_solver_in_c():
    compiled = cfunc("float64(float64)")(lambda p: math.log(p))
    solver = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(compiled.address)
    rv.define_implicit(solver, lambda x, p: math.exp(x) - p)
    kernel = njit(lambda p: solver(p * p))
    assert rv.grad(kernel)(4.0) == pytest.approx(0.5)
    assert autodiff(Forward, kernel, BatchDuplicated(4.0, (1.0, 2.0))) == pytest.approx((0.5, 1))


def test_a_start_at_the_root_has_no_slope_of_its_own():
    solver = solver_of(lambda x, start, p: x * x - p, lambda start, p: start)
    assert rv.grad(solver, (0, 1))(np.float32(2), np.float32(4)) == (0, 0.25)


@pytest.mark.slow
def test_a_complex_root():
    solver = solver_of(lambda z, p: z * z - p, lambda p: np.sqrt(p))
    assert rv.jvp(solver, (2j,), (1 + 0j,))[1] == pytest.approx(0.5 / (1 + 1j))
    assert rv.grad(njit(lambda p: solver(p).real))(2j) == pytest.approx(0.5 / (1 - 1j))


given = solver_of(lambda x, answer, p: x * x - p, lambda answer, p: answer)


@pytest.mark.parametrize(
    ("answer", "p", "name"),
    [
        (2.1, 4.0, "residual"),
        (math.nan, 4.0, "residual"),
        (0.0, 4.0, "residual"),
        (0.0, 0.0, "singular"),
        (1e-9, 0.0, "singular"),
    ],
)
def test_what_is_no_simple_root_is_refused(answer, p, name):
    with pytest.raises(rv.NotDifferentiableError, match=f"implicit-{name}"):
        rv.grad(given, 1)(answer, p)
    with pytest.raises(rv.NotDifferentiableError, match=f"implicit-{name}"):
        rv.jvp(given, (answer, p), (None, 1.0))


def test_a_loose_root_a_root_at_zero_and_one_at_a_kink_are_taken():
    assert rv.grad(given, 1)(2.0001, 4.0) == pytest.approx(0.25, rel=1e-3)
    kinked = solver_of(lambda x, answer, p: x + max(x, 0.0) - p, lambda answer, p: answer)
    assert [rv.grad(kinked, 1)(answer, 0.0) for answer in (-1e-9, 1e-9)] == [1, 0.5]


def test_a_call_with_constants_is_not_judged():
    assert rv.grad(njit(lambda p, c: p * given(c, 0.0)))(1.0, 3.0) == 3


@pytest.mark.parametrize(
    ("answer", "residual", "words"),
    [
        (lambda p: (p[0], 3), lambda x, p: x[0] - p[0], "one float, or one array.*rule-result"),
        (lambda p: p[0], lambda x, p: x - p, "one equation for each unknown.*rule-result"),
        (lambda p: p[0], lambda x: x, "(?s)the `residual` of.*rule-typing"),
        (lambda p: np.abs(p, p)[0], lambda x, p: x - 1, "passes it a copy.*rule-mutates"),
    ],
)
def test_a_definition_that_does_not_fit_says_so(answer, residual, words):
    solver = solver_of(residual, answer)
    with pytest.raises(rv.RuleError, match=words):
        rv.jvp(solver, (np.ones(2),), (np.ones(2),))


def test_a_plain_residual_is_read_as_it_is_now():
    def solver(p):
        return p / factor

    factor = 2.0
    rv.define_implicit(solver, lambda x, p: factor * x - p)
    assert rv.grad(solver)(1.0) == 0.5
    factor = 4.0
    assert rv.grad(solver)(1.0) == 0.25


@pytest.mark.slow
def test_a_pickle_carries_the_definition():
    def floor_of(p):
        return math.floor(1e9 * math.log(p)) / 1e9

    solver = solver_of(lambda x, p: math.exp(x) - p, floor_of)
    script = "import pickle, sys; print(pickle.load(sys.stdin.buffer)(4.0))"
    sent = pickle.dumps(rv.grad(njit(lambda p: solver(p))))
    printed = subprocess.check_output([sys.executable, "-c", script], input=sent)
    assert float(printed) == pytest.approx(0.25)
