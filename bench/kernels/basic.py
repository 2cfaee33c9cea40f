"""Small kernels for timing each mode against its baseline."""

import math

from numba import njit


@njit(fastmath=True)
def dot(x, y):
    total = 0.0
    for i in range(len(x)):
        total += x[i] * y[i]
    return total


@njit
def heat(u, v, rate, steps):
    """Explicit diffusion with fixed edges. After an even number of steps the field is in u."""
    rows, columns = u.shape
    for _ in range(steps):
        for i in range(1, rows - 1):
            for j in range(1, columns - 1):
                neighbours = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]
                v[i, j] = u[i, j] + rate * (neighbours - 4.0 * u[i, j])
        u, v = v, u


@njit
def matmul_ijk(a, b, out):
    for i in range(a.shape[0]):
        for j in range(b.shape[1]):
            total = 0.0
            for k in range(a.shape[1]):
                total += a[i, k] * b[k, j]
            out[i, j] = total


@njit
def matmul_ikj(a, b, out):
    out[:] = 0.0
    for i in range(a.shape[0]):
        for k in range(a.shape[1]):
            for j in range(b.shape[1]):
                out[i, j] += a[i, k] * b[k, j]


@njit
def garch_log_likelihood(theta, returns):
    """GARCH(1,1) with normal innovations, started at its stationary variance."""
    mean, omega, alpha, beta = theta[0], theta[1], theta[2], theta[3]
    variance = omega / (1.0 - alpha - beta)
    total = 0.0
    for t in range(len(returns)):
        shock = returns[t] - mean
        total += math.log(variance) + shock**2 / variance
        variance = omega + alpha * shock**2 + beta * variance
    return -0.5 * (total + len(returns) * math.log(2.0 * math.pi))
