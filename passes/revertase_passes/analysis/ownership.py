"""Which handles and tapes a function owns at some points, so that it can give up without a leak.

Going backwards from the returns, count what the rest of the function would release, or hand over
by storing it. Values that phis and selects join form a *web*. A web's counts are believed only if
every path agrees on them, none is negative, and they come to one at each allocation and to zero at
any other definition. Releasing those now is what the function would have done later.

A handle with a destructor is left out, as its contents may be half written: all but a tape's owner.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable

from revertase_passes.analysis.calls import Call, Calls
from revertase_passes.analysis.cfg import live_predecessors, returning_blocks
from revertase_passes.ir import intrinsics
from revertase_passes.ir.graph import postorder
from revertase_passes.ir.values import Argument, Block, Function, Instruction, Value

Counts = dict[Value, int]
Release = tuple[Function, Value]  # a function to call, and its argument

_MOST_CASES = 32


def releases_after(
    points: Container[Instruction], function: Function, calls: Calls, borrowing: Container[Value]
) -> dict[Instruction, tuple[Release, ...]]:
    """What to release on leaving right after each point. `borrowing` memory owns nothing in it."""
    return _Ownership(function, calls, borrowing).after(points)


class _Ownership:
    def __init__(self, function: Function, calls: Calls, borrowing: Container[Value]) -> None:
        self._function, self._calls, self._borrowing = function, calls, borrowing
        self._doubted: set[Value] = set()
        self._result_slots: set[Value] = set()
        self._joined: dict[Value, list[Value]] = defaultdict(list)
        released: dict[Value, Function] = {}
        for each in function.instructions():
            if each.opcode in ("phi", "select") and each.type.is_pointer:
                for operand in filter(_is_variable, each.operands[each.opcode == "select" :]):
                    self._joined[each].append(operand)
                    self._joined[operand].append(each)
            elif isinstance(each.callee, Function) and each.operands:
                if self._releases(each) and _is_variable(each.operands[0]):
                    released[each.operands[0]] = each.callee
                elif calls.kind(each) in (Call.DEFINED, Call.CUSTOM):
                    result, *others = map(_root, each.operands)
                    self._result_slots.update(filter(self._is_tape, others))  # one is its shadow
                    self._result_slots.update(filter(_is_stack, [result]))
        self._releasers: dict[Value, Function] = {}
        for value, releaser in released.items():
            if value not in self._releasers:
                self._releasers |= dict.fromkeys(self._web([value]), releaser)

    def after(self, points: Container[Instruction]) -> dict[Instruction, tuple[Release, ...]]:
        if not self._releasers:
            return {}
        sources = live_predecessors(self._function)
        at_end: dict[Block, Counts] = {block: {} for block in returning_blocks(self._function)}
        pending, found = list(at_end), {}
        while pending:
            block = pending.pop()
            counts = dict(at_end[block])
            for each in reversed(block.instructions[len(block.phis) :]):
                if each in points:
                    found[each] = dict(counts)
                self._step_back(each, counts)
            if block is self._function.entry:
                self._doubted.update(counts)
            for source in sources[block]:
                phis = {phi: phi.incoming(source) for phi in block.phis if phi in counts}
                on_edge = _substituted(counts, phis)
                if source not in at_end:
                    at_end[source] = on_edge
                    pending.append(source)
                self._doubted.update(value for value, _ in at_end[source].items() ^ on_edge.items())
        self._doubted.update(v for each in found.values() for v, count in each.items() if count < 0)
        doubted = set(self._web(self._doubted))
        return {
            point: tuple(
                (self._releasers[value], value)
                for value, count in counts.items()
                if value not in doubted
                for _ in range(count)
            )
            for point, counts in found.items()
        }

    def _step_back(self, each: Instruction, counts: Counts) -> None:
        kind, operands = self._calls.kind(each), each.operands
        if each.opcode == "select" and each in counts:
            self._step_over_selects(each, counts)
        elif each in self._releasers:
            count = counts.pop(each, 0)
            is_plain = kind is Call.ALLOCATE and not self._has_destructor(each)
            is_returned = each.opcode == "load" and _root(operands[0]) in self._result_slots
            if count != (is_plain or kind is Call.TAPE_OPEN) and not (is_returned and count == 1):
                self._doubted.add(each)
        if kind is Call.RETAIN:
            self._add(counts, operands[0], -1)
        elif self._releases(each):
            self._add(counts, operands[0], 1)
        elif each.opcode == "store" and not self._only_borrows(root := _root(operands[1])):
            self._add(counts, operands[0], 1)
            if self._kind(operands[0]) is Call.TAPE_OPEN and self._kind(root) is Call.PAYLOAD:
                assert isinstance(root, Instruction)
                if self._has_destructor(owner := root.operands[0]):
                    self._add(counts, owner, -1)  # it is whole from here on

    def _step_over_selects(self, last: Instruction, counts: Counts) -> None:
        """Rotated buffers are selects that, together, hold the same handles in every case."""
        members = set(self._web([last]))
        pending = [{value: counts.pop(value) for value in list(counts) if value in members}]
        cases: list[Counts] = []
        while pending and len(cases) < _MOST_CASES:
            case = pending.pop()
            selects = [v for v in case if isinstance(v, Instruction) and v.opcode == "select"]
            alike = [each for each in selects if each.operands[0] is selects[0].operands[0]]
            if alike:
                pending += (_substituted(case, {s: s.operands[i] for s in alike}) for i in (1, 2))
            else:
                cases.append(case)
        if pending or any(case != cases[0] for case in cases):
            self._doubted.add(last)
        counts.update(cases[0])

    def _add(self, counts: Counts, value: Value, change: int) -> None:
        if value in self._releasers:
            counts[value] = counts.get(value, 0) + change
            if not counts[value]:
                del counts[value]

    def _kind(self, value: Value) -> Call | None:
        return self._calls.kind(value) if isinstance(value, Instruction) else None

    def _releases(self, each: Instruction) -> bool:
        return self._kind(each) is Call.RELEASE or each.callee_name == intrinsics.TAPE_CLOSE

    def _has_destructor(self, handle: Value) -> bool:
        operands = handle.operands if isinstance(handle, Instruction) else []
        return self._kind(handle) is Call.ALLOCATE and any(o.type.is_pointer for o in operands)

    def _is_tape(self, root: Value) -> bool:
        return self._kind(root) in (Call.TAPE_ALLOC, Call.TAPE_TABLE)

    def _only_borrows(self, root: Value) -> bool:
        return self._is_tape(root) or _is_stack(root) or root in self._borrowing

    def _web(self, values: Iterable[Value]) -> list[Value]:
        return postorder(values, self._joined.__getitem__)


def _substituted(counts: Counts, replacements: dict[Instruction, Value]) -> Counts:
    result: Counts = defaultdict(int)
    for value, count in counts.items():
        result[replacements.get(value, value) if isinstance(value, Instruction) else value] += count
    return {value: count for value, count in result.items() if count and _is_variable(value)}


def _root(address: Value) -> Value:
    while isinstance(address, Instruction) and address.opcode == "getelementptr":
        address = address.operands[0]
    return address


def _is_variable(value: Value) -> bool:
    return isinstance(value, Instruction | Argument)


def _is_stack(value: Value) -> bool:
    return isinstance(value, Instruction) and value.opcode == "alloca"
