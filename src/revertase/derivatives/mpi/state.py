"""The hidden variables of a kernel that passes messages: a count of steps, and tables of buffers.

They are locals of a new entry, and are handed down to each function that needs them. So the passes
see which arrays a wait may write, and a snapshot or a restart puts the count back unaided.

Code that is not *joined* to the other ranks calls numba-mpi's own functions instead, as foreign
code. That is the code of a rule, and a derivative that is differentiated again.
"""

from dataclasses import replace

from revertase.derivatives.mpi.primitives import ALONE, COUNTER, KEEP, KEEPS, KEPT, symbol_of
from revertase.runtime.mpi.actions import REALS, Action, Order
from revertase.runtime.mpi.session import SLOTS
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.graph import postorder
from revertase_passes.ir.parser import parse_module
from revertase_passes.ir.printer import print_module
from revertase_passes.ir.types import FLOATS, I1, I32, I64, PTR, array
from revertase_passes.ir.values import (
    Argument,
    Function,
    Instruction,
    Module,
    Value,
    constant,
    globals_in,
    i64,
    zero,
)
from revertase_passes.marks.messages import IS_JOINED, Communication
from revertase_passes.request import Activity, Mode, Request
from revertase_passes.utils.rewriter import rewrite

_MARKS = (IS_JOINED, COUNTER, KEEP, KEPT, KEEPS, ALONE)

_State = dict[str, Value]  # under `IS_JOINED`, `COUNTER`, and each of `REALS` that has a table


def with_state(request: Request) -> tuple[Request, bool]:
    """Replaces the marks. Says too whether the entry is joined."""
    module = parse_module(request.ir)
    entry, functions = module.functions[request.entry], module.definitions()
    calls: dict[Value | None, list[tuple[Function, Instruction]]] = {}
    named = {
        e for v in module.variables.values() if v.initialiser for e in globals_in(v.initialiser)
    }
    for function in functions:
        for each in function.instructions():
            calls.setdefault(each.callee, []).append((function, each))
            named.update(symbol for operand in each.operands for symbol in globals_in(operand))
    is_joined = request.is_last_order and ALONE not in module.functions

    def callers(callee: Function) -> list[Function]:
        """Those whose signatures are ours to change."""
        found = (caller for caller, _ in calls.get(callee, ()) if caller not in named)
        return [each for each in found if each is entry or each.linkage == "internal"]

    marks = [each for each in module.functions.values() if each.name.startswith(_MARKS)]
    needing = [f for f in postorder(marks, callers) if f.blocks] if is_joined else []
    if entry not in needing:
        needing = []
    keys = [COUNTER, *(real for real in REALS if KEEP + real in module.functions)]
    absent: _State = {IS_JOINED: zero(I1), **dict.fromkeys(keys, zero(PTR))}
    states: dict[Function, _State] = {}
    for function in needing:
        added = {key: Argument(value.type) for key, value in absent.items()}
        function.arguments += added.values()
        states[function] = dict(added)
    for function in needing:
        for caller, call in calls.get(function, ()):
            call.operands += states.get(caller, absent).values()
    for function in dict.fromkeys(caller for mark in marks for caller, _ in calls.get(mark, ())):
        _replace_marks(function, states.get(function, absent))
    for mark in marks:
        del module.functions[mark.name]
    name = _new_entry(module, request, entry, keys).name if needing else request.entry
    return replace(request, ir=print_module(module), entry=name), bool(needing)


def _replace_marks(function: Function, state: _State) -> None:
    def replacement(builder: Builder, call: Instruction) -> Value | None:
        if not call.calls(*_MARKS):
            return None
        name = call.callee_name or ""
        table = state.get(name.rpartition(".")[2])
        if call.calls(KEEPS):
            return constant(I1, table is not None)
        if table is None:
            return state.get(name) or zero(call.type)
        slot = builder.element(PTR, table, call.operands[0])
        return (
            builder.load(PTR, slot) if call.calls(KEPT) else builder.store(call.operands[1], slot)
        )

    rewrite(function, replacement)


def _new_entry(module: Module, request: Request, kernel: Function, keys: list[str]) -> Function:
    own = [Argument(e.type, e.name) for e in kernel.arguments[: len(request.parameters)]]
    for argument, original in zip(own, kernel.arguments, strict=False):
        argument.attributes = original.attributes
    entry = module.define(f"{kernel.name}.joined", I32, own)
    entry.linkage, kernel.linkage = kernel.linkage, "internal"
    builder = Builder(entry.add_block("entry"))
    counter = builder.alloca(I64, "steps")
    tables = [builder.alloca(array(PTR, SLOTS), f"buffers.{real}") for real in keys[1:]]
    builder.store(i64(0), counter)
    state, result = [constant(I1, 1), counter, *tables], request.regions[0]
    if request.mode is not Mode.REVERSE or result.activity is Activity.CONST:
        builder.ret(builder.call(kernel, [*own, *state]))
        return entry

    # The result passes through one more step, whose adjoint decides its seed.
    ((_, real),) = result.floats
    value, answer = builder.alloca(FLOATS[real], "result"), builder.alloca(I64, "answer")
    status = builder.call(kernel, [value, *own[1:], *state])
    numbers = *(ord(real[0]), FLOATS[real].size) * 2, 0, 0
    for name in ("returned", "seeded"):
        raised, onward = Builder(entry.add_block("raised")), Builder(entry.add_block(name))
        builder.branch(builder.icmp("eq", status, zero(I32)), onward.block, raised.block)
        raised.ret(status)
        builder = onward
        if name == "returned":
            index = builder.load(I64, counter)
            order = Order(value, value, answer, i64(Action.RESULT), index, *map(i64, numbers))
            operands = [zero(PTR), zero(PTR), *order]
            symbol = symbol_of(Communication.RESULT, real, real)
            status = builder.call(module.declare(symbol, I32, [v.type for v in operands]), operands)
    builder.store(builder.load(FLOATS[real], value), own[0])
    builder.ret(zero(I32))
    return entry
