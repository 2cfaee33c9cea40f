"""A population's drug levels after an oral dose: an ODE for each subject, by Runge-Kutta.

The state is the amount in the gut, the blood and the tissue. The four rates are those of
absorption, saturable elimination, and exchange each way. A subject's `effects` scale them.
"""

import math

import numpy as np
from numba import njit

import revertase as rv

STEP, STEPS_PER_SAMPLE = 0.125, 4


@njit
def slope(y, rates, out):
    absorbed = rates[0] * y[0]
    exchanged = rates[2] * y[1] - rates[3] * y[2]
    out[0] = -absorbed
    out[1] = absorbed - exchanged - rates[1] * y[1] / (1.0 + y[1])
    out[2] = exchanged


@njit
def primal(log_rates, effects, doses, levels):
    rates, y, trial = np.empty(4), np.empty(3), np.empty(3)
    k1, k2, k3, k4 = np.empty(3), np.empty(3), np.empty(3), np.empty(3)
    total = 0.0
    for subject in range(len(doses)):
        for i in range(4):
            rates[i] = math.exp(log_rates[i] + effects[subject, i])
            total += 0.5 * effects[subject, i] ** 2
        y[0], y[1], y[2] = doses[subject], 0.0, 0.0
        for sample in range(levels.shape[1]):
            for _ in range(STEPS_PER_SAMPLE):
                slope(y, rates, k1)
                for i in range(3):
                    trial[i] = y[i] + 0.5 * STEP * k1[i]
                slope(trial, rates, k2)
                for i in range(3):
                    trial[i] = y[i] + 0.5 * STEP * k2[i]
                slope(trial, rates, k3)
                for i in range(3):
                    trial[i] = y[i] + STEP * k3[i]
                slope(trial, rates, k4)
                for i in range(3):
                    y[i] += STEP / 6.0 * (k1[i] + 2.0 * k2[i] + 2.0 * k3[i] + k4[i])
            total += 0.5 * (y[1] - levels[subject, sample]) ** 2
    return total


derivative = rv.value_and_grad(primal, (0, 1))


def inputs(rng, subjects, samples):
    effects, doses = 0.2 * rng.standard_normal((subjects, 4)), rng.uniform(2.0, 6.0, subjects)
    return np.log([1.2, 0.8, 0.4, 0.3]), effects, doses, rng.uniform(0.5, 2.0, (subjects, samples))
