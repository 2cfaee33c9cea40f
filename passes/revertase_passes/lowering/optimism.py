"""Run a loop without its guards against zero times infinity, where they would change nothing.

A product needs no guard if a factor that the loop does not change is found beforehand to be finite
and not zero. Otherwise it differs from a plain one only where that is NaN, and a NaN persists
through arithmetic. So if nothing that the plain loop leaves behind is NaN, it was right. If
anything is, the loop runs again with guards, but without the accumulations that it has made.

The guards that remain are `block_optimism`'s.
"""

from functools import partial, reduce

from revertase_passes.analysis.aliases import Aliases
from revertase_passes.ir import intrinsics
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.graph import Dominators, postorder
from revertase_passes.ir.patterns import made_in
from revertase_passes.ir.types import I1
from revertase_passes.ir.values import Instruction, Value, constant
from revertase_passes.lowering.block_optimism import drop_guards_in_blocks
from revertase_passes.lowering.inner_loops import InnerLoop, inner_loops
from revertase_passes.lowering.loop_copies import LoopCopy, fall_back_unless, is_fallback
from revertase_passes.lowering.unguarded import keeps_nan, make_plain
from revertase_passes.lowering.zeros import fold_zeros
from revertase_passes.utils.cfg_edits import retarget

_FEWEST_GUARDS = 4  # fewer do not pay for testing each value that the loop stores
_MOST_FACTORS = 8


def drop_guards_optimistically(aliases: Aliases) -> None:
    for function in aliases.program.functions:
        for inner in inner_loops(function, aliases, Dominators(function)):
            if inner.loop.latch is inner.body and not is_fallback(inner.body):
                guards = [each for each in inner.body.instructions if intrinsics.guard_of(each)]
                checkable = _checkable_afterwards(inner, guards)
                _test_factors_first(inner, [each for each in guards if each not in checkable])
                if checkable:
                    _test_results_afterwards(inner, checkable)
        fold_zeros(function)
        drop_guards_in_blocks(aliases.program, function)


def _test_factors_first(inner: InnerLoop, guards: list[Instruction]) -> None:
    may_be_zero: dict[Value, bool] = {}
    droppable = []
    for guard in guards:
        left, right = guard.operands
        factor = left if inner.loop.defines(right) else right
        if not inner.loop.defines(factor):
            is_slope = factor is right and intrinsics.guard_of(guard) == "scale"
            may_be_zero[factor] = is_slope and may_be_zero.get(factor, True)
            droppable.append(guard)
    if not 0 < len(may_be_zero) <= _MOST_FACTORS:
        return
    builder = Builder.before_terminator(inner.preheader)
    tests = [  # x - x is zero if x is finite, and otherwise NaN
        builder.fcmp("ord" if is_allowed else "one", each, builder.binary("fsub", each, each))
        for each, is_allowed in may_be_zero.items()
    ]
    fall_back_unless(inner, reduce(partial(builder.binary, "and"), tests), "guarded")
    for guard in droppable:
        make_plain(guard)


def _checkable_afterwards(inner: InnerLoop, guards: list[Instruction]) -> list[Instruction]:
    """Those that reach no accumulation, if the loop would read the same a second time."""
    loads = (each for each in inner.accesses if each.instruction.opcode == "load")
    if not guards or any(map(inner.rivals, loads)):
        return []
    stores = [each for each in inner.accesses if each.instruction.opcode == "store"]
    if stores and (len(guards) < _FEWEST_GUARDS or any(a.is_accumulation for a in inner.accesses)):
        return []
    losing_nan = [each for each in inner.body.instructions if not keeps_nan(each)]
    excluded = set(postorder(losing_nan, lambda each: made_in(inner.body, each.operands)))
    return [each for each in guards if each not in excluded]


def _test_results_afterwards(inner: InnerLoop, guards: list[Instruction]) -> None:
    affected = postorder(guards, inner.users_inside)
    results = [each for each in affected if inner.users_outside(each)]
    again = LoopCopy(inner, "again")
    again.keep_small()
    again.body.instructions = [
        i for i in again.body.instructions if not intrinsics.is_accumulation(i)
    ]
    for guard in guards:
        make_plain(guard)

    inside = Builder.before_terminator(inner.body)
    so_far = inside.phi(I1, "stored.nan", (constant(I1, 0), inner.preheader))
    has_nan: Value = so_far
    for stored in (each.operands[0] for each in affected if each.opcode == "store"):
        has_nan = inside.binary("or", has_nan, inside.fcmp("uno", stored, stored))
    so_far.add_incoming(has_nan, inner.body)
    inner.exit.instructions.pop()
    after = Builder(inner.exit)
    for result in results:
        has_nan = after.binary("or", has_nan, after.fcmp("uno", result, result))
    after.branch(has_nan, again.body, again.join)
    Builder(again.start).jump(inner.preheader)
    Builder(again.finish).jump(again.join)
    for phi in again.body.phis:
        retarget(phi, again.start, inner.exit)
