"""Emits a whole call to a derivative: checks, private shadows, the sweep, and what it returns.

Python's entry points and the Numba intrinsic both come here, so they cannot drift apart.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from revertase.annotations import Active
from revertase.frontend import finite, guards, nested, outputs
from revertase.frontend.binding import Argument, Leaf
from revertase.frontend.cache.anchors import load_address
from revertase.frontend.call_shapes import BoundCall
from revertase.frontend.direct_calls import call_directly
from revertase.frontend.facts import has_companion, parameter_types
from revertase.frontend.frame import (
    POINTER,
    STATUS,
    WORD,
    Frame,
    Outcome,
    call_external,
    extract,
    zero_bytes,
)
from revertase.frontend.plan import Plan
from revertase.frontend.structure import (
    Part,
    flatten,
    fold,
    is_inexact,
    is_memory,
    tuple_like,
)
from revertase.frontend.tape_runtime import install_tape_runtime
from revertase.frontend.target import RawContext
from revertase.modes import Mode
from revertase_passes.request import OUT_OF_MEMORY

# A split derivative's frame, in the form that Python passes back fastest.
FRAME_HANDLE = types.Array(types.uint8, 1, "C")
_MEMINFO = types.MemInfoPointer(types.voidptr)


def return_type(plan: Plan) -> Any:
    """As `autodiff` returns it. For a split derivative: the frame, `id(plan)` and the primal."""
    mode, primal = plan.call.mode, plan.facts.program.return_type
    if mode is Mode.ReverseSplit:
        return tuple_like(None, [FRAME_HANDLE, types.intp, primal])
    derivative = outputs.tangents_type(plan) if mode.is_forward else gradients_type(plan)
    return tuple_like(None, [derivative, primal]) if mode.returns_primal else derivative


def gradients_type(plan: Plan) -> Any:
    """The tuple that reverse mode returns."""
    entries = outputs.gradients_type(plan)
    return tuple_like(None, entries.types[1:]) if isinstance(plan.call, BoundCall) else entries


def without_function(context: Any, builder: Any, plan: Plan, gradients: Any) -> Any:
    """From one entry per argument of the kernel to `gradients_type`."""
    if not isinstance(plan.call, BoundCall):
        return gradients
    kinds = outputs.gradients_type(plan)
    first, *rest = cgutils.unpack_tuple(builder, gradients, len(kinds))
    context.nrt.decref(builder, kinds[0], first)
    return context.make_tuple(builder, gradients_type(plan), rest)


def emit_call(
    context: Any, builder: Any, plan: Plan, values: Sequence[Any], *, from_python: bool = False
) -> Any:
    """`values` is the flat list of arguments and shadows, all borrowed."""
    invocation = _Invocation(Frame(context, builder, plan), values, from_python)
    if plan.call.mode is not Mode.ReverseSplit:
        return invocation.combined()
    return invocation.nested_split() if invocation.is_nested else invocation.split()


class _Invocation:
    def __init__(self, frame: Frame, values: Sequence[Any], from_python: bool) -> None:
        self.frame, self.values, self.from_python = frame, values, from_python
        self.context, self.builder, self.plan = frame.context, frame.builder, frame.plan
        # Inside a function that is itself being differentiated, all must be plain IR.
        self.is_nested = isinstance(self.context, RawContext)
        self.outcome = Outcome(self.builder)
        self.adjoints = outputs.Adjoints(frame)
        self.slots: dict[tuple[int, int], list[Any]] = {}  # of `adjoints`, by leaf and lane
        self.returned = cgutils.alloca_once_value(
            self.builder, self.context.get_constant_null(return_type(self.plan))
        )
        arguments = self.plan.facts.binding.arguments
        self.formals = {id(argument): self._as_formal(argument) for argument in arguments}
        self.places = {id(leaf): place for place, leaf in enumerate(self.plan.facts.arrays)}
        self.roots = {id(root.leaf): i for i, root in enumerate(self.plan.facts.holdings.roots)}

    def combined(self) -> Any:
        frame, builder, outcome, mode = self.frame, self.builder, self.outcome, self.plan.call.mode
        frame.scatter()
        self._fill()
        if self.plan.facts.is_result_active and not mode.is_forward:
            for lane in frame.lanes:
                frame.set(frame.field("result", lane).type.pointee(1.0), "result", lane)
        if self.is_nested:
            shadows = self._check_nested()
            shadows.load(outcome)
            self._run()
            shadows.store(outcome)
        else:
            self._run_plain_or_slow()
        if mode.is_forward:
            outputs.own_tangents(frame, outcome)
        with outcome.if_ok():
            if mode.is_forward:
                returned = outputs.tangents(frame)
            else:
                _, entries = self.adjoints.gradients(dict(enumerate(self.values)))
                entries = without_function(self.context, builder, self.plan, entries)
                returned = gradients_type(self.plan), entries
            if mode.returns_primal:
                returned = outputs.pack(frame, [returned, outputs.primal(frame, outcome)])
            finite.emit_check(frame, outcome, dict(enumerate(self.values)), returned)
            builder.store(returned[1], self.returned)
        frame.release()
        if self.is_nested:
            for kind, copy in shadows.copies():
                self.context.nrt.decref(builder, kind, copy)
        else:
            frame.release_session()
        outcome.raise_if_failed(self.context, frame.get("exception", None))
        return builder.load(self.returned)

    def split(self) -> Any:
        frame, builder, outcome, nrt = self.frame, self.builder, self.outcome, self.context.nrt
        install_tape_runtime()
        meminfo = nrt.meminfo_alloc_dtor(builder, frame.size, frame.destructor())
        self._open(nrt.meminfo_data(builder, meminfo))
        self._choose_sweeps()
        self._keep_shadows()
        with outcome.if_ok():
            frame.set(call_external(builder, "revertase_tape_open", POINTER), "tape")
            outcome.fail_if(cgutils.is_null(builder, frame.get("tape")), OUT_OF_MEMORY)
        self._run()
        return self._finish_split(meminfo, frame.get("exception", None))

    def nested_split(self) -> Any:
        frame, builder, outcome, nrt = self.frame, self.builder, self.outcome, self.context.nrt
        memory = nrt.meminfo_alloc(builder, frame.size)
        self._open(nrt.meminfo_data(builder, memory))
        self._keep_shadows()
        tape, owner = nested.open_tape(frame, outcome)
        frame.set(tape, "tape")
        shadows = self._check_nested()
        self._run()
        exception = frame.get("exception", None)
        nrt.incref(builder, _MEMINFO, memory)
        nested.give_to_tape(frame, outcome, tape, [*shadows.copies(), (_MEMINFO, memory)])
        with builder.if_then(builder.not_(outcome.is_ok())):
            frame.drop_result()
        nrt.decref(builder, _MEMINFO, memory)
        return self._finish_split(owner, exception)

    def _check_nested(self) -> nested.Shadows:
        shadows = nested.Shadows(self.frame, dict(enumerate(self.values)))
        shadows.check_and_stage(self.outcome)
        guards.allocate_private_shadows(self.frame, self.outcome)
        return shadows

    def _keep_shadows(self) -> None:
        for position, kind in self.frame.kept.items():
            self.context.nrt.incref(self.builder, kind, self.values[position])
            self.frame.set(self.values[position], "kept", position)

    def _finish_split(self, meminfo: Any, exception: Any) -> Any:
        frame, builder, outcome = self.frame, self.builder, self.outcome
        with builder.if_else(outcome.is_ok()) as (succeeded, failed):
            with succeeded:
                token = types.intp, self._token()
                parts = [self._handle(meminfo), token, outputs.primal(frame, outcome)]
                builder.store(outputs.pack(frame, parts)[1], self.returned)
                frame.drop_result()
            with failed:
                self.context.nrt.decref(builder, _MEMINFO, meminfo)
        outcome.raise_if_failed(self.context, exception)
        return builder.load(self.returned)

    def _token(self) -> Any:
        """Compiled code has it in the tape's type."""
        if not self.from_python:
            return WORD(0)
        return self.builder.ptrtoint(load_address(self.builder, self.plan), WORD)

    def _handle(self, meminfo: Any) -> outputs.Typed:
        array = self.context.make_array(FRAME_HANDLE)(self.context, self.builder)
        data = self.builder.bitcast(self.frame.pointer, POINTER)
        self.context.populate_array(
            array, data=data, shape=[WORD(1)], strides=[WORD(1)], itemsize=WORD(1), meminfo=meminfo
        )
        return FRAME_HANDLE, array._getvalue()

    def _as_formal(self, argument: Argument) -> Any:
        """An argument as the kernel takes it."""
        value = None
        if argument.position is not None:
            value = self.values[argument.position]
            if argument.kind is Active:
                passed = self.plan.facts.binding.value_types[argument.position]
                value = self._as_floats(Part(argument.name, passed), value)
        return self.context.cast(self.builder, value, argument.given, argument.formal)

    def _as_floats(self, root: Part, value: Any) -> Any:
        def leaf(part: Part) -> outputs.Typed:
            kind = part.type if is_inexact(part.type) else types.float64
            number = extract(self.builder, value, part.path)
            return kind, self.context.cast(self.builder, number, part.type, kind)

        return fold(root, leaf, lambda p, items: outputs.pack(self.frame, items, p.type))[1]

    def _primal(self, leaf: Leaf) -> Any:
        return extract(self.builder, self.formals[id(leaf.argument)], leaf.part.path)

    def _shadow(self, leaf: Leaf, lane: int) -> outputs.Typed:
        return nested.shadow_of(self.builder, dict(enumerate(self.values)), leaf, lane)

    def _open(self, memory: Any) -> None:
        self.frame.place_at(memory)
        zero_bytes(self.builder, self.frame.pointer, self.frame.size)
        self._fill()

    def _fill(self) -> None:
        frame, builder, plan = self.frame, self.builder, self.plan
        for place, leaf in enumerate(plan.facts.arrays):
            for lane in (None, *(frame.lanes if leaf.is_active else ())):
                value = self._primal(leaf) if lane is None else self._shadow(leaf, lane)[1]
                if isinstance(leaf.part.type, types.Record):
                    slot = frame.array(place, lane)
                    slot.data, slot.nitems, slot.itemsize = (
                        value,
                        WORD(1),
                        WORD(leaf.part.type.size),
                    )
                else:
                    frame.set(value, "array", place, lane)
        for index, root in enumerate(plan.facts.holdings.roots):
            builder.store(self._primal(root.leaf), frame.container(index))
            for lane in frame.lanes if root.leaf.is_active else ():
                shadow, slot = self._shadow(root.leaf, lane)[1], frame.container(index, lane)
                builder.store(shadow, builder.bitcast(slot, shadow.type.as_pointer()))

    def _choose_sweeps(self) -> None:
        """Check a split call, and make the shadows that are missing."""
        frame, builder, plan, outcome = self.frame, self.builder, self.plan, self.outcome
        is_doubtful = guards.needs_slow_path(frame, self.from_python)
        with builder.if_else(is_doubtful, likely=False) as (doubtful, plain):
            with doubtful:
                guards.take_slow_path(frame, outcome, self.from_python)
            with plain:
                for i, sweep in enumerate(plan.separate.sweeps):
                    frame.set(load_address(builder, sweep), "function", i)
                guards.allocate_private_shadows(frame, outcome)

    def _run_plain_or_slow(self) -> None:
        """Each path has its own call, so that the plain one leaves its arguments in registers."""
        frame, builder, outcome = self.frame, self.builder, self.outcome
        version = self.plan.separate
        body = None if self.from_python else version.inlinable

        def plain() -> None:
            guards.allocate_private_shadows(frame, outcome)
            call = functools.partial(call_directly, self.context, builder, version.sweeps[0], body)
            self._run(call)

        if not self.plan.facts.arrays and not self.plan.facts.holdings.roots:
            return plain()
        self._arguments()  # makes the adjoints' slots, which both paths share
        is_doubtful = guards.needs_slow_path(frame, self.from_python)
        with builder.if_else(is_doubtful, likely=False) as (doubtful, certain):
            with doubtful:
                with frame.gathered() as whole:
                    guards.take_slow_path(whole, outcome, self.from_python)
                self._run()
                frame.call_session("store", outcome)
            with certain:
                plain()

    def _run(self, call: Callable[[list[Any]], Any] | None = None) -> None:
        frame, arguments = self.frame, self._arguments()
        with self.outcome.if_ok():
            if call is not None:
                status = call(arguments)
            elif self.is_nested:
                status = nested.call_linked(frame, "", arguments)
            else:
                status = call_address(self.builder, frame.get("function", 0), arguments)
            self.outcome.set(status)

    def _arguments(self) -> list[Any]:
        frame = self.frame
        leaves = self.plan.facts.binding.leaves
        arguments = [frame.field("result", None), frame.field("exception", None)]
        arguments += [value for leaf in leaves for value in self._parameters(leaf)]
        for lane in frame.lanes:
            arguments += [frame.field("result", lane), frame.field("exception", lane)]
            arguments += [value for leaf in leaves for value in self._companions(leaf, lane)]
        if frame.is_split:
            arguments += [frame.get("tape"), frame.field("record")]
        return arguments

    def _parameters(self, leaf: Leaf, lane: int | None = None) -> list[Any]:
        """A leaf as LLVM parameters; with a lane, the shadow of an array or a container."""
        kind = leaf.part.type
        if is_memory(kind):
            slot = self.frame.array(self.places[id(leaf)], lane)
            value = slot.data if isinstance(kind, types.Record) else slot._getvalue()
        elif id(leaf) in self.roots:
            value = self.builder.load(self.frame.container(self.roots[id(leaf)], lane))
        else:
            value = self._primal(leaf)
        return flatten(self.context.data_model_manager[kind].as_argument(self.builder, value))

    def _companions(self, leaf: Leaf, lane: int) -> list[Any]:
        kind, is_forward = leaf.part.type, self.plan.call.mode.is_forward
        # A string is its own shadow, should the kernel store it in a container that has one.
        if is_memory(kind) or id(leaf) in self.roots or isinstance(kind, types.UnicodeType):
            return [value for value in self._parameters(leaf, lane) if value.type.is_pointer]
        if leaf.is_active and is_forward:
            source, shadow = self._shadow(leaf, lane)
            tangent = outputs.convert(self.frame, shadow, source, kind)
            return flatten(self.context.data_model_manager[kind].as_argument(self.builder, tangent))
        if leaf.is_active:
            if (id(leaf), lane) not in self.slots and not self.frame.is_split:
                self.slots[id(leaf), lane] = self.adjoints.companions(leaf, lane)
            return self.slots.get((id(leaf), lane), [])
        wanted = [t for t in parameter_types(leaf) if has_companion(t)]
        if self.frame.is_split:
            wanted = [t for t in wanted if t.is_pointer]
        return [t(None) if is_forward else POINTER(None) for t in wanted]


def call_address(builder: Any, address: Any, arguments: Sequence[Any]) -> Any:
    signature = ir.FunctionType(STATUS, [argument.type for argument in arguments])
    return builder.call(builder.bitcast(address, signature.as_pointer()), arguments)
