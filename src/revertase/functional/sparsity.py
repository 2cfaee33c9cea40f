"""Sparsity patterns, found by a forward derivative whose tangents are sets of inputs."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any

import numba
import numpy as np
from scipy import sparse

from revertase.errors import ActivityError
from revertase.functional.colouring import Pattern
from revertase.functional.dispatch.dispatcher import derive
from revertase.functional.dispatch.live import applied
from revertase.functional.transform import Operation, Transform
from revertase.host.aliases import Dispatcher, NumbaType, UserValue
from revertase.host.loading import extending
from revertase.host.sparse_matrices import CSR
from revertase.memory import Array
from revertase.pickles import Reduction, reduction
from revertase.runtime.dependences.patterns import BYTES_PER_SET, rows_of
from revertase.runtime.dependences.trace import MOST, Trace, traced
from revertase.runtime.tape import limits


@dataclasses.dataclass(frozen=True)
class Call:
    """Of a function whose Jacobian is wanted. For a Hessian, that is the gradient."""

    transform: Transform
    args: tuple[object, ...]
    kwargs: Mapping[str, object]

    @classmethod
    def to(cls, dense: UserValue, args: tuple[object, ...], kwargs: Mapping[str, object]) -> "Call":
        """`dense` is what `jacobian` or `hessian` has returned."""
        transform, args = applied(dense, args)
        of_gradient = transform.operation is Operation.HESSIAN
        return cls(dataclasses.replace(transform, of_gradient=of_gradient), args, kwargs)

    def run(self, seeds: object, **changes: Any) -> Any:
        return derive(dataclasses.replace(self.transform, **changes))(
            seeds, *self.args, **self.kwargs
        )

    def trace(self, capacity: int = 0, may_run_again: bool = True) -> Trace:
        def run(state: object) -> Any:
            checks = {"check_finite": False, "may_run_again": may_run_again}
            operation = Operation.COLUMN_PRODUCTS
            return self.run(state, operation=operation, width=1, finds_dependences=True, **checks)

        return traced(run, capacity)

    def pattern(self, may_run_again: bool = True) -> tuple[Pattern, Trace]:
        memory = limits.limit(0)
        capacity = min(memory // BYTES_PER_SET, MOST)
        trace = self.trace(capacity, may_run_again)
        rows = rows_of(trace, memory) if trace.inputs + trace.unions <= capacity else None
        if rows is None:
            raise MemoryError(
                f"finding the pattern of `{self.transform.kernel.py_func.__qualname__}` needs more "
                f"than the limit of {limits.spell_bytes(memory)}: it is nearly dense, or the run "
                "is very long.\n  Fix: pass a pattern as `sparsity`, use jvp or hvp, or raise the "
                "limit with set_tape_limit. [pattern-memory]"
            )
        shape = len(trace.outputs), trace.inputs
        found = sparse.csr_array((np.ones(len(rows[0]), bool), *rows), shape=shape)
        found.sort_indices()
        return found, trace._replace(pairs=np.empty(0))


def as_pattern(sparsity: UserValue) -> Any:
    """Every stored entry counts, as a Jacobian at some point may hold an accidental zero."""
    if not sparse.issparse(sparsity):
        sparsity = np.asarray(sparsity)
    if sparsity.ndim != 2 or sparsity.dtype.kind not in "biufc":
        raise ActivityError(
            '`sparsity` must be "auto", or an array with two dimensions. [bad-sparsity]'
        )
    entries = sparse.coo_array(sparsity, copy=True)
    entries.data = np.ones(entries.nnz, bool)
    pattern = entries.tocsr()
    pattern.sum_duplicates()
    return pattern


def symmetric(pattern: Pattern) -> Pattern:
    if pattern.shape[0] != pattern.shape[1]:
        raise ActivityError("the `sparsity` of a Hessian must be square. [bad-sparsity]")
    return as_pattern(pattern + pattern.T)


def check_one_argument(dense: UserValue) -> None:
    if isinstance(dense.transform.argnums, tuple):
        raise ActivityError("a sparse derivative takes one integer as `argnums`. [bad-sparsity]")


def _calling_back(function: Callable[..., Any], dtype: type) -> Dispatcher:
    with extending():
        import_module("revertase.derivatives.sparse")
    data, indices = numba.from_dtype(np.dtype(dtype))[::1], numba.intp[::1]

    def parts(args: tuple[object, ...]) -> tuple[Array, Array, Array, int]:
        found = function(*args)
        structure = found.indices.astype(np.intp), found.indptr.astype(np.intp)
        return found.data.astype(dtype, copy=False), *structure, int(found.shape[1])

    @numba.njit
    def call(*args: object) -> CSR:
        with numba.objmode(values=data, columns=indices, starts=indices, width="intp"):
            values, columns, starts, width = parts(args)
        return CSR(values, columns, starts, (len(starts) - 1, width))

    return call


class SparseFunction:
    """Returns a `csr_array`. Compiled code calls back to it, and gets a matrix of `dtype`."""

    dtype: type = float
    __call__: Callable[..., Any]

    @functools.cached_property
    def _caller(self) -> Dispatcher:
        return _calling_back(self, self.dtype)

    @property
    def _numba_type_(self) -> NumbaType:
        return numba.typeof(self._caller)


class Sparsity(SparseFunction):
    """Called as `f` is, it returns a `csr_array` of booleans."""

    dtype = bool

    def __init__(self, dense: UserValue) -> None:
        check_one_argument(dense)
        self._dense = dense

    def __reduce__(self) -> Reduction:
        return reduction("functional.sparsity", self._dense)

    def __repr__(self) -> str:
        return f"<sparsity of {self._dense.__name__}>"

    def __call__(self, *args: object, **kwargs: object) -> Pattern:
        found, _ = Call.to(self._dense, args, kwargs).pattern(may_run_again=False)
        return symmetric(found) if self._dense.transform.operation is Operation.HESSIAN else found
