"""Run a reverse loop upwards when its iterations commute, so that vectors need no reversing."""

from __future__ import annotations

from collections import defaultdict

from revertase_passes.ir.builder import Builder
from revertase_passes.ir.values import Block, Instruction, Value, i64
from revertase_passes.lowering.inner_loops import InnerLoop


def carries_only_sums(inner: InnerLoop) -> bool:
    """Whether all that passes between iterations, or leaves the loop, is sums in any order."""
    assert inner.induction is not None
    body, users = inner.body, defaultdict[Value, list[Instruction]](list)
    for each in body.instructions:
        for operand in each.operands:
            users[operand].append(each)
    totals = set()
    for phi in body.phis:
        if phi is inner.induction.phi:
            continue
        link = phi
        while len(users[link]) == 1 and _adds_to(users[link][0], link):
            link = users[link][0]
        if link is phi or users[link] != [phi]:
            return False
        totals.add(link)
    outside = inner.aliases.program.users
    return all(
        each in totals or all(user.block is body for user in outside.get(each, ()))
        for each in body.instructions
    )


def _adds_to(instruction: Instruction, total: Value) -> bool:
    is_sum = instruction.opcode == "fadd" or (
        instruction.opcode == "fsub" and instruction.operands[0] is total
    )
    return is_sum and "reassoc" in instruction.flags


def walks_down_memory(inner: InnerLoop) -> bool:
    assert inner.induction is not None
    strides = [stride for each in inner.accesses if (stride := inner.stride(each)) is not None]
    return (
        inner.induction.step
        < 0
        < sum(
            1 if each.constant is None else (each.constant > 0) - (each.constant < 0)
            for each in strides
        )
    )


def run_upwards(inner: InnerLoop, preheader: Block) -> None:
    """Make a loop that counts down visit the same values counting up."""
    induction, body = inner.induction, inner.body
    assert induction is not None
    phi, (following, test) = induction.phi, induction.control
    before = Builder.before_terminator(preheader)
    lowest = before.sub(induction.limit, i64(induction.lead))
    flags = tuple(flag for flag in following.flags if flag == "nsw")
    end = Builder.before_terminator(body)
    upward = end.add(phi, i64(1), f"{phi.name}.up", flags)
    done = end.icmp(test.predicate, phi, induction.first)
    phi.operands = [upward if source is body else lowest for source in phi.targets]
    body.terminator.operands = [done]
