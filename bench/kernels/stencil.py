"""The Allen-Cahn equation by explicit steps with fixed edges, and its misfit to a target.

Here `prange` is a plain `range`. bench.kernels.parallel compiles the same function for threads.
"""

from numba import njit, prange

import revertase as rv


@njit
def primal(initial, target, diffusion, reaction, steps):
    rows, columns = initial.shape
    u, v = initial.copy(), initial.copy()
    for _ in range(steps):
        for i in prange(1, rows - 1):
            for j in range(1, columns - 1):
                here = u[i, j]
                laplacian = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1] - 4.0 * here
                v[i, j] = here + diffusion * laplacian + reaction * here * (1.0 - here * here)
        u, v = v, u
    total = 0.0
    for i in prange(rows):
        for j in range(columns):
            total += (u[i, j] - target[i, j]) ** 2
    return total


derivative = rv.value_and_grad(primal, (0,))


def inputs(rng, n, steps):
    return *rng.uniform(-1.0, 1.0, (2, n, n)), 0.2, 0.02, steps
