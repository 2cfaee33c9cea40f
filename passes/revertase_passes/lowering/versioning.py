"""Test before a loop that its ranges of memory are apart, and run a plain copy of it otherwise."""

from __future__ import annotations

from collections.abc import Iterable

from revertase_passes.ir.builder import Builder
from revertase_passes.ir.graph import postorder
from revertase_passes.ir.types import I1, I64
from revertase_passes.ir.values import Block, Function, Instruction, Value, constant, i64
from revertase_passes.lowering.inner_loops import Access, InnerLoop
from revertase_passes.transforms.cfg_edits import retarget, split_edge


def require_apart(
    function: Function,
    inner: InnerLoop,
    pairs: Iterable[tuple[Access, Access]],
    preheader: Block,
    exit: Block,
) -> tuple[Block, Block]:
    """Both accesses of each pair must have a stride. Returns the loop's new preheader and exit."""
    body, builder = inner.body, Builder.before_terminator(preheader)
    pairs = list(pairs)
    ranges = {
        each: _range(builder, inner, each) for each in dict.fromkeys(a for p in pairs for a in p)
    }
    apart: Value = constant(I1, 1)
    for (low, high), (other_low, other_high) in ((ranges[a], ranges[b]) for a, b in pairs):
        sides = builder.icmp("ule", high, other_low), builder.icmp("ule", other_high, low)
        apart = builder.binary("and", apart, builder.binary("or", *sides))

    plain = function.add_block(f"{body.name}.plain")
    copies: dict[Value, Value] = {each: plain.append(each.copy()) for each in body.instructions}
    for copy in plain.instructions:
        copy.operands = [copies.get(operand, operand) for operand in copy.operands]
        retarget(copy, body, plain)
    own_preheader, own_exit = (
        split_edge(function, preheader, body),
        split_edge(function, body, exit),
    )
    preheader.instructions.pop()
    Builder(preheader).branch(apart, own_preheader, plain)
    for each in body.instructions:
        users = [u for u in inner.aliases.program.users.get(each, ()) if u.block is not body]
        if users:
            merged = Builder(exit).phi(each.type, each.name)
            merged.add_incoming(each, own_exit)
            merged.add_incoming(copies[each], plain)
            for user in users:
                user.operands = [
                    merged if operand is each else operand for operand in user.operands
                ]
    return own_preheader, own_exit


def _range(builder: Builder, inner: InnerLoop, access: Access) -> tuple[Value, Value]:
    """The lowest address that `access` touches, and the one past its highest."""
    induction = inner.induction
    assert induction is not None
    last = builder.sub(induction.limit, i64(induction.lead))
    first, final = (_address_at(builder, inner, access, each) for each in (induction.first, last))
    ascends = builder.icmp("ule", first, final)
    low, high = builder.select(ascends, first, final), builder.select(ascends, final, first)
    return low, builder.add(high, i64(access.size))


def _address_at(builder: Builder, inner: InnerLoop, access: Access, counter: Value) -> Value:
    assert inner.induction is not None
    values: dict[Value, Value] = {inner.induction.phi: counter}

    def inputs(value: Value) -> list[Value]:
        is_inside = isinstance(value, Instruction) and value.block is inner.body
        return (
            value.operands
            if isinstance(value, Instruction) and is_inside and value not in values
            else []
        )

    for value in postorder([access.pointer], inputs):
        if isinstance(value, Instruction) and inputs(value):
            copy = value.copy()
            copy.operands = [values.get(operand, operand) for operand in value.operands]
            values[value] = builder.emit(copy)
    return builder.cast("ptrtoint", values.get(access.pointer, access.pointer), I64)
