"""Kernels whose code has another slope than their function, somewhere."""

import math

import numpy as np
from numba import njit


@njit
def cube_root(a):
    low, high = 0.0, 4.0
    while high - low > 1e-7:
        middle = 0.5 * (low + high)
        if middle**3 > a:
            high = middle
        else:
            low = middle
    return 0.5 * (low + high)


@njit
def cube_roots(a):
    low, high = np.zeros(len(a)), np.full(len(a), 4.0)
    for _ in range(50):
        middle = 0.5 * (low + high)
        is_above = middle**3 > a
        low, high = np.where(is_above, low, middle), np.where(is_above, middle, high)
    return low


@njit
def by_signs(a):
    """As root finders in seismology are written: the bracket moves with the parameter."""
    low, high = 0.1 * a, 2.0 * a
    at_low = low**3 - a
    for _ in range(40):
        middle = 0.5 * (low + high)
        at_middle = middle**3 - a
        if np.sign(at_middle) != np.sign(at_low):
            high = middle
        else:
            low, at_low = middle, at_middle
    return middle


@njit
def golden_section(a):
    low, high, share = -5.0, 5.0, 0.5 * (math.sqrt(5.0) - 1.0)
    for _ in range(60):
        left, right = high - share * (high - low), low + share * (high - low)
        if math.exp(left) - a * left < math.exp(right) - a * right:
            high = right
        else:
            low = left
    return low


@njit
def newton_root(a, x, tolerance):
    while abs(x * x - a) > tolerance:
        x -= (x * x - a) / (2 * x)
    return x


@njit
def relax(b, x):
    """Solves `x = b + x / 2` in place, from the `x` that it is given."""
    for _ in range(200):
        change = 0.0
        for i in range(len(x)):
            change = max(change, abs(b[i] - 0.5 * x[i]))
        if change < 1e-12:
            break
        for i in range(len(x)):
            x[i] = b[i] + 0.5 * x[i]


@njit
def skipping_zeros(w, features):
    total = 0.0
    for j in range(len(w)):
        if w[j] != 0:
            total += w[j] * features[j]
    return total


@njit
def guarded(z):
    return z / math.expm1(z) if abs(z) > 1e-7 else 1.0


@njit
def from_table(position, table):
    below, above = math.floor(position), math.ceil(position)
    share = position - below
    return (1 - share) * table[below] + share * table[above]


@njit
def sigmoid(z):
    e = math.exp(-abs(z))
    return 1 / (1 + e) if z >= 0 else e / (1 + e)


@njit
def adaptive(p, end):
    y, level, k = p[0], p[1], p[2]
    t, h = 0.0, 1e-3
    while t < end:
        h = min(h, end - t)
        first = -k * (y - level)
        second = -k * (y + h * first - level)
        error = abs(0.5 * h * (second - first)) / 1e-8
        if error <= 1:
            t, y = t + h, y + 0.5 * h * (first + second)
        h *= min(5.0, max(0.2, 0.9 / math.sqrt(error + 1e-30)))
    return y
