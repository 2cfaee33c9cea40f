"""Decide how each parallel loop runs, and make its body and reverse sweep take a chunk."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from revertase_passes.analysis.aliases import Aliases, Object
from revertase_passes.analysis.call_chains import locate
from revertase_passes.analysis.program import callees
from revertase_passes.errors import Location
from revertase_passes.ir import intrinsics
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.types import I64, PTR, Type
from revertase_passes.ir.values import (
    Argument,
    Function,
    Instruction,
    Module,
    Value,
    i64,
    int_of,
    zero,
)
from revertase_passes.marks import parallel as marks
from revertase_passes.parallel import bodies
from revertase_passes.parallel.bodies import PINNED, hidden, is_reverse
from revertase_passes.parallel.footprints import Footprint, Footprints, SerialError, outputs_of
from revertase_passes.parallel.survey import make_survey
from revertase_passes.parallel.sweeps import make_atomic_sweep, make_plain_sweep
from revertase_passes.request import Mode


@dataclass
class Reversal:
    """`records` maps the position of each record among the sweep's parameters to that among the
    body's, and `outputs` gives the type of the adjoint that is stored through some others.
    """

    plain: Function
    records: dict[int, int]
    outputs: dict[int, Type]
    atomic: Function | None = None
    survey: Function | None = None
    footprints: Sequence[Footprint] = ()
    reruns: bool = False  # whether it runs iterations again, on its thread tape
    is_carried: bool = False  # whether its sums in shared memory keep what rounding takes
    names: dict[marks.Use, list[str]] = field(default_factory=dict)
    obstacle: str | None = None  # why its chunks are reversed one after another


@dataclass
class ParallelLoop:
    body: Function
    location: Location | None
    obstacle: str | None = None  # why it is not cut into chunks
    reversal: Reversal | None = None
    record_size: int = 0


def calls_of(module: Module, callee: Function) -> list[Instruction]:
    return [each for each in module.instructions() if each.callee is callee]


def plan_loops(aliases: Aliases) -> list[ParallelLoop]:
    """Needs pinned bodies. The program stays serial: each call passes chunk 0 of 1."""
    module = aliases.program.module
    found = [each for each in bodies.bodies_of(module) if calls_of(module, each)]
    sweeps = [each for each in found if is_reverse(each) and each.linkage == PINNED]
    loops, numbered = [], _numbered_in_a_pullback(aliases, found)
    for body in (each for each in found if not is_reverse(each)):
        sites = calls_of(module, body)
        loop = ParallelLoop(body, locate(aliases.program, sites[0]))
        loops.append(loop)
        try:
            _require_independence(module, body)
            if body in numbered:
                raise SerialError("it asks for the thread's number, and a pullback may have more")
            loop.record_size = _record_size(body, sites)
            if reverse := _reverse_of(aliases, body, sweeps):
                loop.reversal = _reversal(aliases, body, reverse)
        except SerialError as error:
            loop.obstacle = str(error)
    chunked = {loop.body: loop for loop in loops if not loop.obstacle}
    for function in module.definitions():
        _replace_markers(module, function, function in chunked)
    for each in found:
        each.linkage = "internal"
    for rule in bodies.rule_sweeps(module, aliases.program.request):
        rule.linkage = "internal"
    return loops


def _numbered_in_a_pullback(aliases: Aliases, found: Sequence[Function]) -> list[Function]:
    """The bodies that ask for the thread's number, if a pullback runs any of them again.

    Their scratch may have been sized for fewer threads. All are returned, so that every run agrees.
    """
    module, request = aliases.program.module, aliases.program.request
    if request.mode is not Mode.SPLIT:
        return []
    asking = [each for each in found if any(map(_asks_for_thread, each.instructions()))]
    replayed = callees([module.functions[f"{request.name}.reverse"]])
    return asking if any(each in replayed for each in asking) else []


def _asks_for_thread(call: Instruction) -> bool:
    return call.callee_name == marks.THREAD and int_of(call.operands[0]) != 0


def _require_independence(module: Module, body: Function) -> None:
    if reason := bodies.reason_of(module, body, bodies.SERIAL):
        raise SerialError(reason)
    if body.linkage != PINNED:
        raise SerialError("it may run within another parallel loop")
    if body.name.startswith(marks.RACING):
        raise SerialError("its iterations assign to one variable that is read afterwards")
    helpers = [each for each in callees([body]) if not marks.is_body(each)]
    if any(i.callee_name == marks.THREAD for each in helpers for i in each.instructions()):
        raise SerialError("a function that is not inlined asks for the thread's number")


def _record_size(body: Function, sites: Sequence[Instruction]) -> int:
    """Each record must come straight from the tape, so that it can be enlarged."""
    positions = [body.arguments.index(each) for each in hidden(body, "record")]
    sizes = [0]
    for site in sites:
        for position in positions:
            block = site.operands[position]
            name = block.callee_name or "" if isinstance(block, Instruction) else ""
            if not isinstance(block, Instruction) or not name.startswith(intrinsics.TAPE_ALLOC):
                raise SerialError("its part of the tape cannot be divided")
            sizes.append(int_of(block.operands[1]) or 0)
    if positions and not max(sizes):
        raise SerialError("its part of the tape cannot be divided")
    return max(sizes)


def _records(aliases: Aliases, function: Function) -> dict[int, set[Object]]:
    found = hidden(function, "record")
    return {function.arguments.index(each): set(aliases.places(each)) for each in found}


def _reverse_of(aliases: Aliases, body: Function, sweeps: Sequence[Function]) -> Function | None:
    """The sweep that reads this body's records. No other code may read them."""
    own = list(_records(aliases, body).values())
    if not own:
        return None
    everything = set().union(*own)
    readers = [
        each
        for each in bodies.bodies_of(aliases.program.module)
        if is_reverse(each) and each in aliases.program.callers
        for places in _records(aliases, each).values()
        if not everything.isdisjoint(places) or not places or any(o.is_foreign for o in places)
    ]
    if not readers:
        return None
    if len(set(readers)) != 1 or readers[0] not in sweeps:
        raise SerialError("its reverse sweep cannot be told from another's")
    if not all(places in own for places in _records(aliases, readers[0]).values()):
        raise SerialError("its reverse sweep cannot be told from another's")
    return readers[0]


def _reversal(aliases: Aliases, body: Function, reverse: Function) -> Reversal:
    module, own = aliases.program.module, _records(aliases, body)
    records = {
        position: next(key for key in own if own[key] == places)
        for position, places in _records(aliases, reverse).items()
    }
    outputs = {
        reverse.arguments.index(a): t
        for a, t in outputs_of(reverse).items()
        if isinstance(a, Argument)
    }
    reversal = Reversal(reverse, records, outputs)
    sites = calls_of(module, reverse)
    try:
        if reason := bodies.reason_of(module, body, bodies.SERIAL_REVERSE):
            raise SerialError(reason)
        footprints = Footprints(aliases, body, reverse)
        reversal.survey = make_survey(module, footprints)
    except SerialError as error:
        reversal.obstacle = str(error)
        reverse.arguments.append(Argument(PTR, "plan"))
    else:
        reversal.footprints, reversal.reruns = footprints.all, bool(footprints.rerun)
        reversal.is_carried = any(map(intrinsics.is_carried, footprints.numbers))
        for each in footprints.all:
            reversal.names.setdefault(each.use, []).extend(footprints.names(each) or ["memory"])
        reversal.atomic = make_atomic_sweep(module, footprints)
        reversal.plain = make_plain_sweep(module, footprints)
    for site in sites:
        site.callee, site.call = reversal.plain, None
        site.operands.append(zero(PTR))
    return reversal


def _replace_markers(module: Module, function: Function, is_chunked: bool) -> None:
    """Outside a body, the thread's number stays a question for the runtime."""
    chunk: Value = i64(0)
    chunks: Value = i64(1)
    if is_chunked:
        for site in calls_of(module, function):
            site.operands += [chunk, chunks]
            site.call = None
        chunk, chunks = Argument(I64, "chunk"), Argument(I64, "chunks")
        function.arguments += [chunk, chunks]
    names = marks.MARKERS if marks.is_body(function) else (marks.FIRST, marks.END)
    replaced: dict[Value, Value] = {}
    for call in [each for each in function.instructions() if each.callee_name in names]:
        builder = Builder.before(call)
        if call.callee_name == marks.THREAD:
            replaced[call] = builder.binary("lshr", chunk, i64(1))
        else:
            cut = builder.add(chunk, i64(call.callee_name == marks.END))
            replaced[call] = builder.binary("udiv", builder.mul(call.operands[0], cut), chunks)
        call.block.instructions.remove(call)
    function.replace_uses(replaced)
