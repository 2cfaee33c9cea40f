"""Run a loop without carries where it meets elements for the first time, so that it vectorises.

That cannot be proved of an array expression, whose operands may be broadcast. But before the loop
it can be tested: its range must move on, and lie outside all that it has covered so far.
"""

from dataclasses import replace
from functools import partial, reduce

from revertase_passes.analysis.aliases import Aliases
from revertase_passes.analysis.nests.accesses import Access
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.graph import Dominators, postorder
from revertase_passes.ir.intrinsics import is_carried
from revertase_passes.ir.patterns import made_in
from revertase_passes.ir.types import I1, I64
from revertase_passes.ir.values import Block, Instruction, Value, constant, i64
from revertase_passes.loops.run_time_tests import FormEmitter
from revertase_passes.lowering.carries import make_plain, repeated_sums
from revertase_passes.lowering.inner_loops import InnerLoop, inner_loops
from revertase_passes.lowering.loop_copies import fall_back_unless, is_fallback
from revertase_passes.lowering.stretched_accesses import stretch_of

_ADDRESSING = ("getelementptr", "add", "sub", "mul", "shl", "sext", "select")


def spare_first_touches(aliases: Aliases) -> None:
    repeated = repeated_sums(aliases)
    for function in aliases.program.functions:
        for inner in inner_loops(function, aliases, Dominators(function)):
            carried = [each for each in inner.accesses if is_carried(each.instruction)]
            sums = [each for each in carried if each.instruction in repeated]
            if not sums or not inner.induction:
                continue
            stays = [stretch_of(each.instruction)[:1] for each in sums]
            is_strided = any(stride and stride.atoms for stride in map(inner.stride, sums))
            if is_fallback(inner.body) and not (is_strided or any(stays)):
                continue
            tests: list[Value] = []
            rows = [replace(each, pointer=_unbroadcast(inner, each, tests)) for each in sums]
            if all(repeated[each.instruction] and inner.stride(each) is not None for each in rows):
                news = [_is_new(inner, each, repeated[each.instruction]) for each in rows]
                builder = Builder.before_terminator(inner.preheader)
                either = partial(builder.binary, "or")
                tests += [reduce(either, *each) for each in zip(stays, news, strict=True)]
                fall_back_unless(inner, reduce(partial(builder.binary, "and"), tests), "carried")
                for each in carried:
                    make_plain(aliases.program.module, each.instruction)


def _unbroadcast(inner: InnerLoop, access: Access, tests: list[Value]) -> Value:
    """Its address, if each fixed choice falls on the counter. `tests` gains whether they do."""
    assert inner.induction is not None
    if stretch := stretch_of(access.instruction):
        return stretch[2]
    before, values = Builder.before_terminator(inner.preheader), dict[Value, Value]()

    def steps(operands: list[Value]) -> list[Instruction]:
        return [each for each in made_in(inner.body, operands) if each.opcode in _ADDRESSING]

    for each in postorder(steps([access.pointer]), lambda step: steps(step.operands)):
        values[each] = copy = Builder.before_terminator(inner.body).emit(each.copy(values))
        if each.opcode == "select" and not inner.loop.defines(each.operands[0]):
            for outcome, arm in zip((1, 0), copy.operands[1:], strict=True):
                if values[each] is copy and inner.induction.phi in inner.forms.of(arm).atoms:
                    values[each] = arm
                    tests.append(before.icmp("eq", each.operands[0], constant(I1, outcome)))
    return values.get(access.pointer, access.pointer)


def _is_new(inner: InnerLoop, access: Access, starts: list[Block]) -> Value:
    """The hull of its ranges is empty at the end of each of `starts`."""
    slots = [Builder(inner.function.entry, 0).alloca(I64, name) for name in ("lowest", "highest")]
    for block in starts:
        for empty, slot in zip((-1, 0), slots, strict=True):
            Builder.before_terminator(block).store(i64(empty), slot)
    builder = Builder.before_terminator(inner.preheader)
    first, last = map(FormEmitter(builder, inner.forms.rank).number, inner.ends(access))
    ascends = builder.icmp("ule", first, last)
    low = builder.select(ascends, first, last)
    high = builder.add(builder.select(ascends, last, first), i64(access.width))
    lowest, highest = (builder.load(I64, slot) for slot in slots)
    builder.store(builder.select(builder.icmp("ult", low, lowest), low, lowest), slots[0])
    builder.store(builder.select(builder.icmp("ugt", high, highest), high, highest), slots[1])
    sides = builder.icmp("ule", high, lowest), builder.icmp("uge", low, highest)
    moves = builder.icmp("ugt", builder.sub(high, low), i64(access.width))
    return builder.binary("and", moves, builder.binary("or", *sides))
