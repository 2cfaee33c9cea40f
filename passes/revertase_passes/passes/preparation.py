"""The passes that reshape the primal, before anything is known of its activity."""

from revertase_passes.activity.kinks import forget_winners
from revertase_passes.analysis.calls import Calls
from revertase_passes.checkpoints.rewrite import apply_checkpoints, checkpoint_heavy_loops
from revertase_passes.ir.locations import lift_locations
from revertase_passes.loops.canonical import canonicalise
from revertase_passes.loops.index_wraps import drop_index_wraps
from revertase_passes.loops.zero_checks import lift_zero_checks
from revertase_passes.lowering.pure_math import mark_math_pure
from revertase_passes.lowering.vector_math import calls_to, mark_exact_calls
from revertase_passes.marks.checkpoints import has_marks
from revertase_passes.marks.hashes import drop_hash_marks
from revertase_passes.passes.registry import edit_each, named, rule_functions
from revertase_passes.prepare.borrowed_handles import borrow_handles
from revertase_passes.prepare.contiguous_strides import fix_contiguous_strides
from revertase_passes.prepare.dead_arguments import remove_dead_arguments
from revertase_passes.prepare.isolate import isolate, remove_rewinds
from revertase_passes.prepare.line_names import name_by_line, restore_lines
from revertase_passes.prepare.merged_accesses import part_merged_accesses
from revertase_passes.prepare.optimise import prepare, reoptimise
from revertase_passes.prepare.overflow import settle_overflow
from revertase_passes.request import Mode
from revertase_passes.unit import Unit
from revertase_passes.utils.alias_tags import tag_accesses
from revertase_passes.utils.dead_code import remove_dead_globals


@named("name-lines")
def _name_lines(unit: Unit) -> None:
    """For a report or `check_finite`: name float operations by their lines, which LLVM may drop."""
    unit.module, unit.lines = name_by_line(unit.ir, unit.request)


@named("prepare")
def _prepare(unit: Unit) -> None:
    """Inline and optimise, without changing any slope."""
    unit.module = prepare(unit.ir, unit.request.entry, rule_functions(unit.request))
    forget_winners(unit.module)
    unit.forget()


@named("overflow")
def _overflow(unit: Unit) -> None:
    """Have a hash overflow as it does in the kernel, whatever is optimised later."""
    if settled := settle_overflow(unit.module, unit.request.entry, unit.request.processor):
        unit.module = settled
        if unit.request.hazard_slot is None:
            drop_hash_marks(settled)
        unit.forget()


@named("promote-memory")
def _promote_memory(unit: Unit) -> None:
    """Optimise again, knowing what aliases what, and that the caller holds the arguments."""
    borrow_handles(unit.entry, Calls(unit.request))
    fix_contiguous_strides(unit.entry, unit.request.parameters)
    unit.forget()
    mark_math_pure(unit.module, unit.request.aliases)
    tag_accesses(unit.aliases)
    unit.module = reoptimise(unit.module, unit.request.entry)
    unit.forget()


@named("locations")
def _locations(unit: Unit) -> None:
    """Turn debug information into plain source locations, which survive every rewrite."""
    lift_locations(unit.module)
    restore_lines(unit.module, unit.lines)


@named("dead-arguments")
def _dead_arguments(unit: Unit) -> None:
    """Remove unused arguments, results, code and globals, across calls and to a fixed point."""
    remove_dead_globals(unit.module)
    remove_dead_arguments(unit.module)
    remove_dead_globals(unit.module)
    unit.forget()


@named("isolate", "locations")
def _isolate(unit: Unit) -> None:
    """Copy the callees that synthesis will change, and mark the returns that raise."""
    if unit.request.mode is not Mode.FORWARD:
        remove_rewinds(unit.module)
    isolate(unit.module, unit.entry, unit.request.success)
    remove_dead_globals(unit.module)
    unit.forget()


@named("canonicalise")
def _canonicalise(unit: Unit) -> None:
    """Give every loop one exit and a counter, and count its trips where possible."""
    for function in unit.module.definitions():
        canonicalise(function)
    unit.forget()


@named("index-wraps", "canonicalise")
def _index_wraps(unit: Unit) -> None:
    """Drop the wrap-around of negative indices where loop bounds show that there are none."""
    if [function for function in unit.module.definitions() if drop_index_wraps(function)]:
        unit.forget()


@named("merged-accesses", "isolate", "canonicalise")
def _merged_accesses(unit: Unit) -> None:
    """Part the accesses to a container that LLVM has merged with those of another branch."""
    while any(part_merged_accesses(each, unit.aliases) for each in unit.aliases.program.functions):
        unit.forget()


@named("zero-checks", "isolate", "canonicalise")
def _zero_checks(unit: Unit) -> None:
    """Drop a loop's tests for division by zero, or let them wait until it ends."""
    edit_each(unit, lambda function: lift_zero_checks(function, unit.aliases))


@named("exact-math", "isolate")
def _exact_math(unit: Unit) -> None:
    """Mark the math calls whose last bits may decide something, so that they stay Numba's own."""
    if calls := calls_to(unit.module, unit.request.vector_math):
        mark_exact_calls(unit.aliases, calls)


@named("checkpoints", "isolate", "canonicalise", only_if=has_marks)
def _checkpoints(unit: Unit) -> None:
    """Run each marked loop with no tape, and replay it from snapshots in the reverse sweep."""
    apply_checkpoints(unit)


@named("heavy-loops", "isolate", "canonicalise")
def _heavy_loops(unit: Unit) -> None:
    """As `checkpoints`, but first mark the loops whose tapes have passed the limit."""
    checkpoint_heavy_loops(unit)
