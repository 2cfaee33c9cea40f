"""From the NVVM IR of a kernel or a device function to that of its derivative.

Synthesis is the same as for a CPU, and sees one thread. Before it, the other threads are put in
terms that it knows. After it, what it wrote is put in terms of atomics, barriers and an arena.
"""

from collections.abc import Callable
from dataclasses import dataclass

from revertase_passes.analysis.loops import LoopForest
from revertase_passes.analysis.overwrites import written_objects
from revertase_passes.analysis.program import defined_callee
from revertase_passes.gpu import barriers, libdevice, nvvm, sharing, tapes
from revertase_passes.gpu.contract import BlockShadows, Choices, Launch, Source
from revertase_passes.gpu.cooperation import Cooperation, model_atomic_sums, refusal
from revertase_passes.gpu.dialect import in_nvvm_dialect
from revertase_passes.gpu.entry import STOP, Entry, block_shadows, requirements
from revertase_passes.gpu.intake import TOKEN, Intake, take_in
from revertase_passes.gpu.older_intrinsics import name_own_intrinsics
from revertase_passes.gpu.privacy import Privacy
from revertase_passes.gpu.recomputation import DeferredSums, Recomputable, settle_decisions
from revertase_passes.gpu.strategy import Strategy
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.types import PTR, VOID
from revertase_passes.ir.values import Block, Module, Value, zero
from revertase_passes.marks.hashes import drop_hash_marks
from revertase_passes.pipeline import pass_order, run_on
from revertase_passes.prepare.optimise import reoptimise
from revertase_passes.request import Mode
from revertase_passes.synthesis.early_reversal import reverse_early
from revertase_passes.tape.independent_loops import Independent
from revertase_passes.unit import Unit


@dataclass(frozen=True)
class Derivative:
    ir: str  # with no header. The definition of the request's name has no linkage
    written: frozenset[int]  # the regions that it may write
    needs_shadow: frozenset[int]  # the `CONST` regions that must be given a zeroed shadow
    needs_arena: bool
    shadows: BlockShadows
    choose: Callable[[Launch], Choices]  # it serves a launch for which this gives `choices`
    choices: Choices
    inputs: tuple[int, ...]  # the positions of the integers that `choose` reads


def differentiate(source: Source, launch: Launch | None) -> Derivative:
    """With no launch, the source is a device function, and nothing is taken to be private."""
    intake, is_kernel = take_in(source), launch is not None
    is_reverse = source.request.mode is not Mode.FORWARD
    unit = Unit(intake.request.ir, intake.request, Recomputable)
    order = pass_order(intake.request, is_gpu=True)
    run_on(unit, order.preparation)
    drop_hash_marks(unit.module)
    run_on(unit, order.analysis)
    cooperation = _cooperation(unit, intake, is_kernel)
    token = unit.entry.arguments[intake.positions[TOKEN]]
    if is_reverse:
        barriers.mark_barriers(unit.module, cooperation.barriers, token)
        cooperation.pin_unordered_loads(unit.aliases)
        unit.forget()
    run_on(unit, order.reordering)

    own = range(len(source.request.regions))
    written = written_objects(unit.aliases)
    written_regions = frozenset(each for each in own if unit.aliases.regions[each] in written)
    shadowed = unit.shadowed.private_regions()
    has_flag = is_reverse and bool(cooperation.barriers)
    shadows = block_shadows(intake, shadowed, has_flag)
    privacy = Privacy(unit.entry, intake.positions)
    strategy = Strategy(unit.activity, cooperation, privacy, token)

    def choose(launch: Launch) -> Choices:
        return Choices(privacy.verdicts(launch), shadows.spills(launch.dynamic_size))

    choices = choose(launch) if launch else Choices()
    maps = strategy.follow(choices, is_kernel)
    unit.forget()
    if is_reverse:
        _reverse_loops_early(unit, maps)
    run_on(unit, order.synthesis)

    entry = Entry(unit.module, intake, source.request, is_kernel)
    entry.write(shadowed, shadows, choices.spills, has_flag)
    module = _inlined(unit, intake.symbols, source.request.name, has_flag)
    module, needs_arena = _lowered(module, source, intake.symbols, cooperation, is_kernel)
    ir = in_nvvm_dialect(module, intake.symbols, source.request.name)
    needs_shadow = shadowed.intersection(own)
    inputs = tuple(privacy.inputs)
    return Derivative(
        ir, written_regions, needs_shadow, needs_arena, shadows, choose, choices, inputs
    )


def _cooperation(unit: Unit, intake: Intake, is_kernel: bool) -> Cooperation:
    for call in filter(defined_callee, unit.entry.instructions()):
        cause = "it is recursive\n  Fix: write the recursion as a loop [gpu-no-rule]"
        raise refusal(unit.module, call, "this call of a device function", cause)
    model_atomic_sums(unit.module, unit.entry)
    unit.forget()
    return Cooperation(unit.aliases, intake, is_kernel)


def _reverse_loops_early(unit: Unit, maps: list[Block]) -> None:
    loops = DeferredSums(unit.activity)
    for loop in LoopForest(unit.entry).roots:
        if loop.header in maps:
            loops.chosen[loop] = Independent(loop, {})
    if loops.chosen:
        reverse_early(unit.activity.program, loops)
        unit.forget()


def _inlined(unit: Unit, symbols: nvvm.Symbols, name: str, has_barriers: bool) -> Module:
    module = unit.module
    for function in module.definitions():
        sharing.spell_accesses(module, function, symbols)
        is_entry = function.name == name
        function.linkage = "" if is_entry else "internal"
        function.attributes = "alwaysinline " * (not is_entry) + nvvm.ATTRIBUTES
    sweep = f"{unit.request.entry}.reverse"
    for call in list(nvvm.calls_to(module.functions[unit.request.name], sweep)):
        if has_barriers:
            nvvm.call(module, Builder.before(call), barriers.TURN, VOID)
    tapes.mark_single_blocks(module)
    libdevice.mark_pure(module)
    return reoptimise(module, name)


def _lowered(
    module: Module, source: Source, symbols: nvvm.Symbols, cooperation: Cooperation, is_kernel: bool
) -> tuple[Module, bool]:
    function = module.functions[source.request.name]
    is_reverse = source.request.mode is not Mode.FORWARD
    stop: Value | None = None
    for call in list(nvvm.calls_to(function, STOP)):
        stop = call.operands[0]
        call.block.remove([call])
    context = [*function.arguments[-5:-2], stop or zero(PTR)] if is_kernel else []
    needs_arena = tapes.place_tapes(module, function, context) and is_kernel
    if needs_arena:
        cooperation.refuse_to_start_again()
    if is_reverse and LoopForest(function).loops:
        settle_decisions(module, function)
    may_diverge = is_reverse and cooperation.may_diverge
    texts = [
        barriers.spell_barriers(
            module, function, symbols, may_diverge, stop if needs_arena else None
        ),
        tapes.definitions(symbols.assembled(barriers.EXIT) if is_kernel else None),
        sharing.definitions(symbols),
        requirements(symbols),
    ]
    module = nvvm.with_definitions(module, "\n".join(texts))
    name_own_intrinsics(module)
    return module, needs_arena
