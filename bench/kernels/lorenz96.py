"""The misfit of Lorenz's 1996 model after Runge-Kutta steps, written with whole arrays."""

import numpy as np
from numba import njit

import revertase as rv

STEP = 0.005


@njit
def slope(x, forcing):
    ring = np.concatenate((x[-2:], x, x[:1]))
    return (ring[3:] - ring[:-3]) * ring[1:-2] - x + forcing


@njit
def primal(x, forcing, target, steps):
    for _ in range(steps):
        k1 = slope(x, forcing)
        k2 = slope(x + 0.5 * STEP * k1, forcing)
        k3 = slope(x + 0.5 * STEP * k2, forcing)
        k4 = slope(x + STEP * k3, forcing)
        x = x + STEP / 6.0 * (k1 + 2.0 * k2 + 2.0 * k3 + k4)
    return np.sum((x - target) ** 2)


derivative = rv.value_and_grad(primal, (0, 1))


def inputs(rng, n, steps):
    x, forcing, target = rng.standard_normal((3, n))
    return x, 8.0 + forcing, target, steps
