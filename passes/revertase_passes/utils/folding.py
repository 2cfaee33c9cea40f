"""Fold what has become constant, and the control flow that rested on it."""

from revertase_passes.ir.graph import predecessors, reverse_postorder
from revertase_passes.ir.integers import evaluate
from revertase_passes.ir.types import I1
from revertase_passes.ir.values import Function, Instruction, Value, constant, int_of
from revertase_passes.utils.cfg_edits import (
    fold_decided_branches,
    remove_unreachable_blocks,
    retarget,
)
from revertase_passes.utils.trivial_phis import remove_trivial_phis


def fold(fn: Function) -> None:
    """Afterwards no two phis of a block are alike, and no block could join the one before it."""
    replaced: dict[Value, Value] = {}
    while True:
        fold_decided_branches(fn)
        remove_unreachable_blocks(fn)
        remove_trivial_phis(fn, ignore_undefined=True)
        for block in reverse_postorder(fn):
            phis: dict[frozenset[object], Instruction] = {}
            for each in block.instructions:
                each.operands = [replaced.get(value, value) for value in each.operands]
                if each.opcode == "phi":
                    entries = frozenset(zip(each.targets, each.operands, strict=True))
                    if phis.setdefault(entries, each) is not each:
                        replaced[each] = phis[entries]
                elif (simpler := _simpler(each)) is not None:
                    replaced[each] = simpler
        is_decided = (int_of(b.terminator.operands[0]) for b in fn.blocks if len(b.successors) > 1)
        if not replaced and all(number is None for number in is_decided):
            break
        fn.replace(replaced)
        replaced.clear()
    _join_blocks(fn)


def _simpler(each: Instruction) -> Value | None:
    numbers = [int_of(value) for value in each.operands]
    if each.opcode == "select" and numbers[0] is not None:
        return each.operands[1 if numbers[0] else 2]
    if (number := evaluate(each, numbers)) is not None:
        return constant(each.type, number)
    neutral = {"and": 1, "or": 0}.get(each.opcode) if each.type is I1 else None
    return each.operands[numbers[0] == neutral] if neutral in {*numbers} - {None} else None


def _join_blocks(fn: Function) -> None:
    sources, joined = predecessors(fn), set()
    for block in reverse_postorder(fn):
        while block not in joined and len(block.successors) == 1:
            (following,) = block.successors
            if len(sources[following]) > 1:
                break
            block.instructions.pop()
            for each in following.instructions:
                block.append(each)
            for phi in (phi for each in block.successors for phi in each.phis):
                retarget(phi, following, block)
            joined.add(following)
    fn.blocks = [block for block in fn.blocks if block not in joined]
