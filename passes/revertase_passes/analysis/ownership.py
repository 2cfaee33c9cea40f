"""Ownership: the handles and tapes that a function must release if it gives up at some point.

Going backwards from the returns, count what the rest of the function would release, or hand over
by storing it. Values that phis and selects join form a *web*. A web's counts are believed only if
no definition is asked for more than it supplies: one reference for an allocation, and none for an
argument. Then no path reaches a point with fewer, and releasing them now is only doing so early.
"""

import heapq
from collections import Counter, defaultdict
from collections.abc import Collection, Container, Iterable

from revertase_passes.analysis import demands
from revertase_passes.analysis.calls import Call, Calls
from revertase_passes.analysis.cfg import live_predecessors
from revertase_passes.analysis.demands import Cases, Counts, Fact, is_variable
from revertase_passes.analysis.partial_initialisation import (
    PartialInitialisation,
    kind_of,
    needs_whole,
)
from revertase_passes.ir import intrinsics
from revertase_passes.ir.graph import postorder, reverse_postorder
from revertase_passes.ir.patterns import base_of, choices_of
from revertase_passes.ir.values import Block, Function, Instruction, Value, int_of
from revertase_passes.marks.checkpoints import IS_COUNTED, POOLED

Release = tuple[str, Value]  # the name of a function to call, and its argument

LENT = "revertase.state"  # begins the name of a block that owns nothing, and that of its shadow

_MOST_CASES = 32
_MOST_CHANGES = 12  # of the demand at one block, before what still changes is doubted


class Ownership:
    """What `function` owns right after each of `points`, or on leaving if that ends a block.

    Memory in `borrowing` owns nothing that is stored in it.
    """

    def __init__(
        self,
        points: Container[Instruction],
        function: Function,
        calls: Calls,
        borrowing: Container[Value] = (),
    ) -> None:
        self._points, self._function = points, function
        self._calls, self._borrowing = calls, borrowing
        self._result_slots: set[Value] = set()
        self._joined: dict[Value, list[Value]] = defaultdict(list)
        self._releasers: dict[Value, str] = {}  # for the webs that are believed
        self._replaced: dict[Instruction, Instruction] = {}  # by store, the load that it ousts
        self._conditions: set[Value] = set()  # what is tested more than once
        self._born: list[Instruction] = []
        self._half_made: dict[Instruction, dict[Value, str]] = defaultdict(dict)
        self._found: dict[Instruction, Counts] = {}
        self._survey()
        if self._releasers:
            self._sources = live_predecessors(function)
            self._follow_initialisation()
            self._solve()

    def releases(self, point: Instruction) -> tuple[Release, ...]:
        counts, early = self._found.get(point, {}), self._half_made.get(point, {})
        unsure = self.unsure_at(point)
        whole = [
            (early.get(value, self._releasers[value]), value)
            for value, count in counts.items()
            if value in self._releasers and value not in unsure
            for _ in range(count)
        ]
        loose = [(name, v) for v, name in early.items() if self._kind(v) is Call.CREATE]
        return (*whole, *loose)

    def unsure_at(self, point: Instruction) -> set[Value]:
        """A count below zero is a reference yet to be taken, to what may be any of its web."""
        return set(self.web(v for v, count in self._found.get(point, {}).items() if count < 0))

    def web(self, values: Iterable[Value]) -> list[Value]:
        return postorder(values, self._joined.__getitem__)

    def _survey(self) -> None:
        counted: list[tuple[Value, str | None]] = []
        releaser, tested = self._calls.releaser(), Counter[Value]()
        for block in self._function.blocks:
            loaded: dict[object, Instruction] = {}
            for each in block.instructions:
                kind, operands = self._calls.kind(each), each.operands
                is_choice = each.opcode in ("phi", "select") and each.type.is_pointer
                if operands and (each.opcode == "br" or (is_choice and each.opcode == "select")):
                    tested[demands.fact_of(operands[0], True)[0]] += 1
                if is_choice:
                    for operand in filter(is_variable, choices_of(each)):
                        self._joined[each].append(operand)
                        self._joined[operand].append(each)
                elif each.opcode == "load" and each.type.is_pointer:
                    loaded[self._place(operands[0])] = each
                elif each.opcode == "store" and operands[0].type.is_pointer:
                    if load := loaded.pop(self._place(operands[1]), None):
                        self._replaced[each] = load
                elif kind in (Call.RETAIN, Call.RELEASE):
                    counted.append((operands[0], releaser))
                elif each.callee_name == intrinsics.TAPE_CLOSE:
                    counted.append((operands[0], intrinsics.TAPE_CLOSE))
                elif kind in (Call.DEFINED, Call.CUSTOM) and operands:
                    result, *others = map(base_of, operands)
                    self._result_slots.update(filter(self._is_tape, others))  # one is its shadow
                    self._result_slots.update(filter(_is_stack, [result]))
                elif kind in (Call.ALLOCATE, Call.CREATE):
                    counted += [(each, releaser)] * (kind is Call.ALLOCATE)
                    self._born += [each] * bool(self._calls.external(each).discard)
        for value, name in counted:
            if name and is_variable(value) and value not in self._releasers:
                self._releasers |= dict.fromkeys(self.web([value]), name)
        self._conditions.update(value for value, count in tested.items() if count > 1)

    def _place(self, address: Value) -> object:
        """The same for two addresses that are computed alike, each with a call for the payload."""
        steps: list[object] = []
        while isinstance(address, Instruction) and (
            address.opcode == "getelementptr" or self._kind(address) is Call.PAYLOAD
        ):
            steps += (address.callee, address.element, *address.operands[1:])
            address = address.operands[0]
        return address, *steps

    def _follow_initialisation(self) -> None:
        initialisation, fragile = (
            PartialInitialisation(self._calls, self._sources, self._points),
            set(),
        )
        for each in self._born:
            window: Collection[Instruction] = ()
            if self._kind(each) is Call.CREATE:
                window = list(initialisation.while_unstored(each, self._only_borrows))
            elif needs_whole(each):
                window = set(initialisation.while_half_made(each))
                fragile.update(self.web([each]))
                if any(user in window for user in self._joined[each]):
                    self._doubt([each])
            for point in filter(self._points.__contains__, window):
                self._half_made[point][each] = self._calls.external(each).discard or ""
        for each in self._function.instructions() if fragile else ():
            if self._calls.kind(each) is Call.UNKNOWN:  # it may fail halfway through a change
                self._doubt(fragile.intersection(each.operands))

    def _solve(self) -> None:
        order = [each for each in reverse_postorder(self._function) if each in self._sources][::-1]
        rank = {block: index for index, block in enumerate(order)}
        at_start: dict[Block, Cases] = {}
        changes = Counter[Block]()
        pending = [rank[block] for block in order if not block.successors]
        waiting = set(pending)
        while pending:
            waiting.remove(index := heapq.heappop(pending))
            block = order[index]
            demand = self._through(block, at_start)
            if demand != at_start.get(block):
                changes[block] += 1
                if changes[block] > _MOST_CHANGES:
                    self._doubt_differences([*demand.values(), *at_start[block].values()])
                at_start[block] = demand
                for source in {rank[each] for each in self._sources[block]} - waiting:
                    heapq.heappush(pending, source)
                    waiting.add(source)
        for counts in at_start.get(self._function.entry, {}).values():
            self._doubt([value for value, count in counts.items() if count > 0])

    def _through(self, block: Block, at_start: dict[Block, Cases]) -> Cases:
        """The demand after the phis of a block, from what is known so far of its successors."""
        nothing: Cases = {frozenset(): {}}
        onward = {
            each: demands.along_edge(block, each, at_start.get(each, nothing), self._conditions)
            for each in block.successors
            if each in self._sources
        }
        demand = demands.before_branch(block.terminator, onward) if onward else nothing
        if len(demand) > _MOST_CASES:
            demand = {frozenset(): demands.combined(max, demand.values())}
        demand = demands.gathered(
            (facts, {value: n for value, n in counts.items() if value in self._releasers})
            for facts, counts in demand.items()
        )
        if block.terminator in self._points:
            demand = demands.about_phis(demand)
            self._found[block.terminator] = demands.combined(min, demand.values())
        for each in reversed(block.instructions[len(block.phis) : -1]):
            if each in self._points:
                self._found[each] = demands.combined(max, demand.values())
                demand = {frozenset(): dict(self._found[each])}
            for facts, counts in demand.items():
                self._step_back(each, counts, facts)
        return demand

    def _step_back(self, each: Instruction, counts: Counts, facts: Container[Fact]) -> None:
        operands = each.operands
        if each.opcode == "select" and each in counts:
            self._step_over_selects(each, counts, facts)
        elif each in counts and counts.pop(each) > self._supply(each):
            self._doubt([each])
        if self._calls.kind(each) is Call.RETAIN:
            self._add(counts, operands[0], -1)
        elif self._releases(each):
            self._add(counts, operands[0], 1)
        elif each.opcode == "store" and not self._only_borrows(operands[1]):
            if (ousted := self._replaced.get(each)) and counts.get(ousted, 0) > 0:
                self._add(counts, ousted, -1)  # memory has let go of it
            self._add(counts, operands[0], 1)

    def _supply(self, definition: Instruction) -> int:
        kind = self._calls.kind(definition)
        if definition.callee_name in POOLED:
            return int_of(definition.operands[IS_COUNTED]) or 0
        if kind is Call.ALLOCATE:
            is_plain = not any(each.type.is_pointer for each in definition.operands)
            return is_plain or self._calls.external(definition).discard is not None
        if definition.opcode == "load":
            return base_of(definition.operands[0]) in self._result_slots
        return kind is Call.TAPE_OPEN

    def _step_over_selects(self, last: Instruction, counts: Counts, facts: Container[Fact]) -> None:
        """Rotated buffers are selects that, together, hold the same handles in every case."""
        members = set(self.web([last]))
        pending = [{value: counts.pop(value) for value in list(counts) if value in members}]
        cases: list[Counts] = []
        while pending and len(cases) < _MOST_CASES:
            case = pending.pop()
            selects = [v for v in case if isinstance(v, Instruction) and v.opcode == "select"]
            selects = [each for each in selects if each.block is last.block]
            alike = [each for each in selects if each.operands[0] is selects[0].operands[0]]
            if alike:
                for arm in (1, 2):
                    if demands.fact_of(alike[0].operands[0], arm == 2) not in facts:
                        chosen = {each: each.operands[arm] for each in alike}
                        pending.append(demands.substituted(case, chosen))
            else:
                cases.append(case)
        if pending:
            self._doubt([last])
        else:
            counts.update(demands.combined(max, cases))

    def _add(self, counts: Counts, value: Value, change: int) -> None:
        if value in self._releasers:
            counts[value] = counts.get(value, 0) + change
            if not counts[value]:
                del counts[value]

    def _doubt(self, values: Iterable[Value]) -> None:
        for each in self.web([value for value in values if value in self._releasers]):
            del self._releasers[each]

    def _doubt_differences(self, several: list[Counts]) -> None:
        self._doubt([value for each in several for value, _ in each.items() ^ several[0].items()])

    def _kind(self, value: Value) -> Call | None:
        return kind_of(value, self._calls)

    def _releases(self, each: Instruction) -> bool:
        return self._kind(each) is Call.RELEASE or each.callee_name == intrinsics.TAPE_CLOSE

    def _is_tape(self, root: Value) -> bool:
        return self._kind(root) in (Call.TAPE_ALLOC, Call.TAPE_TABLE)

    def _only_borrows(self, address: Value) -> bool:
        root = base_of(address)
        is_lent = root in self._borrowing or root.name.startswith(LENT)
        return is_lent or self._is_tape(root) or _is_stack(root)


def _is_stack(value: Value) -> bool:
    return isinstance(value, Instruction) and value.opcode == "alloca"
