"""The signs of integers, as comparisons and clamps show them."""

from collections.abc import Iterator

from revertase_passes.ir.integers import INVERSE, compare
from revertase_passes.ir.types import I64
from revertase_passes.ir.values import Instruction, Value, int_of

SEARCH_LIMIT = 128  # instructions looked at to make sense of one condition


def conjuncts(test: Instruction, holds: bool) -> list[tuple[Value, bool]]:
    """Outcomes that together amount to `test` being `holds`, if it is a plain conjunction."""
    if test.opcode == "xor" and int_of(test.operands[1]) == 1:
        return [(test.operands[0], not holds)]
    if test.opcode == ("and" if holds else "or"):
        return [(operand, holds) for operand in test.operands]
    return conjuncts_of_choice(test.operands, holds) if test.opcode == "select" else []


def conjuncts_of_choice(choice: list[Value], holds: bool) -> list[tuple[Value, bool]]:
    if not choice:
        return []
    condition, if_true, if_false = choice
    if int_of(if_false) == (not holds):
        return [(condition, True), (if_true, holds)]
    return [(condition, False), (if_false, holds)] if int_of(if_true) == (not holds) else []


def implied_comparisons(condition: Value, holds: bool) -> Iterator[tuple[Instruction, bool]]:
    """The integer comparisons whose outcomes follow from that of `condition`."""
    pending = [(condition, holds)]
    for _ in range(SEARCH_LIMIT):
        if not pending:
            return
        test, holds = pending.pop()
        if isinstance(test, Instruction) and test.opcode == "icmp":
            yield test, holds
        elif isinstance(test, Instruction):
            pending += conjuncts(test, holds)


def not_positive(test: Instruction, holds: bool) -> Value | None:
    """The value that this outcome of a comparison shows to be at most zero."""
    predicate = test.predicate if holds else INVERSE[test.predicate]
    bounds = (("sle", 0), ("slt", 1), ("slt", 0), ("eq", 0), ("ult", 1))
    return test.operands[0] if (predicate, int_of(test.operands[1])) in bounds else None


def wrapped_index(each: Instruction) -> tuple[Value, Value] | None:
    """For a select on the sign of an index: the index, and the result unless that is negative."""
    test = each.operands[0] if each.opcode == "select" and each.type is I64 else None
    if isinstance(test, Instruction) and test.opcode == "icmp" and test.operands[0].type is I64:
        question = test.predicate, int_of(test.operands[1])
        if question in (("slt", 0), ("sgt", -1)):
            return test.operands[0], each.operands[2 if question[1] == 0 else 1]
    return None


def floored(instruction: Instruction) -> Value | None:
    """`n`, if this equals `n` whenever that is positive, as a count that is clamped does."""
    operands = instruction.operands
    if instruction.calls("llvm.smax."):
        return operands[0] if int_of(operands[1]) in (0, 1) else None
    if instruction.opcode == "freeze":
        return operands[0]
    test = operands[0] if instruction.opcode == "select" else None
    if not isinstance(test, Instruction) or test.opcode != "icmp":
        return None
    count = test.operands[0]
    # It is compared with nothing above 2, so 3 and 4 stand for every larger number.
    return count if all(_selected(instruction, count, n) == n for n in (1, 2, 3, 4)) else None


def is_zero_unless_positive(clamp: Instruction, count: Value) -> bool:
    """For a `clamp` that `floored` finds to be `count`: `max(n, 0)` is, and `max(n, 1)` is not."""
    if clamp.opcode == "select":
        return all(_selected(clamp, count, n) in (0, n) for n in (0, -1))
    return clamp.opcode == "freeze" or int_of(clamp.operands[1]) == 0


def _selected(value: Value, count: Value, number: int) -> int | None:
    """What a tree of choices, each by comparing `count` with a small constant, makes of it."""
    while isinstance(value, Instruction) and value is not count and value.opcode == "select":
        test = value.operands[0]
        if not isinstance(test, Instruction) or test.opcode != "icmp":
            return None
        bound = int_of(test.operands[1])
        if test.operands[0] is not count or bound not in (0, 1, 2):
            return None
        value = value.operands[1 if compare(test.predicate, number, bound, count.type.bits) else 2]
    return number if value is count else int_of(value)
