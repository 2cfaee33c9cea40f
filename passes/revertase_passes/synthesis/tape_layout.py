"""Lay the tape out, and make the forward sweep fill it.

The tape has the shape of the loops. A counted loop gets tables with one row per iteration, sized
before it starts; a rectangular nest gets them all at once. A loop of unknown length links one row
to the next. The address of a loop's tables is itself taped by the loop around it, and what is
outside all loops goes in the function's record. Every address is ordinary IR, which the reverse
sweep recomputes.
"""

from collections import defaultdict
from collections.abc import Sequence

from revertase_passes.analysis.loops import Loop
from revertase_passes.ir import intrinsics
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.types import I1, I8, I32, I64, PTR, Type, struct
from revertase_passes.ir.values import (
    Block,
    Instruction,
    Module,
    Value,
    constant,
    i64,
    int_of,
    zero,
)
from revertase_passes.synthesis.control_flow_records import ControlFlowRecords
from revertase_passes.synthesis.frames import Frame
from revertase_passes.tape.nests import Nest
from revertase_passes.tape.plan import TapePlan

# A table per value lets an inner loop vectorise. Many of them would exhaust registers instead,
# which matters less beside calls of math functions.
_MOST_TABLES, _MOST_TABLES_WITH_CALLS = 6, 16
_MOST_ROWS = 1 << 46  # more than any memory holds, and few enough that no size overflows


def stored_type(value: Value) -> Type:
    return I8 if value.type is I1 else value.type


def _widest_first(values: Sequence[Value]) -> list[Value]:
    return sorted(values, key=lambda value: -stored_type(value).align)


def _row_type(values: Sequence[Value]) -> Type:
    return struct([stored_type(value) for value in values])


class Tape:
    """`places` maps each stored value to the address of its row and its offset there.

    `chains` maps a loop of unknown length to its current row, whose first field is the previous
    one, and to its last row. Whatever else the reverse sweep asks for is recomputed.
    """

    def __init__(self, frame: Frame, flow: ControlFlowRecords, plan: TapePlan) -> None:
        self._frame = frame
        self._reverse_cfg = reverse_cfg = flow.reverse_cfg
        self.places: dict[Value, tuple[Value, int]] = {}
        self.chains: dict[Loop, tuple[Value, Value]] = {}
        self._held: dict[Loop | None, list[Value]] = defaultdict(list)
        self._held[None] += plan.kept
        for value in plan.taped:
            self._held[reverse_cfg.forest.loop_of(value.block)].append(value)
        tables: dict[Loop, list[tuple[Nest, list[Value]]]] = defaultdict(list)
        for loop in reversed(reverse_cfg.forest.loops):
            held = _widest_first(self._held[loop])
            nest = reverse_cfg.nest(loop) if held else None
            if held and nest is None:
                self._link_rows(loop, held)
            elif nest:
                is_split = not loop.children and len(held) <= _most_tables(loop)
                groups: dict[tuple[Nest, Value | None], list[Value]] = defaultdict(list)
                for each in held:
                    own = plan.nests.get(each, nest) if isinstance(each, Instruction) else nest
                    groups[own, each if is_split else None].append(each)
                tables[nest.loops[0]] += [(own, group) for (own, _), group in groups.items()]
            if tables[loop]:
                self._allocate_tables(loop, tables[loop])
        kept = _widest_first(self._held[None])
        self.record_type = _row_type(kept)
        self._place(kept, flow.record)
        self._store_values()

    def _place(self, values: Sequence[Value], row: Value) -> None:
        for value, offset in zip(values, _row_type(values).offsets, strict=True):
            self.places[value] = (row, offset)

    def _link_rows(self, loop: Loop, held: list[Value]) -> None:
        previous = loop.header.insert(1, Instruction("phi", PTR, (), "row.previous"))
        fields = [previous, *held]
        row = self._frame.from_tape(
            Builder.after_phis(loop.header), i64(_row_type(fields).size), "row"
        )
        previous.add_incoming(zero(PTR), loop.preheader)
        previous.add_incoming(row, loop.latch)
        last = Builder(loop.exit).phi(PTR, "row.last", (row, loop.latch))
        self._place(fields, row)
        self._held[loop.parent].append(last)
        self.chains[loop] = (row, last)

    def _allocate_tables(self, outermost: Loop, tables: list[tuple[Nest, list[Value]]]) -> None:
        module, builder = self._frame.module, Builder.before_terminator(outermost.preheader)
        tables.sort(key=lambda table: -_row_type(table[1]).align)
        nests = dict.fromkeys(nest for nest, _ in tables)
        rows = {nest: count_rows(module, builder, nest) for nest in nests}
        starts: list[Value] = [i64(0)]
        for nest, values in tables:
            size = builder.mul(rows[nest], i64(_row_type(values).size))
            starts.append(builder.add(starts[-1], size))
        block = self._frame.from_tape(builder, starts[-1], "tables")
        self._held[outermost.parent].append(block)
        part = intrinsics.tape_function(module, intrinsics.TAPE_TABLE)
        addresses = [
            builder.call(part, (block, start, constant(I32, number)), "table")
            for number, start in enumerate(starts[:-1])
        ]
        for (nest, values), table in zip(tables, addresses, strict=True):
            inner, index = _number_rows(nest)
            row = inner.element(_row_type(values), table, index, "row")
            if isinstance(row, Instruction) and row is not table:
                row.flags = ("inbounds",)
            self._place(values, row)

    def _store_values(self) -> None:
        """Each value is stored right after it is made; phis and arguments when their block ends."""
        entry = self._frame.function.entry
        late: dict[Block, list[Value]] = defaultdict(list)
        for value in self.places:
            if not isinstance(value, Instruction):
                late[entry].append(value)
            elif value.opcode == "phi":
                late[value.block].append(value)
        for block in self._frame.function.blocks:
            (*body, terminator), block.instructions = block.instructions, []
            builder = Builder(block)
            for instruction in body:
                block.append(instruction)
                if instruction in self.places and instruction.opcode != "phi":
                    self._store(builder, instruction)
            for value in late[block]:
                self._store(builder, value)
            block.append(terminator)

    def _store(self, builder: Builder, value: Value) -> None:
        row, offset = self.places[value]
        builder.store(
            builder.cast("zext", value, stored_type(value)), builder.offset(row, i64(offset))
        )


def _most_tables(loop: Loop) -> int:
    has_calls = any(each.callee and each.type.is_float for each in loop.own_instructions())
    return _MOST_TABLES_WITH_CALLS if has_calls else _MOST_TABLES


def count_rows(module: Module, builder: Builder, nest: Nest) -> Value:
    """The count saturates, so that an absurd one fails to allocate and does not wrap around."""
    least = module.declare("llvm.umin.i64", I64, (I64, I64))
    times = module.declare("llvm.umul.fix.sat.i64", I64, (I64, I64, I32))
    rows, *inner = [each.trips for each in nest.indexed if each.trips] or [i64(1)]
    for trips in inner:
        rows = builder.call(times, (rows, trips, constant(I32, 0)))
    rows = builder.call(least, (rows, i64(_MOST_ROWS)), "rows")
    for condition, wanted in reversed(nest.guards):
        rows = builder.select(condition, *((rows, i64(0)) if wanted else (i64(0), rows)))
    return rows


def _number_rows(nest: Nest) -> tuple[Builder, Value]:
    """The index of the current row, and a builder just past it in the innermost loop."""
    flags = ("nuw", "nsw")
    builder = Builder.after_phis(nest.loops[-1].header)
    index: Value = i64(0)
    for loop in nest.indexed:
        assert loop.trips is not None
        if int_of(index) is None:
            index = Builder.before_terminator(loop.preheader).mul(index, loop.trips, flags=flags)
        inside = builder if loop is nest.loops[-1] else Builder.after_phis(loop.header)
        index = inside.add(index, loop.counter, "row.index", flags)
    return builder, index
