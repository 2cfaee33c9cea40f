"""Varied values and bytes: those that depend on an active argument, with their kinds of float.

This is the type analysis too. LLVM moves floats as integers and copies memory without a type, so
the type of a derivative cannot be read off an instruction: it flows, with the dependence, from the
floats that the request declares and from typed arithmetic. An `i64` loaded from an active double
has a `double` derivative. Once integer arithmetic touches it, it has none that we know: it is
*opaque*, which is an error only if the result is useful.
"""

from collections.abc import Iterable
from math import gcd

from revertase_passes.analysis.aliases import Aliases, Object
from revertase_passes.analysis.calls import Call
from revertase_passes.analysis.program import Worklist, defined_callee
from revertase_passes.analysis.spans import START, Cells, Span, length_of
from revertase_passes.ir.types import FLOATS, Type, vector
from revertase_passes.ir.values import INTEGER_ARITHMETIC, Instruction, Value
from revertase_passes.marks.messages import MESSAGE, Communication, communication_of
from revertase_passes.request import Activity

OPAQUE = Type("other", "opaque")

_KEEPING_BITS = INTEGER_ARITHMETIC | {"trunc", "zext", "sext", "insertvalue", "extractvalue"}
_KEEPING_BITS |= {"insertelement", "extractelement", "shufflevector"}


def _carried(holder: Type, element: Type) -> Type:
    """The derivative's type, for a value of type `holder` that is made of floats `element`."""
    if element is OPAQUE or holder.size % element.size:
        return OPAQUE
    if not holder.is_int:
        return holder if holder.scalar is element else OPAQUE
    return element if holder.size == element.size else vector(element, holder.size // element.size)


class Varied:
    def __init__(self, aliases: Aliases) -> None:
        self.aliases = aliases
        self.program = program = aliases.program
        self.types: dict[Value, Type] = {}
        self.cells: dict[Object, Cells[Type]] = {}
        self.source: dict[Value | Object, str] = {}  # one argument that each depends on
        self.packed: set[Object] = set()  # whose floats may lie at any byte, as in packed records
        self.custom_calls: dict[Instruction, str] = {}  # with varied inputs, and their source
        self._work = Worklist(program.live)
        for each in aliases.regions:
            assert each.region
            if each.region.activity is Activity.ACTIVE:
                for offset, name in each.region.floats:
                    span = START.moved(offset, each.region.stride)
                    self._fill(each, span, FLOATS[name], each.region.name)
                    if gcd(*span) % FLOATS[name].size:
                        self.packed.add(each)
        parameters = zip(program.entry.arguments, program.request.parameters, strict=True)
        for argument, parameter in parameters:
            if argument.type.is_float and parameter.activity is Activity.ACTIVE:
                self._mark(argument, argument.type, parameter.name)
        for instruction in self._work:
            if instruction.block not in program.raising:
                self._visit(instruction)

    def holds_floats(self, each: Object) -> bool:
        return bool(self.cells.get(each))

    def overlapping(self, address: Value, size: int) -> list[tuple[Object, Span, Span, Type]]:
        """The varied cells under an access: (object, the access's span, the cell's, its type)."""
        return [
            (holder, span, cell, type)
            for holder, span in self.aliases.places(address).items()
            if holder in self.cells
            for cell, _, type in self.cells[holder].overlapping(span, size)
        ]

    def _mark(self, value: Value, type: Type, source: str) -> None:
        before = self.types.get(value)
        if before is not type and before is not OPAQUE:
            self.types[value] = type if before is None else OPAQUE
            self.source.setdefault(value, source)
            self._work.add(self.program.users.get(value, ()))

    def _fill(self, holder: Object, span: Span, type: Type, source: str, size: int = 0) -> None:
        if holder not in self.cells:
            self.cells[holder] = Cells(holder.prefix)
        if self.cells[holder].add(span, size or type.size, type):
            self.source.setdefault(holder, source)
            self._work.notify(holder)

    def _pack(self, objects: Iterable[Object]) -> None:
        for each in objects:
            if each not in self.packed:
                self.packed.add(each)
                self._work.notify(each)

    def _inherit(self, value: Value, operands: Iterable[Value], type: Type | None) -> None:
        """`value` depends on `operands`; with no `type`, it moves their bits unchanged."""
        for operand in operands:
            if known := self.types.get(operand):
                result = OPAQUE if known is OPAQUE else type or known
                self._mark(value, result, self.source[operand])

    def _visit(self, instruction: Instruction) -> None:
        opcode, operands = instruction.opcode, instruction.operands
        kind = self.program.calls.kind(instruction)
        if opcode == "load":
            self._load(instruction)
        elif opcode == "store":
            self._store(operands[0], operands[1])
            if operands[0] in self.types and 0 < instruction.align < operands[0].type.align:
                places = self.aliases.places(operands[1]).items()
                self._pack(each for each, span in places if span.stride == 1 and not each.region)
        elif kind is Call.ACCUMULATE:
            self._store(operands[1], operands[0])
        elif kind is Call.COPY:
            self._copy(instruction)
        elif kind is Call.CUSTOM:
            self._custom(instruction)
        elif callee := defined_callee(instruction):
            for argument, operand in zip(callee.arguments, operands, strict=False):
                self._inherit(argument, [operand], None)
        elif opcode == "ret":  # only a small integer, as other results travel through memory
            for call in self.program.callers[self.program.owner[instruction.block]]:
                self._inherit(call, operands, OPAQUE)
        elif opcode in ("phi", "select", "freeze"):
            self._inherit(instruction, operands[opcode == "select" :], None)
        elif opcode == "bitcast":
            if known := self.types.get(operands[0]):
                self._inherit(instruction, operands, _carried(instruction.type, known.scalar))
        elif rule := self.program.calls.rule(instruction):
            used = (each for position, each in enumerate(operands) if rule.depends_on(position))
            self._inherit(instruction, used, instruction.type)
        elif opcode in _KEEPING_BITS or kind is Call.PURE:
            self._inherit(instruction, operands, OPAQUE)

    def data_in(self, values: Iterable[Value]) -> list[Value | Object]:
        """Those of `values` that are varied, and the varied objects that the others point to."""
        found = (each for value in values for each in (value, *self.aliases.places(value)))
        return [each for each in found if each in self.source]

    def _custom(self, call: Instruction) -> None:
        rule, inputs = self.program.calls.custom_rule(call), self.program.calls.custom_inputs(call)
        for holder in (each for value in inputs for each in self.aliases.places(value)):
            self._work.watch(holder, call)
        sources = [self.source[each] for each in self.data_in(inputs)]
        if rule.updates and communication_of(call) not in (None, Communication.RESULT):
            sources.append(MESSAGE)
        if not sources or not (rule.derivative or rule.refusal):
            return
        source = self.custom_calls.setdefault(call, sources[0])
        results = [{each: START} for each in self.aliases.returned[call][1:]]
        for places, region in zip(
            [self.aliases.places(call.operands[0]), *results], rule.result, strict=False
        ):
            for holder, span in places.items():
                for offset, name in region.floats:
                    self._fill(holder, span.moved(offset, region.stride), FLOATS[name], source)
        for position, name in rule.updates:
            for holder, span in self.aliases.places(call.operands[position]).items():
                self._fill(holder, span.moved(0, FLOATS[name].size), FLOATS[name], source)

    def _load(self, load: Instruction) -> None:
        if load.type.is_pointer:
            return
        for holder in self.aliases.places(load.operands[0]):
            self._work.watch(holder, load)
        found = self.overlapping(load.operands[0], load.type.size)
        has_own_type = any(type is load.type for *_, type in found)
        for holder, span, _, type in found:
            # An access with byte strides overlaps every field of a record; its type says which.
            if has_own_type and type is not OPAQUE and 0 < span.stride < load.type.size:
                type = load.type
            carried = OPAQUE if self.aliases.places(load) else _carried(load.type, type)
            self._mark(load, carried, self.source[holder])

    def _store(self, value: Value, address: Value) -> None:
        if not (type := self.types.get(value)):
            return
        for holder, span in self.aliases.places(address).items():
            if type is OPAQUE:
                self._fill(holder, span, OPAQUE, self.source[value], value.type.size)
                continue
            element = type.scalar
            for distance in range(0, type.size, element.size):
                self._fill(holder, span.moved(distance), element, self.source[value])

    def _copy(self, copy: Instruction) -> None:
        size = length_of(copy.operands[2])
        for source, start in self.aliases.places(copy.operands[1]).items():
            self._work.watch(source, copy)
            if source not in self.cells:
                continue
            if source in self.packed:
                self._pack(self.aliases.places(copy.operands[0]))
            for cell, width, type in self.cells[source].overlapping(start, size):
                # A float that straddles the start or the end is copied only in part.
                is_whole = (
                    cell.stride or start.stride or 0 <= cell.offset - start.offset <= size - width
                )
                for target, end in self.aliases.places(copy.operands[0]).items():
                    span = cell.copied(start, end, size)
                    self._fill(
                        target, span, type if is_whole else OPAQUE, self.source[source], width
                    )
