"""Sparse solves, whose derivatives of every order share one LU factorisation.

`M` is the CSC matrix over a matrix's own arrays, which for CSR is its transpose.
"""

import inspect
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse.linalg
from numba import njit, types
from numba.core import errors
from numba.extending import overload

from revertase.derivatives.linalg.ties import BLAS_TYPES, jit
from revertase.derivatives.rules.rule import Rule
from revertase.derivatives.rules.stubs import install
from revertase.derivatives.sparse.matrices import check_arrays, with_method
from revertase.derivatives.sparse.products import is_dense
from revertase.derivatives.sparse.superlu import (
    NOT_FINITE,
    ORDERINGS,
    SINGULAR,
    factorise,
    substitute,
)
from revertase.host.aliases import Dispatcher, IRValue, Jitted, NumbaType, UserValue
from revertase.host.sparse_matrices import as_tuple, format_of, is_sparse
from revertase.host.structure import numpy_dtype
from revertase.memory import Array
from revertase.runtime.intrinsics import Call, Implementation, emitted, jitable

_NOT_SQUARE = "a sparse solve needs a square matrix"
_MISMATCH = "the right-hand side of a sparse solve must have a row for each of the matrix's"
_SINGULAR = (
    "the sparse matrix is singular, to the precision of its dtype. Add the conditions that fix its "
    "null space, or a multiple of the identity. [sparse-singular]"
)
_NOT_FINITE = (
    "the sparse matrix has an entry that is infinite or NaN. Mend what computes it. "
    "[sparse-singular]"
)
_ONE_COLUMN = (
    "SciPy's spsolve turns a single column into a vector, which compiled code cannot. Pass a "
    "vector, or use revertase.sparse.spsolve. [sparse-operation]"
)


class Factors(NamedTuple):
    """The LU factors of a sparse matrix, with a copy of it. Its fields are private."""

    data: Array
    arrays: tuple[Array, Array, Array, Array]  # `indices`, `indptr`, and those of `superlu`
    is_csr: bool

    def solve(self, rhs: Array, trans: str = "N") -> Any:
        """The `x` of `a @ x = rhs`. With "T" or "H", `a` is transposed, or conjugated too."""
        return _solve_from_python(self, np.asarray(rhs), trans)


@emitted(lambda array: array.copy(readonly=True)(array))
def _read_only(call: Call) -> IRValue:
    call.context.nrt.incref(call.builder, call.signature.args[0], call.operands[0])
    return call.operands[0]


@jitable
def _factors(data: Array, indices: Array, indptr: Array, like: Jitted, ordering: int) -> Jitted:
    return factorise(data, indices, indptr, like, ordering)


@jitable
def _solved(data: Array, arrays: Jitted, rows: Array, is_transposed: bool) -> Jitted:
    """Solves with `M`, or its transpose, for each row. `data` only carries a derivative."""
    return substitute(arrays[2], arrays[3], rows, is_transposed)


@jit
def _solve_jvp(primals: Jitted, tangents: Jitted) -> Jitted:
    data, arrays, rows, is_transposed = primals
    x, change, rest = _solved(data, arrays, rows, is_transposed), tangents[0], tangents[2]
    indices, indptr = arrays[0], arrays[1]
    for row in range(len(x)):
        for j in range(x.shape[1]):
            for k in range(np.uintp(indptr[j]), np.uintp(indptr[j + 1])):
                i = np.intp(indices[k])
                into, out_of = (j, i) if is_transposed else (i, j)
                rest[row, np.uintp(into)] -= change[k] * x[row, np.uintp(out_of)]
    return x, _solved(data, arrays, rest, is_transposed)


@jit
def _solve_forward(data: Array, arrays: Jitted, rows: Array, is_transposed: bool) -> Jitted:
    x = _solved(data, arrays, rows, is_transposed)
    return x, (data, arrays, _read_only(x), is_transposed)


@jitable
def _conjugated(array: Array) -> Array:
    """In place."""
    for index in np.ndindex(array.shape):
        array[index] = array[index].conjugate()
    return array


@jit
def _solve_backward(saved: Jitted, seed: Jitted) -> Jitted:
    data, arrays, x, is_transposed = saved
    y = _solved(data, arrays, _conjugated(seed), not is_transposed)
    indices, indptr, data_bar = arrays[0], arrays[1], np.zeros(len(data), data.dtype)
    for row in range(len(x)):
        for j in range(x.shape[1]):
            for k in range(np.uintp(indptr[j]), np.uintp(indptr[j + 1])):
                i = np.intp(indices[k])
                into, out_of = (j, i) if is_transposed else (i, j)
                data_bar[k] -= (y[row, np.uintp(into)] * x[row, np.uintp(out_of)]).conjugate()
    return data_bar, None, _conjugated(y), None


def _define(function: Jitted, title: str, **fields: Dispatcher) -> None:
    signature = inspect.signature(function)
    install(
        Rule(function, title, tuple(signature.parameters), (), is_fresh=True, **fields), signature
    )


_define(_factors, "splu", is_pure=True)
_define(_solved, "spsolve", jvp=_solve_jvp, vjp=(_solve_forward, _solve_backward), lasting=(0, 1))


def _ordering(permc_spec: str | None) -> int:
    raise NotImplementedError  # only compiled code calls it


@overload(_ordering, strict=False)
def _choose_ordering(permc_spec: NumbaType) -> Implementation:
    def search(permc_spec: str) -> int:
        for index, name in enumerate(ORDERINGS):
            if name == permc_spec:
                return index
        raise ValueError("permc_spec must be COLAMD, MMD_AT_PLUS_A, MMD_ATA or NATURAL")

    is_none = permc_spec is None or isinstance(permc_spec, types.NoneType | types.Omitted)
    return (lambda permc_spec: 0) if is_none else search


def _inexact(*elements: NumbaType) -> Any:
    """The scalar type in which to solve."""
    return np.result_type(np.float32, *map(numpy_dtype, elements)).type


def _factoriser(a: NumbaType, dtype: Jitted) -> Jitted:
    is_csr = format_of(a) == "csr"

    @jitable
    def factors(a: Jitted, permc_spec: Jitted) -> Factors:
        n = a.shape[0]
        if a.shape[1] != n:
            raise ValueError(_NOT_SQUARE)
        check_arrays(len(a.data), a.indices, a.indptr, n, n)
        given = _read_only(a.data), _read_only(a.indices), _read_only(a.indptr)
        ordering = _ordering(permc_spec)
        outcome, pattern, values = _factors(given[0], given[1], given[2], dtype(0), ordering)
        if outcome == SINGULAR:
            raise np.linalg.LinAlgError(_SINGULAR)
        if outcome == NOT_FINITE:
            raise np.linalg.LinAlgError(_NOT_FINITE)
        indices, indptr = a.indices.astype(np.int32), a.indptr.astype(np.int32)
        arrays = _read_only(indices), _read_only(indptr), pattern, values
        return Factors(_read_only(a.data.astype(dtype)), arrays, is_csr)

    return factors


def _solver(b: NumbaType) -> Jitted:
    @jitable
    def of_vector(lu: Factors, b: Jitted, is_transposed: bool) -> Jitted:
        if len(b) != len(lu.arrays[1]) - 1:
            raise ValueError(_MISMATCH)
        rows = np.empty((1, len(b)), lu.data.dtype)
        for i in range(len(b)):
            rows[0, i] = b[i]
        return _solved(lu.data, lu.arrays, rows, is_transposed != lu.is_csr)[0]

    @jitable
    def of_matrix(lu: Factors, b: Jitted, is_transposed: bool) -> Jitted:
        if len(b) != len(lu.arrays[1]) - 1:
            raise ValueError(_MISMATCH)
        rows = np.empty((b.shape[1], len(b)), lu.data.dtype)
        for i in range(len(b)):
            for j in range(len(rows)):
                rows[j, i] = b[i, j]
        return _solved(lu.data, lu.arrays, rows, is_transposed != lu.is_csr).T

    return of_vector if b.ndim == 1 else of_matrix


def _method(self: NumbaType, rhs: NumbaType, trans: object = "N") -> Implementation:
    if not is_dense(rhs):
        return None
    if isinstance(rhs.dtype, types.Complex) and self[0].dtype not in BLAS_TYPES[2:]:
        raise errors.TypingError(
            "the factors are real, and the right-hand side is complex. Factorise a complex "
            "matrix, or solve for each part. [sparse-operation]"
        )
    solve = _solver(rhs)

    def general(self: Factors, rhs: Jitted, trans: str = "N") -> Jitted:
        if trans != "N" and trans != "T" and trans != "H":
            raise ValueError("trans must be N, T or H")
        if trans != "H":
            return solve(self, rhs, trans == "T")
        return _conjugated(solve(self, _conjugated(rhs.copy()), True))

    is_plain = trans == "N" or isinstance(trans, types.Omitted)
    return (lambda self, rhs, trans="N": solve(self, rhs, False)) if is_plain else general


def splu(a: UserValue, permc_spec: str | None = None) -> Factors:
    """The LU factors of a square CSR or CSC matrix, whose `solve` is differentiable in it.

    `permc_spec` is SuperLU's ordering. "MMD_AT_PLUS_A" suits a symmetric pattern. Raises
    `LinAlgError` if `a` is singular.
    """
    factors: Factors = _splu_from_python(as_tuple(a, "a") if is_sparse(a) else a, permc_spec)
    return factors


def spsolve(a: UserValue, b: Array, permc_spec: str | None = None) -> Any:
    """The `x` of `a @ x = b`, for a square CSR or CSC matrix and a dense vector or matrix.

    It has the shape of `b`. See `splu`, which serves many solves with one factorisation.
    """
    return _spsolve_from_python(as_tuple(a, "a") if is_sparse(a) else a, np.asarray(b), permc_spec)


@overload(splu, strict=False)
def _splu(a: NumbaType, permc_spec: NumbaType = None) -> Implementation:
    if not format_of(a):
        return None
    factors = _factoriser(a, _inexact(a[0].dtype))
    return lambda a, permc_spec=None: factors(a, permc_spec)


@overload(spsolve, strict=False)
def _spsolve(a: NumbaType, b: NumbaType, permc_spec: NumbaType = None) -> Implementation:
    if not (format_of(a) and is_dense(b)):
        return None
    factors, solve = _factoriser(a, _inexact(a[0].dtype, b.dtype)), _solver(b)

    def implementation(a: Jitted, b: Jitted, permc_spec: Jitted = None) -> Jitted:
        if len(b) != a.shape[0]:
            raise ValueError(_MISMATCH)
        return solve(factors(a, permc_spec), b, False)

    return implementation


@overload(scipy.sparse.linalg.splu, strict=False)
def _scipys_splu(A: NumbaType, permc_spec: NumbaType = None) -> Implementation:
    return (lambda A, permc_spec=None: splu(A, permc_spec)) if format_of(A) else None


@overload(scipy.sparse.linalg.spsolve, strict=False)
def _scipys_spsolve(A: NumbaType, b: NumbaType, permc_spec: NumbaType = None) -> Implementation:
    def implementation(A: Jitted, b: Jitted, permc_spec: Jitted = None) -> Jitted:
        if b.ndim == 2 and b.shape[-1] == 1:
            raise ValueError(_ONE_COLUMN)
        return spsolve(A, b, permc_spec)

    return implementation if format_of(A) and is_dense(b) else None


with_method(Factors, "solve", _method)

_splu_from_python = njit(lambda a, permc_spec: splu(a, permc_spec), nogil=True)
_spsolve_from_python = njit(lambda a, b, permc_spec: spsolve(a, b, permc_spec), nogil=True)
_solve_from_python = njit(lambda lu, rhs, trans: lu.solve(rhs, trans), nogil=True)
