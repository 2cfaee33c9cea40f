"""Take out of a loop the reference counts that cancel in each iteration.

A helper that may raise retains its arrays, and Numba's pruning gives up on it once the raise
releases them. Each count is an atomic operation. If the loop can free nothing older than itself,
only the references that are held on the way out matter.
"""

from collections import Counter

from revertase_passes.analysis.calls import Call, Calls
from revertase_passes.analysis.loops import Loop, LoopForest
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.values import Block, Function, Instruction, Value
from revertase_passes.lowering.inner_loops import IN_VECTORS
from revertase_passes.utils.cfg_edits import split_edge

_FREEING_NOTHING = (
    *(None, Call.MATH, Call.PURE, Call.COPY, Call.FILL, Call.ACCUMULATE, Call.ALLOCATE),
    *(Call.PAYLOAD, Call.RETAIN, Call.TAPE_ALLOC, Call.TAPE_TABLE, Call.TAPE_KEEP),
)

Held = Counter[Value]  # the references that an iteration has taken so far


def drop_counts_in_loops(function: Function, calls: Calls) -> None:
    if not any(calls.kind(each) is Call.RETAIN for each in function.instructions()):
        return
    pending, found = list(LoopForest(function).roots), []
    for loop in pending:  # grows meanwhile
        counts = _counts_in(loop, calls)
        if counts and (exits := _held_at_exits(loop, counts, calls)) is not None:
            found.append((counts, exits))
        elif counts != {}:
            pending += loop.children
    for counts, exits in found:
        retain = next(each.callee for each in counts if calls.kind(each) is Call.RETAIN)
        assert isinstance(retain, Function)
        function.remove(counts)
        for source, target, held in exits:
            builder = Builder(split_edge(function, source, target, "retain"), 0)
            for handle in held.elements():
                builder.call(retain, [handle])


def _counts_in(loop: Loop, calls: Calls) -> dict[Instruction, None] | None:
    """Those of older handles. None if anything else in the loop might free one."""
    counts, releaser = dict[Instruction, None](), calls.releaser()
    for each in (each for block in loop.blocks for each in block.instructions):
        kind = calls.kind(each)
        if kind is Call.RETAIN or (kind is Call.RELEASE and each.callee_name == releaser):
            handle = each.operands[0]
            if not loop.defines(handle):
                counts[each] = None
            elif not isinstance(handle, Instruction) or calls.kind(handle) is not Call.ALLOCATE:
                return None
        elif kind not in _FREEING_NOTHING and not _is_harmless(each):
            return None
    return counts


def _is_harmless(call: Instruction) -> bool:
    attributes = call.callee.attributes if isinstance(call.callee, Function) else ""
    is_marker = call.calls("llvm.lifetime.", "llvm.assume")
    return is_marker or IN_VECTORS in attributes or "memory(none)" in attributes


def _held_at_exits(
    loop: Loop, counts: dict[Instruction, None], calls: Calls
) -> list[tuple[Block, Block, Held]] | None:
    """None unless all paths agree, and release only what the same iteration has retained."""
    before, order, exits = {loop.header: Held()}, [loop.header], []
    for block in order:  # grows meanwhile
        held = before[block].copy()
        for each in filter(counts.__contains__, block.instructions):
            handle = each.operands[0]
            held[handle] += 1 if calls.kind(each) is Call.RETAIN else -1
            if held[handle] < 0:
                return None
        for successor in block.successors:
            if not loop.contains(successor):
                exits += [(block, successor, held)] * bool(held.total())
            elif successor not in before:
                before[successor] = held
                order.append(successor)
            elif before[successor] != held:
                return None
    return exits
