"""LU of a tridiagonal matrix, with partial pivoting.

LAPACK's substitutions wait for a division in each row, and take three times as long. Here `lu[i]`
is the multiplier of step `i`, the pivot's reciprocal, and the rest of its row over the pivot.
"""

import numpy as np

from revertase.memory import Array
from revertase.runtime.intrinsics import jitable


@jitable
def factorise(diagonals: Array, swaps: Array) -> Array:
    """`diagonals` are as in `bands`. A singular matrix gives factors that are not finite."""
    n = diagonals.shape[1]
    lu, row = np.empty((n, 4)), (diagonals[1, 0], diagonals[0, 1], 0.0)
    for i in range(n):
        middle = diagonals[1, i + 1] if i + 1 < n else 0.0
        other = diagonals[2, i], middle, diagonals[0, i + 2] if i + 2 < n else 0.0
        swaps[i] = is_swapped = abs(row[0]) < abs(other[0])
        if is_swapped:
            row, other = other, row
        multiplier, inverse = other[0] / row[0], 1 / row[0]
        lu[i, 0], lu[i, 1] = multiplier, inverse
        lu[i, 2], lu[i, 3] = row[1] * inverse, row[2] * inverse
        row = other[1] - multiplier * row[1], other[2] - multiplier * row[2], 0.0
    return lu


@jitable
def substitute(lu: Array, swaps: Array, b: Array) -> None:
    n, carried, near, far = len(b), b[0], 0.0, 0.0
    for i in range(n):
        following = b[i + 1] if i + 1 < n else 0.0
        top, low = (following, carried) if swaps[i] else (carried, following)
        b[i], carried = top * lu[i, 1], low - lu[i, 0] * top
    for i in range(n - 1, -1, -1):
        near, far = b[i] - lu[i, 3] * far - lu[i, 2] * near, near
        b[i] = near


@jitable
def substitute_transposed(lu: Array, swaps: Array, b: Array) -> None:
    n, carried, near, far = len(b), 0.0, 0.0, 0.0
    for i in range(n):
        found = b[i] - near
        b[i], near, far = found * lu[i, 1], far + lu[i, 2] * found, lu[i, 3] * found
    for i in range(n - 1, -1, -1):
        top = b[i] - lu[i, 0] * carried
        following, carried = (top, carried) if swaps[i] else (carried, top)
        if i + 1 < n:
            b[i + 1] = following
    b[0] = carried
