"""Reverse independent iterations one at a time.

The body of each such loop becomes a function that is reversed at once. In it, the sum starts from a
constant and is seeded where it ends. After the loop, the sum depends on its initial value alone.
"""

from revertase_passes.analysis.adjoint_schedule import ZERO_SHADOW, AdjointSchedule, set_schedule
from revertase_passes.analysis.loops import Loop
from revertase_passes.analysis.program import Program
from revertase_passes.ir import intrinsics
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.values import Function, Instruction, Module, Value, zero
from revertase_passes.loops.canonical import canonicalise
from revertase_passes.synthesis.recomputation import Recomputation, with_provisional_slope
from revertase_passes.tape.independent_loops import Independent, IndependentLoops
from revertase_passes.tape.sums import Slope, Sum
from revertase_passes.utils.outlining import outline_body
from revertase_passes.utils.ssa import promote_slots


def reverse_early(program: Program, loops: IndependentLoops) -> None:
    """Needs canonical form, and keeps it."""
    module, function, chosen = program.module, loops.function, loops.chosen
    roots = [plan for plan in chosen.values() if plan.loop.parent not in chosen]
    zeros = {each.loop: loops.zero_shadows(each.loop) for each in roots if not _is_stepwise(each)}
    later = {p.loop: Recomputation(loops.nests, p.deferral) for p in roots if p.deferral}
    cells: dict[Value | Sum, Value] = {}  # where the adjoints of deferred sums arrive
    for plan in chosen.values():
        for total in plan.seeds if plan.deferral else ():
            cells[total] = cell = Builder(function.entry, 0).alloca(total.phi.type, "seed")
            # Its adjoint clears the cell, for the next time that the loop is reversed.
            Builder.before_terminator(plan.loop.preheader).store(zero(total.phi.type), cell)
        _seed_iterations(module, plan, loops, cells)
    for plan in chosen.values():
        _cut_sums(module, function, plan, cells)
    for plan in reversed(roots):
        nest = [each for each in chosen if plan.loop.encloses(each)]
        if plan.deferral is None:
            _outline(program, function, nest, zeros[plan.loop])
        elif _is_stepwise(plan):
            later[plan.loop].defer_steps()
        else:
            again = later[plan.loop]
            call = _outline(program, again.function, again.copy_loop(nest), zeros[plan.loop])
            again.defer_loop(call)
        if plan.deferral:
            later[plan.loop].try_rows(nest)
    if slots := [slot for each in later.values() for slot in each.slots]:
        promote_slots(function, slots)
        canonicalise(function)


def _is_stepwise(plan: Independent) -> bool:
    return plan.deferral is not None and plan.deferral.rerun.is_stepwise


def _outline(
    program: Program, function: Function, nest: list[Loop], zeros: list[tuple[Value, Value]]
) -> Instruction:
    """Returns the call that is left of the outermost loop, which is the first of `nest`."""
    module, success = program.module, program.request.success[0]
    for loop in reversed(nest):
        call = outline_body(module, function, loop, success)
        set_schedule(module, call, AdjointSchedule.AT_ONCE)
    before = Builder.before(call, {ZERO_SHADOW: module.add_metadata("!{}")})
    for start, size in zeros:
        intrinsics.clear(module, before, start, size)
    return call


def _constant(module: Module, builder: Builder, value: Value) -> Instruction:
    return with_provisional_slope(module, builder, value, zero(value.type))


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
    module: Module, function: Function, plan: Independent, cells: dict[Value | Sum, Value]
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
        if plan.deferral:
            model = after.binary("fadd", model, after.load(phi.type, cells[total]))
        final = with_provisional_slope(module, after, exported, model)
        function.replace_uses({exported: final})
        final.operands[0] = exported
