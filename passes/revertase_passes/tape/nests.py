"""Rectangular loop nests, whose total number of iterations is known before they start."""

from dataclasses import dataclass

from revertase_passes.analysis.loops import Loop, LoopForest
from revertase_passes.ir.graph import Dominators
from revertase_passes.ir.values import Block, Value


@dataclass(frozen=True)
class Nest:
    """Counted `loops`, outermost first. If each guard's condition has the value given, every inner
    loop runs once per iteration of its parent; otherwise the innermost never runs.

    A table for the nest has a row for each iteration of the `indexed` loops, and ignores the rest.
    """

    loops: tuple[Loop, ...]
    guards: tuple[tuple[Value, bool], ...]
    unindexed: frozenset[Loop] = frozenset()

    @property
    def indexed(self) -> list[Loop]:
        return [each for each in self.loops if each not in self.unindexed]

    @property
    def inputs(self) -> list[Value]:
        trips = [each.trips for each in self.loops if each.trips]
        return [*trips, *(condition for condition, _ in self.guards)]


def nest_around(loop: Loop, forest: LoopForest, dominators: Dominators) -> Nest:
    """The deepest rectangular nest that ends in `loop`, which is counted."""
    nest = Nest((loop,), ())
    while (parent := nest.loops[0].parent) and parent.trips:
        guards = guards_of(nest.loops[0], parent, forest, dominators)
        wider = Nest((parent, *nest.loops), (*(guards or ()), *nest.guards))
        if guards is None or any(parent.defines(value) for value in wider.inputs):
            break
        nest = wider
    return nest


def guards_of(
    loop: Loop, parent: Loop, forest: LoopForest, dominators: Dominators
) -> list[tuple[Value, bool]] | None:
    """The branches that lead to `loop`, or None if no simple list of them says when it runs."""
    guards: list[tuple[Value, bool]] = []
    block: Block = loop.preheader
    while not dominators.dominates(block, parent.latch):
        sources = dominators.predecessors[block]
        if len(sources) != 1:
            return None
        sibling, branch = forest.loop_of(sources[0]), sources[0].terminator
        if sibling is not None and sibling is not parent:
            block = sibling.preheader
            continue
        if all(parent.contains(target) for target in branch.targets) and branch.operands:
            guards.insert(0, (branch.operands[0], branch.targets[0] is block))
        block = sources[0]
    return guards
