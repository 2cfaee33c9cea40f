"""The lowering of each of Numba's parallel loops to one call of a marked body.

Numba finds and fuses the loops, compiles a kernel for each, and combines its reductions, so the
values are those of the user's own function. Only the launch is replaced.
"""

import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core import ir as numba_ir
from numba.core.ir_utils import get_global_func_typ
from numba.extending import intrinsic, overload
from numba.np.ufunc import parallel
from numba.parfors.parfor import Parfor

from revertase.host import patches
from revertase.host.aliases import (
    Builder,
    CompileResult,
    IRFunction,
    IRModule,
    IRValue,
    Jitted,
    Lowerer,
    NumbaType,
    Signature,
    TargetContext,
    TypingContext,
)
from revertase.host.emission import call_external
from revertase.target.inlined_lines import InlinedLine, is_numbas
from revertase.target.raw_library import borrowed_array
from revertase.target.substitutes import substitute_value
from revertase_passes.marks import parallel as marks

_WORD = cgutils.intp_t
_REPEATABLE = ("nounwind", "inaccessiblememonly", "readonly")
_THREAD_COUNT = get_global_func_typ(parallel._iget_num_threads)
_MISMATCH = "incompatible array sizes for np.dot(a, b) ({} * vector)"
_numbers = itertools.count()


def _marker(builder: Builder, name: str, *arguments: IRValue) -> IRValue:
    index = call_external(builder, name, _WORD, *arguments, attributes=_REPEATABLE)
    # The mask shows LLVM that no index is negative.
    return builder.and_(index, _WORD(marks.FAR - 1))


def _thread_number(*, is_users: bool) -> Any:
    def emit(
        context: TargetContext, builder: Builder, signature: Signature, arguments: object
    ) -> IRValue:
        return _marker(builder, marks.THREAD, _WORD(int(is_users)))

    def thread(typing_context: TypingContext) -> Any:
        return types.intp(), emit

    return intrinsic(thread)


substitute_value(parallel._iget_thread_id, _thread_number(is_users=False))
substitute_value(parallel.get_thread_id, _thread_number(is_users=True))


@contextmanager
def marking_parfors(private_context: type) -> Iterator[None]:
    """Meanwhile, a loop that is lowered in a context of that class is marked and not launched."""

    def kernel(
        numbas: Callable[..., object], lowerer: Lowerer, parfor: Parfor, *rest: object
    ) -> object:
        if not isinstance(lowerer.context, private_context):
            return numbas(lowerer, parfor, *rest)
        *leading, _, index_type, races = rest
        with _editing_kernel(lowerer, parfor):
            # Numba would assume that no arrays overlap, where the passes go by what they are told.
            return numbas(lowerer, parfor, *leading, True, index_type, races)

    def launch(numbas: Callable[..., None], lowerer: Lowerer, *rest: Any) -> None:
        is_ours = isinstance(lowerer.context, private_context)
        (_call_body if is_ours else numbas)(lowerer, *rest)

    def statement(numbas: Callable[..., None], lowerer: Lowerer, each: numba_ir.Stmt) -> None:
        if not isinstance(lowerer.context, private_context):
            numbas(lowerer, each)
            return
        lowerer.loc = _users_location(lowerer, each)
        numbas(lowerer, each)
        if _asks_for_threads(lowerer, each):
            _assume_a_thread(lowerer, each.target.name)

    with (
        patches.wrapping(patches.Hook.PARFOR_KERNEL, kernel),
        patches.wrapping(patches.Hook.PARFOR_LAUNCH, launch),
        patches.wrapping(patches.Hook.PARFOR_STATEMENT, statement),
    ):
        yield


def _asks_for_threads(lowerer: Lowerer, statement: numba_ir.Stmt) -> bool:
    call = statement.value if isinstance(statement, numba_ir.Assign) else None
    if not isinstance(call, numba_ir.Expr) or call.op != "call":
        return False
    return bool(lowerer.typeof(call.func.name) == _THREAD_COUNT)


def _assume_a_thread(lowerer: Lowerer, count: str) -> None:
    """Otherwise LLVM copies a reduction's call for the case that there is none."""
    builder, value = lowerer.builder, lowerer.loadvar(count)
    is_none = builder.icmp_signed("<", value, _WORD(1))
    lowerer.storevar(builder.select(is_none, _WORD(1), value), count)


def _users_location(lowerer: Lowerer, statement: numba_ir.Stmt) -> numba_ir.Loc:
    """Numba inlines its own code for such as `np.sum`. That gets the latest line of the user's."""
    if isinstance(statement.loc.line, InlinedLine) and not isinstance(statement, Parfor):
        return statement.loc
    function = lowerer.func_ir.loc
    replaced = _replaced_calls(statement) if isinstance(statement, Parfor) else []
    known = [statement.loc, *replaced, getattr(lowerer, "users_location", function)]
    lowerer.users_location = next(each for each in known if each.filename == function.filename)
    return lowerer.users_location


@contextmanager
def _editing_kernel(lowerer: Lowerer, parfor: Parfor) -> Iterator[None]:
    """Opens its products, and moves to the loop's line whatever is not from the user's files."""
    origin = lowerer.loc = _users_location(lowerer, parfor)

    def edited(numbas: Callable[..., object], *args: Any, **kwargs: object) -> object:
        function = args[2]  # after the two contexts
        if function.func_id.func_name.startswith("__numba_parfor_gufunc"):
            function.loc, blocks = origin, list(function.blocks.values())
            function.func_id.func_qualname = lowerer.fndesc.qualname
            for block in blocks:  # grows meanwhile
                for each in block.body:
                    is_users = each.loc.filename == origin.filename or not is_numbas(each.loc)
                    each.loc = each.loc if is_users else origin
                    _open_product(each)
                    if isinstance(each, Parfor):
                        each.init_block.loc = each.loc
                        blocks += [each.init_block, *each.loop_body.values()]
        return numbas(*args, **kwargs)

    with patches.wrapping(patches.Hook.COMPILE_IR, edited):
        yield


def _open_product(statement: numba_ir.Stmt) -> None:
    """Makes plain loops of `a @ v` in an untyped kernel, as Numba does of `np.dot(a, v)` there.

    BLAS would add to an operand's shadow out of sight, and the loop would be reversed serially.
    """
    value = statement.value if isinstance(statement, numba_ir.Assign) else None
    if isinstance(value, numba_ir.Expr) and value.op == "binop" and value.fn is operator.matmul:
        value.fn = _product


def _product(a: Jitted, b: Jitted) -> Jitted:
    return a @ b


def _product_as_loops(a: NumbaType, b: NumbaType) -> Any:
    is_real = all(isinstance(x, types.Array) and isinstance(x.dtype, types.Float) for x in (a, b))
    if not is_real or a.dtype != b.dtype or b.ndim != 1 or a.ndim not in (1, 2):
        return _product
    mismatch, real = _MISMATCH.format("vector" if a.ndim == 1 else "matrix"), a.dtype

    def of_vectors(a: Jitted, b: Jitted) -> Jitted:
        if len(a) != len(b):
            raise ValueError(mismatch)
        total = real(0)
        for k in range(len(b)):
            total += a[k] * b[k]
        return total

    def of_matrix(a: Jitted, b: Jitted) -> Jitted:
        if a.shape[1] != len(b):
            raise ValueError(mismatch)
        out = np.empty(len(a), a.dtype)
        for row in range(len(a)):
            out[row] = _product(a[row], b)
        return out

    return of_vectors if a.ndim == 1 else of_matrix


overload(_product, jit_options={"fastmath": {"reassoc", "contract"}})(_product_as_loops)


def _replaced_calls(parfor: Parfor) -> list[Any]:
    """Where a function such as `np.sum` was called, if Numba made the loop out of that."""
    details = (each[2] for each in parfor.patterns if len(each) > 2 and each[1] == "internal")
    return [each[1] for each in details if isinstance(each[1], numba_ir.Loc)]


def _call_body(
    lowerer: Lowerer,
    kernel: CompileResult,
    _shape_signature: object,
    _signature: object,
    names: list[str],
    outer_types: list[NumbaType],
    ranges: list[tuple[Any, Any, Any]],
    reduced: list[str],
    _reductions: object,
    partials: dict[str, Any],
    _init_block: object,
    _index_type: object,
    races: set[str],
    tuple_items: dict[str, tuple[str, int]],
) -> None:
    """Takes the place, and so the parameters, of Numba's `call_parallel_gufunc`."""
    context, builder = lowerer.context, lowerer.builder
    lowerer.debuginfo.mark_location(builder, lowerer.loc.line)
    names = [*names[1 : len(names) - len(reduced)], *(partials[each].name for each in reduced)]
    values = [_bound(lowerer, each) for start, stop, _ in ranges for each in (start, stop)]
    racing = races.intersection(names)
    cells = {}
    for name, outer, inner in zip(names, outer_types, kernel.signature.args[1:], strict=True):
        whole, position = tuple_items.get(name, (name, None))
        value = builder.load(lowerer.getvar(whole))
        value = value if position is None else builder.extract_value(value, position)
        if name in racing:
            cells[name] = cgutils.alloca_once(builder, context.get_data_type(inner.dtype))
            context.pack_value(builder, inner.dtype, value, cells[name])
            values.append(borrowed_array(context, builder, inner, cells[name], [1]))
        else:
            values.append(_passed(context, builder, value, outer, inner))

    name = f"{marks.RACING if racing else marks.BODY}.{next(_numbers)}"
    parameters = (*[types.intp] * (2 * len(ranges)), *kernel.signature.args[1:])
    body = _define_body(context, builder.module, name, parameters, kernel, len(ranges))
    status, _ = context.call_conv.call_function(builder, body, types.none, parameters, values)
    with cgutils.if_unlikely(builder, cgutils.is_not_null(builder, status.code)):
        context.call_conv.return_status_propagate(builder, status)
    for name, cell in cells.items():
        numba_type = lowerer.typeof(name).dtype
        builder.store(context.unpack_value(builder, numba_type, cell), lowerer.getvar(name))
    context.active_code_library.add_linking_library(kernel.library)


def _bound(lowerer: Lowerer, bound: object) -> IRValue:
    if not isinstance(bound, numba_ir.Var):
        return _WORD(bound)
    value, numba_type = lowerer.loadvar(bound.name), lowerer.typeof(bound.name)
    return lowerer.context.cast(lowerer.builder, value, numba_type, types.intp)


def _passed(
    context: TargetContext, builder: Builder, value: IRValue, outer: NumbaType, inner: NumbaType
) -> IRValue:
    if not isinstance(outer, types.Array):
        return context.cast(builder, value, outer, inner)
    array = context.make_array(outer)(context, builder, value)
    if not isinstance(inner, types.Array):  # it has no dimensions
        return context.unpack_value(builder, inner, array.data)
    # Borrowed, as in Numba: threads would fight over the count of each view that they take.
    array.meminfo, array.parent = array.meminfo.type(None), array.parent.type(None)
    return array._getvalue()


def _define_body(
    context: TargetContext,
    module: IRModule,
    name: str,
    parameters: Sequence[NumbaType],
    kernel: CompileResult,
    dimensions: int,
) -> IRFunction:
    """Only the first dimension is shared out. A kernel's schedule is its first and last indices."""
    convention = context.call_conv
    body = ir.Function(module, convention.get_function_type(types.none, parameters), name)
    body.linkage = "internal"
    builder = ir.IRBuilder(body.append_basic_block("entry"))
    values = convention.decode_arguments(builder, parameters, body)
    schedule = cgutils.alloca_once(builder, _WORD, size=2 * dimensions)
    for axis in range(dimensions):
        start, stop = values[2 * axis : 2 * axis + 2]
        is_empty = builder.icmp_signed("<=", stop, start)
        first, end = _WORD(0), builder.select(is_empty, _WORD(0), builder.sub(stop, start))
        if axis == 0:
            first, end = (_marker(builder, each, end) for each in (marks.FIRST, marks.END))
        last = builder.sub(builder.add(start, end, flags=["nsw"]), _WORD(1), flags=["nsw"])
        builder.store(
            builder.add(start, first, flags=["nsw"]), builder.gep(schedule, [_WORD(axis)])
        )
        builder.store(last, builder.gep(schedule, [_WORD(dimensions + axis)]))
    inner_types = kernel.signature.args
    arguments = [borrowed_array(context, builder, inner_types[0], schedule, [2 * dimensions])]
    arguments += values[2 * dimensions :]
    callee = context.declare_function(module, kernel.fndesc)
    status, _ = convention.call_function(builder, callee, types.none, inner_types, arguments)
    with cgutils.if_unlikely(builder, status.is_error):
        convention.return_status_propagate(builder, status)
    builder.ret(ir.IntType(32)(0))
    return body
