"""Recomputation on a GPU, which has arithmetic to spare and little memory for each thread."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from revertase_passes.activity.activity import Activity
from revertase_passes.analysis.aliases import Object, Origin
from revertase_passes.analysis.loops import Loop, LoopForest
from revertase_passes.analysis.nests.iterations import Nests
from revertase_passes.gpu import nvvm
from revertase_passes.gpu.restoring import RESTORED
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.graph import Dominators, postorder
from revertase_passes.ir.intrinsics import PURE, is_accumulation
from revertase_passes.ir.types import DOUBLE, FLOAT
from revertase_passes.ir.values import Block, Constant, Function, Instruction, Module, Value
from revertase_passes.rules.libdevice import LIBDEVICE
from revertase_passes.tape.deferral import Deferral
from revertase_passes.tape.forecast import taped_depths
from revertase_passes.tape.independent_loops import IndependentLoops
from revertase_passes.tape.repeatable import Repeatable
from revertase_passes.tape.sums import Sum
from revertase_passes.utils.rewriter import rewrite

_ROUNDED_PRODUCTS = {FLOAT: f"{LIBDEVICE}fmul_rn", DOUBLE: f"{LIBDEVICE}dmul_rn"}


class Recomputable(Repeatable):
    def _obstacle(self, instruction: Instruction) -> str | None:
        is_free = RESTORED in instruction.metadata or self.is_pure(instruction)
        return None if is_free else super()._obstacle(instruction)


class DeferredSums(IndependentLoops):
    """An outermost sum runs again in the reverse sweep to save any tape at all."""

    @cached_property
    def _repeatable(self) -> Repeatable:
        return Recomputable(self._aliases, {})

    @cached_property
    def _taped(self) -> dict[Loop, int]:
        return _taped_depths(self._activity, self._forest, self.dominators)

    def _deferral(self, loop: Loop, sums: list[Sum] | None) -> Deferral | None:
        """Other threads may see any write, and a stand-in would be a tape."""
        hands_on = any(map(self._aliases.places, (*loop.header.phis, *loop.exit.phis)))
        if hands_on or not sums or loop.parent or not self._taped[loop]:
            return None
        deferral, calls = self._deferrals.whole(loop), self._program.calls
        writes = any(map(calls.written_operands, deferral.rerun.body))
        return None if writes or deferral.stand_ins.all else deferral


def _taped_depths(
    activity: Activity, forest: LoopForest, dominators: Dominators
) -> dict[Loop, int]:
    return taped_depths(activity, Recomputable(activity.aliases, {}), forest, dominators)


def loops_with_tapes(activity: Activity) -> list[Loop]:
    """Those whose length is not a constant."""
    dominators = Dominators(activity.program.entry)
    depths = _taped_depths(activity, LoopForest(activity.program.entry, dominators), dominators)
    return [
        loop for loop, depth in depths.items() if depth and not isinstance(loop.trips, Constant)
    ]


@dataclass(frozen=True)
class Map:
    """A loop, such as a grid-stride one, that hands on nothing active and is the last to touch
    what it writes. Each iteration can be reversed at once, if no other reaches the same elements.
    """

    header: Block
    counter: Value
    accesses: list[list[Instruction]]  # for each array that it stores to


def find_maps(activity: Activity) -> Iterator[Map]:
    """Those that would have a tape. Needs canonical form."""
    nests = Nests(activity.aliases, activity.program.entry)
    taped = _taped_depths(activity, nests.forest, nests.code.dominators)
    for loop in nests.forest.roots:
        phis = (*loop.header.phis, *loop.exit.phis)
        if taped[loop] and not any(phi in activity.values or phi.type.is_pointer for phi in phis):
            accesses = _stored_arrays(loop, activity, nests)
            if accesses is not None:
                yield Map(loop.header, loop.counter, accesses)


def _stored_arrays(loop: Loop, activity: Activity, nests: Nests) -> list[list[Instruction]] | None:
    program, aliases = activity.program, activity.aliases
    inside: dict[Object, list[Instruction]] = {}
    later: dict[Object, list[Instruction]] = {}
    for block in postorder([loop.header], program.live_successors):
        for each in block.instructions:
            if each.calls(nvvm.BARRIER) and loop.contains(block):
                return None
            if each in activity.effects or (each.opcode == "load" and each in activity.values):
                for target in (o for value in each.operands for o in aliases.places(value)):
                    (inside if loop.contains(block) else later).setdefault(target, []).append(each)
    stored = []
    for target, accesses in inside.items():
        is_written = not activity.effects.isdisjoint(accesses)
        if is_written and target.origin is Origin.STACK:
            if not nests.is_private(loop, target, activity.is_active):
                return None
        elif any(is_written or each in activity.effects for each in later.get(target, ())):
            return None
        elif is_written and not all(map(is_accumulation, accesses)):
            stored.append(accesses)
    return (
        stored
        if not activity.effects.isdisjoint(i for b in loop.blocks for i in b.instructions)
        else None
    )


def settle_decisions(module: Module, function: Function) -> None:
    """Keep products that lead to a comparison or an index from being fused with a sum.

    NVVM may fuse one copy of `a * b + c` and not another, and the reverse sweep would then take a
    branch that the forward sweep did not.
    """

    def floats_in(each: Instruction) -> list[Instruction]:
        return [v for v in each.operands if isinstance(v, Instruction) and v.type.is_float]

    deciding = (i for i in function.instructions() if i.type.is_int and i.opcode != "bitcast")
    products = set(postorder(deciding, floats_in))

    def change(builder: Builder, each: Instruction) -> Value | None:
        if each.opcode != "fmul" or each not in products or each.type not in _ROUNDED_PRODUCTS:
            return None
        rounded = module.declare(_ROUNDED_PRODUCTS[each.type], each.type, [each.type] * 2, PURE)
        return builder.call(rounded, each.operands)

    rewrite(function, change)
