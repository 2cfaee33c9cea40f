"""Matrices with few diagonals, read off a few products. Those that are a band can be factorised.

Such a matrix is `(diagonals, offsets)`, where `diagonals[k, j]` is element `[j + offsets[k], j]`. A
band has every offset up to its *reach*, on each side. A small matrix is one band.
"""

import math

import numpy as np
from numba.np.linalg import F_INT_nptype

from revertase.derivatives.linalg import tridiagonal
from revertase.derivatives.linalg.routines import gbtrf, gbtrs
from revertase.derivatives.linalg.ties import black_box, jit
from revertase.host.aliases import Jitted
from revertase.memory import Array
from revertase.runtime.intrinsics import jitable

_NORMAL, _TRANSPOSED = np.frombuffer(b"NT", np.uint8)
_MOST_GROWTH = 0.1  # over the precision. Past that, not one digit of a solution is certain
_SAFE_GROWTH = 1e-6  # of a vector that may have little of the worst direction in it


@jitable
def scattered(n: int) -> Array:
    """A vector with no pattern that a matrix might share."""
    v = np.empty(n)
    for i in range(n):
        bits = np.uint64(i + 1) * np.uint64(0x9E3779B97F4A7C15)
        bits = (bits ^ (bits >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
        size = 0.5 + np.int64(bits >> np.uint64(44)) / 2**20  # exact in float32 too
        v[i] = size if bits & np.uint64(1 << 40) else -size
    return v


@jitable
def comb(n: int, first: int, period: int) -> Array:
    v = np.zeros(n)
    v[first::period] = 1.0
    return v


def _offsets_in(column: Array, j: int) -> Array:
    """Those of the nonzeros in column `j`, and their mirror images, in order."""
    n = len(column)
    is_used = np.zeros(2 * n + 1, np.bool_)
    for i in range(n):
        if column[i] != 0 or i == j:
            is_used[n + i - j] = is_used[n + j - i] = True
    offsets = np.nonzero(is_used)[0]
    for k in range(len(offsets)):
        offsets[k] -= n
    return offsets


def _period_of(offsets: Array) -> int:
    """The least distance at whose multiples columns share no row, and so can share a product."""
    period = len(offsets)
    while True:
        is_taken, count = np.zeros(period, np.bool_), 0
        for offset in offsets:
            count += not is_taken[offset % period]
            is_taken[offset % period] = True
        if count == len(offsets):
            return period
        period += 1


def _store(diagonals: Array, offsets: Array, image: Array, first: int, period: int) -> None:
    """Take the columns of a comb from its image."""
    for k, offset in enumerate(offsets):
        j, stop, entries = first, len(image) - max(offset, 0), diagonals[k]
        while j < stop:  # a range with a step would cost a division
            if j + offset >= 0:
                entries[np.uintp(j)] = image[j + offset]
            j += period


@jitable
def read(product: Jitted, point: Jitted, n: int, offsets: Array) -> Jitted:
    """The matrix, if it has no other diagonals than these."""
    diagonals, period = np.zeros((len(offsets), n)), min(n, period_of(offsets))
    for first in range(period):
        store(diagonals, offsets, product(point, comb(n, first, period)), first, period)
    return diagonals, offsets


@jitable
def _spans(n: int, offset: int) -> tuple[slice, slice]:
    """The rows and the columns of a diagonal."""
    return slice(max(offset, 0), n + min(offset, 0)), slice(max(-offset, 0), n - max(offset, 0))


def _times(matrix: Jitted, v: Array, is_transposed: bool) -> Array:
    (diagonals, offsets), image = matrix, np.zeros(len(v))
    for k, offset in enumerate(offsets):
        rows, columns = _spans(len(v), offset)
        out, given = (image[columns], v[rows]) if is_transposed else (image[rows], v[columns])
        entries = diagonals[k][columns]
        for i in range(len(out)):
            out[i] += entries[i] * given[i]
    return image


def _explains(matrix: Jitted, v: Array, image: Array, eps: float) -> bool:
    """Whether the matrix times `v` is `image`, but for rounding."""
    (diagonals, offsets), rests, sizes, misses = matrix, image.copy(), np.zeros(len(v)), 0
    for k, offset in enumerate(offsets):
        rows, columns = _spans(len(v), offset)
        rest, size, entries, given = rests[rows], sizes[rows], diagonals[k][columns], v[columns]
        for i in range(len(rest)):
            rest[i] -= entries[i] * given[i]
            size[i] += abs(entries[i] * given[i])
    for i in range(len(v)):
        misses += abs(rests[i]) > 64 * eps * sizes[i]
    return misses == 0


@jitable
def _equilibrate(diagonals: Array, offsets: Array) -> Array:
    """Scale the rows and then the columns, so that each has a 1. Gives the divisors."""
    n = diagonals.shape[1]
    scales = np.zeros((2, n))
    for axis in range(2):
        for is_known in (False, True):
            for k, offset in enumerate(offsets):
                spans = _spans(n, offset)
                entries, scale = diagonals[k][spans[1]], scales[axis][spans[axis]]
                if is_known:
                    for i in range(len(scale)):
                        entries[i] /= scale[i]
                else:
                    for i in range(len(scale)):
                        scale[i] = max(scale[i], abs(entries[i]))
    return scales


@jitable
def _substitute(factors: Jitted, b: Array, is_transposed: bool) -> None:
    (lu, pivots, _, reach), n = factors, len(b)
    if reach != 1:
        form, status = _TRANSPOSED if is_transposed else _NORMAL, np.empty(1, F_INT_nptype)
        gbtrs((form, n, reach, reach, 1, lu, lu.shape[1], pivots, b, max(n, 1), status))
    elif is_transposed:
        tridiagonal.substitute_transposed(lu, pivots, b)
    else:
        tridiagonal.substitute(lu, pivots, b)


def _factorise(band: Jitted, eps: float) -> Jitted:
    """The factors, and whether the matrix has an inverse. This overwrites it.

    Its rows and columns are scaled first, so that the units of neither can make it seem singular.
    """
    diagonals, offsets = band
    n, reach, scales = diagonals.shape[1], len(offsets) // 2, _equilibrate(diagonals, offsets)
    pivots, status = np.empty(n, F_INT_nptype), np.zeros(1, F_INT_nptype)
    if reach == 1:
        lu = tridiagonal.factorise(diagonals, pivots)
    else:
        lu = np.zeros((n, 3 * reach + 1))
        for k in range(len(offsets)):
            for j in range(n):
                lu[j, reach + k] = diagonals[k, j]
        gbtrf((n, n, reach, reach, lu, lu.shape[1], pivots, status))
    factors, v = (lu, pivots, scales, reach), scattered(n)
    _substitute(factors, v, False)
    growth = math.sqrt(np.dot(v, v))
    if _SAFE_GROWTH < eps * growth < math.inf:
        _substitute(factors, v, True)  # inverse iteration, for the norm of the inverse
        growth = math.sqrt(np.dot(v, v)) / growth
    return factors, status[0] == 0 and eps * growth <= _MOST_GROWTH


def _solve(factors: Jitted, b: Array, is_transposed: bool) -> Array:
    scales, y, side = factors[2], np.empty(len(b)), int(is_transposed)
    for i in range(len(b)):
        y[i] = b[i] / scales[side, i]
    _substitute(factors, y, is_transposed)
    for i in range(len(b)):
        y[i] /= scales[1 - side, i]
    return y


@jitable
def no_matrix() -> Jitted:
    return np.empty((0, 0)), np.empty(0, np.intp)


@jitable
def no_factors() -> Jitted:
    return np.empty((0, 1)), np.empty(0, F_INT_nptype), np.empty((2, 0)), np.intp(0)


offsets_in = black_box(jit(_offsets_in), "column", "j")
period_of = black_box(jit(_period_of), "offsets")
store = black_box(jit(_store), "diagonals", "offsets", "image", "first", "period", mutates=(0,))
times = black_box(jit(_times), "matrix", "v", "is_transposed")
explains = black_box(jit(_explains), "matrix", "v", "image", "eps")
factorise = black_box(jit(_factorise), "band", "eps", mutates=(0,))
solve = black_box(jit(_solve), "factors", "b", "is_transposed")
