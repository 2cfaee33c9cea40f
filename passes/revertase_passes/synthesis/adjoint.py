"""Reverse mode: write each active function's reverse sweep, following its tape plan.

Afterwards a function `f` is its own forward sweep, and fills the tape and its `record`. Then
`f.reverse(record, failure, outputs...)` retraces its blocks, each loop as a loop that counts down,
and stores the adjoint of each active argument in an output, one per lane.
"""

from collections.abc import Container, Mapping
from dataclasses import dataclass
from functools import partial

from revertase_passes.activity.infinities import possibly_infinite
from revertase_passes.analysis.adjoint_schedule import AdjointSchedule, schedule_of
from revertase_passes.analysis.calls import Call
from revertase_passes.analysis.loops import Loop
from revertase_passes.analysis.program import defined_callee
from revertase_passes.ir import intrinsics
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.locations import location_of_copy
from revertase_passes.ir.types import I1, I32, I64, PTR, VOID
from revertase_passes.ir.values import (
    Argument,
    Block,
    Function,
    Instruction,
    Value,
    constant,
    i64,
    undef,
    zero,
)
from revertase_passes.marks import checkpoints as marks
from revertase_passes.marks import restarts
from revertase_passes.synthesis.adjoint_instructions import BlockAdjoint
from revertase_passes.synthesis.adjoint_values import AdjointValues
from revertase_passes.synthesis.control_flow_records import ControlFlowRecords
from revertase_passes.synthesis.frames import Frame, exception_in
from revertase_passes.synthesis.recall import Recall, Site
from revertase_passes.synthesis.round_trips import (
    adjoint_outputs,
    declare_round_trip,
    define_round_trip,
    uses_tape,
)
from revertase_passes.synthesis.shadows import Shadows
from revertase_passes.synthesis.tape_layout import Tape
from revertase_passes.tape.plan import TapePlan
from revertase_passes.utils.rewriter import rewrite
from revertase_passes.utils.ssa import promote_slots


@dataclass(frozen=True)
class Sweep:
    """A function's reverse sweep, and the tape that it reads."""

    frame: Frame
    tape: Tape


def synthesise_adjoints(
    shadows: Shadows,
    flows: Mapping[Function, ControlFlowRecords],
    plans: Mapping[Function, TapePlan],
) -> dict[Function, Sweep]:
    sweeps = {
        function: Sweep(
            _declare_reverse(function, shadows),
            Tape(shadows.frames[function], flows[function], plan),
        )
        for function, plan in plans.items()
    }
    scheduled = shadows.program.scheduled_calls(AdjointSchedule.AT_ONCE, AdjointSchedule.DEFERRED)
    callees = dict.fromkeys(filter(None, map(defined_callee, scheduled)))
    trips = {each: declare_round_trip(each, shadows) for each in callees if each in sweeps}
    infinite = possibly_infinite(shadows.activity)
    for function in sweeps:
        for call, record in flows[function].records.items():
            assert isinstance(call.callee, Function)
            record.operands[1] = i64(sweeps[call.callee].tape.record_type.size)
        _Reversal(function, shadows, flows[function], sweeps, trips, infinite).write()
    for allocation in dict.fromkeys(site for plan in plans.values() for site in plan.retained):
        _retain(allocation, shadows)
    for callee, trip in reversed(trips.items()):  # an inner one may relieve its caller of the tape
        forward, sweep = shadows.frames[callee], sweeps[callee]
        define_round_trip(trip, forward, sweep.frame.function, sweep.tape.record_type, shadows)
        for call in shadows.program.callers[callee]:
            totals = flows[shadows.program.owner[call.block]].at_once.get(call, [])
            call.callee, call.operands = trip, [*call.operands[:-1], *totals]
            if not uses_tape(forward):
                call.operands[callee.arguments.index(forward.tape)] = zero(PTR)
    _remove_steering(shadows, scheduled)
    _answer_by_rule(shadows)
    return sweeps


def _answer_by_rule(shadows: Shadows) -> None:
    """Code with no tape must draw and ask what a rule does, since a replay runs the rule."""
    program = shadows.program
    for call in shadows.activity.custom_calls:
        is_untaped = program.calls.kind(call) is Call.CUSTOM  # or it calls its derivative by now
        if is_untaped and (answer := program.calls.custom_rule(call).answer):
            call.callee, call.call = program.module.functions[answer], None


def _remove_steering(shadows: Shadows, scheduled: list[Instruction]) -> None:
    """What told synthesis when to reverse what would be false of the derivative."""
    program = shadows.program
    deferred = {call for call in scheduled if schedule_of(call) is AdjointSchedule.DEFERRED}
    for call in program.scheduled_calls(*AdjointSchedule):
        call.metadata = location_of_copy(call)

    def without_steering(builder: Builder, each: Instruction) -> Value | None:
        if each.calls(intrinsics.PREFIX + intrinsics.PROVISIONAL):
            return each.operands[0]
        is_dropped = each in deferred or marks.UNSEEN in each.metadata
        return undef(each.type) if is_dropped or each.calls(intrinsics.SEED) else None

    for function in program.module.definitions() if scheduled else ():
        rewrite(function, without_steering)


def _declare_reverse(function: Function, shadows: Shadows) -> Frame:
    module = shadows.program.module
    frame = Frame(module, module.define(f"{function.name}.reverse", VOID))
    outputs = [
        Argument(PTR, f"{argument.name}.adjoint")
        for argument in shadows.activity.active_arguments(function.arguments)
        for _ in range(shadows.width)
    ]
    frame.function.arguments = [Argument(PTR, "record"), frame.failure, *outputs]
    return frame


def _retain(call: Instruction, shadows: Shadows) -> None:
    frame = shadows.frames[shadows.program.owner[call.block]]
    kind = shadows.program.calls.kind(call)
    builder = Builder.before(call) if kind is Call.RELEASE else Builder.after(call)
    if kind is Call.TAPE_ALLOC:
        frame.keep(builder, call.operands[0], intrinsics.TAPE_ADOPT)
    else:
        frame.keep(builder, call.operands[0] if kind is Call.RELEASE else call)


class _Reversal:
    def __init__(
        self,
        primal: Function,
        shadows: Shadows,
        flow: ControlFlowRecords,
        sweeps: Mapping[Function, Sweep],
        trips: Mapping[Function, Function],
        infinite: Container[object],
    ) -> None:
        self._trips = trips
        self._is_recursive = primal in shadows.program.recursive  # its stack may run out
        self._primal = primal
        self._shadows = shadows
        self._activity = shadows.activity
        self._flow = flow
        self._reverse_cfg = flow.reverse_cfg
        self._sweeps = sweeps
        self._infinite = infinite
        self._frame = sweeps[primal].frame
        self._tape = sweeps[primal].tape
        self._function = self._frame.function
        self._adjoints = AdjointValues(
            shadows, self._reverse_cfg.forest, self._function.add_block("entry")
        )
        self._recall = Recall(self._tape)
        self._recall.given[flow.record] = self._function.arguments[0]
        self._reversed = {
            block: self._function.add_block(f"{block.name}.reverse")
            for block in reversed(self._reverse_cfg.stops)
        }
        self._entrances = dict(self._reversed)
        self._before: dict[Loop | None, Site | None] = {None: None}

    def write(self) -> None:
        reverse_cfg, entry = self._reverse_cfg, Builder(self._function.entry)
        if reverse_cfg.last is None:  # it always raises
            entry.unreachable()
            return
        start = Site(entry, None, None)
        for value, total in self._flow.totals.items():
            self._adjoints.add(entry, value, [self._recall.value(each, start) for each in total])
        self._adjoints.flush(entry)
        for loop in reverse_cfg.loops:
            self._open_loop(loop)
        entry.jump(self._entrance(reverse_cfg.last))
        for block in reversed(reverse_cfg.stops):
            self._reverse_block(block)
        promote_slots(self._function, self._adjoints.slots)
        self._frame.insert_checks()

    def _entrance(self, block: Block) -> Block:
        """Where the reverse sweep goes on reaching the end of `block`, from outside any loop."""
        return self._entrances[self._reverse_cfg.resume[block]]

    def _open_loop(self, loop: Loop) -> None:
        """Give the reversed loop a preheader, a counter and, if it has a chain, a current row."""
        top, before = self._reversed[loop.latch], self._function.add_block("loop.reverse")
        self._entrances[loop.latch] = before
        Builder(before).jump(top)
        site = Site(Builder.before_terminator(before), loop.parent, self._before[loop.parent])
        self._before[loop] = site
        trips = self._recall.value(self._flow.trips[loop], site)
        first = site.builder.sub(trips, i64(1), flags=("nuw", "nsw"))
        self._recall.given[loop.counter] = Builder(top).phi(I64, loop.counter.name, (first, before))
        if loop in self._tape.chains:
            row, last = self._tape.chains[loop]
            # Frozen, or LLVM would load it in the loop, through a phi of the record and the rows.
            final = site.builder.emit(Instruction("freeze", PTR, [self._recall.value(last, site)]))
            self._recall.given[row] = Builder(top).phi(PTR, "row", (final, before))

    def _reverse_block(self, block: Block) -> None:
        loop = self._reverse_cfg.forest.loop_of(block)
        builder = Builder(self._reversed[block])
        site = Site(builder, loop, self._before[loop])
        recall = partial(self._recall.value, site=site)
        body = BlockAdjoint(self._shadows, self._infinite, self._adjoints, builder, recall)
        body.reverse(block, partial(self._reverse_call, site))
        phis = {
            p: self._adjoints.take(builder, p) for p in block.phis if p in self._activity.values
        }
        self._adjoints.flush(builder)
        if loop and block is loop.header:
            self._close_loop(loop, builder, phis)
        elif block in self._flow.paths:
            selector, sources = self._flow.paths[block]
            edges = [self._edge(phis, source, self._entrance(source)) for source in sources]
            if selector.type is I1:
                builder.branch(recall(selector), edges[1], edges[0])
            else:
                builder.switch(recall(selector), edges[0], list(enumerate(edges))[1:])
        elif self._reverse_cfg.sources[block]:
            source = self._reverse_cfg.sources[block][0]
            builder.jump(self._edge(phis, source, self._entrance(source)))
        else:
            self._store_outputs(builder)

    def _edge(self, phis: Mapping[Instruction, list[Value]], source: Block, onward: Block) -> Block:
        """A block that hands each phi's adjoint to the value that came from `source`."""
        builder = Builder(self._function.add_block("edge.reverse"))
        for phi, adjoint in phis.items():
            self._adjoints.add(builder, phi.incoming(source), adjoint)
        self._adjoints.flush(builder)
        builder.jump(onward)
        return builder.block

    def _close_loop(
        self, loop: Loop, builder: Builder, phis: Mapping[Instruction, list[Value]]
    ) -> None:
        counter = self._recall.given[loop.counter]
        assert isinstance(counter, Instruction)
        again = self._edge(phis, loop.latch, self._reversed[loop.latch])
        leave = self._edge(phis, loop.preheader, self._entrance(loop.preheader))
        counter.add_incoming(builder.add(counter, i64(-1), flags=("nsw",)), again)
        if loop in self._tape.chains:
            row = self._recall.given[self._tape.chains[loop][0]]
            assert isinstance(row, Instruction)
            row.add_incoming(builder.load(PTR, row, "row.previous"), again)
        builder.branch(builder.icmp("eq", counter, i64(0)), leave, again)

    def _reverse_call(self, site: Site, call: Instruction) -> None:
        assert isinstance(call.callee, Function)
        if call in self._flow.rule_records:
            self._reverse_rule(site, call)
            return
        builder = site.builder
        outputs = [
            (operand, type, self._adjoints.scratch(type, "output"))
            for operand, type in adjoint_outputs(call, self._shadows)
        ]
        slots = [slot for *_, lanes in outputs for slot in lanes]
        if schedule_of(call) is AdjointSchedule.DEFERRED:
            self._run_deferred(site, call, slots)
        else:
            record = self._recall.value(self._flow.records[call], site)
            reverse = self._sweeps[call.callee].frame.function
            reversed_call = builder.call(reverse, (record, self._frame.failure, *slots))
            if self._activity.may_fail_in_reverse or self._is_recursive:
                self._frame.derived_call(reversed_call)
        for operand, type, lanes in outputs:
            self._adjoints.add(builder, operand, [builder.load(type, slot) for slot in lanes])

    def _run_deferred(self, site: Site, call: Instruction, totals: list[Instruction]) -> None:
        """It may raise, if only for want of memory; the forward sweep's exception slot is gone."""
        assert isinstance(call.callee, Function)
        builder, failure, aliases = site.builder, self._frame.failure, self._activity.aliases
        request = aliases.program.request
        own: dict[Value, Value] = {self._shadows.frames[self._primal].failure: failure}
        if request.exception is not None:
            exception = aliases.places(aliases.program.entry.arguments[request.exception])
            slots = (each for each in call.operands if aliases.places(each) == exception)
            own |= dict.fromkeys(slots, exception_in(builder, failure))
        for total in totals:
            builder.store(zero(total.element), total)
        builder.store(zero(I32), failure)  # as it is already, but a loop would seem to carry it
        operands = [own.get(each) or self._recall.value(each, site) for each in call.operands[:-1]]
        status = builder.call(self._trips[call.callee], (*operands, *totals))
        last = status
        if marks.is_replay(call):  # one that has failed has left memory as it was at some step
            last = marks.call_runtime(self._frame.module, builder, marks.FINISH, operands[0])
        self._frame.derived_call(last)
        if status.type is not VOID:
            succeeded = builder.icmp("eq", status, constant(status.type, request.success[0]))
            outcome = builder.select(succeeded, zero(status.type), status)
            self._frame.derived_call(builder.store(outcome, failure))

    def _reverse_rule(self, site: Site, call: Instruction) -> None:
        builder, failure = site.builder, self._frame.failure
        floats = [each for each in call.operands if each.type.is_float]
        outputs = [self._adjoints.scratch(each.type, "output") for each in floats]
        slots = [lanes[lane] for lane in range(self._shadows.width) for lanes in outputs]
        for slot in slots:  # a call that raised, and was caught, has no record and stores nothing
            builder.store(zero(slot.element), slot)
        record = self._recall.value(self._flow.rule_records[call], site)
        reverse = self._frame.module.functions[f"{call.callee_name}.reverse"]
        module, externals = self._frame.module, self._shadows.program.request.externals.values()
        rule = next(e.rule for e in externals if e.rule and e.rule.derivative == call.callee_name)
        paused = rule.has_effects and restarts.call_runtime(module, builder, restarts.PAUSE)
        status = builder.call(reverse, (record, *slots, exception_in(builder, failure)))
        if paused:  # what it asks of foreign code is no part of the forward sweep
            restarts.call_runtime(module, builder, restarts.RESUME, paused)
        self._frame.derived_call(builder.store(status, failure))
        for operand, lanes in zip(floats, outputs, strict=True):
            self._adjoints.add(builder, operand, [builder.load(operand.type, at) for at in lanes])

    def _store_outputs(self, builder: Builder) -> None:
        outputs = iter(self._function.arguments[2:])
        for argument in self._activity.active_arguments(self._primal.arguments):
            type = self._shadows.output_type(self._primal, argument)
            for adjoint in self._adjoints.take(builder, argument, type):
                builder.store(adjoint, next(outputs))
        builder.ret()
