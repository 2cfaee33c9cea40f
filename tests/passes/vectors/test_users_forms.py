"""Ways of writing a loop over items that mean the same as a plainer one, and run in vectors too."""

import numpy as np
import pytest
from item_kernels import recurrence
from vector_checks import LENGTHS, MODES, check, copies, data, duplicated, fresh, in_vectors
from vectoriser_controls import verdicts_given, wherever_legal

import revertase as rv


def zips_rows(w, X, out):
    total = 0.0
    for i, (row, other) in enumerate(zip(X, out[: len(X) - len(X) % 3])):  # noqa: B905
        total += recurrence(w, row, len(w)) * i * other[0]
    return total


def copies_a_row(w, X, out):
    total, work = 0.0, np.empty(len(w))
    for i in range(len(X)):
        work[:] = X[i]
        for j in range(1, len(w)):
            work[j] = work[j] * w[j] + work[j - 1] * work[j - 1]
        total += recurrence(w, work, len(w))
    return total


def goes_down_a_column(w, X, out):
    first, second, n = X.reshape(-1), out.reshape(-1), len(X)
    for i in range(n - 1, -1, -1):
        state = second[i]
        for j in range(len(w)):
            state = state * w[j] + first[j * n + i]
        second[i] = state
    return w[0]


@pytest.mark.slow
@pytest.mark.parametrize("function", [zips_rows, copies_a_row, goes_down_a_column])
def test_form(function):
    kernel = fresh(function)
    for mode in MODES.values():
        with wherever_legal(), verdicts_given() as verdicts:
            for n in LENGTHS:
                check(mode, kernel, data(n))
        assert "at a time" in verdicts[0]
    if function is copies_a_row:
        w, X, out = data(37)
        values = w[:3].copy(), X, out
        with pytest.raises(ValueError, match="cannot assign slice of shape"):
            rv.autodiff(rv.ReverseWithPrimal, kernel, *duplicated(values, copies(values)))


def test_a_row_is_transposed_where_adjoints_are_scattered():
    def looks_up(w, X, out):
        total = 0.0
        for i in range(len(X)):
            state = 0.3
            for c in range(len(w)):
                for j in range(len(w)):
                    state = 0.5 * state + X[i, j] * w[c]
            total += state * w[i % 5]
        return total

    with in_vectors():
        kernel = fresh(looks_up)
        for n in LENGTHS:
            check(rv.ReverseWithPrimal, kernel, data(n))
