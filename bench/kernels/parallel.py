"""Kernels with `parallel=True`, each with a function that makes its arguments."""

import math

import numpy as np
from numba import njit, prange

from bench.kernels import stencil as serial

# Neighbouring iterations read the same elements.
stencil, stencil_inputs = njit(parallel=True)(serial.primal.py_func), serial.inputs


@njit(parallel=True)
def nbody(positions, masses, softening):
    """Gravitational energy. Every iteration reads every body."""
    total = 0.0
    for i in prange(len(positions)):
        potential = 0.0
        for j in range(len(positions)):
            if j != i:
                dx = positions[i, 0] - positions[j, 0]
                dy = positions[i, 1] - positions[j, 1]
                dz = positions[i, 2] - positions[j, 2]
                potential += masses[j] / math.sqrt(dx * dx + dy * dy + dz * dz + softening**2)
        total -= 0.5 * masses[i] * potential
    return total


@njit(parallel=True)
def logistic(weights, features, labels):
    """The loss for labels of -1 and 1. Every iteration reads `weights`."""
    total = 0.0
    for i in prange(len(features)):
        score = 0.0
        for j in range(len(weights)):
            score += weights[j] * features[i, j]
        total += math.log1p(math.exp(-labels[i] * score))
    return total


def nbody_inputs(rng, n):
    return rng.standard_normal((n, 3)), rng.random(n), 0.1


def logistic_inputs(rng, n, d):
    labels = rng.choice([-1.0, 1.0], n)
    return rng.standard_normal(d) / np.sqrt(d), rng.standard_normal((n, d)), labels
