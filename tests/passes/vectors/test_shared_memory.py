"""The adjoints of what all items read, however it is laid out; and what keeps a loop scalar."""

import numpy as np
import pytest
from item_kernels import gathers_parameters, one_term, recurrence
from numba import float64, njit
from numba.experimental import jitclass
from vector_checks import MODES, check, data, duplicated, explained, fresh, in_vectors
from vectoriser_controls import wherever_legal, widths_in_use

import revertase as rv


def by_complex_step(kernel, w, *rest):
    return np.array([kernel(step, *rest).imag * 1e30 for step in w + 1e-30j * np.eye(len(w))])


def test_strided_parameters_and_shadows():
    kernel, (w, X, out) = fresh(gathers_parameters), data(37)
    with wherever_legal(), widths_in_use() as widths:
        for step in (3, -1, -2):
            memory, shadow, expected = np.zeros((3, 15))
            memory[::step][:5] = w
            expected[::step][:5] = by_complex_step(gathers_parameters, w, X, out)
            annotated = rv.Duplicated(memory[::step][:5], shadow[::step][:5])
            rv.autodiff(rv.Reverse, kernel, annotated, X, out)
            np.testing.assert_allclose(shadow, expected, rtol=1e-12)
    assert widths


def far_apart(w, X, stride):
    total = 0.0
    for i in range(len(X)):
        state = 0.3
        for j in range(X.shape[1]):
            state = state * w[(2 - j) * stride] + X[i, j]
        total += state
    return total


def far_apart_with_outputs(w, X, stride):
    for i in range(len(X)):
        state = 0.3
        for j in range(X.shape[1]):
            state = state * w[(2 - j) * stride] + X[i, j]
        X[i, 0] = state
    return X[:, 0].sum()


@pytest.mark.parametrize("function", [far_apart, far_apart_with_outputs])
def test_parameters_that_no_window_spans(function):
    small, X, _ = data(37)
    expected = by_complex_step(lambda w: function(w, X + 0j, 1), small)
    with wherever_legal(), widths_in_use() as widths:
        gradient = rv.grad(fresh(function))
        for stride in (1, 1000, 100_000):
            w = np.zeros(5 * stride)
            w[::stride] = small
            found = gradient(w, X, stride)
            np.testing.assert_allclose(found[::stride], expected, rtol=1e-12)
            assert np.count_nonzero(found) == 5
    assert widths


def test_packed_records():
    @njit
    def fields(parameters, X):
        total = 0.0
        for i in range(len(X)):
            state = 0.3
            for j in range(len(parameters)):
                state = state * parameters[j].scale + parameters[j].count * X[i, j]
            total += state
        return total

    w, X, _ = data(37)
    parameters, shadow = np.zeros((2, 5), [("count", np.int8), ("scale", np.float64)])
    parameters["scale"], parameters["count"] = w, 1
    with wherever_legal(), widths_in_use() as widths:
        rv.autodiff(rv.Reverse, fields, rv.Duplicated(parameters, shadow), X)
    assert widths

    def plain(w):
        return sum(horner(w, row) for row in X)

    def horner(w, row, state=0.3):
        for scale, term in zip(w, row, strict=True):
            state = state * scale + term
        return state

    np.testing.assert_allclose(shadow["scale"], by_complex_step(plain, w), rtol=1e-12)
    assert not shadow["count"].any()


@pytest.mark.slow
def test_parameters_in_an_object():
    @jitclass([("scales", float64[::1]), ("shift", float64)])
    class Model:
        def __init__(self, scales, shift):
            self.scales, self.shift = scales, shift

    def plain(scales, shift, X):
        total = 0.0
        for i in range(len(X)):
            total += recurrence.py_func(scales, X[i], len(scales)) * (X[i, 0] + shift)
        return total

    @njit
    def loss(model, X):
        total = 0.0
        for i in range(len(X)):
            total += recurrence(model.scales, X[i], len(model.scales)) * (X[i, 0] + model.shift)
        return total

    (w, X, _), shadow = data(37), Model(np.zeros(5), 0.0)
    with in_vectors():
        rv.autodiff(rv.Reverse, loss, rv.Duplicated(Model(w, 0.4), shadow), X)
    expected = by_complex_step(lambda p: plain(p[:5], p[5], X), np.append(w, 0.4))
    np.testing.assert_allclose([*shadow.scales, shadow.shift], expected, rtol=1e-12)


@pytest.mark.slow
def test_parameters_that_are_one_of_the_items():
    kernel, (_, X, out) = fresh(one_term), data(37)
    shadow = np.zeros_like(X)
    with wherever_legal():
        rv.autodiff(rv.Reverse, kernel, *duplicated((X[20], X), (shadow[20], shadow)), out)
        of_w, expected = rv.grad(kernel, (0, 1))(X[20].copy(), X, out)
    expected[20] += of_w
    np.testing.assert_allclose(shadow, expected, rtol=1e-12)


@pytest.mark.slow
def test_outputs_that_overlap_the_next_items_inputs():
    @njit
    def shifts(w, X, out):
        for i in range(len(out)):
            for j in range(len(w)):
                out[i, j] = X[i, j] * w[j] + X[i, j - 1]

    (w, X, _), shadow = data(38), np.zeros((38, 5))
    expected = X.copy()
    shifts(w, expected[:-1], expected[1:])
    with wherever_legal():
        annotated = duplicated((w, X[:-1], X[1:]), (w.copy(), shadow[:-1], shadow[1:]))
        rv.autodiff(rv.Forward, shifts, *annotated)
    np.testing.assert_array_equal(X, expected)


def test_a_dependence_that_shows_only_at_run_time():
    @njit
    def reads_the_row_before(w, X, out):
        for i in range(1, len(X)):
            out[i, 0] = recurrence(w, out[i - 1], len(w))
        return w[0]

    with wherever_legal():
        check(rv.ForwardWithPrimal, reads_the_row_before, data(37))


def carries_a_state(w, X, out):
    state = 0.0
    for i in range(len(X)):
        state = state * recurrence(w, X[i], len(w))
    return state


def reads_an_earlier_item(w, X, out):
    for i in range(1, len(X)):
        out[i, 0] = recurrence(w, X[i], len(w)) * out[i // 2, 0]


def draws(w, X, out):
    for i in range(len(X)):
        out[i, 0] = recurrence(w, X[i], len(w)) * np.random.random()


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (carries_a_state, "each iteration needs a value from the one before"),
        (reads_an_earlier_item, "`out` may carry values between iterations"),
        (draws, "external code"),
    ],
)
def test_explain_says_why_not(function, reason):
    with wherever_legal():
        verdicts = explained(rv.Forward, fresh(function), *duplicated(data(3), data(3)))
    assert verdicts[0].startswith("This loop is not run in vectors: ")
    assert reason in verdicts[0]


def reaches_scratch_through_a_list(w, X, out):
    total, work = 0.0, np.empty(len(w))
    buffers = [work, work]
    for i in range(len(X)):
        for j in range(len(w)):
            work[j] = X[i, j]
        buffers[i % 2][1] *= w[0]
        total += recurrence(w, work, len(w))
    return total


def stores_arrays_in_a_list(w, X, out):
    rows = [w] * len(X)
    for i in range(len(X)):
        out[i, 0] = recurrence(w, X[i], len(w))
        rows[i] = X[i]
    return rows[3][1] * rows[-1][2]


@pytest.mark.slow
@pytest.mark.parametrize("function", [reaches_scratch_through_a_list, stores_arrays_in_a_list])
def test_arrays_in_containers(function, no_leaks):
    kernel = fresh(function)
    with wherever_legal():
        for mode in MODES.values():
            no_leaks(lambda mode=mode: check(mode, kernel, data(37)))
