"""Every pass, by name. A pass takes a `Unit` of valid IR and leaves valid IR.

It may return notes on what it found. The first paragraph of its docstring is its help text.
"""

from __future__ import annotations

from collections.abc import Callable

from revertase_passes import llvm
from revertase_passes.analysis import notes
from revertase_passes.analysis.aliases import Aliases
from revertase_passes.analysis.independent_loops import IndependentLoops
from revertase_passes.analysis.repeatable import Repeatable
from revertase_passes.analysis.tape_plan import plan_tape
from revertase_passes.checkpoints.rewrite import apply_checkpoints
from revertase_passes.errors import PassError
from revertase_passes.ir.locations import lift_locations
from revertase_passes.ir.parser import parse_module
from revertase_passes.ir.values import Function
from revertase_passes.lowering.accumulations import simplify_accumulations
from revertase_passes.lowering.derivative_aliases import derivative_aliases
from revertase_passes.lowering.expand import expand_intrinsics
from revertase_passes.lowering.finite_marks import spell_out_marks
from revertase_passes.lowering.long_blocks import cut_long_blocks
from revertase_passes.lowering.loop_labels import label_loops
from revertase_passes.lowering.optimism import drop_guards_optimistically
from revertase_passes.lowering.prefetch import prefetch_tape
from revertase_passes.lowering.pure_math import mark_math_pure
from revertase_passes.lowering.tape_sites import name_sites
from revertase_passes.lowering.vector_math import offer_vector_math
from revertase_passes.lowering.zero_adjoints import skip_zero_adjoints
from revertase_passes.parallel import bodies
from revertase_passes.parallel.launches import launch_loops
from revertase_passes.parallel.loops import plan_loops
from revertase_passes.parallel.notes import describe_loops, remarks_on_loops
from revertase_passes.request import Mode, Request
from revertase_passes.transforms import entry_points
from revertase_passes.transforms.adjoint import synthesise_adjoints
from revertase_passes.transforms.alias_tags import tag_accesses
from revertase_passes.transforms.bookmarks import Bookmarks
from revertase_passes.transforms.canonical import canonicalise
from revertase_passes.transforms.dead_arguments import remove_dead_arguments
from revertase_passes.transforms.dead_code import remove_dead_globals
from revertase_passes.transforms.early_reversal import reverse_early
from revertase_passes.transforms.finite_probes import add_probes
from revertase_passes.transforms.index_wraps import drop_index_wraps
from revertase_passes.transforms.isolate import isolate, remove_rewinds
from revertase_passes.transforms.jam import jam_nests
from revertase_passes.transforms.line_names import name_by_line, restore_lines
from revertase_passes.transforms.needs import needs_of
from revertase_passes.transforms.prepare import prepare, reoptimise
from revertase_passes.transforms.shadows import Shadows
from revertase_passes.transforms.sinking import sink_active_values
from revertase_passes.transforms.tangent import synthesise_tangents
from revertase_passes.transforms.unread_stores import remove_unread_stores
from revertase_passes.transforms.zero_checks import lift_zero_checks
from revertase_passes.unit import Notes, Unit

Pass = Callable[[Unit], Notes | None]
PASSES: dict[str, Pass] = {}
PREREQUISITES: dict[str, tuple[str, ...]] = {}  # run first, unless they have run already


def _named(name: str, *prerequisites: str) -> Callable[[Pass], Pass]:
    def register(run: Pass) -> Pass:
        PASSES[name], PREREQUISITES[name] = run, prerequisites
        return run

    return register


def _rule_functions(request: Request) -> list[str]:
    """Nothing calls these until synthesis, so they must stay exported until then."""
    rules = (each.rule for each in request.externals.values())
    names = [rule.derivative for rule in rules if rule and rule.derivative]
    return [*names, *(f"{name}.reverse" for name in names)]


@_named("name-lines")
def _name_lines(unit: Unit) -> None:
    """For a report or `check_finite`: name float operations by their lines, which LLVM may drop."""
    unit.module, unit.lines = name_by_line(unit.ir, unit.request)


@_named("prepare")
def _prepare(unit: Unit) -> None:
    """Inline and optimise, without changing any slope."""
    unit.module = prepare(unit.ir, unit.request.entry, _rule_functions(unit.request))
    unit.forget()


@_named("promote-memory")
def _promote_memory(unit: Unit) -> None:
    """Optimise again, knowing what aliases what, to keep loop-invariant memory in registers."""
    mark_math_pure(unit.module, unit.request.aliases)
    tag_accesses(unit.aliases)
    unit.module = reoptimise(unit.module, unit.request.entry)
    unit.forget()


@_named("locations")
def _locations(unit: Unit) -> None:
    """Turn debug information into plain source locations, which survive every rewrite."""
    lift_locations(unit.module)
    restore_lines(unit.module, unit.lines)


@_named("dead-arguments")
def _dead_arguments(unit: Unit) -> None:
    """Remove unused arguments, results, code and globals, across calls and to a fixed point."""
    remove_dead_globals(unit.module)
    remove_dead_arguments(unit.module)
    remove_dead_globals(unit.module)
    unit.forget()


@_named("isolate", "locations")
def _isolate(unit: Unit) -> None:
    """Copy the callees that synthesis will change, and mark the returns that raise."""
    if unit.request.mode is not Mode.FORWARD:
        remove_rewinds(unit.module)
    isolate(unit.module, unit.entry, unit.request.success)
    remove_dead_globals(unit.module)
    unit.forget()


@_named("canonicalise")
def _canonicalise(unit: Unit) -> None:
    """Give every loop one exit and a counter, and count its trips where possible."""
    for function in unit.module.definitions():
        canonicalise(function)
    unit.forget()


@_named("index-wraps", "canonicalise")
def _index_wraps(unit: Unit) -> None:
    """Drop the wrap-around of negative indices where loop bounds show that there are none."""
    if [function for function in unit.module.definitions() if drop_index_wraps(function)]:
        unit.forget()


@_named("checkpoints", "isolate", "canonicalise")
def _checkpoints(unit: Unit) -> None:
    """Run each marked loop with no tape, and replay it from snapshots in the reverse sweep."""
    apply_checkpoints(unit)


@_named("zero-checks", "isolate", "canonicalise")
def _zero_checks(unit: Unit) -> None:
    """Drop a loop's tests for division by zero, or let them wait until it ends."""
    _edit_each(unit, lambda function: lift_zero_checks(function, unit.aliases))


@_named("jam", "isolate", "canonicalise")
def _jam(unit: Unit) -> None:
    """Run four iterations of a loop side by side, where its inner loop would wait for a sum."""
    _edit_each(unit, lambda function: jam_nests(function, unit.aliases))


def _edit_each(unit: Unit, edit: Callable[[Function], bool]) -> None:
    """`edit` says whether it changed a function. Analyses still hold for the others."""
    if [function for function in unit.aliases.program.functions if edit(function)]:
        unit.forget()


@_named("aliases")
def _aliases(unit: Unit) -> Notes:
    """Analysis: which objects each pointer may point into."""
    aliases = unit.aliases
    return lambda: notes.describe_aliases(aliases)


@_named("types")
def _types(unit: Unit) -> Notes:
    """Analysis: which bytes and values carry floats that depend on an active argument."""
    varied = unit.varied
    return lambda: notes.describe_types(varied)


@_named("activity")
def _activity(unit: Unit) -> Notes:
    """Analysis: which values are varied and useful, and which memory needs a shadow."""
    shadowed = unit.shadowed
    unit.remarks.append(notes.remarks_on_activity(shadowed.activity))
    return lambda: notes.describe_activity(shadowed.activity, shadowed)


@_named("sink-adjoints", "isolate", "canonicalise")
def _sink_adjoints(unit: Unit) -> None:
    """Repeat active values in the one branch that uses them, so that the other has no adjoint."""
    _edit_each(unit, lambda function: sink_active_values(function, unit.activity))


@_named("independent-loops", "isolate", "canonicalise")
def _independent_loops(unit: Unit) -> None:
    """Reverse a loop that carries only sums one iteration at a time, so its tape does not grow."""
    loops = IndependentLoops(unit.activity)
    for loop, verdict in loops.verdicts().items():
        unit.remark(loop.latch.terminator, "sum", verdict)
    if loops.chosen:
        reverse_early(unit.activity.program, loops)
        unit.forget()


@_named("finite-probes", "isolate", "canonicalise")
def _finite_probes(unit: Unit) -> None:
    """For `check_finite`: have synthesis mark each derivative with the place where it is made."""
    unit.probes = add_probes(unit.activity)
    unit.forget()


@_named("parallel-obstacles")
def _parallel_obstacles(unit: Unit) -> None:
    """Mark the parallel loops that must run serially for a reason that synthesis will hide."""
    bodies.note_obstacles(unit.activity)


@_named("shadows", "isolate", "canonicalise")
def _shadows(unit: Unit) -> None:
    """Compute a shadow for each pointer that needs one, and allocate shadow memory."""
    unit.shadows = Shadows(unit.shadowed)


def _shadows_for(unit: Unit, *modes: Mode) -> Shadows:
    if unit.request.mode not in modes:
        raise PassError(f"this pass has no part in {unit.request.mode} mode")
    if unit.shadows is None:
        raise PassError("this pass must come right after `shadows`, and only once")
    return unit.shadows


@_named("tape-plan", "shadows")
def _tape_plan(unit: Unit) -> Notes:
    """Decide which values the reverse sweep gets from the tape, and which it recomputes."""
    shadows = _shadows_for(unit, Mode.REVERSE, Mode.SPLIT)
    program = shadows.program
    if not unit.plans:
        repeatable = Repeatable(unit.aliases, shadows.primal_of)
        for function in program.functions:
            if function in shadows.activity.functions or function is program.entry:
                marks = unit.bookmarks[function] = Bookmarks(
                    function, shadows, repeatable.overwrites
                )
                unit.plans[function] = plan_tape(
                    needs_of(shadows, marks), marks.routes, repeatable, marks.reread
                )
    unit.remarks.append(notes.remarks_on_plans(program, unit.plans.values()))
    found = {each: (plan, unit.bookmarks[each].routes) for each, plan in unit.plans.items()}
    return lambda: notes.describe_plans(unit.module, found)


@_named("adjoint", "tape-plan")
def _adjoint(unit: Unit) -> None:
    """Reverse mode: fill the tape, write the reverse sweep, and add the derivative's entry."""
    shadows = _shadows_for(unit, Mode.REVERSE, Mode.SPLIT)
    sweeps = synthesise_adjoints(shadows, unit.bookmarks, unit.plans)
    is_split = unit.request.mode is Mode.SPLIT
    add_entry = entry_points.add_split_entries if is_split else entry_points.add_reverse_entry
    add_entry(shadows, sweeps[unit.entry])
    _finish(unit, shadows)


@_named("tangent", "shadows")
def _tangent(unit: Unit) -> None:
    """Forward mode: compute a tangent beside each active value, and add the derivative's entry."""
    shadows = _shadows_for(unit, Mode.FORWARD)
    synthesise_tangents(shadows)
    entry_points.add_forward_entry(shadows)
    _finish(unit, shadows)


def _finish(unit: Unit, shadows: Shadows) -> None:
    remove_unread_stores(unit.aliases)
    for frame in shadows.frames.values():
        frame.insert_checks(shadows.program.calls)
    for name in _rule_functions(unit.request):
        if name in unit.module.functions:
            unit.module.functions[name].linkage = "internal"
    unit.forget()


@_named("finite-marks")
def _finite_marks(unit: Unit) -> None:
    """For `check_finite`: make a derivative that is not finite carry its origin."""
    _derivative_is_there(unit)
    spell_out_marks(unit.module, unit.request, unit.probes)


@_named("label-loops")
def _label_loops(unit: Unit) -> None:
    """For a report: label each innermost loop, so that it can be found in the optimised code."""
    unit.remarks.append(label_loops(unit.module))


@_named("parallel-bodies")
def _parallel_bodies(unit: Unit) -> None:
    """Lowering: keep LLVM from inlining or changing the outermost parallel loops."""
    bodies.pin_bodies(unit.module, unit.request)


@_named("simplify")
def _simplify(unit: Unit) -> None:
    """Lowering: inline the two sweeps into the derivative, and let LLVM tidy it."""
    mark_math_pure(unit.module, unit.request.aliases)
    name_sites(unit.module, _rule_functions(unit.request))
    unit.module = parse_module(llvm.optimise(unit.ir, 1))
    unit.forget()


def _derivative_is_there(unit: Unit) -> None:
    if unit.request.name not in unit.module.functions:
        raise PassError(f"this pass needs a derivative, and there is no @{unit.request.name}")


def _aliases_of_derivative(unit: Unit) -> Aliases:
    _derivative_is_there(unit)
    if unit.derivative_aliases is None:
        unit.derivative_aliases = derivative_aliases(unit.module, unit.request)
    return unit.derivative_aliases


@_named("zero-adjoints")
def _zero_adjoints(unit: Unit) -> None:
    """Lowering: skip a reverse loop when the adjoints that it would spread are zero."""
    if skip_zero_adjoints(_aliases_of_derivative(unit)):
        unit.forget()


@_named("parallel-chunks")
def _parallel_chunks(unit: Unit) -> Notes:
    """Lowering: cut parallel loops into chunks, whose reverse sweeps can be kept from racing."""
    unit.parallel_loops = loops = plan_loops(_aliases_of_derivative(unit))
    unit.forget()
    unit.remarks.append(remarks_on_loops(loops))
    return lambda: describe_loops(loops)


@_named("accumulations")
def _accumulations(unit: Unit) -> None:
    """Lowering: tag what aliases what, sum invariant adjoints in registers, gather stencils."""
    aliases = _aliases_of_derivative(unit)
    tag_accesses(aliases)
    simplify_accumulations(aliases)
    for function in unit.module.definitions():
        if not function.linkage:
            function.attributes += " noinline"


@_named("optimism")
def _optimism(unit: Unit) -> None:
    """Lowering: try loops without their guards against zero times infinity first."""
    drop_guards_optimistically(_aliases_of_derivative(unit))


@_named("parallel-launches", "parallel-chunks")
def _parallel_launches(unit: Unit) -> None:
    """Lowering: hand the chunks of parallel loops to the thread runtime."""
    launch_loops(unit.module, unit.parallel_loops)


@_named("expand")
def _expand(unit: Unit) -> None:
    """Lowering: spell out guarded products, accumulations and tape allocation."""
    expand_intrinsics(unit.module)
    remove_dead_globals(unit.module)


@_named("vector-math")
def _vector_math(unit: Unit) -> None:
    """Lowering: offer LLVM's vectoriser the vector versions of math functions."""
    offer_vector_math(unit.module, unit.request.vector_math)


@_named("prefetch")
def _prefetch(unit: Unit) -> None:
    """After LLVM's optimiser: prefetch the tape in vector loops and recursive reverse sweeps."""
    prefetch_tape(unit.module)


@_named("long-blocks")
def _long_blocks(unit: Unit) -> None:
    """Lowering: cut blocks that are too long for LLVM to compile in linear time."""
    for function in unit.module.definitions():
        cut_long_blocks(unit.module, function)
