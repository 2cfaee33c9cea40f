"""Borrowed handles: the caller keeps an argument alive, so its views need count no references.

Each count is an atomic operation, for the shadow too, and costs more than a short row's arithmetic.
"""

from revertase_passes.analysis.calls import Call, Calls
from revertase_passes.ir.graph import postorder
from revertase_passes.ir.patterns import choices_of, users_among
from revertase_passes.ir.values import Function, Instruction, Value, zero

_COUNTING = (Call.RETAIN, Call.RELEASE)


def borrow_handles(entry: Function, calls: Calls) -> None:
    """Drop every count of an argument that is not handed over."""
    users, dropped = users_among(entry.instructions()), set[Instruction]()

    def choices_with(handle: Value) -> list[Instruction]:
        return [each for each in users[handle] if choices_of(each)]

    for handle in entry.arguments:
        counts = [each for each in users[handle] if calls.kind(each) in _COUNTING]
        if not counts:
            continue
        others = (
            each
            for value in (handle, *postorder(choices_with(handle), choices_with))
            for each in users[value]
            if not (value is handle and calls.kind(each) is Call.PAYLOAD)
        )
        if all(choices_of(each) or calls.kind(each) in _COUNTING for each in others):
            dropped.update(counts)
            for each in choices_with(handle):  # null is not counted
                each.operands = [zero(v.type) if v is handle else v for v in each.operands]
    entry.remove(dropped)
