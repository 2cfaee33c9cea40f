"""Makes the assignment of a record one copy of memory.

Numba loads and stores it as an array of bytes, which LLVM splits into one move per byte. No
derivative can follow a float through that.
"""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba.core import cgutils


def copy_records_whole(module: Any) -> None:
    for function in list(module.functions):
        for block in function.blocks:
            for store, source in _record_moves(block):
                builder = ir.IRBuilder(block)
                builder.position_before(store)
                builder.debug_metadata = store.metadata.get("dbg")
                size = cgutils.intp_t(source.type.pointee.count)
                cgutils.raw_memmove(builder, store.operands[1], source, size, 1)
                block.instructions.remove(store)


def _record_moves(block: Any) -> list[tuple[Any, Any]]:
    """Each store of bytes that were loaded since anything was last written, with their source."""
    moves = []
    sources: dict[int, Any] = {}
    for instruction in block.instructions:
        if isinstance(instruction, ir.LoadInstr):
            kind = instruction.type
            if isinstance(kind, ir.ArrayType) and kind.element == cgutils.int8_t:
                sources[id(instruction)] = instruction.operands[0]
        elif isinstance(instruction, ir.StoreInstr | ir.CallInstr):
            if isinstance(instruction, ir.StoreInstr) and id(instruction.operands[0]) in sources:
                moves.append((instruction, sources[id(instruction.operands[0])]))
            sources.clear()
    return moves
