"""The code for a whole call to a derivative: guards, private shadows, the sweep and the results.

Python's entry points and the Numba intrinsic both come here, so they cannot drift apart.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from revertase.annotations import Active
from revertase.arguments.binding import Call
from revertase.arguments.call_shapes import BoundCall
from revertase.call import collective, finite, guards, nested, outputs
from revertase.call.frame import HANDLE, POINTER, STATUS, WORD, Frame, Outcome, leave_raising
from revertase.call.hazards.emission import start_check
from revertase.call.parameters import Parameters
from revertase.call.plan import Plan, plan_for
from revertase.call.wrappers import compile_wrapper
from revertase.compile.direct_calls import call_directly
from revertase.host.aliases import Builder, IRValue, NumbaType, TargetContext
from revertase.host.disk.anchors import load_address
from revertase.host.emission import Typed, call_external, own_variables
from revertase.host.large_integers import refuse_rounded
from revertase.host.patches import compiling
from revertase.host.structure import Part, tuple_like
from revertase.modes import Mode
from revertase.runtime.tape.install import install_tape_runtime
from revertase.target.context import RawContext
from revertase_passes.request import NO_SHADOW_MEMORY, NOT_UNDONE, OUT_OF_MEMORY

# A split derivative's frame, in the form that Python passes back fastest.
FRAME_HANDLE = types.Array(types.uint8, 1, "C")

_Caller = Callable[[list[IRValue]], IRValue]  # emits a call to a sweep, and gives its status


def return_type(plan: Plan) -> NumbaType:
    """As `autodiff` returns it. For a split derivative: the frame, `id(plan)` and the primal."""
    mode, primal = plan.call.mode, plan.facts.program.return_type
    if mode is Mode.ReverseSplit:
        return tuple_like(None, [FRAME_HANDLE, types.intp, primal])
    derivative = outputs.tangents_type(plan) if mode.is_forward else gradients_type(plan)
    return tuple_like(None, [derivative, primal]) if mode.returns_primal else derivative


def gradients_type(plan: Plan) -> NumbaType:
    """The tuple that reverse mode returns."""
    entries = outputs.gradients_type(plan)
    return tuple_like(None, entries.types[1:]) if isinstance(plan.call, BoundCall) else entries


def without_function(
    context: TargetContext, builder: Builder, plan: Plan, gradients: IRValue
) -> IRValue:
    """From one entry per argument of the kernel to `gradients_type`."""
    if not isinstance(plan.call, BoundCall):
        return gradients
    numba_types = outputs.gradients_type(plan)
    first, *rest = cgutils.unpack_tuple(builder, gradients, len(numba_types))
    context.nrt.decref(builder, numba_types[0], first)
    return context.make_tuple(builder, gradients_type(plan), rest)


def emit_call(
    context: TargetContext,
    builder: Builder,
    plan: Plan,
    values: Sequence[IRValue],
    *,
    from_python: bool = False,
) -> IRValue:
    """`values` is the flat list of arguments and shadows, all borrowed."""
    call, value_types = plan.call, plan.facts.binding.value_types
    for name, kind, start in zip(call.argument_names(), call.kinds, call.starts, strict=True):
        if kind is Active:
            refuse_rounded(context, builder, Part(name, value_types[start]), values[start])
    is_combined = call.mode is not Mode.ReverseSplit and not isinstance(context, RawContext)
    if is_combined and plan.separate.may_run_out and not from_python:
        return _call_apart(context, builder, plan, values)
    invocation = _Invocation(Frame(context, builder, plan), values, from_python)
    if plan.call.mode is not Mode.ReverseSplit:
        return invocation.combined()
    return invocation.nested_split() if invocation.frame.is_nested else invocation.split()


def _call_apart(
    context: TargetContext, builder: Builder, plan: Plan, values: Sequence[IRValue]
) -> IRValue:
    """By way of a function that LLVM inlines only after Numba has pruned reference counts.

    It gives up among as many branches as a restart has, and each view then costs two atomics.
    """
    result = cgutils.alloca_once_value(builder, context.get_constant_null(return_type(plan)))
    exception = cgutils.alloca_once_value(builder, builder.function.args[1].type.pointee(None))
    arguments = [result, exception, *values]
    signature = ir.FunctionType(STATUS, [each.type for each in arguments])
    function = ir.Function(builder.module, signature, builder.module.get_unique_name("autodiff"))
    function.linkage = "internal"
    inside = ir.IRBuilder(function.append_basic_block())
    invocation = _Invocation(Frame(context, inside, plan), function.args[2:], from_python=False)
    inside.store(invocation.combined(), function.args[0])
    inside.ret(STATUS(0))

    status = builder.call(function, arguments)
    with cgutils.if_unlikely(builder, cgutils.is_not_null(builder, status)):
        leave_raising(context, builder, status, builder.load(exception))
    return builder.load(result)


def _compile_for_python(call: Call, value_types: tuple[NumbaType, ...]) -> Callable[..., Any]:
    with compiling():
        plan = plan_for(call, value_types, is_nested=False, cache=False)

        def emit(context: TargetContext, builder: Builder, values: Sequence[IRValue]) -> IRValue:
            return emit_call(context, builder, plan, values, from_python=True)

        labels = ["an argument"] * len(value_types)
        return compile_wrapper(plan, value_types, labels, return_type(plan), emit).function()  # type: ignore[no-any-return]


class _Invocation:
    def __init__(self, frame: Frame, values: Sequence[IRValue], from_python: bool) -> None:
        self.frame, self.values, self.from_python = frame, dict(enumerate(values)), from_python
        self.context, self.builder, self.plan = frame.context, frame.builder, frame.plan
        self.outcome = Outcome(self.builder, self.plan)
        self.parameters = Parameters(frame, self.values)
        self.returned = cgutils.alloca_once_value(
            self.builder, self.context.get_constant_null(return_type(self.plan))
        )

    def combined(self) -> IRValue:
        frame, builder, outcome, mode = self.frame, self.builder, self.outcome, self.plan.call.mode
        collective.open_call(builder, self.plan)
        if frame.is_crowded:
            frame.place_on_stack()
            frame.zero()
        else:
            frame.scatter()
        self.parameters.fill_frame()
        finish_check = start_check(frame, self.values, _compile_for_python)
        self._seed()
        if frame.is_nested:
            shadows = self._check_nested()
            shadows.load(outcome)
            self._run()
            shadows.store(outcome)
        elif frame.is_crowded:
            self._choose_sweeps()
            self._run()
            self._restart()
        else:
            self._run_plain_or_slow()
        frame.verify(outcome)
        if not frame.is_nested and (self.plan.facts.arrays or self.plan.facts.access_paths.roots):
            frame.store(outcome)
        outcome.set(collective.close_call(builder, self.plan, outcome.get()))
        finish_check(outcome)
        if mode.is_forward:
            outputs.own_tangents(frame, outcome)
        with outcome.if_ok():
            if mode.is_forward:
                returned = outputs.tangents(frame)
            else:
                _, entries = self.parameters.adjoints.gradients(self.values)
                entries = without_function(self.context, builder, self.plan, entries)
                returned = gradients_type(self.plan), entries
            if mode.returns_primal:
                returned = outputs.pack(frame, [returned, outputs.primal(frame, outcome)])
            finite.emit_check(frame, outcome, self.values, returned)
            builder.store(returned[1], self.returned)
        frame.release()
        if frame.is_nested:
            for copy in shadows.copies():
                self.context.nrt.decref(builder, *copy)
        else:
            frame.release_session()
        outcome.raise_if_failed(self.context, frame.get("exception", None))
        return builder.load(self.returned)

    def split(self) -> IRValue:
        frame, builder, outcome, nrt = self.frame, self.builder, self.outcome, self.context.nrt
        install_tape_runtime()
        collective.open_call(builder, self.plan)
        meminfo = nrt.meminfo_alloc_dtor(builder, frame.size, frame.destructor())
        self._open(nrt.meminfo_data(builder, meminfo))
        finish_check = start_check(frame, self.values, _compile_for_python)
        self._choose_sweeps()
        self._keep_shadows()
        with outcome.if_ok():
            self._open_tape()
        self._run()
        self._restart()
        frame.verify(outcome)
        outcome.set(collective.close_call(builder, self.plan, outcome.get(), frame.pointer))
        finish_check(outcome)
        return self._finish_split(meminfo, frame.get("exception", None))

    def nested_split(self) -> IRValue:
        frame, builder, outcome, nrt = self.frame, self.builder, self.outcome, self.context.nrt
        memory = nrt.meminfo_alloc(builder, frame.size)
        self._open(nrt.meminfo_data(builder, memory))
        self._keep_shadows()
        tape, owner = nested.open_tape(frame, outcome)
        frame.set(tape, "tape")
        shadows = self._check_nested()
        self._run()
        exception = frame.get("exception", None)
        nrt.incref(builder, HANDLE, memory)
        nested.give_to_tape(frame, outcome, tape, [*shadows.copies(), (HANDLE, memory)])
        with builder.if_then(builder.not_(outcome.is_ok())):
            frame.drop_result()
        nrt.decref(builder, HANDLE, memory)
        return self._finish_split(owner, exception)

    def _seed(self) -> None:
        frame = self.frame
        if self.plan.facts.is_result_active and not (
            self.plan.call.mode.is_forward or frame.is_split
        ):
            for lane in frame.lanes:
                frame.set(frame.field("result", lane).type.pointee(1.0), "result", lane)

    def _open_tape(self) -> None:
        tape = call_external(self.builder, "revertase_tape_open", POINTER)
        self.frame.set(tape, "tape")
        self.outcome.fail_if(cgutils.is_null(self.builder, tape), NO_SHADOW_MEMORY)

    def _restart(self, call: _Caller | None = None) -> None:
        """For as long as the tape runs out, and the plan has a version with more checkpoints."""
        frame, builder, outcome = self.frame, self.builder, self.outcome
        if not self.plan.separate.may_run_out:
            return
        test = builder.append_basic_block("restart")
        builder.branch(test)
        builder.position_at_end(test)
        has_run_out = builder.or_(outcome.equals(OUT_OF_MEMORY), outcome.equals(NOT_UNDONE))
        with cgutils.if_unlikely(builder, has_run_out):
            if frame.is_split:
                call_external(builder, "revertase_tape_close", ir.VoidType(), frame.get("tape"))
                frame.set(POINTER(None), "tape")
            guards.ask_for_restart(frame, outcome)
            with builder.if_then(outcome.is_ok()):
                for lane in (None, *frame.lanes):
                    frame.drop_result(lane)
                self._seed()
                if frame.is_split:
                    self._open_tape()
                self._run(call)
                builder.branch(test)

    def _check_nested(self) -> nested.Shadows:
        shadows = nested.Shadows(self.frame, self.values)
        shadows.check_and_stage(self.outcome)
        guards.allocate_private_shadows(self.frame, self.outcome)
        return shadows

    def _keep_shadows(self) -> None:
        for position, numba_type in self.frame.kept.items():
            self.context.nrt.incref(self.builder, numba_type, self.values[position])
            self.frame.set(self.values[position], "kept", position)

    def _finish_split(self, meminfo: IRValue, exception: IRValue) -> IRValue:
        frame, builder, outcome = self.frame, self.builder, self.outcome
        with builder.if_else(outcome.is_ok()) as (succeeded, failed):
            with succeeded:
                token = types.intp, self._token()
                parts = [self._handle(meminfo), token, outputs.primal(frame, outcome)]
                builder.store(outputs.pack(frame, parts)[1], self.returned)
                frame.drop_result()
            with failed:
                self.context.nrt.decref(builder, HANDLE, meminfo)
        outcome.raise_if_failed(self.context, exception)
        return builder.load(self.returned)

    def _token(self) -> IRValue:
        """Compiled code has it in the tape's type."""
        if not self.from_python:
            return WORD(0)
        return self.builder.ptrtoint(load_address(self.builder, self.plan), WORD)

    def _handle(self, meminfo: IRValue) -> Typed:
        array = self.context.make_array(FRAME_HANDLE)(self.context, self.builder)
        data = self.builder.bitcast(self.frame.pointer, POINTER)
        self.context.populate_array(
            array, data=data, shape=[WORD(1)], strides=[WORD(1)], itemsize=WORD(1), meminfo=meminfo
        )
        return FRAME_HANDLE, array._getvalue()

    def _open(self, memory: IRValue) -> None:
        self.frame.place_at(memory)
        self.frame.zero()
        self.parameters.fill_frame()

    def _choose_sweeps(self) -> None:
        """Check the call, and make the shadows that are missing."""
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
        """Each path has its own call, so that the plain one leaves its arguments in registers.

        A body that can be inlined has no tape, so they need not even be kept for a restart.
        """
        frame, builder, outcome = self.frame, self.builder, self.outcome
        version = self.plan.separate
        body = None if self.from_python else version.inlinable

        def plain() -> None:
            guards.allocate_private_shadows(frame, outcome)
            call = functools.partial(call_directly, self.context, builder, version.sweeps[0], body)
            self._run(call)

        if not self.plan.facts.arrays and not self.plan.facts.access_paths.roots:
            plain()
            return self._restart()
        self.parameters.for_sweep()  # makes the adjoints' slots, which both paths share
        is_doubtful = guards.needs_slow_path(frame, self.from_python)
        with builder.if_else(is_doubtful, likely=False) as (doubtful, certain):
            with doubtful, own_variables(builder):
                with frame.gathered() as whole:
                    guards.take_slow_path(whole, outcome, self.from_python)
                self._run(self._call_on_copies if body else None)
                if body:
                    self._restart(self._call_on_copies)
            with certain:
                plain()
        if not body:
            self._restart()

    def _call_on_copies(self, arguments: list[IRValue]) -> IRValue:
        """The addresses of our variables do not escape, so the plain path has them in registers."""
        builder, given = self.builder, set(map(id, self.values.values()))
        copies = {
            place: cgutils.alloca_once_value(builder, builder.load(each))
            for place, each in enumerate(arguments)
            if isinstance(each, ir.AllocaInstr) and id(each) not in given
        }
        passed = [copies.get(place, each) for place, each in enumerate(arguments)]
        status = call_sweep(self.frame, 0, passed)
        for place, copy in copies.items():
            builder.store(builder.load(copy), arguments[place])
        return status

    def _run(self, call: _Caller | None = None) -> None:
        frame, arguments = self.frame, self.parameters.for_sweep()
        with self.outcome.if_ok():
            self.outcome.set(call(arguments) if call else call_sweep(frame, 0, arguments))


def call_sweep(frame: Frame, index: int, arguments: Sequence[IRValue]) -> IRValue:
    """Call the sweep that the guards chose. Only a split derivative has a second: the reverse."""
    if frame.is_nested:
        return nested.call_linked(frame, ".reverse" * index, arguments)
    signature = ir.FunctionType(STATUS, [argument.type for argument in arguments])
    function = frame.builder.bitcast(frame.get("function", index), signature.as_pointer())
    return frame.builder.call(function, arguments)
