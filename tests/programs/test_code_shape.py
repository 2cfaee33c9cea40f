"""What makes derivatives fast, checked in their IR and never by a clock."""

import re

import numpy as np
from numba import njit

import revertase as rv


def stage(report, name):
    return [each for each in report.passes if each.name == name][-1]


def vector_loops_in_reverse(report):
    """Only the reverse sweep has float additions that may be reassociated."""
    bodies = re.findall(r"^vector\.body[\w.]*:.*?\n\n", report.passes[-1].ir, re.M | re.S)
    return [body for body in bodies if re.search(r"fadd reassoc .*<\d+ x double>", body)]


def duplicated(*shapes):
    return [rv.Duplicated(np.ones(shape), np.ones(shape)) for shape in shapes]


def test_the_reverse_loop_of_an_elementwise_kernel_is_vectorised():
    @njit
    def cube(x, out):
        for i in range(len(x)):
            out[i] = x[i] * x[i] * x[i]

    loops = vector_loops_in_reverse(rv.explain(rv.Reverse, cube, *duplicated(8, 8)))
    assert loops
    assert not any("shufflevector" in body for body in loops), "it should run upwards"


def test_a_dot_product_has_no_tape_and_no_forward_sweep():
    @njit(fastmath=True)
    def dot(x, y):
        total = 0.0
        for i in range(len(x)):
            total += x[i] * y[i]
        return total

    report = rv.explain(rv.Reverse, dot, *duplicated(8, 8))
    assert "no tape" in stage(report, "tape-plan").notes
    assert "revertase_tape" not in report.passes[-1].ir
    assert " fast " not in report.passes[-1].ir


def test_a_linear_stencil_has_no_tape_and_is_gathered():
    @njit
    def heat(u, v, rate, steps):
        for _ in range(steps):
            for i in range(1, u.shape[0] - 1):
                for j in range(1, u.shape[1] - 1):
                    around = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]
                    v[i, j] = u[i, j] + rate * (around - 4 * u[i, j])
            u, v = v, u

    report = rv.explain(rv.Reverse, heat, *duplicated((8, 8), (8, 8)), 0.1, 3)
    assert "no tape" in stage(report, "tape-plan").notes
    assert "revertase_tape" not in report.passes[-1].ir
    assert vector_loops_in_reverse(report)


def test_a_split_matrix_product_tapes_each_operand_once():
    @njit
    def product(a, b, out):
        for i in range(a.shape[0]):
            for j in range(b.shape[1]):
                for k in range(a.shape[1]):
                    out[i, j] += a[i, k] * b[k, j]

    arguments = duplicated((3, 4), (4, 5), (3, 5))
    notes = stage(rv.explain(rv.ReverseSplit, product, *arguments), "tape-plan").notes
    assert notes.count("stored once for each iteration of 2 of its 3 loops") == 2

    a, b = np.arange(12.0).reshape(3, 4), np.arange(20.0).reshape(4, 5)
    da, db, seed = np.zeros_like(a), np.zeros_like(b), np.arange(15.0).reshape(3, 5)
    arguments = map(rv.Duplicated, (a.copy(), b.copy(), np.zeros((3, 5))), (da, db, seed))
    rv.autodiff(rv.ReverseSplit, product, *arguments).pullback()
    np.testing.assert_array_equal(da, seed @ b.T)
    np.testing.assert_array_equal(db, a.T @ seed)


def test_an_array_per_time_step_reuses_its_shadow():
    @njit
    def decay(x, steps):
        for _ in range(steps):
            x = 0.5 * x
        return (x * x).sum()

    x, dx = np.full(3, 8.0), np.zeros(3)
    report = rv.explain(rv.Reverse, decay, rv.Duplicated(x, dx), 2)
    assert "revertase.tape.reuse" in stage(report, "adjoint").ir
    rv.autodiff(rv.Reverse, decay, rv.Duplicated(x, dx), 20)
    np.testing.assert_array_equal(dx, 16.0 / 4.0**20)


def test_a_temporary_that_is_kept_reuses_its_shadow_even_as_it_grows():
    @njit
    def tails(x):
        total = 1.0
        for i in range(1, len(x) + 1):
            part = x[:i].copy()
            total = 0.5 * total + part @ part
        return total

    x = np.linspace(0.0, 1.0, 1000)
    with rv.measure_tape() as usage:
        gradient = rv.grad(tails)(x)
    np.testing.assert_allclose(gradient, 4 * x * (1 - 0.5 ** np.arange(1000, 0, -1)))
    assert usage.peak < 1.2 * x.nbytes * len(x) / 2
