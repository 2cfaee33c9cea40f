"""Slopes that are right by construction, and those that only look suspect."""

import ctypes
import math

import hazard_kernels as kernels
import numpy as np
import pytest
from numba import njit, types
from numba.extending import intrinsic

import revertase as rv
from revertase.call.hazards import verdicts


@pytest.fixture
def checks(monkeypatch):
    """The name of the kernel, for each call that is compared with differences."""
    names, examine = [], verdicts._examine

    def counted(plan, *rest):
        names.append(plan.call.kernel_name)
        return examine(plan, *rest)

    monkeypatch.setattr(verdicts, "_examine", counted)
    return names


def both_modes(f, x):
    reverse = rv.grad(f)(x)
    np.testing.assert_allclose(rv.jvp(f, (x,), (x * 0 + 1,))[1], np.sum(reverse), atol=1e-7)
    return reverse


def softplus_in_two_loops(z):
    return np.maximum(z, 0.0).sum() + np.log1p(np.exp(-np.abs(z))).sum()


@pytest.mark.parametrize(
    ("f", "x", "slope"),
    [
        (lambda z: max(z, 0.0) + math.log1p(math.exp(-abs(z))), 0.0, 0.5),
        (lambda z: min(0.0, z) - math.log1p(math.exp(-abs(z))), 0.0, 0.5),
        (lambda z: max(z, 0.0) + min(z, 0.0), 0.0, 1),
        (lambda z: max(0.0, z) - max(0.0, -z), 0.0, 1),
        (lambda v: max(v[0], v[1]) + math.log1p(math.exp(-abs(v[0] - v[1]))), np.ones(2), 0.5),
        (lambda z: max(z, 0.0) + min(0.0, math.exp(z) - 1) + z * abs(z), 0.0, 1),
        (lambda z: max(z, 0.0) + min(0.0, math.tanh(z)) + z * abs(z), 0.0, 1),
        (lambda z: max(0.0, z) + min(0.0, 2 * math.expm1(z / 2)), 0.0, 1),
        (lambda z: max(0.0, z) + min(0.0, math.tanh(z)), 0.0, 1),
        (softplus_in_two_loops, np.zeros(3), 0.5),
        (softplus_in_two_loops, np.zeros(3, np.float32), 0.5),
        (lambda x: np.sqrt(x) ** 2, 0.0, 1),
        (lambda x: 0.5 * 3.0 * x**0.5 * x**0.5, 0.0, 1.5),
    ],
)
def test_kinks_that_cancel_and_squares_of_roots_are_right_unchecked(f, x, slope, checks):
    np.testing.assert_allclose(both_modes(f, x), slope)
    assert not checks


@pytest.mark.parametrize(
    ("f", "diagonal"),
    [
        (lambda w: np.linalg.norm(w) ** 2, 2),
        (lambda w: math.exp(-0.5 * (np.linalg.norm(w) / 2.0) ** 2), -0.25),
        (lambda w: np.linalg.norm(w * (1 + 1j)) ** 2, 4),
        (lambda w: math.hypot(w[0], w[1]) ** 2, 2),
        (lambda w: abs(complex(w[0], w[1])) ** 2, 2),
        (lambda w: math.sqrt(w[0] ** 2 + w[1] ** 2) ** 2, 2),
    ],
)
def test_the_square_of_a_length_has_its_hessian_at_zero(f, diagonal):
    np.testing.assert_allclose(rv.hessian(f)(np.zeros(2)), diagonal * np.eye(2), atol=1e-12)


def test_the_square_of_a_length_is_right_to_fourth_order_and_far_from_zero():
    def f(x):
        return math.hypot(x, 0.0) ** 4 + (math.hypot(x, 0.0) / 1e200) ** 2

    assert rv.grad(rv.grad(rv.grad(rv.grad(f))))(0.0) == 24
    scaled = rv.grad(rv.grad(lambda x: (math.hypot(x, 1.0) / 1e100) ** 2))
    assert scaled(1e160) == pytest.approx(2e-200, rel=1e-9, abs=0)


@njit
def softplus(z):
    return max(z, 0.0) + math.log1p(math.exp(-abs(z)))


def with_a_shared_term(z):
    e = math.exp(-abs(z))
    return e + abs(z) + math.log1p(e) + max(z, 0.0)


def log_cosh(z):
    return abs(z) + math.log1p(math.exp(-2 * abs(z)))


@pytest.mark.parametrize(
    ("f", "curvature"),
    [
        (lambda z: softplus(z) ** 2, 0.5 + math.log(2) / 2),
        (log_cosh, 1),
        (with_a_shared_term, 1.25),
        (lambda z: (1 + abs(z)) * math.exp(-abs(z)), -1),
        (lambda z: max(z, 0.0) ** 2 + min(z, 0.0) ** 2, 2),
    ],
)
def test_kinks_that_cancel_have_their_curvature(f, curvature):
    assert rv.hessian(f, check_hazards=False)(0.0) == pytest.approx(curvature)


@pytest.mark.slow
def test_kinks_that_cancel_are_right_in_any_mix_of_modes_and_in_loops():
    slope = njit(lambda z: rv.jvp(softplus, (z,), (1.0,))[1])
    assert rv.jvp(slope, (0.0,), (1.0,)) == (0.5, 0.25)
    assert rv.grad(rv.grad(rv.grad(rv.grad(log_cosh))))(0.0) == pytest.approx(-2)
    z = (np.arange(41, dtype=np.float32) % 3 - 1) * 2
    product = rv.hvp(softplus_in_two_loops)(z, np.ones_like(z))
    np.testing.assert_allclose(product, 0.25 / np.cosh(z / 2) ** 2, rtol=1e-5)


def test_a_lone_kink_keeps_its_slope():
    assert both_modes(lambda z: max(z, 0.0), 0.0) == 1
    assert both_modes(lambda z: abs(z), 0.0) == 0


@njit
def minmod(v):
    if v[0] == 0 or v[0] * v[1] <= 0:
        return 0.0
    return v[0] if abs(v[0]) < abs(v[1]) else v[1]


@njit
def chaos(r):
    y = 0.3
    for _ in range(200):
        y = r * y * (1 - y)
        if r != 3.9:
            y += 1e-30
    return y


@njit
def digital(level, normals):
    """Its many jumps average to a slope, which no path has."""
    return (0.0 if level == 0 else level**2) + np.mean(normals < level)


@njit
def never_ending(a):
    """Below 0, Newton's method does not stop."""
    x = 0.0 if a == 0 else 1.0
    while abs(x * x - a) > 1e-20 + 1e-12 * abs(a):
        x -= (x * x - a) / (2 * x + 1e-300)
    return x


@njit
def tally(x):
    """Just above 4, it would write out of bounds."""
    counts = np.zeros(5)
    counts[math.ceil(x) * 10**9 - 4 * 10**9 if x > 4 else math.floor(x)] += x
    return counts.sum()


@pytest.mark.parametrize(
    ("f", "arguments"),
    [
        (lambda x: 1.0 if x == 0 else math.sin(x) / x, (0.0,)),
        (lambda x: 1.0 if abs(x) < 1e-8 else math.sin(x) / x, (5e-9,)),
        (lambda x: 1 + x / 2 if abs(x) < 1e-4 else math.expm1(x) / x, (5e-5,)),
        (lambda x: 0.0 if x == 0 else abs(x), (0.0,)),
        (lambda x: 0.0 if x == 0 else 1 + x, (0.0,)),
        (lambda x: 0.0 if x == 0 else x * np.log(x), (0.0,)),
        (lambda x: x if x > 0 else -2 * x if x < 0 else 0.0, (0.0,)),
        (lambda v: np.cos(np.sqrt(v[0])) + 0.5 * v[0] * (v[0] > 0) + abs(v[1]), (np.zeros(2),)),
        (lambda x: (0.0 if x == 0 else x * x) + rv.stop_gradient(x), (0.0,)),
        (lambda x: kernels.cube_root(rv.stop_gradient(x)) * (x if x != 8 else x + 0), (8.0,)),
        (lambda x: 0.0 if abs(x) <= 1e-5 else x - math.copysign(1e-5, x), (3e-6,)),
        (minmod, (np.zeros(2),)),
        (chaos, (3.9,)),
        (digital, (0.0, np.linspace(-1, 1, 1_000_001))),
        (never_ending, (0.0,)),
        (tally, (4.0,)),
        (kernels.newton_root, (2.0, 1.0, 1e-3)),
        (kernels.adaptive, (np.array([2.0, 1.0, 3.0]), 2.0)),
    ],
)
def test_kinks_jumps_chaos_and_right_shortcuts_are_not_refused(f, arguments):
    unchecked = rv.grad(f, check_hazards=False)(*arguments)
    np.testing.assert_allclose(rv.grad(f)(*arguments), unchecked, rtol=1e-12)


def test_a_smooth_step_in_small_units_is_not_refused():
    def f(x, w):
        y = x - 1e-9 * math.tanh(x / 1e-9)
        return y if x * w == 0 else y * (1 + w)

    assert rv.grad(f)(1e-9, 0.0) == pytest.approx(math.tanh(1) ** 2)


def test_a_count_from_a_small_input_stays_small_in_a_check(monkeypatch):
    def f(p):
        y = 1.0
        for _ in range(int(p[0] / 1e-9)):
            y -= 1e3 * p[0] * math.sin(y)
        return y + (0.0 if abs(p[1]) < 1e-12 else p[1] ** 2)

    shifts, run = [], verdicts.Probe._run

    def noted(probe, shift, direction):
        shifts.append(abs(shift[0]))
        return run(probe, shift, direction)

    monkeypatch.setattr(verdicts.Probe, "_run", noted)
    assert rv.grad(f)(np.array([1.0005e-6, 0.0]))[1] == 0
    assert 0 < max(shifts) < 1e-6


def test_a_way_is_checked_a_bounded_number_of_times(checks):
    right = rv.grad(njit(lambda x: 1.0 if x == 0 else math.sin(x) / x))
    right(1.0)
    assert not checks
    assert [right(0.0) for _ in range(20)] == [0] * 20
    assert len(checks) == 1
    doubtful = rv.grad(njit(lambda x: 0.0 if x == 0 else 1 + x))
    assert [doubtful(0.0) for _ in range(20)] == [0] * 20
    assert len(checks) == 4


def test_foreign_code_is_not_run_again():
    calls = []
    count = ctypes.CFUNCTYPE(ctypes.c_int)(lambda: calls.append(1) or 1)
    assert rv.grad(njit(lambda z: count() * (1.0 if z == 0 else math.cos(z))))(0.0) == 0
    assert calls == [1]


def test_memory_at_a_raw_address_is_not_written_again():
    @intrinsic
    def pointer_at(context, address):
        def emit(context, builder, signature, values):
            return builder.inttoptr(values[0], context.get_value_type(signature.return_type))

        return types.CPointer(types.int64)(address), emit

    @njit
    def counted(z, address):
        pointer_at(address)[0] += 1
        return 1.0 if z == 0 else math.cos(z)

    runs = np.zeros(1, np.int64)
    assert rv.grad(counted)(0.0, runs.ctypes.data) == 0
    assert runs[0] == 1


@njit
def ordinary(x):
    total, best = 0.0, -np.inf
    for i in range(len(x)):
        best = max(best, x[i])
        if x[i] > 2.5:
            break
        total += max(x[i], 0.0) / x[0] + math.sqrt(x[i] ** 2 + 1) * total
        total += 0.1 * x[i] if x[i] < 1 else math.log(x[i])
    return total + best + np.std(x) + np.abs(x).sum() ** 0.5


def test_an_ordinary_kernel_has_no_hazard():
    x = np.ones(3)
    assert "hazard:" not in str(rv.explain(rv.Reverse, ordinary, rv.Duplicated(x, 0 * x)))
