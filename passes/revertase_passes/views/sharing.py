"""Which marked results a write could tell from views, were they copies: see `marks.views`."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from revertase_passes.activity.varied import Varied
from revertase_passes.analysis.aliases import Aliases, Object, Origin, reachable
from revertase_passes.analysis.callbacks import is_callback
from revertase_passes.analysis.calls import Call
from revertase_passes.analysis.program import callees, defined_callee
from revertase_passes.analysis.spans import START
from revertase_passes.disjoint_sets import DisjointSet
from revertase_passes.ir.graph import postorder, predecessors
from revertase_passes.ir.values import Block, Function, Instruction, Value, int_of
from revertase_passes.marks import views as marks


class CopyAliases(Aliases):
    """Aliases in which each marked result is an object of its own."""

    def _visit_view(self, call: Instruction) -> None:
        self._include(call, [(self._at(call, Origin.HEAP), START)])


@dataclass(eq=False)
class Link:
    call: Instruction
    result: Object
    sources: list[Object]
    carries: marks.Carries

    @property
    def form(self) -> Value:
        return self.call.operands[0]


@dataclass
class Family:
    """Links, and the objects that they join directly or through one another."""

    links: list[Link] = field(default_factory=list)
    objects: set[Object] = field(default_factory=set)


def families(aliases: CopyAliases, varied: Varied) -> list[Family]:
    links, joined = [], DisjointSet(aliases.objects)
    first_of_call: dict[Value, Object] = {}  # one form serves all the results of a call
    for call in aliases.program.live:
        if call.calls(marks.LINK):
            (result,) = aliases.places(call.operands[1])
            inside = reachable(aliases.places(call.operands[3]))  # a container's arrays
            sources = [each for each in inside if not (each.pointers or each.parts)]
            carries = marks.Carries(int_of(call.operands[-2]) or 0)
            assert isinstance(result.site, Instruction)
            if _passes_tangents(varied, result.site):
                carries |= marks.Carries.TO_RESULT
            links.append(Link(call, result, sources, carries))
            for each in (*links[-1].sources, first_of_call.setdefault(links[-1].form, result)):
                joined.merge(result, each)
    found: dict[Object, Family] = defaultdict(Family)
    for link in links:
        found[joined[link.result]].links.append(link)
        found[joined[link.result]].objects.update((link.result, *link.sources))
    return list(found.values())


def _passes_tangents(varied: Varied, data: Instruction) -> bool:
    """Whether an inactive function's own code has run, as it does in a transposed rule."""
    return bool(varied.data_in(data.operands[3:]))


class Sharing:
    """The order of the reads and writes of one family."""

    def __init__(self, aliases: CopyAliases, family: Family) -> None:
        self._aliases, self._program, self.family = aliases, aliases.program, family
        self._writes = {each: to for each in self._program.live if (to := self._written(each))}
        self._live_out: dict[Value, set[Block]] = {}

    @cached_property
    def writes(self) -> dict[Instruction, set[Object]]:
        """Those that may follow a link, with the objects that each may write."""
        return {w: self._writes[w] for link in self.family.links for w in self._writes_after(link)}

    @cached_property
    def lendings(self) -> list[Instruction]:
        """The calls that may hand a copy to foreign code, whose source is read afterwards."""
        results = {link.result for link in self.family.links}

        def lends(call: Instruction) -> bool:
            return is_callback(call, self._program) and not results.isdisjoint(self._given(call))

        calls = [each for each in self._program.live if each.callee and lends(each)]
        lenders = self._program.with_callers(map(self._function, calls))
        calls += (each for function in lenders for each in self._program.callers[function])
        calls = [c for c in calls if any(self._follows(e.call, c) for e in self.family.links)]
        return [c for c in calls if self._is_read_after(c, self.family.objects - results)]

    def lendings_of(self, link: Link) -> list[Instruction]:
        """Those that follow it, and are given its result or a view of that."""

        def views(source: Object) -> list[Object]:
            return [each.result for each in self.family.links if source in each.sources]

        results = postorder([link.result], views)
        given = (call for call in self.lendings if not self._given(call).isdisjoint(results))
        return [call for call in given if self._follows(link.call, call)]

    def _given(self, call: Instruction) -> set[Object]:
        return set(reachable(o for each in call.operands for o in self._aliases.places(each)))

    def is_visible(self) -> bool:
        """Whether one object may be written, and another of the same memory read afterwards."""
        sources = {each for link in self.family.links for each in link.sources}
        for link in self.family.links:
            others = self.family.objects - {link.result}
            is_source_read = self._is_read_after(self._last_of(link), others) or (
                link.result in sources and self._outlasts_its_turn(link)
            )
            for write in self._writes_after(link):
                hit = self._writes[write]
                if link.result in hit and is_source_read:
                    return True
                if not hit.isdisjoint(others) and self._is_read_after(write, {link.result}):
                    return True
        return False

    def is_local(self) -> bool:
        """Whether one function has all links and writes, and needs only each link's last run."""
        links = self.family.links
        places = {self._function(each) for each in (*self.writes, *(link.call for link in links))}

        def origins(link: Link) -> list[Link]:
            return [e for e in links if e.result in link.sources and e.result is not link.result]

        is_cyclic = any(link in postorder(origins(link), origins) for link in links)
        return len(places) == 1 and not is_cyclic and not any(map(self._outlasts_its_turn, links))

    def _written(self, write: Instruction) -> set[Object]:
        """With all that it calls, except in what those allocate themselves."""
        callee = defined_callee(write)
        inside = (
            each for one in callees([callee] if callee else []) for each in one.instructions()
        )
        pointers = [p for each in inside for p in self._written_pointers(each)]
        pointers = [each for each in pointers if not self._program.direct_allocation(each)]
        places = (
            self._aliases.places(each) for each in (*self._written_pointers(write), *pointers)
        )
        return self.family.objects.intersection(each for one in places for each in one)

    def _written_pointers(self, write: Instruction) -> Iterator[Value]:
        """Foreign code is not counted: see `lendings`."""
        if self._program.calls.kind(write) is not Call.UNKNOWN:
            yield from self._program.calls.written_operands(write)

    def _allocation_of(self, write: Instruction) -> Instruction | None:
        """The allocation whose latest result is all of the family that `write` may write."""
        objects, pointers = self._writes[write], list(self._written_pointers(write))
        if defined_callee(write) and objects.isdisjoint(self._stored):
            pointers = write.operands
        ours = (each for each in pointers if not objects.isdisjoint(self._aliases.places(each)))
        found = set(map(self._program.direct_allocation, ours))
        return found.pop() if len(found) == 1 else None

    def _function(self, instruction: Instruction) -> Function:
        return self._program.owner[instruction.block]

    def _last_of(self, link: Link) -> Instruction:
        return [each.call for each in self.family.links if each.form is link.form][-1]

    def _writes_after(self, link: Link) -> list[Instruction]:
        """A call stands for its callee's writes. A caller's count if the result may reach it."""
        function = self._function(link.call)
        is_returned = function is not self._program.entry and link.result in self._stored
        inside = callees([function])
        return [
            each
            for each in self._writes
            if self._follows(link.call, each, self._allocation_of(each))
            or (is_returned and self._function(each) not in inside)
        ]

    def _follows(
        self, first: Instruction, second: Instruction, barrier: Instruction | None = None
    ) -> bool:
        """Whether a path leads from one to the other, and not through `barrier`."""

        def onward(block: Block) -> list[Block]:
            is_barred = barrier is not None and barrier.block is block
            return [] if is_barred else self._program.live_successors(block)

        below = first.block.instructions[first.block.instructions.index(first) + 1 :]
        if met := next((each for each in below if each is second or each is barrier), None):
            return met is second
        if barrier and barrier.block is second.block:  # which it dominates
            return False
        return second.block in postorder(self._program.live_successors(first.block), onward)

    def _outlasts_its_turn(self, link: Link) -> bool:
        """Whether an earlier result of the same call may be read after a later one is made."""
        if not self._follows(link.call, link.call):
            return False
        newest = link.result.site
        older = (v for v in self._pointers({link.result}) if v is not newest)
        last = self._last_of(link)
        return link.result in self._stored or any(
            self._is_live(each, last) for each in older if not self._is_between(each, link)
        )

    def _is_between(self, value: Value, link: Link) -> bool:
        """Whether LLVM has put this address, made from the newest result, among its links."""
        while isinstance(value, Instruction) and value.opcode == "getelementptr":
            value = value.operands[0]
        return value is link.result.site

    def _is_read_after(self, point: Instruction, objects: set[Object]) -> bool:
        function = self._function(point)
        for each in objects:
            site = each.site
            if each.region:
                is_callers = each.region.is_needed or function is not self._program.entry
            else:
                is_local = isinstance(site, Instruction) and self._function(site) is function
                is_callers = each.is_foreign or not is_local
            if is_callers or each in self._stored or each in self._aliases.escaped:
                return True
        return any(self._is_live(value, point) for value in self._pointers(objects))

    @cached_property
    def _stored(self) -> set[Object]:
        """Objects whose address is in memory, where any code may find it."""
        holders = (o for o in self._aliases.objects if not (o.region and o.region.is_result))
        return {each for holder in holders for each in holder.held}

    def _pointers(self, objects: set[Object]) -> list[Value]:
        return [v for v in self._program.users if not objects.isdisjoint(self._aliases.places(v))]

    def _is_live(self, value: Value, point: Instruction) -> bool:
        """Whether `value` is made before `point` has run, and used after."""
        block = point.block
        below = block.instructions[block.instructions.index(point) + 1 :]
        if value in below:
            return False
        return any(value in each.operands for each in below) or block in self._blocks_left(value)

    def _blocks_left(self, value: Value) -> set[Block]:
        """The blocks at whose end `value` is live."""
        if value not in self._live_out:
            home = value.block if isinstance(value, Instruction) else None
            ends: list[Block] = []
            sources: dict[Block, list[Block]] = {}
            for user in self._program.users[value]:
                if user.block not in sources:
                    sources |= predecessors(self._function(user))
                if user.block in self._program.raising:
                    continue
                if user.opcode == "phi":
                    ends += (
                        b for v, b in zip(user.operands, user.targets, strict=True) if v is value
                    )
                elif user.block is not home:
                    ends += sources[user.block]
            self._live_out[value] = set(postorder(ends, lambda b: [] if b is home else sources[b]))
        return self._live_out[value]
