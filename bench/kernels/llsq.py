"""GradBench's least squares: a polynomial's misfit to the sign function at n points of [-1, 1]."""

import numpy as np
from numba import njit

import revertase as rv


@njit
def primal(x, n):
    total = 0.0
    for i in range(n):
        t = -1.0 + 2.0 * i / (n - 1)
        residual = np.sign(t)
        power = 1.0
        for j in range(len(x)):
            residual -= x[j] * power
            power *= t
        total += residual * residual
    return 0.5 * total


derivative = rv.value_and_grad(primal, (0,))


def inputs(rng, n, m):
    return rng.random(m), n
