"""SciPy's CSR and CSC matrices as compiled code has them: named tuples over the same arrays."""

import copy
import functools
import sys
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.core.typing.typeof import typeof_impl

from revertase.errors import ActivityError
from revertase.host.aliases import NumbaType, UserValue
from revertase.host.kernels import package_of
from revertase.host.loading import extending
from revertase.memory import Array

_ELEMENTS = frozenset(np.dtype(each) for each in "?bhilqBHILQfdFD")
_INDICES = np.dtype(np.int32), np.dtype(np.int64)


class _Arrays(NamedTuple):
    data: Array
    indices: Array
    indptr: Array
    shape: tuple[int, int]


class Compressed(_Arrays):
    """What Python gets where a kernel returns a sparse matrix. It can be passed to another."""

    __slots__ = ()
    format = ""

    def to_scipy(self) -> Any:
        """A `csr_array` or a `csc_array`."""
        kind = getattr(import_module("scipy.sparse"), f"{self.format}_array")
        return kind((self.data, self.indices, self.indptr), shape=self.shape)


class CSR(Compressed):
    __slots__ = ()
    format = "csr"


class CSC(Compressed):
    __slots__ = ()
    format = "csc"


FORMATS: dict[str, type[Compressed]] = {"csr": CSR, "csc": CSC}


class SciPyType(types.NamedTuple):
    """The type of a SciPy matrix that is passed straight to an `@njit` function."""

    def __init__(self, items: tuple[NumbaType, ...], kind: type[Compressed]) -> None:
        super().__init__(items, kind)
        self.name = f"SciPy{kind.__name__}({', '.join(map(str, items))})"


def format_of(numba_type: NumbaType) -> str:
    """Empty unless it is a sparse matrix."""
    kind = numba_type.instance_class if isinstance(numba_type, types.BaseNamedTuple) else None
    return str(kind.format) if kind in (CSR, CSC) else ""


def is_sparse(value: object) -> bool:
    """Whether it is SciPy's, in any format, and no user's extension of Numba has a type for it."""
    base = sys.modules.get("scipy.sparse._base")
    if base is None or not isinstance(value, getattr(base, "_spbase", ())):
        return False
    typer = typeof_impl.dispatch(type(value))
    return package_of(typer.__module__) in ("numba", "revertase", "pytensor")


def as_tuple(matrix: UserValue, name: str) -> Compressed:
    """Its arrays are checked, since a kernel's own loops will trust them."""
    if matrix.format not in FORMATS or matrix.ndim != 2:
        fix = f"`{name}.tocsr()`" if matrix.ndim == 2 else f"`{name}.toarray()`"
        raise ActivityError(
            f"`{name}` is a {matrix.ndim}-dimensional {type(matrix).__name__}, and a kernel takes "
            f"only CSR and CSC matrices. Pass {fix}. [sparse-format]"
        )
    if matrix.data.dtype not in _ELEMENTS:
        raise ActivityError(
            f"`{name}` has dtype {matrix.data.dtype}, which Numba cannot compute in. Convert it "
            "with `.astype(float)`. [arg-type]"
        )
    rows, columns = map(int, matrix.shape)
    made = FORMATS[matrix.format](matrix.data, matrix.indices, matrix.indptr, (rows, columns))
    if problem := _problem(made):
        raise ActivityError(
            f"`{name}` is malformed: {problem}. Build it again from valid arrays; its "
            "`check_format()` tests them. [sparse-structure]"
        )
    _load_operations()
    return made


def _problem(matrix: Compressed) -> str | None:
    data, indices, indptr, shape = matrix
    lines, length = shape if isinstance(matrix, CSR) else shape[::-1]
    if {data.ndim, indices.ndim, indptr.ndim} != {1} or len(indptr) != lines + 1:
        return "its arrays do not fit its shape"
    if indices.dtype not in _INDICES or indptr.dtype not in _INDICES:
        return "its indices are neither int32 nor int64"
    if indptr[0] or indptr[-1] > min(len(data), len(indices)) or (indptr[1:] < indptr[:-1]).any():
        return "`indptr` does not rise from 0 to the number of entries"
    used = indices[: indptr[-1]].view(f"u{indices.itemsize}")  # a negative one is then large
    if len(used) and int(used.max()) >= min(length, np.iinfo(indices.dtype).max + 1):
        return "an index is out of range"
    return None


@functools.cache
def _load_operations() -> None:
    with extending():
        import_module("revertase.derivatives.sparse")


def with_data(matrix: UserValue, data: Array) -> Any:
    """One of the same class and pattern. SciPy sorts indices in place, so they are not shared."""
    made = copy.copy(matrix)
    made.data, made.indices, made.indptr = data, matrix.indices.copy(), matrix.indptr.copy()
    return made


def have_one_pattern(first: Compressed, second: Compressed) -> bool:
    if type(first) is not type(second) or first.shape != second.shape:
        return False
    pairs = (first.indptr, second.indptr), (first.indices, second.indices)
    return all(a is b or np.array_equal(a, b) for a, b in pairs)
