"""Divergence: which values differ between the iterations of a group, and which branches part them.

Each loop is looked at alone, with its inner loops as edges, so that its blocks form no cycle.
"""

from collections.abc import Callable, Iterable

from revertase_passes.analysis.loops import Loop, LoopForest
from revertase_passes.ir.graph import postorder
from revertase_passes.ir.intrinsics import TAPE_ALLOC
from revertase_passes.ir.values import Block, Instruction, Value

LARGEST = "revertase.largest"  # (count): the largest among the elements that run, for them all


class Level:
    """The blocks of one loop, in an order in which each comes before its successors."""

    def __init__(self, loop: Loop) -> None:
        own, over = set(loop.own_blocks), {each.preheader: [each.exit] for each in loop.children}
        own.remove(loop.header)
        self.successors = {
            block: over.get(block) or [each for each in block.successors if each in own]
            for block in loop.own_blocks
        }
        self.order = postorder([loop.header], self.successors.__getitem__)[::-1]
        self.position = {block: position for position, block in enumerate(self.order)}

    def parted_by(self, fork: Block) -> tuple[list[Block], list[Block]]:
        """The blocks that only some who pass `fork` reach, and those where its sides meet."""
        sides = {each: {each} for each in self.successors[fork]}
        partial, joins = [], []
        for block in self.order[self.position[fork] + 1 :]:
            if block not in sides:
                continue
            if len(reached := sides.pop(block)) > 1:
                joins.append(block)
                reached = {block}
            if not sides:
                break
            partial.append(block)
            for each in self.successors[block]:
                sides.setdefault(each, set()).update(reached)
        return partial, joins


class Divergence:
    """A value is *varying* or *uniform*. A block is *masked* if only some elements may run it.

    `varies` is asked about each instruction whose operands are uniform.
    """

    def __init__(
        self,
        forest: LoopForest,
        seeds: Iterable[Value],
        varies: Callable[[Instruction, "Divergence"], bool],
    ) -> None:
        self.forest, (self.loop,) = forest, forest.roots
        self.levels = {loop: Level(loop) for loop in forest.loops}
        self.varying = set(seeds)
        self.forks: set[Block] = set()  # whose branch is varying
        self.partial: set[Block] = set()  # masked by a fork of their own loop
        self.joins: set[Block] = set()  # which elements may enter by different edges, or at times
        self.ragged: set[Loop] = set()  # which elements may leave at different times
        self.masked: set[Block] = set()
        before = None
        while before != (before := (len(self.varying), len(self.masked), len(self.joins))):
            for loop, level in self.levels.items():
                for block in level.order:
                    self._visit(block, loop, varies)

    def _visit(
        self, block: Block, loop: Loop, varies: Callable[[Instruction, "Divergence"], bool]
    ) -> None:
        varying, level = self.varying, self.levels[loop]
        is_inner = loop is not self.loop
        is_under_mask = is_inner and (loop in self.ragged or loop.preheader in self.masked)
        if is_under_mask or block in self.partial:
            self.masked.add(block)
        for each in block.instructions[len(block.phis) * (block is self.loop.header) : -1]:
            if each.calls(LARGEST):
                continue
            is_merged = each.opcode == "phi" and block in self.joins
            inputs = () if each.calls(TAPE_ALLOC) else each.operands  # a block serves all sizes
            if is_merged or not varying.isdisjoint(inputs) or varies(each, self):
                varying.add(each)
        if varying.isdisjoint(block.terminator.operands) or block in self.forks:
            return
        if block is loop.latch and is_inner:
            self.ragged.add(loop)
            self.joins.add(loop.exit)
        elif len(level.successors[block]) > 1:
            partial, joins = level.parted_by(block)
            self.forks.add(block)
            self.partial.update(partial)
            self.joins.update(joins)
