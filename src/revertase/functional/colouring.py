"""Greedy colourings of a sparse pattern."""

from typing import Any, TypeAlias

import numba
import numpy as np
from numpy.typing import NDArray

from revertase.memory import Array

Pattern: TypeAlias = Any  # a SciPy `csr_array`, of which only the structure counts

_BITS = 63  # of a signed word


def colour_rows(pattern: Pattern) -> NDArray[np.intp]:
    """A colour for each row of a CSR array: the first that no earlier row in its columns has.

    Each pass over the entries hands out a word's worth of colours, so a dense column costs no
    quadratic search among its rows.
    """
    starts, columns = (array.astype(np.intp) for array in (pattern.indptr, pattern.indices))
    colours = np.zeros(pattern.shape[0], np.intp)
    pending, first = np.arange(len(colours)), 0
    while len(pending):
        taken = np.zeros(pattern.shape[1], np.int64)
        pending = pending[: _colour_some(starts, columns, pending, taken, colours, first)]
        first += _BITS
    return colours


def colour_symmetric(pattern: Pattern) -> NDArray[np.intp]:
    """Powell and Toint's: columns of one colour share no row, but for rows of lower colours.

    An entry in such a row is known by symmetry. The longest go first, so a hub costs one colour.
    """
    starts, columns = (array.astype(np.intp) for array in (pattern.indptr, pattern.indices))
    colours = np.full(pattern.shape[0], pattern.shape[0], np.intp)
    lengths = np.diff(starts)
    is_hub = lengths > 2 * lengths.sum() / max(len(lengths), 1)
    # The others keep their order, in which a mesh needs the fewest colours.
    pending = np.argsort(-lengths * is_hub, kind="stable")
    _colour_in_turn(starts, columns, pending, np.full(len(colours), -1, np.intp), colours)
    return colours


@numba.njit
def _colour_in_turn(
    starts: Array, rows: Array, pending: Array, taken: Array, colours: Array
) -> None:
    colour, count = 0, len(pending)
    while count:
        left = 0
        for i in range(count):
            column = pending[i]
            is_free = taken[column] != colour
            for entry in range(starts[column], starts[column + 1]):
                if taken[rows[entry]] == colour and colours[rows[entry]] >= colour:
                    is_free = False
                    break
            if is_free:
                colours[column] = taken[column] = colour
                for entry in range(starts[column], starts[column + 1]):
                    taken[rows[entry]] = colour
            else:
                pending[left] = column
                left += 1
        colour, count = colour + 1, left


@numba.njit
def _colour_some(
    starts: Array, columns: Array, pending: Array, taken: Array, colours: Array, first: int
) -> int:
    """Moves the rows for which no colour is left to the front of `pending`, and counts them."""
    left = 0
    for row in pending:
        used = 0
        for entry in range(starts[row], starts[row + 1]):
            used |= taken[columns[entry]]
        bit = 0
        while bit < _BITS and used >> bit & 1:
            bit += 1
        if bit == _BITS:
            pending[left] = row
            left += 1
            continue
        colours[row] = first + bit
        for entry in range(starts[row], starts[row + 1]):
            taken[columns[entry]] |= 1 << bit
    return left
