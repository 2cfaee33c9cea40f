"""The passes that follow the last differentiation."""

from revertase_passes.analysis.aliases import Aliases
from revertase_passes.analysis.calls import Calls
from revertase_passes.analysis.program import recursive_groups
from revertase_passes.errors import PassError
from revertase_passes.ir.attributes import with_attribute
from revertase_passes.lowering.accumulations import simplify_accumulations
from revertase_passes.lowering.carries import drop_needless_carries, has_carried_sums, keep_carries
from revertase_passes.lowering.derivative_aliases import derivative_aliases
from revertase_passes.lowering.expand import expand_intrinsics
from revertase_passes.lowering.finite_marks import spell_out_marks
from revertase_passes.lowering.first_touches import spare_first_touches
from revertase_passes.lowering.hazard_shortcuts import skip_idle_notes
from revertase_passes.lowering.long_blocks import cut_long_blocks
from revertase_passes.lowering.loop_counts import drop_counts_in_loops
from revertase_passes.lowering.loop_labels import label_loops
from revertase_passes.lowering.optimism import drop_guards_optimistically
from revertase_passes.lowering.prefetch import prefetch_tape
from revertase_passes.lowering.pure_math import mark_math_pure
from revertase_passes.lowering.recursion import fail_when_exhausted, grow_stacks, has_stack_checks
from revertase_passes.lowering.stretched_accesses import branch_on_stretches
from revertase_passes.lowering.tape_sites import name_sites
from revertase_passes.lowering.unit_strides import may_stretch, version_strides
from revertase_passes.lowering.vector_math import invert_marks, offer_vector_math, unify_vector_math
from revertase_passes.lowering.zero_adjoints import skip_zero_adjoints
from revertase_passes.parallel import bodies
from revertase_passes.parallel.launches import launch_loops
from revertase_passes.parallel.loops import plan_loops
from revertase_passes.parallel.notes import describe_loops, remarks_on_loops
from revertase_passes.passes.registry import named, rule_functions
from revertase_passes.unit import Notes, Unit
from revertase_passes.utils.alias_tags import tag_accesses
from revertase_passes.utils.dead_code import remove_dead_globals
from revertase_passes.utils.fences import optimised
from revertase_passes.vectors.vectorise import Vectoriser


@named("finite-marks")
def _finite_marks(unit: Unit) -> None:
    """For `check_finite`: make a derivative that is not finite carry its origin."""
    _derivative_is_there(unit)
    spell_out_marks(unit.module, unit.request, unit.probes)


@named("label-loops")
def _label_loops(unit: Unit) -> None:
    """For a report: label each innermost loop, so that it can be found in the optimised code."""
    unit.remarks.append(label_loops(unit.module))


@named("parallel-bodies", only_if=bodies.bodies_of)
def _parallel_bodies(unit: Unit) -> None:
    """Lowering: keep LLVM from inlining or changing the outermost parallel loops."""
    bodies.pin_bodies(unit.module, unit.request)


@named("stack-checks", only_if=recursive_groups)
def _stack_checks(unit: Unit) -> None:
    """Lowering: give each recursive function a way to fail when it can have no more stack."""
    fail_when_exhausted(unit.module)


@named("simplify")
def _simplify(unit: Unit) -> None:
    """Lowering: inline the two sweeps into the derivative, and let LLVM tidy it."""
    mark_math_pure(unit.module, unit.request.aliases)
    name_sites(unit.module, rule_functions(unit.request))
    invert_marks(unit.module, unit.request.vector_math)
    unit.module = optimised(unit.module, 1)
    invert_marks(unit.module, unit.request.vector_math)
    unit.forget()


def _derivative_is_there(unit: Unit) -> None:
    if unit.request.name not in unit.module.functions:
        raise PassError(f"this pass needs a derivative, and there is no @{unit.request.name}")


def _aliases_of_derivative(unit: Unit) -> Aliases:
    _derivative_is_there(unit)
    if unit.derivative_aliases is None:
        unit.derivative_aliases = derivative_aliases(unit.module, unit.request)
    return unit.derivative_aliases


@named("parallel-chunks", only_if=bodies.bodies_of)
def _parallel_chunks(unit: Unit) -> Notes:
    """Lowering: cut parallel loops into chunks, whose reverse sweeps can be kept from racing."""
    unit.parallel_loops = loops = plan_loops(_aliases_of_derivative(unit))
    unit.forget()
    unit.remarks.append(remarks_on_loops(loops))
    return lambda: describe_loops(loops)


@named("vectorise")
def _vectorise(unit: Unit) -> None:
    """Lowering: run the independent iterations of a loop side by side, in vectors."""
    if unit.request.vector_bits:
        vectoriser = Vectoriser(_aliases_of_derivative(unit), unit.request)
        vectoriser.run()
        unit.remarks.append(vectoriser.remarks())
        if vectoriser.groups:
            unit.forget()


@named("zero-adjoints")
def _zero_adjoints(unit: Unit) -> None:
    """Lowering: skip a reverse loop when the adjoints that it would spread are zero."""
    if skip_zero_adjoints(_aliases_of_derivative(unit)):
        unit.forget()


@named("unit-strides", only_if=may_stretch)
def _unit_strides(unit: Unit) -> None:
    """Lowering: give a loop that may broadcast an extent of 1 a version with constant strides."""
    if version_strides(_aliases_of_derivative(unit)):
        unit.forget()


@named("accumulations")
def _accumulations(unit: Unit) -> None:
    """Lowering: tag what aliases what, sum invariant adjoints in registers, gather stencils."""
    aliases = _aliases_of_derivative(unit)
    tag_accesses(aliases)
    if has_carried_sums(unit.module):
        drop_needless_carries(aliases)
    simplify_accumulations(aliases)
    for function in unit.module.definitions():
        if not function.linkage:
            function.attributes = with_attribute(function.attributes, "noinline")


@named("optimism")
def _optimism(unit: Unit) -> None:
    """Lowering: try loops without their guards against zero times infinity first."""
    drop_guards_optimistically(_aliases_of_derivative(unit))


@named("carries", only_if=has_carried_sums)
def _carries(unit: Unit) -> None:
    """Lowering: keep what rounding takes from an element that is added to many times."""
    unit.forget()
    spare_first_touches(_aliases_of_derivative(unit))
    unit.forget()
    keep_carries(_aliases_of_derivative(unit))


@named("parallel-launches", "parallel-chunks", only_if=bodies.bodies_of)
def _parallel_launches(unit: Unit) -> None:
    """Lowering: hand the chunks of parallel loops to the thread runtime."""
    launch_loops(unit.module, unit.parallel_loops)


@named("expand")
def _expand(unit: Unit) -> None:
    """Lowering: spell out our intrinsics, and drop the notes and counts that a loop can spare."""
    for function in unit.module.definitions():
        branch_on_stretches(unit.module, function)
        skip_idle_notes(unit.module, function)
        drop_counts_in_loops(function, Calls(unit.request))
    expand_intrinsics(unit.module)
    remove_dead_globals(unit.module)


@named("vector-math")
def _vector_math(unit: Unit) -> None:
    """Lowering: offer LLVM's vectoriser the vector versions of math functions."""
    offer_vector_math(unit.module, unit.request.vector_math)


@named("long-blocks")
def _long_blocks(unit: Unit) -> None:
    """Lowering: cut into pieces what is too large for LLVM to compile in linear time."""
    for function in unit.module.definitions():
        cut_long_blocks(unit.module, function)


@named("stack-growth", only_if=has_stack_checks)
def _stack_growth(unit: Unit) -> None:
    """Lowering: move a deep recursion to new segments of stack."""
    grow_stacks(unit.module)


@named("prefetch")
def _prefetch(unit: Unit) -> None:
    """After LLVM's optimiser: prefetch the tape in vector loops and recursive reverse sweeps."""
    prefetch_tape(unit.module)


@named("unify-math")
def _unify_math(unit: Unit) -> None:
    """After LLVM's optimiser: make a loop's remainder round as its vector body does."""
    unify_vector_math(unit.module)
