"""The pass: rewrite the primal, so that ordinary synthesis gives a checkpointed derivative."""

from collections.abc import Iterator

from revertase_passes.analysis.aliases import Origin
from revertase_passes.analysis.calls import Call
from revertase_passes.analysis.cfg import raising_blocks
from revertase_passes.analysis.nests.iterations import Nests
from revertase_passes.analysis.overwrites import Overwrites
from revertase_passes.analysis.program import Program, called_in, callees, defined_callee
from revertase_passes.checkpoints.choice import mark_heavy_loops, number_of
from revertase_passes.checkpoints.effects import (
    UnfitError,
    is_generator_draw,
    refuse_foreign_stores,
)
from revertase_passes.checkpoints.generators import fetch_generators_inside
from revertase_passes.checkpoints.journal import has_effect, mark_draws
from revertase_passes.checkpoints.loops import Marked, marked_loops, remove_calls, remove_marks
from revertase_passes.checkpoints.pools import Pool
from revertase_passes.checkpoints.reads import announce_reads
from revertase_passes.checkpoints.steps import Checkpoint, split_loop
from revertase_passes.checkpoints.tags import Tags, remove_tags, tag_of
from revertase_passes.checkpoints.tracking import track_blocks
from revertase_passes.checkpoints.uses import LoopUses
from revertase_passes.ir.graph import strong_components
from revertase_passes.ir.locations import location_of
from revertase_passes.ir.parser import parse_module
from revertase_passes.ir.values import Function, Instruction
from revertase_passes.loops.canonical import canonicalise
from revertase_passes.marks import checkpoints as marks
from revertase_passes.marks.checkpoints import Use
from revertase_passes.parallel import bodies
from revertase_passes.request import Mode
from revertase_passes.synthesis.unwinding import unwind_beforehand
from revertase_passes.unit import Unit
from revertase_passes.utils.dead_code import remove_dead_globals

_TOPIC = "checkpoint"
_REFILLED = "revertase.refilled"  # on a mark, so that it is copied with it: tags, as text


def checkpoint_heavy_loops(unit: Unit) -> None:
    """As `apply_checkpoints`. A loop that cannot be replayed gives way to the next within."""
    if unit.request.replay is None:
        return apply_checkpoints(unit)
    refuse_foreign_stores(unit.aliases, unit.request.replay)
    text, remarks, unfit = unit.ir, list(unit.remarks), set[int]()
    while True:
        try:
            mark_heavy_loops(unit.activity, unfit)
            unit.forget()
            return apply_checkpoints(unit)
        except UnfitError as error:
            if (number := number_of(error.mark)) is None:
                raise
            unfit.add(number)
            where = location_of(unit.module, error.mark)
            cause = error.cause.partition(" [")[0]
            unit.unfit.append(f"the loop at {where} cannot be checkpointed: {cause}")
            unit.module, unit.remarks, unit.is_unwound = parse_module(text), list(remarks), False
            unit.chosen.clear()
            unit.forget()


def apply_checkpoints(unit: Unit) -> None:
    """Needs canonical form, and keeps it. Leaves no marks."""
    checkpoints: list[Checkpoint] = []
    if unit.request.replay and unit.request.mode is not Mode.FORWARD:
        program = unit.activity.program
        tags = Tags(program)
        _survey(unit)
        if next(_callers_first(unit.entry), None):
            unwind_beforehand(program)
            unit.is_unwound = True
            mark_draws(program)
        while marked := next(_callers_first(unit.entry), None):
            fetch_generators_inside(marked, unit.request.replay)
            checkpoints.append(split_loop(unit.module, unit.request, marked, len(checkpoints)))
            tags.add(checkpoints[-1].state)
    remove_marks(unit.module.definitions())
    remove_dead_globals(unit.module)
    unit.forget()
    if checkpoints:
        _plan_snapshots(unit, checkpoints)
    remove_tags(unit.module)
    remove_dead_globals(unit.module)
    unit.forget()


def _survey(unit: Unit) -> None:
    """Unmark the loops that cannot gain, and note what only their present form shows."""
    activity, unmarked = unit.activity, list[Marked]()
    for marked in [each for f in activity.program.functions for each in marked_loops(f)]:
        called = filter(None, map(defined_callee, marked.instructions()))
        if not any(map(activity.is_active, marked.instructions())):
            unit.remark(
                marked.calls[0], _TOPIC, "No derivative passes here, so nothing is replayed."
            )
            unmarked.append(marked)
        elif marked.function in callees(called):
            unit.remark(
                marked.calls[0], _TOPIC, "This is taped: it calls the function that it is in."
            )
            unmarked.append(marked)
        elif marked.function is unit.entry:
            marked.calls[0].metadata[_REFILLED] = " ".join(map(str, _refilled(unit, marked)))
    for marked in unmarked:
        remove_calls(marked.function, marked.calls, 1)
    for function in dict.fromkeys(marked.function for marked in unmarked):
        canonicalise(function)


def _refilled(unit: Unit, marked: Marked) -> Iterator[int]:
    """The tags of arrays, made once, that each step fills before it reads them."""
    aliases, calls = unit.aliases, unit.aliases.program.calls
    nests = Nests(aliases, marked.function)
    loop = nests.forest.loop_of(marked.loop.header)
    pointers = (p for each in marked.instructions() for p in calls.written_operands(each))
    for each in dict.fromkeys(each for pointer in pointers for each in aliases.places(pointer)):
        tag, site = tag_of(each), each.site
        if loop and each.origin is Origin.HEAP and isinstance(site, Instruction):
            is_only_one = nests.forest.loop_of(site.block) is None and not each.pointers
            if tag is not None and is_only_one and nests.is_scratch(loop, each):
                yield tag


def _callers_first(entry: Function) -> Iterator[Marked]:
    """So that no function is copied once a loop of its own has been split."""

    def called(function: Function) -> list[Function]:
        raising = raising_blocks(function)
        return called_in(block for block in function.blocks if block not in raising)

    for group in reversed(strong_components([entry], called)):
        for function in group:
            yield from marked_loops(function)


def _plan_snapshots(unit: Unit, checkpoints: list[Checkpoint]) -> None:
    aliases, pools, loops = unit.aliases, list[Pool](), list[LoopUses]()
    overwrites = Overwrites(aliases)
    for each in checkpoints:
        if each.replay in aliases.program.callers:  # or else it was found never to run
            pools.append(Pool(aliases, each, pools))
            refilled = set(map(int, each.mark.metadata.get(_REFILLED, "").split()))
            loops.append(LoopUses(aliases, overwrites, pools[-1], refilled))
            unit.remark(each.mark, _TOPIC, _describe(loops[-1]))
            if number_of(each.mark) is not None:
                where = location_of(unit.module, each.mark)
                unit.chosen.append(tuple((e.file, e.line) for e in where.chain()) if where else ())
    if loops:
        for loop in loops:
            announce_reads(aliases, loop.pool.checkpoint)
        track_blocks(aliases, loops, len(checkpoints))
        _serialise(unit, aliases.program, loops)


def _serialise(unit: Unit, program: Program, loops: list[LoopUses]) -> None:
    """The table, the generators and the journal are those of one thread."""
    assert unit.request.replay is not None
    drawing = {name for name, generators in unit.request.replay.draws.items() if generators}
    replayed = {function for loop in loops for function in loop.pool.functions}
    for body in bodies.bodies_of(unit.module):
        calls = [i for each in callees([body]) for i in each.instructions() if i.callee]
        names = {each.callee_name for each in calls}
        if marks.BEGIN in names:
            reason = "it holds a checkpointed loop or call"
        elif names & marks.TAKING_TAPE:
            reason = "it makes an array that a snapshot must hold"
        elif names & drawing and body in replayed:
            reason = "it draws random numbers, which a replay must draw again"
        elif body in replayed and any(_is_recorded(each, program) for each in calls):
            reason = "it calls code whose answers a replay must be given in order"
        else:
            continue
        bodies.set_reason(unit.module, body, bodies.SERIAL, reason)


def _is_recorded(call: Instruction, program: Program) -> bool:
    if program.calls.kind(call) is Call.CUSTOM and program.calls.custom_rule(call).answer:
        return True
    assert program.request.replay is not None
    if call.callee_name in program.request.replay.showing:
        return False
    return has_effect(call, program) or is_generator_draw(call, program)


def _describe(loop: LoopUses) -> str:
    checkpoint, named = loop.pool.checkpoint, dict[Use, dict[str, None]]()
    for each, use in loop.objects.items():
        if each.origin in (Origin.REGION, Origin.HEAP):
            named.setdefault(use, {})[loop.name(each)] = None
    held = named.get(Use.STATE, {}) | dict.fromkeys(map(loop.name, loop.pool.objects()))
    if checkpoint.variables:
        held["the variables that it carries"] = None
    if loop.generators or loop.given_generators:
        held["the state of the random generator"] = None
    text = f"This {checkpoint.kind} is replayed."
    if number_of(checkpoint.mark) is not None:
        text = "Its tape passed the limit, so this loop is checkpointed."
    text += f" A snapshot holds {', '.join(held) or 'no array'}."
    if Use.INPUT in named:
        text += f" Saved once, as it may change afterwards: {', '.join(named[Use.INPUT])}."
    return text
