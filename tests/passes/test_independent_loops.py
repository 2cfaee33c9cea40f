"""Loops that carry only sums are reversed an iteration at a time, and no others are."""

import math

import numpy as np
import pytest
from numba import njit

import revertase as rv

WEIGHTS = np.array([0.3, -0.7, 0.5])


def points(n):
    return np.random.default_rng(0).uniform(-1.0, 1.0, (n, 3))


def by_complex_step(kernel, x, *rest):
    steps = x + 1e-30j * np.eye(len(x))
    return np.array([kernel.py_func(step, *rest).imag * 1e30 for step in steps])


def tape_bytes(gradient, n):
    with rv.measure_tape() as usage:
        gradient(WEIGHTS, points(n))
    return usage.peak


@njit
def with_scratch(w, rows):
    scratch = np.empty(len(w)) * w[0]
    total = 0.0
    for i in range(len(rows)):
        for j in range(len(w)):
            scratch[j] = np.sin(w[j] * rows[i, j])
        product = 1.0
        for j in range(len(w)):
            product *= 2.0 + scratch[j]
        total -= product
    return -0.5 * (w[1] + total) / len(rows)


@njit
def used_nonlinearly(w, rows):
    total = 0.0
    for i in range(len(rows)):
        product = 1.0
        for j in range(len(w)):
            product *= 2.0 + np.sin(w[j] * rows[i, j])
        total += product
    return np.log(total) * w[2]


@pytest.mark.parametrize("kernel", [with_scratch, used_nonlinearly])
def test_the_tape_does_not_grow_with_the_data(kernel):
    gradient = rv.grad(kernel)
    expected = by_complex_step(kernel, WEIGHTS, points(9))
    np.testing.assert_allclose(gradient(WEIGHTS, points(9)), expected, rtol=1e-13)
    assert tape_bytes(gradient, 50_000) == tape_bytes(gradient, 50)


@njit
def scratch_filled_in_part(w, rows):
    scratch, total = w.copy(), 0.0
    for i in range(len(rows)):
        for j in range(len(w) - 1):
            scratch[j] = np.sin(w[j] * rows[i, j])
        total += scratch[0] * scratch[2]
        scratch[2] = scratch[1]
    return total


@njit
def scratch_read_afterwards(w, rows):
    scratch, total = w.copy(), 0.0
    for i in range(len(rows)):
        for j in range(len(w)):
            scratch[j] = np.sin(w[j] * rows[i, j])
        total += scratch[0] * scratch[2]
    return total + scratch[1]


@njit
def input_overwritten_afterwards(w, rows):
    own, total = w.copy(), 0.0
    for i in range(len(rows)):
        total += np.exp(own[i % 3] * rows[i, 0])
    own[1] = own[0] * own[2]
    return total + own[1]


@njit
def weighed_by_an_input_and_cut_short(w, rows):
    scale, first, second = w[0], 0.0, w[1]
    for i in range(len(rows)):
        first += np.exp(w[1] * rows[i, 0])
        if rows[i, 1] > 0.8:
            break
        second += np.exp(w[2] * rows[i, 1])
    return first / scale - second * scale


@pytest.mark.parametrize(
    "kernel",
    [
        scratch_filled_in_part,
        scratch_read_afterwards,
        input_overwritten_afterwards,
        weighed_by_an_input_and_cut_short,
    ],
)
def test_whatever_else_a_loop_hands_on_is_kept(kernel):
    for n in (0, 1, 9):
        expected = by_complex_step(kernel, WEIGHTS, points(n))
        np.testing.assert_allclose(rv.grad(kernel)(WEIGHTS, points(n)), expected, rtol=1e-13)


@njit
def pairs_within(x, cutoff):
    total = 0.0
    for i in range(len(x)):
        for j in range(i):
            gap = (x[i] - x[j]) ** 2
            if gap < cutoff:
                total += math.exp(-1.0 / gap)
    return total


def test_a_nest_with_a_cutoff_has_no_tape_and_still_raises():
    x, lanes = np.array([0.0, 1.0, 3.0]), (np.zeros(3), np.ones(3))
    with rv.measure_tape() as usage:
        _, value = rv.autodiff(
            rv.ReverseWithPrimal, pairs_within, rv.BatchDuplicated(x, lanes), 5.0
        )
    near, far = 2 * math.exp(-1), math.exp(-0.25) / 4
    assert (usage.peak, value) == (0, pairs_within(x, 5.0))
    np.testing.assert_allclose(lanes[0], [-near, near - far, far])
    np.testing.assert_allclose(lanes[1], lanes[0] + 1)
    with pytest.raises(ZeroDivisionError):
        rv.autodiff(rv.ReverseWithPrimal, pairs_within, rv.BatchDuplicated(np.ones(3), lanes), 5.0)


@pytest.mark.parametrize("kernel", [with_scratch, used_nonlinearly])
def test_such_a_gradient_can_be_differentiated_again(kernel):
    rows, gradient = points(5), rv.grad(kernel)
    slope = njit(lambda w, rows: gradient(w, rows)[0])
    step = np.array([1e-5, 0.0, 0.0])
    ahead, behind = (by_complex_step(kernel, WEIGHTS + each, rows) for each in (step, -step))
    expected = (ahead - behind) / 2e-5
    np.testing.assert_allclose(rv.grad(slope)(WEIGHTS, rows), expected, atol=1e-8)
    np.testing.assert_allclose(rv.hvp(kernel)(WEIGHTS, step * 1e5, rows), expected, atol=1e-8)


@njit
def with_clamped_index(w, count):
    scratch = w * 0.5
    total = 0.0
    for i in range(4):
        for j in range(len(w)):
            scratch[max(j, 1)] = np.sin(w[j] * i)
        product = 1.0
        for j in range(len(w)):
            product *= 2.0 + scratch[j]
        scratch[0] = 0.01 * product
        total += product
    return total


@njit
def with_clamped_size(w, count):
    scratch = np.full(max(count, 1), w[0])
    total = 0.0
    for i in range(len(w)):
        for j in range(count):
            scratch[j] = w[j] * i
        scratch[0] = np.sin(scratch[0] + w[i])
        total += scratch[0] ** 2
    return total


@pytest.mark.parametrize("kernel", [with_clamped_index, with_clamped_size])
def test_a_clamp_may_leave_an_element_of_scratch_to_carry_a_value(kernel):
    np.testing.assert_allclose(rv.grad(kernel)(WEIGHTS, 0), by_complex_step(kernel, WEIGHTS, 0))
