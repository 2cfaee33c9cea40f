"""Coverage: whether what an access touches is sure to be written before it, or after it.

A write inside loops sweeps a lattice of bytes. It counts if no branch can lead past it, given what
is known at the access. Lattices without gaps are joined end to end.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from itertools import chain
from typing import NamedTuple

from revertase_passes.analysis.affine import Affine
from revertase_passes.analysis.loops import Loop
from revertase_passes.analysis.nests.accesses import Access
from revertase_passes.analysis.nests.conditions import (
    FALSE,
    TRUE,
    Condition,
    Extent,
    all_of,
    any_of,
)
from revertase_passes.analysis.nests.facts import Facts
from revertase_passes.analysis.nests.proofs import Prover
from revertase_passes.ir.graph import postorder
from revertase_passes.ir.values import Block, Instruction, Value

_MOST_SPLITS = 5  # into cases, one inside the other
_FEW_WRITES = 8
_MOST_WORK, _SWEEP = 4000, 10  # in writes looked at; and what looking at another block counts as


class Lattice(NamedTuple):
    """`length` bytes from `start`, and again at each (step, count), if `condition` holds."""

    start: Affine
    length: Affine
    steps: tuple[tuple[Affine, Affine], ...] = ()
    condition: Condition = TRUE


class Coverage:
    """What `writes` cover within one iteration of `scope`, or within the function if that is None.

    `is_backward` asks what is written after an access. `is_other` tells a base that cannot point
    into the object in question.
    """

    def __init__(
        self,
        prover: Prover,
        writes: Iterable[Access],
        scope: Loop | None,
        is_other: Callable[[Value], bool],
        *,
        is_backward: bool = False,
    ) -> None:
        self._prover, self._code, self._scope = prover, prover.code, scope
        self._is_other, self._is_backward = is_other, is_backward
        self._writes: dict[Block, list[Access]] = {}
        self._through_pointer: dict[Value, list[Access]] = {}
        sized = [each for each in writes if each.size is not None]
        for each in sized:
            self._writes.setdefault(each.instruction.block, []).append(each)
            self._through_pointer.setdefault(each.pointer, []).append(each)
        # Where there are many, as in unrolled code, one of the first is likely to be a fill.
        self._likely: Coverage | None = None
        if len(sized) > _FEW_WRITES and not is_backward:
            self._likely = Coverage(prover, sized[:_FEW_WRITES], scope, is_other)
        self._work = _MOST_WORK
        self._swept: dict[tuple[Block, Facts, bool], list[Lattice]] = {}
        self._ancestors: dict[Block, dict[Block, None]] = {}

    def covers(self, access: Access) -> Condition:
        if access.size is None:
            return FALSE
        at = access.instruction
        if any(
            self._is_stored_by(w, access) for w in self._through_pointer.get(access.pointer, ())
        ):
            return TRUE
        facts, condition = self._prover.unwrapped(access.pointer, self._code.at(at.block))
        extent = Extent(facts.of(access.pointer), facts.widened(access.size))
        return all_of([condition, self.covers_extent(extent, at, facts)])

    def _is_stored_by(self, write: Access, read: Access) -> bool:
        code, first, second = self._code, write.instruction, read.instruction
        return (
            not self._is_backward
            and write.size is read.size
            and code.position[first] < code.position[second]
            and code.dominators.dominates(first.block, second.block)
        )

    def covers_extent(
        self, extent: Extent, at: Instruction, facts: Facts, depth: int = 0
    ) -> Condition:
        extent = Extent(*(each.substituted(facts.widened) for each in extent))
        if (base := extent.start.base) is None:
            return FALSE
        if self._is_other(base) or facts.is_impossible:
            return TRUE
        for loop in self._inner(at.block) if self._is_backward and not depth else ():
            # What leaves a loop is of its last iteration, and `facts` are of any.
            for phi in (each for each in loop.exit.phis if not each.type.is_float):
                facts = facts.setting(phi, Affine.atom(phi))

        def ways() -> Iterator[Condition]:
            if self._likely and not depth:
                self._likely._work = _MOST_WORK
                yield self._likely.covers_extent(extent, at, facts, _MOST_SPLITS)
            if self._work <= 0:
                return
            for across in (False, True):
                for each in self.lattices(at, facts, across=across):
                    if each.start.base is base:
                        yield contains(each, extent, facts, self._prover)
            if depth < _MOST_SPLITS and (cases := self._cases(base, at, facts)):
                yield all_of(self.covers_extent(extent, at, case, depth + 1) for case in cases)
            if depth < _MOST_SPLITS and (sides := self._sides(at.block)):
                ends = ((each.terminator, facts.merged(self._code.at(each))) for each in sides)
                yield all_of(self.covers_extent(extent, *end, depth + 1) for end in ends)

        return any_of(ways())

    def _cases(self, base: Value, at: Instruction, facts: Facts) -> list[Facts]:
        """A buffer that a loop swaps is known in its first iteration, and is either later."""
        for loop in self._inner(at.block):
            counter = facts.of(loop.counter)
            if loop.defines(base) and counter.atoms and not facts.shows(counter - 1):
                return [facts.setting(loop.counter, Affine()), facts.knowing(counter - 1)]
        return facts.cases(base)

    def _sides(self, place: Block) -> list[Block]:
        """The ways into the latest join before `place` that has a write on each of them."""
        code, join = self._code, place
        while not self._is_backward and (fork := code.dominators.idom[join]):
            if fork not in self._leading_to(place):
                break
            loop, sides = code.forest.loop_of(join), code.sources[join]
            if len(sides) > 1 and (not loop or (loop.contains(place) and join is not loop.header)):
                between = [each for each in self._writes if each not in self._leading_to(fork)]
                if all(any(each in self._leading_to(side) for each in between) for side in sides):
                    return sides
            join = fork
        return []

    def _inner(self, block: Block) -> list[Loop]:
        return self._code.around(block)[: -self._scope.depth if self._scope else None]

    def lattices(self, at: Instruction, facts: Facts, *, across: bool = False) -> list[Lattice]:
        """What is sure to be written; if `across`, in other iterations of inner loops too."""
        if (at.block, facts, across) not in self._swept:
            self._swept[at.block, facts, across] = list(self._sweep_all(at.block, facts, across))
        position, sign = self._code.position, -1 if self._is_backward else 1
        near = self._writes.get(at.block, [])
        near = [w for w in near if (position[at] - position[w.instruction]) * sign > 0]
        self._work -= len(near)
        found = [*_pieces(near, facts), *self._swept[at.block, facts, False]]
        if across and not self._swept[at.block, facts, True]:
            return []
        return _joined(found + self._swept[at.block, facts, True] if across else found)

    def _sweep_all(self, place: Block, facts: Facts, across: bool) -> Iterator[Lattice]:
        for block in self._writes:
            loops = self._inner(block)
            own = [each for each in loops if not each.contains(place)]
            first, last = (place, block) if self._is_backward else (block, place)
            if across:
                for end in range(len(own), len(loops)):
                    yield from self._sweep(block, loops[: end + 1], place, facts)
            elif block is not place and first in self._leading_to(last):
                yield from self._sweep(block, own, place, facts)

    def _sweep(
        self, block: Block, loops: Sequence[Loop], place: Block, facts: Facts
    ) -> Iterator[Lattice]:
        """The writes of `block` through `loops`. If the last holds `place`, only up to there."""
        code, prover, writes = self._code, self._prover, self._writes[block]
        self._work -= _SWEEP + len(writes)
        outside = facts.outside(loops[-1]) if loops else facts
        shared = loops[-1] if loops and loops[-1].contains(place) else None
        there, conditions = outside.merged(code.at(block)), []
        for each in writes:
            there, condition = prover.unwrapped(each.pointer, there)
            conditions.append(condition)
        pieces = _joined(_pieces(writes, there))
        for loop in loops:
            is_swapped = any(loop.defines(each.start.base or loop.counter) for each in pieces)
            if is_swapped and not (loop is shared and self._is_backward):
                pieces += _joined(_pieces(writes, there.setting(loop.counter, Affine())))
        for piece in dict.fromkeys(pieces):
            lattice = self._through(piece, loops, shared, there, facts)
            if lattice is not None:
                counts = (n for _, n in lattice.steps if not self._varies(n, loops[-1]))
                filled = outside.knowing(*(each - 1 for each in (piece.length, *counts)))
                runs = self._runs(block, loops, place, filled)
                condition = all_of([lattice.condition, *conditions, runs])
                if condition is not FALSE:
                    yield from _closed(lattice._replace(condition=condition), facts, prover)

    def _through(
        self, piece: Lattice, loops: Sequence[Loop], shared: Loop | None, there: Facts, facts: Facts
    ) -> Lattice | None:
        start, steps, condition, fixed = piece.start, [], TRUE, [piece.length]
        skipped = Affine()  # the bytes that the shared loop has already passed
        for loop in loops:
            step, start = start.coefficient(loop.counter), start.without(loop.counter)
            count = there.of(loop.trips) if loop.trips else None
            fixed += [step, count] if step.terms and count else [step]
            if loop is shared and self._is_backward:
                done = facts.of(loop.counter) + 1
                count, skipped = count and count - done, step * done
            elif loop is shared:
                count = facts.of(loop.counter)
            if count is None and (step.terms or loop is shared):
                return None
            if count and step.terms:
                steps.append((step, count))
            elif count and loop is shared:
                condition = self._prover.holds(count - 1, facts)
        if loops and any(self._varies(form, loops[-1]) for form in (start, *fixed)):
            return None
        start = sum((step * (count - 1) for step, count in steps if step.sign < 0), start + skipped)
        return Lattice(start, piece.length, tuple((s * s.sign, n) for s, n in steps), condition)

    def _varies(self, form: Affine, loop: Loop) -> bool:
        return any(loop.defines(atom) and self._code.varies(atom, loop) for atom in form.atoms)

    def _leading_to(self, block: Block) -> dict[Block, None]:
        """The blocks of the scope from which it is reached without going round a loop."""
        code = self._code

        def earlier(each: Block) -> list[Block]:
            loop = code.forest.loop_of(each)
            if loop and each is loop.header:
                return [] if loop is self._scope else loop.entering
            return code.sources.get(each, [])

        if block not in self._ancestors:
            self._ancestors[block] = dict.fromkeys(postorder([block], earlier))
        return self._ancestors[block]

    def _runs(self, block: Block, loops: Sequence[Loop], place: Block, facts: Facts) -> Condition:
        """That no branch leads past `block`, in any iteration of `loops` or on the way."""
        code, leading = self._code, self._leading_to(block)
        is_shared = bool(loops) and loops[-1].contains(place)

        def matters(fork: Block, past: Block) -> bool:
            if loops and loops[-1].contains(fork):
                return True
            if self._is_backward:
                return not is_shared and place in self._leading_to(fork)
            return not is_shared and past in self._leading_to(place)

        def stays(fork: Block, past: Block) -> Condition:
            branch = fork.terminator
            if branch.opcode != "br" or not branch.operands:
                return FALSE
            # A fork before a loop must not take it that the loop runs.
            there = reduce(Facts.inside, (x for x in reversed(loops) if x.contains(fork)), facts)
            return self._prover.outcome(branch.operands[0], branch.targets[0] is not past, there)

        edges = ((a, b) for a in leading if a is not block for b in a.successors)
        leaving = ((a, b) for a, b in edges if b in code.sources and b not in leading)
        return all_of(stays(*edge) for edge in leaving if matters(*edge))


def _pieces(writes: Iterable[Access], facts: Facts) -> list[Lattice]:
    return [Lattice(facts.of(w.pointer), facts.widened(w.size)) for w in writes if w.size]


def _joined(lattices: Sequence[Lattice]) -> list[Lattice]:
    """Those without gaps are put end to end. One that holds on a condition is also kept alone."""
    dense = [each for each in dict.fromkeys(lattices) if not each.steps]
    starting: dict[Affine, Lattice] = {}
    for each in dense:
        starting.setdefault(each.start, each)
    ends = {each.start + each.length for each in dense if each.length.terms}
    found = [each for each in lattices if each.steps]
    for run in (each for each in dense if each.start not in ends or starting[each.start] != each):
        for _ in dense:
            if (following := starting.get(run.start + run.length)) is None:
                break
            if following.condition is not TRUE or following.length.constant is None:
                found += [run, following]
            condition = all_of([run.condition, following.condition])
            run = Lattice(run.start, run.length + following.length, (), condition)
        found.append(run)
    return list(dict.fromkeys(found))


def _closed(lattice: Lattice, facts: Facts, prover: Prover) -> Iterator[Lattice]:
    """It with the steps that leave no gap taken into its length; then, on condition, with all."""
    start, length, steps, condition = lattice
    pending = sorted(steps, key=lambda each: max((len(m), n) for m, n in each[0].terms.items()))
    while found := next((each for each in pending if each[0] == length), None):
        pending.remove(found)
        condition = all_of([condition, prover.holds(length, facts)])
        length *= found[1]
    yield Lattice(start, length, tuple(pending), condition)
    for step, count in pending:
        needed = (step, length - step, count - 1)
        condition = all_of(chain([condition], (prover.holds(each, facts) for each in needed)))
        length += step * (count - 1)
    if pending and condition is not FALSE:
        yield Lattice(start, length, (), condition)


def contains(lattice: Lattice, extent: Extent, facts: Facts, prover: Prover) -> Condition:
    rest, needed = extent.start - lattice.start, []
    for step, count in reversed(lattice.steps):
        index, rest = rest.divided(step)
        needed += [index, count - 1 - index]
    needed += [rest, lattice.length - rest - extent.length]
    return all_of(chain([lattice.condition], (prover.holds(each, facts) for each in needed)))
