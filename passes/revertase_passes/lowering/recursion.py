"""Give recursive functions a stack that grows, since their frames are larger than the kernel's.

Each takes one more parameter: the address below which it makes its calls on a new segment from the
heap. If it can have none, it calls a copy that fails at once with `TOO_DEEP`, as it would for want
of a tape. The limit's low bits count the segments in use.
"""

from revertase_passes.analysis.program import recursive_groups
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.types import I1, I8, I32, I64, PTR, VOID
from revertase_passes.ir.values import (
    Argument,
    Function,
    Instruction,
    Module,
    Value,
    constant,
    i64,
    zero,
)
from revertase_passes.prepare.stack_checks import IS_EXHAUSTED, when_exhausted
from revertase_passes.request import TOO_DEEP
from revertase_passes.utils.cfg_edits import split_block
from revertase_passes.utils.clone import clone_function

_BORROWED = 16 << 10  # of the caller's stack, whose size is not known
_SEGMENT = 16 << 20  # only the pages that are touched take memory
_RESERVE = 8 << 20  # a main thread's whole stack, for whatever the deepest frame calls
_MOST_SEGMENTS = 128
_COUNT = 255  # the bits of a limit that count segments


def fail_when_exhausted(module: Module) -> None:
    """Must come before LLVM, which would drop a failure cell that nothing writes."""
    for function in (each for group in recursive_groups(module) for each in group):
        if cells := [each for each in function.arguments if each.name == "failure"]:
            failed = when_exhausted(module, function)
            failed.store(constant(I32, TOO_DEEP), cells[-1])  # earlier ones are of lower orders
            failed.ret(None if function.result is VOID else zero(function.result))


def has_stack_checks(module: Module) -> bool:
    return IS_EXHAUSTED in module.functions or bool(recursive_groups(module))


def grow_stacks(module: Module) -> None:
    for group in recursive_groups(module):
        limited = {each: _with_limit(module, each) for each in group}
        moved = {each: _on_new_segment(module, limited[each]) for each in group}
        for function in limited.values():
            for call in list(function.instructions()):
                if isinstance(callee := call.callee, Function) and callee in limited:
                    call.callee, call.call = limited[callee], None
                    call.operands.append(function.arguments[-1])
                    _check_limit(module, function, call, moved[callee])
    for function in module.definitions():
        _answer(function, constant(I1, 0))
    module.functions.pop(IS_EXHAUSTED, None)


def _answer(function: Function, is_exhausted: Value) -> None:
    asking = (each for each in function.instructions() if each.callee_name == IS_EXHAUSTED)
    function.replace(dict.fromkeys(asking, is_exhausted))


def _stack_pointer(module: Module, builder: Builder) -> Value:
    return builder.call(module.declare("llvm.stacksave.p0", PTR, ()), ())


def _return(builder: Builder, call: Instruction) -> None:
    builder.ret(None if call.type is VOID else call)


def _with_limit(module: Module, function: Function) -> Function:
    """Move the body to a function that takes a limit. Outside callers start it with the first."""
    function.clear_attributes()  # what LLVM found out about its effects no longer holds
    arguments = [*function.arguments, Argument(I64, "stack.limit")]
    limited = module.define(f"{function.name}.deep", function.result, arguments)
    limited.blocks, limited.metadata = function.blocks, function.metadata
    limited.convention = function.convention
    function.blocks, function.metadata = [], {}
    function.arguments = [Argument(each.type, each.name) for each in function.arguments]
    builder = Builder(function.add_block("entry"))
    here = builder.cast("ptrtoint", _stack_pointer(module, builder), I64)
    limit = builder.binary("and", builder.sub(here, i64(_BORROWED)), i64(~_COUNT))
    _return(builder, builder.call(limited, (*function.arguments, limit)))
    return limited


def _check_limit(module: Module, function: Function, call: Instruction, moved: Function) -> None:
    """The caller checks, so that the leaves of a recursion, which are most of it, need not."""
    before = call.block
    direct = split_block(function, before, before.instructions.index(call))
    after = Builder(split_block(function, direct, 1))
    before.instructions.pop()
    builder, low = Builder(before), Builder(function.add_block("stack.low"))
    here = builder.cast("ptrtoint", _stack_pointer(module, builder), I64)
    builder.branch(builder.icmp("ult", here, function.arguments[-1]), low.block, direct)
    other = low.call(moved, call.operands)
    low.jump(after.block)
    if call.type is not VOID:
        result = after.phi(call.type, call.name)
        function.replace_uses({call: result})
        result.add_incoming(call, direct)
        result.add_incoming(other, low.block)


def _on_new_segment(module: Module, function: Function) -> Function:
    """It is not optimised: a slot of unknown size makes LLVM find its frame by a frame pointer."""
    *given, limit = arguments = [Argument(each.type, each.name) for each in function.arguments]
    name, attributes = f"{function.name}.moved", "cold noinline optnone"
    moved = module.define(name, function.result, arguments, attributes)
    builder, run, fail = (Builder(moved.add_block(each)) for each in ("entry", "run", "fail"))
    count = builder.add(builder.binary("and", limit, i64(_COUNT)), i64(1))
    size = builder.select(builder.icmp("ule", count, i64(_MOST_SEGMENTS)), i64(_SEGMENT), i64(-1))
    segment = builder.call(module.declare("PyMem_RawMalloc", PTR, (I64,)), (size,), "segment")
    builder.branch(builder.icmp("eq", segment, zero(PTR)), fail.block, run.block)
    failing = clone_function(module, function, f"{function.name}.exhausted")
    _answer(failing, constant(I1, 1))
    _return(fail, fail.call(failing, arguments))

    slot = run.emit(Instruction("alloca", PTR, (count,), element=I8, align=1))
    run.store(zero(I8), slot).flags = ("volatile",)
    lowest = run.add(run.cast("ptrtoint", segment, I64), i64(_RESERVE))
    next_limit = run.binary("or", run.binary("and", lowest, i64(~_COUNT)), count)
    top = run.binary("and", run.add(lowest, i64(_SEGMENT - _RESERVE - 1)), i64(-64))
    old, switch = _stack_pointer(module, run), module.declare("llvm.stackrestore.p0", VOID, (PTR,))
    run.call(switch, (run.cast("inttoptr", top, PTR),))
    result = run.call(function, (*given, next_limit))
    run.call(switch, (old,))
    run.call(module.declare("PyMem_RawFree", VOID, (PTR,)), (segment,))
    _return(run, result)
    return moved
