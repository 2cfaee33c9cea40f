"""Scratch memory: local arrays that are filled, from end to end, before anything reads them.

What such an array held before does not matter, so it carries nothing between iterations.
"""

from collections.abc import Callable, Container, Iterable, Iterator, Sequence

from revertase_passes.analysis.affine import Affine, AffineForms
from revertase_passes.analysis.aliases import Aliases, Object, Origin
from revertase_passes.analysis.calls import Call
from revertase_passes.analysis.loops import Loop, LoopForest
from revertase_passes.analysis.program import defined_callee
from revertase_passes.analysis.signs import (
    floored,
    implied_comparisons,
    is_zero_unless_positive,
    not_positive,
)
from revertase_passes.ir.graph import Dominators, postorder
from revertase_passes.ir.patterns import operands_if
from revertase_passes.ir.values import Block, Instruction, Value, i64, int_of

_GROWING = ("add", "mul", "shl")
_OVERFLOW_CHECKED = ("llvm.smul.with.overflow.", "llvm.umul.with.overflow.")


class _Sizes(AffineForms):
    """Forms that hold if an array is not empty, so that its `size` is positive."""

    def __init__(self, size: Value, lengths: Container[Value]) -> None:
        super().__init__()
        self._positive: set[Affine] = set()
        for factor in postorder([size], lambda each: _positive_factors(each, lengths)):
            self._positive.add(self.of(factor))

    def parts(self, instruction: Instruction) -> Sequence[Value]:
        if (plain := floored(instruction)) is not None:
            return [plain]
        return _checked_factors(instruction) or super().parts(instruction)

    def combine(self, instruction: Instruction) -> Affine | None:
        if (plain := floored(instruction)) is not None:
            return self.of(plain) if self.is_positive(plain) else None
        if factors := _checked_factors(instruction):
            return self.of(factors[0]) * self.of(factors[1])
        return super().combine(instruction)

    def is_positive(self, value: Value) -> bool:
        form = self.of(value)
        if form.constant is not None:
            return False
        is_product = len(form.terms) == 1 and min(form.terms.values()) > 0
        return form in self._positive or (
            is_product and self._positive.issuperset(map(Affine.atom, form.atoms))
        )


def _positive_factors(value: Value, lengths: Container[Value]) -> list[Value]:
    """What must be positive if `value` is. In a plain product, two factors may be negative."""
    if not isinstance(value, Instruction):
        return []
    if (plain := floored(value)) is not None:
        return [plain] if is_zero_unless_positive(value, plain) else []
    if value.opcode == "shl":
        return value.operands[:1]
    if value.opcode == "mul":
        has_count = any(_is_count(each, lengths) for each in value.operands)
        return value.operands if has_count or "nuw" in value.flags else []
    return _checked_factors(value)


def _is_count(value: Value, lengths: Container[Value]) -> bool:
    """Whether it is a sum or product of what is plainly never negative."""

    def is_plain(each: Value) -> bool:
        if not isinstance(each, Instruction):
            return each in lengths or (int_of(each) or 0) > 0
        is_clamp = each.calls("llvm.smax.") and floored(each) is not None
        return is_clamp or each.opcode in ("zext", *_GROWING)

    return all(map(is_plain, postorder([value], lambda each: operands_if(each, *_GROWING))))


def _checked_factors(instruction: Instruction) -> list[Value]:
    """Those of an array's size: the lengths of its axes, none of which is negative."""
    if instruction.opcode != "extractvalue" or instruction.indices != (0,):
        return []
    product = instruction.operands[0]
    if isinstance(product, Instruction) and product.calls(*_OVERFLOW_CHECKED):
        return product.operands
    return []


class Scratch:
    def __init__(self, aliases: Aliases, forest: LoopForest, dominators: Dominators) -> None:
        self._aliases = aliases
        self._program = aliases.program
        self._forest = forest
        self._dominators = dominators

    def is_local(self, each: Object) -> bool:
        """Whether it is one plain block of this function's, which nobody else sees."""
        aliases, site = self._aliases, each.site
        return (
            each.origin in (Origin.HEAP, Origin.STACK)
            and isinstance(site, Instruction)
            and site.block in self._dominators.span
            and self._program.calls.kind(site) is not Call.CREATE
            and not (
                each in aliases.outliving or each in aliases.escaped or each in aliases.movable
            )
        )

    def is_filled_first(
        self, each: Object, starts: Iterable[Block], counts: Callable[[Instruction], bool]
    ) -> bool:
        """Whether every path from `starts` fills `each` before it meets a read that `counts`."""
        site = each.site
        assert isinstance(site, Instruction)
        if site.opcode == "alloca":
            count, unit = site.operands[0] if site.operands else i64(1), site.element.size
        else:
            count, unit = self._program.calls.allocated_size(site), 1
        fills = _Fills(self._aliases, self._forest, self._dominators, each, count, unit)
        return fills.come_first(starts, counts)


class _Fills:
    """The ways in which one array, of `count` times `unit` bytes, is read and filled."""

    def __init__(
        self,
        aliases: Aliases,
        forest: LoopForest,
        dominators: Dominators,
        array: Object,
        count: Value,
        unit: int,
    ) -> None:
        self._aliases = aliases
        self._program = aliases.program
        self._forest = forest
        self._dominators = dominators
        given = zip(self._program.entry.arguments, self._program.request.parameters, strict=False)
        self._sizes = _Sizes(count, {each for each, parameter in given if parameter.is_length})
        self._array, self._size = array, self._sizes.of(count) * unit

    def come_first(self, starts: Iterable[Block], counts: Callable[[Instruction], bool]) -> bool:
        pending = list(starts)
        seen = set(pending)
        while pending:
            block = pending.pop()
            if self._starts_fill(block):
                continue
            for instruction in block.instructions:
                if self._reads(instruction) and counts(instruction):
                    return False
                if instruction is self._array.site or self._fills(instruction):
                    break
            else:
                onward = [s for s in self._ways_on(block) if s not in seen]
                seen.update(onward)
                pending += onward
        return True

    def _reads(self, instruction: Instruction) -> bool:
        kind, operands = self._program.calls.kind(instruction), instruction.operands
        if defined_callee(instruction):
            return True
        if instruction.opcode == "load" or kind is Call.ACCUMULATE:
            operands = operands[:1]
        elif kind in (Call.COPY, Call.CUSTOM):
            operands = operands[1:]
        elif kind in (None, Call.FILL):
            return False
        return any(self._array in self._aliases.places(pointer) for pointer in operands)

    def _offset(self, pointer: Value) -> Affine | None:
        """How far into the array a pointer points, if it surely points there."""
        form = self._sizes.of(pointer)
        base = form.base
        if base is None or list(self._aliases.places(base)) != [self._array]:
            return None
        is_start = base is self._array.site or (
            isinstance(base, Instruction)
            and self._program.calls.kind(base) is Call.PAYLOAD
            and base.operands[0] is self._array.site
        )
        return form.without(base) if is_start else None

    def _fills(self, instruction: Instruction) -> bool:
        kind = self._program.calls.kind(instruction)
        if kind is Call.CUSTOM:  # its result is all that is ever read there
            return (
                self._array.origin is Origin.STACK and instruction.operands[0] is self._array.site
            )
        written = self._written(instruction)
        return written == (Affine(), self._size)

    def _written(self, instruction: Instruction) -> tuple[Affine, Affine] | None:
        """The offset and the length of what an instruction overwrites in the array."""
        operands = instruction.operands
        if instruction.opcode == "store":
            pointer, length = operands[1], Affine.number(operands[0].type.size)
        elif self._program.calls.kind(instruction) in (Call.COPY, Call.FILL):
            pointer, length = operands[0], self._sizes.of(operands[2])
        else:
            return None
        offset = self._offset(pointer) if self._array in self._aliases.places(pointer) else None
        return None if offset is None else (offset, length)

    def _starts_fill(self, block: Block) -> bool:
        loop = self._forest.loop_of(block)
        if loop is None or block is not loop.header:
            return False
        inside = [i for b in self._dominators.order if loop.contains(b) for i in b.instructions]
        for position, write in enumerate(inside):
            written = self._written(write)
            if written and self._swept(write, *written, loop) == (Affine(), self._size):
                return all(
                    at > position and self._reads_back(read, write)
                    for at, read in enumerate(inside)
                    if self._reads(read)
                )
        return False

    def _reads_back(self, read: Instruction, write: Instruction) -> bool:
        return (
            (read.opcode, write.opcode) == ("load", "store")
            and read.type is write.operands[0].type
            and self._dominators.dominates(write.block, read.block)
            and self._sizes.of(read.operands[0]) == self._sizes.of(write.operands[1])
        )

    def _swept(
        self, write: Instruction, offset: Affine, length: Affine, outermost: Loop
    ) -> tuple[Affine, Affine] | None:
        """What `write` covers in all iterations together, if those leave no gaps."""
        block, strides = write.block, {}
        for loop in self._around(block, outermost):
            if loop.trips is None or not self._always_runs(block, loop):
                return None
            trips = self._sizes.of(loop.trips)
            if any(map(outermost.defines, trips.atoms)):
                return None
            strides[offset.coefficient(loop.counter)] = trips
            offset, block = offset.without(loop.counter), loop.preheader
        while length in strides:
            length = length * strides.pop(length)
        return offset, length

    def _around(self, block: Block, outermost: Loop) -> Iterator[Loop]:
        loop = self._forest.loop_of(block)
        while loop and outermost.encloses(loop):
            yield loop
            loop = loop.parent

    def _always_runs(self, block: Block, loop: Loop) -> bool:
        """Whether each iteration passes through `block`, unless the array is empty."""
        pending, seen = [loop.header], {block}
        while pending:
            if (at := pending.pop()) not in seen:
                if at is loop.latch:
                    return False
                seen.add(at)
                pending += self._ways_on(at)
        return True

    def _ways_on(self, block: Block) -> Iterator[Block]:
        """Its live successors, but for those that are reached only if the array is empty."""
        branch = block.terminator
        for position, successor in enumerate(branch.targets):
            is_conditional = branch.opcode == "br" and branch.operands
            tests = implied_comparisons(branch.operands[0], not position) if is_conditional else ()
            small = (v for test in tests if (v := not_positive(*test)) is not None)
            is_empty = any(map(self._sizes.is_positive, small))
            if successor not in self._program.raising and not is_empty:
                yield successor
