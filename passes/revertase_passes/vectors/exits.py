"""Early exits: the edges after which an iteration is sure to leave its loop.

LLVM merges the paths that raise with those that go on, and parts them again by testing a status.
So each edge is followed, with the constants that it implies.
"""

from enum import Enum, auto

from revertase_passes.analysis.loops import Loop
from revertase_passes.ir.graph import Dominators, postorder
from revertase_passes.ir.integers import evaluate
from revertase_passes.ir.intrinsics import TAPE_ALLOC, TAPE_REUSE
from revertase_passes.ir.patterns import choices_of, operands_if
from revertase_passes.ir.types import I1, I32, PTR
from revertase_passes.ir.values import Block, Instruction, Value, int_of, zero

_MOST_STEPS, _MOST_STEPS_OUTSIDE = 48, 1000  # blocks, for one edge

_Edge = tuple[Block, Block]
_Step = tuple[Block, Block, dict[Value, int | None]]  # an edge, and what is known on it


class Exit(Enum):
    RAISES = auto()  # the function returns a status that means an exception
    LEAVES = auto()  # it may go on, as after a `break`


def early_exit(
    loop: Loop, edge: _Edge, last: _Edge, success: tuple[int, ...], dominators: Dominators
) -> Exit | None:
    """What must follow `edge`. None if that may be another iteration, or the `last` edge."""

    def is_on_side(block: Block) -> bool:
        return loop.contains(block) and dominators.dominates(target, block)

    source, target = edge
    branch = source.terminator
    known: dict[Value, int | None] = {}
    if branch.opcode == "br":
        known[branch.operands[0]] = int(branch.targets[0] is target)
        known |= _status(branch.operands[0], branch.targets[0] is target)
    pending, outside = [(source, target, known)], list[_Step]()
    is_side = loop.contains(target) and len(dominators.predecessors[target]) == 1
    if is_side and not dominators.dominates(target, last[0]):
        side = postorder([target], lambda b: [s for s in b.successors if is_on_side(s)])
        if len(side) > _MOST_STEPS // 2:  # as when it spells out a message
            ends = ((b, s) for b in side for s in b.successors if not is_on_side(s))
            pending = [(*each, dict(known)) for each in ends] or pending
    for _ in range(_MOST_STEPS + len(pending)):
        step = source, block, _ = pending.pop()
        if block is loop.header or (source, block) == last:
            return None
        if loop.contains(block):
            pending += _follow(step)
        else:
            outside.append(step)
        if not pending:
            return Exit.RAISES if _must_raise(outside, loop, success) else Exit.LEAVES
    return None


def _must_raise(pending: list[_Step], loop: Loop, success: tuple[int, ...]) -> bool:
    """The way may be long, since it may spell out a message. Only flags and statuses are kept."""
    seen = set()
    while pending:
        source, block, known = pending.pop()
        known = {v: n for v, n in known.items() if n is not None and v.type in (I1, I32)}
        if (key := (source, block, frozenset(known.items()))) in seen:
            continue
        seen.add(key)
        if block is loop.header or len(seen) > _MOST_STEPS_OUTSIDE:
            return False
        pending += _follow((source, block, known))
        end = block.terminator
        if end.opcode == "ret" and (
            not end.operands or _number(end.operands[0], known) in (None, *success)
        ):
            return False
    return True


def _follow(step: _Step) -> list[_Step]:
    """Runs the block, adding to what is known, and returns where it may go on."""
    source, block, known = step
    _run(block, source, known)
    end = block.terminator
    number = _number(end.operands[0], known) if end.opcode == "br" and end.operands else None
    onward = end.targets if number is None else [end.targets[not number]]
    return [(block, each, dict(known) if len(onward) > 1 else known) for each in onward]


def _status(test: Value, holds: bool) -> dict[Value, int]:
    """If `test` has shown that a status is not zero, one of the constants that it may be."""
    if not isinstance(test, Instruction) or test.predicate != ("ne" if holds else "eq"):
        return {}
    status, other = test.operands
    failure = next(filter(None, map(int_of, postorder([status], choices_of))), None)
    return {status: failure} if failure and other is zero(I32) else {}


def _number(value: Value, known: dict[Value, int | None]) -> int | None:
    """Unless it is known that a tape has refused a request, it has not."""
    if (number := known.get(value)) is not None:
        return number
    if isinstance(value, Instruction) and value.predicate in ("eq", "ne"):
        (block,) = operands_if(value.operands[0], "freeze") or value.operands[:1]
        is_block = isinstance(block, Instruction) and block.calls(TAPE_ALLOC, TAPE_REUSE)
        if is_block and value.operands[1] is zero(PTR):
            return int(value.predicate == "ne")
    return int_of(value)


def _run(block: Block, source: Block, known: dict[Value, int | None]) -> None:
    phis = block.phis
    known |= {phi: _number(phi.incoming(source), known) for phi in phis}
    for each in block.instructions[len(phis) : -1]:
        if each.type.is_int:
            known[each] = _evaluate(each, [_number(value, known) for value in each.operands])


def _evaluate(each: Instruction, numbers: list[int | None]) -> int | None:
    """Also where one operand decides."""
    if each.opcode == "select" and numbers[0] is not None:
        return numbers[1 if numbers[0] else 2]
    deciding = {"and": 0, "or": 1}.get(each.opcode) if each.type is I1 else None
    return deciding if deciding in {*numbers} - {None} else evaluate(each, numbers)
