"""Activity analysis: an instruction has a derivative if it is both varied and useful.

*Varied* means depending on an active argument; *useful*, reaching the result or the final contents
of an active argument. Both flow through memory and calls.
"""

from collections.abc import Iterable

from revertase_passes.activity.varied import Varied
from revertase_passes.analysis.adjoint_schedule import AdjointSchedule, is_untaped
from revertase_passes.analysis.aliases import Object, reachable
from revertase_passes.analysis.call_chains import locate
from revertase_passes.analysis.calls import Call
from revertase_passes.analysis.program import Worklist, defined_callee
from revertase_passes.analysis.spans import length_of
from revertase_passes.errors import NoRuleError
from revertase_passes.ir.types import Type
from revertase_passes.ir.values import Argument, Instruction, Value
from revertase_passes.marks.messages import communication_of
from revertase_passes.request import Activity as Annotation


class Activity:
    """`values` maps each active value to its derivative's type.

    `effects` are the stores, copies, fills and accumulations that change active memory, whether or
    not what they write is active: overwriting a value ends its derivative too.
    """

    def __init__(self, varied: Varied) -> None:
        self.aliases = aliases = varied.aliases
        self.program = program = aliases.program
        self.varied = varied
        self.visible = reachable(
            each
            for each in aliases.regions
            if each.region and each.region.activity is Annotation.ACTIVE
        )
        self.useful: set[Value | Object] = set(self.visible)
        self.custom_calls: dict[Instruction, None] = {}  # those whose rule is needed
        self._work = Worklist(reversed(program.live))
        for instruction in self._work:
            if instruction.block not in program.raising and not is_untaped(instruction):
                self._visit(instruction)
        types = self.varied.types
        self.values: dict[Value, Type] = {v: t for v, t in types.items() if v in self.useful}
        self.objects = [o for o in aliases.objects if self._is_active(o)]
        self.effects = {i for i in program.live if self._changes_active_memory(i)}
        busy = (i for i in program.live if i in self.values or i in self.effects)
        taped = (each for i in busy if (each := program.owner[i.block]) not in program.untaped)
        self.functions = program.with_callers(taped)
        self.may_fail_in_reverse = bool(
            self.custom_calls or program.scheduled_calls(AdjointSchedule.DEFERRED)
        )

    def is_active(self, instruction: Instruction) -> bool:
        return (
            instruction in self.values
            or instruction in self.effects
            or instruction.callee in self.functions
        )

    def _is_active(self, each: Object) -> bool:
        return each in self.useful and self.varied.holds_floats(each)

    def points_to_active(self, pointer: Value) -> bool:
        return any(self._is_active(each) for each in self.aliases.places(pointer))

    def _use(self, values: Iterable[Value]) -> None:
        for value in values:
            if value in self.varied.types and value not in self.useful:
                self.useful.add(value)
                if isinstance(value, Instruction):
                    self._work.add([value])
                else:
                    self._work.notify(value)

    def _read(self, pointer: Value) -> None:
        for each in self.aliases.places(pointer):
            if each not in self.useful:
                self.useful.add(each)
                self._work.notify(each)

    def _writes_useful_memory(self, instruction: Instruction, pointer: Value) -> bool:
        places = self.aliases.places(pointer)
        for each in places:
            self._work.watch(each, instruction)
        return any(each in self.useful for each in places)

    def _visit(self, instruction: Instruction) -> None:
        operands, kind = instruction.operands, self.program.calls.kind(instruction)
        if instruction.opcode == "store" or kind is Call.ACCUMULATE:
            address, value = operands if kind else reversed(operands)
            if value in self.varied.types and self._writes_useful_memory(instruction, address):
                self._use([value])
        elif kind is Call.COPY:
            if self._writes_useful_memory(instruction, operands[0]):
                self._read(operands[1])
        elif kind is Call.CUSTOM:
            self._visit_custom(instruction)
        elif callee := defined_callee(instruction):
            for argument, operand in zip(callee.arguments, operands, strict=False):
                self._work.watch(argument, instruction)
                self._use([operand] if argument in self.useful else [])
        elif instruction not in self.useful:
            return
        elif instruction.opcode == "load":
            self._read(operands[0])
        elif rule := self.program.calls.rule(instruction):
            self._use(each for position, each in enumerate(operands) if rule.depends_on(position))
        else:
            self._use(operands)

    def _visit_custom(self, call: Instruction) -> None:
        written = self.program.calls.written_operands(call)
        outputs = [
            *(o for each in written for o in self.aliases.places(each)),
            *self.aliases.returned[call],
        ]
        for each in outputs:
            self._work.watch(each, call)
        sends = communication_of(call) and self.program.calls.custom_rule(call).reads
        if call in self.varied.custom_calls and (sends or any(map(self._is_active, outputs))):
            self.custom_calls[call] = None
            for operand in self.program.calls.custom_inputs(call):
                self._use([operand])
                self._read(operand)

    def _changes_active_memory(self, instruction: Instruction) -> bool:
        operands, kind = instruction.operands, self.program.calls.kind(instruction)
        if is_untaped(instruction):
            return False
        if kind is Call.CUSTOM:
            return instruction in self.custom_calls
        if kind is Call.ACCUMULATE:
            return operands[1] in self.values and self.points_to_active(operands[0])
        if kind in (Call.COPY, Call.FILL):
            address, size = operands[0], length_of(operands[2])
        elif instruction.opcode == "store" and not self.aliases.places(operands[0]):
            address, size = operands[1], operands[0].type.size
            if operands[0].type.is_pointer:
                return False
            if operands[0].type.scalar.is_float:
                return self.points_to_active(address)
        else:
            return False
        return any(each in self.useful for each, *_ in self.varied.overlapping(address, size))

    def refuse(
        self, at: Instruction, operation: str, cause: str, data: Value | Object | None = None
    ) -> NoRuleError:
        source = self.varied.source.get(data or at)
        location = locate(self.program, at, lambda call: self.varied.data_in(call.operands))
        symbol = at.callee_name if at.opcode == "call" else None
        return NoRuleError(operation, cause, location, (source,) if source else (), symbol)

    def active_arguments(self, arguments: Iterable[Argument]) -> list[Argument]:
        return [argument for argument in arguments if argument in self.values]
