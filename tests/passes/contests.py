"""Kernels `(w, X) -> float` with a running maximum or minimum, and the interpreter's gradients."""

from collections import defaultdict

import numpy as np

import revertase as rv


class Dual:
    """Its slopes are sparse, so a NaN reaches only those of the inputs that it is made from."""

    def __init__(self, value, *parts):
        self.value, self.slopes = float(value), defaultdict(float)
        for factor, slopes in parts:
            for key, slope in slopes.items():
                self.slopes[key] += factor * slope

    def __float__(self):
        return self.value

    def __add__(self, other):
        return Dual(self.value + float(other), (1, self.slopes), (1, slopes_of(other)))

    def __mul__(self, other):
        parts = (float(other), self.slopes), (self.value, slopes_of(other))
        return Dual(self.value * float(other), *parts)

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other):
        return self + other * -1.0

    def __lt__(self, other):
        return self.value < float(other)

    def __gt__(self, other):
        return self.value > float(other)

    def __le__(self, other):
        return self.value <= float(other)

    def __ge__(self, other):
        return self.value >= float(other)


def slopes_of(number):
    return getattr(number, "slopes", {})


def interpreted(kernel, *arrays):
    duals = [np.empty(each.shape, object) for each in arrays]
    for number, array in enumerate(arrays):
        for at in np.ndindex(array.shape):
            duals[number][at] = Dual(array[at], (1, {(number, at): 1}))
    result, gradients = kernel.py_func(*duals), [np.zeros(each.shape) for each in arrays]
    for (number, at), slope in slopes_of(result).items():
        gradients[number][at] = slope
    return float(result), gradients


def samples(lengths):
    """Small integers, so that all sums are exact and many tie: at random, in order, with a NaN."""
    w, rng = np.array([2.0, -1.0, 3.0]), np.random.default_rng(0)
    for n in lengths:
        X = rng.integers(-3, 4, (n, 3)).astype(float)
        rising = X + np.arange(n)[:, None] // 3
        yield from ((w, each) for each in (X, rising, rising[::-1].copy(), np.ones_like(X)))
        for row in {0, n // 2, n - 2, n - 1} if n > 1 else ():
            holed = X.copy()
            holed[row] = np.nan
            yield w, holed


def assert_as_interpreted(kernel, lengths):
    for w, X in samples(lengths):
        value, gradients = interpreted(kernel, w, X)
        shadows = [np.zeros_like(w), np.zeros_like(X)]
        annotated = map(rv.Duplicated, (w, X.copy()), shadows)
        np.testing.assert_equal(rv.autodiff(rv.ReverseWithPrimal, kernel, *annotated)[1], value)
        np.testing.assert_equal(shadows, gradients)
        ways = np.arange(1.0, 4.0), np.arange(1.0, X.size + 1).reshape(X.shape)
        slope = sum(np.sum(a * b) for a, b in zip(ways, gradients, strict=True))
        found = rv.autodiff(rv.ForwardWithPrimal, kernel, *map(rv.Duplicated, (w, X.copy()), ways))
        np.testing.assert_equal(found, (slope, value))


def first_largest(w, X):
    best = w[1]
    for i in range(len(X)):
        best = max(best, X[i, 0])
    return best * w[0]


def last_largest_or_nan(w, X):
    best = w[1]
    for i in range(len(X)):
        best = best if best > X[i, 0] * w[0] else X[i, 0] * w[0]
    return best


def worst_and_total(w, X):
    total, worst, best, where, beside = 0.0, -1e9, 1e9, -1, w[2]
    for i in range(len(X)):
        state = 1.0
        for j in range(len(w)):
            state = state * w[j] + X[i, j]
        total += X[i, 1] * w[0]
        other = X[i, 2] * w[1]
        best = min(best, state)
        if state >= worst:
            worst, where, beside = state, i, other + X[i, 1]
    return total + worst + 2.0 * best + where * beside


def only_some_compete(w, X):
    best = w[0] * 100.0
    for i in range(len(X)):
        if X[i, 0] > 0.5:
            state = 1.0
            for j in range(len(w) - i % 2):
                state = state * w[j] + X[i, j]
            best = min(best, state)
    return best


def nearest(w, X):
    total = 0.0
    for i in range(len(X)):
        best = 1e9
        for c in range(len(w)):
            distance = 0.0
            for j in range(X.shape[1]):
                distance += (X[i, j] - w[c]) * (X[i, j] - w[j])
            best = min(best, distance)
        total += best
    return total


def over_a_triangle(w, X):
    best = w[1]
    for i in range(len(X)):
        for j in range(min(i, len(w))):
            best = max(best, X[i, j] * w[j])
    return best


def largest_of_the_smallest(w, X):
    best = w[1] * 100.0
    for i in range(len(X)):
        least = 1e9
        for j in range(len(w)):
            least = min(least, X[i, j] * w[j])
        best = max(best, least)
    return best


def stops_early(w, X):
    best, i = w[1], 0
    while i < len(X):
        best = max(best, X[i, 0] * w[0])
        if X[i, 1] > 2.5:
            break
        i += 1
    return best


def overwritten_afterwards(w, X):
    best, own = w[1], X.copy()
    for i in range(len(X)):
        best = max(best, own[i, 0] * own[i, 1])
    for i in range(len(X)):
        own[i, 0] = w[0]
    return best + (own[0, 0] if len(X) else 0.0)


def overwritten_meanwhile(w, X):
    best, own = w[1], X.copy()
    for i in range(len(X)):
        best = max(best, own[i, 0] * own[i, 1])
        own[i // 2, 0] = w[0]
    return best


def sum_of_records(w, X):
    best, total = w[1], 0.0
    for i in range(len(X)):
        best = max(best, X[i, 0])
        total += best
    return total


def candidate_has_a_past(w, X):
    best, level = w[1], 0.0
    for i in range(len(X)):
        level += X[i, 0] * w[0]
        best = max(best, level)
    return best
