"""Stretched accesses: those that either stay at one address throughout a loop, or have unit stride.

Which operands a broadcast stretches is known only at run time, and a version of the loop for each
choice would be too many. So one loop has both forms of each access: a value or a sum in a register,
and a conditional access that LLVM vectorises with a mask.

Until `branch_on_stretches`, the condition is a `select` of two addresses. The loop then keeps its
one block, as the passes between need.
"""

from revertase_passes.ir.builder import Builder
from revertase_passes.ir.intrinsics import is_accumulation
from revertase_passes.ir.values import Function, Instruction, Module, Value, zero
from revertase_passes.utils.alias_tags import restate_as_scopes
from revertase_passes.utils.cfg_edits import split_block

_MARK = "revertase.stretched"


def stretch(module: Module, access: Instruction, stays: Value, first: Value, moving: Value) -> None:
    """For a load or an accumulation that commutes with the loop's other accesses.

    Its address is `first` if `stays`, and otherwise `moving`. `first` is valid either way, and is
    computed just before the loop.
    """
    builder = Builder.before(access)
    choice = builder.emit(Instruction("select", first.type, (stays, first, moving)))
    access.operands = [choice, *access.operands[1:]]
    if is_accumulation(access):
        amount = access.operands[1]
        nothing = zero(amount.type)
        builder.emit(access.copy({choice: first, amount: builder.select(stays, amount, nothing)}))
        access.operands[1] = builder.select(stays, nothing, amount)
    # What `carries` makes of an accumulation has its metadata, and must not be taken for it.
    (access if access.opcode == "load" else choice).metadata[_MARK] = module.add_metadata("!{}")


def stretch_of(each: Instruction) -> list[Value]:
    """`stays`, `first` and `moving`, if it is stretched. An accumulation adds zero if it stays."""
    pointer = each.operands[0] if each.opcode == "load" or is_accumulation(each) else None
    if not isinstance(pointer, Instruction):
        return []
    marked = each if each.opcode == "load" else pointer
    return pointer.operands if _MARK in marked.metadata else []


def branch_on_stretches(module: Module, function: Function) -> None:
    accesses = list(filter(stretch_of, function.instructions()))
    for block in dict.fromkeys(each.block for each in accesses):
        restate_as_scopes(module, block.instructions)
    joined: dict[Value, Value] = {}
    for access in accesses:
        (stays, first, moving), pointer, head = stretch_of(access), access.operands[0], access.block
        access.metadata.pop(_MARK, None)
        tail = split_block(function, head, head.instructions.index(access) + 1)
        head.remove({access, head.terminator})
        inside = Builder(function.add_block("moving"))
        moved = inside.emit(access.copy({pointer: moving}))
        inside.jump(tail)
        Builder(head).branch(stays, tail, inside.block)
        if access.opcode == "load":
            assert isinstance(first, Instruction)
            held = Builder.after(first).emit(access.copy({pointer: first}))
            arms = (held, head), (moved, inside.block)
            joined[access] = Builder(tail).phi(access.type, access.name, *arms)
    function.replace_uses(joined)
