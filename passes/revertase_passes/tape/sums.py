"""Sums: carried values on which everything later depends linearly, with a slope known beforehand.

The adjoint of a sum is the same in every iteration. If it flows into the result by linear steps
alone, as in `return -0.5 * (constant + total) / n`, that adjoint is known before the loop starts.
"""

from dataclasses import dataclass
from heapq import heappop, heappush

from revertase_passes.activity.activity import Activity
from revertase_passes.analysis.loops import Loop, LoopForest
from revertase_passes.analysis.reachability import Blocks, Reachability
from revertase_passes.ir.patterns import is_undefined
from revertase_passes.ir.types import Type
from revertase_passes.ir.values import Instruction, Value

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
    def __init__(self, activity: Activity, forest: LoopForest, reachability: Reachability) -> None:
        self._activity, self._reachability = activity, reachability
        self._headers = {loop.header: loop for loop in forest.loops}
        self._in_order = [each for block in reachability.bit for each in block.instructions]
        self._positions = {each: number for number, each in enumerate(self._in_order)}
        self._returns = reachability.set_of(
            b for b in reachability.bit if b.terminator.opcode == "ret"
        )
        self._accesses: dict[Value, list[Instruction]] = {}

    def carried_by(self, loop: Loop) -> list[Sum] | None:
        """None unless every active value that an iteration hands on is a sum."""
        active = self._activity.values
        leaving, found = [phi for phi in loop.exit.phis if phi in active], []
        for phi in (each for each in loop.header.phis if each in active):
            try:
                slopes, stores = self._follow(phi, self._reachability.set_of(loop.blocks))
            except _NotLinearError:
                return None
            exported = [each for each in leaving if each.operands[0] in slopes]
            is_sum = len(exported) == 1 and slopes[exported[0].operands[0]] == ONE
            if stores or not is_sum or not phi.type.is_float:
                return None
            found.append(Sum(phi, phi.incoming(loop.latch), exported[0]))
        is_one_to_one = len({each.exported for each in found}) == len(found) == len(leaving)
        return found if is_one_to_one else None

    def seed_in_result(self, total: Sum, loop: Loop) -> Seed | None:
        """For a sum of an outermost loop, which reaches the result and nothing else."""
        later = self._reachability.reached(loop.exit)
        try:
            slopes, stores = self._follow(total.exported, later)
        except _NotLinearError:
            return None
        if len(stores) != 1:
            return None
        (store,), activity = stores, self._activity
        value, address = store.operands
        is_result = address in activity.program.entry.arguments and all(
            each.region and each.region.is_result for each in activity.aliases.places(address)
        )
        if not is_result:
            return None
        bit = self._reachability.bit
        accesses = [each for each in self._accesses_to(address) if bit[each.block] & later]
        bypass = self._reachability.reached(loop.exit, store.block) & ~bit[store.block]
        is_certain = not bypass & self._returns
        return Seed(address, slopes[value]) if is_certain and accesses == stores else None

    def _accesses_to(self, address: Value) -> list[Instruction]:
        """The loads, and the active writes, that may touch what `address` points into."""
        if address not in self._accesses:
            places = self._activity.aliases.places
            self._accesses[address] = [
                each
                for each in self._in_order
                if each in self._activity.effects or each.opcode == "load"
                if any(not places(address).keys().isdisjoint(places(v)) for v in each.operands)
            ]
        return self._accesses[address]

    def share_of(self, total: Sum, loop: Loop, outer: list[Sum]) -> tuple[Sum, Slope] | None:
        """The one sum of the enclosing loop that a sum reaches, and with what slope."""
        assert loop.parent is not None
        later = self._reachability.reached(loop.exit, loop.parent.latch)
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

    def _follow(
        self, source: Instruction, blocks: Blocks
    ) -> tuple[dict[Value, Slope], list[Instruction]]:
        """The slope in `source` of each value in `blocks` that has one, and the stores of those."""
        bit, users = self._reachability.bit, self._activity.program.users
        slopes: dict[Value, Slope] = {source: ONE}
        stores, met, pending = [], {source}, [self._positions[source]]
        while pending:
            each = self._in_order[position := heappop(pending)]
            if each.opcode == "store":
                stores.append(each)
                continue
            if each is not source:
                slopes[each] = self._slope_of(each, slopes, blocks)
            for user in filter(self._activity.is_active, users.get(each, ())):
                if user not in met and bit[user.block] & blocks:
                    met.add(user)
                    if self._positions[user] > position:
                        heappush(pending, self._positions[user])
        for phi in met:
            loop = self._headers.get(phi.block) if phi.opcode == "phi" else None
            if loop and slopes.get(phi) != slopes.get(phi.incoming(loop.latch)):
                raise _NotLinearError
        return slopes, stores

    def _slope_of(self, each: Instruction, slopes: dict[Value, Slope], blocks: Blocks) -> Slope:
        if each.opcode != "phi":
            return _step(each, slopes)
        if loop := self._headers.get(each.block):  # the way round is checked afterwards
            return _common([each.incoming(loop.preheader)], slopes)
        pairs = zip(each.operands, each.targets, strict=True)
        return _common([v for v, b in pairs if self._reachability.bit.get(b, 0) & blocks], slopes)


def _common(values: list[Value], slopes: dict[Value, Slope]) -> Slope:
    """The slope that all of `values` have, but those that come by a path that never runs."""
    defined = (v for v in values if not is_undefined(v))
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
