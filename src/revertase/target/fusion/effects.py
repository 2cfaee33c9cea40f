"""The statements that are sure to write no array, so that an element may be computed after them."""

import math
from collections.abc import Iterable

import numpy as np
from numba import types
from numba.core import ir as numba_ir

from revertase.host.aliases import NumbaType
from revertase.target.fusion.inlining import Frame
from revertase.target.fusion.statements import (
    DTYPES,
    GETITEMS,
    INDICES,
    bound_method,
    expression_of,
    is_number,
)

_INERT = (
    *DTYPES,
    *INDICES,
    types.Array,
    types.BaseTuple,
    types.Module,
    types.Record,
    types.DType,
)
_READERS = frozenset(
    getattr(np, name)
    for name in """
    empty zeros ones full empty_like zeros_like ones_like full_like arange linspace eye array
    asarray ascontiguousarray copy reshape ravel transpose flip concatenate stack hstack vstack sum
    mean prod min max var std cumsum sort argmin argmax any all where roll diff
    """.split()  # noqa: SIM905
) | {len, abs, min, max, range, slice, int, float, complex, bool, np.linalg.norm}
_READING_METHODS = frozenset(
    "sum mean prod min max var std any all copy astype reshape ravel transpose".split()  # noqa: SIM905
)


def may_write(frame: Frame, statement: numba_ir.Stmt) -> bool:
    """For a statement that does not fuse. Whatever is not known may write."""
    if not isinstance(statement, numba_ir.Assign):
        return not isinstance(statement, numba_ir.Del | numba_ir.Return | numba_ir.PopBlock)
    if (node := expression_of(statement.value)) is None:
        return False
    if node.op == "call":
        return not _is_reader(frame, node)
    if node.op in ("build_tuple", "cast", "pair_first", "pair_second"):
        return False
    given = [frame.typeof(each) for each in node.list_vars()]
    if node.op == "getattr" and node.attr in _fields_of(given[0]):
        return False
    if node.op == "inplace_binop":
        return not all(map(is_number, given))
    is_reading = node.op in ("getattr", "binop", "unary", "exhaust_iter", *GETITEMS)
    return not (is_reading and all(isinstance(each, _INERT) for each in given))


def _fields_of(numba_type: NumbaType) -> Iterable[str]:
    if isinstance(numba_type, types.StructRef):
        return list(numba_type.field_dict)
    return list(numba_type.struct) if isinstance(numba_type, types.ClassInstanceType) else ()


def _is_reader(frame: Frame, call: numba_ir.Expr) -> bool:
    """Numba's versions of these take no `out`, and ufuncs and `np.dot` are given none."""
    function = frame.typeof(call.func)
    given = [frame.typeof(each) for each in (*call.args, *(value for _, value in call.kws))]
    if call.vararg or not all(isinstance(each, (*_INERT, types.NumberClass)) for each in given):
        return False
    if method := bound_method(frame, call):
        return method.attr in _READING_METHODS
    if not isinstance(function, types.Function):
        return isinstance(function, types.NumberClass)
    key = function.typing_key
    if isinstance(key, np.ufunc) or key is np.dot:
        return len(given) == getattr(key, "nin", 2)
    return key in _READERS or getattr(key, "__self__", None) is math
