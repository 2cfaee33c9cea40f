"""The way from compiled code to the sessions, and the sessions' lives."""

import itertools

import llvmlite.binding as llvm
from llvmlite import ir
from mpi4py import MPI
from numba.core import cgutils, registry

from revertase.errors import ActivityError, RevertaseError
from revertase.host.abi import FIRST_PARAMETER, PYTHON_ERROR, SUCCESS
from revertase.host.aliases import Library
from revertase.host.emission import call_external
from revertase.runtime.install import install_ir, once
from revertase.runtime.mpi.actions import POINTERS, Action, Order, Sweep, lanes_symbol
from revertase.runtime.mpi.channel import RANK, SIZE, current_channel
from revertase.runtime.mpi.session import Session
from revertase.runtime.tape.install import install_tape_runtime
from revertase_passes.marks.messages import PREFIX
from revertase_passes.request import OUT_OF_MEMORY

_POINTER, _WORD, _STATUS = cgutils.voidptr_t, cgutils.intp_t, cgutils.int32_t
_FIELDS = len(Order._fields)
_OUT_OF_TURN = (
    "the ranks are not making the same call. Each must call the derivative, in one mode and with "
    "one batch width, and pull back its tapes in one order. [mpi-call]"
)


class _Sessions:
    def __init__(self) -> None:
        self._open: Session | None = None
        self._failure: BaseException | None = None  # of that one; a kernel's `try` may hide it
        self._taped: dict[int, tuple[int, Session]] = {}  # by frame: its number, and the session
        self._numbers = itertools.count(1)

    def __call__(self, *words: int) -> int:
        order, session = Order(*words[:_FIELDS]), self._open
        if order.action == Action.OPEN:
            return self._begin(order)
        if order.action == Action.FORGET:
            self._taped.pop(order.source, None)
            return 0
        assert session is not None
        try:
            if self._failure:
                raise self._failure
            if order.action < Action.REVERSE:
                return session.step(order, words[_FIELDS:])
            if order.action == Action.REVERSE:
                session.reverse(order.number, words[_FIELDS:])
            else:
                self._end(session, order)
        except BaseException as error:
            self._failure = _in_words(error)
            session.abandon(_notice_of(self._failure))
            raise self._failure from None
        finally:
            if order.action == Action.CLOSE:
                self._open = self._failure = None
        return 0

    def _begin(self, order: Order[int]) -> int:
        if self._open:
            raise ActivityError(
                "a derivative that passes MPI messages is called while another is running.\n"
                "  Fix: call them from one thread, one at a time. [mpi-call]"
            )
        channel, sweep, number = current_channel(), Sweep(order.first), 0
        if sweep is Sweep.PULLBACK:
            number, session = self._taped[order.source]
            session.start_pullback(channel)
        else:
            session = Session(channel, sweep, order.second, bool(order.number))
        try:
            calls = channel.allgather((sweep, order.second, number))
        except BaseException as error:
            session.abandon(_notice_of(error))
            raise
        if (calls != calls[0]).any():
            raise ActivityError(_OUT_OF_TURN)
        self._open = session
        return 0

    def _end(self, session: Session, order: Order[int]) -> None:
        if order.first not in SUCCESS:
            has_run_out = order.first == OUT_OF_MEMORY
            cause = MemoryError("its tape has run out [out-of-memory]") if has_run_out else None
            session.abandon(_notice_of(cause))
            return
        session.finish()
        if session.sweep is Sweep.SPLIT:
            self._taped[order.source] = next(self._numbers), session


def _in_words(error: BaseException) -> BaseException:
    if not isinstance(error, MPI.Exception):
        return error
    return RevertaseError(
        f"MPI has refused a call: {MPI.Get_error_string(error.Get_error_class())}.\n"
        "  Fix: check its ranks and tags, and the sizes of its arrays. [mpi-message]"
    )


def _notice_of(error: BaseException | None) -> RevertaseError | MemoryError:
    """What the other ranks raise: the same, if it is ours."""
    if isinstance(error, RevertaseError | MemoryError):
        return type(error)(f"on rank {RANK}, {error}")
    return RevertaseError(
        f"the derivative has raised on rank {RANK}, and cannot finish here.\n"
        "  Fix: see that rank's error. [mpi-peer]"
    )


_sessions = _Sessions()


@once
def install_mpi_runtime(width: int) -> Library:
    """Defines `lanes_symbol(width)`; and for a width of 0, the functions of the rank and size."""
    install_tape_runtime()
    context = registry.cpu_target.target_context
    module = context.create_module(lanes_symbol(width))
    llvm.add_symbol(f"{PREFIX}sessions", id(_sessions))
    parameters = [_POINTER] * (FIRST_PARAMETER + POINTERS) + [_WORD] * (_FIELDS - POINTERS)
    shape = ir.FunctionType(_STATUS, parameters + [_POINTER] * 2 * width)
    function = ir.Function(module, shape, f"{lanes_symbol(width)}.body")
    builder = ir.IRBuilder(function.append_basic_block())
    given, python = function.args[FIRST_PARAMETER:], context.get_python_api(builder)
    gil = python.gil_ensure()
    earlier = [cgutils.alloca_once(builder, _POINTER) for _ in range(3)]  # a pending exception
    call_external(builder, "PyErr_Fetch", ir.VoidType(), *earlier)
    variadic = ir.FunctionType(_POINTER, [_POINTER] * 2, var_arg=True)
    answer = builder.call(
        ir.Function(module, variadic, "PyObject_CallFunction"),
        [
            ir.GlobalVariable(module, cgutils.int8_t, f"{PREFIX}sessions"),
            context.insert_const_string(module, "n" * len(given)),
            *(builder.ptrtoint(each, _WORD) if each.type.is_pointer else each for each in given),
        ],
    )
    has_raised = cgutils.is_null(builder, answer)
    with builder.if_else(has_raised) as (raised, returned):
        with raised:
            for each in earlier:
                python.decref(builder.load(each))
        with returned:
            place = builder.bitcast(Order._make(given[:_FIELDS]).answer, _WORD.as_pointer())
            builder.store(python.long_as_longlong(answer), place)
            python.decref(answer)
            call_external(builder, "PyErr_Restore", ir.VoidType(), *map(builder.load, earlier))
    python.gil_release(gil)
    builder.ret(builder.select(has_raised, _STATUS(PYTHON_ERROR), _STATUS(0)))
    for name, value in (("rank", RANK), ("size", SIZE)) if not width else ():
        getter = ir.Function(module, ir.FunctionType(_STATUS, []), f"{PREFIX}{name}.body")
        ir.IRBuilder(getter.append_basic_block()).ret(_STATUS(value))
    return install_ir(lanes_symbol(width), str(module))
