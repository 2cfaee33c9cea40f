"""Products of a sparse matrix with arrays and numbers, as loops that are differentiated as any."""

import operator

import numpy as np
from numba import types
from numba.extending import overload

from revertase.derivatives.sparse.matrices import check_arrays
from revertase.host.aliases import Jitted, NumbaType
from revertase.host.sparse_matrices import FORMATS, format_of
from revertase.host.structure import numpy_dtype
from revertase.runtime.intrinsics import Implementation, jitable

_MISMATCH = "matmul: dimension mismatch between a sparse matrix and an array"


def is_dense(numba_type: NumbaType) -> bool:
    """Whether it is a vector or a matrix of numbers."""
    is_array = isinstance(numba_type, types.Array) and numba_type.ndim in (1, 2)
    return is_array and isinstance(numba_type.dtype, types.Number | types.Boolean)


@jitable
def _rows_by_vector(a: Jitted, x: Jitted, y: Jitted) -> None:
    data, indices, indptr, _ = a
    for i in range(len(y)):
        total = y[i]
        for k in range(np.uintp(indptr[i]), np.uintp(indptr[i + 1])):
            total += data[k] * x[np.uintp(indices[k])]
        y[i] = total


@jitable
def _columns_by_vector(a: Jitted, x: Jitted, y: Jitted) -> None:
    data, indices, indptr, _ = a
    for j in range(len(x)):
        factor = x[j]
        for k in range(np.uintp(indptr[j]), np.uintp(indptr[j + 1])):
            y[np.uintp(indices[k])] += data[k] * factor


@jitable
def _rows_by_matrix(a: Jitted, x: Jitted, y: Jitted) -> None:
    data, indices, indptr, _ = a
    for i in range(len(y)):
        for k in range(np.uintp(indptr[i]), np.uintp(indptr[i + 1])):
            factor, j = data[k], np.uintp(indices[k])
            for column in range(y.shape[1]):
                y[i, column] += factor * x[j, column]


@jitable
def _columns_by_matrix(a: Jitted, x: Jitted, y: Jitted) -> None:
    data, indices, indptr, _ = a
    for j in range(len(x)):
        for k in range(np.uintp(indptr[j]), np.uintp(indptr[j + 1])):
            factor, i = data[k], np.uintp(indices[k])
            for column in range(y.shape[1]):
                y[i, column] += factor * x[j, column]


_LOOPS = {
    ("csr", 1): _rows_by_vector,
    ("csc", 1): _columns_by_vector,
    ("csr", 2): _rows_by_matrix,
    ("csc", 2): _columns_by_matrix,
}


@overload(operator.matmul, strict=False)
def _matmul(a: NumbaType, b: NumbaType) -> Implementation:
    if is_dense(a) and format_of(b):
        return (lambda a, b: b.T @ a) if a.ndim == 1 else lambda a, b: (b.T @ a.T).T
    if not (format_of(a) and is_dense(b)):
        return None
    dtype = np.result_type(numpy_dtype(a[0].dtype), numpy_dtype(b.dtype)).type
    add_product, major = _LOOPS[format_of(a), b.ndim], int(format_of(a) == "csc")

    def product(a: Jitted, b: Jitted) -> Jitted:
        if a.shape[1] != b.shape[0]:
            raise ValueError(_MISMATCH)
        check_arrays(len(a.data), a.indices, a.indptr, a.shape[major], a.shape[1 - major])
        result = np.zeros((a.shape[0],) + b.shape[1:], dtype)  # noqa: RUF005
        add_product(a, b, result)
        return result

    return product


@overload(operator.mul, strict=False)
def _multiply(a: NumbaType, b: NumbaType) -> Implementation:
    if isinstance(a, types.Number) and format_of(b):
        return lambda a, b: b * a
    if not (format_of(a) and isinstance(b, types.Number)):
        return None
    kind: Jitted = FORMATS[format_of(a)]
    return lambda a, b: kind(a.data * b, a.indices, a.indptr, a.shape)


@overload(operator.truediv, strict=False)
def _divide(a: NumbaType, b: NumbaType) -> Implementation:
    if not (format_of(a) and isinstance(b, types.Number)):
        return None
    kind: Jitted = FORMATS[format_of(a)]
    return lambda a, b: kind(a.data / b, a.indices, a.indptr, a.shape)


@overload(operator.neg, strict=False)
def _negate(a: NumbaType) -> Implementation:
    if not format_of(a):
        return None
    kind: Jitted = FORMATS[format_of(a)]
    return lambda a: kind(-a.data, a.indices, a.indptr, a.shape)
