"""Operands whose inner extent is 1 only at run time, in every combination."""

from itertools import product

import numpy as np
import pytest
from numba import njit, prange

import revertase as rv

ROWS, COLUMNS = 5, 37


@njit
def weighted(w, d, is_chosen):
    return np.sum(np.where(is_chosen, w * d * w, d) * 0.5)


@njit
def by_rows(w, d, is_chosen):
    total = 0.0
    for i in prange(len(w)):
        total += weighted(w[i], d[i], is_chosen[i])
    return total


def cases(dtype=np.float64, rows=(ROWS, 1)):
    rng = np.random.default_rng(0)
    for height, *widths in product(rows, *[(COLUMNS, 1)] * 3):
        w, d, c = map(rng.random, zip((height, ROWS, ROWS), widths, strict=True))
        yield w.astype(dtype), d.astype(dtype), c > 0.3


def summed_to(like, terms, shape):
    axes = tuple(axis for axis, extent in enumerate(like.shape) if extent == 1)
    return np.broadcast_to(terms, shape).sum(axes, np.float64, keepdims=True)


def gradient(w, d, c):
    shape = np.broadcast_shapes(w.shape, d.shape, c.shape)
    return summed_to(w, c * w * d, shape), summed_to(d, np.where(c, w * w, 1) / 2, shape)


def assert_close(found, expected, tolerance=1e-13):
    for each, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(each, wanted, tolerance)


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-13), (np.float32, 1e-6)])
def test_gradient(dtype, tolerance):
    both = rv.value_and_grad(weighted, argnums=(0, 1))
    for arguments in cases(dtype):
        value, found = both(*arguments)
        assert value == weighted(*arguments)
        assert_close(found, gradient(*arguments), tolerance)


def test_a_long_sum_for_a_single_element_stays_precise():
    w, c = np.full((1, 1), 0.7, np.float32), np.ones((1, 1), bool)
    for shape in ((1, 10**6), (10**5, 10)):
        d = np.full(shape, 0.1, np.float32)
        assert_close(rv.grad(weighted, argnums=(0, 1))(w, d, c), gradient(w, d, c), 1e-6)


@pytest.mark.parametrize("step", [1, 2])
def test_a_pullback_has_its_strides_from_the_tape(step):
    for w, d, c in cases():
        spaced = np.repeat(d, step, axis=1)[:, ::step]
        _, pullback = rv.vjp(weighted, w, spaced, c)
        assert_close(pullback(1.0)[:2], gradient(w, d, c))


def test_a_batch_of_tangents():
    for w, d, c in cases():
        by_w, by_d = gradient(w, d, c)
        marked = rv.BatchDuplicated(w, (w.copy(), 0 * w)), rv.BatchDuplicated(d, (0 * d, d.copy()))
        slopes = rv.autodiff(rv.Forward, weighted, *marked, rv.Const(c))
        assert_close(slopes, (np.sum(by_w * w), np.sum(by_d * d)))


@pytest.mark.slow
@pytest.mark.parametrize("parallel", [False, True])
def test_inside_another_loop(parallel):
    both = rv.grad(njit(by_rows.py_func, parallel=parallel), argnums=(0, 1))
    for arguments in cases(rows=(ROWS,)):
        assert_close(both(*arguments), gradient(*arguments))


def test_an_update_that_overlaps_its_stretched_operand_sees_what_it_wrote():
    @njit
    def scale(x, w):
        x *= w
        return x.sum()

    x, shadow = np.array([3.0, 2.0, 5.0] + [0.0] * 30), np.zeros(33)
    marked = rv.Duplicated(x, shadow), rv.Duplicated(x[:1], shadow[:1])
    expected = scale(copy := x.copy(), copy[:1])
    assert rv.autodiff(rv.ReverseWithPrimal, scale, *marked)[1] == expected == 72.0
    assert shadow.tolist() == [48.0] + [9.0] * 32
