"""Groups that store derivatives without their guards give what they would give with them."""

import numpy as np
import pytest
from numba import njit
from vector_checks import in_vectors

import revertase as rv


def blend(w, X, out):
    for i in range(len(X)):
        state = 0.0
        for j in range(X.shape[1]):
            x = X[i, j]
            state += x * (w[j, 0] * x + w[j, 1] * 2 * x + w[j, 2] * (x + 1))
        if X[i, 0] != -1.0:
            out[i] = state * w[0, 3]


@pytest.fixture(scope="module")
def kernel():
    """With its derivative, whose groups test their outputs in place of guarding products."""
    kernel = njit(blend)
    w, out = (rv.Duplicated(np.ones(shape), np.ones(shape)) for shape in ((2, 4), 3))
    with in_vectors():
        stages = rv.explain(rv.Forward, kernel, w, np.ones((3, 2)), out).passes
    assert "stored.nan" in next(each.ir for each in stages if each.name == "vectorise")
    with in_vectors():
        rv.autodiff(rv.Forward, kernel, w, np.ones((3, 2)), out)
    return kernel


@pytest.mark.parametrize("item", [None, 0, 15, 20, 35, 36])
def test_zero_beats_infinity_in_any_output(kernel, item):
    X, w, direction = np.linspace(0.5, 2.0, 74).reshape(37, 2), np.ones((2, 4)), np.zeros((2, 4))
    direction[0, 0], X[3, 0] = 1.0, -1.0
    expected = np.where(X[:, 0] == -1.0, 7.0, X[:, 0] ** 2)
    if item is not None:
        X[item, 1] = np.inf
    out, tangent = np.zeros(37), np.full(37, 7.0)
    rv.autodiff(rv.Forward, kernel, rv.Duplicated(w, direction), X, rv.Duplicated(out, tangent))
    np.testing.assert_allclose(tangent, expected)
    kernel(w, X, values := np.zeros(37))
    np.testing.assert_array_equal(out, values)
