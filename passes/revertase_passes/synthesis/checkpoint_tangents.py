"""Forward mode over a checkpointed derivative: tangents go back in time with their primals.

Each call of the checkpoint runtime that names a block is repeated for that block's shadows.
"""

from collections.abc import Sequence

from revertase_passes.analysis.program import Program
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.values import Instruction, Value, i64, int_of
from revertase_passes.marks import checkpoints as marks
from revertase_passes.synthesis.frames import Frame

# The position of the operand that names the block.
NAMING = {marks.TRACK: 3, marks.TRACK_HANDLE: 3, marks.COUNT: 1}
_TAG_OF_TAKE, _LANE = 3, 7
_SIZE, _KEY = 4, 5


def track_tangents(
    frame: Frame, builder: Builder, call: Instruction, shadows: Sequence[Value], factor: int
) -> None:
    """Each of `shadows` is `factor` times the size of the block."""
    name = call.callee_name or ""
    for shadow in shadows:
        copy = call.copy()
        copy.operands[NAMING[name]] = shadow
        if name == marks.TRACK:
            copy.operands[_KEY] = marks.key(marks.FOLLOWER)
        if name != marks.COUNT:
            copy.operands[_SIZE] = builder.mul(call.operands[_SIZE], i64(factor))
            frame.allocation(copy)
        builder.emit(copy)


def spacing_of(program: Program) -> int:
    """More than any number that an earlier order has put above a tag or a lane."""
    taken = (each for each in program.instructions if marks.pool_key(each))
    numbers = (int_of(v) or 0 for each in taken for v in marks.pool_key(each) or ())
    return 1 + (max(numbers, default=0) >> marks.TAG_BITS)


def take_tangents(
    frame: Frame, builder: Builder, call: Instruction, width: int, spacing: int
) -> list[Value]:
    """The tangent of a pool's block is another block, and that of its shadow another shadow."""
    position = _LANE if call.callee_name == marks.TAKE_SHADOW else _TAG_OF_TAKE
    number, lanes = int_of(call.operands[position]), list[Value]()
    assert number is not None
    for lane in range(width):
        copy = frame.allocation(builder.emit(call.copy()))
        copy.operands[position] = i64(number + (spacing * (lane + 1) << marks.TAG_BITS))
        lanes.append(copy)
    return lanes
