"""The log-likelihood of a linear Gaussian state-space model, by the Kalman filter.

Both noises are diagonal, so the components of an observation are absorbed one at a time. Before
the first step the state is standard normal.
"""

import math

import numpy as np
from numba import njit

import revertase as rv


@njit
def predict(transition, noise, mean, covariance, vector, matrix):
    """Advance `mean` and `covariance`. The last two arguments are scratch space."""
    n = len(mean)
    for i in range(n):
        total = 0.0
        for k in range(n):
            total += transition[i, k] * mean[k]
        vector[i] = total
        for j in range(n):
            total = 0.0
            for k in range(n):
                total += transition[i, k] * covariance[k, j]
            matrix[i, j] = total
    for i in range(n):
        mean[i] = vector[i]
        for j in range(n):
            total = 0.0
            for k in range(n):
                total += matrix[i, k] * transition[j, k]
            covariance[i, j] = total
        covariance[i, i] += noise[i]


@njit
def absorb(loading, noise, observed, mean, covariance, cross):
    """Condition on one number, and return its log-density. `cross` is scratch space."""
    n = len(mean)
    innovation, variance = observed, noise
    for i in range(n):
        total = 0.0
        for k in range(n):
            total += covariance[i, k] * loading[k]
        cross[i] = total
        innovation -= loading[i] * mean[i]
        variance += loading[i] * total
    for i in range(n):
        gain = cross[i] / variance
        mean[i] += gain * innovation
        for j in range(n):
            covariance[i, j] -= gain * cross[j]
    return -0.5 * (math.log(2.0 * math.pi * variance) + innovation**2 / variance)


@njit
def primal(transition, loadings, state_noise, observation_noise, observations):
    n = len(transition)
    mean, covariance = np.zeros(n), np.eye(n)
    vector, matrix = np.empty(n), np.empty((n, n))
    total = 0.0
    for t in range(len(observations)):
        predict(transition, state_noise, mean, covariance, vector, matrix)
        for i in range(len(loadings)):
            observed = observations[t, i]
            total += absorb(loadings[i], observation_noise[i], observed, mean, covariance, vector)
    return total


derivative = rv.value_and_grad(primal, (0, 1, 2, 3))


def inputs(rng, d, m, steps):
    """A state of d numbers, seen through m."""
    rotation, _ = np.linalg.qr(rng.standard_normal((d, d)))
    loadings = rng.standard_normal((m, d))
    noises = rng.uniform(0.1, 0.5, d), rng.uniform(0.5, 1.0, m)
    transition = np.ascontiguousarray(0.9 * rotation)
    return transition, loadings, *noises, rng.standard_normal((steps, m))
