"""The ways in which a recursive function fails when `lowering.recursion` has no more stack."""

from collections.abc import Collection

from revertase_passes.analysis.program import callees, recursive_groups
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.intrinsics import PURE
from revertase_passes.ir.types import I1, I32
from revertase_passes.ir.values import Function, Module, constant
from revertase_passes.request import TOO_DEEP
from revertase_passes.utils.cfg_edits import split_block

IS_EXHAUSTED = "revertase_stack_is_exhausted"  # a placeholder, true only in a copy made to fail


def fail_by_status(module: Module, rules: Collection[str]) -> None:
    """For what `rules` call, which gets no failure cell. LLVM would drop an unused status."""
    called = callees(fn for fn in module.definitions() if fn.name in rules)
    for function in (each for group in recursive_groups(module) for each in group) if rules else ():
        if function in called and function.result is I32:
            when_exhausted(module, function).ret(constant(I32, TOO_DEEP))


def when_exhausted(module: Module, function: Function) -> Builder:
    """A block that the function then runs in place of its body."""
    entry = function.entry
    slots = [each for each in entry.instructions if each.opcode == "alloca" and not each.operands]
    entry.remove(set(slots))
    body = split_block(function, entry, 0)
    entry.instructions = slots
    builder, failed = Builder(entry), function.add_block("too.deep")
    builder.branch(builder.call(module.declare(IS_EXHAUSTED, I1, (), PURE), ()), failed, body)
    return Builder(failed)
