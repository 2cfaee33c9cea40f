"""Band matrices, read off a few products and factorised by LAPACK. A small matrix is one band.

`band[j, 2 * reach + i - j]` is element `[i, j]`, where `reach` counts the diagonals on each side.
"""

import math

import numpy as np
from numba.np.linalg import F_INT_nptype

from revertase.derivatives.linalg.routines import gbtrf, gbtrs
from revertase.derivatives.linalg.ties import black_box, jit
from revertase.host.aliases import Jitted
from revertase.memory import Array
from revertase.runtime.intrinsics import jitable

_NORMAL, _TRANSPOSED = np.frombuffer(b"NT", np.uint8)
_MOST_GROWTH = 0.1  # over the precision. Past that, not one digit of a solution is certain


@jitable
def scattered(n: int, start: int, stop: int) -> Array:
    """A vector that is zero outside a range, and there has no pattern that a matrix might share."""
    v = np.zeros(n)
    for i in range(start, stop):
        bits = np.uint64(i + 1) * np.uint64(0x9E3779B97F4A7C15)
        bits = (bits ^ (bits >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
        size = 0.5 + np.int64(bits >> np.uint64(44)) / 2**20  # exact in float32 too
        v[i] = size if bits & np.uint64(1 << 40) else -size
    return v


@jitable
def reach_at(cut: int, before: Array, after: Array) -> int:
    """The reach at one place, from the images of two vectors that end and start there."""
    reach = 0
    for i in range(len(before)):
        if (before[i] if i >= cut else after[i]) != 0:
            reach = max(reach, i - cut + 1, cut - i)
    return reach


@jitable
def read(product: Jitted, point: Jitted, n: int, reach: int) -> Array:
    """The matrix, if it has this reach. Columns that share no row then share a product."""
    band, period = np.zeros((n, 3 * reach + 1)), min(n, 2 * reach + 1)
    for first in range(period):
        comb = np.zeros(n)
        for j in range(first, n, period):
            comb[j] = 1.0
        image = product(point, comb)
        for j in range(first, n, period):
            for i in range(max(j - reach, 0), min(j + reach + 1, n)):
                band[j, 2 * reach + i - j] = image[i]
    return band


@jitable
def explains(band: Array, v: Array, image: Array, eps: float) -> bool:
    """Whether the band times `v` is `image`, but for rounding."""
    n, reach = len(band), band.shape[1] // 3
    for i in range(n):
        rest, size = image[i], 0.0
        for j in range(max(i - reach, 0), min(i + reach + 1, n)):
            term = band[j, 2 * reach + i - j] * v[j]
            rest, size = rest - term, size + abs(term)
        if abs(rest) > 64 * eps * size:
            return False
    return True


@jitable
def _substitute(lu: Array, pivots: Array, b: Array, is_transposed: bool) -> None:
    (n, height), form = lu.shape, _TRANSPOSED if is_transposed else _NORMAL
    status = np.empty(1, F_INT_nptype)
    gbtrs((form, n, height // 3, height // 3, 1, lu, height, pivots, b, max(n, 1), status))


def _factorise(band: Array, eps: float) -> Jitted:
    """The factors, and whether the matrix has an inverse.

    Its rows and columns are scaled first, so that the units of neither can make it seem singular.
    """
    (n, height), lu = band.shape, band.copy()
    reach, scales = height // 3, np.zeros((2, n))
    for axis in range(2):
        for is_known in (False, True):
            for j in range(n):
                for i in range(max(j - reach, 0), min(j + reach + 1, n)):
                    k, at = j if axis else i, 2 * reach + i - j
                    if is_known:
                        lu[j, at] /= scales[axis, k]
                    else:
                        scales[axis, k] = max(scales[axis, k], abs(lu[j, at]))
    pivots, status = np.empty(n, F_INT_nptype), np.zeros(1, F_INT_nptype)
    gbtrf((n, n, reach, reach, lu, height, pivots, status))
    v = scattered(n, 0, n)
    _substitute(lu, pivots, v, False)
    before = math.sqrt(np.dot(v, v))
    _substitute(lu, pivots, v, True)  # inverse iteration, for the norm of the inverse
    is_regular = status[0] == 0 and eps * math.sqrt(np.dot(v, v)) <= _MOST_GROWTH * before
    return (lu, pivots, scales), is_regular and math.isfinite(before)


def _solve(factors: Jitted, b: Array, is_transposed: bool) -> Array:
    lu, pivots, scales = factors
    y, side = np.empty(len(b)), int(is_transposed)
    for i in range(len(b)):
        y[i] = b[i] / scales[side, i]
    _substitute(lu, pivots, y, is_transposed)
    for i in range(len(b)):
        y[i] /= scales[1 - side, i]
    return y


@jitable
def no_factors() -> Jitted:
    return np.empty((0, 1)), np.empty(0, F_INT_nptype), np.empty((2, 0))


factorise = black_box(jit(_factorise), "band", "eps")
solve = black_box(jit(_solve), "factors", "b", "is_transposed")
