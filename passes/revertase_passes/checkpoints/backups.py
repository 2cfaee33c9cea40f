"""What a derivative may have done by the time that its tape runs out, and so must be able to undo.

Most have done nothing, since a counted nest takes its whole tape first. Memory that is never read
needs no backup either: a second start writes the same there.
"""

from revertase_passes.analysis.aliases import Aliases, Object
from revertase_passes.analysis.calls import Call
from revertase_passes.analysis.program import Program, callees, defined_callee
from revertase_passes.checkpoints.effects import generators_of, is_generator_draw
from revertase_passes.checkpoints.journal import has_effect
from revertase_passes.ir import intrinsics
from revertase_passes.ir.graph import postorder, predecessors, strong_components
from revertase_passes.ir.values import Function, Instruction, Value, Variable
from revertase_passes.marks import checkpoints as marks
from revertase_passes.marks.restarts import Restart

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
    early = _before_requests(entry)
    pointers = (p for each in early for p in program.calls.written_operands(each))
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
        for extent in replay.extents:
            holder = aliases.regions[extent.region]
            if holder in read and not (holder.pointers or extent.owner):
                plan.watched.append((extent, extent.region in written_by_kernel))
        live = (each.site for each in aliases.objects if each.is_live_global and each in read)
        plan.watched += [(each, False) for each in live if isinstance(each, Variable)]
    return plan


def _before_requests(entry: Function) -> list[Instruction]:
    """The instructions that a request to the tape may follow. A callee counts as a whole."""
    functions = callees([entry])
    asking = {f for f in functions if any(map(takes_tape, f.instructions()))}

    def may_fail(each: Instruction) -> bool:
        callee = defined_callee(each)
        return not asking.isdisjoint(callees([callee])) if callee else takes_tape(each)

    sources, early = predecessors(entry), list[Instruction]()
    requests = [each for each in entry.instructions() if each.callee and may_fail(each)]
    last = {each.block: each for each in requests}
    earlier = set(postorder((b for block in last for b in sources[block]), sources.__getitem__))
    for block in entry.blocks:
        if block in earlier:
            early += block.instructions
        elif block in last:
            early += block.instructions[: block.instructions.index(last[block]) + 1]
    called = callees(filter(None, map(defined_callee, early)))
    return [*early, *(each for function in called for each in function.instructions())]


def _read_by(instruction: Instruction, program: Program) -> list[Value]:
    kind = program.calls.kind(instruction)
    if instruction.opcode in ("load", "atomicrmw", "cmpxchg"):
        return instruction.operands
    return [] if kind in _NOT_READING else instruction.operands[kind is Call.COPY :]
