"""Run LLVM's optimiser with fences in long runs of loops, over which it would take cubic time.

For each loop, LLVM searches back for the last write to memory, and for the conditions that guard
the loop. The first search ends at any write, and the second where two paths meet. A fence has both.
"""

from revertase_passes import llvm
from revertase_passes.analysis.loops import Loop, LoopForest
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.parser import parse_module
from revertase_passes.ir.printer import print_module
from revertase_passes.ir.types import I1
from revertase_passes.ir.values import Function, Module, Value, zero
from revertase_passes.request import Processor
from revertase_passes.utils.cfg_edits import (
    fold_decided_branches,
    remove_unreachable_blocks,
    split_block,
    split_edge,
)
from revertase_passes.utils.trivial_phis import remove_trivial_phis

FENCE = "revertase.fence"
LONG_RUN = 48  # loops, one after another; fewer get no fence
_APART = 16
_HARMLESS = "nounwind willreturn memory(inaccessiblemem: readwrite)"


def optimised(module: Module, level: int, *, processor: Processor | None = None) -> Module:
    """What LLVM makes of `module`, which is used up."""
    for fn in module.definitions():
        if len(fn.blocks) >= LONG_RUN:
            _add_fences(module, fn)
    module = parse_module(llvm.optimise(print_module(module), level, processor=processor))
    if module.functions.pop(FENCE, None):
        for fn in module.definitions():
            _remove_fences(fn)
    return module


def _add_fences(module: Module, fn: Function) -> None:
    forest = LoopForest(fn)
    runs = [forest.roots, *(loop.children for loop in forest.loops)]
    for loop in (each for run in runs if len(run) >= LONG_RUN for each in run[_APART::_APART]):
        _fence_after(module, fn, loop)


def _fence_after(module: Module, fn: Function, loop: Loop) -> None:
    fence = module.declare(FENCE, I1, (), _HARMLESS)
    for block in loop.own_blocks:
        for target in [each for each in block.successors if each not in loop.blocks]:
            before = split_edge(fn, block, target, "fence")
            after, aside = split_block(fn, before, 0), Builder(fn.add_block("fence.aside"))
            before.instructions.pop()
            Builder(before).branch(Builder(before).call(fence, ()), aside.block, after)
            aside.call(fence, ())
            aside.jump(after)


def _remove_fences(fn: Function) -> None:
    calls: dict[Value, Value] = {each: zero(I1) for each in fn.instructions() if each.calls(FENCE)}
    if calls:
        fn.replace(calls)
        fold_decided_branches(fn)
        remove_unreachable_blocks(fn)
        remove_trivial_phis(fn)
