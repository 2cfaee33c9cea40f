"""Cut very long blocks, over which LLVM's instruction selection takes quadratic time or worse.

LLVM would join blocks that only jump to one another, so each cut tests a volatile flag. It
leads to a trap: after two arms that meet again, LLVM sinks instructions one cut at a time.
"""

from __future__ import annotations

from revertase_passes.ir.builder import Builder
from revertase_passes.ir.types import I1, VOID
from revertase_passes.ir.values import Function, Module, zero
from revertase_passes.transforms.cfg_edits import split_block
from revertase_passes.transforms.prepare import cuts_in

LONGEST = 3000  # a cut keeps a loop from vectorising, so only blocks longer than this get any


def cut_long_blocks(module: Module, fn: Function) -> None:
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
            is_set.flags = ("volatile",)
            Builder(aside).call(module.declare("llvm.trap", VOID, ()), ())
            Builder(aside).unreachable()
