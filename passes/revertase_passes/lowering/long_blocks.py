"""Cut very long blocks, over which LLVM's instruction selection takes quadratic time or worse.

LLVM would join blocks that only jump to one another, so each cut branches on a volatile flag.
"""

from __future__ import annotations

from revertase_passes.ir.builder import Builder
from revertase_passes.ir.types import I1
from revertase_passes.ir.values import Function, zero
from revertase_passes.transforms.cfg_edits import split_block
from revertase_passes.transforms.prepare import cuts_in

LONGEST = 3000  # a cut keeps a loop from vectorising, so only blocks longer than this get any


def cut_long_blocks(fn: Function) -> None:
    long = [block for block in fn.blocks if len(block.instructions) > LONGEST]
    if not long:
        return
    start = Builder(fn.entry, 0)
    flag = start.alloca(I1, "never")
    start.store(zero(I1), flag)
    for block in long:
        for position in cuts_in(block):
            rest, aside = split_block(fn, block, position), fn.add_block("never")
            block.instructions.pop()
            is_set = Builder(block).load(I1, flag)
            Builder(block).branch(is_set, aside, rest)
            is_set.flags = Builder(aside).store(zero(I1), flag).flags = ("volatile",)
            Builder(aside).jump(rest)
