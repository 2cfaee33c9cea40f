"""Loop versions: an innermost loop gets a second, and what the two leave behind is joined."""

from revertase_passes.ir.builder import Builder
from revertase_passes.ir.values import Block, Value
from revertase_passes.lowering.inner_loops import InnerLoop
from revertase_passes.utils.cfg_edits import add_loop_property, split_edge

_FALLBACK = "revertase.fallback"
SMALL = (
    '!{!"llvm.loop.interleave.count", i32 1}',
    '!{!"llvm.loop.unroll.disable"}',
    '!{!"llvm.loop.unswitch.nontrivial.disable"}',
)


class LoopCopy:
    """`start` is the old preheader, and `finish` follows the copy. The caller ends both: by going
    to `body`, to the original's new preheader or, from `finish` only, to `join`.
    """

    def __init__(self, inner: InnerLoop, name: str) -> None:
        function, loop = inner.function, inner.loop
        self._module = inner.aliases.program.module
        blocks = {each: function.add_block(f"{each.name}.{name}") for each in loop.own_blocks}
        self.body, self._latch = blocks[inner.body], blocks[loop.latch]
        self.values: dict[Value, Value] = {}
        for original, block in blocks.items():
            Builder(block).repeat(original.instructions, self.values)
        self.start, self.finish = inner.preheader, function.add_block(f"{name}.done")
        self.join = inner.exit
        targets = {**blocks, self.join: self.finish}
        for copy in (each for block in blocks.values() for each in block.instructions):
            copy.map_inputs(lambda value, _: self.values.get(value, value))  # a phi reads ahead
            copy.targets = [targets.get(each, each) for each in copy.targets]
        inner.preheader = split_edge(function, self.start, inner.body)
        inner.exit = split_edge(function, loop.latch, self.join)
        self.start.instructions.pop()
        for each in filter(inner.users_outside, list(loop.own_instructions())):
            inner.leave_through(each, self.join, (self.values[each], self.finish))

    def keep_small(self) -> None:
        """Mark the copy as one that seldom runs."""
        self._latch.terminator.metadata[_FALLBACK] = self._module.add_metadata("!{}")
        for hint in SMALL:
            add_loop_property(self._module, [self._latch.terminator], hint)


def fall_back_unless(inner: InnerLoop, condition: Value, name: str) -> LoopCopy:
    """Unless `condition` holds, run a copy of the loop as it now is. That is kept small."""
    module, copy = inner.aliases.program.module, LoopCopy(inner, name)
    branch = Builder(copy.start).branch(condition, inner.preheader, copy.body)
    branch.metadata["prof"] = module.add_metadata('!{!"branch_weights", i32 100, i32 1}')
    Builder(copy.finish).jump(copy.join)
    copy.keep_small()
    return copy


def is_fallback(body: Block) -> bool:
    return _FALLBACK in body.terminator.metadata
