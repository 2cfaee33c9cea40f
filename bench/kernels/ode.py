"""GradBench's ODE: y[0]' = x[0] and y[i]' = x[i] y[i - 1], from zero, by classical Runge-Kutta."""

import numpy as np
from numba import njit

import revertase as rv

DURATION = 2.0


@njit
def slope(x, y, out):
    out[0] = x[0]
    for i in range(1, len(x)):
        out[i] = x[i] * y[i - 1]


@njit
def advance(y, h, k, out):
    for i in range(len(y)):
        out[i] = y[i] + h * k[i]


@njit
def solve(x, steps):
    n = len(x)
    h = DURATION / steps
    y, trial = np.zeros(n), np.empty(n)
    k1, k2, k3, k4 = np.empty(n), np.empty(n), np.empty(n), np.empty(n)
    for _ in range(steps):
        slope(x, y, k1)
        advance(y, 0.5 * h, k1, trial)
        slope(x, trial, k2)
        advance(y, 0.5 * h, k2, trial)
        slope(x, trial, k3)
        advance(y, h, k3, trial)
        slope(x, trial, k4)
        for i in range(n):
            y[i] += h / 6.0 * (k1[i] + 2.0 * k2[i] + 2.0 * k3[i] + k4[i])
    return y


@njit
def primal(x, steps):
    return solve(x, steps)[-1]


derivative = rv.value_and_grad(primal, (0,))


def inputs(rng, n, steps):
    return rng.random(n), steps
