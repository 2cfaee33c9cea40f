"""When an item raises or memory runs out, a group hands its work back and leaves no trace."""

import numpy as np
import pytest
from item_kernels import iterates_until_done, recurrence
from numba import njit
from vector_checks import MODES, check, copies, data, duplicated, explained, fresh, in_vectors
from vectoriser_controls import verdicts_given, wherever_legal, widths_in_use

import revertase as rv
from revertase.runtime.tape import accounts

BAD = 7.0  # in an item's first column


def writes_then_raises(w, X, out):
    total = 0.0
    for i in range(len(X)):
        for j in range(len(w)):
            out[i, j] += X[i, j] * w[j]
            if j == 2 and X[i, 0] == BAD:
                raise ValueError("in the middle")
        total += out[i, 1] * out[i, 2]
    return total


def writes_on_one_side_and_raises_on_the_other(w, X, out):
    for i in range(len(X)):
        state = recurrence(w, X[i], len(w))
        if X[i, 1] > 0.3:
            out[i, 0] *= state
        elif X[i, 1] > -0.3:
            if X[i, 0] == BAD:
                raise ValueError("on one side")
        else:
            out[i, 1] += state
            out[i, 2] += state
    return w[0]


def raises_one_of_two(w, X, out):
    total = 0.0
    for i in range(len(X)):
        if X[i, 0] == BAD and i % 2:
            raise ValueError("odd")
        state = recurrence(w, X[i], len(w))
        out[i, 0] = state
        total += state / (X[i, 0] - BAD)
    return total


def uses_an_argument_as_scratch(w, X, out):
    total, work = 0.0, out[0]
    for i in range(len(X)):
        if X[i, 0] == BAD:
            raise ValueError("before the scratch is written")
        for j in range(len(w)):
            work[j] = w[j] * X[i, j]
        total += recurrence(w, work, len(w))
    return total


def indexes_out_of_bounds(w, X, out):
    total = 0.0
    for i in range(len(X)):
        state = 0.3
        for j in range(len(w)):
            out[i, j] = state
            state = state * w[j + int(X[i, 0]) * 10**8 * (j == 3)] + X[i, j]
        total += state
    return total


def outcome(run, values):
    try:
        run(values)
    except Exception as error:
        return type(error), str(error), [each.tolist() for each in values]
    return None, "", [each.tolist() for each in values]


def assert_same_outcomes(mode, kernel):
    raised = 0
    for culprits in ([], [0], [5], [15], [16], [19, 22], [22, 25], [31], [32], [35], [36]):
        values = data(37)
        values[1][culprits, :2] = BAD, 0.0
        expected = outcome(lambda each: kernel(*each), copies(values))
        found = outcome(lambda each: rv.autodiff(mode, kernel, *duplicated(each, data(37))), values)
        assert found == expected, culprits
        raised += bool(expected[0])
    assert raised == 10


@pytest.mark.slow
@pytest.mark.parametrize(
    "function",
    [
        writes_then_raises,
        writes_on_one_side_and_raises_on_the_other,
        raises_one_of_two,
        uses_an_argument_as_scratch,
    ],
)
def test_the_exception_and_the_writes_are_numbas(function):
    kernel = fresh(function)
    for mode in MODES.values():
        with wherever_legal(), verdicts_given() as verdicts:
            assert_same_outcomes(mode, kernel)
        assert "at a time" in verdicts[0]
        for n in (17, 18, 37):
            check(mode, kernel, data(n))


def test_bounds_checks():
    with in_vectors():
        assert_same_outcomes(rv.Forward, fresh(indexes_out_of_bounds, boundscheck=True))


@pytest.mark.slow
def test_a_raise_that_spells_out_its_message():
    @njit
    def assigns_a_slice(w, X, out):
        total = 0.0
        for i in range(len(X)):
            own = np.empty(len(w))
            own[:] = X[i]
            total += recurrence(w, own, len(w))
        return total

    with wherever_legal(), verdicts_given() as verdicts:
        check(rv.ForwardWithPrimal, assigns_a_slice, data(37))
    assert "at a time" in verdicts[0]
    w, X, out = data(37)
    shadows = copies((w[:3], X, out))
    with pytest.raises(ValueError, match="cannot assign slice of shape"):
        rv.autodiff(rv.ForwardWithPrimal, assigns_a_slice, *duplicated((w[:3], X, out), shadows))


def test_an_exception_leaks_nothing(no_leaks):
    kernel, values = fresh(raises_one_of_two), data(37)
    values[1][21, 0] = BAD

    def run():
        with pytest.raises(ValueError, match="odd"):
            rv.autodiff(rv.Reverse, kernel, *duplicated(values, data(37)))

    with wherever_legal(), widths_in_use() as widths:
        no_leaks(run)
    assert widths


def breaks(w, X, out):
    total = 0.0
    for i in range(10**6):
        state = recurrence(w, X[i], len(w))
        if state > 50.0:
            break
        total += recurrence(w, X[i], 2 + i % 3) * state
    return total


def returns(w, X, out):
    total = 0.0
    for i in range(len(X)):
        if X[i, 0] == BAD:
            return 2.0 * total
        total += recurrence(w, X[i], len(w))
    return total


compiled_raiser = njit(writes_then_raises)


def catches(w, X, out):
    try:
        total = compiled_raiser(w, X, out)
    except Exception:
        total = 0.0
    return total + out[-1, 1] * out[3, 1]


@pytest.mark.slow
@pytest.mark.parametrize("function", [breaks, returns, catches])
def test_no_item_is_started_after_an_early_end(function):
    kernel, values = fresh(function), data(37)
    values[0][:], values[1][20] = 0.9, BAD
    expected, found = copies(values), copies(values)
    with wherever_legal():
        annotated = duplicated(found, data(37))
        assert rv.autodiff(rv.ForwardWithPrimal, kernel, *annotated)[1] == kernel(*expected)
        assert "not run in vectors" in explained(rv.Forward, kernel, *annotated)[0]
    np.testing.assert_equal(found, expected)


@pytest.fixture
def tape_limit():
    yield rv.set_tape_limit
    rv.set_tape_limit(None)


def long_recurrences(w, X, out):
    total = 0.0
    for i in range(len(X)):
        state = X[i, 0]
        for j in range(2000 * len(w)):
            state = 0.9 * state * w[j % 5] + X[i, 1]
        out[i, 0] = state
        total += state
    return total


@pytest.mark.parametrize("limit", [200_000, 1_400_000])
def test_a_group_with_no_memory_leaves_the_work_to_the_scalar_loop(tape_limit, limit):
    kernel, values = fresh(long_recurrences), data(37)
    with in_vectors():
        gradient = rv.grad(kernel)
        expected = gradient(*values)
    tape_limit(limit)
    before = accounts.last_refusal()
    with rv.measure_tape() as usage:
        np.testing.assert_allclose(gradient(*values), expected, rtol=1e-10)
    assert usage.checkpointed == []
    assert accounts.last_refusal() == before


def test_memory_may_run_out_in_a_later_group(tape_limit):
    def later_ones_are_longer(w, X, out):
        total = 0.0
        for i in range(len(X)):
            state = X[i, 0]
            for j in range(10_000 if i == 20 else len(w)):
                state = 0.9 * state * w[j % 5] + X[i, 1]
            out[i, 0] += state
            total += state
        return total

    kernel = fresh(later_ones_are_longer)
    tape_limit(400_000)
    with wherever_legal(), widths_in_use() as widths:
        check(rv.ReverseWithPrimal, kernel, data(37))
    assert widths


def test_a_groups_tape_is_measured_against_the_kernels_own_lines():
    with in_vectors():
        gradient = rv.grad(fresh(iterates_until_done))
        gradient(*data(37))
    with rv.measure_tape() as usage:
        gradient(*data(37))
    assert {file for file, _ in usage.lines} == {iterates_until_done.__code__.co_filename}


@pytest.mark.slow
@pytest.mark.parametrize("function", [indexes_out_of_bounds, raises_one_of_two])
def test_a_raise_is_told_from_a_break_where_the_tape_may_fail_too(function):
    kernel = fresh(function, boundscheck=True)
    with wherever_legal(), verdicts_given() as verdicts:
        check(rv.ReverseWithPrimal, kernel, data(37))
    assert "at a time" in verdicts[0]
    assert not any("may end it early" in each for each in verdicts)
