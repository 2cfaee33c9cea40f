"""Make the function that finds a chunk's footprints: its reverse sweep, reduced to addresses.

No branch or address of a reverse sweep depends on an adjoint, so this can run as soon as the
chunk's tape is filled. Each address is bounded before the outermost loop in which it is linear,
and LLVM deletes the loops that are left empty. A stencil's survey then takes constant time, and a
gather's reads the indices once more. A loop that reruns iterations cannot run without its writes,
so all of its addresses must be bounded before it.
"""

from collections.abc import Mapping
from functools import reduce

from revertase_passes.analysis.loops import Loop, LoopForest
from revertase_passes.analysis.nests.accesses import sole_access
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.graph import reverse_postorder
from revertase_passes.ir.integers import evaluate
from revertase_passes.ir.intrinsics import is_accumulation
from revertase_passes.ir.types import I1, I64, PTR, VOID
from revertase_passes.ir.values import (
    Block,
    Function,
    Instruction,
    Module,
    Value,
    constant,
    i64,
    int_of,
    undef,
    zero,
)
from revertase_passes.loops.canonical import canonicalise
from revertase_passes.marks.parallel import FAR, Bound
from revertase_passes.marks.restarts import PAUSE, RESUME
from revertase_passes.parallel.copies import SweepCopy
from revertase_passes.parallel.footprints import Footprints, SerialError
from revertase_passes.parallel.ranges import Arithmetic, Range, Ranges
from revertase_passes.utils.cfg_edits import make_jump, remove_unreachable_blocks
from revertase_passes.utils.clone import clone_function
from revertase_passes.utils.dead_code import remove_dead_code
from revertase_passes.utils.rewriter import rewrite

_TOUCH = "revertase.touch"  # (footprint, address, bytes), until the loops are canonical
_EFFECTS = ("llvm.mem", "llvm.lifetime", "llvm.assume", PAUSE, RESUME)
EMPTY = {Bound.LOW: FAR, Bound.HIGH: -FAR, Bound.ROW_LOW: FAR, Bound.ROW_HIGH: -FAR}
EVERYWHERE = {Bound.HIGH: FAR, Bound.ROW_HIGH: FAR, Bound.MISALIGNED: 1}  # which makes it serial
_DEPENDS = "its addresses may depend on what it writes"
_OWN = "revertase.own.write"  # metadata on a load of what the sweep has written


def make_survey(module: Module, footprints: Footprints) -> Function:
    """It takes the sweep's parameters, of which it reads only records, and then bounds to widen."""
    copy = SweepCopy(module, footprints, "bounds")
    for function in copy.functions:
        _keep_addresses(module, function, copy, footprints)
        canonicalise(function)
    exact = clone_function(module, copy.top, f"{copy.top.name}.exact")
    exact.attributes = "noinline"
    for function in (*copy.functions, exact):
        _Bounder(module, function, footprints, exact if function is copy.top else None).run()
    return copy.top


def _keep_addresses(
    module: Module, function: Function, copy: SweepCopy, footprints: Footprints
) -> None:
    touch = module.declare(_TOUCH, VOID, (I64, PTR, I64))

    def change(builder: Builder, each: Instruction) -> Value | None:
        original, builder = copy.originals[each], Builder(builder.block)
        if original in footprints.numbers:
            access, number = sole_access(each), i64(footprints.numbers[original])
            assert access.size is not None
            builder.call(touch, (number, access.pointer, builder.cast("zext", access.size, I64)))
        is_write = each.opcode == "store" or is_accumulation(each) or each.calls(*_EFFECTS)
        reads_failure = each.opcode == "load" and footprints.is_failure(original.operands[0])
        is_dropped = is_write or reads_failure or each.callee in footprints.rules
        if original in footprints.rerun:
            return granted if each.type is PTR else zero(each.type)
        if footprints.reads_own_writes(original):
            each.metadata[_OWN] = mark
        return zero(each.type) if is_dropped else None

    granted, mark = undef(PTR), module.add_metadata("!{}")
    rewrite(function, change)
    _decide_tests(function, granted)
    remove_dead_code(function)


def _decide_tests(function: Function, granted: Value) -> None:
    """Those for failure. Each allocation has become `granted`."""
    known: dict[Value, Value] = {}
    for each in (each for block in reverse_postorder(function) for each in block.instructions):
        operands = [known.get(v, v) for v in each.operands]
        if each.predicate in ("eq", "ne") and operands[0] is operands[1]:
            known[each] = constant(I1, each.predicate == "eq")
        elif each.predicate in ("eq", "ne") and {*operands} == {granted, zero(PTR)}:
            known[each] = constant(I1, each.predicate == "ne")
        elif (number := evaluate(each, [*map(int_of, operands)])) is not None:
            known[each] = constant(each.type, number)
    function.replace(known)


class _Bounder:
    """Keeps bounds in registers until the function returns. If a choice that it took for settled
    was not, it calls `exact` and drops them.
    """

    def __init__(
        self, module: Module, function: Function, footprints: Footprints, exact: Function | None
    ) -> None:
        self._module, self._function, self._exact = module, function, exact
        self._footprints = footprints.all
        start, setup = function.entry, Block("setup")
        function.blocks.insert(0, setup)
        Builder(setup).jump(start)
        self._setup = Builder(setup, 0)
        self._slots: dict[int, dict[Bound, Value]] = {}
        self._doubt: Value | None = None
        self._reruns: list[Loop] = []

    def run(self) -> None:
        function, forest = self._function, LoopForest(self._function)
        blind = {each.block for each in function.instructions() if _OWN in each.metadata}
        self._reruns = [each for each in forest.roots if not blind.isdisjoint(each.blocks)]
        if any(forest.loop_of(each) is None for each in blind):
            raise SerialError(_DEPENDS)
        for touch in [each for each in function.instructions() if each.callee_name == _TOUCH]:
            self._bound(touch, forest.loop_of(touch.block))
            touch.block.instructions.remove(touch)
        for loop in self._reruns:
            _skip(function, loop)
        for block in [each for each in function.blocks if each.terminator.opcode == "ret"]:
            leave = block.instructions.pop()
            builder = Builder(block)
            if self._doubt and self._exact:
                again, builder = (Builder(function.add_block(each)) for each in ("again", "sure"))
                Builder(block).branch(
                    Builder(block).load(I1, self._doubt), again.block, builder.block
                )
                again.call(self._exact, function.arguments)
                again.emit(leave.copy())
            for footprint, slots in self._slots.items():
                first = footprint * len(Bound)
                targets = {
                    b: builder.element(I64, function.arguments[-1], i64(first + b)) for b in Bound
                }
                found = {bound: builder.load(I64, slot) for bound, slot in slots.items()}
                _widen(Arithmetic(self._module, builder), targets, found)
            builder.emit(leave)

    def _bound(self, touch: Instruction, loop: Loop | None) -> None:
        number, pointer, size = touch.operands
        doubts: list[Value] | None = [] if self._exact else None
        nest: list[Loop] = []
        while loop and Ranges(self._module, [loop, *nest], doubts).covers(pointer, size):
            nest, loop = [loop, *nest], loop.parent
        if loop and (rerun := next((r for r in self._reruns if r.encloses(loop)), None)):
            if self._exact:
                raise SerialError(_DEPENDS)
            emit = Arithmetic(self._module, Builder.before_terminator(rerun.preheader))
            self._widen(emit, int_of(number) or 0, {b: i64(EVERYWHERE.get(b, 0)) for b in Bound})
            return
        count: Value = i64(1)
        if nest:
            emit = (ranges := Ranges(self._module, nest, doubts))
            found, size = ranges.of(pointer), ranges.of(size).high
            for trips in (each.trips for each in nest if each.trips and ranges.covers(each.trips)):
                count = emit.builder.mul(count, ranges.of(trips).high)
        else:
            builder = Builder.before(touch)
            emit = Arithmetic(self._module, builder)
            found = emit.exactly(pointer)
        self._note(emit, int_of(number) or 0, found, size, count)
        if doubts:
            builder, self._doubt = emit.builder, self._doubt or self._slot(constant(I1, 0))
            known = [builder.load(I1, self._doubt), *doubts]
            builder.store(reduce(lambda a, b: builder.binary("or", a, b), known), self._doubt)

    def _note(self, emit: Arithmetic, number: int, found: Range, size: Value, count: Value) -> None:
        builder, mask = emit.builder, i64(self._footprints[number].type.size - 1)
        bounds = {
            Bound.LOW: found.low,
            Bound.HIGH: builder.add(found.high, size),
            Bound.COUNT: count,
            Bound.MISALIGNED: builder.binary(
                "and", builder.binary("or", found.low, found.grain), mask
            ),
            Bound.PERIOD: found.period,
            Bound.ROW_LOW: found.row_low,
            Bound.ROW_HIGH: builder.add(found.row_high, size),
        }
        self._widen(emit, number, bounds)

    def _widen(self, emit: Arithmetic, number: int, bounds: Mapping[Bound, Value]) -> None:
        if number not in self._slots:
            self._slots[number] = {each: self._slot(i64(EMPTY.get(each, 0))) for each in Bound}
        _widen(emit, self._slots[number], bounds)

    def _slot(self, initial: Value) -> Value:
        slot = self._setup.alloca(initial.type)
        self._setup.store(initial, slot)
        return slot


def _skip(function: Function, loop: Loop) -> None:
    if loop.exit.phis:
        raise SerialError(_DEPENDS)
    make_jump(loop.preheader, loop.exit)
    remove_unreachable_blocks(function)


def _widen(
    emit: Arithmetic, addresses: Mapping[Bound, Value], found: Mapping[Bound, Value]
) -> None:
    builder = emit.builder
    for bound, value in found.items():
        before = builder.load(I64, addresses[bound])
        if bound in EMPTY:
            value = emit.extreme("smin" if EMPTY[bound] > 0 else "smax", before, value)
        elif bound is Bound.PERIOD:
            value = emit.gcd(before, value)
        else:
            value = builder.binary("add" if bound is Bound.COUNT else "or", before, value)
        builder.store(value, addresses[bound])
