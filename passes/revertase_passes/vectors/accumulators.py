"""The adjoints of shared reads: each element adds to a sum of its own, and these are added up once.

A sum that is zero is left out, so an address that no iteration reached is never touched.
"""

from collections.abc import Hashable
from typing import NamedTuple

from revertase_passes.ir import intrinsics
from revertase_passes.ir.types import DOUBLE, I1, I64, PTR, Type, array, vector
from revertase_passes.ir.values import Function, Instruction, Value, constant, i64, zero
from revertase_passes.rules.expressions import SUM_FLAGS
from revertase_passes.utils.cfg_edits import counted_loop
from revertase_passes.vectors.arena import Arena

_BOUNDS = array(I64, 2)  # the lowest address, and how many scalars follow; the runtime sets these


class _Window(NamedTuple):
    """Slots. `anchor` is any pointer into the shadow, from which the others are derived."""

    low: Instruction
    length: Instruction
    sums: Instruction
    anchor: Instruction


class Accumulators:
    """With `restarts`, nothing may reach a shadow before `flush`, so a window must hold it all."""

    def __init__(self, arena: Arena, register: int, *, restarts: bool) -> None:
        self._register = register  # the elements of one, to which a wider group's terms are folded
        self._arena, self._builder, self._restarts = arena, arena.builder, restarts
        self._registers: dict[tuple[Value, Value | None], Instruction] = {}
        self._windows: dict[tuple[Hashable, Value | None], _Window] = {}

    def _type(self, accumulate: Value | None) -> tuple[Type, Type]:
        """Of the shadow, and of its sums."""
        assert isinstance(accumulate, Function)
        type = accumulate.arguments[1].type
        is_carried = accumulate.name.startswith(intrinsics.CARRIED)
        return type, vector(DOUBLE if is_carried else type, self._register)

    def _add(self, address: Value, amounts: Value, type: Type) -> None:
        builder = self._builder
        total: Value = builder.load(type, address, align=1)
        for part in builder.parts(
            builder.if_running(amounts, constant(amounts.type, -0.0)), type.count
        ):
            total = builder.binary(
                "fadd", total, builder.cast("fpext", part, type), flags=SUM_FLAGS
            )
        builder.store(total, address, align=1)

    def add_in_register(self, call: Instruction, amounts: Value) -> None:
        key, (_, type) = (call.operands[0], call.callee), self._type(call.callee)
        if key not in self._registers:
            self._registers[key] = self._builder.slot(type, "sums", zero(type))
        self._add(self._registers[key], amounts, type)

    def add_in_window(
        self, call: Instruction, shadow: Hashable, address: Value, amounts: Value
    ) -> None:
        """The window grows to take in `address`, until it would be too large for the cache."""
        builder, (scalar, type) = self._builder, self._type(call.callee)
        if (key := (shadow, call.callee)) not in self._windows:
            types = (I64, I64, PTR, PTR)
            self._windows[key] = _Window(*(builder.slot(t, "window", zero(t)) for t in types))
        window, done = self._windows[key], builder.function.add_block("accumulated")
        number, place = builder.cast("ptrtoint", address, I64), builder.slot(I64, "place")

        def is_inside() -> Value:
            # Rotated, a distance that is no multiple of the size is out of range.
            distance, bits = (
                builder.sub(number, builder.read(window.low)),
                scalar.size.bit_length() - 1,
            )
            builder.store(
                builder.intrinsic("fshr.i64", I64, (distance, distance, i64(bits))), place
            )
            return builder.icmp("ult", builder.read(place), builder.read(window.length))

        with builder.unless(is_inside(), "miss"):
            bounds = builder.local(_BOUNDS, "bounds")
            fields = [(window.low, bounds), (window.length, builder.element(I64, bounds, i64(1)))]
            for slot, field in fields:
                builder.store(builder.read(slot), field)
            operands = builder.read(window.sums), bounds, number, i64(scalar.size), i64(type.size)
            builder.store(
                self._arena.call(intrinsics.TAPE_WINDOW, self._arena.tape(), *operands), window.sums
            )
            for slot, field in fields:
                builder.store(builder.load(I64, field), slot)
            builder.store(address, window.anchor)
            if self._restarts:
                builder.go_on_if(is_inside(), self._arena.bail)
            else:
                builder.go_on_if(is_inside(), outside := builder.function.add_block("outside"))
                inside, builder.block = builder.block, outside
                terms = builder.if_running(amounts, zero(amounts.type))
                self._hand_over(
                    call.callee, address, builder.cast("fpext", terms, builder.wide(type.scalar))
                )
                builder.jump(done)
                builder.block = inside
        self._add(
            builder.element(type, builder.read(window.sums), builder.read(place)), amounts, type
        )
        builder.jump(done)
        builder.block = done

    def _hand_over(self, accumulate: Value | None, address: Value, sums: Value) -> None:
        assert isinstance(accumulate, Function)
        builder, fn = self._builder, self._builder.function
        total = builder.reduced("fadd", zero(sums.type.scalar), sums)
        total.flags = SUM_FLAGS
        add, onward = fn.add_block("hand.over"), fn.add_block("handed.over")
        builder.branch(builder.fcmp("une", total, zero(total.type)), add, onward)
        builder.block = add
        builder.call(
            accumulate, (address, builder.cast("fptrunc", total, self._type(accumulate)[0]))
        )
        builder.jump(onward)
        builder.block = onward

    def has_nan(self) -> Value:
        builder, found = self._builder, self._builder.slot(I1, "has.nan", constant(I1, 0))

        def test(sums: Value) -> None:
            is_nan = builder.any(builder.fcmp("uno", sums, sums))
            builder.store(builder.binary("or", builder.read(found), is_nan), found)

        for slot in self._registers.values():
            test(builder.read(slot))
        for (_, accumulate), window in self._windows.items():
            type, sums = self._type(accumulate)[1], builder.read(window.sums)
            with counted_loop(builder.function, builder, builder.read(window.length)) as index:
                test(builder.load(type, builder.element(type, sums, index), align=1))
        return builder.read(found)

    def flush(self) -> None:
        builder = self._builder
        for (address, accumulate), slot in self._registers.items():
            self._hand_over(accumulate, address, builder.read(slot))
        for (_, accumulate), window in self._windows.items():
            (scalar, type), anchor = self._type(accumulate), builder.read(window.anchor)
            distance = builder.sub(builder.read(window.low), builder.cast("ptrtoint", anchor, I64))
            first, sums = builder.offset(anchor, distance), builder.read(window.sums)
            with counted_loop(builder.function, builder, builder.read(window.length)) as index:
                found = builder.load(type, builder.element(type, sums, index), align=1)
                self._hand_over(accumulate, builder.element(scalar, first, index), found)
