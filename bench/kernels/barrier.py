"""The price of a double knock-out call under local volatility, by Monte Carlo.

A path ends when it touches either barrier, and is then paid a rebate. About half do.
"""

import math

import numpy as np
from numba import njit

import revertase as rv

LOWER, UPPER, REBATE = 0.8, 1.3, 0.02


@njit
def primal(model, normals, strike, maturity):
    rate, level, skew, smile = model
    paths, steps = normals.shape
    dt = maturity / steps
    total = 0.0
    for path in range(paths):
        spot, alive = 1.0, True
        for t in range(steps):
            volatility = level + (spot - 1.0) * (skew + smile * (spot - 1.0))
            drift = (rate - 0.5 * volatility**2) * dt
            spot *= math.exp(drift + volatility * math.sqrt(dt) * normals[path, t])
            if spot <= LOWER or spot >= UPPER:
                total += REBATE * spot * math.exp(-rate * (t + 1) * dt)
                alive = False
                break
        if alive:
            total += math.exp(-rate * maturity) * max(spot - strike, 0.0)
    return total / paths


derivative = rv.value_and_grad(primal, (0,))


def inputs(rng, paths, steps):
    return np.array([0.03, 0.22, -0.15, 0.4]), rng.standard_normal((paths, steps)), 0.95, 1.0
