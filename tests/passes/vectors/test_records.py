"""A loop that carries a running maximum or minimum gives in vectors what the interpreter does."""

import contests
import numpy as np
import pytest
from numba import njit
from vector_checks import in_vectors
from vectoriser_controls import verdicts_given, wherever_legal

import revertase as rv


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "bits"),
    [(contests.worst_and_total, 512), (contests.only_some_compete, 256), (contests.nearest, 512)],
)
def test_items(function, bits):
    with wherever_legal(bits), verdicts_given() as verdicts:
        contests.assert_as_interpreted(njit(function), (0, 1, 9, 17, 18, 21, 37))
    assert sum("at a time" in each for each in verdicts) >= 2, verdicts


@pytest.mark.parametrize("function", [contests.first_largest, contests.last_largest_or_nan])
def test_an_innermost_loop(function):
    with in_vectors():
        contests.assert_as_interpreted(njit(function), (0, 1, 128, 129, 133, 146))


def test_the_sign_of_a_zero_is_the_first_ones():
    kernel, w, X = njit(contests.first_largest), np.array([1.0, -1.0]), np.full((200, 1), -1.0)
    with in_vectors():
        both = rv.value_and_grad(kernel, 1)
        for zero in (0.0, -0.0):
            X[[45, 50], 0] = zero, -zero
            value, gradient = both(w, X)
            assert (np.signbit(value), np.flatnonzero(gradient).tolist()) == (
                np.signbit(zero),
                [45],
            )


@pytest.mark.slow
def test_an_exception_is_numbas():
    @njit
    def checked(w, X):
        best = -np.inf
        for i in range(len(X)):
            state = 1.0
            for j in range(len(w)):
                state = state * w[j] + 1.0 / X[i, j]
            best = max(best, state)
        return best

    w, X = np.ones(3), np.ones((37, 3))
    X[20, 2] = 0.5
    with in_vectors():
        gradient = rv.grad(checked, 1)
        np.testing.assert_array_equal(np.flatnonzero(gradient(w, X).any(axis=1)), [20])
    for row in (0, 17, 36):
        with pytest.raises(ZeroDivisionError):
            gradient(w, X * (np.arange(37) != row)[:, None])
