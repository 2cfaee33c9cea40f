"""Replace the calls of chunked bodies, and of their reverse sweeps, by launches.

This comes last, since no analysis can follow values through the runtime. A launch passes the
call's operands in a structure, from which a function per loop makes the call for one chunk.
"""

from collections.abc import Sequence

from revertase_passes.ir import intrinsics
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.types import (
    DOUBLE,
    FLOAT,
    I1,
    I32,
    I64,
    PTR,
    VOID,
    Type,
    array,
    round_up,
    struct,
)
from revertase_passes.ir.values import Argument, Function, Instruction, Module, Value, i64, zero
from revertase_passes.lowering.carries import add_carried
from revertase_passes.marks import parallel as marks
from revertase_passes.marks.parallel import HEADER, Bound, Sweep
from revertase_passes.parallel.bodies import hidden
from revertase_passes.parallel.loops import ParallelLoop, Reversal, calls_of
from revertase_passes.parallel.survey import EMPTY, EVERYWHERE
from revertase_passes.synthesis.frames import FAILURE_CELL

_WORD = I64.size


def launch_loops(module: Module, loops: Sequence[ParallelLoop]) -> None:
    for loop in loops:
        if not loop.obstacle:
            _launch_forward(module, loop)
            if loop.reversal:
                _launch_reverse(module, loop, loop.reversal)


def _bounds_size(loop: ParallelLoop) -> int:
    return len(loop.reversal.footprints) * len(Bound) * _WORD if loop.reversal else 0


def _row_size(loop: ParallelLoop) -> int:
    return round_up(_bounds_size(loop) + loop.record_size, HEADER)


def _positions(function: Function, role: str) -> list[int]:
    return [function.arguments.index(each) for each in hidden(function, role)]


def _launch_forward(module: Module, loop: ParallelLoop) -> None:
    body, sites = loop.body, calls_of(module, loop.body)
    used = {value for each in module.instructions() for value in each.operands}
    # If nobody asks for the status, LLVM may have made it undefined.
    worker = _forward_worker(module, loop, has_status=not used.isdisjoint(sites))
    how_many = module.declare(marks.TASKS, I64, (), "nounwind")
    launch = module.declare(marks.FORWARD, I32, (PTR, PTR, I64, PTR), "nounwind")
    for site in sites:
        records = [site.operands[position] for position in _positions(body, "record")]
        tasks = _enlarge(records, how_many, _row_size(loop))
        builder = Builder.before(site)
        tasks = tasks or builder.call(how_many, (), "tasks")
        for record in records:
            builder.store(tasks, record)
        tape = next((site.operands[position] for position in _positions(body, "tape")), zero(PTR))
        site.operands = [worker, _packed(module, builder, site.operands[:-2]), tasks, tape]
        site.callee, site.call, site.type = launch, None, I32


def _enlarge(records: Sequence[Value], how_many: Function, row: int) -> Value | None:
    """Make room for every chunk. A record is allocated before its shadows."""
    size = tasks = None
    for record in records:
        assert isinstance(record, Instruction)
        if size is None:
            builder = Builder.before(record)
            tasks = builder.call(how_many, (), "tasks")
            chunks = builder.select(
                builder.icmp("eq", tasks, i64(1)), tasks, builder.add(tasks, tasks)
            )
            size = builder.add(builder.mul(chunks, i64(row)), i64(HEADER))
        record.operands[1], record.call = size, None
    return tasks


def _launch_reverse(module: Module, loop: ParallelLoop, reversal: Reversal) -> None:
    sites = calls_of(module, reversal.plain)
    versions = (reversal.plain, reversal.atomic)
    plain, atomic = (
        _reverse_worker(module, loop, reversal, v) if v else zero(PTR) for v in versions
    )
    carries = _positions(reversal.plain, intrinsics.CARRIES) if reversal.is_carried else []
    described: dict[Sweep, Value] = {
        Sweep.PLAIN: plain,
        Sweep.ATOMIC: atomic,
        Sweep.IS_SERIAL: i64(reversal.obstacle is not None),
        Sweep.ROW: i64(_row_size(loop)),
        Sweep.SUMS: i64(len(reversal.outputs)),
        Sweep.FOOTPRINTS: i64(len(reversal.footprints)),
        Sweep.MERGE: _carried_merge(module) if carries else zero(PTR),
    }
    kinds = [i64(n) for f in reversal.footprints for n in (f.use, f.group, f.type.size)]
    launch = module.declare(marks.REVERSE, VOID, (PTR, PTR, PTR, PTR), "nounwind")
    for site in sites:
        builder, operands = Builder.before(site), site.operands[:-1]
        sums = _local(module, builder, array(DOUBLE, len(reversal.outputs)))
        described[Sweep.CARRIES] = operands[carries[0]] if carries else zero(PTR)
        sweep = _packed(module, builder, [*described.values(), *kinds])
        record = operands[min(reversal.records)]
        builder.call(launch, (sweep, _packed(module, builder, operands), record, sums))
        for number, (position, type) in enumerate(reversal.outputs.items()):
            total = builder.load(DOUBLE, builder.element(DOUBLE, sums, i64(number)))
            builder.store(builder.cast("fptrunc", total, type), operands[position])
        site.block.instructions.remove(site)


def _carried_merge(module: Module) -> Function:
    """A loop that is launched many times would otherwise round the shadow after each launch."""
    store, target, source = (Argument(PTR, name) for name in ("carries", "target", "source"))
    function = module.define("carried.merge", I32, (store, target, source))
    builder = Builder(function.add_block("entry"))
    add_carried(module, builder, store, target, builder.load(FLOAT, source))
    builder.ret(zero(I32))
    return function


def _local(module: Module, builder: Builder, type: Type) -> Value:
    entry = next(each for each in module.definitions() if builder.block in each.blocks).entry
    if entry is builder.block:
        return builder.alloca(type)
    return Builder(entry, 0).alloca(type)


def _packed(module: Module, builder: Builder, values: Sequence[Value]) -> Value:
    layout = struct([each.type for each in values])
    block = _local(module, builder, layout)
    for value, offset in zip(values, layout.offsets, strict=True):
        builder.store(value, builder.offset(block, i64(offset)))
    return block


class _Worker:
    """A function under construction that calls `callee` for one chunk, with these `operands`."""

    def __init__(
        self, module: Module, loop: ParallelLoop, callee: Function, added: int, rest: Sequence[Type]
    ) -> None:
        self._module, self._callee = module, callee
        arguments = [Argument(each) for each in (PTR, I64, *rest)]
        result = I32 if callee is loop.body else VOID
        self.function = module.define(f"{callee.name}.chunk", result, arguments)
        self.builder = builder = Builder(self.function.add_block("entry"))
        values, self.index, *self.rest = arguments
        layout = struct([each.type for each in callee.arguments[:-added]])
        self.given: list[Value] = [
            builder.load(type, builder.offset(values, i64(offset)))
            for type, offset in zip(layout.elements, layout.offsets, strict=True)
        ]
        self.operands = list(self.given)
        self.row = builder.add(builder.mul(self.index, i64(_row_size(loop))), i64(HEADER))
        for position in _positions(callee, "record"):
            start = builder.add(self.row, i64(_bounds_size(loop)))
            self.operands[position] = builder.offset(self.given[position], start)
        for position in _positions(callee, "failure"):
            self.operands[position] = cell = builder.alloca(FAILURE_CELL, "failure")
            builder.store(zero(FAILURE_CELL), cell)

    def call(self, *added: Value) -> Value:
        """The first chunk to fail copies its cell to the caller's, and returns."""
        self._callee.attributes = "noinline"
        status = self.builder.call(self._callee, (*self.operands, *added))
        for position in _positions(self._callee, "failure"):
            own, shared = self.operands[position], self.given[position]
            code = self.builder.load(I32, own)
            failed = self.leave_if(self.builder.icmp("ne", code, zero(I32)))
            operands, orders = (shared, zero(I32), code), "monotonic monotonic"
            tried = failed.emit(Instruction("cmpxchg", struct((I32, I1)), operands, suffix=orders))
            rest = i64(FAILURE_CELL.offsets[1])
            target = failed.offset(failed.select(failed.extract(tried, 1), shared, own), rest)
            size = i64(FAILURE_CELL.size - FAILURE_CELL.offsets[1])
            intrinsics.move(self._module, failed, target, failed.offset(own, rest), size)
        return status

    def leave_if(self, condition: Value, status: Value | None = None) -> Builder:
        """Returns a builder for what must happen first."""
        leave, onward = self.function.add_block("leave"), self.function.add_block("onward")
        self.builder.branch(condition, leave, onward)
        self.builder = Builder(onward)
        Builder(leave).ret(None if self.function.result is VOID else status or zero(I32))
        return Builder(leave, 0)


def _forward_worker(module: Module, loop: ParallelLoop, has_status: bool) -> Function:
    body, reversal = loop.body, loop.reversal
    worker = _Worker(module, loop, body, 2, (I64, PTR))
    chunks, tape = worker.rest
    for position in _positions(body, "tape"):
        worker.operands[position] = tape
    for position in _positions(body, "record"):  # a record's shadow starts as zero
        intrinsics.clear(module, worker.builder, worker.operands[position], i64(loop.record_size))
    status = worker.call(worker.index, chunks)
    if has_status:
        worker.leave_if(worker.builder.icmp("ne", status, zero(I32)), status)
    if reversal and reversal.survey:
        worker.leave_if(worker.builder.icmp("eq", chunks, i64(1)))
        builder, first = worker.builder, reversal.records[min(reversal.records)]
        bounds = builder.offset(worker.given[first], worker.row)
        # For want of memory tasks may share a tape, which only one at a time can rerun on.
        main = next((worker.given[position] for position in _positions(body, "tape")), zero(PTR))
        is_shared = builder.icmp("eq", tape, main) if reversal.reruns else zero(I1)
        for number, bound in enumerate([*Bound] * len(reversal.footprints)):
            wide, empty = (i64(each.get(bound, 0)) for each in (EVERYWHERE, EMPTY))
            start = builder.select(is_shared, wide, empty)
            builder.store(start, builder.element(I64, bounds, i64(number)))
        operands: list[Value] = [zero(each.type) for each in reversal.survey.arguments[:-1]]
        for theirs, ours in reversal.records.items():
            operands[theirs] = worker.operands[ours]
        builder.call(reversal.survey, (*operands, bounds))
    worker.builder.ret(zero(I32))
    return worker.function


def _reverse_worker(
    module: Module, loop: ParallelLoop, reversal: Reversal, sweep: Function
) -> Function:
    worker = _Worker(module, loop, sweep, 1, (PTR, PTR))
    sums, plan = worker.rest
    for position, type in reversal.outputs.items():
        worker.operands[position] = worker.builder.alloca(type, "output")
    worker.call(plan)
    builder = worker.builder
    for number, (position, type) in enumerate(reversal.outputs.items()):
        amount = builder.cast("fpext", builder.load(type, worker.operands[position]), DOUBLE)
        intrinsics.accumulate(module, builder, builder.element(DOUBLE, sums, i64(number)), amount)
    builder.ret()
    return worker.function
