"""The passes that find what is active, and write its derivative."""

from revertase_passes import notes
from revertase_passes.activity.precision import carried_types, tell_rules
from revertase_passes.analysis.program import callees
from revertase_passes.errors import PassError
from revertase_passes.loops.swapped_buffers import reset_swapped_buffers
from revertase_passes.lowering.carries import mark_carried
from revertase_passes.parallel import bodies
from revertase_passes.passes.registry import edit_each, named, rule_functions
from revertase_passes.request import FAIL, Mode
from revertase_passes.synthesis import entry_points
from revertase_passes.synthesis.adjoint import synthesise_adjoints
from revertase_passes.synthesis.control_flow_records import ControlFlowRecords
from revertase_passes.synthesis.early_reversal import reverse_early
from revertase_passes.synthesis.finite_probes import add_probes
from revertase_passes.synthesis.needs import needs_of
from revertase_passes.synthesis.shadows import Shadows
from revertase_passes.synthesis.sinking import sink_active_values
from revertase_passes.synthesis.tangent import synthesise_tangents
from revertase_passes.synthesis.unread_stores import remove_unread_stores
from revertase_passes.synthesis.unwinding import spare_arguments, unwind_rule
from revertase_passes.synthesis.winners import repeat_winners
from revertase_passes.tape.independent_loops import schedule_loops
from revertase_passes.tape.plan import plan_tape
from revertase_passes.unit import Notes, Unit

_DEEPEST_CONTEST = 3  # as in the largest of the smallest of the largest


@named("aliases")
def _aliases(unit: Unit) -> Notes:
    """Analysis: which objects each pointer may point into."""
    aliases = unit.aliases
    return lambda: notes.describe_aliases(aliases)


@named("types")
def _types(unit: Unit) -> Notes:
    """Analysis: which bytes and values carry floats that depend on an active argument."""
    varied = unit.varied
    return lambda: notes.describe_types(varied)


@named("activity")
def _activity(unit: Unit) -> Notes:
    """Analysis: which values are varied and useful, and which memory needs a shadow."""
    shadowed = unit.shadowed
    unit.remarks.append(notes.remarks_on_activity(shadowed.activity))
    return lambda: notes.describe_activity(shadowed.activity, shadowed)


@named("parallel-obstacles", only_if=bodies.bodies_of)
def _parallel_obstacles(unit: Unit) -> None:
    """Mark the parallel loops that must run serially for a reason that synthesis will hide."""
    bodies.note_obstacles(unit.activity)


@named("winners", "isolate", "canonicalise")
def _winners(unit: Unit) -> None:
    """Take the slope of a running maximum or minimum from the iteration that wins alone."""
    # A chunk's footprint could not be bounded beforehand by an index that a search finds.
    threaded = callees(bodies.bodies_of(unit.module))
    for _ in range(_DEEPEST_CONTEST):
        activity = unit.activity
        edit_each(unit, lambda each: each not in threaded and repeat_winners(each, unit.activity))
        if unit.activity is activity:
            break


@named("sink-adjoints", "isolate", "canonicalise")
def _sink_adjoints(unit: Unit) -> None:
    """Repeat active values in the one branch that uses them, so that the other has no adjoint."""
    edit_each(unit, lambda function: sink_active_values(function, unit.activity))


@named("independent-loops", "isolate", "canonicalise")
def _independent_loops(unit: Unit) -> None:
    """Reverse loops an iteration at a time, at once or in a second run, to save tape."""
    edit_each(unit, lambda function: reset_swapped_buffers(unit.aliases, function))
    program, found = unit.activity.program, schedule_loops(unit.activity)
    for loop, verdict in (each for loops in found for each in loops.verdicts().items()):
        unit.remark(loop.latch.terminator, "sum", verdict)
    for loops in (each for each in found if each.chosen):
        reverse_early(program, loops)
        unit.forget()


@named("finite-probes", "isolate", "canonicalise")
def _finite_probes(unit: Unit) -> None:
    """For `check_finite`: have synthesis mark each derivative with the place where it is made."""
    unit.probes = add_probes(unit.activity)
    unit.forget()


@named("precision", "isolate", "canonicalise")
def _precision(unit: Unit) -> None:
    """Find the types in which long sums of adjoints need more care than one rounding each."""
    unit.carried = carried_types(unit.activity)
    tell_rules(unit.activity, unit.carried)


@named("shadows", "isolate", "canonicalise")
def _shadows(unit: Unit) -> None:
    """Compute a shadow for each pointer that needs one, and allocate shadow memory."""
    unit.shadows = Shadows(unit.shadowed, unit.carried)


def _shadows_for(unit: Unit, *modes: Mode) -> Shadows:
    if unit.request.mode not in modes:
        raise PassError(f"this pass has no part in {unit.request.mode} mode")
    if unit.shadows is None:
        raise PassError("this pass must come right after `shadows`, and only once")
    return unit.shadows


@named("tape-plan", "shadows")
def _tape_plan(unit: Unit) -> Notes:
    """Decide which values the reverse sweep gets from the tape, and which it recomputes."""
    shadows = _shadows_for(unit, Mode.REVERSE, Mode.SPLIT)
    program = shadows.program
    if not unit.plans:
        repeatable = unit.recomputation(unit.aliases, shadows.primal_of)
        for function in program.functions:
            if function in shadows.activity.functions or function is program.entry:
                flow = ControlFlowRecords(function, shadows, repeatable.overwrites)
                plan = plan_tape(needs_of(shadows, flow), flow.reverse_cfg, repeatable, flow.reread)
                unit.flows[function], unit.plans[function] = flow, plan
    unit.remarks.append(notes.remarks_on_plans(program, unit.plans.values()))
    found = {each: (plan, unit.flows[each].reverse_cfg) for each, plan in unit.plans.items()}
    return lambda: notes.describe_plans(unit.module, found)


@named("adjoint", "tape-plan")
def _adjoint(unit: Unit) -> None:
    """Reverse mode: fill the tape, write the reverse sweep, and add the derivative's entry."""
    shadows = _shadows_for(unit, Mode.REVERSE, Mode.SPLIT)
    sweeps = synthesise_adjoints(shadows, unit.flows, unit.plans)
    is_split = unit.request.mode is Mode.SPLIT
    add_entry = entry_points.add_split_entries if is_split else entry_points.add_reverse_entry
    add_entry(shadows, sweeps[unit.entry])
    _finish(unit, shadows)


@named("tangent", "shadows")
def _tangent(unit: Unit) -> None:
    """Forward mode: compute a tangent beside each active value, and add the derivative's entry."""
    shadows = _shadows_for(unit, Mode.FORWARD)
    synthesise_tangents(shadows)
    entry_points.add_forward_entry(shadows)
    _finish(unit, shadows)


def _finish(unit: Unit, shadows: Shadows) -> None:
    remove_unread_stores(unit.aliases)
    for frame in shadows.frames.values():
        if frame.function is not shadows.program.entry and not unit.is_unwound:
            spare_arguments(frame.function, shadows.program.calls)
        frame.insert_checks(shadows.program.calls, unit.is_unwound)
    for name in rule_functions(unit.request):
        if name in unit.module.functions:
            unit.module.functions[name].linkage = "internal"
            unwind_rule(unit.module, unit.module.functions[name], shadows.program.calls)
    for function in unit.module.definitions() if FAIL in unit.module.functions else ():
        function.remove({each for each in function.instructions() if each.calls(FAIL)})  # no cell
    mark_carried(unit.module, shadows.carried)
    unit.forget()
