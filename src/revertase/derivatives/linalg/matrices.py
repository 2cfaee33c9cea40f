"""Small steps that the rules share. They are loops, which compile faster than array expressions.

A rule may be differentiated again, so it never skips work because a tangent or seed is zero. It
asks that only to choose between NaN and 0 for a slope that does not exist.
"""

import math

import numpy as np
from numba import types

from revertase.derivatives.linalg.ties import jit, private_overload
from revertase.host.aliases import Jitted, NumbaType
from revertase.memory import Array
from revertase.runtime.intrinsics import Implementation


def conjugate(a: Array) -> Jitted:
    """The conjugate. A real matrix is returned as it is."""
    return np.conj(a)


@private_overload(conjugate)
def _conjugate(a: NumbaType) -> Implementation:
    def of_complex(a: Array) -> Jitted:
        result = np.empty(a.shape, a.dtype)
        for i in range(a.shape[0]):
            for j in range(a.shape[1]):
                result[i, j] = a[i, j].conjugate()
        return result

    return of_complex if isinstance(a.dtype, types.Complex) else lambda a: a


@jit
def hermitian(a: Array) -> Jitted:
    """The conjugate transpose, which may be a view."""
    return conjugate(a).T


@jit
def oriented(a: Array, is_turned: bool) -> Jitted:
    """A row-major copy of `a`, or of its conjugate transpose."""
    m, n = a.shape
    result = np.empty((n, m) if is_turned else (m, n), a.dtype)
    for i in range(result.shape[0]):
        for j in range(result.shape[1]):
            result[i, j] = a[j, i].conjugate() if is_turned else a[i, j]
    return result


@jit
def add(target: Array, factor: float, source: Array) -> Jitted:
    """Adds `factor * source` to the top left of `target`, and returns that."""
    for i in range(source.shape[0]):
        for j in range(source.shape[1]):
            target[i, j] += factor * source[i, j]
    return target


@jit
def scale(a: Array, factor: float) -> Jitted:
    """`factor * a`, in place."""
    for i in range(a.shape[0]):
        for j in range(a.shape[1]):
            a[i, j] *= factor
    return a


@jit
def keep_lower(a: Array, diagonal_factor: float) -> Jitted:
    """The lower triangle, with its diagonal scaled, in place."""
    for i in range(a.shape[0]):
        a[i, i] *= diagonal_factor
        for j in range(i + 1, a.shape[1]):
            a[i, j] = 0
    return a


@jit
def unfold(a: Array) -> Jitted:
    """The Hermitian matrix that LAPACK takes the lower triangle of `a` for."""
    result = np.empty(a.shape, a.dtype)
    for i in range(a.shape[0]):
        for j in range(i):
            result[i, j] = a[i, j]
            result[j, i] = a[i, j].conjugate()
        result[i, i] = a[i, i].real
    return result


@jit
def fold(a: Array) -> Jitted:
    """The adjoint of `unfold`, in place."""
    for i in range(a.shape[0]):
        for j in range(i):
            a[i, j] += a[j, i].conjugate()
            a[j, i] = 0
        a[i, i] = a[i, i].real
    return a


@jit
def used_columns(a: Array) -> Jitted:
    used = np.zeros(a.shape[1], np.bool_)
    for i in range(a.shape[0]):
        for j in range(a.shape[1]):
            used[j] |= a[i, j] != 0
    return used


@jit
def is_used(a: Array) -> bool:
    used = False
    for i in range(a.shape[0]):
        for j in range(a.shape[1]):
            used |= a[i, j] != 0
    return used


@jit
def rounding(like: Array) -> Jitted:
    """The relative error that rounding leaves in a factorisation of the size of `like`."""
    return 8 * math.sqrt(len(like)) * np.finfo(like.real.dtype).eps


@jit
def missing_slope(is_needed: bool) -> float:
    return math.nan if is_needed else 0.0


@jit
def reciprocal(gap: float, noise: float, is_needed: bool) -> Jitted:
    """`1 / gap`, unless rounding alone may explain the gap: that number would mean nothing."""
    return 1 / gap if abs(gap) > noise else missing_slope(is_needed)


@jit
def scaled_columns(a: Array, factors: Array) -> Jitted:
    """The first columns of `a`, each times its factor."""
    result = np.empty((len(a), len(factors)), a.dtype)
    for i in range(len(a)):
        for j in range(len(factors)):
            result[i, j] = a[i, j] * factors[j]
    return result


@jit
def diagonal_of_product(a: Array, b: Array) -> Jitted:
    """The diagonal of `hermitian(a) @ b`."""
    result = np.zeros(b.shape[1], b.dtype)
    for i in range(b.shape[0]):
        for j in range(b.shape[1]):
            result[j] += a[i, j].conjugate() * b[i, j]
    return result


@jit
def columns(a: Array, start: int, stop: int) -> Jitted:
    """A row-major copy of `a[:, start:stop]`."""
    result, first = np.empty((len(a), stop - start), a.dtype), max(start, 0)  # so no index wraps
    for i in range(len(a)):
        for j in range(stop - start):
            result[i, j] = a[i, first + j]
    return result
