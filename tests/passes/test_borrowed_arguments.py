"""Views of an argument count no references to it, and step by a constant where it is contiguous."""

import sys

import numpy as np
import pytest
from numba import njit

import revertase as rv


@njit
def chain(points):
    total, last = 0.0, points[0]
    for i in range(1, len(points)):
        total += np.sin(last @ points[i]) + np.sum(points[i:, :].copy()) + points.strides[1]
        last = points[i] if i % 2 else 2.0 * points[i]
    return total


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:'@' is faster")
def test_slices_of_any_layout():
    rng = np.random.default_rng(0)
    for points in (rng.random((5, 3)), rng.random(4)[:, None]):
        way, count = rng.random(points.shape), sys.getrefcount(points)
        gradient = rv.make_zero(points)
        value = rv.autodiff(rv.ReverseWithPrimal, chain, rv.Duplicated(points, gradient))[1]
        assert sys.getrefcount(points) == count and value == pytest.approx(chain(points), rel=1e-14)
        expected = chain.py_func(points + 1e-30j * way).imag * 1e30
        assert np.sum(gradient * way) == pytest.approx(expected, rel=1e-12)


def test_only_a_view_that_is_returned_is_counted():
    @njit
    def kernel(a, b):
        for i in range(a.shape[1]):
            a[1:, i] += np.sin(b[1:, i])
        return a[1:]

    a, b = (rv.Duplicated(np.ones((3, 2), order="F"), np.ones((3, 2), order="F")) for _ in range(2))
    count = sys.getrefcount(a.val)
    tangent, view = rv.autodiff(rv.ForwardWithPrimal, kernel, a, b)
    np.testing.assert_allclose(
        [view, tangent], 1 + np.ones((2, 2, 2)) * [[[np.sin(1)]], [[np.cos(1)]]]
    )
    del tangent, view
    left = sys.getrefcount(a.val)
    assert left == count
    stages = {each.name: each.ir for each in rv.explain(rv.Forward, kernel, a, b).passes}
    counts = [line for line in stages["isolate"].splitlines() if "call void @NRT_" in line]
    assert any("%arg.a." in each for each in counts) and not any("%arg.b." in e for e in counts)
