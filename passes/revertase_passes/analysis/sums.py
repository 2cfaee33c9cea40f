"""Sums: carried values on which everything later depends linearly, with a slope known beforehand.

The adjoint of a sum is the same in every iteration. If it flows into the result by linear steps
alone, as in `return -0.5 * (constant + total) / n`, that adjoint is known before the loop starts.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from revertase_passes.analysis.activity import Activity
from revertase_passes.analysis.loops import Loop, LoopForest
from revertase_passes.ir.graph import Dominators, postorder
from revertase_passes.ir.types import Type
from revertase_passes.ir.values import Block, Constant, Instruction, Value

# Operations to apply in turn: an opcode, its result's type, and its other operand if it has one.
Slope = tuple[tuple[str, Type, Value | None], ...]
ONE: Slope = ()


@dataclass(frozen=True)
class Sum:
    phi: Instruction
    following: Value  # what the next iteration starts from
    exported: Instruction  # the phi, in the loop's exit, through which it leaves


@dataclass(frozen=True)
class Seed:
    """A sum's adjoint is that of the float at `address`, times `slope`."""

    address: Value
    slope: Slope


class _NotLinearError(Exception):
    pass


class Sums:
    def __init__(self, activity: Activity, forest: LoopForest, dominators: Dominators) -> None:
        self._activity = activity
        self._dominators = dominators
        self._raising = activity.program.raising
        self._headers = {loop.header: loop for loop in forest.loops}

    def carried_by(self, loop: Loop) -> list[Sum] | None:
        """None unless every active value that an iteration hands on is a sum."""
        active = self._activity.values
        leaving, found = [phi for phi in loop.exit.phis if phi in active], []
        for phi in (each for each in loop.header.phis if each in active):
            try:
                slopes, stores = self._follow(phi, self._in_order(loop.blocks))
            except _NotLinearError:
                return None
            exported = [each for each in leaving if each.operands[0] in slopes]
            is_sum = len(exported) == 1 and slopes[exported[0].operands[0]] == ONE
            if stores or not is_sum or not phi.type.is_float:
                return None
            found.append(Sum(phi, phi.incoming(loop.latch), exported[0]))
        is_one_to_one = len({each.exported for each in found}) == len(found) == len(leaving)
        return found if found and is_one_to_one else None

    def seed_in_result(self, total: Sum, loop: Loop) -> Seed | None:
        """For a sum of an outermost loop, which reaches the result and nothing else."""
        later = self._reached_from(loop.exit, lambda block: True)
        try:
            slopes, stores = self._follow(total.exported, later)
        except _NotLinearError:
            return None
        if len(stores) != 1:
            return None
        (store,), activity = stores, self._activity
        value, address = store.operands
        places = activity.aliases.places(address)
        writes = [
            each
            for block in later
            for each in block.instructions
            if each in activity.effects or each.opcode == "load"
            if any(not places.keys().isdisjoint(activity.aliases.places(v)) for v in each.operands)
        ]
        is_result = address in activity.program.entry.arguments and all(
            each.region and each.region.is_result for each in places
        )
        bypass = self._reached_from(loop.exit, lambda block: block is not store.block)
        is_certain = all(b is store.block or b.terminator.opcode != "ret" for b in bypass)
        return (
            Seed(address, slopes[value]) if is_result and is_certain and writes == stores else None
        )

    def share_of(self, total: Sum, loop: Loop, outer: list[Sum]) -> tuple[Sum, Slope] | None:
        """The one sum of the enclosing loop that a sum reaches, and with what slope."""
        assert loop.parent is not None
        latch = loop.parent.latch
        later = self._reached_from(loop.exit, lambda block: block is not latch)
        try:
            slopes, stores = self._follow(total.exported, later)
        except _NotLinearError:
            return None
        ends = {s: (slopes.get(s.following), slopes.get(s.exported.operands[0])) for s in outer}
        reached = [(each, pair) for each, pair in ends.items() if pair != (None, None)]
        if stores or len(reached) != 1:
            return None
        target, (onward, outward) = reached[0]
        return (target, onward) if onward is not None and onward == outward else None

    def _reached_from(self, start: Block, passes: Callable[[Block], bool]) -> list[Block]:
        def onward(block: Block) -> list[Block]:
            return [s for s in block.successors if s not in self._raising] if passes(block) else []

        return self._in_order(postorder([start], onward))

    def _in_order(self, blocks: Iterable[Block]) -> list[Block]:
        chosen = set(blocks)
        return [block for block in self._dominators.order if block in chosen]

    def _follow(
        self, source: Instruction, blocks: list[Block]
    ) -> tuple[dict[Value, Slope], list[Instruction]]:
        """The slope in `source` of each value in `blocks` that has one, and the stores of those."""
        slopes: dict[Value, Slope] = {source: ONE}
        inside, stores = set(blocks), []
        for block in blocks:
            for each in filter(self._activity.is_active, block.instructions):
                if each is source or not any(operand in slopes for operand in each.operands):
                    continue
                if each.opcode == "store":
                    stores.append(each)
                elif each.opcode != "phi":
                    slopes[each] = _step(each, slopes)
                elif block in self._headers:  # the way round is checked below
                    entering = each.incoming(self._headers[block].preheader)
                    slopes[each] = _common([entering], slopes)
                else:
                    pairs = zip(each.operands, each.targets, strict=True)
                    slopes[each] = _common([v for v, b in pairs if b in inside], slopes)
        for block in filter(self._headers.__contains__, blocks):
            for phi in filter(self._activity.is_active, block.phis):
                if slopes.get(phi) != slopes.get(phi.incoming(self._headers[block].latch)):
                    raise _NotLinearError
        return slopes, stores


def _common(values: list[Value], slopes: dict[Value, Slope]) -> Slope:
    """The slope that all of `values` have, but those that come by a path that never runs."""
    defined = (v for v in values if not (isinstance(v, Constant) and v.text in ("undef", "poison")))
    found = {slopes.get(value) for value in defined}
    if len(found) != 1 or (slope := found.pop()) is None:
        raise _NotLinearError
    return slope


def _step(instruction: Instruction, slopes: dict[Value, Slope]) -> Slope:
    opcode, operands, type = instruction.opcode, instruction.operands, instruction.type
    if opcode == "select":
        return _common(operands[1:], slopes)
    (position, *others) = (i for i, operand in enumerate(operands) if operand in slopes)
    slope = slopes[operands[position]]
    if others:
        raise _NotLinearError
    if opcode == "fadd" or (opcode, position) == ("fsub", 0):
        return slope
    if opcode in ("fsub", "fneg"):
        return (*slope, ("fneg", type, None))
    if opcode in ("fpext", "fptrunc"):
        return (*slope, (opcode, type, None))
    if opcode == "fmul" or (opcode, position) == ("fdiv", 0):
        return (*slope, (opcode, type, operands[1 - position]))
    raise _NotLinearError
