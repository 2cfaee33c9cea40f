"""A kernel may have the name of one of our intrinsics."""

import numpy as np
from numba import njit

import revertase as rv


def test_a_kernel_named_product_has_first_and_second_derivatives():
    @njit
    def product(centres, point):
        nearest = np.inf
        for c in range(len(centres)):
            distance = 0.0
            for j in range(len(point)):
                distance += (point[j] - centres[c, j]) ** 2
            nearest = min(nearest, distance)
        return nearest

    product.py_func.__qualname__ = "product"
    centres, point = np.arange(6.0).reshape(3, 2), np.array([2.5, 2.5])
    np.testing.assert_array_equal(rv.grad(product)(centres, point), [[0, 0], [-1, 1], [0, 0]])
    curvature = rv.hvp(product)(centres, np.ones((3, 2)), point)
    np.testing.assert_array_equal(curvature, [[0, 0], [2, 2], [0, 0]])
