"""Use the fact that accumulations commute, which LLVM cannot know, to let reverse loops vectorise.

In each innermost loop, one to a fixed address becomes a sum in a register, a stencil's become a
gather, and a loop whose iterations are then independent runs upwards.
"""

from revertase_passes.analysis.aliases import Aliases
from revertase_passes.analysis.nests.accesses import Access
from revertase_passes.analysis.nests.conditions import FALSE, TRUE
from revertase_passes.ir import intrinsics
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.graph import Dominators
from revertase_passes.ir.types import DOUBLE
from revertase_passes.ir.values import Instruction, Value, zero
from revertase_passes.loops.run_time_tests import FormEmitter
from revertase_passes.lowering.dependences import has_records, may_reorder
from revertase_passes.lowering.direction import carries_only_sums, run_upwards, walks_down_memory
from revertase_passes.lowering.gather import gather, rows_of
from revertase_passes.lowering.inner_loops import InnerLoop, inner_loops
from revertase_passes.lowering.loop_copies import fall_back_unless
from revertase_passes.rules.expressions import SUM_FLAGS, widened
from revertase_passes.utils.cfg_edits import add_loop_property
from revertase_passes.utils.ssa import promote_slots


def simplify_accumulations(aliases: Aliases) -> None:
    for function in aliases.program.functions:
        dominators = Dominators(function)
        slots: list[Instruction] = []
        for inner in inner_loops(function, aliases, dominators):
            fixed = _fixed_accumulations(inner, dominators)
            inner.accesses = [each for each in inner.accesses if each not in fixed]
            if inner.induction:
                _reorder(inner, may_copy=not fixed)
            slots += _sum_in_slots(inner, fixed)
        promote_slots(function, slots)


def _fixed_accumulations(inner: InnerLoop, dominators: Dominators) -> list[Access]:
    """Those that can wait until the loop ends. One of them always runs, so the address is valid.

    A carried `double` cannot, for want of a wider register.
    """
    fixed = [
        each
        for each in inner.accesses
        if each.is_accumulation
        and not inner.loop.defines(each.pointer)
        and not inner.rivals(each)
        and not (intrinsics.is_carried(each.instruction) and each.width == DOUBLE.size)
    ]
    latch = inner.loop.latch
    valid = {each.pointer for each in fixed if dominators.dominates(each.instruction.block, latch)}
    return [each for each in fixed if each.pointer in valid]


def _sum_in_slots(inner: InnerLoop, fixed: list[Access]) -> list[Instruction]:
    slots: dict[tuple[Value, Value | None], Instruction] = {}
    for call in (each.instruction for each in fixed):
        address, amount = call.operands
        type = DOUBLE if intrinsics.is_carried(call) else amount.type
        if (address, call.callee) not in slots:
            slot = slots[address, call.callee] = Builder(inner.function.entry, 0).alloca(
                type, "sum"
            )
            Builder.before_terminator(inner.preheader).store(zero(type), slot)
            after = Builder.before_terminator(inner.exit)
            total = after.cast("fptrunc", after.load(type, slot), amount.type)
            after.emit(call.copy({amount: total})).call = None
        slot, position = slots[address, call.callee], call.block.instructions.index(call)
        del call.block.instructions[position]
        builder = Builder(call.block, position)
        term = amount if type is amount.type else widened(builder, amount)
        builder.store(builder.binary("fadd", builder.load(type, slot), term, flags=SUM_FLAGS), slot)
    return list(slots.values())


def _reorder(inner: InnerLoop, may_copy: bool) -> None:
    assert inner.induction is not None
    rows, step = rows_of(inner), inner.induction.step
    # LLVM's own tests for overlap always fail for the fields of an array of records.
    takes_over = bool(rows) or (may_copy and has_records(inner) and carries_only_sums(inner))
    condition = may_reorder(inner, rows, in_vectors=takes_over, may_test=takes_over and may_copy)
    if condition is FALSE and takes_over and not rows:
        takes_over, condition = False, may_reorder(inner, rows, in_vectors=False, may_test=False)
    if condition is FALSE:
        return
    should_flip = walks_down_memory(inner) and carries_only_sums(inner)
    if condition is not TRUE:
        tests = FormEmitter(Builder.before_terminator(inner.preheader), inner.forms.rank)
        fall_back_unless(inner, tests.holds(condition), "plain")
    if should_flip:
        run_upwards(inner)
    for row in rows:
        gather(inner, row, 1 if should_flip else step)
    if takes_over:
        _declare_independent(inner)


def _declare_independent(inner: InnerLoop) -> None:
    """LLVM would test again, for the whole nest at once; and there a stencil's rows do overlap."""
    module = inner.aliases.program.module
    group = module.add_metadata("distinct !{}")
    promise = f'!{{!"llvm.loop.parallel_accesses", {group}}}'
    add_loop_property(module, [inner.body.terminator], promise)
    for each in inner.body.instructions:
        if each.opcode in ("load", "store") or intrinsics.is_accumulation(each):
            each.metadata["llvm.access.group"] = group
