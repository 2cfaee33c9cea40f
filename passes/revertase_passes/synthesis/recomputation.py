"""Leave a loop where it is, with no adjoint, and give a copy of it to the reverse sweep to call."""

from collections import Counter
from collections.abc import Collection, Sequence
from functools import reduce

from revertase_passes.analysis.adjoint_schedule import AdjointSchedule, set_schedule
from revertase_passes.analysis.cfg import RAISES
from revertase_passes.analysis.loops import Loop, LoopForest
from revertase_passes.analysis.nests.iterations import Nests
from revertase_passes.analysis.program import callees, defined_callee
from revertase_passes.ir import intrinsics
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.graph import postorder, reverse_postorder
from revertase_passes.ir.locations import location_of_copy
from revertase_passes.ir.types import I32, I64, PTR, VOID, array
from revertase_passes.ir.values import (
    Block,
    Function,
    Instruction,
    Module,
    Value,
    constant,
    i64,
    undef,
    zero,
)
from revertase_passes.marks.checkpoints import UNSEEN
from revertase_passes.marks.parallel import is_body
from revertase_passes.request import NO_SHADOW_MEMORY
from revertase_passes.synthesis.stand_ins import declare_stand_in, replace_later, save
from revertase_passes.synthesis.tape_layout import count_rows
from revertase_passes.tape.deferral import Deferral
from revertase_passes.tape.nests import Nest
from revertase_passes.tape.reruns import addressed_from
from revertase_passes.utils.cfg_edits import make_jump, remove_unreachable_blocks, split_block
from revertase_passes.utils.outlining import copy_blocks, copy_with_callees, take_as_arguments


def with_provisional_slope(
    module: Module, builder: Builder, value: Value, model: Value
) -> Instruction:
    function = intrinsics.guarded_function(module, intrinsics.PROVISIONAL, value.type)
    return builder.call(function, (value, model), value.name)


def _location_near(value: Instruction) -> dict[str, str]:
    return next(filter(None, map(location_of_copy, (value, *value.block.instructions))), {})


class Recomputation:
    """Making one emits the first run's copies, so it must come before any edit of control flow.

    `function` is the rerun. What it needs of its caller becomes its arguments in the end.
    """

    def __init__(self, nests: Nests, deferral: Deferral) -> None:
        self._program = program = nests.aliases.program
        self._module, self._caller = program.module, nests.code.function
        self._deferral, self._rerun, self._loop = deferral, deferral.rerun, deferral.rerun.loop
        self._location = next(filter(None, map(location_of_copy, self._rerun.own)), {})
        self._exit = self._loop.exit  # which a split latch would no longer tell
        self._saved = [
            save(nests, self._loop, each, self._last_change(nests, each.pointer))
            for each in deferral.stand_ins.all
        ]
        if deferral.tables:
            self._try_tables()
        self.slots = list[Instruction]()  # of the caller, to be promoted once its edits are over
        name = "chunk" if is_body(self._caller) else self._caller.name  # the rerun is no body
        self.function = self._module.define(f"{name}.again", VOID)
        self._start = self.function.add_block("entry")
        self._mark = self._module.add_metadata("!{}")
        self._twins: dict[Value, Value] = {}

    def _last_change(self, nests: Nests, pointer: Value) -> dict[str, str]:
        """The line to which a copy of an array is charged: the one that makes its contents."""
        places, calls = nests.aliases.places, self._program.calls
        written = ((i, p) for i in reversed(self._rerun.own) for p in calls.written_operands(i))
        changes = (i for i, p in written if not places(p).keys().isdisjoint(places(pointer)))
        return next(filter(None, map(location_of_copy, changes)), self._location)

    def _try_tables(self) -> None:
        tables = self._deferral.tables
        builder, sizes = Builder.before_terminator(self._loop.preheader), Counter[Nest]()
        for nest, value in tables:
            sizes[nest] += value.type.size
        builder.metadata = _location_near(max(tables, key=lambda table: len(table[0].indexed))[1])
        parts = [
            builder.mul(count_rows(self._module, builder, n), i64(size))
            for n, size in sizes.items()
        ]
        self._try_room(builder, reduce(builder.add, parts))

    def try_rows(self, reversed_at_once: Collection[Loop]) -> None:
        """Have the first run count the tape of its heaviest iteration. The copy must be made."""
        rows, sizes = self._deferral.rows, Counter[Loop]()
        if not rows:
            return
        for loop, value in rows:
            sizes[loop] += value.type.size
        self.slots = [Builder(self._caller.entry, 0).alloca(I64, name) for name in ("own", "most")]
        own, most = self.slots
        Builder.before_terminator(self._loop.preheader).store(i64(0), most)
        for loop, size in sizes.items():
            start = Builder.after_phis(loop.header)
            start.store(start.add(start.load(I64, own), i64(size)), own)
        for loop in reversed_at_once:
            Builder.after_phis(loop.header).store(i64(0), own)
            end = Builder.before_terminator(loop.latch)
            both = [end.load(I64, each) for each in self.slots]
            end.store(end.call(self._module.declare("llvm.umax.i64", I64, (I64, I64)), both), most)
        after = Builder.after_phis(self._exit)
        after.metadata = _location_near(max(rows, key=lambda row: row[0].depth)[1])
        self._try_room(after, after.load(I64, most))

    def _try_room(self, builder: Builder, size: Value) -> None:
        """Take one iteration's tape and give it back. If that is too much, it must be the forward
        sweep that fails, since only that can start again with checkpoints.
        """
        following = builder.block.instructions[builder.position or 0]
        mark = Builder(self._caller.entry, 0).alloca(array(I64, intrinsics.MARK_SIZE // 8), "mark")
        builder = Builder.before(following, builder.metadata)
        for name, operand in (
            (intrinsics.TAPE_MARK, mark),
            (intrinsics.TAPE_ALLOC, size),
            (intrinsics.TAPE_REWIND, mark),
        ):
            builder.call(intrinsics.tape_function(self._module, name), (zero(PTR), operand))

    def copy_loop(self, nest: Sequence[Loop]) -> list[Loop]:
        """Returns the copies of `nest`, which starts with the whole loop."""
        loop = self._loop
        self._copy(loop.header, loop.exit, {loop.preheader: self._start})
        counters = {each.counter: each for each in LoopForest(self.function).loops}
        twins = (self._twins[each.counter] for each in nest)
        return [counters[each] for each in twins if isinstance(each, Instruction)]

    def defer_loop(self, iteration: Instruction) -> None:
        """`iteration` is the call that the copy's body has become."""
        counter, trips = self._twins[self._loop.counter], self._loop.trips
        if self._deferral.is_downward:
            assert trips is not None
            before, flags = Builder.before(iteration), ("nuw", "nsw")
            last = Builder.before_terminator(self._start).sub(trips, i64(1), flags=flags)
            number = before.sub(last, counter, "number", flags)
            iteration.operands = [
                number if each is counter else each for each in iteration.operands
            ]
        self._call(Builder.after_phis(self._loop.exit))

    def defer_steps(self) -> None:
        """What a step hands on gets its adjoint through a cell, which the rerun seems to write."""
        module, caller, loop = self._module, self._caller, self._loop
        copies = {each.copy for each in self._saved}
        after = [n + 2 for n, each in enumerate(loop.header.instructions) if each in copies]
        latch = split_block(caller, loop.latch, len(loop.latch.instructions) - 1)
        first = split_block(caller, loop.header, max([len(loop.header.phis), *after]))
        exit = next(each for each in latch.successors if each is not loop.header)
        self._copy(first, latch, {})
        end = Builder.before_terminator(self._end)
        end.metadata, onward = {UNSEEN: self._mark}, Builder(latch, 0, self._location)
        cells: dict[Value, Value] = {}
        phis = [phi for phi in (*loop.header.phis, *exit.phis) if phi in self._rerun.handed_values]
        for value in (phi.incoming(latch) for phi in phis):
            if value in self._twins and value not in cells:
                cells[value] = Builder(caller.entry, 0).alloca(value.type, "handed.on")
                end.store(self._twins[value], cells[value])
        self._call(onward)
        sloped = {
            value: with_provisional_slope(module, onward, value, onward.load(value.type, cell))
            for value, cell in cells.items()
        }
        for phi in phis:
            position = phi.targets.index(latch)
            phi.operands[position] = sloped.get(phi.operands[position], phi.operands[position])

    def _copy(self, first: Block, end: Block, sources: dict[Block, Block]) -> None:
        """A check that fails only the second time can but lack memory."""
        function, raising = self.function, self._program.raising

        def onward(block: Block) -> list[Block]:
            return [s for s in reversed(block.successors) if s is not end and s not in raising]

        blocks, failed = postorder([first], onward)[::-1], function.add_block("failed")
        exits = {s: failed for block in blocks for s in block.successors if s in raising}
        self._twins = copy_blocks(function, blocks, end, sources | exits)
        self._end = function.blocks[-1]
        Builder(self._start).jump(function.blocks[2])
        Builder(failed).ret(constant(I32, NO_SHADOW_MEMORY)).metadata[RAISES] = self._mark
        Builder(self._end).ret()
        self._thin_out(failed)
        remove_unreachable_blocks(function)
        if failed in function.blocks:
            function.result = I32
            self._end.terminator.operands = [constant(I32, self._program.request.success[0])]
        function.blocks = reverse_postorder(function)
        for each in (each for block in blocks for each in block.instructions[:-1]):
            if callee := defined_callee(each):
                each.callee = copy_with_callees(self._module, callee, "untaped")
            each.metadata[AdjointSchedule.UNTAPED] = self._mark

    def _thin_out(self, failed: Block) -> None:
        rerun, twins = self._rerun, dict(self._twins)
        for call in filter(defined_callee, self.function.instructions()):
            original = defined_callee(call)
            assert original is not None
            call.callee = copy = copy_with_callees(self._module, original, "again")
            for pair in zip(callees([original]), callees([copy]), strict=True):
                pairs = zip(*(each.instructions() for each in pair), strict=True)
                self._apply(dict[Value, Value](pairs), pair[1])
        self._apply(twins, self.function)
        for branch in (twins[each] for each in rerun.passed):
            assert isinstance(branch, Instruction)
            make_jump(branch.block, next(each for each in branch.targets if each is not failed))
        # What outlives the step is the first run's allocation, or a stand-in for that.
        replaced: dict[Value, Value] = {}
        for site, payload in rerun.handed_on.items():
            replaced |= {twins[site]: undef(PTR), twins[payload]: payload}
        self.function.replace(replaced)

    def _apply(self, twins: dict[Value, Value], function: Function) -> None:
        for original, twin in twins.items():
            if original in self._rerun.unseen and isinstance(twin, Instruction):
                twin.metadata[UNSEEN] = self._mark
        for choice, position in self._rerun.borrowed:
            if isinstance(copy := twins.get(choice), Instruction):
                copy.operands[position] = zero(PTR)
        function.remove({twins[each] for each in self._rerun.dropped if each in twins})

    def _call(self, builder: Builder) -> None:
        module, function = self._module, self.function
        start, own = Builder(self._start, 0, self._location), set(function.instructions())
        used = dict.fromkeys(v for each in function.instructions() for v in each.operands)
        for each in self._saved:
            declare_stand_in(self._program, start, each)
        for pointer in self._deferral.stand_ins.unread:
            replace_later(module, start, pointer, zero(PTR))

        def offsets(values: Sequence[Value]) -> list[Instruction]:
            found = (v for v in values if v not in own and addressed_from(v))
            return [each for each in found if isinstance(each, Instruction)]

        # Addresses are made again from the starts of their arrays, which may be replaced.
        addresses: dict[Value, Value] = {}
        start.repeat(postorder(offsets([*used]), lambda i: offsets(addressed_from(i))), addresses)
        function.replace_uses(addresses)
        builder.metadata = self._location
        call = builder.call(function, take_as_arguments(function))
        set_schedule(module, call, AdjointSchedule.DEFERRED)
