"""The state of one call to a derivative, as compiled code holds it.

A frame is on the stack, or for a split derivative on the heap, where it lasts as long as the tape.
It starts out zeroed, and one function releases whatever it has come to own, so every way out of
a call is the same.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from revertase.annotations import Shadowed
from revertase.arguments.arrangement import refill_refusal
from revertase.arguments.binding import count_values
from revertase.call.collective import forget_tape
from revertase.call.plan import FUNCTION_WORDS, Plan
from revertase.errors import NotDifferentiableError
from revertase.host import abi
from revertase.host.abi import PYTHON_ERROR
from revertase.host.aliases import (
    Builder,
    IRFunction,
    IRModule,
    IRType,
    IRValue,
    NumbaType,
    Proxy,
    TargetContext,
)
from revertase.host.disk.anchors import mark_embedding
from revertase.host.emission import call_external
from revertase.host.stack import FEW_VALUES
from revertase.modes import Mode
from revertase.runtime.tape.exhaustion import TapeMemoryError
from revertase.target.checkpoint_marks import CHANGED_ANSWER, DIVERGENCE
from revertase.target.context import RawContext
from revertase.target.exceptions import RawConvention
from revertase_passes.request import (
    DIVERGED,
    NO_SHADOW_MEMORY,
    OUT_OF_MEMORY,
    REFILLED,
    TOO_DEEP,
    UNREPEATED,
)

POINTER = cgutils.voidptr_t
WORD = cgutils.intp_t
STATUS = cgutils.int32_t
HANDLE = types.MemInfoPointer(types.voidptr)


_Key = tuple[str | int | None, ...]


def stored_result_type(plan: Plan) -> NumbaType:
    """The type of what the kernel stores. It returns None through its status."""
    result = plan.facts.program.return_type
    return result.type if isinstance(result, types.Optional) else result


class Frame:
    """Emits accesses to a frame at `pointer`. Fields are named by a string and some indices."""

    def __init__(self, context: TargetContext, builder: Builder, plan: Plan) -> None:
        self.context, self.builder, self.plan = context, builder, plan
        self.lanes = range(plan.call.width)
        self.is_split = plan.call.mode is Mode.ReverseSplit
        self.is_nested = isinstance(context, RawContext)  # in code that is itself differentiated
        # Too much for registers, so it stays in one piece. A nested one must be plain variables.
        self.is_crowded = count_values(plan.facts.binding) > FEW_VALUES and not self.is_nested
        self.private = [(place, i) for place in sorted(plan.separate.private) for i in self.lanes]
        # What a tape keeps for its pullbacks, by position in the flat list of values.
        self.kept = {
            argument.position + 1 + lane: shadow
            for argument in plan.facts.binding.passed
            if self.is_split
            and issubclass(argument.kind, Shadowed)
            and argument.position is not None
            for lane, shadow in enumerate(argument.shadows)
        }
        result = context.call_conv.get_return_type(plan.facts.program.return_type).pointee
        fields: dict[_Key, IRType] = {("function", i): POINTER for i in range(FUNCTION_WORDS)}
        for place, numba_type in enumerate(plan.array_types):
            for lane in (None, *self.lanes):
                fields["array", place, lane] = context.get_value_type(numba_type)
        for index in range(len(plan.facts.access_paths.roots)):
            for lane in (None, *self.lanes):
                fields["container", index, lane] = ir.ArrayType(POINTER, abi.CONTAINER_WORDS)
        for lane in (None, *self.lanes):
            fields["result", lane] = result
            fields["exception", lane] = POINTER
        for key in self.private:
            fields["private", *key] = POINTER
            fields["private size", *key] = WORD
        fields.update({("kept", at): context.get_value_type(t) for at, t in self.kept.items()})
        fields.update({(name,): POINTER for name in ("session", "tape", "record")})
        if self.is_split:
            fields["turn",] = WORD  # whose it is to pull back, or nobody's ever again: see `turns`
        self._types = fields
        self.pointer: IRValue = None
        self._slots: dict[_Key, IRValue] = {}  # once it is scattered
        if not self.is_nested:
            mark_embedding(builder.module)

    @functools.cached_property
    def _starts(self) -> dict[_Key, int]:
        """In words. With a struct, each mention of the frame would spell out all its fields."""
        words = {t: -(-self.context.get_abi_sizeof(t) // abi.WORD) for t in {*self._types.values()}}
        starts = itertools.accumulate(map(words.__getitem__, self._types.values()), initial=0)
        return dict(zip([*self._types, ("end",)], starts, strict=True))

    @property
    def size(self) -> IRValue:
        return WORD(abi.WORD * self._starts["end",])

    def place_at(self, memory: IRValue) -> None:
        self.pointer = self.builder.bitcast(memory, WORD.as_pointer())

    def place_on_stack(self) -> None:
        self.place_at(cgutils.alloca_once(self.builder, WORD, self._starts["end",]))

    def zero(self) -> None:
        cgutils.memset(self.builder, self.pointer, self.size, 0)

    def scatter(self) -> None:
        """Make each field a zeroed variable of its own, which LLVM can keep in registers."""
        for key, llvm_type in self._types.items():
            self._slots[key] = cgutils.alloca_once(self.builder, llvm_type, zfill=False)
            self.set(llvm_type(None), *key)

    @contextmanager
    def gathered(self) -> Iterator[Frame]:
        """The same frame in one piece, for the slow path to read and edit."""
        whole = Frame(self.context, self.builder, self.plan)
        whole.place_on_stack()
        keys = [k for k in self._types if k[0] in ("function", "array", "container", "session")]
        for key in keys:
            whole.set(self.get(*key), *key)
        yield whole
        for key in keys:
            self.set(whole.get(*key), *key)

    def field(self, *key: str | int | None) -> IRValue:
        if self._slots:
            return self._slots[key]
        address = self.builder.gep(self.pointer, [WORD(self._starts[key])], inbounds=True)
        return self.builder.bitcast(address, self._types[key].as_pointer())

    def get(self, *key: str | int | None) -> IRValue:
        return self.builder.load(self.field(*key))

    def set(self, value: IRValue, *key: str | int | None) -> None:
        self.builder.store(value, self.field(*key))

    def array(self, place: int, lane: int | None = None) -> Proxy:
        """The slot of a primal, or of its shadow in a lane."""
        structure = self.context.make_array(self.plan.array_types[place])
        return structure(self.context, self.builder, ref=self.field("array", place, lane))

    @contextmanager
    def each_array(self, places: Sequence[int]) -> Iterator[Callable[[int | None], Proxy]]:
        """A loop over arrays of one type, in a crowded frame. Gives their slots."""
        builder, numba_type = self.builder, self.plan.array_types[places[0]]
        starts = [WORD(self._starts["array", place, None]) for place in places]
        name = builder.module.get_unique_name("slots")
        table = cgutils.global_constant(builder, name, ir.Constant.literal_array(starts))
        with cgutils.for_range(builder, WORD(len(places))) as loop:
            start = builder.load(builder.gep(table, [WORD(0), loop.index]))
            first = builder.gep(self.pointer, [start])
            slots = builder.bitcast(first, self.context.get_value_type(numba_type).as_pointer())

            def array(lane: int | None) -> Proxy:
                slot = builder.gep(slots, [WORD(0 if lane is None else 1 + lane)])
                return self.context.make_array(numba_type)(self.context, builder, ref=slot)

            yield array

    def container(self, index: int, lane: int | None = None) -> IRValue:
        """The address of a container argument's value, or of its shadow's in a lane."""
        numba_type = self.context.get_value_type(self.plan.facts.access_paths.roots[index].type)
        return self.builder.bitcast(self.field("container", index, lane), numba_type.as_pointer())

    def result(self, lane: int | None = None) -> IRValue:
        stored = self.get("result", lane)
        return self.context.get_returned_value(self.builder, stored_result_type(self.plan), stored)

    def drop_result(self, lane: int | None = None) -> None:
        self.context.nrt.decref(self.builder, stored_result_type(self.plan), self.result(lane))
        self.set(self.field("result", lane).type.pointee(None), "result", lane)

    def release(self) -> None:
        builder, nrt = self.builder, self.context.nrt
        if self.is_split:
            call_external(builder, "revertase_tape_close", ir.VoidType(), self.get("tape"))
        for lane in (None, *self.lanes):
            self.drop_result(lane)
        for key in self.private:
            nrt.decref(builder, HANDLE, self.get("private", *key))
        for position, numba_type in self.kept.items():
            nrt.decref(builder, numba_type, self.get("kept", position))

    def release_session(self) -> None:
        with self.in_session() as (python, session):
            python.decref(session)

    def destructor(self) -> IRFunction:
        """A function that releases a frame on the heap, for its meminfo to call."""
        function, builder = new_destructor(self.builder.module, "release_frame")
        frame = Frame(self.context, builder, self.plan)
        frame.place_at(function.args[0])
        frame.release()
        frame.release_session()
        forget_tape(builder, self.plan, frame.pointer)
        builder.ret_void()
        return function

    @contextmanager
    def in_session(self) -> Iterator[tuple[Any, Any]]:
        """Code that runs, holding the GIL, only if the call took the slow path."""
        session = self.get("session")
        with cgutils.if_unlikely(self.builder, cgutils.is_not_null(self.builder, session)):
            python = self.context.get_python_api(self.builder)
            gil = python.gil_ensure()
            yield python, session
            python.gil_release(gil)

    def load(self, outcome: Outcome) -> None:
        """Before a sweep: fill the slow path's temporary shadows from the user's."""
        self._call_session("load", outcome)

    def store(self, outcome: Outcome) -> None:
        self._call_session("store", outcome)

    def verify(self, outcome: Outcome) -> None:
        """After the kernel has run: raise if a callback has refilled a container."""
        if self.plan.callbacks.may_refill and not self.is_nested:
            self._call_session("verify", outcome)

    def _call_session(self, method: str, outcome: Outcome) -> None:
        with outcome.if_ok(), self.in_session() as (python, session):
            returned = python.call_method(session, method)
            outcome.fail_if(cgutils.is_null(self.builder, returned), PYTHON_ERROR)
            python.decref(returned)


class Outcome:
    """The status of a call so far. After a failure the later steps are skipped."""

    def __init__(self, builder: Builder, plan: Plan) -> None:
        self._builder = builder
        self._status = cgutils.alloca_once(builder, STATUS)
        self._errors: dict[int, Exception] = {
            OUT_OF_MEMORY: TapeMemoryError.unexplained(),
            NO_SHADOW_MEMORY: MemoryError("no memory is left for a shadow [out-of-memory]"),
            DIVERGED: NotDifferentiableError(DIVERGENCE),
            UNREPEATED: NotDifferentiableError(CHANGED_ANSWER),
            TOO_DEEP: RecursionError(
                "the derivative's recursion needs more stack than it can have, which is 1 GiB at "
                "most.\n  Fix: check that it ends, or write it as a loop. [deep-recursion]"
            ),
            REFILLED: refill_refusal("an array"),
        }
        self.set(STATUS(0))

    def set(self, status: IRValue) -> None:
        self._builder.store(status, self._status)

    def get(self) -> IRValue:
        return self._builder.load(self._status)

    def equals(self, status: int) -> IRValue:
        return self._builder.icmp_signed("==", self._builder.load(self._status), STATUS(status))

    def is_ok(self) -> IRValue:
        return self._builder.or_(self.equals(0), self.equals(abi.RETURNED_NONE))

    @contextmanager
    def if_ok(self) -> Iterator[None]:
        with cgutils.if_likely(self._builder, self.is_ok()):
            yield

    def fail_if(self, condition: IRValue, error: int | Exception) -> None:
        """`error` is a status, or an exception to raise."""
        if isinstance(error, Exception):
            status = min(self._errors) - 1
            self._errors[status] = error
        else:
            status = error
        builder = self._builder
        self.set(builder.select(condition, STATUS(status), builder.load(self._status)))

    def raise_if_failed(self, context: TargetContext, exception: IRValue) -> None:
        """`exception` is what the kernel stored, if it raised."""
        builder, convention = self._builder, context.call_conv
        with cgutils.if_unlikely(builder, builder.not_(self.is_ok())):
            slot, python = builder.function.args[1], context.get_python_api(builder)
            info, code = builder.bitcast(exception, slot.type.pointee), builder.load(self._status)
            for status, error in self._errors.items():
                fields = convention.build_excinfo_struct(type(error), error.args, None, None)
                info = builder.select(self.equals(status), python.serialize_object(fields), info)
                # The derivative around this one may start again.
                if status != OUT_OF_MEMORY or not isinstance(convention, RawConvention):
                    code = builder.select(self.equals(status), STATUS(abi.UNCATCHABLE), code)
            if isinstance(convention, RawConvention):
                convention.note_failure(builder, code)
            leave_raising(context, builder, code, info)


def leave_raising(context: TargetContext, builder: Builder, code: IRValue, info: IRValue) -> None:
    """Return the status `code` and its exception, unless a `try` in this function catches it."""
    slot, is_caught = builder.function.args[1], context.call_conv.check_try_status(builder).in_try
    is_pythons = builder.icmp_signed("==", code, STATUS(PYTHON_ERROR))
    with builder.if_then(builder.or_(builder.not_(is_caught), is_pythons)):
        # One exit, with the mark that lets Numba prune reference counts across it.
        mark = builder.module.add_metadata([cgutils.true_bit])
        builder.store(info, slot).set_metadata("numba_exception_output", mark)
        builder.ret(code)
    builder.store(info, slot)


def new_destructor(module: IRModule, name: str) -> tuple[IRFunction, Builder]:
    """An empty function for a handle to call on its data when it is freed."""
    signature = ir.FunctionType(ir.VoidType(), [POINTER, WORD, POINTER])
    function = ir.Function(module, signature, module.get_unique_name(name))
    function.linkage = "internal"
    return function, ir.IRBuilder(function.append_basic_block())


def extract(builder: Builder, value: IRValue, path: tuple[int, ...]) -> IRValue:
    return builder.extract_value(value, list(path)) if path else value
