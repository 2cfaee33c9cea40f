"""The start and end of a call to a derivative that passes MPI messages, which all ranks make.

They enclose its guards and restarts, so a rank that fails in any way tells the others. For any
other derivative they emit nothing.
"""

from numba.core import cgutils

from revertase.call.plan import Plan
from revertase.host.aliases import Builder, IRValue
from revertase.host.emission import call_external
from revertase.modes import Mode
from revertase.runtime.mpi.actions import POINTERS, Action, Order, Sweep, lanes_symbol

_POINTER, _WORD = cgutils.voidptr_t, cgutils.intp_t


def open_call(builder: Builder, plan: Plan, pulled_back: IRValue = None) -> None:
    """Emit it before the call owns anything, as it may return. A pullback gives its frame."""
    if plan.separate.communicates:
        mode, repeats = plan.call.mode, _WORD(int(plan.separate.may_run_out))
        sweep = Sweep.FORWARD if mode.is_forward else Sweep.REVERSE
        if mode is Mode.ReverseSplit:
            sweep = Sweep.SPLIT if pulled_back is None else Sweep.PULLBACK
        numbers = {"first": _WORD(int(sweep)), "second": _WORD(plan.call.width), "number": repeats}
        status = _ask(builder, Action.OPEN, pulled_back, **numbers)
        with cgutils.if_unlikely(builder, cgutils.is_not_null(builder, status)):
            builder.ret(status)


def close_call(builder: Builder, plan: Plan, status: IRValue, frame: IRValue = None) -> IRValue:
    """The call's status from then on. A split derivative gives its frame."""
    if not plan.separate.communicates:
        return status
    closed = _ask(builder, Action.CLOSE, frame, first=builder.sext(status, _WORD))
    return builder.select(cgutils.is_null(builder, closed), status, closed)


def forget_tape(builder: Builder, plan: Plan, frame: IRValue) -> None:
    if plan.separate.communicates:
        _ask(builder, Action.FORGET, frame)


def _ask(builder: Builder, action: Action, frame: IRValue, **numbers: IRValue) -> IRValue:
    answer = builder.bitcast(cgutils.alloca_once(builder, _WORD), _POINTER)
    source = _POINTER(None) if frame is None else builder.bitcast(frame, _POINTER)
    zeros = [_WORD(0)] * (len(Order._fields) - POINTERS - 1)
    order = Order(source, _POINTER(None), answer, _WORD(int(action)), *zeros)._replace(**numbers)
    nulls = _POINTER(None), _POINTER(None)
    return call_external(builder, lanes_symbol(0), cgutils.int32_t, *nulls, *order)
