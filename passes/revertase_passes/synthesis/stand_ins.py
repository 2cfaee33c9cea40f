"""Make the stand-ins of a rerun, and put them in the place of their arrays once those have shadows.

Until then the rerun seems to use the arrays themselves, so every analysis finds the right adjoints.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce

from revertase_passes.analysis.adjoint_schedule import STAND_IN, AdjointSchedule, set_schedule
from revertase_passes.analysis.loops import Loop
from revertase_passes.analysis.nests.iterations import Nests
from revertase_passes.analysis.program import Program, defined_callee
from revertase_passes.ir import intrinsics
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.graph import postorder
from revertase_passes.ir.types import I8, I64, PTR, VOID, array
from revertase_passes.ir.values import Function, Instruction, Module, Value, i64, int_of, zero
from revertase_passes.loops.run_time_tests import RunTimeTests
from revertase_passes.request import Mode
from revertase_passes.tape.extents import Reach, size_factors, sources_of
from revertase_passes.tape.stand_ins import StandIn


@dataclass(frozen=True)
class Saved:
    """`count` items of `unit` bytes of an array, from item `first`; and their `copy`, if any."""

    stand_in: StandIn
    first: Value
    count: Value
    unit: int
    copy: Value | None


def save(nests: Nests, loop: Loop, stand_in: StandIn, location: dict[str, str]) -> Saved:
    """Emit what the first run must do for a stand-in. It adds no block."""
    program, pointer, copy = nests.aliases.program, stand_in.pointer, stand_in.copy
    first: Value = i64(0)
    count, unit = _size_of(pointer, program), 1
    if copy is None:
        return Saved(stand_in, first, count, unit, None)
    if copy.before and copy.reaches:
        unit = int_of((size_factors(pointer, program) or [i64(1)])[0]) or 1
        first, count = _reached(nests, copy.before, copy.reaches, count, unit)
    builder = Builder.after_phis(loop.header)
    builder = Builder.before_terminator(copy.before.preheader) if copy.before else builder
    builder.metadata = location
    source = builder.element(array(I8, unit), pointer, first)
    block = _block(program.module, builder, builder.mul(count, i64(unit)), source)
    return Saved(stand_in, first, count, unit, block)


def _block(module: Module, builder: Builder, size: Value, source: Value | None) -> Value:
    allocate = intrinsics.tape_function(module, intrinsics.TAPE_ALLOC)
    block = builder.call(allocate, (zero(PTR), size), "stand.in")
    if source:
        copy = intrinsics.move(module, builder, block, source, size)
        set_schedule(module, copy, AdjointSchedule.UNTAPED)
    return block


def _size_of(pointer: Value, program: Program) -> Value:
    """Each choice between arrays gets a choice between their sizes beside it."""
    reached = postorder([pointer], lambda each: sources_of(each, program))
    phis = [each for each in reached if isinstance(each, Instruction) and each.opcode == "phi"]
    twins = {phi: Builder.after(phi).emit(Instruction("phi", I64, (), "size")) for phi in phis}
    sizes: dict[Value, Value] = dict(twins.items())
    for each in postorder(reached, lambda v: () if v in sizes else sources_of(v, program)):
        if each in sizes:
            continue
        if not isinstance(each, Instruction) or not sources_of(each, program):
            start = Builder(program.entry.entry, 0)
            sizes[each] = reduce(start.mul, size_factors(each, program) or ())
        elif each.opcode == "select":
            arms = (sizes[arm] for arm in each.operands[1:])
            sizes[each] = Builder.after(each).select(each.operands[0], next(arms), next(arms))
        else:
            sizes[each] = sizes[each.operands[0]]
    for phi, twin in twins.items():
        twin.operands, twin.targets = [sizes[v] for v in phi.operands], list(phi.targets)
    return sizes[pointer]


def _reached(
    nests: Nests, loop: Loop, reaches: Sequence[Reach], size: Value, unit: int
) -> tuple[Value, Value]:
    """The first item, and how many. An access that never happens may seem to lie outside."""
    module = nests.aliases.program.module
    number = RunTimeTests(module, nests.code, loop).number
    terms = [[*map(number, (*each[:2], *each.spans))] for each in reaches]
    builder = Builder.before_terminator(loop.preheader)

    def extreme(name: str, left: Value, right: Value) -> Value:
        function = module.declare(f"llvm.{name}.i64", I64, (I64, I64), intrinsics.PURE)
        return builder.call(function, (left, right))

    least, most = partial(extreme, "smin"), partial(extreme, "smax")
    low = size
    high: Value = i64(0)
    for offset, length, *spans in terms:
        low = least(low, reduce(builder.add, (least(each, i64(0)) for each in spans), offset))
        end = reduce(builder.add, (most(each, i64(0)) for each in spans), offset)
        high = most(high, builder.add(end, length))
    low = most(low, i64(0))
    high = builder.add(most(least(high, size), low), i64(unit - 1))
    first, last = (builder.binary("udiv", each, i64(unit)) for each in (low, high))
    return first, builder.sub(last, first)


def declare_stand_in(program: Program, builder: Builder, saved: Saved) -> None:
    """At the start of the rerun. A pullback may be called again, so it leaves a copy as it is."""
    module, block = program.module, saved.copy
    if block is None or (saved.stand_in.is_written and program.request.mode is Mode.SPLIT):
        block = _block(module, builder, builder.mul(saved.count, i64(saved.unit)), block)
    start = builder.element(array(I8, saved.unit), block, builder.sub(i64(0), saved.first))
    replace_later(module, builder, saved.stand_in.pointer, start)


def replace_later(module: Module, builder: Builder, pointer: Value, stand_in: Value) -> None:
    marker = module.declare(STAND_IN, VOID, (PTR, PTR))
    set_schedule(module, builder.call(marker, (pointer, stand_in)), AdjointSchedule.UNTAPED)


def _markers(function: Function) -> list[Instruction]:
    return [each for each in function.instructions() if each.calls(STAND_IN)]


def withhold_replaced(call: Instruction) -> None:
    """Pass null for each array that has a stand-in, so that the tape does not keep it alive."""
    callee = defined_callee(call)
    assert callee is not None
    replaced = {each.operands[0] for each in _markers(callee)}
    for position, argument in enumerate(callee.arguments):
        if argument in replaced:
            call.operands[position] = zero(PTR)


def use_stand_ins(function: Function) -> None:
    markers = _markers(function)
    function.remove(set(markers))
    function.replace_uses({each.operands[0]: each.operands[1] for each in markers})
