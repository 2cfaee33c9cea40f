"""Early exits: the edges after which an iteration is sure to leave its loop.

LLVM merges the paths that raise with those that go on, and parts them again by testing a status.
So each edge is followed, with the constants that it implies.
"""

from enum import Enum, auto

from revertase_passes.analysis.loops import Loop
from revertase_passes.ir.graph import postorder
from revertase_passes.ir.integers import evaluate
from revertase_passes.ir.patterns import choices_of
from revertase_passes.ir.types import I32
from revertase_passes.ir.values import Block, Instruction, Value, int_of, zero

_MOST_STEPS = 48  # blocks, for one edge
_MOST_FORKS = 4


class Exit(Enum):
    RAISES = auto()  # the function returns a status that means an exception
    LEAVES = auto()  # it may go on, as after a `break`


def early_exit(
    loop: Loop, edge: tuple[Block, Block], last: tuple[Block, Block], success: tuple[int, ...]
) -> Exit | None:
    """What must follow `edge`. None if that may be another iteration, or the `last` edge."""
    source, target = edge
    branch = source.terminator
    known: dict[Value, int | None] = {}
    if branch.opcode == "br":
        known[branch.operands[0]] = int(branch.targets[0] is target)
        known |= _status(branch.operands[0], branch.targets[0] is target)
    pending, outcome, forks = [(source, target, known)], Exit.RAISES, 0
    for _ in range(_MOST_STEPS):
        source, block, known = pending.pop()
        if block is loop.header or (source, block) == last:
            return None if loop.contains(source) else Exit.LEAVES
        _run(block, source, known)
        end = block.terminator
        number = _number(end.operands[0], known) if end.operands else None
        if end.opcode == "ret" and (number is None or number in success):
            outcome = Exit.LEAVES
        onward = end.targets
        if number is not None and end.opcode == "br":
            onward = [end.targets[not number]]
        forks += len(onward) > 1
        pending += [(block, each, dict(known) if len(onward) > 1 else known) for each in onward]
        if not pending:
            return outcome
        if forks > _MOST_FORKS:
            break
    return None if any(loop.contains(source) for source, *_ in pending) else Exit.LEAVES


def _status(test: Value, holds: bool) -> dict[Value, int]:
    """If `test` has shown that a status is not zero, one of the constants that it may be."""
    if not isinstance(test, Instruction) or test.predicate != ("ne" if holds else "eq"):
        return {}
    status, other = test.operands
    failure = next(filter(None, map(int_of, postorder([status], choices_of))), None)
    return {status: failure} if failure and other is zero(I32) else {}


def _number(value: Value, known: dict[Value, int | None]) -> int | None:
    return known[value] if value in known else int_of(value)


def _run(block: Block, source: Block, known: dict[Value, int | None]) -> None:
    phis = block.phis
    known |= {phi: _number(phi.incoming(source), known) for phi in phis}
    for each in block.instructions[len(phis) : -1]:
        if each.type.is_int:
            numbers = [_number(value, known) for value in each.operands]
            is_chosen = each.opcode == "select" and numbers[0] is not None
            known[each] = numbers[1 if numbers[0] else 2] if is_chosen else evaluate(each, numbers)
