"""Move the body of a loop into a function of its own."""

from collections.abc import Mapping, Sequence

from revertase_passes.analysis.cfg import RAISES
from revertase_passes.analysis.loops import Loop
from revertase_passes.analysis.program import callees, defined_callee
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.graph import postorder
from revertase_passes.ir.locations import location_of_copy
from revertase_passes.ir.types import I32, PTR, VOID
from revertase_passes.ir.values import (
    Argument,
    Block,
    Function,
    Instruction,
    Module,
    Value,
    constant,
    zero,
)
from revertase_passes.utils.cfg_edits import drop_incoming, remove_unreachable_blocks, split_block
from revertase_passes.utils.clone import clone_function


def outline_body(
    module: Module, fn: Function, loop: Loop, success: int, name: str = ""
) -> Instruction:
    """Leave of a canonical loop only its phis, its exit test and a call, which is returned.

    What an iteration hands on comes back through stack slots, the call's last operands. The callee
    takes the raising blocks with it; if any returns, so does the callee, `success` or their status.
    The loops inside `loop` may have been outlined already.
    """
    latch = _isolate_exit_test(fn, loop)
    first = split_block(fn, loop.header, len(loop.header.phis))
    blocks = postorder([first], lambda b: [s for s in reversed(b.successors) if s is not latch])
    body = module.define(name or f"{fn.name}.iteration", VOID)
    values = copy_blocks(body, blocks[::-1], latch, {})
    inputs = take_as_arguments(body)
    done = Builder(body.blocks[-1])
    raises = next((b.terminator for b in blocks if RAISES in b.terminator.metadata), None)

    location = next(filter(None, map(location_of_copy, body.instructions())), {})
    loop.header.instructions.pop()
    start, onward = Builder(loop.header, metadata=location), Builder.after_phis(latch)
    call = start.call(body, inputs)
    if raises:
        body.result = call.type = I32
        raised = Builder(fn.add_block("raised"))
        raised.ret(call).metadata[RAISES] = raises.metadata[RAISES]
        start.branch(start.icmp("eq", call, constant(I32, success)), latch, raised.block)
    else:
        start.jump(latch)
    remove_unreachable_blocks(fn)

    remaining, reloaded = set(fn.blocks), dict[Value, Value]()
    for value in [v for each in fn.instructions() for v in each.operands if v in values]:
        if isinstance(value, Instruction) and not (value.block in remaining or value in reloaded):
            call.operands.append(Builder(fn.entry, 0).alloca(value.type, f"{value.name}.slot"))
            # Or what it held would seem to be carried round the loop, past a call that raises.
            Builder.before(call).store(zero(value.type), call.operands[-1])
            body.arguments.append(Argument(PTR, f"{value.name}.slot"))
            done.store(values[value], body.arguments[-1])
            reloaded[value] = onward.load(value.type, call.operands[-1], value.name)
    done.ret(constant(I32, success) if raises else None)
    fn.replace_uses(reloaded)
    return call


def _isolate_exit_test(fn: Function, loop: Loop) -> Block:
    """A new latch, which does nothing but count and branch."""
    counter, trips, step = loop.counter, loop.trips, loop.counter.incoming(loop.latch)
    assert isinstance(step, Instruction)
    latch = split_block(fn, loop.latch, len(loop.latch.instructions) - 1)
    builder, branch = Builder(latch, 0), latch.terminator
    following = counter.operands[counter.targets.index(latch)] = builder.emit(step.copy())
    if trips is not None:
        predicate = "ne" if branch.targets[0] is loop.header else "eq"
        branch.operands = [builder.icmp(predicate, following, trips, "test")]
    return latch


def copy_blocks(
    target: Function, blocks: Sequence[Block], end: Block, sources: Mapping[Block, Block]
) -> dict[Value, Value]:
    """Append copies of `blocks`, and then an empty block in place of `end`.

    Returns the copy of each instruction. Edges from other blocks are dropped, but for those that
    have a stand-in among `sources`.
    """
    copies = {**sources, **{block: target.add_block(block.name) for block in (*blocks, end)}}
    values: dict[Value, Value] = {}
    for each in (each for block in blocks for each in block.instructions):
        values[each] = twin = copies[each.block].append(each.copy())
        if twin.opcode == "phi":
            drop_incoming(twin, {b for b in twin.targets if b not in copies or b is end})
        twin.targets = [copies[block] for block in twin.targets]
    target.replace_uses(values)
    return values


def take_as_arguments(fn: Function) -> list[Value]:
    """Add an argument for each value of another function that `fn` uses, and return those."""
    own: set[Value] = {*fn.arguments, *fn.instructions()}
    foreign: dict[Value, Value] = {}
    for value in (value for each in fn.instructions() for value in each.inputs):
        if isinstance(value, Instruction | Argument) and not (value in own or value in foreign):
            fn.arguments.append(Argument(value.type, value.name))
            foreign[value] = fn.arguments[-1]
    fn.replace_uses(foreign)
    return list(foreign)


def copy_with_callees(module: Module, function: Function, suffix: str) -> Function:
    """A copy of `function` and of all that it calls, with no `AdjointSchedule` on any call."""
    copies = {f: clone_function(module, f, f"{f.name}.{suffix}") for f in callees([function])}
    for copy in copies.values():
        copy.replace_uses(dict[Value, Value](copies.items()))
        for call in filter(defined_callee, copy.instructions()):
            call.metadata = location_of_copy(call)
    return copies[function]
