"""The tangent and the adjoint of `memcpy`, `memmove` and `memset`, side by side.

Both act only on the runs of active floats in the block. Whatever else it holds is structure.
"""

from collections.abc import Callable

from revertase_passes.activity.float_layout import Run, float_runs
from revertase_passes.activity.shadowed import Shadowed
from revertase_passes.ir import intrinsics
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.types import I64, PTR, VOID, Type
from revertase_passes.ir.values import (
    Argument,
    Block,
    Function,
    Instruction,
    Module,
    Value,
    constant,
    i64,
    int_of,
    zero,
)
from revertase_passes.request import Mode

_LONGEST_MIXED_BLOCK = 1 << 16


def is_repeated_whole(call: Instruction, shadowed: Shadowed) -> bool:
    """Whether the same copy or fill on the shadows is right for their floats as well.

    In forward mode it is the tangent. In a forward sweep, local shadows hold only zeros.
    """
    target, source = call.operands[:2]
    is_like = shadowed.is_structure(source) if source.type.is_pointer else int_of(source) == 0
    objects = [each for pointer in (target, source) for each in shadowed.aliases.places(pointer)]
    has_seeds = shadowed.program.request.mode is not Mode.FORWARD and any(o.region for o in objects)
    return shadowed.is_structure(target) and is_like and not has_seeds


def structure_ranges(call: Instruction, shadowed: Shadowed) -> list[tuple[int, Value]]:
    """The (start, size) of each stretch of the block that is repeated on the shadow."""
    activity, size = shadowed.activity, call.operands[2]
    if call not in activity.effects or is_repeated_whole(call, shadowed):
        return [(0, size)]
    runs, places = float_runs(call, activity), activity.aliases.places(call.operands[0])
    holds_only_items = all(each.prefix and not each.pointers for each in places)
    if holds_only_items or any(run.is_dense for run in runs):
        return []
    length = int_of(size)
    if length is None or length > _LONGEST_MIXED_BLOCK:
        cause = "it moves pointers and active floats together, and its size varies [mixed-bytes]"
        raise activity.refuse(call, "this copy of memory", cause)
    floats = sorted(
        (at, r.type.size) for r in runs for at in range(r.first, length, r.step or length)
    )
    ranges, position = [], 0
    for start, width in [*floats, (length, 0)]:
        if start > position:
            ranges.append((position, constant(size.type, start - position)))
        position = start + width
    return list(ranges)


def shadow_runs(call: Instruction, shadowed: Shadowed) -> list[Run]:
    """Its active floats, as they lie in a shadow. All of an interleaved one is floats."""
    runs, type = float_runs(call, shadowed.activity), shadowed.interleaved_type(call.operands[0])
    return [Run(0, type.size, type)] if runs and type else runs


def push_tangents(
    module: Module, builder: Builder, run: Run, to: Value, source: Value | None, size: Value
) -> None:
    """`to` takes the tangents of `source`, or zeros if there is none."""
    if not run.is_dense:
        loop = _element_loop(module, "push" if source else "clear", run.type)
        _call(builder, loop, run, to, source or to, size)
    elif source:
        intrinsics.move(module, builder, to, source, size)
    else:
        intrinsics.clear(module, builder, to, size)


def pull_adjoints(
    module: Module, builder: Builder, run: Run, to: Value, source: Value | None, size: Value
) -> None:
    """`source`, if there is one, gains the adjoints of `to`, which end as zero."""
    if source is None:
        push_tangents(module, builder, run, to, None, size)
    else:
        _call(builder, _element_loop(module, "pull", run.type), run, to, source, size)


def _call(
    builder: Builder, loop: Function, run: Run, to: Value, source: Value, size: Value
) -> None:
    spare = builder.sub(builder.cast("zext", size, I64), i64(run.first + run.type.size))
    if run.step:
        count: Value = builder.binary("sdiv", builder.add(spare, i64(run.step)), i64(run.step))
    else:
        count = builder.cast("zext", builder.icmp("sge", spare, i64(0)), I64)
    starts = [builder.offset(each, i64(run.first)) for each in (to, source)]
    builder.call(loop, (*starts, i64(run.step), count))


def _element_loop(module: Module, action: str, type: Type) -> Function:
    """`void (to, source, step, count)`, which is right even where the two ranges overlap."""
    name = f"revertase_{action}_{intrinsics.mangle(type)}"
    if name in module.functions:
        return module.functions[name]
    to, source = Argument(PTR, "to"), Argument(PTR, "source")
    step, count = Argument(I64, "step"), Argument(I64, "count")
    function = module.define(name, VOID, (to, source, step, count), "alwaysinline")
    entry, choose, done = (function.add_block(each) for each in ("entry", "choose", "done"))
    Builder(done).ret()
    Builder(entry).branch(Builder(entry).icmp("sgt", count, i64(0)), choose, done)

    def sweep(name: str, position: Callable[[Builder, Value], Value]) -> Block:
        builder = Builder(function.add_block(name))
        counter = builder.phi(I64, "counter", (i64(0), choose))
        distance = builder.mul(position(builder, counter), step, flags=("nsw",))
        ends = (builder.offset(each, distance) for each in (to, source))
        _move_element(module, builder, action, type, *ends)
        following = builder.add(counter, i64(1), flags=("nuw", "nsw"))
        builder.branch(builder.icmp("eq", following, count), done, builder.block)
        counter.add_incoming(following, builder.block)
        return builder.block

    up = sweep("up", lambda builder, counter: counter)
    down = sweep("down", lambda builder, counter: builder.sub(builder.sub(count, i64(1)), counter))
    # A move runs downwards when its target starts inside its source. Its adjoint is a move back.
    builder = Builder(choose)
    written, read = (source, to) if action == "pull" else (to, source)
    gap = builder.sub(builder.cast("ptrtoint", written, I64), builder.cast("ptrtoint", read, I64))
    is_inside = builder.icmp("ult", builder.sub(gap, i64(1)), builder.mul(count, step))
    builder.branch(is_inside, down, up)
    return function


def _move_element(
    module: Module, builder: Builder, action: str, type: Type, to: Value, source: Value
) -> None:
    if action == "push":
        builder.store(builder.load(type, source, align=1), to, align=1)
        return
    adjoint = builder.load(type, to, align=1)
    builder.store(zero(type), to, align=1)
    if action == "pull":
        intrinsics.accumulate(module, builder, source, adjoint)
