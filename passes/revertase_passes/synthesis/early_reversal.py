"""Reverse independent iterations one at a time.

The body of each such loop becomes a function that is reversed at once. In it, the sum starts from a
constant and is seeded where it ends. After the loop, the sum depends on its initial value alone.
"""

from revertase_passes.analysis.adjoint_schedule import ZERO_SHADOW, AdjointSchedule, set_schedule
from revertase_passes.analysis.loops import Loop
from revertase_passes.analysis.program import Program, defined_callee
from revertase_passes.ir import intrinsics
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.graph import postorder
from revertase_passes.ir.locations import location_of_copy
from revertase_passes.ir.types import VOID
from revertase_passes.ir.values import Function, Instruction, Module, Value, constant, zero
from revertase_passes.tape.independent_loops import Independent, IndependentLoops
from revertase_passes.tape.sums import Slope, Sum
from revertase_passes.utils.outlining import (
    copy_blocks,
    copy_with_callees,
    outline_body,
    take_as_arguments,
)


def reverse_early(program: Program, loops: IndependentLoops) -> None:
    """Needs canonical form, and keeps it."""
    module, entry, success = program.module, program.entry, program.request.success[0]
    cells: dict[Value | Sum, Value] = {}  # where the adjoints of deferred sums arrive
    zeros = {loop: loops.zero_shadows(loop) for loop in loops.chosen if loop.parent is None}
    for plan in loops.chosen.values():
        for total in plan.seeds if plan.is_deferred else ():
            cells[total] = Builder(entry.entry, 0).alloca(total.phi.type, "seed")
        _seed_iterations(module, plan, loops, cells)
    for plan in loops.chosen.values():
        _cut_sums(module, entry, plan, cells)
    for plan in reversed(loops.chosen.values()):
        exit = plan.loop.exit
        call = outline_body(module, entry, plan.loop, success)
        set_schedule(module, call, AdjointSchedule.AT_ONCE)
        before = Builder.before(call, {ZERO_SHADOW: module.add_metadata("!{}")})
        facts = [intrinsics.clear(module, before, *each) for each in zeros.get(plan.loop, ())]
        if plan.is_deferred:
            _defer(program, plan.loop, call, Builder.after_phis(exit))
            call.block.remove(facts)


def _sloped(module: Module, builder: Builder, value: Value, model: Value) -> Instruction:
    function = intrinsics.guarded_function(module, intrinsics.PROVISIONAL, value.type)
    return builder.call(function, (value, model), value.name)


def _constant(module: Module, builder: Builder, value: Value) -> Instruction:
    return _sloped(module, builder, value, zero(value.type))


def _seed_iterations(
    module: Module, plan: Independent, loops: IndependentLoops, cells: dict[Value | Sum, Value]
) -> None:
    loop = plan.loop
    before, end = map(Builder.before_terminator, (loop.preheader, loop.latch))
    branch = loop.latch.terminator
    for total, (source, slope) in plan.seeds.items():
        ends = total.following, total.exported.operands[0]
        onward, outward = ends if branch.targets[0] is loop.header else ends[::-1]
        value = end.select(branch.operands[0], onward, outward)
        for opcode, type, factor in _known_before(module, before, slope, loops, loop):
            value = end.emit(Instruction(opcode, type, [value, factor] if factor else [value]))
        address = cells[source] if isinstance(source, Sum) else source
        intrinsics.accumulate(module, end, address, value, intrinsics.SEED)


def _known_before(
    module: Module, before: Builder, slope: Slope, loops: IndependentLoops, loop: Loop
) -> Slope:
    """`slope`, with each factor a constant that is computed before the loop."""
    factors = [factor for *_, factor in slope if factor is not None]
    early: dict[Value, Value] = {}
    for late in loops.late_inputs(factors, loop):
        early[late] = copy = before.emit(late.copy(early))
        copy.call = None
    return tuple(
        (opcode, type, factor and _constant(module, before, early.get(factor, factor)))
        for opcode, type, factor in slope
    )


def _cut_sums(
    module: Module, entry: Function, plan: Independent, cells: dict[Value | Sum, Value]
) -> None:
    loop, end = plan.loop, Builder.before_terminator(plan.loop.latch)
    for total in plan.seeds:
        phi, exported = total.phi, total.exported
        entering, leaving = (phi.targets.index(each) for each in (loop.preheader, loop.latch))
        model = phi.operands[entering]
        phi.operands[entering] = _constant(module, Builder.before_terminator(loop.preheader), model)
        phi.operands[leaving] = _constant(module, end, phi.operands[leaving])
        exported.operands = [_constant(module, end, exported.operands[0])]
        after = Builder.after_phis(loop.exit)
        if plan.is_deferred:
            model = after.binary("fadd", model, after.load(phi.type, cells[total]))
        final = _sloped(module, after, exported, model)
        entry.replace_uses({exported: final})
        final.operands[0] = exported


def _defer(program: Program, loop: Loop, call: Instruction, after: Builder) -> None:
    """Run the outlined loop with no tape, and move a copy of it as it is to the reverse sweep."""
    module, body = program.module, defined_callee(call)
    assert body is not None
    again = module.define(f"{program.entry.name}.again", body.result)
    exit = after.block
    blocks = postorder([loop.preheader], lambda b: [s for s in b.successors if s is not exit])
    start = Builder(again.add_block("entry"))
    values = copy_blocks(again, blocks[:-1][::-1], exit, {loop.preheader: start.block})
    slots = (v for v in call.operands if isinstance(v, Instruction) and v.opcode == "alloca")
    stored = {
        v for block in blocks for i in block.instructions if i.opcode == "load" for v in i.operands
    }
    again.replace_uses({slot: start.emit(slot.copy()) for slot in slots if slot in stored})
    header = values[call]
    assert isinstance(header, Instruction)
    start.jump(header.block)
    success = None if again.result is VOID else constant(again.result, program.request.success[0])
    Builder(again.blocks[-1]).ret(success)
    after.metadata = call.metadata = location_of_copy(call)
    set_schedule(module, after.call(again, take_as_arguments(again)), AdjointSchedule.DEFERRED)
    call.callee = copy_with_callees(module, body, "untaped")
    set_schedule(module, call, AdjointSchedule.UNTAPED)
