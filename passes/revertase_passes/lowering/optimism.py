"""Run a loop without its guards against zero times infinity, where they would change nothing.

A guarded product differs from a plain one only where that is NaN, and a NaN persists through
arithmetic. So if nothing that the plain loop leaves behind is NaN, it was right; otherwise it runs
again with guards. That needs a loop that can be run twice. In any other, a product needs no guard
if a factor that the loop does not change is found beforehand to be finite and not zero.
"""

from __future__ import annotations

from functools import partial, reduce

from revertase_passes.analysis.aliases import Aliases
from revertase_passes.ir import intrinsics
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.graph import Dominators, postorder
from revertase_passes.ir.types import I1, I32
from revertase_passes.ir.values import FLOAT_ARITHMETIC, Instruction, Value, constant
from revertase_passes.lowering.inner_loops import InnerLoop, inner_loops
from revertase_passes.lowering.loop_copies import LoopCopy, fall_back_unless, is_fallback
from revertase_passes.rules.expressions import PRODUCT_FLAGS

_FEWEST_GUARDS = 4  # fewer do not pay for a second copy of the loop
_MOST_FACTORS = 8
_ORDINARY, _ZERO = 0b0110011000, 0b0001100000  # classes of float, for `llvm.is.fpclass`
_KEEPING_NAN = FLOAT_ARITHMETIC | {"fpext", "fptrunc", "phi", "select", "store"}


def drop_guards_optimistically(aliases: Aliases) -> None:
    for function in aliases.program.functions:
        for inner in inner_loops(function, aliases, Dominators(function)):
            guards = [each for each in inner.body.instructions if intrinsics.guard_of(each)]
            if not guards or inner.loop.latch is not inner.body or is_fallback(inner.body):
                continue
            affected = postorder(guards, inner.users_inside)
            is_worthwhile = len(guards) >= _FEWEST_GUARDS
            if is_worthwhile and _can_run_twice(inner) and all(map(_keeps_nan, affected)):
                _add_plain_copy(inner, guards, affected)
            else:
                _test_factors_first(inner, guards)


def _make_plain(guard: Instruction) -> None:
    guard.opcode = "fdiv" if intrinsics.guard_of(guard) == "quotient" else "fmul"
    guard.callee, guard.call, guard.flags = None, None, PRODUCT_FLAGS


def _test_factors_first(inner: InnerLoop, guards: list[Instruction]) -> None:
    classes: dict[Value, int] = {}
    droppable = []
    for guard in guards:
        kind, (left, right) = intrinsics.guard_of(guard), guard.operands
        if not inner.loop.defines(right):
            factor, allowed = right, _ORDINARY | _ZERO * (kind == "scale")
        elif not inner.loop.defines(left):
            factor, allowed = left, _ORDINARY
        else:
            continue
        classes[factor] = classes.get(factor, allowed) & allowed
        droppable.append(guard)
    if not droppable or len(classes) > _MOST_FACTORS:
        return
    module, builder = inner.aliases.program.module, Builder.before_terminator(inner.preheader)
    tests = [
        builder.call(
            module.declare(f"llvm.is.fpclass.{intrinsics.mangle(each.type)}", I1, (each.type, I32)),
            (each, constant(I32, allowed)),
        )
        for each, allowed in classes.items()
    ]
    fall_back_unless(inner, reduce(partial(builder.binary, "and"), tests), "guarded")
    for guard in droppable:
        _make_plain(guard)


def _can_run_twice(inner: InnerLoop) -> bool:
    loads = [each for each in inner.accesses if each.instruction.opcode == "load"]
    return not (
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
        _make_plain(plain.values[guard])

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
