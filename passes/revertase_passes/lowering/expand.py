"""Spell our intrinsics out as plain IR. Afterwards only the tape's runtime is left to link."""

import math

from revertase_passes.ir import intrinsics
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.values import Instruction, Module, Value, constant, zero
from revertase_passes.lowering.allocators import define_allocators
from revertase_passes.lowering.tanh_slope import define_tanh_slopes
from revertase_passes.rules.expressions import PRODUCT_FLAGS, SUM_FLAGS, Emitter, is_ordinary
from revertase_passes.utils.rewriter import rewrite


def expand_intrinsics(module: Module) -> None:
    for function in module.definitions():
        rewrite(function, lambda builder, each: _expand(module, Builder(builder.block), each))
    define_allocators(module)
    define_tanh_slopes(module)


def _expand(module: Module, builder: Builder, call: Instruction) -> Value | None:
    name, operands = call.callee_name or "", call.operands
    if not name.startswith(intrinsics.PREFIX):
        return None
    if name == intrinsics.TAPE_TABLE:
        return builder.offset(operands[0], operands[1], call.name)
    if intrinsics.is_accumulation(call):
        before = builder.load(operands[1].type, operands[0], align=1)
        total = builder.binary("fadd", before, operands[1], flags=SUM_FLAGS)
        store = builder.store(total, operands[0], align=1)
        before.metadata, store.metadata = dict(call.metadata), dict(call.metadata)
        return store
    guard = name.split(".")[1]
    if guard in intrinsics.MARKERS:
        return operands[0]
    return expand_guard(module, builder, guard, *operands) if guard in intrinsics.GUARDED else None


def expand_guard(module: Module, builder: Builder, guard: str, left: Value, right: Value) -> Value:
    nothing = zero(left.type)
    result = builder.binary(
        "fdiv" if guard == "quotient" else "fmul", left, right, "", PRODUCT_FLAGS
    )
    if is_ordinary(left) or is_ordinary(right):
        return result
    vanishes = builder.fcmp("oeq", left, nothing)
    if guard == "product":
        vanishes = builder.binary("or", vanishes, builder.fcmp("oeq", right, nothing))
    elif guard == "quotient":
        size = builder.call(Emitter(module, builder).math_function("fabs", right.type, 1), [right])
        is_infinite = builder.fcmp("oeq", size, constant(right.type, math.inf))
        vanishes = builder.binary("or", vanishes, is_infinite)
    return builder.emit(
        Instruction("select", left.type, (vanishes, nothing, result), flags=("nsz",))
    )
