"""Repeat each write to a copy on the memory that it stands for, and the other way round.

The repeated writes are ordinary code, so every mode and order gets their derivatives. Each link
keeps its last run's two ranges in slots, and a reference to both, until its function returns.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from revertase_passes.analysis.aliases import Aliases, Object
from revertase_passes.analysis.calls import Call
from revertase_passes.ir import intrinsics
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.locations import location_of_copy
from revertase_passes.ir.types import I64, PTR, VOID, Type, integer
from revertase_passes.ir.values import Argument, Function, Instruction, Value, i64, zero
from revertase_passes.marks.views import Carries
from revertase_passes.request import Role
from revertase_passes.views.sharing import Link, Sharing


class _Slots(NamedTuple):
    copy: Instruction
    source: Instruction
    length: Instruction  # in scalars
    handle: Instruction
    source_handle: Instruction


class _Extent(NamedTuple):
    """What a write covers: so many items of `size` bytes."""

    address: Value
    items: Value
    size: int


class Mirrors:
    def __init__(self, aliases: Aliases, sharing: Sharing, links: Sequence[Link] = ()) -> None:
        self._aliases, self._program, self._sharing = aliases, aliases.program, sharing
        self._module, self._links = aliases.program.module, links or sharing.family.links
        self._function = self._program.owner[self._links[0].call.block]
        self._slots: dict[Link, _Slots] = {}

    def are_possible(self) -> bool:
        extents = (each for write in self._sharing.writes for each in self._extents(write))
        return self._sharing.is_local() and None not in extents

    def insert(self) -> None:
        self._repeat_all(self._sharing.writes, self._sharing.lendings)

    def insert_for(self, lendings: Iterable[Instruction]) -> None:
        self._repeat_all((), lendings)

    def _repeat_all(self, writes: Iterable[Instruction], lendings: Iterable[Instruction]) -> None:
        for link in self._links:
            self._slots[link] = self._remember(link)
        for write in writes:
            builder = Builder.after(write)
            builder.metadata = location_of_copy(write)
            for extent in filter(None, list(self._extents(write))):
                size = builder.mul(builder.cast("zext", extent.items, I64), i64(extent.size))
                self._spread(builder, extent.address, size, {*self._aliases.places(extent.address)})
        for call in lendings:
            builder = Builder.after(call)
            builder.metadata = location_of_copy(call)
            for link in (each for each in self._links if Carries.TO_SOURCE in each.carries):
                copy, length = (builder.load(e.element, e) for e in self._slots[link][:3:2])
                size = builder.mul(length, i64(link.call.operands[-1].type.size))
                self._spread(builder, copy, size, {link.result}, if_changed=True)
        for block in self._function.blocks:
            for slots in self._slots.values() if block.terminator.opcode == "ret" else ():
                end = Builder.before_terminator(block)
                for slot in (slots.handle, slots.source_handle):
                    self._count(end, Role.RELEASE, end.load(PTR, slot))

    def _extents(self, write: Instruction) -> Iterator[_Extent | None]:
        """None for one that is not known."""
        calls, operands = self._program.calls, write.operands
        kind = calls.kind(write)
        if write.opcode == "store":
            yield _Extent(operands[1], i64(1), operands[0].type.size)
        elif kind is Call.ACCUMULATE:
            yield _Extent(operands[0], i64(1), operands[1].type.size)
        elif kind in (Call.COPY, Call.FILL):
            yield _Extent(operands[0], operands[2], 1)
        elif kind is Call.CUSTOM:
            known = {
                operands[data]: _Extent(operands[data], operands[count], size)
                for data, count, size in calls.custom_rule(write).extents
            }
            for pointer in calls.written_operands(write):
                if not self._sharing.family.objects.isdisjoint(self._aliases.places(pointer)):
                    yield known.get(pointer)
        else:
            yield None

    def _remember(self, link: Link) -> _Slots:
        _, data, first, source, length, handle, source_handle, _, scalar = link.call.operands
        start, builder = Builder(self._function.entry, 0), Builder.before(link.call)
        slots = _Slots(*(start.alloca(type, "mirror") for type in (PTR, PTR, I64, PTR, PTR)))
        for slot in slots:
            start.store(zero(slot.element), slot)
        old = _Slots(*(builder.load(slot.element, slot) for slot in slots))
        if link.result in link.sources:  # a view of the last result is one of that one's source
            index = _in_scalars(builder, _distance(builder, old.copy, source), scalar.type)
            is_inside = builder.icmp("ult", index, old.length)
            source = builder.select(
                is_inside, builder.element(scalar.type, old.source, index), source
            )
            source_handle = builder.select(is_inside, old.source_handle, source_handle)
        for each in (handle, source_handle):
            self._count(builder, Role.RETAIN, each)
        for each in (old.handle, old.source_handle):
            self._count(builder, Role.RELEASE, each)
        new = builder.element(scalar.type, data, first), source, length, handle, source_handle
        for value, slot in zip(new, slots, strict=True):
            builder.store(value, slot)
        return slots

    def _count(self, builder: Builder, role: Role, handle: Value) -> None:
        externals = self._program.request.externals.items()
        retainers = (name for name, each in externals if each.role is Role.RETAIN)
        name = next(retainers) if role is Role.RETAIN else self._program.calls.releaser()
        builder.call(self._module.declare(name or "", VOID, (PTR,)), (handle,))

    def _spread(
        self,
        builder: Builder,
        address: Value,
        size: Value,
        written: set[Object],
        if_changed: bool = False,
    ) -> None:
        """Along every path of links from the memory that was written."""
        pending: list[tuple[Value, Value, set[Object], set[Link]]] = [
            (address, size, written, set())
        ]
        for address, size, objects, used in pending:  # grows meanwhile
            for link in (each for each in self._links if each not in used):
                sources = set(link.sources)
                if link.result in objects:
                    repeated = self._repeat(
                        builder, link, Carries.TO_SOURCE, address, size, if_changed
                    )
                    pending.append((*repeated, sources, used | {link}))
                if not objects.isdisjoint(sources):
                    repeated = self._repeat(
                        builder, link, Carries.TO_RESULT, address, size, if_changed
                    )
                    pending.append((*repeated, {link.result}, used | {link}))

    def _repeat(
        self,
        builder: Builder,
        link: Link,
        direction: Carries,
        address: Value,
        size: Value,
        if_changed: bool,
    ) -> tuple[Value, Value]:
        """Copy the part of a write that lies in one end of a link. Returns where it went."""
        scalar = link.call.operands[-1].type
        copy, source, length = (builder.load(each.element, each) for each in self._slots[link][:3])
        origin, target = (copy, source) if direction is Carries.TO_SOURCE else (source, copy)
        start = _distance(builder, origin, address)
        stop = builder.add(builder.add(start, size), i64(scalar.size - 1))
        first, last = (_in_scalars(builder, each, scalar) for each in (start, stop))
        first = builder.select(builder.icmp("slt", first, i64(0)), i64(0), first)
        last = builder.select(builder.icmp("slt", last, length), last, length)
        count = builder.select(builder.icmp("slt", first, last), builder.sub(last, first), i64(0))
        to, out_of = (builder.element(scalar, each, first) for each in (target, origin))
        is_stopped = scalar.is_float and direction not in link.carries
        builder.call(self._copier(scalar, is_stopped, if_changed), (to, out_of, count))
        return to, builder.mul(count, i64(scalar.size))

    def _copier(self, scalar: Type, is_stopped: bool, if_changed: bool) -> Function:
        """With `if_changed`, an element that has the right bits already keeps its derivative."""
        to, out_of, count = arguments = Argument(PTR), Argument(PTR), Argument(I64)
        function = self._module.define("mirror", VOID, arguments, "alwaysinline")
        entry, loop, end = (Builder(function.add_block(each)) for each in ("entry", "loop", "end"))
        entry.branch(entry.icmp("sgt", count, i64(0)), loop.block, end.block)
        index = loop.phi(I64, "index", (i64(0), entry.block))
        value = loop.load(scalar, loop.element(scalar, out_of, index))
        if is_stopped:
            with_slope = intrinsics.guarded_function(self._module, "with_slope", scalar)
            value = loop.call(with_slope, (value, zero(scalar)))
        first, address = loop.block, loop.element(scalar, to, index)
        if if_changed:
            old = loop.load(scalar, address)
            was, now = (
                loop.cast("bitcast", each, integer(8 * scalar.size)) for each in (old, value)
            )
            store, onward = (Builder(function.add_block(each)) for each in ("store", "onward"))
            loop.branch(loop.icmp("ne", was, now), store.block, onward.block)
            store.store(value, address)
            store.jump(onward.block)
            loop = onward
        else:
            loop.store(value, address)
        following = loop.add(index, i64(1))
        index.add_incoming(following, loop.block)
        loop.branch(loop.icmp("slt", following, count), first, end.block)
        end.ret()
        return function


def mirror_lendings(aliases: Aliases, sharing: Sharing) -> None:
    """Where no write of the kernel's own shows: repeat those of foreign code, link by link.

    Only after a call that is given the copy. The source of one that is dead may have moved on.
    """
    lent = {link: sharing.lendings_of(link) for link in sharing.family.links}
    for link in lent:  # each goes right after its call, and a later view must go first
        if lent[link]:
            Mirrors(aliases, sharing, [link]).insert_for(lent[link])


def _distance(builder: Builder, start: Value, end: Value) -> Value:
    return builder.sub(builder.cast("ptrtoint", end, I64), builder.cast("ptrtoint", start, I64))


def _in_scalars(builder: Builder, size: Value, scalar: Type) -> Value:
    return builder.binary("ashr", size, i64(scalar.size.bit_length() - 1))
