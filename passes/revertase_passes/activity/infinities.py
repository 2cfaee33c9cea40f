"""The derivatives that may be infinite, having passed through a singular or overflowing slope.

Products of those are guarded on both sides, so that a slope of exactly zero cancels them. The fact
flows with the derivative: forwards for tangents, backwards for adjoints, through memory and calls.
"""

from collections import defaultdict
from collections.abc import Iterator

from revertase_passes.activity.activity import Activity
from revertase_passes.analysis.aliases import Object
from revertase_passes.analysis.calls import Call
from revertase_passes.analysis.program import defined_callee
from revertase_passes.ir.graph import postorder
from revertase_passes.ir.values import Instruction, Value, number_of
from revertase_passes.request import Mode

Node = Value | Object


def flows(instruction: Instruction, activity: Activity) -> Iterator[tuple[Node, Node]]:
    """The (from, to) pairs along which an instruction moves data."""
    operands, places = instruction.operands, activity.aliases.places
    kind = activity.program.calls.kind(instruction)
    if instruction.opcode == "load":
        yield from ((each, instruction) for each in places(operands[0]))
    elif instruction.opcode == "store" or kind is Call.ACCUMULATE:
        address, value = operands if kind else reversed(operands)
        yield from ((value, each) for each in places(address))
    elif kind is Call.COPY:
        yield from ((a, b) for a in places(operands[1]) for b in places(operands[0]))
    elif kind is Call.CUSTOM:
        calls = activity.program.calls
        inputs = activity.varied.data_in(calls.custom_inputs(instruction))
        outputs = [o for each in calls.written_operands(instruction) for o in places(each)]
        yield from (
            (a, b) for a in inputs for b in outputs + activity.aliases.returned[instruction]
        )
    elif callee := defined_callee(instruction):
        yield from zip(operands, callee.arguments, strict=False)
    else:
        yield from ((operand, instruction) for operand in operands)


def _is_singular(instruction: Instruction, activity: Activity) -> bool:
    if instruction.opcode == "fdiv" and number_of(instruction.operands[1]):
        return False
    rule = activity.program.calls.rule(instruction)
    return bool(rule and rule.singular) or instruction in activity.custom_calls


def possibly_infinite(activity: Activity) -> set[Node]:
    is_forward = activity.program.request.mode is Mode.FORWARD
    onward: dict[Node, list[Node]] = defaultdict(list)
    seeds: list[Node] = []
    for instruction in filter(activity.is_active, activity.program.live):
        is_singular = _is_singular(instruction, activity)
        for source, target in flows(instruction, activity):
            if isinstance(source, Object) or source in activity.values:
                first, second = (source, target) if is_forward else (target, source)
                onward[first].append(second)
                if is_singular:
                    seeds.append(second)
    return set(postorder(seeds, onward.__getitem__))
