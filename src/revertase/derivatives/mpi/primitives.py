"""The calls that the passes see for numba-mpi, and the intrinsics that emit them.

Each *step* is a custom call that takes an `Order`. All run the same code, and differ in what the
passes are told of them. The other externals are marks, which `state` replaces.
"""

import itertools

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from revertase.host.abi import FIRST_PARAMETER
from revertase.host.aliases import Builder, IRValue, Jitted, NumbaType, Signature
from revertase.host.emission import call_external
from revertase.host.structure import numpy_dtype
from revertase.runtime.intrinsics import Call, emitted
from revertase.runtime.mpi.actions import KINDS, POSTED, REALS, SENT, Action, Order, kind_of
from revertase.runtime.mpi.session import SLOTS
from revertase_passes.marks.messages import IS_JOINED, PREFIX, Communication
from revertase_passes.request import CustomRule, External, Role

POINTER, WORD, STATUS = cgutils.voidptr_t, cgutils.intp_t, cgutils.int32_t
SOURCE, TARGET, ANSWER = range(FIRST_PARAMETER, FIRST_PARAMETER + 3)

COUNTER = f"{PREFIX}counter"  # `ptr ()`: a word that counts the steps
# Each of these is followed by one of `REALS`, and is about the buffers of that kind's requests.
KEEP = f"{PREFIX}keep."  # `void (i64 slot, ptr buffer)`
KEPT = f"{PREFIX}kept."  # `ptr (i64 slot)`
KEEPS = f"{PREFIX}keeps."  # `i1 ()`: whether the kernel has any `KEEP`
ALONE = f"{PREFIX}alone"  # `i1 ()`: the kernel is not to be joined to those of other ranks

_NOTHING = "none"
_COMMUNICATION = {
    Action.BCAST: Communication.SPREADS,
    Action.REDUCE: Communication.COLLECTS,
    Action.GATHER: Communication.COLLECTS,
    Action.ALLREDUCE: Communication.REPLICATES,
    Action.ALLGATHER: Communication.REPLICATES,
    Action.RESULT: Communication.RESULT,
}
_AS_INTEGERS = (
    "it sends the bytes of active floats as integers\n  Fix: send the floats [float-bits]"
)


def symbol_of(communication: Communication, source: str, target: str) -> str:
    """`source` and `target` are among `REALS`, or "none"."""
    return f"{PREFIX}{communication}.{source}.{target}"


def _external(source: str, target: str) -> External:
    rule = CustomRule(
        "numba_mpi",
        reads=() if source == _NOTHING else (SOURCE,),
        updates=((TARGET, target),) if target in REALS[1:] else (),
        refusal=_AS_INTEGERS,
        is_linear=True,
    )
    return External(Role.CUSTOM, writes=(ANSWER, *[TARGET] * (target == REALS[0])), rule=rule)


_FORMS = list(itertools.product(Communication, (_NOTHING, *REALS), (_NOTHING, *REALS)))
STEPS = {symbol_of(*form): _external(*form[1:]) for form in _FORMS}
WITH_FLOATS = {symbol_of(*form) for form in _FORMS if not {*form[1:]}.isdisjoint(REALS[1:])}
QUERIES = dict.fromkeys((f"{PREFIX}rank", f"{PREFIX}size"), External(Role.INERT))

_Buffer = tuple[str, IRValue, IRValue, IRValue]  # its kind of real, data, type and bytes
_NO_BUFFER: _Buffer = _NOTHING, POINTER(None), WORD(0), WORD(0)


def _buffer(call: Call, index: int) -> _Buffer:
    numba_type = call.signature.args[index]
    if not isinstance(numba_type, types.Array):
        return _NO_BUFFER
    array, builder = call.array(index), call.builder
    character = numpy_dtype(numba_type.dtype).char
    data, size = builder.bitcast(array.data, POINTER), builder.mul(array.nitems, array.itemsize)
    return REALS[kind_of(character)], data, WORD(ord(character)), size


def _emit_step(
    builder: Builder, action: Action, source: _Buffer, target: _Buffer, *numbers: IRValue
) -> IRValue:
    counter = builder.bitcast(call_external(builder, COUNTER, POINTER), WORD.as_pointer())
    index, answer = builder.load(counter), cgutils.alloca_once(builder, WORD)
    builder.store(builder.add(index, WORD(1)), counter)
    pointers = source[1], target[1], builder.bitcast(answer, POINTER)
    order = Order(*pointers, WORD(int(action)), index, *source[2:], *target[2:], *numbers)
    symbol = symbol_of(_COMMUNICATION.get(action, Communication.PASSES), source[0], target[0])
    status = call_external(builder, symbol, STATUS, POINTER(None), POINTER(None), *order)
    with cgutils.if_unlikely(builder, cgutils.is_not_null(builder, status)):
        builder.ret(status)
    return builder.load(answer)


def _step_signature(source: NumbaType, target: NumbaType, a: NumbaType, b: NumbaType) -> Signature:
    return types.intp(source, target, a, b)


def _word(call: Call, index: int) -> IRValue:
    """Of an integer, or of a member of numba-mpi's `Operator`."""
    numba_type = call.signature.args[index]
    numba_type = numba_type.dtype if isinstance(numba_type, types.EnumMember) else numba_type
    return call.context.cast(call.builder, call.operands[index], numba_type, types.intp)


def step(action: Action) -> Jitted:
    """An intrinsic of a source, a target and two integers. Arrays are contiguous, or None."""

    def emit(call: Call) -> IRValue:
        builder, source, target = call.builder, _buffer(call, 0), _buffer(call, 1)
        if action is Action.BCAST and not call.signature.args[1].mutable:  # only a root's can be
            target = _NO_BUFFER
        numbers = _word(call, 2), _word(call, 3)
        if action is not Action.POST:
            return _emit_step(builder, action, source, target, *numbers)
        request = _emit_step(builder, action, source, (*_NO_BUFFER[:2], *target[2:]), *numbers)
        slot = builder.udiv(builder.sub(request, WORD(POSTED)), WORD(KINDS))
        call_external(builder, KEEP + target[0], ir.VoidType(), slot, target[1])
        return request

    return emitted(_step_signature)(emit)


@emitted(lambda request: types.none(types.intp))
def complete(call: Call) -> IRValue:
    """A wait is what writes the buffer of a receive, so it gets that as an operand."""
    builder, (request,) = call.builder, call.operands
    number = builder.sub(request, WORD(POSTED))
    slot, kind = builder.udiv(number, WORD(KINDS)), builder.urem(number, WORD(KINDS))
    is_posted = builder.icmp_unsigned("<", slot, WORD(SLOTS))
    is_done = builder.icmp_signed("==", request, WORD(SENT))
    for index, real in enumerate(REALS):
        fits = builder.and_(is_posted, builder.icmp_signed("==", kind, WORD(index)))
        fits = builder.and_(call_external(builder, KEEPS + real, cgutils.bool_t), fits)
        with builder.if_then(fits):
            target = real, call_external(builder, KEPT + real, POINTER, slot), WORD(0), WORD(0)
            _emit_step(builder, Action.WAIT, _NO_BUFFER, target, request, WORD(0))
        is_done = builder.or_(is_done, fits)
    with builder.if_then(builder.not_(is_done)):  # for the runtime's error
        _emit_step(builder, Action.WAIT, _NO_BUFFER, _NO_BUFFER, WORD(0), WORD(0))
    return call.context.get_dummy_value()


def _nullary(symbol: str, result: NumbaType, *attributes: str) -> Jitted:
    def emit(call: Call) -> IRValue:
        llvm_type = call.context.get_value_type(result)
        return call_external(call.builder, symbol, llvm_type, attributes=attributes)

    return emitted(lambda: result())(emit)


is_joined, _alone = _nullary(IS_JOINED, types.boolean), _nullary(ALONE, types.boolean)
rank, size = (_nullary(each, types.intc, "readnone", "nounwind") for each in QUERIES)
_result = step(Action.RESULT)


@numba.njit
def stay_alone() -> None:
    """Leaves the kernel's calls to numba-mpi as they are, with no derivative."""
    _alone()


@numba.njit
def as_result(value: float) -> float:
    """For a value that is seeded as the result of `Reverse` is, though it is not returned."""
    if not is_joined():
        return value
    slot = np.full(1, value)
    _result(slot, slot, 0, 0)
    return slot[0]  # type: ignore[no-any-return]
