"""SciPy's SuperLU factorises, and compiled code substitutes with a copy of its factors.

SuperLU's own object leaks unless the thread that made it frees it, and hides its size from the
tape's limit. So it lasts for one call, and the factors of `M` are two plain arrays:

    pattern   `indptr` of L and of U, the rows' and the columns' permutations, `indices` of L and U
    values    the diagonal of U, then `data` of L and of U; as bytes, which have no derivative
"""

from typing import Any

import numpy as np
import scipy.sparse
import scipy.sparse.csgraph
import scipy.sparse.linalg
from numba import types
from numba.core import cgutils

from revertase.host.aliases import IRValue, Jitted, NumbaType, Signature
from revertase.host.structure import numpy_dtype
from revertase.memory import Array
from revertase.runtime.intrinsics import Call, emitted, jitable

ORDERINGS = "COLAMD", "MMD_AT_PLUS_A", "MMD_ATA", "NATURAL"

_DONE, SINGULAR, NOT_FINITE = range(3)
_NOISE = 8  # times the rounding that a pivot gathers, at random, from all the others
_EMPTY = np.zeros(2, np.int32), np.zeros(0, np.uint8)  # the factors of a matrix with no rows
_ANSWER = types.Tuple(
    [types.intp, *(types.Array(each, 1, "C", readonly=True) for each in (types.int32, types.uint8))]
)


def _factorise(
    data: Array, indices: Array, indptr: Array, dtype: np.dtype[Any], ordering: int
) -> tuple[int, Array, Array]:
    """The outcome and the factors, for a square CSC matrix whose arrays have been checked."""
    n, count = len(indptr) - 1, indptr[-1]
    if not np.isfinite(data[:count]).all():
        return NOT_FINITE, *_EMPTY
    if n == 0:
        return _DONE, *_EMPTY
    arrays = data[:count].astype(dtype), indices[:count].copy(), indptr.copy()
    matrix = scipy.sparse.csc_array(arrays, shape=(n, n))
    matrix.sum_duplicates()
    # SuperLU is spared a pattern in which no permutation fills the diagonal.
    if not matrix.diagonal().all() and scipy.sparse.csgraph.structural_rank(matrix) < n:
        return SINGULAR, *_EMPTY
    try:
        lu = scipy.sparse.linalg.splu(matrix, ORDERINGS[ordering])  # type: ignore[call-overload]
    except RuntimeError as problem:
        if "singular" not in str(problem):
            raise
        return SINGULAR, *_EMPTY
    lower, upper, orders = lu.L, lu.U, (lu.perm_r.copy(), lu.perm_c.copy())
    del lu
    pivots = upper.diagonal()
    if _has_cancelled(lower, upper, np.abs(pivots)):
        return SINGULAR, *_EMPTY
    pattern = lower.indptr, upper.indptr, *orders, lower.indices, upper.indices
    values = np.concatenate([pivots, lower.data, upper.data])
    return _DONE, np.concatenate(pattern, dtype=np.int32), values.view(np.uint8)


def _has_cancelled(
    lower: scipy.sparse.csc_array, upper: scipy.sparse.csc_array, pivots: Array
) -> bool:
    """Whether a pivot is only the rounding of the terms that made it, whatever their scale."""
    tolerance = _NOISE * np.sqrt(len(pivots)) * np.finfo(pivots.dtype).eps
    small = np.flatnonzero(pivots <= tolerance * pivots.max())
    if not len(small):
        return False
    terms = abs(lower[small, :]).multiply(abs(upper[:, small]).T)
    return bool((pivots[small] <= tolerance * terms.sum(axis=1).ravel()).any())


def _signature(
    data: NumbaType, indices: NumbaType, indptr: NumbaType, like: NumbaType, ordering: NumbaType
) -> Signature:
    return _ANSWER(data, indices, indptr, like, types.intp)


@emitted(_signature)
def factorise(call: Call) -> IRValue:
    """`_factorise`, in the dtype of the number `like`. It compiles sooner than `objmode` would."""
    context, builder, given = call.context, call.builder, call.signature.args
    api = context.get_python_api(builder)
    state, owned = api.gil_ensure(), []

    def constant(value: object) -> IRValue:
        owned.append(api.unserialize(api.serialize_object(value)))
        return owned[-1]

    arguments = [
        api.nrt_adapt_ndarray_to_python(numba_type, array, constant(numpy_dtype(numba_type.dtype)))
        for numba_type, array in zip(given[:3], call.operands, strict=False)
    ]
    ordering = api.long_from_ssize_t(call.operands[4])
    operands = *arguments, constant(numpy_dtype(given[3])), ordering
    answer = api.call_function_objargs(constant(_factorise), operands)
    for each in (*owned, *arguments, ordering):
        api.decref(each)
    with cgutils.if_unlikely(builder, cgutils.is_null(builder, answer)):
        api.gil_release(state)
        context.call_conv.return_exc(builder)
    factors = api.to_native_value(_ANSWER, answer).value
    api.decref(answer)
    api.gil_release(state)
    return factors


@jitable
def _eliminate(y: Jitted, j: int, value: Jitted, triangle: Jitted) -> None:
    """By a column, whose stored diagonal changes only the element that is then set."""
    data, indices, indptr = triangle
    for k in range(np.uintp(indptr[j]), np.uintp(indptr[j + 1])):
        y[np.uintp(indices[k])] -= data[k] * value
    y[j] = value


@jitable
def _remainder(y: Jitted, j: int, triangle: Jitted) -> Jitted:
    """The same by a row of the transpose."""
    data, indices, indptr = triangle
    value, y[j] = y[j], 0
    for k in range(np.uintp(indptr[j]), np.uintp(indptr[j + 1])):
        value -= data[k] * y[np.uintp(indices[k])]
    return value


@jitable
def substitute(pattern: Jitted, values: Jitted, rows: Jitted, is_transposed: bool) -> Jitted:
    """Solves with `M`, or its transpose, for each row."""
    count, n = rows.shape
    numbers, start = values.view(rows.dtype), 4 * n + 2
    split = np.intp(pattern[n])
    lower = numbers[n:], pattern[start:], pattern[:]
    upper = numbers[n + split :], pattern[start + split :], pattern[n + 1 :]
    first, last = pattern[2 * n + 2 :], pattern[3 * n + 2 :]
    if is_transposed:
        first, last = last, first
    result, y = np.empty((count, n), rows.dtype), np.empty(n, rows.dtype)
    for row in range(count):
        for i in range(n):
            y[first[i]] = rows[row, i]
        if is_transposed:
            for j in range(n):
                y[j] = _remainder(y, j, upper) / numbers[j]
            for j in range(n - 1, -1, -1):
                y[j] = _remainder(y, j, lower)
        else:
            for j in range(n):
                _eliminate(y, j, y[j], lower)
            for j in range(n - 1, -1, -1):
                _eliminate(y, j, y[j] / numbers[j], upper)
        for i in range(n):
            result[row, i] = y[last[i]]
    return result
