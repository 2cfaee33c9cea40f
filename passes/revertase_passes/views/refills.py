"""End the derivative of each element of an argument that a callback changes.

A callback gets no active data, so what it writes is constant. The array is compared with a copy
around the call, and what differs is stored again with no slope. That is ordinary code, so it serves
every mode and order. A callback whose result is used is taken for a function, which a loop may call
for each element: comparing whole arrays there would take quadratic time. For those, and any
outside the entry, checksums show whether an array has changed by the time the kernel returns.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial, reduce

from revertase_passes.activity.activity import Activity
from revertase_passes.analysis.callbacks import is_callback
from revertase_passes.analysis.overwrites import written_objects
from revertase_passes.analysis.program import Program
from revertase_passes.ir import intrinsics
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.locations import location_of_copy
from revertase_passes.ir.types import FLOATS, I1, I32, I64, PTR, VOID, Type, integer
from revertase_passes.ir.values import Instruction, Value, constant, i64, zero
from revertase_passes.loops.canonical import canonicalise
from revertase_passes.request import FAIL, NO_SHADOW_MEMORY, REFILLED, Parameter, Region, Role
from revertase_passes.synthesis.shadow_allocation import payload_function
from revertase_passes.utils.cfg_edits import split_block


def callbacks_in(program: Program) -> list[Instruction]:
    return [each for each in program.live if each.callee and is_callback(each, program)]


def loaders_among(callbacks: list[Instruction], program: Program) -> list[Instruction]:
    """The entry's callbacks whose results are not used. Some return theirs in a slot."""

    def is_used(call: Instruction) -> bool:
        slot = next(iter(call.operands), None)
        if call.callee_name and isinstance(slot, Instruction) and slot.opcode == "alloca":
            return any(each.opcode == "load" for each in program.users[slot])
        return bool(program.users.get(call))

    return [c for c in callbacks if program.owner[c.block] is program.entry and not is_used(c)]


def watch_refills(activity: Activity, loaders: list[Instruction], *, has_others: bool) -> None:
    program, written = activity.program, written_objects(activity.aliases)
    returns = [b for b in program.entry.blocks if b.terminator.opcode == "ret"]
    ends = [block.terminator for block in returns if block not in program.raising]
    for data, parameter in zip(program.entry.arguments, program.request.parameters, strict=False):
        for array in activity.aliases.places(data) if parameter.item_size else ():
            if array in activity.objects:
                assert array.region
                watch = partial(_Watch, program, data, parameter, array.region)
                if has_others and array not in written:
                    _refuse_changes(program, watch, loaders, ends)
                for call in loaders:
                    watch(Builder.before(call, location_of_copy(call))).reset_around(call)
    canonicalise(program.entry)


def _refuse_changes(
    program: Program,
    watch: Callable[[Builder], "_Watch"],
    loaders: list[Instruction],
    ends: list[Instruction],
) -> None:
    """Each stretch between loaders adds its first checksum, and takes off its last."""
    entry = program.entry.entry
    total = Builder(entry, 0).alloca(I64, "checksum")
    last = [each for each in entry.instructions if each.opcode == "alloca"][-1]
    start = Builder.after(last)
    start.store(i64(0), total)
    watch(start).add_checksum("add", total)
    for call in loaders:
        watch(Builder.before(call)).add_checksum("sub", total)
        watch(Builder.after(call)).add_checksum("add", total)
    for end in ends:
        watch(builder := Builder.before(end)).add_checksum("sub", total)
        _fail_if(program, builder, builder.icmp("ne", builder.load(I64, total), i64(0)), REFILLED)


def _fail_if(program: Program, builder: Builder, condition: Value, status: int) -> None:
    chosen = builder.select(condition, constant(I32, status), zero(I32))
    builder.call(program.module.declare(FAIL, VOID, (I32,)), (chosen,))


class _Watch:
    """The code for one array, at one place."""

    def __init__(
        self, program: Program, data: Value, array: Parameter, region: Region, builder: Builder
    ) -> None:
        self._program, self._function, self._builder = program, program.entry, builder
        self._data, self._size = data, array.item_size
        arguments = program.entry.arguments
        lengths: list[Value] = [arguments[each] for each in array.axes]
        self._count = reduce(self._builder.mul, lengths or [i64(1)])
        self._axes: list[tuple[Value, Value]] = [(self._count, i64(self._size))]
        if array.strides:
            self._axes = list(zip(lengths, (arguments[k] for k in array.strides), strict=True))
        self._floats = [
            (start + offset, FLOATS[name])
            for start in range(0, self._size, region.stride or self._size)
            for offset, name in region.floats
            if start + offset + FLOATS[name].size <= self._size
        ]

    def add_checksum(self, opcode: str, total: Value) -> None:
        builder = self._builder
        for type, address, place in self._each_float():
            bits = builder.cast("zext", builder.load(integer(8 * type.size), address, align=1), I64)
            mixed = builder.binary("xor", bits, builder.binary("lshr", bits, i64(31)))
            term = builder.mul(mixed, builder.binary("or", place, i64(1)))
            builder.store(builder.binary(opcode, builder.load(I64, total), term), total)

    def reset_around(self, call: Instruction) -> None:
        builder, program, module = self._builder, self._program, self._program.module
        size = builder.mul(self._count, i64(self._size))
        externals = program.request.externals.items()
        name = min(name for name, each in externals if each.role is Role.ALLOCATE)  # the plainest
        handle = builder.call(module.declare(name, PTR, (I64,)), (size,))
        _fail_if(program, builder, builder.icmp("eq", handle, zero(PTR)), NO_SHADOW_MEMORY)
        copy = builder.call(payload_function(program), (handle,))
        for type, address, saved in self._each_pair(copy):
            builder.store(builder.load(type, address, align=1), saved, align=1)

        has_changed = Builder(self._function.entry, 0).alloca(I1)
        builder.block = call.block
        builder.position = builder.block.instructions.index(call) + 1
        builder.store(zero(I1), has_changed)
        for place in self._each_pair(copy):
            differs = builder.binary("or", builder.load(I1, has_changed), self._differs(*place))
            builder.store(differs, has_changed)
        with self._if(builder.load(I1, has_changed)):  # or each call would tape each element
            for type, address, saved in self._each_pair(copy):
                with self._if(self._differs(type, address, saved)):
                    stop = intrinsics.guarded_function(module, "with_slope", type)
                    value = builder.call(stop, (builder.load(type, address, align=1), zero(type)))
                    builder.store(value, address, align=1)
        builder.call(module.declare(program.calls.releaser() or "", VOID, (PTR,)), (handle,))

    def _differs(self, type: Type, *addresses: Value) -> Value:
        builder, bits = self._builder, integer(8 * type.size)
        now, before = (builder.load(bits, each, align=1) for each in addresses)
        return builder.icmp("ne", now, before)

    def _each_pair(self, copy: Value) -> Iterator[tuple[Type, Value, Value]]:
        for type, address, place in self._each_float():
            yield type, address, self._builder.offset(copy, place)

    def _each_float(self) -> Iterator[tuple[Type, Value, Value]]:
        """A nest of loops, in whose body it gives each float's address and its offset in a copy."""
        builder, address = self._builder, self._data
        place: Value = i64(0)
        with ExitStack() as nest:
            for length, stride in self._axes:
                index = nest.enter_context(self._loop(length))
                address = builder.offset(address, builder.mul(index, stride))
                place = builder.add(builder.mul(place, length), index)
            place = builder.mul(place, i64(self._size))
            for offset, type in self._floats:
                yield type, builder.offset(address, i64(offset)), builder.add(place, i64(offset))

    @contextmanager
    def _loop(self, length: Value) -> Iterator[Value]:
        builder, before = self._builder, self._builder.block
        head = split_block(self._function, before, builder.position or 0)
        builder.block, builder.position = head, 0
        index = builder.phi(I64, "index", (i64(0), before))
        with self._if(builder.icmp("slt", index, length)):
            yield index
            index.add_incoming(builder.add(index, i64(1)), builder.block)
            builder.block.terminator.targets = [head]

    @contextmanager
    def _if(self, condition: Value) -> Iterator[None]:
        builder, before = self._builder, self._builder.block
        rest = split_block(self._function, before, builder.position or 0)
        before.instructions.pop()
        body = self._function.add_block("refill")
        Builder(before).branch(condition, body, rest)
        Builder(body).jump(rest)
        builder.block, builder.position = body, 0
        yield
        builder.block, builder.position = rest, 0
