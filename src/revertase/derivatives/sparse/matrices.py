"""A sparse matrix in compiled code: how it gets there, its attributes, and what it is not."""

import operator
from collections.abc import Callable

import numpy as np
import scipy.sparse
from numba import types
from numba.core import cgutils, errors, imputils, ir, pythonapi, rewrites
from numba.core.compiler import StateDict, run_frontend
from numba.core.datamodel import models, register_default
from numba.core.ir_utils import get_definition, guard
from numba.core.typing import templates
from numba.core.typing.typeof import Purpose, _TypeofContext, typeof_impl
from numba.extending import overload

from revertase.host import patches
from revertase.host.aliases import (
    Builder,
    IRValue,
    Jitted,
    NumbaType,
    Signature,
    TargetContext,
    TypingContext,
    UserValue,
)
from revertase.host.sparse_matrices import CSC, CSR, FORMATS, SciPyType, as_tuple, format_of
from revertase.runtime.intrinsics import Implementation, jitable
from revertase.target.context import is_users

_CLASSES = {
    getattr(scipy.sparse, f"{name}_{suffix}"): kind
    for name, kind in FORMATS.items()
    for suffix in ("array", "matrix")
}
_OPERATORS = operator.matmul, operator.mul, operator.truediv, operator.is_, operator.is_not
_MALFORMED = (
    "a sparse matrix has an index out of range, or arrays that do not fit its shape. Build it "
    "from valid arrays. [sparse-structure]"
)


@jitable
def check_arrays(count: int, indices: Jitted, indptr: Jitted, lines: int, length: int) -> None:
    """Raises unless they index `count` entries in `lines` rows or columns of this `length`."""
    if lines < 0 or length < 0 or len(indptr) != lines + 1 or indptr[0] != 0:
        raise ValueError(_MALFORMED)
    is_bad = indptr[lines] > min(count, len(indices))
    for i in range(lines):
        is_bad |= indptr[i + 1] < indptr[i]
    for k in range(0 if is_bad else indptr[lines]):
        is_bad |= np.uintp(np.intp(indices[k])) >= np.uintp(length)
    if is_bad:
        raise ValueError(_MALFORMED)


def _type_of(matrix: UserValue, context: _TypeofContext) -> NumbaType:
    """None for a global, which Numba would freeze where no later change could be seen."""
    if context.purpose is not Purpose.argument or matrix.ndim != 2:
        return None
    fields = matrix.data, matrix.indices, matrix.indptr
    items = *(typeof_impl(each, context) for each in fields), types.UniTuple(types.intp, 2)
    return SciPyType(items, FORMATS[matrix.format])


def _from_scipy(matrix: UserValue) -> object:
    return as_tuple(matrix, "matrix")


@pythonapi.unbox(SciPyType)
def _unbox(
    numba_type: SciPyType, matrix: IRValue, c: pythonapi._UnboxContext
) -> pythonapi.NativeValue:
    api, builder = c.pyapi, c.builder
    convert = api.unserialize(api.serialize_object(_from_scipy))
    fields = api.call_function_objargs(convert, [matrix])
    api.decref(convert)
    value = cgutils.alloca_once_value(builder, c.context.get_constant_null(numba_type))
    has_failed = cgutils.alloca_once_value(builder, cgutils.true_bit)
    with builder.if_then(cgutils.is_not_null(builder, fields)):
        native = c.unbox(types.NamedTuple(numba_type.types, numba_type.instance_class), fields)
        builder.store(native.value, value)
        builder.store(native.is_error, has_failed)
        api.decref(fields)
    return pythonapi.NativeValue(builder.load(value), is_error=builder.load(has_failed))


@imputils.lower_cast(SciPyType, types.NamedTuple)
def _cast(
    context: TargetContext, builder: Builder, source: NumbaType, target: NumbaType, value: IRValue
) -> IRValue:
    """Typing offers none, but a derivative is compiled for the plain tuple."""
    assert source.types == target.types
    return value


def _constructor(kind: Jitted) -> Callable[..., Implementation]:
    def choose(arg1: NumbaType, shape: NumbaType) -> Implementation:
        is_triple = isinstance(arg1, types.BaseTuple) and len(arg1) == 3
        if not is_triple or not all(getattr(each, "ndim", 0) == 1 for each in arg1):
            return None
        if not all(isinstance(each.dtype, types.Integer) for each in arg1[1:]):
            return None
        major = int(kind is CSC)

        def build(arg1: Jitted, shape: Jitted) -> Jitted:
            data, indices, indptr = arg1
            rows, columns = shape
            size: Jitted = np.intp(rows), np.intp(columns)
            check_arrays(len(data), indices, indptr, size[major], size[1 - major])
            return kind(data, indices, indptr, size)

        return build

    return choose


_ATTRIBUTES: dict[str, Callable[[str], Callable[[Jitted], Jitted]]] = {
    "T": lambda name: _transposer(CSC if name == "csr" else CSR),
    "nnz": lambda _: lambda a: np.intp(a.indptr[-1]),
    "ndim": lambda _: lambda a: 2,
    "dtype": lambda _: lambda a: a.data.dtype,
}


def _transposer(kind: Jitted) -> Callable[[Jitted], Jitted]:
    return lambda a: kind(a.data, a.indices, a.indptr, (a.shape[1], a.shape[0]))


def _attribute(name: str) -> None:
    """As `overload_attribute`, which would take the field of that name from other named tuples."""

    def get(a: Jitted) -> Jitted:
        """Only compiled code calls it."""

    overload(get, strict=False)(lambda a: _ATTRIBUTES[name](format_of(a)))

    def typed(context: TypingContext, matrix: NumbaType) -> tuple[NumbaType, Signature]:
        function = context.resolve_value_type(get)
        return function, function.get_call_type(context, (matrix,), {})

    @templates.infer_getattr
    class Attribute(templates.AttributeTemplate):
        key = types.BaseNamedTuple

        def generic_resolve(self, owner: NumbaType, attribute: str) -> NumbaType:
            is_ours = attribute == name and format_of(owner)
            return typed(self.context, owner)[1].return_type if is_ours else None

    @imputils.lower_getattr(types.BaseNamedTuple, name)
    def lower(
        context: TargetContext, builder: Builder, owner: NumbaType, value: IRValue
    ) -> IRValue:
        if not format_of(owner):
            return context._getattrs[None].find((owner,))(context, builder, owner, value, name)
        return context.get_function(*typed(context.typing_context, owner))(builder, (value,))


def with_method(kind: type, name: str, choose: Callable[..., Implementation]) -> None:
    """As `overload_method`, for the named tuples of one class."""
    general = templates.make_overload_method_template(types.BaseNamedTuple, name, choose, "never")

    class Method(general):  # type: ignore[misc,valid-type]
        def _resolve(self, owner: NumbaType, attribute: str) -> NumbaType:
            return super()._resolve(owner, attribute) if owner.instance_class is kind else None

    templates.infer_getattr(Method)
    overload(choose, strict=False)(choose)


class _RefuseTupleOperations(rewrites.Rewrite):
    """`a[0]` or `a == b` would compile, and mean something other than in SciPy."""

    def __init__(self, state: StateDict) -> None:
        matrices = {name for name, each in state.typemap.items() if format_of(each)}
        function = state.func_ir.func_id.func
        if not matrices or not is_users(function) or "__numba_parfor" in function.__name__:
            return
        uses = [(e, _as_tuples(e, state.func_ir)) for e in _expressions(state.func_ir)]
        if "len" in function.__code__.co_names:  # Numba has folded that of an argument by now
            body = run_frontend(function)
            for call in (e for e in _expressions(body) if e.op == "call"):
                sources = (guard(get_definition, body, each) for each in _as_tuples(call, body))
                uses.append((call, [each for each in sources if isinstance(each, ir.Arg)]))
        for expression, operands in uses:
            if not matrices.isdisjoint(each.name for each in operands):
                raise errors.TypingError(
                    "a sparse matrix in a kernel cannot be indexed, iterated over, added or "
                    "compared, and has no `len`. Use `@`, or its `data`, `indices`, `indptr` and "
                    "`shape`. [sparse-operation]",
                    expression.loc,
                )


def _expressions(body: ir.FunctionIR) -> list[ir.Expr]:
    return [each for block in body.blocks.values() for each in block.find_exprs()]


def _as_tuples(expression: ir.Expr, body: ir.FunctionIR) -> list[ir.Var]:
    if expression.op == "call":
        callee = getattr(guard(get_definition, body, expression.func), "value", None)
        return list(expression.args) if callee is len or callee is bool else []
    if expression.op in ("getitem", "static_getitem", "getiter", "exhaust_iter"):
        return [expression.value]
    if expression.op in ("binop", "inplace_binop"):
        function = expression.fn if expression.op == "binop" else expression.immutable_fn
        return [] if function in _OPERATORS else [expression.lhs, expression.rhs]
    return []


def _register() -> None:
    register_default(SciPyType)(models.TupleModel)
    for scipys, kind in _CLASSES.items():
        if scipys not in typeof_impl.registry:  # PyTensor has its own types for the older classes
            typeof_impl.register(scipys, _type_of)
        overload(scipys, strict=False)(_constructor(kind))
    for name in _ATTRIBUTES:
        _attribute(name)
    patches.register_rewrite("after-inference", _RefuseTupleOperations)


_register()
