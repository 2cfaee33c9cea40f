"""Put a derivative inside a function that takes backups, and undoes a call whose tape runs out."""

from revertase_passes.checkpoints.extents import Walk
from revertase_passes.ir import intrinsics
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.types import I32, I64, PTR, array
from revertase_passes.ir.values import (
    Argument,
    Block,
    Function,
    Module,
    Value,
    Variable,
    constant,
    i64,
    zero,
)
from revertase_passes.marks import checkpoints, restarts
from revertase_passes.marks.restarts import Restart, call_runtime
from revertase_passes.request import NOT_UNDONE, OUT_OF_MEMORY, Mode, Request
from revertase_passes.synthesis.entry_points import companion_positions


def wrap_derivative(module: Module, request: Request, plan: Restart) -> None:
    """Afterwards it returns `OUT_OF_MEMORY` only if it has left no trace, or else `NOT_UNDONE`."""
    assert request.replay is not None
    if not (plan.has_backups or plan.has_journal or plan.obstacle):
        return
    attempt = module.functions.pop(request.name)
    attempt.name, attempt.linkage = f"{request.name}.attempt", "internal"
    module.add(attempt)
    outer = module.add(Function(request.name, I32, [Argument(a.type) for a in attempt.arguments]))
    builder = Builder(outer.add_block("entry"))
    backups = builder.alloca(array(I64, 3), "backups")
    builder.store(zero(backups.element), backups)
    if plan.demand:
        size = builder.call(_added(module, plan.demand), outer.arguments)
        fits = call_runtime(module, builder, restarts.PROMISE, backups, size)
        sure, unsure = outer.add_block("sure.to.fit"), outer.add_block("may.run.out")
        builder.branch(builder.icmp("ne", fits, i64(0)), sure, unsure)
        _run_exempt(module, request, Builder(sure), attempt, outer, backups)
        builder = Builder(unsure)
    if plan.has_journal:
        has_replays = checkpoints.NEXT in module.functions
        journal = call_runtime(module, builder, restarts.OPEN, int(has_replays))
        failed, onward = outer.add_block("out.of.memory"), outer.add_block("watch")
        builder.branch(builder.icmp("eq", journal, zero(PTR)), failed, onward)
        Builder(failed).ret(constant(I32, NOT_UNDONE))
        builder = Builder(_watch(module, request, outer, onward, plan, journal))
    if plan.has_backups:
        builder = Builder(_back_up(module, request, outer, builder.block, plan, backups))

    status = builder.call(attempt, [*outer.arguments, *[i64(0)] * bool(plan.demand)])
    has_run_out = builder.icmp("eq", status, constant(I32, OUT_OF_MEMORY))
    undone = i64(0) if plan.obstacle else builder.cast("zext", has_run_out, I64)
    if plan.has_journal:
        is_whole = builder.icmp("eq", builder.load(I64, builder.offset(backups, i64(8))), i64(0))
        wanted = builder.select(is_whole, undone, i64(0))
        undone = call_runtime(module, builder, restarts.CLOSE, journal, wanted)
    if plan.has_backups:
        undone = call_runtime(module, builder, restarts.RESTORE, backups, undone)
    is_stuck = builder.binary("and", has_run_out, builder.icmp("eq", undone, i64(0)))
    builder.ret(builder.select(is_stuck, constant(I32, NOT_UNDONE), status))


def _added(module: Module, function: Function) -> Function:
    for each in function.instructions():
        if isinstance(each.callee, Function):
            each.callee = module.functions.setdefault(each.callee.name, each.callee)
    return module.add(function)


def _run_exempt(
    module: Module,
    request: Request,
    builder: Builder,
    attempt: Function,
    outer: Function,
    backups: Value,
) -> None:
    """With no backups and no journal. `attempt` gains an argument: whether its tape is exempt."""
    attempt.arguments.append(flag := Argument(I64, "is.exempt"))
    for each in [each for each in attempt.instructions() if each.calls(intrinsics.TAPE_OPEN)]:
        call_runtime(module, Builder.after(each), restarts.EXEMPT, each, flag)
    status = builder.call(attempt, [*outer.arguments, i64(1)])
    if request.mode is Mode.SPLIT:
        tape = outer.arguments[-2]
        call_runtime(module, builder, restarts.EXEMPT, tape, 0)
        call_runtime(module, Builder.before(status), restarts.EXEMPT, tape, 1)
    call_runtime(module, builder, restarts.RESTORE, backups, 0)
    has_run_out = builder.icmp("eq", status, constant(I32, OUT_OF_MEMORY))
    builder.ret(builder.select(has_run_out, constant(I32, NOT_UNDONE), status))


def _watch(
    module: Module, request: Request, outer: Function, block: Block, plan: Restart, journal: Value
) -> Block:
    for memory, late_use in plan.watched:
        walk = Walk(module, request, outer, block, outer.arguments)
        if isinstance(memory, Variable):
            where = [zero(PTR), memory, i64(memory.content.size), i64(0), zero(PTR)]
        else:
            where = [walk.word(memory.handle, PTR) if memory.handle else zero(PTR)]
            where += walk.block_of(memory)
        call_runtime(module, walk.builder, restarts.WATCH, journal, int(late_use), *where)
        block = walk.finish()
    return block


def _back_up(
    module: Module, request: Request, outer: Function, block: Block, plan: Restart, backups: Value
) -> Block:
    assert request.replay is not None
    primals: list[Value] = list(outer.arguments[: len(request.parameters)])
    companions = iter(outer.arguments[len(primals) :])
    lanes: dict[int | None, list[Value]] = {None: primals}
    for index in range(request.width):
        own = {at: next(companions) for at in companion_positions(outer.arguments, request)}
        lanes[index] = [own[at] if v.type.is_pointer else v for at, v in enumerate(primals)]
    saved, held = set(plan.backups), set(plan.held)
    for extent, lane in ((each, lane) for each in request.replay.extents for lane in lanes):
        if (extent, lane) in held or (extent, lane) in saved:
            walk = Walk(module, request, outer, block, lanes[lane])
            if extent.handle and (extent, lane) in held:
                holder = walk.present(walk.word(extent.handle[:-1], PTR))
                field = walk.builder.offset(holder, i64(extent.handle[-1]))
                call_runtime(module, walk.builder, restarts.HOLD, backups, field)
            if (extent, lane) in saved:
                where = walk.block_of(extent)
                call_runtime(module, walk.builder, restarts.BACK_UP, backups, *where)
            block = walk.finish()
    builder = Builder(block)
    for bit, (getter, size) in enumerate(request.replay.generators):
        if plan.generators >> bit & 1:
            state = builder.call(module.declare(getter, PTR, ()), ())
            call_runtime(module, builder, restarts.BACK_UP, backups, state, size, 0, zero(PTR))
    return block
