"""What a derivative may have done by the time that its tape runs out, and so must be able to undo.

Most have done nothing, since a counted nest takes its whole tape first. Memory that is never read
needs no backup either: a second start writes the same there.
"""

from collections.abc import Callable

from revertase_passes.analysis.aliases import Aliases, Object
from revertase_passes.analysis.calls import Call
from revertase_passes.analysis.program import Program, callees, defined_callee
from revertase_passes.checkpoints.effects import generators_of, is_generator_draw
from revertase_passes.checkpoints.journal import has_effect
from revertase_passes.ir import intrinsics
from revertase_passes.ir.graph import postorder, predecessors, strong_components
from revertase_passes.ir.values import Function, Instruction, Value, Variable
from revertase_passes.marks import checkpoints as marks
from revertase_passes.marks.restarts import LateUse, Restart

_REQUESTS = (intrinsics.TAPE_ALLOC, intrinsics.TAPE_REUSE, intrinsics.TAPE_KEEP)
_NOT_READING = (None, Call.DEFINED, Call.FILL, Call.INERT, Call.RETAIN, Call.RELEASE, Call.PAYLOAD)


def takes_tape(call: Instruction) -> bool:
    return call.calls(*_REQUESTS) or call.callee_name in marks.TAKING_TAPE


def has_growing_tape(entry: Function) -> bool:
    """Whether it takes any for a loop, or might."""
    if any(takes_tape(i) for f in callees([entry]) if f is not entry for i in f.instructions()):
        return True
    for group in strong_components([entry.entry], lambda block: block.successors):
        is_loop = len(group) > 1 or group[0] in group[0].successors
        for each in (each for block in group for each in block.instructions):
            is_for_loop = each.calls(intrinsics.TAPE_TABLE, intrinsics.TAPE_MARK)
            if is_for_loop or (is_loop and takes_tape(each)):
                return True
    return False


def plan_restart(aliases: Aliases, written_by_kernel: frozenset[int]) -> Restart:
    """`aliases` are those of the derivative, whose regions repeat for each lane."""
    program, request = aliases.program, aliases.program.request
    replay, entry, count = (
        request.replay,
        program.module.functions[request.name],
        len(request.regions),
    )
    assert replay is not None
    early = _beside(entry, takes_tape, is_before=True)
    written_by = program.calls.written_operands
    pointers = (p for each in early for p in written_by(each))
    written = {each for pointer in pointers for each in aliases.places(pointer)}
    everything = [each for function in callees([entry]) for each in function.instructions()]
    read = {o for i in everything for p in _read_by(i, program) for o in aliases.places(p)}
    plan = Restart(generators=generators_of(early, replay))

    charted = {each.region for each in replay.extents} - replay.uncharted
    changed: dict[tuple[int, int | None], Object] = {}
    for index, each in enumerate(aliases.regions[: count * (1 + request.width)]):
        region, lane = index % count, index // count - 1 if index >= count else None
        is_written = each in written and (lane is not None or region in written_by_kernel)
        if is_written and (each in read or each.pointers) and not request.regions[region].is_result:
            changed[region, lane] = each
            if region not in charted:
                plan.obstacle = f"it changes `{request.regions[region].name}`, a container"
    draws = any(is_generator_draw(each, program) for each in early)
    if draws and not any(each.owner for each in replay.extents):
        plan.obstacle = "it draws from a bit generator"
    rearranged = {
        (each.data[0], lane)
        for each in replay.extents
        for lane in (None, *range(request.width))
        if (each.region, lane) in changed and changed[each.region, lane].pointers and not each.owner
    }
    for extent in replay.extents:
        for lane in (None,) if extent.owner else (None, *range(request.width)):
            if extent.handle and extent.handle[1:] and (extent.data[0], lane) in rearranged:
                plan.held.append((extent, lane))
            is_fixed = extent.is_constant and lane is None
            if ((extent.region, lane) in changed and not is_fixed) or (extent.owner and draws):
                plan.backups.append((extent, lane))

    has_replays = marks.NEXT in program.module.functions
    plan.has_journal = any(has_effect(i, program) for i in (everything if has_replays else early))
    if plan.has_journal:
        late = _beside(entry, lambda each: has_effect(each, program), is_before=False)
        operands = (p for i in late for p in (*_read_by(i, program), *written_by(i)))
        used = {each for pointer in operands for each in aliases.places(pointer)}

        def use_of(memory: Object, is_written: bool) -> LateUse:
            return LateUse(1 + is_written) if memory in used else LateUse.NONE

        for extent in replay.extents:
            holder = aliases.regions[extent.region]
            if holder in read and not (holder.pointers or extent.owner):
                plan.watched.append((extent, use_of(holder, extent.region in written_by_kernel)))
        for each in aliases.objects:
            if each.is_live_global and each in read and isinstance(each.site, Variable):
                plan.watched.append((each.site, use_of(each, False)))
    return plan


def _beside(
    entry: Function, is_event: Callable[[Instruction], bool], is_before: bool
) -> list[Instruction]:
    """Some calls, and all that may run before them, or else after. A callee counts as a whole."""
    having = {
        f for f in callees([entry]) if any(i.callee and is_event(i) for i in f.instructions())
    }

    def leads_to_event(each: Instruction) -> bool:
        callee = defined_callee(each)
        return is_event(each) or bool(callee and not having.isdisjoint(callees([callee])))

    onward = predecessors(entry) if is_before else {b: b.successors for b in entry.blocks}
    events = [each for each in entry.instructions() if each.callee and leads_to_event(each)]
    utmost = {each.block: each for each in (events if is_before else events[::-1])}
    whole = set(postorder((b for block in utmost for b in onward[block]), onward.__getitem__))
    found = list[Instruction]()
    for block in entry.blocks:
        if block in whole:
            found += block.instructions
        elif block in utmost:
            at = block.instructions.index(utmost[block])
            found += block.instructions[: at + 1] if is_before else block.instructions[at:]
    called = callees(filter(None, map(defined_callee, found)))
    return [*found, *(each for function in called for each in function.instructions())]


def _read_by(instruction: Instruction, program: Program) -> list[Value]:
    kind = program.calls.kind(instruction)
    if instruction.opcode in ("load", "atomicrmw", "cmpxchg"):
        return instruction.operands
    return [] if kind in _NOT_READING else instruction.operands[kind is Call.COPY :]
