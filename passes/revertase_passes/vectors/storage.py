"""Private memory: what an iteration allocates, and its own copy of scratch.

A group has one block for all its elements. In an *interleaved* block, the scalar of `size` bytes at
`offset` is a vector at `offset * width`, so a pointer into it is uniform if its offset is. A cell
that is the same for all elements holds only the first. In any other block, the elements' parts
follow one another, and are reached like shared memory, one element at a time.
"""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping
from math import gcd
from typing import NamedTuple

from revertase_passes.analysis.aliases import Aliases, Object, Origin
from revertase_passes.analysis.calls import Call
from revertase_passes.analysis.loops import Loop
from revertase_passes.analysis.nests.accesses import Effect, accesses_of
from revertase_passes.analysis.spans import START, Span
from revertase_passes.disjoint_sets import DisjointSet
from revertase_passes.ir import intrinsics
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.graph import postorder
from revertase_passes.ir.patterns import choices_of, operands_if
from revertase_passes.ir.types import DOUBLE, FLOAT, I8, I64, Type
from revertase_passes.ir.values import Function, Instruction, Value, i64, int_of, zero
from revertase_passes.utils.cfg_edits import counted_loop, split_block
from revertase_passes.vectors.bookkeeping import allocate
from revertase_passes.vectors.divergence import Divergence
from revertase_passes.vectors.unfit import UnfitError

_WIDEST = 8  # bytes in a scalar
_REACHED_TWICE = "it reaches scratch through a container"


class Scratch(NamedTuple):
    """The part of an object that the loop touches."""

    start: Value  # an address, as an integer
    size: Value
    starts_clear: bool
    is_seen: bool  # after an exception, when it must hold what the iteration before left


class Storage:
    """Making one edits the draft: scratch is allocated in the iteration, and an interleaved block
    is copied or filled by a loop, but for a fill of all of it, in `cleared`, when it is new.

    `seen` has, for each copy of scratch that `is_seen`, the address that it stands for.
    """

    def __init__(
        self, fn: Function, loop: Loop, aliases: Aliases, scratch: Mapping[Object, Scratch]
    ) -> None:
        self._fn, self._aliases, self._calls = fn, aliases, aliases.program.calls
        self._added: dict[Value, Mapping[Object, Span]] = {}
        self.seen: dict[Instruction, Value] = {}
        self._copy_scratch(loop, scratch)
        body = [each for block in fn.blocks if loop.contains(block) for each in block.instructions]
        self.sites = [each for each in body if self._calls.kind(each) is Call.TAPE_ALLOC]
        made = {each for site in self.sites for each in self.places(site)}
        self.private = made | {part for each in made for part in each.parts.values()}
        self._classes = self._find_classes(body)
        self.cleared = {each for site in self.sites for each in self._first_fill(site)}
        self.accesses = [
            a for i in body if i not in self.cleared for a in accesses_of(i, self._calls)
        ]
        self._refuse_escapes(body)
        self._unfilled = {*self.sites} - {each.operands[0] for each in self.cleared}
        self._interleaved = self._find_interleaved()
        for call in dict.fromkeys(each.instruction for each in self.accesses):
            if self._is_bulk(call) and any(map(self.is_interleaved, call.operands[:2])):
                self._spell_out(call)
        self.cells = self._find_cells()

    def places(self, pointer: Value) -> Mapping[Object, Span]:
        return self._added.get(pointer) or self._aliases.places(pointer)

    def alias(self, new: Value, old: Value) -> None:
        """Note that a value made since points where another does."""
        self._added[new] = self.places(old)

    def drop(self, doomed: Container[Value]) -> None:
        self._fn.remove(doomed)
        self.accesses = [each for each in self.accesses if each.instruction not in doomed]

    def is_punned(self, load: Instruction) -> bool:
        """Whether what is read as an integer may have been written as a float."""
        pointer = load.operands[0]
        if self.is_interleaved(pointer):
            return any(_type_of(each).is_float for each in self.cells[load])
        return not self.private.isdisjoint(self.places(pointer))

    def is_private(self, pointer: Value) -> bool:
        """Whether it surely points into private memory."""
        return self.private.issuperset(self.places(pointer))

    def class_of(self, pointer: Value) -> Object | None:
        """The same for any two pointers of the loop that may point into one object."""
        return next((self._classes[each] for each in self.places(pointer)), None)

    def is_interleaved(self, pointer: Value) -> bool:
        return pointer.type.is_pointer and self.class_of(pointer) in self._interleaved

    def scalar_in(self, block: Value) -> Type | None:
        """The type of every access to it, if they have one."""
        types = self._types[self.class_of(block)]
        return next(iter(types)) if len(types) == 1 else None

    def is_uniform_cell(self, access: Instruction, divergence: Divergence) -> bool:
        """Whether all elements have one value in the interleaved cell that this goes to."""
        writes = self.cells[access]
        if any(self.class_of(_pointer_of(access)) is self.class_of(each) for each in self.seen):
            return False
        # Each cell of a table, or of a row that links to another, is written only once.
        is_row = len(writes) == 1 and all(
            (each.whole or each in each.held) and (each.whole or each).site in self._unfilled
            for each in self.places(writes[0].operands[-1])
        )
        return all(
            each.opcode == "store"
            and divergence.varying.isdisjoint(each.operands)
            and (is_row or each.block not in divergence.masked)
            for each in writes
        )

    def varies(self, each: Instruction, divergence: Divergence) -> bool:
        """For an instruction whose operands are uniform."""
        if each.opcode == "load" and self.is_interleaved(each.operands[0]):
            return not self.is_uniform_cell(each, divergence)
        return self._calls.kind(each) is Call.TAPE_ALLOC and not self.is_interleaved(each)

    def _copy_scratch(self, loop: Loop, scratch: Mapping[Object, Scratch]) -> None:
        module, builder = self._aliases.program.module, Builder.after_phis(loop.header)
        users = [
            each for block in self._fn.blocks if loop.contains(block) for each in block.instructions
        ]
        inputs = dict.fromkeys(v for each in users for v in each.operands if not loop.defines(v))
        copies = {
            each: allocate(module, builder, it.size, "scratch") for each, it in scratch.items()
        }
        for each in (each for each, it in scratch.items() if it.starts_clear):
            intrinsics.clear(module, builder, copies[each], scratch[each].size)
        self._added |= {copy: {each: START} for each, copy in copies.items()}
        moved: dict[Value, Value] = {}

        def into_scratch(values: Iterable[Value]) -> list[Value]:
            return [each for each in values if not copies.keys().isdisjoint(self.places(each))]

        def choices(value: Value) -> list[Value]:
            is_open = len(self.places(value)) > 1
            return into_scratch(operands_if(value, "select", "getelementptr")) if is_open else []

        for pointer in postorder(into_scratch(inputs), choices):
            (target, *others) = self.places(pointer)
            if choices(pointer) and isinstance(pointer, Instruction):
                moved[pointer] = builder.emit(pointer.copy(moved))
                self.alias(moved[pointer], pointer)
                continue
            if others or not pointer.type.is_pointer:
                raise UnfitError("it uses scratch that may be one of several arrays")
            before = Builder.before_terminator(loop.preheader)
            distance = before.sub(before.cast("ptrtoint", pointer, I64), scratch[target].start)
            moved[pointer] = builder.offset(copies[target], distance, pointer.name)
            self._added[moved[pointer]] = self.places(pointer)
            if scratch[target].is_seen:
                self.seen[copies[target]] = before.offset(pointer, before.sub(i64(0), distance))
        for user in users:
            user.operands = [moved.get(value, value) for value in user.operands]

    def _find_classes(self, body: list[Instruction]) -> DisjointSet[Object]:
        classes = DisjointSet(self._aliases.objects)
        for pointer in (v for each in body for v in (each, *each.operands) if v.type.is_pointer):
            for each in (found := list(self.places(pointer))):
                classes.merge(found[0], each.whole if each.whole in self.private else each)
                classes.merge(found[0], each)
        return classes

    def _first_fill(self, site: Instruction) -> list[Instruction]:
        made, whole = self.places(site).keys(), [site, zero(I8), site.operands[1]]
        for each in site.block.instructions[site.block.instructions.index(site) + 1 :]:
            if any(
                not made.isdisjoint(self.places(a.pointer)) for a in accesses_of(each, self._calls)
            ):
                return (
                    [each]
                    if self._calls.kind(each) is Call.FILL and each.operands[:3] == whole
                    else []
                )
        return []

    def _refuse_escapes(self, body: list[Instruction]) -> None:
        """No pointer to private memory may go into shared memory, or come from there."""
        for store in (a.instruction for a in self.accesses if a.instruction.opcode == "store"):
            held, address = store.operands
            if not (self.private.isdisjoint(self.places(held)) or self.is_private(address)):
                raise UnfitError("it keeps an array, or a tape, that an iteration makes")
        for access in (each for each in self.accesses if not self.is_private(each.pointer)):
            each, targets = access.instruction, self.places(access.pointer)
            if access.effect is Effect.READ:
                read = (
                    [p for o in targets for p in o.held]
                    if self._is_bulk(each)
                    else [*self.places(each)]
                )
                if not self.private.isdisjoint(read):
                    raise UnfitError(_REACHED_TWICE)
            elif (self._is_bulk(each) or not _type_of(each).is_float) and any(
                o.held and o.origin not in (Origin.TAPE, Origin.STACK) for o in targets
            ):
                raise UnfitError("it changes a container")  # its references would go uncounted
        payloads = (each for each in body if self._calls.kind(each) is Call.PAYLOAD)
        if any(not self.private.isdisjoint(self.places(each)) for each in payloads):
            raise UnfitError(_REACHED_TWICE)

    def _is_bulk(self, each: Instruction) -> bool:
        return self._calls.kind(each) in (Call.COPY, Call.FILL)

    def _find_interleaved(self) -> set[Object]:
        """The classes of private objects alone, in which each byte is accessed with one size."""
        found = {self._classes[each] for each in self.private}
        found -= {self._classes[o] for o in self._aliases.objects if o not in self.private}
        self._types: dict[Object | None, set[Type]] = defaultdict(set)
        seen: dict[Object, set[tuple[Span, int]]] = defaultdict(set)
        for each in (a for a in self.accesses if not self._is_bulk(a.instruction)):
            type = _type_of(each.instruction)
            self._types[self.class_of(each.pointer)].add(type)
            for target, span in self.places(each.pointer).items():
                seen[target].add((span, type.size))
        for target, cells in seen.items():
            if any(a != b and x.overlaps(a, y, b) for x, a in cells for y, b in cells):
                found.discard(self._classes[target])
        for call in (a.instruction for a in self.accesses if self._is_bulk(a.instruction)):
            if self._grain(call) is None:
                found -= {self.class_of(each) for each in call.operands[:2]}
        found -= {self.class_of(each) for each in self.seen if self.scalar_in(each) is None}
        return found

    def _grain(self, call: Instruction) -> Type | None:
        """The scalars that a fill or a copy could move one at a time, upwards."""
        to, source, length = call.operands[:3]
        types = self._types[self.class_of(to)]
        if source.type.is_pointer:
            types = types | self._types[self.class_of(source)]
            if call.calls("llvm.memmove") and self.class_of(to) is self.class_of(source):
                return None
        elif int_of(source) != 0:
            return None
        if len(sizes := {each.size for each in types}) != 1 or _factor(length) % min(sizes):
            return None
        return min(types, key=lambda each: (each not in (DOUBLE, FLOAT), each.text))

    def _spell_out(self, call: Instruction) -> None:
        (to, source, length), block, type = call.operands[:3], call.block, self._grain(call)
        assert type is not None
        position = block.instructions.index(call)
        rest = split_block(self._fn, block, position + 1)
        del block.instructions[position:]
        builder = Builder(block, metadata=call.metadata)
        count = builder.binary("udiv", builder.cast("zext", length, I64), i64(type.size))
        self.accesses = [each for each in self.accesses if each.instruction is not call]
        with counted_loop(self._fn, builder, count) as index:
            value: Value = zero(type)
            if source.type.is_pointer:
                value = builder.load(type, self._element(builder, type, source, index))
                self.accesses += accesses_of(value, self._calls)
            store = builder.store(value, self._element(builder, type, to, index))
            self.accesses += accesses_of(store, self._calls)
        builder.jump(rest)

    def _element(self, builder: Builder, type: Type, base: Value, index: Value) -> Value:
        address = builder.element(type, base, index)
        self._added[address] = {o: s.moved(0, type.size) for o, s in self.places(base).items()}
        return address

    def _find_cells(self) -> dict[Instruction, list[Instruction]]:
        """For each access to interleaved memory, the writes of the cell that it goes to."""
        accesses = [each for each in self.accesses if self.is_interleaved(each.pointer)]
        cells = DisjointSet(each.instruction for each in accesses)
        firsts: dict[Object, dict[tuple[Span, int], Instruction]] = defaultdict(dict)
        for each in accesses:
            size = _type_of(each.instruction).size
            for target, span in self.places(each.pointer).items():
                for (other, other_size), first in firsts[target].items():
                    if span.overlaps(size, other, other_size):
                        cells.merge(first, each.instruction)
                firsts[target].setdefault((span, size), each.instruction)
        writes: dict[Instruction, list[Instruction]] = defaultdict(list)
        for write in (a.instruction for a in accesses if a.instruction.opcode != "load"):
            writes[cells[write]].append(write)
        return {each.instruction: writes[cells[each.instruction]] for each in accesses}

    def stored_values(self) -> list[Value]:
        return [a.instruction.operands[0] for a in self.accesses if a.instruction.opcode == "store"]

    def outlives_an_iteration(self, site: Instruction, loops: Iterable[Loop]) -> bool:
        """Whether one of `loops`, which hold `site`, may need a block after making the next."""
        phis = (phi for loop in loops for phi in (*loop.header.phis, *loop.exit.phis))
        held = (each for value in (*phis, *self.stored_values()) for each in self.places(value))
        made = self.places(site)
        return any(each in made or each.whole in made for each in held)


def _pointer_of(access: Instruction) -> Value:
    return access.operands[access.opcode == "store"]


def _type_of(access: Instruction) -> Type:
    """Of the scalar that a load, a store or an accumulation moves."""
    if access.opcode == "load":
        return access.type
    return access.operands[access.opcode == "call"].type


def _factor(length: Value) -> int:
    """A power of two, up to the size of a scalar, that divides it."""

    def parts(value: Value) -> list[Value]:
        if not isinstance(value, Instruction):
            return []
        if value.opcode == "extractvalue" or value.calls(
            "llvm.smax", "llvm.umax", "llvm.smul.with"
        ):
            return value.operands
        return choices_of(value) or operands_if(value, "add", "sub", "mul", "shl", "zext", "sext")

    known: dict[Value, int] = {}
    for each in postorder([length], parts):
        factors = [known.get(part, 1) for part in parts(each)]
        if not isinstance(each, Instruction) or not factors:
            number = int_of(each)
            found = 1 if number is None else number
        elif each.opcode == "shl":
            found = factors[0] << (int_of(each.operands[1]) or 0)
        elif each.opcode == "mul" or each.calls("llvm.smul"):
            found = factors[0] * factors[1]
        else:
            found = min(factors)
        known[each] = gcd(found, _WIDEST)
    return known[length]
