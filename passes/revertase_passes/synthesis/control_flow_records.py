"""Control flow records: what the reverse sweep needs to find its way, as values to be planned.

These are the path taken at a join, the length of a loop that is not counted, and the record in
which a callee leaves what its own reverse sweep needs. The adjoints that the forward sweep has
already found are such values too.
"""

from functools import cached_property

from revertase_passes.analysis.adjoint_schedule import AdjointSchedule, is_untaped, schedule_of
from revertase_passes.analysis.cfg import deciding_branch
from revertase_passes.analysis.loops import Loop
from revertase_passes.analysis.nests.iterations import Nests
from revertase_passes.analysis.overwrites import Overwrites
from revertase_passes.analysis.program import defined_callee
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.locations import location_of_copy
from revertase_passes.ir.patterns import operands_if
from revertase_passes.ir.types import I1, I8, I32, I64, PTR
from revertase_passes.ir.values import (
    Argument,
    Block,
    Function,
    Instruction,
    Value,
    constant,
    i64,
    zero,
)
from revertase_passes.marks.checkpoints import is_replay
from revertase_passes.request import CustomRule
from revertase_passes.synthesis.frames import Frame
from revertase_passes.synthesis.round_trips import adjoint_outputs, zeroed_slots
from revertase_passes.synthesis.shadows import Shadows
from revertase_passes.synthesis.stand_ins import withhold_replaced
from revertase_passes.tape.reverse_cfg import ReverseCFG
from revertase_passes.tape.untouched import is_written_only_beyond


class ControlFlowRecords:
    """`paths` maps a fork to a selector and the predecessor for each of its values, from 0 up."""

    def __init__(self, function: Function, shadows: Shadows, overwrites: Overwrites) -> None:
        self.reverse_cfg = reverse_cfg = ReverseCFG(function, shadows.shadowed)
        for each in filter(is_untaped, function.instructions()):
            if not defined_callee(each):  # a derivative of the derivative must not see the mark
                del each.metadata[AdjointSchedule.UNTAPED]
        self._aliases = shadows.activity.aliases
        self.record = Argument(PTR, "record")
        function.arguments.append(self.record)
        self.paths = {fork: self._path(fork) for fork in reverse_cfg.forks}
        self.trips = {loop: loop.trips or _count(loop) for loop in reverse_cfg.loops}
        calls = [i for i in function.instructions() if i.callee in shadows.activity.functions]
        self.records = {
            call: _allocate_record(shadows.frames[function], call)
            for call in calls
            if schedule_of(call) is None
        }
        for call in filter(schedule_of, calls):
            call.operands.append(zero(PTR))  # its round trip will have the record
        # Where each call that is reversed at once adds the adjoints of its operands.
        self.at_once: dict[Instruction, list[Value]] = {
            call: [] for call in calls if schedule_of(call) is AdjointSchedule.AT_ONCE
        }
        self.totals = self._total_adjoints(function, shadows)
        for call in calls:
            if schedule_of(call) is AdjointSchedule.DEFERRED:
                withhold_replaced(call)
        self.rule_records: dict[Instruction, Instruction] = {}
        # Pointers through which a deferred call reads, or that a rule was told are intact.
        self.reread: list[tuple[Instruction, Value]] = [
            (call, operand)
            for call in calls
            if schedule_of(call) is AdjointSchedule.DEFERRED
            and not is_replay(call)  # which keeps its own
            for operand in call.operands
            if not _is_of_tape(operand, shadows.frames[function])
        ]
        for call in shadows.activity.custom_calls:
            if shadows.program.owner[call.block] is function:
                hints = self._intact(call, shadows.program.calls.custom_rule(call), overwrites)
                self.rule_records[call] = _call_rule(shadows, shadows.frames[function], call, hints)

    def _total_adjoints(self, function: Function, shadows: Shadows) -> dict[Value, list[Value]]:
        """What the calls that are reversed at once add, in all, to the adjoint of each operand."""
        slots: dict[Value, list[Instruction]] = {}
        for call, outputs in self.at_once.items():
            for operand, type in adjoint_outputs(call, shadows):
                if operand not in slots:
                    slots[operand] = zeroed_slots(Builder(function.entry, 0), type, shadows.width)
                outputs += slots[operand]
        if not slots or self.reverse_cfg.last is None:
            return {}
        end = Builder.before_terminator(self.reverse_cfg.last)
        return {
            operand: [end.load(slot.element, slot, f"{operand.name}.total") for slot in lanes]
            for operand, lanes in slots.items()
        }

    def _intact(self, call: Instruction, rule: CustomRule, overwrites: Overwrites) -> list[Value]:
        if not rule.asks_intact:
            return []
        mask = 0
        for bit, position in enumerate(rule.reads):
            is_intact = overwrites.obstacle(call, call.operands[position]) is None
            if is_intact or self._is_passed_by(call, rule, position, overwrites):
                mask |= 1 << bit
                self.reread.append((call, call.operands[position]))
        return [i64(mask)]

    def _is_passed_by(
        self, call: Instruction, rule: CustomRule, position: int, overwrites: Overwrites
    ) -> bool:
        """Whether later writes to the same array miss the matrix that the call reads."""
        pointer, program = call.operands[position], self._aliases.program
        writers = overwrites.writers_of(pointer)
        if writers is None or program.owner[call.block] is not program.entry:
            return False
        operands = call.operands
        sizes = (
            [operands[m], operands[n], i64(b)] for p, m, n, b in rule.matrices if p == position
        )
        return any(is_written_only_beyond(self._nests, call, pointer, s, writers) for s in sizes)

    @cached_property
    def _nests(self) -> Nests:
        return Nests(self._aliases, self._aliases.program.entry)

    def _path(self, fork: Block) -> tuple[Value, list[Block]]:
        if decided := deciding_branch(fork, self.reverse_cfg.dominators, self.reverse_cfg.sources):
            condition, if_true, if_false = decided
            return condition, [if_false, if_true]
        sources = self.reverse_cfg.sources[fork]
        type = I1 if len(sources) == 2 else I8 if len(sources) <= 256 else I32
        numbers = [constant(type, number) for number in range(len(sources))]
        return fork.insert(0, Instruction("phi", type, numbers, "path", targets=sources)), sources


def _is_of_tape(value: Value, frame: Frame) -> bool:
    return frame.tape in operands_if(value, "call")


def _count(loop: Loop) -> Value:
    return Builder(loop.exit).phi(I64, "trips", (loop.counter.incoming(loop.latch), loop.latch))


def _allocate_record(frame: Frame, call: Instruction) -> Instruction:
    """Its size is filled in once the callee's tape is laid out."""
    builder = Builder.before(call, location_of_copy(call))
    record = frame.from_tape(builder, i64(0), "record")
    call.operands.append(record)
    return record


def _call_rule(
    shadows: Shadows, frame: Frame, call: Instruction, hints: list[Value]
) -> Instruction:
    """Call the forward half of a custom rule in place of its function. It makes its own record."""
    derivative = frame.module.functions[shadows.program.calls.custom_rule(call).derivative or ""]
    slot = Builder(frame.function.entry, 0).alloca(PTR, "record.slot")
    position = call.block.instructions.index(call)
    Builder(call.block, position).store(zero(PTR), slot)
    call.operands += [*shadows.companions(call, None), frame.tape, slot, *hints]
    call.callee, call.call = derivative, None
    return Builder(call.block, position + 2, location_of_copy(call)).load(PTR, slot, "record")
