"""Release what a function owns when it raises. A kernel does not, and shadows would leak with it.

Each edge into the raising blocks notes what is owned there, and each raising return releases that.
The releases that those blocks made themselves go. A web that they use in any other way, as when an
exception holds an array, is left as it is.
"""

from collections import Counter
from collections.abc import Collection, Iterable

from revertase_passes.analysis.calls import Call, Calls
from revertase_passes.analysis.cfg import RAISES, raising_blocks
from revertase_passes.analysis.ownership import Ownership, Release
from revertase_passes.analysis.program import Program
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.graph import postorder
from revertase_passes.ir.patterns import base_of, choices_of
from revertase_passes.ir.types import PTR, VOID
from revertase_passes.ir.values import Argument, Block, Function, Instruction, Module, Value, zero
from revertase_passes.prepare.raising import mark_raising_returns
from revertase_passes.utils.ssa import promote_slots

_BORROWING = (Call.RELEASE, Call.PAYLOAD, Call.TAPE_KEEP, Call.RESHAPE, Call.DEFINED)
_Slot = tuple[str, Value | None, int]  # what releases it, whose it is if that matters, and which
_LEAKS_FROM_HERE, _EXCEPTION = "numba_exception_output", "excinfo"


def release(module: Module, builder: Builder, releases: Iterable[Release]) -> None:
    for name, value in releases:
        builder.call(module.functions.get(name) or module.declare(name, VOID, (PTR,)), (value,))


def branches_that_raise(function: Function) -> list[Instruction]:
    raising = raising_blocks(function)
    live = (block for block in function.blocks if block not in raising)
    return [block.terminator for block in live if not raising.isdisjoint(block.successors)]


def spare_arguments(function: Function, calls: Calls) -> None:
    """An outlined loop took raising blocks with it, which release what is its caller's to release.

    What it has retained itself is released all the same, by `unwind`.
    """
    for block in raising_blocks(function):
        releases = (each for each in block.instructions if calls.kind(each) is Call.RELEASE)
        sources = {each: postorder(each.operands[:1], choices_of) for each in releases}
        block.remove({i for i in sources if any(isinstance(v, Argument) for v in sources[i])})


def unwind_beforehand(program: Program) -> None:
    """For a program whose handles are about to move to memory, where `Ownership` loses them."""
    for function in program.functions:
        if branches := branches_that_raise(function):
            if function is not program.entry:
                spare_arguments(function, program.calls)
            ownership = Ownership(set(branches), function, program.calls)
            unwind(program.module, function, program.calls, branches, ownership, is_early=True)


def unwind_rule(module: Module, function: Function, calls: Calls) -> None:
    """For the function of a custom rule, whose callees hold the copies that it made for them."""
    if any(calls.kind(each) is Call.RELEASE for each in function.instructions()):
        mark_raising_returns(module, function, (0,))
        branches = branches_that_raise(function)
        unwind(module, function, calls, branches, Ownership(set(branches), function, calls))
        for block in function.blocks:
            block.terminator.metadata.pop(RAISES, None)


def unwind(
    module: Module,
    function: Function,
    calls: Calls,
    branches: Collection[Instruction],
    ownership: Ownership,
    is_early: bool = False,
) -> None:
    """`branches` are those that raise, and are among the points of `ownership`.

    If it `is_early`, no two values share a phi, which would make analyses take them for one.
    """
    among = raising_blocks(function) if branches else set()
    raising = [block for block in function.blocks if block in among]
    owned = {branch: ownership.releases(branch) for branch in branches}
    held = set(ownership.web(value for each in owned.values() for _, value in each))
    excluded = [value for branch in branches for value in ownership.unsure_at(branch)]
    held.difference_update(excluded, ownership.web(_otherwise_used(raising, held, calls)))
    if not held:
        return
    slots: dict[_Slot, Instruction] = {}
    contents: dict[Instruction, dict[_Slot, Value]] = {each: {} for each in branches}
    for branch, releases in owned.items():
        taken = Counter[tuple[str, Value | None]]()
        for name, value in sorted(releases, key=lambda each: isinstance(each[1], Instruction)):
            if value in held:
                taken[kind := (name, value if is_early else None)] += 1
                contents[branch][key := (*kind, taken[kind])] = value
                slots[key] = slots.get(key) or Builder(function.entry, 0).alloca(PTR, "owned")
    for branch, values in contents.items():
        for key, slot in slots.items():
            Builder.before_terminator(branch.block).store(values.get(key, zero(PTR)), slot)
    for block in raising:
        own = (each for each in block.instructions if calls.kind(each) is Call.RELEASE)
        block.remove({each for each in own if each.operands[0] in held})
        if block.terminator.opcode == "ret":
            end = Builder.before_terminator(block)
            release(module, end, [(name, end.load(PTR, at)) for (name, *_), at in slots.items()])
    promote_slots(function, slots.values())
    _hide_raises(module)


def _otherwise_used(raising: list[Block], held: set[Value], calls: Calls) -> list[Value]:
    used: list[Value] = []
    for each in (each for block in raising for each in block.instructions):
        kind = calls.kind(each)
        if each.opcode not in ("phi", "select", "icmp"):
            used += [each] if kind in _BORROWING else [each, *each.operands]
        source = base_of(each.operands[1]) if kind is Call.COPY else None
        if isinstance(source, Instruction) and source.opcode == "alloca":  # a callee's result
            used += (v for v in held if isinstance(v, Instruction) and v.opcode == "load")
    return [value for value in used if value in held]


def _hide_raises(module: Module) -> None:
    """LLVM's `refprune` drops a retain whose other paths all raise, taking those to leak.

    It knows a raise by a marked store to a pointer of this name. Code that is linked in later has
    the mark but no longer the name; and in a caller that inlines this code, it is the other way.
    """
    for function in module.definitions():
        for argument in function.arguments:
            argument.name = "raised" if argument.name == _EXCEPTION else argument.name
        for each in function.instructions():
            each.metadata.pop(_LEAKS_FROM_HERE, None)
