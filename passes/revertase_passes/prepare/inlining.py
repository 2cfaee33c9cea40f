"""Decide what LLVM inlines: everything, short of recursion, a blow-up or an error message."""

from collections import Counter
from collections.abc import Collection

from revertase_passes.ir.attributes import attributes_in, with_attribute, without
from revertase_passes.ir.graph import postorder, predecessors, strong_components
from revertase_passes.ir.types import I32
from revertase_passes.ir.values import Block, Function, Instruction, Module, int_of
from revertase_passes.marks.parallel import is_body

GROWTH_BUDGET = 40_000  # instructions that copies of callees may add to a module
TINY = 40  # a function of this many instructions is inlined whatever the budget
KEPT_APART = "noduplicate"  # the attribute of a function whose copies would only slow compilation

_HINTS = ("noinline", "alwaysinline", "inlinehint", "optnone")


def internalise(module: Module, exported: Collection[str]) -> None:
    """Make the definitions named in `exported` visible outside the module, and no others."""
    for fn in module.definitions():
        fn.linkage = "" if fn.name in exported else "internal"
        fn.qualifiers = without(fn.qualifiers, ("hidden", "protected", "dllexport"))


def is_kept_apart(fn: Function) -> bool:
    return KEPT_APART in dict(attributes_in(fn.attributes))


def plan_inlining(module: Module, budget: int = GROWTH_BUDGET) -> None:
    """Mark each function that is not recursive `alwaysinline` or `noinline`, whatever it was."""
    calls = {fn: _calls_to_definitions(fn) for fn in module.definitions()}
    callees = {fn: [callee for _, callee in sites] for fn, sites in calls.items()}
    copies = Counter(callee for each in callees.values() for callee in each)
    hot = _hot_functions(calls)
    inlined_size: dict[Function, int] = {}
    for group in strong_components(calls, callees.__getitem__):
        for fn in group:
            for call, _ in calls[fn]:
                if call.call:
                    call.call = call.call._replace(attributes=without(call.call.attributes, _HINTS))
            size = sum(len(block.instructions) for block in fn.blocks)
            size += sum(inlined_size.get(callee, 0) for callee in callees[fn])
            growth = size * max(copies[fn] - 1, 0)
            if is_body(fn) or is_kept_apart(fn):
                _set_hint(fn, "noinline")
            elif len(group) > 1 or fn in callees[fn] or not copies[fn]:
                _set_hint(fn, "")
            elif size <= TINY or (fn in hot and (growth <= budget or not growth)):
                _set_hint(fn, "alwaysinline")
                inlined_size[fn], budget = size, budget - growth
            else:
                _set_hint(fn, "noinline")


def _calls_to_definitions(fn: Function) -> list[tuple[Instruction, Function]]:
    return [
        (each, each.callee)
        for each in fn.instructions()
        if isinstance(each.callee, Function) and not each.callee.is_declaration
    ]


def _hot_functions(calls: dict[Function, list[tuple[Instruction, Function]]]) -> set[Function]:
    """Those that something other than the making of an exception may call."""

    def hot_callees(fn: Function) -> list[Function]:
        cold = _about_to_raise(fn)
        return [callee for call, callee in calls[fn] if call.block not in cold]

    called = {callee for sites in calls.values() for _, callee in sites}
    roots = [fn for fn in calls if fn.linkage != "internal" or fn not in called]
    return set(postorder(roots, hot_callees))


def _about_to_raise(fn: Function) -> set[Block]:
    """Blocks that lead to `ret i32 1`, and otherwise only to passing on a callee's status.

    A guess, from the calling convention; a wrong one only leaves a call in place.
    """
    if fn.result is not I32:
        return set()
    raising, returning = [], []
    for block in fn.blocks:
        if block.terminator.opcode == "ret":
            status = block.terminator.operands[0]
            if int_of(status) == 1:
                raising.append(block)
            elif not (isinstance(status, Instruction) and status.opcode == "call"):
                returning.append(block)
    sources = predecessors(fn).__getitem__
    cold = set(postorder(raising, sources)).difference(postorder(returning, sources))
    return set() if fn.entry in cold else cold


def _set_hint(fn: Function, hint: str) -> None:
    fn.attributes = with_attribute(without(fn.attributes, _HINTS), hint)
