"""Give synthesis its own copy of the code, which it may then change in place."""

from revertase_passes.analysis.cfg import raising_blocks
from revertase_passes.analysis.program import defined_callee
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.intrinsics import TAPE_MARK, TAPE_REWIND
from revertase_passes.ir.types import PTR, VOID
from revertase_passes.ir.values import Argument, Function, Instruction, Module
from revertase_passes.prepare.iterators import thread_loop_tests
from revertase_passes.prepare.raising import mark_raising_returns
from revertase_passes.prepare.raising_bodies import is_body_that_raises_through
from revertase_passes.utils.clone import clone_function


def isolate(module: Module, entry: Function, success: tuple[int, ...]) -> None:
    """Afterwards nothing calls `entry`, its raising returns are marked, and its live blocks reach
    only private copies of functions. Those have no attributes, which synthesis would falsify, and
    return anything wider than a status through memory.
    """
    copies: dict[Function, Function] = {}

    def copy_of(function: Function) -> Function:
        copy = clone_function(module, function, f"{function.name}.own")
        copy.clear_attributes()
        _return_through_memory(copy)
        return copy

    # Only the outermost call of a recursive entry is known to pass its exception on.
    if any(entry in each.inputs for each in module.instructions()):
        inner = clone_function(module, entry, f"{entry.name}.inner")
        for function in module.definitions():
            function.replace_uses({entry: inner})
    entry.clear_attributes()
    mark_raising_returns(module, entry, success)

    pending = [entry]
    while pending:
        function = pending.pop()
        thread_loop_tests(function)
        raising = raising_blocks(function)
        for call in [i for i in function.instructions() if i.block not in raising]:
            callee = defined_callee(call)
            if callee and function is entry and is_body_that_raises_through(call, raising):
                pending.append(copy_of(callee))
                mark_raising_returns(module, pending[-1], (0,))
                _redirect(function, call, pending[-1])
            elif callee:
                if callee not in copies:
                    copies[callee] = copy_of(callee)
                    pending.append(copies[callee])
                _redirect(function, call, copies[callee])


def remove_rewinds(module: Module) -> None:
    """If the code is itself a derivative, a reverse sweep of it needs all of its tape to last."""
    for function in module.definitions() if TAPE_REWIND in module.functions else ():
        function.remove({i for i in function.instructions() if i.calls(TAPE_MARK, TAPE_REWIND)})


def _return_through_memory(function: Function) -> None:
    if function.result is VOID or (function.result.is_int and function.result.bits <= 32):
        return
    result = Argument(PTR, "result")
    function.arguments.append(result)
    function.result = VOID
    for block in function.blocks:
        if block.terminator.opcode == "ret":
            Builder.before_terminator(block).store(block.terminator.operands.pop(), result)


def _redirect(caller: Function, call: Instruction, callee: Function) -> None:
    call.callee, call.call = callee, None
    if call.type is callee.result:
        return
    slot = Builder(caller.entry, 0).alloca(call.type, "result")
    builder = Builder.before(call, call.metadata)
    builder.call(callee, [*call.operands, slot])
    call.opcode, call.operands, call.callee, call.flags = "load", [slot], None, ()
    call.align = call.type.align
