"""Kernels with `parallel=True`, each with a function that makes its arguments."""

import math

import numpy as np
from numba import njit, prange


@njit(parallel=True)
def stencil(initial, diffusion, reaction, steps):
    """Allen-Cahn steps. Neighbouring iterations read the same elements."""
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
            total += u[i, j] ** 2
    return total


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


def stencil_inputs(rng, n, steps):
    return rng.uniform(-1.0, 1.0, (n, n)), 0.2, 0.02, steps


def nbody_inputs(rng, n):
    return rng.standard_normal((n, 3)), rng.random(n), 0.1


def logistic_inputs(rng, n, d):
    labels = rng.choice([-1.0, 1.0], n)
    return rng.standard_normal(d) / np.sqrt(d), rng.standard_normal((n, d)), labels
