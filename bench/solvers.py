"""Bratu's equation on a grid, solved by Newton's method and differentiated by `define_implicit`."""

import math

import numpy as np
from numba import njit

import revertase as rv
from bench.problems import Problem

DENSE, CONJUGATE_GRADIENTS, TRIDIAGONAL = range(3)
STEPS = 5  # of Newton's method, which reach the rounding error


@njit
def laplacian(u):
    """Minus the second differences, with zeros around the grid. One row is a line."""
    rows, columns = u.shape
    out = np.empty_like(u)
    for i in range(rows):
        for j in range(columns):
            total = (4.0 if rows > 1 else 2.0) * u[i, j]
            total -= (u[i - 1, j] if i else 0.0) + (u[i + 1, j] if i + 1 < rows else 0.0)
            total -= (u[i, j - 1] if j else 0.0) + (u[i, j + 1] if j + 1 < columns else 0.0)
            out[i, j] = total
    return out


@njit
def residual(u, heat, method, steps):
    return laplacian(u) - heat * np.exp(u)


@njit
def by_lu(shift, b):
    unit, matrix = np.zeros(b.size), np.empty((b.size, b.size))
    for k in range(b.size):
        unit[k] = 1.0
        matrix[k] = laplacian(unit.reshape(b.shape)).ravel()
        matrix[k, k] -= shift.flat[k]
        unit[k] = 0.0
    return np.linalg.solve(matrix, b.ravel()).reshape(b.shape).copy()


@njit
def by_conjugate_gradients(shift, b):
    y, r, p = np.zeros_like(b), b.copy(), b.copy()
    size = start = np.vdot(r.ravel(), r.ravel())
    while size > 1e-16 * start:
        image = laplacian(p) - shift * p
        step = size / np.vdot(p.ravel(), image.ravel())
        y, r = y + step * p, r - step * image
        size, before = np.vdot(r.ravel(), r.ravel()), size
        p = r + size / before * p
    return y


@njit
def by_elimination(shift, b):
    y, pivots = b.copy(), 2.0 - shift[0]
    for j in range(1, len(pivots)):
        pivots[j] -= 1 / pivots[j - 1]
        y[0, j] += y[0, j - 1] / pivots[j - 1]
    for j in range(len(pivots) - 1, -1, -1):
        y[0, j] = (y[0, j] + (y[0, j + 1] if j + 1 < len(pivots) else 0.0)) / pivots[j]
    return y


@njit
def temperature(heat, method, steps):
    u = np.zeros_like(heat)
    for _ in range(steps):
        shift, error = heat * np.exp(u), residual(u, heat, method, steps)
        if method == DENSE:
            u -= by_lu(shift, error)
        elif method == CONJUGATE_GRADIENTS:
            u -= by_conjugate_gradients(shift, error)
        else:
            u -= by_elimination(shift, error)
    return u


rv.define_implicit(temperature, residual)


@njit
def mean_temperature(log_heat, method, steps):
    return temperature(np.exp(log_heat), method, steps).mean()


def newton(method, rng, tiny):
    shape = (3, 4) if tiny else (25, 40)
    shape = (1, math.prod(shape)) if method == TRIDIAGONAL else shape
    log_heat = 0.3 * rng.standard_normal(shape) + math.log(2 / (shape[1] + 1) ** 2)
    return Problem(f"{shape[0]}x{shape[1]:,}", mean_temperature, (log_heat,), (method, STEPS))
