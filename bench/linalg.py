"""Kernels that spend their time in BLAS or LAPACK, and their inputs."""

import numpy as np
from numba import njit

from bench.problems import Problem

REPEATS = 1000  # a single small product takes less time than a call from Python


@njit
def multiply(a, b, out):
    np.dot(a, b, out)


@njit
def weighted_solution(a, b, weights):
    return np.dot(np.linalg.solve(a, b), weights)


@njit
def weighted_factor(a, weights):
    return np.dot(np.linalg.cholesky(a).ravel(), weights)


@njit
def apply_layer(weights, inputs, outputs):
    for i in range(len(inputs)):
        np.dot(weights, inputs[i], outputs[i])


def product(rng, tiny):
    n = 5 if tiny else 512
    a, b = rng.standard_normal((2, n, n))
    return Problem(f"{n}x{n}", multiply, (a, b, np.zeros((n, n))), written=(2,))


def solve(rng, tiny):
    n = 5 if tiny else 512
    a = rng.standard_normal((n, n)) + 3 * np.sqrt(n) * np.eye(n)
    b, weights = rng.standard_normal((2, n))
    return Problem(f"{n}x{n}", weighted_solution, (a, b), (weights,))


def cholesky(rng, tiny):
    n = 5 if tiny else 512
    root = rng.standard_normal((n, n))
    a = root @ root.T / n + np.eye(n)
    return Problem(f"{n}x{n}", weighted_factor, (a,), (rng.standard_normal(n * n),))


def narrow_layer(rng, tiny):
    return _layer(rng, 42, 4, 3 if tiny else REPEATS)


def wide_layer(rng, tiny):
    return _layer(rng, 32, 42, 3 if tiny else REPEATS)


def _layer(rng, m, n, count):
    active = rng.standard_normal((m, n)), rng.standard_normal((count, n)), np.zeros((count, m))
    return Problem(f"{m}x{n}, {count:,} times", apply_layer, active, written=(2,))
