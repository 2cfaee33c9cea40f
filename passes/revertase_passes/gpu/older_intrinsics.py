"""Spell what LLVM has gained since version 7, and our own intrinsics, with what NVVM knows."""

import re

from revertase_passes.ir import intrinsics
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.types import I1, struct
from revertase_passes.ir.values import (
    Argument,
    Function,
    Instruction,
    Module,
    Value,
    constant,
    zero,
)
from revertase_passes.lowering.expand import expand_intrinsics

_OURS = re.compile(r"revertase\.(\w+)\.(\w+)\.?(.*)", re.DOTALL)  # a kind, a type, and words
_KEPT = (*intrinsics.GUARDED, *intrinsics.MARKERS, intrinsics.SQUARED_SECH)
_EXTREMES = {"smax": "sgt", "smin": "slt", "umax": "ugt", "umin": "ult"}


def name_own_intrinsics(module: Module) -> None:
    """Call a function for each guard and marker, by whose name a later derivative knows it."""
    wrappers: dict[Function, Function] = {}
    for intrinsic in module.functions.values():
        if (match := _OURS.fullmatch(intrinsic.name)) and match[1] in _KEPT:
            name = f"revertase_{match[1]}_{match[2]}_{match[3].encode().hex()}"
            arguments = [Argument(each.type) for each in intrinsic.arguments]
            wrappers[intrinsic] = Function(name, intrinsic.result, arguments, linkage="internal")
    for function in module.definitions():
        function.replace_uses(dict[Value, Value](wrappers.items()))
    for intrinsic, wrapper in wrappers.items():
        builder = Builder(module.add(wrapper).add_block())
        builder.ret(builder.call(intrinsic, wrapper.arguments))
    expand_intrinsics(module)


def with_older_intrinsics(module: Module, builder: Builder, each: Instruction) -> Value | None:
    operands, type = each.operands, each.type
    if each.opcode == "freeze":
        return operands[0]
    if each.opcode == "fneg":
        return builder.binary("fsub", constant(type, -0.0), operands[0])
    if not each.calls("llvm.") or not type.is_int:
        return None
    name = (each.callee_name or "").split(".")[1]
    left, right = operands[0], operands[min(1, len(operands) - 1)]
    if name in _EXTREMES:
        return builder.select(builder.icmp(_EXTREMES[name], left, right), left, right)
    if name == "abs":
        is_negative = builder.icmp("slt", left, zero(type))
        return builder.select(is_negative, builder.sub(zero(type), left), left)
    if name in ("scmp", "ucmp"):
        above, below = (builder.icmp(name[0] + way, left, right) for way in ("gt", "lt"))
        return builder.sub(builder.cast("zext", above, type), builder.cast("zext", below, type))
    if name in ("fshl", "fshr"):
        return _funnel_shift(builder, name == "fshl", *operands)
    if ".sat." in (each.callee_name or ""):
        return _saturated(module, builder, name, left, right)
    return None


def _funnel_shift(builder: Builder, is_left: bool, high: Value, low: Value, by: Value) -> Value:
    type = high.type
    by = builder.binary("urem", by, constant(type, type.bits))
    rest = builder.sub(constant(type, type.bits), by)
    up, down = (by, rest) if is_left else (rest, by)
    joined = builder.binary(
        "or", builder.binary("shl", high, up), builder.binary("lshr", low, down)
    )
    return builder.select(builder.icmp("eq", by, zero(type)), high if is_left else low, joined)


def _saturated(module: Module, builder: Builder, name: str, left: Value, right: Value) -> Value:
    """`name` is one such as `uadd`. A fixed-point product has no fractional bits here."""
    type = left.type
    checked = module.declare(f"llvm.{name}.with.overflow.{type}", struct((type, I1)), (type, type))
    pair = builder.call(checked, (left, right))
    result = builder.extract(pair, 0)
    bound: Value = constant(type, 0 if name == "usub" else -1)
    if name[0] == "s":  # a sum that has wrapped around has the wrong sign
        least, has_wrapped_up = 1 << (type.bits - 1), builder.icmp("slt", result, zero(type))
        bound = builder.select(has_wrapped_up, constant(type, least - 1), constant(type, least))
    return builder.select(builder.extract(pair, 1), bound, result)
