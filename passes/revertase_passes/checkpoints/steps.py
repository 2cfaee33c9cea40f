"""Turn a marked loop into a first run with no tape, and a replay that the reverse sweep calls.

    state = what the loop carries               replay(run, ...):
    run = BEGIN(...)                                while NEXT(run) gives steps:
    for step in ...:                                    advance(steps, ...), with no tape
        PASS(run)                                       or reverse(steps, ...), both sweeps at once
        first(step, ...), with no tape
    replay(run, ...), deferred

The three are copies of the loop's body, each with callees of its own. Only `first` prints. What
the loop carries and what leaves it are in the block `state`, so their adjoints are in its shadow.
"""

from dataclasses import dataclass

from revertase_passes.analysis.adjoint_schedule import AdjointSchedule, set_schedule
from revertase_passes.analysis.cfg import RAISES, raising_blocks, returning_blocks
from revertase_passes.analysis.loops import Loop
from revertase_passes.analysis.ownership import LENT
from revertase_passes.analysis.program import callees, defined_callee
from revertase_passes.checkpoints.lending import count, lend_handles
from revertase_passes.checkpoints.loops import Marked, remove_calls, remove_marks
from revertase_passes.ir import intrinsics
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.locations import location_of_copy
from revertase_passes.ir.patterns import made_in
from revertase_passes.ir.types import I32, I64, PTR, VOID, array, struct
from revertase_passes.ir.values import (
    Argument,
    Block,
    Function,
    Instruction,
    Module,
    Value,
    constant,
    i64,
    zero,
)
from revertase_passes.loops.canonical import canonicalise
from revertase_passes.marks import checkpoints as marks
from revertase_passes.marks.checkpoints import BLOCKS, Action, Order, call_runtime
from revertase_passes.request import DIVERGED, UNREPEATED, Request, Role
from revertase_passes.utils.outlining import copy_with_callees, outline_body


@dataclass(eq=False)
class Checkpoint:
    number: int
    marked: Marked
    state: Instruction
    variables: int  # how many values it carries from step to step
    begin: Instruction  # its roles and generators are still to be filled in
    first_call: Instruction
    replay_call: Instruction
    first: Function
    advance: Function
    reverse: Function
    replay: Function

    @property
    def mark(self) -> Instruction:
        return self.marked.calls[0]

    @property
    def kind(self) -> str:
        return "call" if self.marked.is_call else "loop"


def split_loop(module: Module, request: Request, marked: Marked, number: int) -> Checkpoint:
    """Needs canonical form, and keeps it. Loops that are marked within stay so in `reverse`."""
    assert request.replay is not None
    function, loop, mark = marked.function, marked.loop, marked.calls[0]
    location, exit, variables = location_of_copy(mark), loop.exit, len(loop.header.phis) - 1
    remove_calls(function, marked.calls, 1)
    firsts = lend_handles(module, request, function, loop)
    state = _demote(module, function, loop, location)
    before = Builder(loop.preheader, len(loop.preheader.instructions) - 1, location)
    bounds = mark.operands[1:]
    run = call_runtime(module, before, marks.BEGIN, BLOCKS, number, *bounds, zero(PTR), 0, 0)
    counter = loop.counter
    known = set(function.entry.instructions)
    call = outline_body(module, function, loop, request.success[0], "revertase.checkpoint.step")
    slots = [each for each in function.entry.instructions if each not in known]
    for raised in raising_blocks(function).intersection(call.block.successors):
        for each in firsts:
            count(module, request, Builder(raised, 0), Role.RELEASE, each)
    body = defined_callee(call)
    assert body is not None
    first, advance, reverse = (
        copy_with_callees(module, body, suffix) for suffix in ("first", "advance", "taped")
    )
    del module.functions[body.name]
    for each in callees([advance, reverse]):
        prints = [i for i in each.instructions() if i.callee_name in request.replay.silent]
        if prints:
            remove_calls(each, prints, 0)
            canonicalise(each)
    remove_marks(callees([first, advance]))
    test = next(block.terminator for block in function.blocks if exit in block.successors)
    reloaded = made_in(test.block, test.operands)
    ending = None
    if reloaded and reloaded[0].opcode == "load":
        ending = call.operands.index(reloaded[0].operands[0]), test.targets[0] is exit
    position = call.operands.index(counter) if counter in call.operands else None
    for each in () if marked.is_call else (advance, reverse):
        _repeat(module, request, each, position, ending, location, weighs=each is reverse)

    call.callee, call.metadata = first, dict(location)
    set_schedule(module, call, AdjointSchedule.UNTAPED)
    call_runtime(module, Builder.before(call, location), marks.PASS, run)
    replay = _Replay(module, request, call, counter, slots)
    replay.write(advance, reverse)
    deferred = Builder(exit, 0, location).call(replay.function, (run, *replay.passed))
    set_schedule(module, deferred, AdjointSchedule.DEFERRED)
    copies = first, advance, reverse, replay.function
    return Checkpoint(number, marked, state, variables, run, call, deferred, *copies)


def _demote(module: Module, fn: Function, loop: Loop, location: dict[str, str]) -> Instruction:
    """Move the loop's phis but its counter, and those of its exit, into a block of the tape."""
    carried, leaving = loop.header.phis[1:], loop.exit.phis
    fields = struct([phi.type for phi in (*carried, *leaving)])
    del loop.header.instructions[1 : 1 + len(carried)], loop.exit.instructions[: len(leaving)]
    before, end = map(Builder.before_terminator, (loop.preheader, loop.latch))
    start, after = Builder(loop.header, 1), Builder(loop.exit, 0)
    before.metadata = end.metadata = start.metadata = after.metadata = location
    allocate = intrinsics.tape_function(module, intrinsics.TAPE_ALLOC)
    state = before.call(allocate, (zero(PTR), i64(fields.size)), LENT)
    loaded: dict[Value, Value] = {}
    for phi, offset in zip((*carried, *leaving), map(i64, fields.offsets), strict=True):
        reader = start if phi.block is loop.header else after
        if reader is start:
            before.store(phi.incoming(loop.preheader), before.offset(state, offset))
        end.store(phi.incoming(loop.latch), end.offset(state, offset))
        loaded[phi] = reader.load(phi.type, reader.offset(state, offset), phi.name)
    fn.replace_uses(loaded)
    return state


def _repeat(
    module: Module,
    request: Request,
    body: Function,
    position: int | None,
    ending: tuple[int, bool] | None,
    location: dict[str, str],
    weighs: bool,
) -> None:
    """Make `body` run several steps. It then also takes the words of an `Order`, and the run.

    `position` is that of its counter. If the loop is not counted, `ending` has the position of the
    slot for its exit test, and the value on which it leaves. That must be at the same step again.
    """
    step, end, steps = (Argument(I64, each.name.lower()) for each in list(Order)[1:])
    body.arguments += [step, end, steps, run := Argument(PTR, "run")]
    (last,), start = returning_blocks(body), body.entry
    entry, header, done = (
        Builder(body.add_block(name), None, location) for name in ("entry", "step", "done")
    )
    body.blocks.insert(0, body.blocks.pop(body.blocks.index(entry.block)))
    counter = header.phi(I64, "step", (step, entry.block))
    if position is not None:
        body.replace_uses({body.arguments[position]: counter})
    entry.jump(header.block)
    header.jump(start)
    if weighs:
        call_runtime(module, done, marks.WEIGH, run)
    returned = done.emit(last.instructions.pop())
    latch = Builder(last, None, location)
    following = latch.add(counter, i64(1), flags=("nuw", "nsw"))
    if ending:
        slot, leaves_if = body.arguments[ending[0]], ending[1]
        (store,) = (each for each in last.instructions if slot in each.operands)
        last.remove({store})
        is_due = latch.icmp("eq" if leaves_if else "ne", following, steps)
        agreed, raised = body.add_block("agreed"), Builder(body.add_block("raised"))
        latch.branch(latch.icmp("eq", store.operands[0], is_due), agreed, raised.block)
        raised.ret(constant(I32, DIVERGED)).metadata[RAISES] = module.add_metadata("!{}")
        body.result, returned.operands = I32, [constant(I32, request.success[0])]
        latch = Builder(agreed, None, location)
    latch.branch(latch.icmp("eq", following, end), done.block, header.block)
    counter.add_incoming(following, latch.block)
    canonicalise(body)


class _Replay:
    """`slots` are the caller's stack slots, through which a step says whether there is another."""

    def __init__(
        self,
        module: Module,
        request: Request,
        call: Instruction,
        counter: Value,
        slots: list[Instruction],
    ) -> None:
        self._module, self._call, self._counter = module, call, counter
        self._success = constant(I32, request.success[0])
        self._raises = module.add_metadata("!{}")
        self.passed = [v for v in call.operands if v is not counter and v not in slots]
        self._run = Argument(PTR, "run")
        self._own: dict[Value, Value] = {v: Argument(v.type, v.name) for v in self.passed}
        arguments = [self._run, *(v for v in self._own.values() if isinstance(v, Argument))]
        self.function = module.define(marks.REPLAY, I32, arguments)
        self._entry = self._block("entry")
        self._own |= {
            slot: self._entry.emit(slot.copy()) for slot in slots if slot in call.operands
        }

    def write(self, advance: Function, reverse: Function) -> None:
        order = self._entry.alloca(array(I64, len(Order)), "order")
        top, choose, done = map(self._block, ("next", "choose", "done"))
        self._entry.jump(top.block)
        call_runtime(self._module, top, marks.NEXT, self._run, order)
        action, step, end, steps = (top.load(I64, top.element(I64, order, i64(at))) for at in Order)
        top.branch(top.icmp("eq", action, i64(Action.STOP)), done.block, choose.block)
        self._finish(done)

        self._own[self._counter] = step
        operands = [*(self._own[each] for each in self._call.operands), step, end, steps, self._run]
        taped, untaped = map(self._block, ("reverse", "advance"))
        choose.branch(choose.icmp("eq", action, i64(Action.REVERSE)), taped.block, untaped.block)
        self._step(taped, reverse, operands, AdjointSchedule.AT_ONCE, top.block)
        self._step(untaped, advance, operands, AdjointSchedule.UNTAPED, top.block)
        canonicalise(self.function)

    def _finish(self, builder: Builder) -> None:
        is_faithful = call_runtime(self._module, builder, marks.IS_FAITHFUL, BLOCKS)
        agreed, raised = self._block("agreed"), self._raise(constant(I32, UNREPEATED))
        builder.branch(builder.icmp("eq", is_faithful, i64(0)), raised, agreed.block)
        agreed.ret(self._success)

    def _block(self, name: str) -> Builder:
        return Builder(self.function.add_block(name), metadata=location_of_copy(self._call))

    def _raise(self, status: Value) -> Block:
        builder = self._block("raised")
        builder.ret(status).metadata[RAISES] = self._raises
        return builder.block

    def _step(
        self,
        builder: Builder,
        body: Function,
        operands: list[Value],
        schedule: AdjointSchedule,
        onward: Block,
    ) -> None:
        status = builder.call(body, operands[: len(body.arguments)])
        set_schedule(self._module, status, schedule)
        if body.result is VOID:
            builder.jump(onward)
        else:
            builder.branch(builder.icmp("eq", status, self._success), onward, self._raise(status))
