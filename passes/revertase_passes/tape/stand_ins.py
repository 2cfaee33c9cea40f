"""Stand-ins: blocks of the tape that a rerun uses in place of older arrays, with their shadows.

An array needs one if the rerun must write it, or if it may have changed since the first run. The
stand-in is a copy, unless each iteration writes all that it reads there.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from revertase_passes.activity.activity import Activity
from revertase_passes.analysis.aliases import Object
from revertase_passes.analysis.cfg import returning_blocks
from revertase_passes.analysis.loops import Loop
from revertase_passes.analysis.nests.accesses import Access, Effect
from revertase_passes.analysis.nests.conditions import TRUE
from revertase_passes.analysis.nests.iterations import Nests, name_of
from revertase_passes.analysis.nests.proofs import Prover
from revertase_passes.analysis.nests.scratch import Scratch
from revertase_passes.analysis.overwrites import Overwrites
from revertase_passes.analysis.program import defined_callee
from revertase_passes.ir.values import Argument, Instruction, Value, i64
from revertase_passes.tape.extents import Extents, Reach
from revertase_passes.tape.reruns import Instance, NoRerunError, Rerun

_ADDRESSING = ("getelementptr", "select", "phi")


@dataclass(frozen=True)
class Copy:
    """One that is made `before` a loop or, without one, at each step."""

    name: str
    before: Loop | None
    changes: bool  # whether the iterations of the rerun's loop change what it holds
    reaches: tuple[Reach, ...]  # none for the whole array


@dataclass(frozen=True)
class StandIn:
    """For the array that starts at `pointer`."""

    pointer: Value
    is_written: bool
    copy: Copy | None = None


class _Use(NamedTuple):
    is_written: bool = False
    needs_contents: bool = False
    is_stale: bool = False  # by the time of the rerun
    changes: bool = False


class StandIns:
    """`all` of them, and the `unread` pointers, which only lead to shadows. May raise."""

    def __init__(
        self, rerun: Rerun, activity: Activity, nests: Nests, overwrites: Overwrites
    ) -> None:
        self._rerun, self._loop, self._activity = rerun, rerun.loop, activity
        self._nests, self._overwrites, self._extents = nests, overwrites, Extents(nests)
        self._places = places = activity.aliases.places
        self._accesses: dict[Instance, list[Access]] = defaultdict(list)
        for access in (each for found in rerun.accesses.values() for each in found):
            for instance in rerun.instances(access.pointer):
                self._accesses[instance].append(access)
        self._uses = {o: self._use(o, g) for (o, is_new), g in self._accesses.items() if not is_new}
        pointers = rerun.pointers(each for each in rerun.own if each not in rerun.dropped)
        self._ways = Counter(each for pointer in pointers for each in places(pointer))
        wanted = {each for each, use in self._uses.items() if use.is_written or use.is_stale}
        self._refuse_other_ways(wanted)
        observers = (each for each in rerun.needed if each.opcode not in _ADDRESSING)
        observed = {each for i in observers for v in i.operands for each in rerun.instances(v)}
        self.all = [self._stand_in(p) for p in pointers if not wanted.isdisjoint(places(p))]
        others = [p for p in pointers if wanted.isdisjoint(places(p)) and p.type.is_pointer]
        self.unread: list[Value] = []
        for each in (*others, *rerun.handed_on.values()):
            if observed.isdisjoint(rerun.instances(each)):
                self.unread += [each] * isinstance(each, Instruction | Argument)
            elif each not in pointers:
                self.all.append(StandIn(each, is_written=True))

    @property
    def changing(self) -> list[Value]:
        """The arrays that hand something from one iteration of the rerun to the next."""
        return [each.pointer for each in self.all if each.copy and each.copy.changes]

    def _use(self, target: Object, accesses: list[Access]) -> _Use:
        needed, loop = self._rerun.needed, self._loop
        reads = [a for a in accesses if a.effect is not Effect.WRITE and a.instruction in needed]
        writes = [each for each in accesses if each.effect is not Effect.READ]
        is_written = any(each.instruction in needed for each in writes)
        if not reads:
            return _Use(is_written)
        if not writes:
            obstacles = (self._overwrites.obstacle(a.instruction, a.pointer) for a in reads)
            is_handed_in = target.site in self._rerun.handed_on
            return _Use(needs_contents=True, is_stale=is_handed_in or any(obstacles))
        if all(loop.defines(each.instruction) for each in reads):
            own = [*(a for a in accesses if loop.defines(a.instruction)), *self._results(target)]
            prover = Prover(self._nests.code, None)
            scratch = Scratch(self._nests.aliases, prover, target, own, needed.__contains__)
            if scratch.is_written_first(loop) is TRUE:
                return _Use(is_written=True)
        return _Use(is_written, needs_contents=True, is_stale=True, changes=True)

    def _results(self, target: Object) -> Iterator[Access]:
        """What calls are sure to store in it, just before they return."""
        for call in self._rerun.own:
            if callee := defined_callee(call):
                last = (i for block in returning_blocks(callee)[:1] for i in block.instructions)
                stores = (each.operands for each in last if each.opcode == "store")
                sizes = {address: value.type.size for value, address in stores}
                for argument, pointer in zip(callee.arguments, call.operands, strict=False):
                    if argument in sizes and target in self._places(pointer):
                        yield Access(call, Effect.WRITE, pointer, i64(sizes[argument]))

    def _refuse_other_ways(self, wanted: set[Object]) -> None:
        """Each must be reached only from the pointers that get stand-ins."""
        for each in self._rerun.body:
            is_new = each in self._rerun.handed_on.values()
            if each.opcode in ("load", "call") and not is_new:
                self._refuse(wanted.intersection(self._places(each)))
        self._refuse({each for each in wanted if not self._ways[each] or each.pointers})

    def _refuse(self, targets: set[Object]) -> None:
        if targets:
            name = name_of(min(targets, key=lambda each: each.number))
            raise NoRerunError(f"a second run would need a copy of {name}")

    def _stand_in(self, pointer: Value) -> StandIn:
        rerun, loop, targets = self._rerun, self._loop, set(self._places(pointer))
        is_written, is_copy, _, changes = map(
            any, zip(*(self._uses.get(each, _Use()) for each in targets), strict=True)
        )
        changes |= loop.defines(pointer)
        tests = (each for each in rerun.needed if each.opcode in ("icmp", "ptrtoint"))
        is_compared = any(targets.intersection(self._places(v)) for i in tests for v in i.operands)
        is_shared = any(self._ways[each] > 1 for each in targets)
        is_known = pointer.type.is_pointer and self._extents.is_known(pointer)
        if not is_known or (is_shared and (is_written or is_compared)):
            self._refuse(targets)
        if not is_copy:
            return StandIn(pointer, is_written)
        name = name_of(max(targets, key=lambda each: (each.region is not None, each.number)))
        before = None if changes and rerun.is_stepwise else self._outermost(pointer)
        reaches = self._reaches(pointer, before)
        return StandIn(pointer, is_written, Copy(name, before, changes, reaches))

    def _outermost(self, pointer: Value) -> Loop:
        """The loop that one copy can serve."""
        loop, written = self._loop, self._overwrites.written_in_loops(self._nests.forest)
        targets, escaped = self._places(pointer), self._activity.aliases.escaped
        while (outer := loop.parent) and not outer.defines(pointer):
            if any(written[outer] >> each.number & 1 or each in escaped for each in targets):
                break
            loop = outer
        return loop

    def _reaches(self, pointer: Value, before: Loop | None) -> tuple[Reach, ...]:
        """Once in a call, a whole copy costs no more than making the array or its shadow did."""
        targets = self._places(pointer)
        is_entry = self._nests.code.function is self._activity.program.entry
        if is_entry and before and not before.parent:
            accesses = (a for each in targets for a in self._accesses[each, False])
            needed = (each for each in accesses if each.instruction in self._rerun.needed)
            is_argument = isinstance(pointer, Argument)
            if is_argument and (found := self._extents.reaches(pointer, needed, before)):
                return tuple(found)
            if all(not each.region or each in self._activity.objects for each in targets):
                return ()
        if not self._extents.is_swept(pointer, before or self._loop, each_iteration=not before):
            self._refuse(set(targets))
        return ()
