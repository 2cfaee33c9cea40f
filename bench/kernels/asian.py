"""The price of an Asian call under Heston's stochastic volatility, by Monte Carlo."""

import math

import numpy as np
from numba import njit

import revertase as rv


@njit
def primal(model, normals, strike, maturity):
    rate, first_variance, reversion, level, volatility, correlation = model
    paths, steps, _ = normals.shape
    dt = maturity / steps
    independent = math.sqrt(1.0 - correlation**2)
    total = 0.0
    for path in range(paths):
        spot, variance, running = 1.0, first_variance, 0.0
        for t in range(steps):
            z = normals[path, t, 0]
            w = correlation * z + independent * normals[path, t, 1]
            spread = math.sqrt(max(variance, 1e-6) * dt)
            spot *= math.exp(rate * dt - 0.5 * spread**2 + spread * z)
            variance += reversion * (level - variance) * dt + volatility * spread * w
            running += spot
        total += max(running / steps - strike, 0.0)
    return math.exp(-rate * maturity) * total / paths


derivative = rv.value_and_grad(primal, (0,))


def inputs(rng, paths, steps):
    model = np.array([0.03, 0.05, 2.0, 0.06, 0.2, -0.6])
    return model, rng.standard_normal((paths, steps, 2)), 0.98, 1.0
