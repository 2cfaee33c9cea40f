"""Loads, stores, accumulations and allocations, for a whole group."""

from collections.abc import Sequence
from functools import partial, reduce

from revertase_passes.analysis.loops import Loop
from revertase_passes.analysis.nests.accesses import Access, Effect
from revertase_passes.ir import intrinsics
from revertase_passes.ir.types import I8, I64, Type, array
from revertase_passes.ir.values import Function, Instruction, Value, constant, i64, int_of, zero
from revertase_passes.rules.expressions import SUM_FLAGS
from revertase_passes.utils.cfg_edits import counted_loop
from revertase_passes.vectors.accumulators import Accumulators
from revertase_passes.vectors.alignment import FIRST_ROW
from revertase_passes.vectors.arena import Arena, Buffer
from revertase_passes.vectors.divergence import LARGEST
from revertase_passes.vectors.forms import Forms
from revertase_passes.vectors.plan import Pattern, Plan
from revertase_passes.vectors.undo import UndoLog


class Memory:
    def __init__(self, plan: Plan, forms: Forms, arena: Arena, register: int) -> None:
        self._plan, self._forms, self._arena, self._builder = plan, forms, arena, arena.builder
        self._storage, self._varying = plan.storage, plan.divergence.varying
        self._accesses = {each.instruction: each for each in plan.patterns}
        self._sizes: dict[Value, Value] = {}  # of one element's part of each new block
        self._rows: dict[Instruction, Buffer] = {}
        self.fresh: Value | None = None  # the elements that no earlier group has run, if not all
        self.accumulators = Accumulators(arena, register, restarts=plan.restarts)
        self.log = UndoLog(arena) if plan.logged else None

    def widen(self, each: Instruction) -> bool:
        """Returns whether it was one of these."""
        if each.calls(intrinsics.TAPE_ALLOC):
            self._allocate(each)
        elif each.calls(LARGEST):
            self._forms.scalars[each] = self.largest(each.operands[0])
        elif each.calls(FIRST_ROW):
            rows = self._rows[self._plan.alignment.firsts[each]]
            self._forms.scalars[each] = self._builder.read(rows.start)
        elif each in self._storage.cleared:
            builder, site = self._builder, each.operands[0]
            size = builder.mul(self._sizes[site], i64(builder.width))
            intrinsics.clear(builder.module, builder, self._forms.elements(site)[0], size)
        elif each not in self._accesses:
            return False
        elif each.calls("llvm.mem"):
            self._bulk(each)
        elif each.opcode == "load":
            self._load(self._accesses[each])
        else:
            self._write(self._accesses[each])
        return True

    def leave_scratch(self) -> None:
        """At the end of a group, put the last element's copy where an exception would leave it."""
        builder, last = self._builder, self._builder.width - 1
        for copy, place in self._storage.seen.items():
            source, size = self._forms.elements(copy)[last], copy.operands[1]
            type, stride = I8, I8
            if self._storage.is_interleaved(copy):
                type = self._storage.scalar_in(copy) or I8
                source, stride = builder.element(type, source, i64(last)), builder.wide(type)
            count = builder.binary("udiv", size, i64(type.size))
            with counted_loop(builder.function, builder, count) as index:
                value = builder.load(type, builder.element(stride, source, index), align=1)
                builder.store(value, builder.element(type, place, index), align=1)

    def largest(self, count: Value) -> Value:
        """Among the elements that run."""
        builder, forms = self._builder, self._forms
        if count not in self._varying:
            return forms.scalar(count)
        return builder.reduced(
            "smax", builder.if_running(forms.vector(count), zero(builder.wide(I64)))
        )

    def _allocate(self, site: Instruction) -> None:
        builder, loops = self._builder, self._plan.loops_around(site)
        size = self.largest(site.operands[1])
        if not self._storage.is_interleaved(site):
            size = self._arena.limited(size)
        if counter := self._plan.alignment.numbered.get(site):
            self._rows[site], index = Buffer(self._arena, "rows"), self._forms.scalar(counter)
            row = array(I8, (int_of(size) or 0) * builder.width)
            block = builder.element(
                row, self._rows[site].with_room(builder.add(index, i64(1)), row.size), index
            )
        elif loops and self._storage.outlives_an_iteration(site, loops):
            block = self._arena.passing(self._arena.limited(size, builder.width))
        else:
            block = Buffer(self._arena, site.name).with_room(size, builder.width)
        self._sizes[site] = size
        if self._storage.is_interleaved(site):
            self._forms.scalars[site] = block
        else:
            starts = (builder.mul(size, i64(index)) for index in range(builder.width))
            self._forms.lists[site] = [builder.offset(block, each) for each in starts]

    def _bulk(self, call: Instruction) -> None:
        builder = self._builder
        for index, row in enumerate(zip(*map(self._forms.elements, call.operands), strict=True)):
            onward = builder.function.add_block("moved")
            if builder.mask:
                builder.go_on_if(builder.at(builder.mask, index), onward)
            builder.emit(call.copy()).operands = list(row)
            builder.jump(onward)
            builder.block = onward

    def _addresses(self, access: Access, type: Type) -> Sequence[Value]:
        """One for each element. An element that is switched off gets a place that nobody reads."""
        builder, pointer = self._builder, access.pointer
        if builder.mask:
            spare = builder.spread(builder.local(builder.wide(type), "spare"))
            pointer = self._forms.new(builder.if_running(self._forms.vector(pointer), spare))
        addresses = self._forms.elements(pointer)
        is_spread = self._storage.is_interleaved(access.pointer) and not (
            self._storage.is_uniform_cell(access.instruction, self._plan.divergence)
        )
        return [builder.element(type, at, i64(n * is_spread)) for n, at in enumerate(addresses)]

    def _load(self, access: Access) -> None:
        builder, forms, load = self._builder, self._forms, access.instruction
        pattern, type = self._plan.patterns[access], load.type
        if pattern is Pattern.ONCE:
            forms.scalars[load] = builder.load(
                type, forms.scalar(access.pointer), load.name, load.align
            )
        elif pattern is Pattern.VECTOR:
            whole = builder.load(builder.wide(type), self._lowest(access), load.name, align=1)
            forms.vectors[load] = self._zeros_elsewhere(self._turned(access, whole))
        elif type.is_float and (rereading := self._plan.rereading(access)):
            forms.vectors[load] = self._load_again(access, *rereading)
        else:
            forms.lists[load] = self._gather(access)
            forms.vectors[load] = self._zeros_elsewhere(builder.packed(forms.lists[load]))

    def _lowest(self, access: Access) -> Value:
        return self._forms.elements(access.pointer)[-1 if access in self._plan.falling else 0]

    def _turned(self, access: Access, whole: Value) -> Value:
        """From the order of the elements to that of their addresses, or back."""
        order = range(self._builder.width)[::-1]
        return (
            self._builder.shuffled(whole, whole, order) if access in self._plan.falling else whole
        )

    def _zeros_elsewhere(self, loaded: Value) -> Value:
        """Stale bytes may be subnormal numbers, which some processors are slow with."""
        return self._builder.if_running(loaded, zero(loaded.type))

    def _gather(self, access: Access) -> list[Value]:
        load = access.instruction
        addresses = self._addresses(access, load.type)
        return [self._builder.load(load.type, each, load.name, load.align) for each in addresses]

    def _load_again(self, access: Access, again: list[Loop], along: Loop | None) -> Value:
        """The row is transposed the first time that it is read."""
        builder, scalar = self._builder, self._forms.scalar
        type, row = builder.wide(access.instruction.type), Buffer(self._arena, "transposed")
        index, length = (along.counter, along.trips) if along else (i64(0), None)
        gather, onward = map(builder.function.add_block, ("gather", "row"))
        rounds = reduce(partial(builder.binary, "or"), (scalar(each.counter) for each in again))
        builder.branch(builder.icmp("eq", rounds, i64(0)), gather, onward)
        builder.block = gather
        place = builder.element(
            type, row.with_room(scalar(length or i64(1)), type.size), scalar(index)
        )
        builder.store(builder.packed(self._gather(access)), place, align=1)
        builder.jump(onward)
        builder.block = onward
        return builder.load(
            type, builder.element(type, builder.read(row.start), scalar(index)), align=1
        )

    def _write(self, access: Access) -> None:
        builder, forms, write = self._builder, self._forms, access.instruction
        pattern, is_sum = self._plan.patterns[access], access.effect is Effect.ACCUMULATE
        value = write.operands[is_sum]
        if is_sum and self.fresh and not self._storage.is_private(access.pointer):
            amounts = forms.vector(value)
            value = forms.new(builder.select(self.fresh, amounts, constant(amounts.type, -0.0)))
        if pattern is Pattern.ONCE:
            builder.store(forms.scalar(value), forms.scalar(access.pointer))
        elif pattern is Pattern.REGISTER:
            self.accumulators.add_in_register(write, forms.vector(value))
        elif pattern is Pattern.WINDOW:
            shadow, address = self._storage.class_of(access.pointer), forms.scalar(access.pointer)
            self.accumulators.add_in_window(write, shadow, address, forms.vector(value))
        elif pattern is Pattern.VECTOR:
            lowest, new = self._lowest(access), self._turned(access, forms.vector(value))
            self._note(access, forms.elements(access.pointer), value.type)
            old = builder.load(new.type, lowest, align=1)
            new = builder.binary("fadd", old, new, flags=SUM_FLAGS) if is_sum else new
            builder.store(builder.if_running(new, old), lowest, align=1)
        else:
            addresses = self._addresses(access, value.type)
            self._note(access, addresses, value.type)
            for address, each in zip(addresses, forms.elements(value), strict=True):
                if isinstance(write.callee, Function):
                    builder.call(write.callee, (address, each))
                else:
                    builder.store(each, address, write.align)

    def _note(self, access: Access, addresses: Sequence[Value], type: Type) -> None:
        if self.log and access in self._plan.logged:
            self.log.note(addresses, type)
