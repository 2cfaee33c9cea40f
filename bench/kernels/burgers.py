"""The misfit of Burgers' viscous equation after explicit steps with fixed ends."""

import numpy as np
from numba import njit

import revertase as rv


@njit
def primal(initial, target, courant, diffusion, steps):
    u = initial.copy()
    for _ in range(steps):
        old = u.copy()
        for i in range(1, len(u) - 1):
            advection = 0.25 * courant * (old[i + 1] ** 2 - old[i - 1] ** 2)
            u[i] = old[i] - advection + diffusion * (old[i + 1] - 2.0 * old[i] + old[i - 1])
    return np.sum((u - target) ** 2)


derivative = rv.value_and_grad(primal, (0,))


def inputs(rng, n, steps):
    wave = np.sin(np.linspace(0.0, 6.0 * np.pi, n))
    return wave + 0.1 * rng.standard_normal(n), 0.5 * wave, 0.4, 0.25, steps
