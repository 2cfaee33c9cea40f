"""An array's `max` and `min` have Numba's values, and the first winner takes the whole slope."""

import numpy as np
import pytest
from numba import njit

import revertase as rv

FORMS = {
    "max": (lambda a: a.max(), np.argmax),
    "min": (lambda a: a.min(), np.argmin),
    "np.max": (lambda a: np.max(a), np.argmax),
    "np.amin": (lambda a: np.amin(a), np.argmin),
}
CASES = (
    [2.0],
    [1.0, 3.0, -2.0, 0.5],
    [1.0, 3.0, -2.0, 3.0, -2.0],
    [0.0, -0.0],
    [-0.0, 0.0],
    [np.inf, -np.inf, np.inf, -np.inf],
    [np.nan, 1.0, 2.0],
    [1.0, np.nan, 5.0, -np.nan, -5.0],
    [*range(40), 39.0, 0.0],
    [*range(40), np.nan],
)


def assert_winner(kernel, winner, a):
    value, gradient = rv.value_and_grad(kernel)(a)
    assert np.float64(value).tobytes() == np.float64(kernel(a)).tobytes(), a
    np.testing.assert_array_equal(gradient.ravel(), np.arange(a.size) == winner(a))


@pytest.mark.parametrize("form", FORMS)
def test_ties_nan_and_no_elements(form):
    kernel, winner = njit(FORMS[form][0]), FORMS[form][1]
    for case in CASES:
        assert_winner(kernel, winner, np.array(case))
    with pytest.raises(ValueError, match="zero-size") as numbas:
        kernel(np.empty(0))
    with pytest.raises(ValueError, match="zero-size") as ours:
        rv.grad(kernel)(np.empty(0))
    assert str(ours.value) == str(numbas.value)


def test_forward_mode():
    kernel = njit(FORMS["max"][0])
    for a in map(np.array, CASES):
        assert rv.jvp(kernel, (a,), (np.arange(float(len(a))),))[1] == np.argmax(a)


@pytest.mark.slow
@pytest.mark.parametrize("form", ["min", "np.max"])
def test_other_layouts_and_types(form):
    kernel, winner = njit(FORMS[form][0]), FORMS[form][1]
    a = np.random.default_rng(0).normal(size=(4, 6))
    for each in (a, a[1, ::-2], np.asfortranarray(a), a[::2, 1:], a.astype(np.float32)):
        assert_winner(kernel, winner, each)


def test_integers_and_scalars_are_left_to_numba():
    @njit
    def mixed(x, counts):
        return np.max(x[0]) * np.max(counts) + x[1] * counts.min()

    np.testing.assert_array_equal(rv.grad(mixed)(np.ones(2), np.array([2, 5, 3])), [5, 2])
