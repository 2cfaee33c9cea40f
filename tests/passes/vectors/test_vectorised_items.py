"""Loops over items give in vectors what they give one at a time, in every mode and at any width."""

import numpy as np
import pytest
from item_kernels import (
    KERNELS,
    ROUGH,
    many_terms,
    one_term,
    scratch,
    scratch_that_is_read_afterwards,
)
from numba import njit, prange
from vector_checks import (
    LENGTHS,
    MODES,
    check,
    copies,
    data,
    duplicated,
    explained,
    fresh,
    in_vectors,
    inner,
    slope,
)
from vectoriser_controls import verdicts_given, wherever_legal

import revertase as rv


@pytest.mark.slow
@pytest.mark.parametrize("name", KERNELS)
def test_kernel(name):
    kernel = fresh(KERNELS[name])
    for mode in MODES.values():
        with in_vectors():
            for n in LENGTHS:
                check(mode, kernel, data(n), is_exact=name not in ROUGH)


@pytest.mark.slow
@pytest.mark.parametrize("mode", MODES)
def test_scratch_that_is_read_afterwards(mode):
    """Its adjoint enters the reverse sweep's loop, which may therefore stay scalar."""
    kernel = fresh(scratch_that_is_read_afterwards)
    with wherever_legal(), verdicts_given() as verdicts:
        for n in LENGTHS:
            check(MODES[mode], kernel, data(n))
    assert "at a time" in verdicts[0]


def test_the_cost_model_takes_a_recurrence_and_explain_says_so():
    annotated = duplicated(data(3), data(3))
    annotated[1:] = data(3)[1:]
    (verdict,) = explained(rv.Reverse, fresh(one_term), *annotated)
    assert verdict.startswith("This loop runs ")
    assert verdict.endswith(" iterations at a time, in vectors.")


@pytest.mark.parametrize("bits", [128, 256])
def test_narrower_registers(bits):
    kernel = fresh(many_terms)
    with in_vectors(bits):
        for n in LENGTHS:
            check(rv.ReverseWithPrimal, kernel, data(n))


@pytest.mark.slow
@pytest.mark.parametrize("bits", [128, 256])
@pytest.mark.parametrize("name", ["diverges", "iterates_until_done", "log_sum_exp"])
def test_masks_and_math_in_narrower_registers(name, bits):
    kernel = fresh(KERNELS[name])
    with in_vectors(bits):
        for n in LENGTHS:
            check(rv.ReverseWithPrimal, kernel, data(n), is_exact=name not in ROUGH)


def single_precision(w, X, out):
    total = X.dtype.type(0.1)
    for i in range(len(X)):
        state = w[0]
        for j in range(len(w)):
            state = state * X[i, j] + w[j]
            total += state
        out[i, 1] = state
    return total


@pytest.mark.parametrize("mode", MODES)
def test_float32(mode):
    kernel = fresh(single_precision)
    with in_vectors():
        for n in LENGTHS:
            check(MODES[mode], kernel, data(n, np.float32))


def test_fastmath():
    kernel = fresh(many_terms, fastmath=True)
    with in_vectors():
        for n in LENGTHS:
            check(rv.ReverseWithPrimal, kernel, data(n), is_exact=False)


def assert_adjoints(kernel, values, shadows, seeds):
    ways = data(len(values[1]), seed=1)
    expected = inner([1.0, *seeds], slope(kernel, values, ways))
    assert inner(shadows, ways) == pytest.approx(expected, rel=1e-6, abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["outputs", "iterates_until_done"])
def test_batches(name):
    kernel, values = fresh(KERNELS[name]), data(37)
    seeds = [data(37, seed=2), data(37, seed=3)]
    for mode in (rv.Reverse, rv.Forward):
        lanes = [copies(each) for each in seeds]
        annotated = map(rv.BatchDuplicated, copies(values), zip(*lanes, strict=True))
        with in_vectors():
            result = rv.autodiff(mode, kernel, *annotated)
        for lane, (shadows, seed) in enumerate(zip(lanes, seeds, strict=True)):
            if mode is rv.Reverse:
                assert_adjoints(kernel, values, shadows, seed)
            else:
                assert result[lane] == pytest.approx(slope(kernel, values, seed)[0], rel=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["many_terms", "iterates_until_done", "scratch"])
def test_split_mode(name):
    kernel = fresh(KERNELS[name])
    with in_vectors():
        for n in (0, 17, 37):
            values, shadows = data(n), data(n, seed=2)
            overwritten = copies(values)
            tape = rv.autodiff(rv.ReverseSplit, kernel, *duplicated(overwritten, shadows))
            assert tape.primal == kernel(*copies(values))
            for each in overwritten:
                each[...] = np.nan
            tape.pullback()
            assert_adjoints(kernel, values, shadows, data(n, seed=2))


def hessian_by_differences(kernel, w, *rest):
    gradient = rv.grad(kernel)
    steps = 1e-6 * np.eye(len(w))
    return np.array([(gradient(w + h, *rest) - gradient(w - h, *rest)) / 2e-6 for h in steps])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["one_term", "ragged", "iterates_until_done"])
def test_second_order(name):
    kernel, (w, *rest) = fresh(KERNELS[name]), data(37)
    way = data(1, seed=1)[0]
    with in_vectors():
        expected = hessian_by_differences(kernel, w, *rest)
        np.testing.assert_allclose(rv.hvp(kernel)(w, way, *rest), expected @ way, atol=1e-5)


@pytest.mark.slow
def test_hessian_and_reverse_over_reverse():
    kernel, (w, *rest) = fresh(one_term), data(37)
    gradient = rv.grad(kernel)

    @njit
    def first_slope(w, X, out):
        return gradient(w, X, out)[0]

    with in_vectors():
        expected = hessian_by_differences(kernel, w, *rest)
        np.testing.assert_allclose(rv.hessian(kernel)(w, *rest), expected, atol=1e-6)
    with wherever_legal():
        np.testing.assert_allclose(rv.grad(first_slope)(w, *rest), expected[0], atol=1e-6)


def roots(w, X, out):
    total = 0.0
    for i in range(len(X)):
        state = 0.0
        for j in range(len(w)):
            state = 0.5 * state + X[i, 0] * np.sqrt((w[j] * X[i, j]) ** 2)
        total += state
    return total


def test_zero_beats_infinity_in_any_item():
    kernel, (w, X, out) = fresh(roots), data(37)
    with in_vectors():
        gradient = rv.grad(kernel)
        for item in (0, 15, 20, 35, 36):
            rows = X.copy()
            rows[item, 0] = 0.0
            others = gradient(w, np.delete(rows, item, 0), out)
            assert np.isfinite(others).all()
            np.testing.assert_allclose(gradient(w, rows, out), others, rtol=1e-12)


def test_a_nan_in_one_item_stays_in_its_own_adjoints():
    kernel, (w, X, out) = fresh(one_term), data(37)
    with in_vectors():
        gradient = rv.grad(kernel, 1)
        expected = gradient(w, X, out)
    X[20, 2] = np.nan
    found = gradient(w, X, out)
    assert np.isnan(found[20]).any()
    np.testing.assert_array_equal(np.delete(found, 20, 0), np.delete(expected, 20, 0))


@pytest.mark.slow
def test_check_finite_names_the_line():
    def singular(w, X, out):
        total = 0.0
        for i in range(len(X)):
            state = 0.0
            for j in range(len(w)):
                state = 0.5 * state + np.sqrt(1.0 + w[j] + X[i, j] ** 2)
            total += state
        return total

    w, X, out = data(37)
    expected = rv.grad(fresh(singular))(w, X, out)
    with wherever_legal():
        checked = rv.grad(fresh(singular), check_finite=True)
        np.testing.assert_allclose(checked(w, X, out), expected)
    w[2], X[20, 2] = -1.0, 0.0
    with pytest.raises(FloatingPointError, match="sqrt"):
        checked(w, X, out)


@pytest.mark.slow
def test_each_threads_share():
    def parallel(w, X, out):
        total = 0.0
        for i in prange(len(X)):
            state = 0.3
            for j in range(len(w)):
                state = state * X[i, j] / (2.0 + w[j]) + 0.5
            out[i, 0] = state
            total += state * state
        return total

    kernel = fresh(parallel, parallel=True)
    with wherever_legal(), verdicts_given() as verdicts:
        check(rv.ReverseWithPrimal, kernel, data(3001), is_exact=False)
    assert sum("at a time" in each for each in verdicts) >= 2, verdicts


@pytest.mark.slow
def test_items_within_a_checkpointed_step():
    def steps(w, X, out):
        for _ in rv.checkpointed_range(4, 2):
            for i in range(len(X)):
                for j in range(len(w)):
                    X[i, j] = 0.5 * X[i, j] * X[i, j - 1] + 0.4 * w[j]
        return X[-1, 2]

    kernel = fresh(steps)
    with wherever_legal(), verdicts_given() as verdicts:
        for n in (1, 17, 37):
            check(rv.ReverseWithPrimal, kernel, data(n))
    assert any("at a time" in each for each in verdicts), verdicts


def test_no_array_leaks(no_leaks):
    with in_vectors():
        gradient = rv.grad(fresh(scratch))
        no_leaks(lambda: gradient(*data(37)))
