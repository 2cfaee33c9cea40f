"""The statements of Numba's IR that fuse."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from typing import Any

import numpy as np
from numba import types
from numba.core import ir as numba_ir
from numba.core.ir import Var
from numba.core.typing import npydecl

from revertase.host.aliases import NumbaType, Signature, TargetContext
from revertase.target.fusion import elements, operations
from revertase.target.fusion.inlining import Frame
from revertase.target.fusion.lazy import axes_of, index_plan
from revertase.target.fusion.operations import Site, type_of_array

Axes = frozenset[int]  # those along which an array may have more than one element


class Kind(Enum):
    VIEW = auto()
    FORMULA = auto()  # makes a new array, which may be deferred
    REDUCTION = auto()
    WRITE = auto()
    QUERY = auto()  # of a shape


class Use(Enum):
    SAME = auto()  # each element gives the one in the same place, or a term of a reduction
    MOVED = auto()  # in another place
    REPEATED = auto()  # many times
    MEMORY = auto()  # the array must exist


@dataclass(frozen=True)
class Operation:
    kind: Kind
    emit: Callable[[Site], Any]  # gives a `Lazy`, or for a reduction or a query its value
    reads: Sequence[tuple[Var, Use]]
    axes: Axes = frozenset()
    cost: int = 0
    may_raise: bool = False  # in the midst of its elements
    is_rolled: bool = False
    mask: Var | None = None  # the index, if it is boolean
    keeps_mask: bool = False  # whether its operands may be `x[mask]`, all with one mask


DTYPES = (types.Boolean, types.Integer, types.Float, types.Complex)
INDICES = (types.Integer, types.SliceType, types.NoneType, types.EllipsisType)
GETITEMS = ("getitem", "static_getitem")
_UPDATES = npydecl.NumpyRulesInplaceArrayOperator._op_map
_UFUNCS = frozenset(each for each in vars(np).values() if isinstance(each, np.ufunc))
_SHAPED = {np.empty: 0, np.zeros: 0, np.ones: 0, np.full: 0, np.reshape: 1}  # by which argument


def is_number(numba_type: NumbaType) -> bool:
    return isinstance(numba_type, DTYPES) and numba_type != types.float16


def is_array(numba_type: NumbaType) -> bool:
    is_plain = type(numba_type) is types.Array and numba_type.aligned
    return is_plain and numba_type.ndim > 0 and is_number(numba_type.dtype)


def expression_of(node: object) -> Any:
    return node if isinstance(node, numba_ir.Expr) else None


def index_of(node: Any) -> Var | None:
    index: Var | None = node.index if isinstance(node.index, Var) else node.index_var
    return index


def _parts_of(index_type: NumbaType) -> list[NumbaType]:
    return list(index_type) if isinstance(index_type, types.BaseTuple) else [index_type]


def _is_basic(index_type: NumbaType) -> bool:
    return all(isinstance(each, INDICES) for each in _parts_of(index_type))


def _is_mask(array: NumbaType, index: NumbaType) -> bool:
    return is_array(index) and index.dtype == types.boolean and array.ndim == index.ndim == 1


def _axes_after(axes: Axes, rank: int, index_type: NumbaType, constant: object) -> Axes:
    """`constant` is the index itself, if Numba knows it."""
    parts = _parts_of(index_type)
    given = constant if isinstance(constant, tuple) else (constant,) * len(parts)
    varying = [
        axis in axes and (at is None or not _is_single(given[at]))
        for axis, at in index_plan(rank, parts)
        if at is None or not isinstance(parts[at], types.Integer)
    ]
    return frozenset(k for k, varies in zip(axes_of(len(varying)), varying, strict=True) if varies)


def _is_single(index: object) -> bool:
    is_slice = isinstance(index, slice) and index.step is None and isinstance(index.stop, int)
    return is_slice and index.stop - (index.start or 0) == 1 and index.stop != 0  # type: ignore[attr-defined]


def declared_axes(frame: Frame, variable: Var) -> Axes:
    """All of an array's axes, but for those that `np.empty` or `reshape` was given as 1."""
    axes = axes_of(type_of_array(frame.typeof(variable)).ndim)
    call = expression_of(frame.definition(variable))
    shape: Sequence[Var] = ()
    if call and call.op == "call" and not call.vararg:
        function, method = frame.typeof(call.func), bound_method(frame, call)
        if method and method.attr == "reshape":
            shape = call.args
        elif isinstance(function, types.Function) and function.typing_key in _SHAPED:
            shape = call.args[_SHAPED[function.typing_key] :][:1]
    if len(shape) == 1 and (items := expression_of(frame.definition(shape[0]))):
        shape = items.items if items.op == "build_tuple" else ()
    if len(shape) != len(axes):
        return frozenset(axes)
    return frozenset(k for k in axes if frame.typeof(shape[k]) != types.literal(1))


def bound_method(frame: Frame, call: numba_ir.Expr) -> Any:
    """The `getattr` that a call's function comes from, if it is a method of an array."""
    function, found = frame.typeof(call.func), expression_of(frame.definition(call.func))
    is_method = isinstance(function, types.BoundFunction) and type(function.this) is types.Array
    return found if is_method and found and found.op == "getattr" else None


def reducing_method(frame: Frame, value: object) -> Var | None:
    """The array in `array.sum`, for which the bound method may stand."""
    node = expression_of(value)
    is_bound = node and node.op == "getattr" and node.attr in ("sum", "mean")
    return node.value if is_bound and is_array(frame.typeof(node.value)) else None


@dataclass(frozen=True)
class Recogniser:
    context: TargetContext
    frame: Frame
    axes: Callable[[Var], Axes]
    is_temporary: Callable[[Var], bool]  # a new array, which nothing has used yet

    def operation(self, statement: numba_ir.Stmt) -> Operation | None:
        if isinstance(statement, numba_ir.SetItem | numba_ir.StaticSetItem):
            return self._assignment(statement)
        node = expression_of(statement.value) if isinstance(statement, numba_ir.Assign) else None
        if node is None:
            return None
        result = self.frame.typeof(statement.target)
        if node.op == "call":
            return self._call(node, result)
        if node.op == "getattr" and is_array(self.frame.typeof(node.value)):
            return self._attribute(node, result)
        if not is_array(result):
            return None
        if node.op == "arrayexpr":
            return self._expression(node, result)
        if node.op in GETITEMS:
            return self._item(node, result)
        return self._update(node, result) if node.op == "inplace_binop" else None

    def _are_operands(self, variables: Iterable[Var]) -> bool:
        return all(is_array(t) or is_number(t) for t in map(self.frame.typeof, variables))

    def _broadcast(self, variables: Iterable[Var], onto: Axes = frozenset()) -> dict[str, Any]:
        arrays = [each for each in variables if is_array(self.frame.typeof(each))]
        axes = onto.union(*map(self.axes, arrays))
        reads = [(x, Use.SAME if self.axes(x) == axes else Use.REPEATED) for x in arrays]
        return {"reads": reads, "axes": axes}

    def _element_type(self, variable: Var) -> NumbaType:
        numba_type = self.frame.typeof(variable)
        return numba_type.dtype if is_array(numba_type) else numba_type

    def _expression(self, node: numba_ir.Expr, result: NumbaType) -> Operation | None:
        """A `@vectorize` function may do anything, and is left to Numba."""
        if node.ty != result or not self._are_operands(node.list_vars()):
            return None
        stack: list[NumbaType] = []
        cost, may_raise = 0, False
        for item in operations.postfix(node.expr):
            if isinstance(item, Var):
                stack.append(self._element_type(item))
            elif isinstance(item, numba_ir.Const):
                stack.append(elements.constant_type(self.context, item.value))
            else:
                function, last = item[0], operations.last_constant(item[1])
                given = [stack.pop() for _ in item[1]][::-1]
                is_known = function in npydecl.supported_array_operators or function in _UFUNCS
                if not (is_known and all(map(is_number, given))):
                    return None
                stack.append(elements.result_type(self.context, function, given))
                cost += elements.cost_of(function, last)
                may_raise |= elements.may_raise(function, given, last)
        if not is_number(stack[0]):
            return None
        emit = partial(operations.expression, whole=node, may_hoist=not may_raise)
        found = self._broadcast(node.list_vars())
        return Operation(
            Kind.FORMULA, emit, **found, cost=cost, may_raise=may_raise, keeps_mask=True
        )

    def _attribute(self, node: numba_ir.Expr, result: NumbaType) -> Operation | None:
        array, rank = node.value, self.frame.typeof(node.value).ndim
        if node.attr == "T" and is_array(result):
            axes = frozenset(-rank - 1 - axis for axis in self.axes(array))
            emit = partial(operations.transpose, array=array)
            return Operation(Kind.VIEW, emit, [(array, Use.MOVED)], axes)
        if (node.attr, result) in (
            ("shape", types.UniTuple(types.intp, rank)),
            ("size", types.intp),
        ):
            return _query(array, node.attr)
        return None

    def _item(self, node: numba_ir.Expr, result: NumbaType) -> Operation | None:
        array, index, signature = node.value, index_of(node), self.frame.signature(node)
        if index is None or signature is None or not is_array(source := self.frame.typeof(array)):
            return None
        if _is_basic(index_type := signature.args[1]):
            axes = _axes_after(self.axes(array), source.ndim, index_type, node.index)
            emit = partial(operations.view, array=array, index=index, index_type=index_type)
            return Operation(Kind.VIEW, emit, [(array, Use.MOVED)], axes)
        if signature.return_type != result or not is_array(index_type := self.frame.typeof(index)):
            return None
        if _is_mask(source, index_type):
            emit = partial(operations.select, array=array, mask=index)
            reads = [(array, Use.SAME), (index, Use.SAME)]
            return Operation(Kind.FORMULA, emit, reads, frozenset({-1}), mask=index)
        if source.ndim == 1 and isinstance(index_type.dtype, types.Integer):
            emit = partial(operations.gather, array=array, index=index)
            reads = [(array, Use.MEMORY), (index, Use.SAME)]
            return Operation(Kind.FORMULA, emit, reads, self.axes(index), 2 * elements.DIVISION)
        return None

    def _update(self, node: numba_ir.Expr, result: NumbaType) -> Operation | None:
        array, given, function = node.lhs, node.rhs, node.fn
        is_plain = self.frame.typeof(array) == result and self._are_operands([given])
        if not is_plain or function not in _UPDATES or not result.mutable:
            return None
        if getattr(self.frame.typeof(given), "ndim", 0) > result.ndim:
            return None
        reads, axes = self._broadcast([given], self.axes(array))["reads"], self.axes(array)
        may_raise = elements.may_raise(function, [result.dtype, self._element_type(given)])
        operands = {"function": function, "array": array, "given": given}
        if may_raise or not self.is_temporary(array):
            write = partial(operations.update, **operands)
            return Operation(Kind.WRITE, write, [(array, Use.MEMORY), *reads])
        reads = [(each, Use.MOVED if use is Use.SAME else use) for each, use in reads]
        emit, cost = partial(operations.update_of_temporary, **operands), elements.cost_of(function)
        return Operation(
            Kind.FORMULA, emit, [(array, Use.SAME), *reads], axes, cost, keeps_mask=True
        )

    def _assignment(self, node: Any) -> Operation | None:
        array, index, given = node.target, index_of(node), node.value
        target, signature = self.frame.typeof(array), self.frame.signature(node)
        if index is None or not is_array(target) or not self._are_operands([given]):
            return None
        _, index_type, source = signature.args
        if _is_mask(target, self.frame.typeof(index)) and target.dtype != types.boolean:
            emit = partial(
                operations.assign_where, array=array, mask=index, given=given, source_type=source
            )
            reads = [(array, Use.MEMORY), (index, Use.SAME), *self._broadcast([given])["reads"]]
            return Operation(Kind.WRITE, emit, reads, mask=index)
        parts = _parts_of(index_type)
        if not _is_basic(index_type) or target.ndim == sum(
            isinstance(x, types.Integer) for x in parts
        ):
            return None
        axes = _axes_after(self.axes(array), target.ndim, index_type, node.index)
        emit = partial(
            operations.assign, array=array, index=index, given=given, signature=signature
        )
        return Operation(
            Kind.WRITE, emit, [(array, Use.MEMORY), *self._broadcast([given], axes)["reads"]]
        )

    def _call(self, node: numba_ir.Expr, result: NumbaType) -> Operation | None:
        function, arguments = self.frame.typeof(node.func), list(node.args)
        if reducing_method(self.frame, method := bound_method(self.frame, node)):
            key, arguments = getattr(np, method.attr), [node.func, *arguments]
        elif isinstance(function, types.Function):
            key = function.typing_key
        else:
            return None
        signature: Signature = self.frame.signature(node)
        if node.vararg or not arguments or signature is None or signature.return_type != result:
            return None
        array = arguments[0]
        if not is_array(source := type_of_array(self.frame.typeof(array))):
            return None
        if key is np.sum and [name for name, _ in node.kws] in ([], ["axis"]):
            return self._sum(array, source, [*arguments[1:], *(x for _, x in node.kws)], result)
        if node.kws or not self._are_operands(arguments[1:]):
            return None
        return self._function(key, arguments, source, result)

    def _function(
        self, key: object, arguments: list[Var], source: NumbaType, result: NumbaType
    ) -> Operation | None:
        array, *others = arguments
        given = [self.frame.typeof(each) for each in others]
        if key is len:
            return _query(array, "len")
        if key is np.mean and not given and isinstance(result, types.Float):
            emit = partial(operations.mean, array=array, dtype=result)
            return Operation(Kind.REDUCTION, emit, [(array, Use.SAME)], keeps_mask=True)
        if not is_array(result):
            return None
        if key is np.where and len(given) == 2 and not isinstance(source.dtype, types.Complex):
            emit = partial(operations.where, arguments=arguments, dtype=result.dtype)
            return Operation(
                Kind.FORMULA, emit, **self._broadcast(arguments), cost=1, keeps_mask=True
            )
        if key is np.diff and not given and source.layout == "C":
            emit = partial(operations.difference, array=array)
            return Operation(Kind.FORMULA, emit, [(array, Use.MOVED)] * 2, self.axes(array), 1)
        if source.ndim != 1 or len(given) != 1:
            return None
        if key is np.roll and isinstance(given[0], types.Integer) and given[0].signed:
            emit = partial(operations.roll, array=array, shift=others[0])
            return Operation(
                Kind.FORMULA, emit, [(array, Use.MOVED)], self.axes(array), is_rolled=True
            )
        if key is np.outer and getattr(given[0], "ndim", 0) == 1:
            emit = partial(operations.outer, first=array, second=others[0], dtype=result.dtype)
            reads = [(each, Use.REPEATED) for each in arguments]
            return Operation(Kind.FORMULA, emit, reads, frozenset({-1, -2}), 1)
        return None

    def _sum(
        self, array: Var, source: NumbaType, others: list[Var], result: NumbaType
    ) -> Operation | None:
        axis = self.frame.typeof(others[0]) if others else types.literal(-1)
        if len(others) > 1 or not isinstance(axis, types.IntegerLiteral):
            return None
        if not -source.ndim <= axis.literal_value < source.ndim:
            return None
        if is_number(result):
            emit = partial(operations.total, array=array, dtype=result)
            return Operation(Kind.REDUCTION, emit, [(array, Use.SAME)], keeps_mask=True)
        along = axis.literal_value % source.ndim - source.ndim
        if along != (-source.ndim if source.layout == "F" else -1):
            emit = partial(operations.outer_sum, array=array, axis=along, result=result)
            return Operation(Kind.REDUCTION, emit, [(array, Use.SAME)])
        axes = frozenset(k + (k < along) for k in self.axes(array) if k != along)
        emit = partial(operations.inner_sum, array=array, axis=along, dtype=result.dtype)
        return Operation(Kind.FORMULA, emit, [(array, Use.MOVED)], axes, elements.CALL)


def _query(array: Var, attribute: str) -> Operation:
    emit = partial(operations.extents, array=array, attribute=attribute)
    return Operation(Kind.QUERY, emit, [(array, Use.SAME)])
