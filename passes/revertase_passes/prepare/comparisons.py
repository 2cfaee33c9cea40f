"""Hide float comparisons from LLVM, whose rewrites keep values but not slopes.

Given `if x == 1.0: return x * y`, LLVM returns `y`; it also turns selects into `minnum`, which
breaks ties its own way. A rewrite that holds on an open set keeps the slope there too, under
`fastmath` as well, so comparisons, which single out points, are all that needs hiding.
"""

import math

from revertase_passes.ir.intrinsics import PURE
from revertase_passes.ir.types import I1
from revertase_passes.ir.values import (
    Constant,
    Function,
    Instruction,
    Module,
    Value,
    constant,
    int_of,
    number_of,
)
from revertase_passes.utils.cfg_edits import fold_decided_branches, remove_unreachable_blocks
from revertase_passes.utils.trivial_phis import remove_trivial_phis

_PREFIX = "revertase.fcmp."  # then the type, the predicate and the flags, with dots between
_INTRINSIC = "llvm."  # so named, a call costs what an instruction does, and its loop may unroll
_PURE = f"nofree nosync {PURE}"


def hide_comparisons(module: Module, *, as_intrinsics: bool = False) -> None:
    """Turn each `fcmp` into an opaque call, unless it compares only constants and integers."""
    for each in module.instructions():
        if each.opcode == "fcmp" and not all(map(_has_no_slope, each.operands)):
            type = each.operands[0].type
            words = ["".join(filter(str.isalnum, type.text)), each.predicate, *each.flags]
            name = _INTRINSIC * as_intrinsics + _PREFIX + ".".join(words)
            each.callee = module.declare(name, each.type, [type, type], _PURE)
            each.opcode, each.predicate, each.flags = "call", "", ()


def _has_no_slope(value: Value) -> bool:
    is_integer = isinstance(value, Instruction) and value.opcode in ("sitofp", "uitofp")
    return is_integer or isinstance(value, Constant)


def restore_comparisons(module: Module) -> None:
    """Undo `hide_comparisons`."""
    for each in module.instructions():
        if (name := (each.callee_name or "").removeprefix(_INTRINSIC)).startswith(_PREFIX):
            _, each.predicate, *flags = name.removeprefix(_PREFIX).split(".")
            each.opcode, each.flags, each.callee, each.call = "fcmp", tuple(flags), None, None
    for name in [
        name for name in module.functions if name.startswith((_PREFIX, _INTRINSIC + _PREFIX))
    ]:
        del module.functions[name]


def fold_comparisons(fn: Function) -> bool:
    """Fold each `fcmp` of constants, and the selects and branches that it decides.

    Returns whether there was one.
    """
    changed = False
    while True:
        known: dict[Value, Value] = {}
        for each in fn.instructions():
            if each.opcode == "fcmp" or changed or known:
                value = _folded(each, [known.get(operand, operand) for operand in each.operands])
                if value is not None and value is not each:
                    known[each] = value
        if not known:
            return changed
        changed = True
        fn.replace(known)
        fold_decided_branches(fn)
        remove_unreachable_blocks(fn)
        remove_trivial_phis(fn)


def _folded(instruction: Instruction, operands: list[Value]) -> Value | None:
    opcode = instruction.opcode
    if opcode == "fcmp":
        left, right = map(number_of, operands)
        if left is not None and right is not None:
            return constant(I1, holds(instruction.predicate, left, right))
    elif opcode == "select" and (decided := int_of(operands[0])) is not None:
        return operands[1 if decided else 2]
    elif opcode in ("and", "or", "xor") and instruction.type is I1:
        for flag, other in (operands, operands[::-1]):
            if int_of(flag) == (opcode == "and"):
                return other
            if int_of(flag) is not None and opcode != "xor":
                return flag
        if int_of(operands[0]) == int_of(operands[1]) == 1:
            return constant(I1, 0)
    return None


def holds(predicate: str, left: float, right: float) -> bool:
    if predicate in ("true", "false"):
        return predicate == "true"
    if math.isnan(left) or math.isnan(right):
        return predicate[0] == "u"
    if predicate in ("ord", "uno"):
        return predicate == "ord"
    outcome = ("lt", "le", "ne") if left < right else ("gt", "ge", "ne")
    return predicate[1:] in (("eq", "le", "ge") if left == right else outcome)
