"""Skip a reverse loop when the adjoints that it would spread are all zero.

After `max(np.sum(w * x), 0.0)`, that is so for the loop behind each sum that is negative.
"""

from functools import partial, reduce

from revertase_passes.analysis.aliases import Aliases
from revertase_passes.ir import intrinsics
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.graph import Dominators, postorder
from revertase_passes.ir.types import VOID
from revertase_passes.ir.values import Instruction, Value, number_of, zero
from revertase_passes.lowering.inner_loops import InnerLoop, inner_loops
from revertase_passes.lowering.zeros import zeros_from
from revertase_passes.utils.cfg_edits import split_edge
from revertase_passes.utils.outlining import copy_blocks, take_as_arguments

_MOST_SOURCES = 8
_MOST_STEPS_BACK = 64


def skip_zero_adjoints(aliases: Aliases) -> bool:
    """Returns whether any function changed."""
    skipped: list[InnerLoop] = []
    for function in aliases.program.functions:
        for inner in inner_loops(function, aliases, Dominators(function)):
            effects = [each for each in inner.accesses if each.instruction.opcode != "load"]
            amounts = [each.instruction.operands[1] for each in effects if each.is_accumulation]
            is_plain = inner.body is inner.loop.latch and inner.induction
            if is_plain and 0 < len(amounts) == len(effects) and _skip_if_zero(inner, amounts):
                skipped.append(inner)
    for inner in skipped:
        if not any(map(inner.users_outside, inner.body.instructions)):
            _move_out_of_line(inner)
    return bool(skipped)


def _move_out_of_line(inner: InnerLoop) -> None:
    """Or LLVM would keep all of its addresses up to date in the loop around it, run or not."""
    module, function = inner.aliases.program.module, inner.function
    moved = module.define(f"{function.name}.reverse.loop", VOID, (), "noinline")
    copy_blocks(moved, [inner.preheader, inner.body], inner.exit, {})
    Builder(moved.blocks[-1]).ret()
    inner.preheader.instructions.clear()
    Builder(inner.preheader).call(moved, take_as_arguments(moved))
    Builder(inner.preheader).jump(inner.exit)
    function.blocks.remove(inner.body)


def _skip_if_zero(inner: InnerLoop, amounts: list[Value]) -> bool:
    used = dict.fromkeys(value for each in inner.body.instructions for value in each.operands)
    sources = [value for value in used if _may_be_discarded(value, inner)]
    if not 0 < len(sources) <= _MOST_SOURCES:
        return False
    vanishing, starts = _at_zero(inner, sources)
    results = [each for each in inner.body.instructions if inner.users_outside(each)]
    if not vanishing.issuperset(amounts) or not all(each in starts for each in results):
        return False

    fork, join, body = inner.preheader, inner.exit, inner.body
    run = inner.preheader = split_edge(inner.function, fork, body)
    inner.exit = split_edge(inner.function, body, join)
    fork.instructions.pop()
    builder = Builder(fork)
    tests = (builder.fcmp("oeq", each, zero(each.type)) for each in sources)
    builder.branch(reduce(partial(builder.binary, "and"), tests), join, run)
    for result in results:
        inner.leave_through(result, join, (starts[result], fork))
    return True


def _at_zero(inner: InnerLoop, sources: list[Value]) -> tuple[set[Value], dict[Value, Value]]:
    """If `sources` are zero: what else is, and the sums that then stay as they start."""
    vanishing = zeros_from(inner.body.instructions, sources)
    sums: dict[Value, Instruction] = {phi: phi for phi in inner.body.phis}
    for each in inner.body.instructions:
        rest = [operand for operand in each.operands if operand not in vanishing]
        adds = each.opcode == "fadd" or (each.opcode == "fsub" and rest == each.operands[:1])
        if adds and len(rest) == 1 and rest[0] in sums:
            sums[each] = sums[rest[0]]
    steady = {v: phi for v, phi in sums.items() if sums.get(phi.incoming(inner.body)) is phi}
    return vanishing, {value: phi.incoming(inner.preheader) for value, phi in steady.items()}


def _may_be_discarded(value: Value, inner: InnerLoop) -> bool:
    """Whether this is an invariant of the loop that comes from a choice between zero and more."""
    if not isinstance(value, Instruction) or not value.type.is_float or inner.loop.defines(value):
        return False
    budget = iter(range(_MOST_STEPS_BACK))

    def factors(each: Value) -> list[Value]:
        if not isinstance(each, Instruction) or next(budget, None) is None:
            return []
        is_linear = each.opcode in ("fadd", "fsub", "fneg", "fmul") or intrinsics.guard_of(each)
        return each.operands if is_linear else []

    roots: list[Value] = [value]
    return any(
        isinstance(each, Instruction)
        and each.opcode == "select"
        and 0 in map(number_of, each.operands[1:])
        for each in postorder(roots, factors)
    )
