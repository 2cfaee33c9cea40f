"""Tell the journal what a first run reads, so that it need not compare whole arrays at each call.

A callback may write any argument. A replay can tell only if the step goes on to read that part, so
the journal waits until then to look, and looks at the rest when the loop ends.
"""

from functools import reduce

from revertase_passes.analysis.aliases import Aliases, Object, Origin, reachable
from revertase_passes.analysis.callbacks import is_callback
from revertase_passes.analysis.calls import Call
from revertase_passes.analysis.cfg import RAISES
from revertase_passes.analysis.loops import Loop
from revertase_passes.analysis.nests.accesses import Access, Effect
from revertase_passes.analysis.nests.iterations import Nests
from revertase_passes.analysis.program import callees, defined_callee
from revertase_passes.analysis.spans import START
from revertase_passes.checkpoints.steps import Checkpoint
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.patterns import base_of
from revertase_passes.ir.types import PTR
from revertase_passes.ir.values import Function, Instruction, Value, i64, zero
from revertase_passes.loops.run_time_tests import RunTimeTests
from revertase_passes.marks import checkpoints as marks
from revertase_passes.marks.restarts import DEFER, READ, Deferred, call_runtime
from revertase_passes.tape.extents import Extents


def announce_reads(aliases: Aliases, checkpoint: Checkpoint) -> None:
    """It adds no block. A loop is left as it is if a callback is given an argument."""
    program, module, first = aliases.program, aliases.program.module, checkpoint.first
    functions = [each for each in callees([first]) if each in program.callers]
    calls = [i for each in functions for i in each.instructions() if i.callee]
    callbacks = {each for each in calls if is_callback(each, program)}
    given = (o for each in callbacks for v in each.operands for o in aliases.places(v))
    is_nested = any(each.calls(marks.NEXT) for each in calls)
    if not callbacks or is_nested or any(map(_is_watched, reachable(given))):
        return
    calling = program.with_callers(program.owner[each.block] for each in callbacks)
    callbacks.update(each for each in calls if each.callee in calling)
    for function in filter(calling.__contains__, functions):
        _Reads(aliases, function, callbacks).announce()

    def may_read_globals(call: Instruction) -> bool:
        if program.calls.kind(call) is Call.CUSTOM:
            return not program.calls.custom_rule(call).is_smooth
        return bool(defined_callee(call)) and call not in callbacks

    which = Deferred.ARGUMENTS if any(map(may_read_globals, calls)) else Deferred.ALL
    call_runtime(module, Builder.before(checkpoint.first_call), DEFER, int(which))
    raises = (each for each in first.instructions() if RAISES in each.metadata)
    for end in (*raises, checkpoint.replay_call):
        call_runtime(module, Builder.before(end), DEFER, int(Deferred.NONE))


def _is_watched(each: Object) -> bool:
    is_argument = each.region is not None and not each.region.is_result
    return is_argument or each.is_live_global or each.origin in (Origin.UNKNOWN, Origin.RETURNED)


class _Reads:
    def __init__(self, aliases: Aliases, function: Function, callbacks: set[Instruction]) -> None:
        self._aliases, self._program = aliases, aliases.program
        self._function, self._callbacks = function, callbacks
        self._nests = Nests(aliases, function)
        self._done: set[object] = set()

    def announce(self) -> None:
        """Before the outermost loop around each that calls nothing back, or else before itself."""
        code, raising = self._nests.code, self._program.raising
        busy = {loop for each in self._callbacks for loop in code.around(each.block)}
        own = [i for i in self._function.instructions() if i.block not in raising]
        for each in self._nests.accesses(i for i in own if i not in self._callbacks):
            places = self._aliases.places(each.pointer)
            objects = places if each.size else reachable(places)
            if each.effect is Effect.WRITE or not any(map(_is_watched, objects)):
                continue
            if quiet := [x for x in code.around(each.instruction.block) if x not in busy]:
                self._before_loop(each, quiet[-1])
            else:
                builder = Builder.before(each.instruction)
                size = each.size or self._size_of_matrix(builder, each)
                self._call(builder, each.pointer if size else self._start(each), size)

    def _before_loop(self, access: Access, loop: Loop) -> None:
        base = self._nests.address(access).base
        found = (
            base and not loop.defines(base) and Extents(self._nests).reaches(base, [access], loop)
        )
        start = self._start(access)
        start = zero(PTR) if loop.defines(start) else start
        if (key := (loop, base, *found) if found else (loop, start)) in self._done:
            return
        self._done.add(key)
        if not (base and found):
            return self._call(Builder.before_terminator(loop.preheader), start, None)
        emitter = RunTimeTests(self._program.module, self._nests.code, loop)
        builder, (reach,) = emitter.builder, found
        offset, size, *spans = map(emitter.number, (reach.offset, reach.size, *reach.spans))
        for span in spans:
            back = builder.select(builder.icmp("slt", span, i64(0)), span, i64(0))
            offset = builder.add(offset, back)
            size = builder.sub(builder.add(size, span), builder.add(back, back))
        self._call(builder, builder.offset(base, offset), size)

    def _size_of_matrix(self, builder: Builder, access: Access) -> Value | None:
        call, calls = access.instruction, self._program.calls
        matrices = calls.custom_rule(call).matrices if calls.kind(call) is Call.CUSTOM else ()
        sizes = [
            reduce(builder.mul, (call.operands[rows], call.operands[columns], i64(item)))
            for position, rows, columns, item in matrices
            if call.operands[position] is access.pointer
        ]
        return reduce(builder.add, sizes) if sizes else None

    def _start(self, access: Access) -> Value:
        """That of its array, or null if it is not at hand."""
        base = base_of(access.pointer)
        places = self._aliases.places(base)
        is_start = all(span == START and not (o.held or o.parts) for o, span in places.items())
        return base if is_start else zero(PTR)

    def _call(self, builder: Builder, start: Value, size: Value | None) -> None:
        call_runtime(self._program.module, builder, READ, start, size or -1)
