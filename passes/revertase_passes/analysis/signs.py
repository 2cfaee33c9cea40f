"""What comparisons and clamps say about the signs of integers."""

from __future__ import annotations

from collections.abc import Iterator

from revertase_passes.ir.integers import INVERSE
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


def floored(instruction: Instruction) -> Value | None:
    """`n`, if this is `max(n, 0)` or `max(n, 1)`."""
    operands = instruction.operands
    if (instruction.callee_name or "").startswith("llvm.smax."):
        return operands[0] if int_of(operands[1]) in (0, 1) else None
    test = operands[0] if instruction.opcode == "select" else None
    if isinstance(test, Instruction) and test.predicate == "sgt":
        is_small = {int_of(test.operands[1]), int_of(operands[2])} <= {0, 1}
        return operands[1] if is_small and test.operands[0] is operands[1] else None
    return None
