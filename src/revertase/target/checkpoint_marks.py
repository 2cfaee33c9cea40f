"""The private target's lowering of checkpointed loops and calls, with marks for the passes."""

import functools
from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.datamodel.manager import DataModelManager
from numba.core.imputils import RefType, iternext_impl
from numba.extending import intrinsic, lower_builtin, models, register_model

from revertase.host.aliases import (
    Builder,
    IRValue,
    Lowering,
    NumbaType,
    Proxy,
    Signature,
    TargetContext,
    TypingContext,
)
from revertase.host.emission import call_external
from revertase.target.substitutes import value_for
from revertase_passes.marks import checkpoints as marks

_FLAG = "revertase_checkpoint"  # an attribute of the Python function, so it is pickled with that

DIVERGENCE = (
    "a checkpointed loop did not end at the same step when it was replayed.\n"
    "  Fix: loosen a test for convergence that rounding can decide. [replay-differs]"
)
CHANGED_ANSWER = (
    "a checkpointed loop cannot be replayed as it first ran: it makes other calls, or a "
    "`Generator` is not on one of NumPy's own bit generators.\n"
    "  Fix: use such a generator, and loosen any test that rounding can decide. [replay-differs]"
)

_call = functools.partial(call_external, attributes=("inaccessiblememonly", "nounwind"))


def mark(function: object) -> None:
    setattr(getattr(function, "py_func", function), _FLAG, True)


def is_marked(function: object) -> bool:
    return getattr(getattr(function, "py_func", function), _FLAG, None) is True


def with_checkpoint(callee: object, lowering: Lowering) -> Lowering:
    """The lowering of a call, inside a loop of one step if the callee is marked and has no rule."""
    function = getattr(callee, "dispatcher", None) or getattr(callee, "typing_key", None)
    if not is_marked(function) or value_for(function) is not function:
        return lowering

    def call(builder: Builder, operands: Sequence[IRValue], loc: object = None) -> IRValue:
        token, one = _call(builder, marks.ENTER, cgutils.intp_t), cgutils.intp_t(1)
        step, done = map(builder.append_basic_block, ("checkpoint", "checkpoint.done"))
        builder.branch(step)
        builder.position_at_end(step)
        _call(builder, marks.ITERATE, ir.VoidType(), token, one, one)
        result = lowering(builder, operands, loc)
        builder.cbranch(_call(builder, marks.ONCE, cgutils.bool_t, token), done, step)
        builder.position_at_end(done)
        return result

    return call


class _Cursor(types.SimpleIteratorType):
    pass


class _Steps(types.SimpleIterableType):
    pass


_cursor = _Cursor("checkpointed_range_iterator", types.intp)
steps_type = _Steps("checkpointed_range", _cursor)
_BOUNDS = [("n", types.intp), ("snapshots", types.intp)]


@register_model(_Steps)
class _StepsModel(models.StructModel):
    def __init__(self, manager: DataModelManager, numba_type: NumbaType) -> None:
        super().__init__(manager, numba_type, _BOUNDS)


@register_model(_Cursor)
class _CursorModel(models.StructModel):
    def __init__(self, manager: DataModelManager, numba_type: NumbaType) -> None:
        own = [("token", types.intp), ("index", types.EphemeralPointer(types.intp))]
        super().__init__(manager, numba_type, [*_BOUNDS, *own])


@intrinsic
def marked_steps(typing_context: TypingContext, n: NumbaType, snapshots: NumbaType) -> Any:
    """Iterates as `range(n)`, for an `n` that is not negative."""

    def emit(
        context: TargetContext, builder: Builder, signature: Signature, operands: Sequence[IRValue]
    ) -> IRValue:
        return cgutils.make_anonymous_struct(builder, operands)

    return steps_type(types.intp, types.intp), emit


@intrinsic
def length_of(typing_context: TypingContext, steps: NumbaType) -> Any:
    return types.intp(steps), lambda c, builder, s, operands: builder.extract_value(operands[0], 0)


@lower_builtin("getiter", _Steps)
def _start(
    context: TargetContext, builder: Builder, signature: Signature, operands: Sequence[IRValue]
) -> IRValue:
    steps = context.make_helper(builder, steps_type, operands[0])
    cursor = context.make_helper(builder, _cursor)
    cursor.n, cursor.snapshots = steps.n, steps.snapshots
    cursor.token = _call(builder, marks.ENTER, cgutils.intp_t)
    cursor.index = cgutils.alloca_once_value(builder, cgutils.intp_t(0))
    return cursor._getvalue()


@lower_builtin("iternext", _Cursor)
@iternext_impl(RefType.UNTRACKED)
def _advance(
    context: TargetContext,
    builder: Builder,
    signature: Signature,
    operands: Sequence[IRValue],
    result: Proxy,
) -> None:
    cursor = context.make_helper(builder, _cursor, operands[0])
    index = builder.load(cursor.index)
    is_valid = builder.icmp_signed("<", index, cursor.n)
    result.set_valid(is_valid)
    with builder.if_then(is_valid):
        _call(builder, marks.ITERATE, ir.VoidType(), cursor.token, cursor.n, cursor.snapshots)
        result.yield_(index)
        builder.store(cgutils.increment_index(builder, index), cursor.index)
