"""Make the program keep the runtime's table: enter what loops need, and count references to it."""

from collections.abc import Sequence

from revertase_passes.analysis.aliases import Aliases, Object, Origin
from revertase_passes.analysis.calls import Call
from revertase_passes.analysis.cfg import returning_blocks
from revertase_passes.checkpoints.extents import track_arguments
from revertase_passes.checkpoints.lending import LOAN
from revertase_passes.checkpoints.pools import COUNTING, Pool
from revertase_passes.checkpoints.tags import tag_at
from revertase_passes.checkpoints.uses import LoopUses
from revertase_passes.ir import intrinsics
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.graph import postorder
from revertase_passes.ir.locations import location_of_copy
from revertase_passes.ir.types import I64, PTR, array
from revertase_passes.ir.values import (
    Argument,
    Constant,
    Function,
    Instruction,
    Value,
    Variable,
    i64,
    zero,
)
from revertase_passes.marks import checkpoints as marks
from revertase_passes.marks.checkpoints import BLOCKS, Use, call_runtime


def track_blocks(aliases: Aliases, loops: Sequence[LoopUses], count: int) -> None:
    """The loops have numbers below `count`. The analyses are out of date afterwards."""
    _Bookkeeper(aliases, loops).run(count)


class _Bookkeeper:
    def __init__(self, aliases: Aliases, loops: Sequence[LoopUses]) -> None:
        self._aliases, self._program = aliases, aliases.program
        self._module = aliases.program.module
        self._loops = loops
        self._pools = [each.pool for each in loops]
        self._uses: dict[int, Use] = {}
        self._needed = {each.site for loop in loops for each in loop.objects}
        self._replaced: dict[Value, Value] = {}
        self._states = {pool.checkpoint.state: pool.checkpoint for pool in self._pools}
        holders = (o for o in aliases.objects if o.origin in (Origin.HEAP, Origin.REGION))
        held = (target for each in holders for target in each.held)
        self._released_unseen = {each.site for each in (*held, *aliases.escaped)}

    def run(self, count: int) -> None:
        program, module = self._program, self._module
        for loop in self._loops:
            self._describe(loop)
        for function in program.functions:
            self._rewrite(function)
        for function in program.functions:
            function.replace_uses(self._replaced)
        start = Builder(program.entry.entry, 0, location_of_copy(self._pools[0].checkpoint.mark))
        table = call_runtime(module, start, marks.OPEN, count)
        track_arguments(program, start, self._uses)
        self._hand_down(table)

    def _describe(self, loop: LoopUses) -> None:
        uses = loop.by_tag()
        for tag, use in uses.items():
            self._uses[tag] = max(use, self._uses.get(tag, use))
        words = [f"i64 {uses.get(tag, Use.NONE):d}" for tag in range(max(uses, default=0) + 1)]
        type, name = array(I64, len(words)), self._module.unused_name("revertase.checkpoint.uses")
        table = Variable(name, type, Constant(type, f"[{', '.join(words)}]"), is_constant=True)
        self._module.variables[name] = table
        loop.pool.checkpoint.begin.operands[5:8] = table, i64(len(words)), i64(loop.generators)
        for each in loop.unseen:
            each.metadata[marks.UNSEEN] = self._module.add_metadata("!{}")

    def _rewrite(self, function: Function) -> None:
        calls, ends = self._program.calls, list[tuple[Instruction, Value]]()
        returns = [block.terminator for block in returning_blocks(function)]
        replaying = [pool for pool in self._pools if function in pool.replayed]
        for block in function.blocks:
            originals, block.instructions = block.instructions, []
            for each in originals:
                builder, kind = Builder(block, metadata=location_of_copy(each)), calls.kind(each)
                if kind in COUNTING:
                    handle = each.operands[0]
                    is_live = block not in self._program.raising and LOAN not in each.metadata
                    if is_live and any(map(self._is_in_book, self._aliases.places(handle))):
                        change = 1 if kind is Call.RETAIN else -1
                        call_runtime(self._module, builder, marks.COUNT, BLOCKS, handle, change)
                    if not any(pool.is_lasting(handle) for pool in replaying):
                        block.append(each)
                elif kind is Call.ALLOCATE and (pool := self._pool_of(each)):
                    is_counted = not any(other.is_lasting(each) for other in replaying)
                    request = pool.checkpoint.number, tag_at(each) or 0, calls.allocated_size(each)
                    self._replaced[each] = call_runtime(
                        self._module, builder, marks.TAKE, BLOCKS, *request, int(is_counted)
                    )
                elif each.opcode == "alloca" and each in self._needed:
                    key = self._replaced[each] = self._move_to_tape(builder, each)
                    ends += [(end, key) for end in returns]
                else:
                    block.append(each)
                    if kind is Call.ALLOCATE and each in self._needed:
                        self._track_handle(builder, each)
                    elif each in self._states:
                        self._track(builder, tag_at(each), each, each.operands[1])
                        ends.append((self._states[each].replay_call, each))
        for end, dead in ends:
            builder = Builder.before(end)
            call_runtime(self._module, builder, marks.COUNT, BLOCKS, dead, -1)

    def _pool_of(self, site: Value | None) -> Pool | None:
        """The outermost that it is in."""
        if not isinstance(site, Instruction):
            return None
        function, tag = self._program.owner[site.block], tag_at(site)
        return next((p for p in self._pools if tag in p.tags and function in p.functions), None)

    def _is_in_book(self, each: Object) -> bool:
        is_tracked = each.site in self._needed or self._pool_of(each.site) is not None
        return each.origin is Origin.HANDLE and is_tracked

    def _track(self, builder: Builder, tag: int | None, block: Value, size: Value) -> None:
        if tag is not None and self._uses.get(tag, Use.NONE) > Use.KEPT:
            where = block, size, block, 0, zero(PTR)
            call_runtime(self._module, builder, marks.TRACK, BLOCKS, tag, *where)

    def _track_handle(self, builder: Builder, call: Instruction) -> None:
        tag = tag_at(call)
        assert tag is not None
        size = self._program.calls.allocated_size(call) if self._uses[tag] > Use.KEPT else 0
        call_runtime(self._module, builder, marks.TRACK_HANDLE, BLOCKS, tag, call, size)
        if call in self._released_unseen:  # a destructor would leave its entry dangling
            keep = intrinsics.tape_function(self._module, intrinsics.TAPE_KEEP)
            builder.call(keep, (zero(PTR), call))

    def _move_to_tape(self, builder: Builder, slot: Instruction) -> Instruction:
        """The replay runs after this function's frame is gone."""
        count = builder.cast("zext", slot.operands[0], I64) if slot.operands else i64(1)
        size = builder.mul(count, i64(slot.element.size))
        allocate = intrinsics.tape_function(self._module, intrinsics.TAPE_ALLOC)
        block = builder.call(allocate, (zero(PTR), size), slot.name)
        self._track(builder, tag_at(slot), block, size)
        return block

    def _hand_down(self, table: Value) -> None:
        """Put the table in place of `BLOCKS`, passing it to each function that needs it."""
        functions = self._module.definitions()
        calls: dict[Value | None, list[tuple[Function, Instruction]]] = {}
        for function in functions:
            for each in function.instructions():
                calls.setdefault(each.callee, []).append((function, each))
        users = [f for f in functions if any(BLOCKS in each.operands for each in f.instructions())]
        needing = postorder(users, lambda callee: [f for f, _ in calls.get(callee, ())])
        for function in needing:
            for _, call in calls.get(function, ()):
                call.operands.append(BLOCKS)
        for function in needing:
            if function is not self._program.entry:
                function.arguments.append(Argument(PTR, "table"))
            function.replace_uses(
                {BLOCKS: table if function is self._program.entry else function.arguments[-1]}
            )
