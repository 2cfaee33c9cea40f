"""Send the calls that must happen only once through the journal: see `marks.restarts`."""

import zlib

from revertase_passes.analysis.callbacks import is_callback
from revertase_passes.analysis.calls import Call
from revertase_passes.analysis.program import Program, callees
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.types import I8, VOID
from revertase_passes.ir.values import (
    Argument,
    CallDetails,
    Function,
    Instruction,
    Module,
    Value,
    i64,
    zero,
)
from revertase_passes.marks import parallel, restarts
from revertase_passes.marks.restarts import call_runtime
from revertase_passes.parallel import bodies
from revertase_passes.request import Replay
from revertase_passes.utils.cfg_edits import split_block
from revertase_passes.utils.rewriter import rewrite

_FOREIGN = "revertase.foreign"  # metadata on a call to foreign code, for as long as lowering lasts
_DRAW = '"revertase.draw"'  # an attribute of a call, which LLVM keeps
_THREADED = "revertase.threaded"  # and on any call with an effect that other threads may make


def is_foreign(call: Instruction, program: Program) -> bool:
    replay, name = program.request.replay, call.callee_name
    if replay is None or program.calls.kind(call) is not Call.UNKNOWN:
        return False
    if name:
        return name in replay.foreign
    return not (call.call and _DRAW in call.call.attributes) and is_callback(call, program)


def mark_draws(program: Program) -> None:
    """Do so before a generator's functions are kept on the tape, which hides whose they are."""
    for each in program.instructions:
        if each.callee and not (each.callee_name or is_foreign(each, program)):
            details = each.call or CallDetails()
            each.call = details._replace(attributes=f"{details.attributes} {_DRAW}".strip())


def takes_only_numbers(call: Instruction) -> bool:
    return all(each.type.is_int or each.type.is_float for each in call.operands)


def has_effect(call: Instruction, program: Program) -> bool:
    """Whether anyone could tell if it were made twice, whatever happens to memory."""
    replay, name = program.request.replay, call.callee_name
    assert replay is not None
    is_listed = name in replay.recorded or name in replay.showing
    return is_listed or name in (restarts.ASK, restarts.PAUSE) or is_foreign(call, program)


def mark_effects(program: Program) -> None:
    """Note, while there are analyses, what `use_journal` needs to know."""
    module, node = program.module, program.module.add_metadata("!{}")
    threaded = (
        b for b in bodies.bodies_of(module) if not bodies.reason_of(module, b, bodies.SERIAL)
    )
    elsewhere = set(callees(threaded))
    for each in program.instructions:
        if is_foreign(each, program):
            each.metadata[_FOREIGN] = node
        if each.callee and program.owner[each.block] in elsewhere and has_effect(each, program):
            each.metadata[_THREADED] = node


def use_journal(module: Module, replay: Replay) -> None:
    """Threads make their calls in no fixed order, so a launch is one that cannot be recorded."""
    is_threaded = any([each.metadata.pop(_THREADED, None) for each in module.instructions()])  # noqa: C419
    for function in module.definitions():
        for call in [each for each in function.instructions() if each.callee]:
            name, is_marked = call.callee_name, call.metadata.pop(_FOREIGN, None)
            if name in replay.recorded:
                types = [each.type for each in call.operands]
                call.callee = module.declare(name + restarts.RECORDED, call.type, types)
                call.call = None
            elif name in replay.showing:
                _only_if(
                    function, call, call_runtime(module, Builder.before(call), restarts.IS_NEW)
                )
            elif is_marked and takes_only_numbers(call):
                _record(module, call)
            elif is_marked or (is_threaded and name in (parallel.FORWARD, parallel.REVERSE)):
                paused = call_runtime(module, Builder.before(call), restarts.PAUSE)
                call_runtime(module, Builder.after(call), restarts.RESUME, paused)


def do_without_journal(module: Module) -> None:
    """The calls that rules have brought with them would find none."""

    def nothing(builder: Builder, each: Instruction) -> Value | None:
        return zero(each.type) if each.calls(restarts.JOURNAL) else None

    if any(name.startswith(restarts.JOURNAL) for name in module.functions):
        for function in module.definitions():
            rewrite(function, nothing)


def _only_if(function: Function, call: Instruction, flag: Value) -> None:
    """For a print, whose result nobody uses."""
    block = call.block
    own = split_block(function, block, block.instructions.index(call))
    rest = split_block(function, own, 1)
    block.instructions.pop()
    builder = Builder(block)
    builder.branch(builder.icmp("ne", flag, i64(0)), own, rest)
    function.replace_uses({call: zero(call.type)})


def _record(module: Module, call: Instruction) -> None:
    """Call in its place a function that takes the callee too."""
    assert call.callee is not None
    own = [Argument(each.type) for each in (*call.operands, call.callee)]
    wrapper = module.define("revertase.recorded", call.type, own)
    start, new, end = (Builder(wrapper.add_block(name)) for name in ("entry", "new", "answer"))
    slot = start.alloca(I8 if call.type is VOID else call.type, "result")
    key = zlib.crc32(f"{call.type} {call.callee_name} {len(own)}".encode())
    journal = call_runtime(module, start, restarts.ASK, key)
    knows = call_runtime(module, start, restarts.KNOWS, journal)
    start.branch(start.icmp("eq", knows, i64(0)), new.block, end.block)
    made = new.emit(call.copy())
    made.operands, made.metadata = list(own[:-1]), {}
    made.callee = call.callee if call.callee_name else own[-1]
    if call.type is not VOID:
        new.store(made, slot)
    new.jump(end.block)
    call_runtime(module, end, restarts.ANSWER, journal, slot, slot.element.size)
    end.ret(None if call.type is VOID else end.load(call.type, slot))
    call.operands.append(call.callee)
    call.callee, call.call, call.flags = wrapper, None, ()
