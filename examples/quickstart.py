"""The gradient of an unchanged Numba kernel, with respect to an array and a scalar."""

import numpy as np
from numba import njit

from revertase import Active, Duplicated, Reverse, autodiff


@njit
def energy(x, k):
    total = 0.0
    for i in range(len(x) - 1):
        total += k * (x[i + 1] - x[i]) ** 2
    return total


x, dx = np.array([0.0, 1.0, 3.0]), np.zeros(3)
_, dk = autodiff(Reverse, energy, Duplicated(x, dx), Active(2.0))
print("dE/dx =", dx)
print("dE/dk =", dk)
