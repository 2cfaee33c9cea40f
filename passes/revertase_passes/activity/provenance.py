"""Provenance: whether a result that is equal in all processes is one number, or equal by chance.

After `allreduce(mine, total)`, `sqrt(total[0])` is one number, and is seeded once. A process's own
part of a loss is a term of a sum, even if by symmetry all the terms are the same.
"""

from collections import defaultdict

from revertase_passes.activity.varied import Varied
from revertase_passes.analysis.aliases import Object
from revertase_passes.analysis.calls import Call
from revertase_passes.ir.graph import postorder
from revertase_passes.ir.patterns import choices_of
from revertase_passes.ir.values import Argument, Instruction, Value, i64, number_of
from revertase_passes.marks.messages import Communication, Provenance, communication_of
from revertase_passes.request import Activity

_Node = Value | Object
_SHARING = (Communication.SPREADS, Communication.REPLICATES)


def note_provenance(varied: Varied) -> None:
    """Fills in the last operand of each `RESULT` call. The analyses still hold."""
    program = varied.program
    for call in program.live:
        if communication_of(call) is Communication.RESULT:
            call.operands[-1] = i64(_Slice(varied, call).provenance())


class _Slice:
    """The varied data that a result is computed from, as far back as the messages."""

    def __init__(self, varied: Varied, result: Instruction) -> None:
        self._varied, self._program = varied, varied.program
        self._calls, self._places = varied.program.calls, varied.aliases.places
        self._slots: list[_Node] = [*self._places(self._calls.custom_inputs(result)[0])]
        self._owners = {each: f for f in self._program.functions for each in f.arguments}
        self._writers: dict[_Node, list[Instruction]] = defaultdict(list)
        for each in self._program.live:
            if each is not result and each.block not in self._program.raising:
                written = (o for v in self._calls.written_operands(each) for o in self._places(v))
                for holder in (*written, *varied.aliases.returned.get(each, ())):
                    self._writers[holder].append(each)
        self._collects = Communication.COLLECTS in map(communication_of, self._program.live)
        self._found = Provenance(0)

    def provenance(self) -> Provenance:
        postorder(self._slots, self._sources)
        writers = (each for slot in self._slots for each in self._writers[slot])
        stored = [each.operands[0] for each in writers if each.opcode == "store"]
        may_be_zero = 0 in map(number_of, postorder(stored, choices_of))
        return self._found | Provenance.ZERO * may_be_zero

    def _sources(self, node: _Node) -> list[_Node]:
        if isinstance(node, Object):
            return self._contents(node)
        if not isinstance(node, Argument):
            assert isinstance(node, Instruction)
            return self._inputs(node)
        function = self._owners[node]
        if function is self._program.entry:
            self._found |= Provenance.OWN
        position = function.arguments.index(node)
        return self._varied.data_in(e.operands[position] for e in self._program.callers[function])

    def _contents(self, holder: Object) -> list[_Node]:
        writers = self._writers[holder]
        if collectives := [each for each in writers if communication_of(each) in _SHARING]:
            self._found |= Provenance.COMBINED * any(map(self._combines, collectives))
            return []
        is_argument = holder.region and holder.region.activity is Activity.ACTIVE
        if is_argument or any(map(communication_of, writers)):
            self._found |= Provenance.OWN
        return [e for i in writers if not communication_of(i) for e in self._inputs(i)]

    def _combines(self, call: Instruction) -> bool:
        """A broadcast of parameters combines nothing, but one that follows a reduction does."""
        if communication_of(call) is Communication.SPREADS:
            return self._collects
        given = (call.operands[at] for at in self._calls.custom_rule(call).reads)
        return bool(self._varied.data_in(given))

    def _inputs(self, each: Instruction) -> list[_Node]:
        operands, kind = each.operands, self._calls.kind(each)
        if each.opcode == "store":
            operands = operands[:1]
        elif kind in (Call.COPY, Call.FILL, Call.ACCUMULATE):
            operands = operands[1:2]
        elif kind is Call.CUSTOM:
            operands = self._calls.custom_inputs(each)
        return self._varied.data_in(operands)
