"""Contiguous strides: a slice of an argument steps by a constant, so that its loops have vectors.

Numba takes a slice's strides from the array's own. That of the contiguous axis is the size of an
item, unless the axis has at most one, and then no address that is used depends on it.
"""

from collections.abc import Sequence

from revertase_passes.ir.graph import postorder
from revertase_passes.ir.patterns import users_among
from revertase_passes.ir.values import Function, Instruction, i64
from revertase_passes.request import Parameter

_ARITHMETIC = ("add", "sub", "mul", "shl", "phi", "select")


def fix_contiguous_strides(entry: Function, parameters: Sequence[Parameter]) -> None:
    """Only where they lead to nothing but addresses."""
    users = users_among(entry.instructions())

    def onward(each: Instruction) -> list[Instruction]:
        return users[each] if each.opcode in _ARITHMETIC else []

    for parameter in parameters:
        if parameter.contiguous_stride is None:
            continue
        stride, size = entry.arguments[parameter.contiguous_stride], i64(parameter.item_size)
        for user in users[stride]:
            if all(i.opcode in (*_ARITHMETIC, "getelementptr") for i in postorder([user], onward)):
                user.operands = [size if each is stride else each for each in user.operands]
