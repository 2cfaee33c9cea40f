"""Products without their guards, and the NaN by which one that needed its guard is found."""

from revertase_passes.ir import intrinsics
from revertase_passes.ir.values import FLOAT_ARITHMETIC, Instruction
from revertase_passes.rules.expressions import PRODUCT_FLAGS

_KEEPING_NAN = FLOAT_ARITHMETIC | {"fpext", "fptrunc", "phi", "select", "store"}


def make_plain(guard: Instruction) -> None:
    guard.opcode = "fdiv" if intrinsics.guard_of(guard) == "quotient" else "fmul"
    guard.callee, guard.call, guard.flags = None, None, PRODUCT_FLAGS


def keeps_nan(instruction: Instruction) -> bool:
    is_arithmetic = instruction.opcode in _KEEPING_NAN or intrinsics.guard_of(instruction)
    return bool(is_arithmetic) and {"fast", "nnan", "ninf"}.isdisjoint(instruction.flags)
