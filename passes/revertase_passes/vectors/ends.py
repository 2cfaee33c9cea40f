"""Tests of whether a loop's counter has come to one of the limits that give the loop its length.

A `zip` makes one for each sequence, and they would put the whole body under a mask. But only the
last iteration fails one, and no group has that. So a draft bails there instead.
"""

from collections.abc import Iterator

from revertase_passes.analysis.loops import Loop
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.graph import postorder
from revertase_passes.ir.patterns import operands_if
from revertase_passes.ir.types import I1
from revertase_passes.ir.values import Constant, Function, Instruction, Value, constant, int_of
from revertase_passes.utils.cfg_edits import split_block

# The outcome before the limit, if the counter is the first operand or the second.
_BELOW = {"eq": False, "ne": True, "slt": True, "ult": True, "sge": False, "uge": False}
_ABOVE = {"eq": False, "ne": True, "sgt": True, "ugt": True, "sle": False, "ule": False}


def tests_for_the_end(loop: Loop, branch: Instruction) -> Iterator[tuple[Instruction, bool]]:
    """Each with its outcome until the end. `branch` ends the loop."""
    (last,) = branch.operands[:1]
    limits = {
        v for v in postorder(operands_if(last, "icmp"), _bounds) if not isinstance(v, Constant)
    }
    counters = limits.intersection(loop.header.phis)
    for each in loop.own_instructions():
        if each is not last and each.opcode == "icmp" and limits.issuperset(each.operands):
            left, right = each.operands
            limit, outcomes = (right, _BELOW) if left in counters else (left, _ABOVE)
            is_counted = not (counters.isdisjoint(each.operands) or loop.defines(limit))
            if is_counted and each.predicate in outcomes:
                yield each, outcomes[each.predicate]


def _bounds(count: Value) -> list[Value]:
    """The values that it exceeds by one at most, unless they are tiny."""
    if not isinstance(count, Instruction):
        return []
    if count.opcode == "add" or count.calls("llvm.smax."):
        return count.operands[:1] if int_of(count.operands[1]) in (0, 1) else []
    if count.calls("llvm.smin.", "llvm.umin."):
        return count.operands
    return operands_if(count, "select")[1:] or operands_if(count, "freeze")


def bail_unless(fn: Function, test: Instruction, *, holds: bool) -> None:
    """Afterwards all else takes its outcome for granted."""
    block = test.block
    if block not in fn.blocks:
        return
    Builder(bail := fn.add_block("bail")).unreachable()
    fn.replace_uses({test: constant(I1, holds)})
    rest = split_block(fn, block, block.instructions.index(test) + 1)
    block.instructions.pop()
    Builder(block).branch(test, *((rest, bail) if holds else (bail, rest)))
