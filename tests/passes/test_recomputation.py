"""Loops that run with no tape, and again in the reverse sweep: by items, or step by step."""

import numpy as np
import pytest
import recomputed_kernels as kernels
from numba import njit

import revertase as rv

WEIGHTS = np.array([0.3, -0.7, 0.5])
ALL = [*kernels.ITEMS, *kernels.STEPS, *kernels.OTHERS]
QUICK = (kernels.an_output_for_each_item, kernels.outputs_that_collide, kernels.swapped_buffers)


def each_of(found):
    marked = [pytest.param(k, marks=[] if k in QUICK else pytest.mark.slow) for k in found]
    return pytest.mark.parametrize("kernel", marked, ids=[k.__name__ for k in found])


def points(n, steps=4):
    return np.random.default_rng(0).uniform(-1.0, 1.0, (n, steps))


def by_complex_step(kernel, w, rows):
    return np.array([kernel(each, rows).imag * 1e30 for each in w + 1e-30j * np.eye(len(w))])


def peak_of(function, *arguments):
    with rv.measure_tape() as usage:
        function(*arguments)
    return usage.peak


@each_of(ALL)
def test_the_gradient_is_right_and_the_tape_small(kernel):
    gradient = rv.grad(njit(kernel))
    for rows in (points(1), points(11), points(3, 3)):
        expected = by_complex_step(kernel, WEIGHTS, rows)
        np.testing.assert_allclose(gradient(WEIGHTS, rows), expected, rtol=1e-11, atol=1e-14)
    rows = 0.1 * points(400, 40)
    if kernel in kernels.STEPS:
        starts = 3 * rows.shape[1] * rows.nbytes * (1 + (kernel is kernels.steps_of_whole_arrays))
        assert peak_of(gradient, WEIGHTS, rows) < 1.2 * starts
    elif kernel in kernels.ITEMS:
        # These keep some arrays of about that size: shadows, or a copy for each outer step.
        arrays = {kernels.outputs_and_a_sum: 4, kernels.rows_that_are_read_back: 4}
        arrays[kernels.items_within_a_sequence] = 1
        rows = np.tile(rows, (4, 1))  # so that the tape of one group of items counts for little
        assert peak_of(gradient, WEIGHTS, rows) < (arrays.get(kernel, 0) + 0.75) * rows.nbytes


@each_of(ALL)
def test_a_pullback_can_be_repeated_after_its_inputs_are_overwritten(kernel):
    w, rows = WEIGHTS.copy(), points(11)
    expected = by_complex_step(kernel, w, rows)
    _, pullback = rv.vjp(njit(kernel), w, rows)
    w[:] = rows[:] = np.nan
    for seed in (1.0, -2.0):
        np.testing.assert_allclose(pullback(seed)[0], seed * expected, rtol=1e-11)


@pytest.mark.slow
@each_of([kernels.rows_that_are_read_back, kernels.items_within_a_sequence, *kernels.STEPS])
def test_such_a_gradient_can_be_differentiated_again(kernel):
    rows, compiled, step = points(5), njit(kernel), np.array([1e-5, 0.0, 0.0])
    gradient = rv.grad(compiled)
    slope = njit(lambda w, rows: gradient(w, rows)[0])
    ahead, behind = (by_complex_step(kernel, WEIGHTS + each, rows) for each in (step, -step))
    expected = (ahead - behind) / 2e-5
    np.testing.assert_allclose(rv.grad(slope)(WEIGHTS, rows), expected, rtol=1e-6, atol=1e-8)
    found = rv.hvp(compiled)(WEIGHTS, step * 1e5, rows)
    np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-8)


def test_a_search_is_not_worth_a_second_run():
    @njit
    def interpolate(table, grid, xs, out):
        for i in range(len(xs)):
            at = 0
            while grid[at + 1] < xs[i]:
                at += 1
            out[i] = np.exp(table[at])

    table, out = (rv.Duplicated(np.zeros(n), np.ones(n)) for n in (4, 2))
    report = rv.explain(rv.Reverse, interpolate, table, np.arange(4.0), np.array([0.5, 2.5]), out)
    assert "again, an iteration" not in " ".join(str(report).split())


@njit
def simulate(w, rows, out, first, count):
    for i in range(count):
        out[i, 0] = w[0]
        for t in range(1, rows.shape[1]):
            out[i, t] = np.sin(out[i, t - 1] * w[1]) + w[2] * rows[first + i, t]


def expected_of_simulate(rows):
    def total(w, rows):
        out = np.empty(rows.shape, complex)
        simulate.py_func(w, rows, out, 0, len(rows))
        return out.sum()

    return by_complex_step(total, WEIGHTS, rows)


def test_a_pullback_copies_only_what_is_read_and_writes_no_output_again():
    rows, out, seed, dw = points(100_000), np.zeros((10, 4)), np.ones((10, 4)), np.zeros(3)
    expected = expected_of_simulate(rows[500:510])
    marked = rv.Duplicated(WEIGHTS, dw), rv.Const(rows), rv.Duplicated(out, seed)
    with rv.measure_tape() as usage:
        tape = rv.autodiff(rv.ReverseSplit, simulate, *marked, 500, 10)
        out[:] = rows[:] = 7.0
        tape.pullback()
    np.testing.assert_allclose(dw, expected)
    assert (out == 7.0).all() and not seed.any() and usage.peak < 20_000


def test_each_lane_of_a_batch_has_its_own_adjoints():
    rows, lanes = points(9), (np.zeros(3), np.zeros(3))
    out = rv.BatchDuplicated(np.zeros((9, 4)), (np.ones((9, 4)), np.full((9, 4), 3.0)))
    rv.autodiff(rv.Reverse, simulate, rv.BatchDuplicated(WEIGHTS, lanes), rv.Const(rows), out, 0, 9)
    np.testing.assert_allclose(lanes, np.outer([1.0, 3.0], expected_of_simulate(rows)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kernel", "verdict"),
    [
        (kernels.an_output_for_each_item, "again, an iteration at a time"),
        (kernels.steps_in_place, "Copied at each step: a local array."),
        (kernels.outputs_that_later_items_read, "taped: its iterations may depend on each other"),
    ],
)
def test_a_report_says_what_was_chosen(kernel, verdict):
    report = rv.explain(rv.Reverse, njit(kernel), rv.Duplicated(WEIGHTS, np.zeros(3)), points(2))
    assert verdict in " ".join(str(report).split())


@pytest.mark.slow
def test_an_item_that_passes_the_limit_is_checkpointed_before_its_pullback():
    rows = points(2, 5)

    @njit
    def long_paths(w, rows, steps):
        total = 0.0
        for i in range(len(rows)):
            state = w[0]
            for _ in range(steps):
                state += 1e-6 * np.sin(state * w[1] + w[2] * rows[i, 0])
            total += state * state
        return total

    expected = rv.grad(long_paths)(WEIGHTS, rows, 1_000_000)
    rv.set_tape_limit("2MB")
    try:
        _, pullback = rv.vjp(long_paths, WEIGHTS, rows, 1_000_000)
        np.testing.assert_allclose(pullback(1.0)[0], expected, rtol=1e-9)
    finally:
        rv.set_tape_limit(None)
