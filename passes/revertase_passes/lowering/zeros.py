"""What is zero because a derivative that it is made from is."""

from collections.abc import Iterable

from revertase_passes.ir import intrinsics
from revertase_passes.ir.graph import reverse_postorder
from revertase_passes.ir.values import Function, Instruction, Value, number_of, zero
from revertase_passes.rules.expressions import is_ordinary
from revertase_passes.utils.rewriter import rewrite


def zeros_from(instructions: Iterable[Instruction], sources: Iterable[Value]) -> set[Value]:
    """`sources`, and those of `instructions`, in order, that are zero if they are."""
    zeros = set(sources)
    for each in instructions:
        if _vanishes(each, [operand for operand in each.operands if operand not in zeros]):
            zeros.add(each)
    return zeros


def fold_zeros(function: Function) -> None:
    """Fold the guards that inlining has given a constant zero, and all that vanishes with them."""
    zeros: dict[Value, Value] = {}
    for each in (each for block in reverse_postorder(function) for each in block.instructions):
        if each.type.is_float:
            rest = [v for v in each.operands if v not in zeros and number_of(v) != 0]
            guard = intrinsics.guard_of(each)
            if guard == "scale" and each.operands[0] in rest:
                continue  # the derivative may be infinite
            if (guard or "nsz" in each.flags) and _vanishes(each, rest):
                zeros[each] = zero(each.type)
    if zeros:
        rewrite(function, lambda _, each: zeros.get(each))


def _vanishes(each: Instruction, rest: list[Value]) -> bool:
    """`rest` are its operands that are not known to be zero."""
    if len(rest) == len(each.operands):
        return False
    if (guard := intrinsics.guard_of(each)) is not None:
        return guard != "quotient" or each.operands[0] not in rest  # zero beats infinity
    if each.opcode == "fmul":
        return all(map(is_ordinary, rest))
    return each.opcode in ("fadd", "fsub", "fneg", "fpext", "fptrunc") and not rest
