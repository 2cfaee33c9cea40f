"""Run a loop without its guards against zero times infinity, and again with them if need be.

A guarded product differs from a plain one only where that is NaN, and a NaN persists through
arithmetic. So if nothing that the plain loop leaves behind is NaN, it was right. This needs a loop
that can be run twice, and pays in recurrences, where guards cannot be vectorised.
"""

from __future__ import annotations

from revertase_passes.analysis.aliases import Aliases
from revertase_passes.ir import intrinsics
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.graph import Dominators, postorder
from revertase_passes.ir.types import I1
from revertase_passes.ir.values import FLOAT_ARITHMETIC, Instruction, Value, constant
from revertase_passes.lowering.inner_loops import InnerLoop, inner_loops
from revertase_passes.lowering.loop_copies import LoopCopy
from revertase_passes.rules.expressions import PRODUCT_FLAGS

_FEWEST_GUARDS = 4  # fewer do not pay for a second copy of the loop
_KEEPING_NAN = FLOAT_ARITHMETIC | {"fpext", "fptrunc", "phi", "select", "store"}


def drop_guards_optimistically(aliases: Aliases) -> None:
    for function in aliases.program.functions:
        for inner in inner_loops(function, aliases, Dominators(function)):
            guards = [each for each in inner.body.instructions if intrinsics.guard_of(each)]
            if len(guards) < _FEWEST_GUARDS or not _can_run_twice(inner):
                continue
            affected = postorder(guards, inner.users_inside)
            if all(map(_keeps_nan, affected)):
                _add_plain_copy(inner, guards, affected)


def _can_run_twice(inner: InnerLoop) -> bool:
    loads = [each for each in inner.accesses if each.instruction.opcode == "load"]
    return inner.loop.latch is inner.body and not (
        any(each.is_accumulation for each in inner.accesses) or any(map(inner.rivals, loads))
    )


def _keeps_nan(instruction: Instruction) -> bool:
    is_arithmetic = instruction.opcode in _KEEPING_NAN or intrinsics.guard_of(instruction)
    return bool(is_arithmetic) and {"fast", "nnan", "ninf"}.isdisjoint(instruction.flags)


def _add_plain_copy(
    inner: InnerLoop, guards: list[Instruction], affected: list[Instruction]
) -> None:
    results = [each for each in affected if inner.users_outside(each)]
    plain = LoopCopy(inner, "unguarded")
    for guard in guards:
        copy = plain.values[guard]
        copy.opcode = "fdiv" if intrinsics.guard_of(guard) == "quotient" else "fmul"
        copy.callee, copy.call, copy.flags = None, None, PRODUCT_FLAGS

    inside, after = Builder.before_terminator(plain.body), Builder(plain.finish)
    so_far = inside.phi(I1, "stored.nan")
    has_nan: Value = so_far
    for stored in (plain.values[each].operands[0] for each in affected if each.opcode == "store"):
        has_nan = inside.binary("or", has_nan, inside.fcmp("uno", stored, stored))
    so_far.add_incoming(constant(I1, 0), plain.start)
    so_far.add_incoming(has_nan, plain.body)
    for result in map(plain.of, results):
        has_nan = after.binary("or", has_nan, after.fcmp("uno", result, result))
    Builder(plain.start).jump(plain.body)
    after.branch(has_nan, inner.preheader, plain.join)
