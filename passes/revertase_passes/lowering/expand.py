"""Spell our intrinsics out as plain IR. Afterwards only the tape's runtime is left to link."""

from __future__ import annotations

import math

from revertase_passes.ir import intrinsics
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.types import I64, PTR
from revertase_passes.ir.values import (
    Function,
    Instruction,
    Module,
    Value,
    constant,
    i64,
    number_of,
    zero,
)
from revertase_passes.rules.expressions import PRODUCT_FLAGS, SUM_FLAGS, Emitter
from revertase_passes.transforms.alias_tags import TAG

_TAPE_ALIGNMENT = 16


def expand_intrinsics(module: Module) -> None:
    for function in module.definitions():
        replacements: dict[Value, Value] = {}
        for block in function.blocks:
            originals, block.instructions = block.instructions, []
            for each in originals:
                result = _expand(module, Builder(block), each)
                if result is None:
                    block.append(each)
                else:
                    replacements[each] = result
        function.replace_uses(replacements)
    if intrinsics.TAPE_ALLOC in module.functions:
        _define_bump_allocator(module, module.functions[intrinsics.TAPE_ALLOC])


def _expand(module: Module, builder: Builder, call: Instruction) -> Value | None:
    name, operands = call.callee_name or "", call.operands
    if not name.startswith(intrinsics.PREFIX):
        return None
    if name == intrinsics.TAPE_TABLE:
        return builder.offset(operands[0], operands[1], call.name)
    if intrinsics.is_accumulation(call):
        tag = {TAG: call.metadata[TAG]} if TAG in call.metadata else {}
        before = builder.load(operands[1].type, operands[0], align=1)
        total = builder.binary("fadd", before, operands[1], flags=SUM_FLAGS)
        store = builder.store(total, operands[0], align=1)
        before.metadata, store.metadata = dict(tag), dict(tag)
        return store
    guard = name.split(".")[1]
    return _guarded(module, builder, guard, *operands) if guard in intrinsics.GUARDED else None


def _is_ordinary(value: Value) -> bool:
    number = number_of(value)
    return bool(number and math.isfinite(number))


def _guarded(module: Module, builder: Builder, guard: str, left: Value, right: Value) -> Value:
    nothing = zero(left.type)
    result = builder.binary(
        "fdiv" if guard == "quotient" else "fmul", left, right, "", PRODUCT_FLAGS
    )
    if _is_ordinary(left) or _is_ordinary(right):
        return result
    vanishes = builder.fcmp("oeq", left, nothing)
    if guard == "product":
        vanishes = builder.binary("or", vanishes, builder.fcmp("oeq", right, nothing))
    elif guard == "quotient":
        size = builder.call(Emitter(module, builder).math_function("fabs", right.type, 1), [right])
        is_infinite = builder.fcmp("oeq", size, constant(right.type, math.inf))
        vanishes = builder.binary("or", vanishes, is_infinite)
    return builder.select(vanishes, nothing, result)


def _define_bump_allocator(module: Module, function: Function) -> None:
    """A tape starts with its cursor and its limit. Only a full chunk needs the runtime."""
    function.linkage, function.attributes = "internal", "alwaysinline nounwind"
    tape, size = function.arguments
    entry, fits, full = (Builder(function.add_block(name)) for name in ("entry", "fits", "full"))
    padded = entry.add(size, i64(_TAPE_ALIGNMENT - 1))
    rounded = entry.binary("and", padded, i64(-_TAPE_ALIGNMENT))
    cursor, limit = entry.load(PTR, tape), entry.load(PTR, entry.offset(tape, i64(PTR.size)))
    room = entry.sub(entry.cast("ptrtoint", limit, I64), entry.cast("ptrtoint", cursor, I64))
    branch = entry.branch(entry.icmp("ult", rounded, room), fits.block, full.block)
    branch.metadata["prof"] = module.add_metadata('!{!"branch_weights", i32 2000, i32 1}')
    fits.store(fits.offset(cursor, rounded), tape)
    fits.ret(cursor)
    full.ret(full.call(intrinsics.tape_function(module, intrinsics.TAPE_GROW), (tape, rounded)))
