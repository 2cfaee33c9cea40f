"""Find the marked loops, and remove the marks."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from revertase_passes.analysis.loops import Loop, LoopForest
from revertase_passes.checkpoints import marks
from revertase_passes.ir.graph import postorder
from revertase_passes.ir.values import Function, Instruction, Value, constant
from revertase_passes.transforms.canonical import canonicalise


@dataclass(frozen=True)
class Marked:
    loop: Loop
    mark: Instruction
    is_call: bool


def outermost_marked(function: Function) -> Marked | None:
    """An optimiser may have dissolved a mark's loop, or made a nest of it."""
    calls = [each for each in function.instructions() if each.callee_name in marks.MARKS]
    forest = LoopForest(function) if calls else None
    for loop in forest.loops if forest else ():
        for mark in calls:
            is_inside = mark.callee_name == marks.ITERATE and loop.contains(mark.block)
            entrances = postorder(mark.operands[:1], _choices) if is_inside else []
            is_entered_within = any(map(loop.defines, set(entrances).intersection(calls)))
            if (
                is_inside
                and not is_entered_within
                and not any(map(loop.defines, mark.operands[1:]))
            ):
                ends = (each for each in calls if each.callee_name == marks.ONCE)
                return Marked(loop, mark, any(e.operands[0] is mark.operands[0] for e in ends))
    return None


def _choices(value: Value) -> list[Value]:
    is_choice = isinstance(value, Instruction) and value.opcode in ("phi", "select")
    return value.operands if is_choice and isinstance(value, Instruction) else []


def remove_marks(functions: Iterable[Function]) -> None:
    """Keeps canonical form."""
    for function in functions:
        calls = {each for each in function.instructions() if each.callee_name in marks.MARKS}
        if calls:
            for block in function.blocks:
                block.instructions = [each for each in block.instructions if each not in calls]
            results = (each for each in calls if each.type.is_int)
            function.replace_uses({each: constant(each.type, 1) for each in results})
            canonicalise(function)
