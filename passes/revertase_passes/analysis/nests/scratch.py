"""Scratch memory: an object that carries nothing between iterations, and so can be privatised."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property

from revertase_passes.analysis.affine import Affine
from revertase_passes.analysis.aliases import Aliases, Object, Origin
from revertase_passes.analysis.calls import Call
from revertase_passes.analysis.loops import Loop
from revertase_passes.analysis.nests.accesses import Access, Effect
from revertase_passes.analysis.nests.conditions import (
    FALSE,
    TRUE,
    Condition,
    Extent,
    all_of,
    any_of,
)
from revertase_passes.analysis.nests.coverage import Coverage, Lattice, contains
from revertase_passes.analysis.nests.facts import Facts, checked_factors
from revertase_passes.analysis.nests.proofs import Prover
from revertase_passes.analysis.signs import floored, is_zero_unless_positive
from revertase_passes.ir.graph import postorder
from revertase_passes.ir.values import Block, Instruction, Value, i64
from revertase_passes.marks.checkpoints import pool_key


class Scratch:
    """Questions about `accesses`, which may touch `target`. Only a read that `counts` is one."""

    def __init__(
        self,
        aliases: Aliases,
        prover: Prover,
        target: Object,
        accesses: Sequence[Access],
        counts: Callable[[Instruction], bool] = bool,
    ) -> None:
        self._aliases, self._calls = aliases, aliases.program.calls
        self._prover, self._code = prover, prover.code
        self._target, self._accesses = target, accesses
        self._writes = [each for each in accesses if each.effect is Effect.WRITE]
        reads = (each for each in accesses if each.effect is not Effect.WRITE)
        self._reads = [each for each in reads if counts(each.instruction)]
        self._given = next((v for v in self._code.allocations if target in aliases.places(v)), None)
        self._nonempty: dict[Block, Facts] = {}

    def is_written_first(self, loop: Loop) -> Condition:
        """When an iteration reads only what it has written."""
        return self._are_covered(self._reads, self._coverage(self._writes, loop))

    def is_left_clear(self, loop: Loop) -> Condition:
        """When an iteration ends by writing zeros over all that it has changed."""
        clears = [each for each in self._writes if each.is_clear]
        changes = [a for a in self._accesses if a.effect is not Effect.READ and not a.is_clear]
        return self._are_covered(changes, self._coverage(clears, loop, is_backward=True))

    def is_refilled_after(self, loop: Loop) -> bool:
        """Whether every read outside `loop` sees only what was written since the loop last ran."""
        position, nest = self._code.position, self._code.around(loop.header)
        groups: dict[tuple[Loop | None, int], list[Access]] = {}
        reached = set(postorder([loop.exit], lambda block: block.successors))
        for each in (each for each in self._reads if not loop.defines(each.instruction)):
            if each.instruction.block not in reached and (self._runs_once or self._is_new(each)):
                continue
            # The loop may run again until the outermost one that does not hold the read has ended.
            last = next(outer for outer in reversed(nest) if not outer.defines(each.instruction))
            end = position[last.latch.terminator]
            since = end if position[each.instruction] > end else 0
            groups.setdefault((last.parent, since), []).append(each)
        for (scope, since), reads in groups.items():
            if not since and scope and all(self._is_new(each, scope) for each in reads):
                continue
            writes = [w for w in self._writes if not scope or scope.defines(w.instruction)]
            writes = [w for w in writes if position[w.instruction] >= since]
            if self._are_covered(reads, self._coverage(writes, scope)) is not TRUE:
                return False
        return True

    def whole(self, loop: Loop) -> tuple[Extent, Condition] | None:
        """The object's allocation, if that is known before `loop`."""
        if not self.start or not self._is_whole_usable(self._accesses):
            return None
        start, size = Affine.atom(self.start), self._size(self._code.at(loop.preheader))
        is_known = self._prover.is_testable(start) and self._prover.is_testable(size)
        return (Extent(start, size), TRUE) if is_known else None

    def filled(self, loop: Loop) -> tuple[Extent, Condition] | None:
        """Bytes that every iteration writes, and when it touches no others."""
        prover, coverage = self._prover, self._coverage(self._writes, loop)

        def is_inside(access: Access, lattice: Lattice) -> Condition:
            facts = self._code.at(access.instruction.block)
            start = facts.of(access.pointer)
            if access.size is None or start.base is not lattice.start.base:
                return FALSE
            return contains(lattice, Extent(start, facts.widened(access.size)), facts, prover)

        for each in reversed(coverage.lattices(loop.latch.terminator, self._code.at(loop.latch))):
            is_known = prover.is_testable(each.start) and prover.is_testable(each.length)
            if is_known and not each.steps and each.start.base:
                inside = all_of(is_inside(access, each) for access in self._accesses)
                if inside is not FALSE:
                    return Extent(each.start, each.length), inside
        return None

    def _coverage(
        self, writes: Iterable[Access], scope: Loop | None, *, is_backward: bool = False
    ) -> Coverage:
        def is_other(base: Value) -> bool:
            return self._target not in self._aliases.places(base)

        sized = map(self._sized, writes)
        return Coverage(self._prover, sized, scope, is_other, is_backward=is_backward)

    def _sized(self, write: Access) -> Access:
        """The result of a call with a custom rule is all that is ever read in its slot."""
        call, site = write.instruction, self._target.site
        is_result = (
            self._calls.kind(call) is Call.CUSTOM and call.operands[0] is write.pointer is site
        )
        if is_result and isinstance(site, Instruction) and site.opcode == "alloca":
            return Access(call, Effect.WRITE, site, i64(site.element.size))
        return write

    def _are_covered(self, accesses: Iterable[Access], coverage: Coverage) -> Condition:
        def ways(access: Access) -> Iterator[Condition]:
            if self.start and self._is_whole_usable([access]):
                facts = self._if_not_empty(access.instruction.block)
                whole = Extent(Affine.atom(self.start), self._size(facts))
                yield coverage.covers_extent(whole, access.instruction, facts)
            yield coverage.covers(access)

        return all_of(any_of(ways(each)) for each in accesses)

    @cached_property
    def start(self) -> Value | None:
        """The address of the object's first byte, if this function allocates it or is told."""
        if self._given:
            return self._given
        site, origin = self._target.site, self._target.origin
        if not isinstance(site, Instruction) or site not in self._code.position:
            return None
        if pool_key(site) or self._target in self._aliases.movable:
            return None
        kind = self._calls.kind(site)
        if origin is Origin.HEAP and kind is Call.ALLOCATE:
            users = self._aliases.program.users[site]
            return next((each for each in users if self._calls.kind(each) is Call.PAYLOAD), None)
        is_block = kind is Call.TAPE_ALLOC and not self._target.whole
        return site if origin is Origin.STACK or is_block else None

    def _is_new(self, access: Access, scope: Loop | None = None) -> bool:
        """Whether it touches the object's latest allocation, made in `scope` if that is given."""
        base = self._code.at(access.instruction.block).of(access.pointer).base
        if self.start is None or base is not self.start:
            return False
        return not scope or scope.defines(self.start)

    def _is_whole_usable(self, accesses: Iterable[Access]) -> bool:
        """Whether `start` is that of what they touch, and not of a later allocation."""
        if self._given:
            return True
        site = self._target.site
        assert isinstance(site, Instruction)
        is_once = self._runs_once and not self._code.around(site.block)
        return is_once or all(map(self._is_new, accesses))

    @cached_property
    def _runs_once(self) -> bool:
        return not self._aliases.program.callers[self._code.function]

    @cached_property
    def count(self) -> tuple[Value, int]:
        """How many units are allocated, and the bytes in one."""
        if self._given:
            return self._code.allocations[self._given], 1
        site = self._target.site
        assert isinstance(site, Instruction)
        if site.opcode == "alloca":
            return site.operands[0] if site.operands else i64(1), site.element.size
        is_tape = self._target.origin is Origin.TAPE
        return site.operands[1] if is_tape else self._calls.allocated_size(site), 1

    def _size(self, facts: Facts) -> Affine:
        return facts.widened(self.count[0]) * self.count[1]

    def _if_not_empty(self, block: Block) -> Facts:
        """An empty array is never touched, so where one is, its lengths are positive."""
        if block not in self._nonempty:
            facts = self._code.at(block)
            positive = postorder([self.count[0]], lambda each: _positive_factors(each, facts))
            known = facts
            for each in positive:
                known = known.knowing(known.widened(each) - 1)
            self._nonempty[block] = known
        return self._nonempty[block]


def _positive_factors(value: Value, facts: Facts) -> list[Value]:
    """What must be positive if `value` is. In a plain product, two factors may be negative."""
    if not isinstance(value, Instruction):
        return []
    if (plain := floored(value)) is not None:
        return [plain] if is_zero_unless_positive(value, plain) else []
    if value.opcode == "shl":
        return value.operands[:1]
    if value.opcode == "mul":
        has_count = any(facts.shows(facts.widened(each)) for each in value.operands)
        return value.operands if has_count or "nuw" in value.flags else []
    return checked_factors(value)
