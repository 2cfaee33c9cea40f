"""The objects that need a shadow.

If two pointers alias, so do their shadows; and a pointer has a shadow on every path or on none. So
objects that one pointer may point into are all shadowed or all not, which is how a `Const` array
that meets an active one gets a private shadow. Memory that holds a shadowed pointer is shadowed
too: its shadow holds the shadow pointer, and a copy of each integer, so that it is a valid
structure of its own.
"""

from collections import defaultdict

from revertase_passes.activity.activity import Activity
from revertase_passes.activity.interleaving import interleaved_objects
from revertase_passes.analysis.adjoint_schedule import ZERO_SHADOW, AdjointSchedule, schedule_of
from revertase_passes.analysis.aliases import Object, Origin
from revertase_passes.analysis.calls import Call
from revertase_passes.analysis.loops import LoopForest
from revertase_passes.ir.types import Type
from revertase_passes.ir.values import Instruction, Value
from revertase_passes.marks.checkpoints import pool_key
from revertase_passes.request import Activity as Annotation
from revertase_passes.request import Mode

_ACCESSES = (Call.COPY, Call.FILL, Call.ACCUMULATE, Call.PAYLOAD)


class Shadowed:
    def __init__(self, activity: Activity) -> None:
        self.activity = activity
        self.aliases = aliases = activity.aliases
        self.program = activity.program
        self._class = aliases.classes()
        self._members: dict[Object, list[Object]] = defaultdict(list)
        for each in aliases.objects:
            self._members[self._class[each]].append(each)
        returned = [each for call in activity.custom_calls for each in aliases.returned[call]]
        self.objects = self._close([*activity.objects, *activity.visible, *returned])
        self._refuse_foreign_memory()
        self._counted = self._counted_classes()
        self._interleaved = interleaved_objects(activity, self._class)
        self.recycled = self._recycled_allocations()

    def has_adjoint(self, instruction: Instruction) -> bool:
        """Whether the reverse sweep of its function has anything to do for it."""
        if self.activity.is_active(instruction):
            is_done = schedule_of(instruction) is AdjointSchedule.AT_ONCE
            return not is_done and ZERO_SHADOW not in instruction.metadata
        return instruction in self.recycled

    def has_shadow(self, value: Value) -> bool:
        return any(each in self.objects for each in self.aliases.places(value))

    def is_counted(self, handle: Value) -> bool:
        """Whether the shadow of a handle is a real handle, whose references are counted too.

        Otherwise the handle has no shadow, and its payload's is a block of the tape.
        """
        return any(self._class[each] in self._counted for each in self.aliases.places(handle))

    def holds_pointers(self, handle: Value) -> bool:
        return any(p.pointers for each in self.aliases.places(handle) for p in each.parts.values())

    def interleaved_type(self, value: Value) -> Type | None:
        """The element type, if this points into interleaved memory or is its very allocation."""
        for each in self.aliases.places(value):
            is_allocation = each.site is value and each.origin is Origin.HANDLE
            return self._interleaved.get(next(iter(each.parts.values())) if is_allocation else each)
        return None

    def fills_its_own_tangents(self, block: Value) -> bool:
        """Whether this is a block of tape tables in which each row's tangents are stored before
        they are loaded, so that its shadow need not start as zero.
        """
        tables = [table for each in self.aliases.places(block) for table in each.parts.values()]
        cells = (cell for table in tables for cell in self.activity.varied.cells.get(table, ()))
        is_unshared = all(len(self._members[self._class[table]]) == 1 for table in tables)
        return bool(tables) and is_unshared and all(span.stride for span, *_ in cells)

    def is_structure(self, pointer: Value) -> bool:
        """Whether the integers stored through `pointer` are copied to its shadow."""
        return any(
            each.pointers or each.parts or each.prefix or (each.region and each.region.is_result)
            for each in self.aliases.places(pointer)
            if each in self.objects
        )

    def private_regions(self) -> frozenset[int]:
        """The regions that the caller gave no shadow, but that need one."""
        return frozenset(
            index
            for index, each in enumerate(self.aliases.regions)
            if each in self.objects and each.region and each.region.activity is Annotation.CONST
        )

    def _close(self, seeds: list[Object]) -> set[Object]:
        implies: dict[Object, list[Object]] = defaultdict(list)
        for each in self.aliases.objects:
            if each.whole:
                implies[each].append(each.whole)
            for target in each.held:
                implies[target].append(each)
        for copy in self.program.instructions:
            if self.program.calls.kind(copy) is Call.COPY:
                sources = [each for each in self.aliases.places(copy.operands[1]) if each.pointers]
                for target in self.aliases.places(copy.operands[0]):
                    implies[target] += sources
        found: set[Object] = set()
        pending = [each for each in seeds if each is not self.aliases.unknown]
        while pending:
            if (each := pending.pop()) not in found:
                for member in self._members[self._class[each]]:
                    found.add(member)
                    pending += implies[member]
        return found

    def _refuse_foreign_memory(self) -> None:
        """Foreign memory has no shadow, so no access may reach it and, at times, a shadow too."""
        used = {self._class[each] for each in self.activity.objects}
        used |= {self._class[each] for each in self.objects if each.pointers or each.parts}
        foreign = (Origin.UNKNOWN, Origin.OPAQUE)
        mixed = used & {self._class[each] for each in self.objects if each.origin in foreign}
        for each in self.program.live if mixed else ():
            is_access = (
                each.opcode in ("load", "store") or self.program.calls.kind(each) in _ACCESSES
            )
            for pointer in each.operands[each.opcode == "store" :] if is_access else ():
                if any(
                    self._class[target] in mixed
                    for target in self.aliases.places(pointer)
                    if target.origin in foreign
                ):
                    cause = "it may be active data or foreign memory [foreign-data]"
                    raise self.activity.refuse(each, "this access to memory", cause)

    def _counted_classes(self) -> set[Object]:
        if self.program.request.mode is Mode.FORWARD:
            return {self._class[each] for each in self.objects}
        counted = [target for each in self.aliases.objects for target in each.held]
        for call in self.program.instructions:
            kind = self.program.calls.kind(call)
            if kind is Call.PAYLOAD and not self.program.direct_allocation(call):
                counted += self.aliases.places(call.operands[0])
            elif kind in (Call.CREATE, Call.RESHAPE):
                counted += self.aliases.places(call if kind is Call.CREATE else call.operands[0])
            elif kind is Call.ALLOCATE and any(each.type.is_pointer for each in call.operands):
                counted += self.aliases.places(call)  # its destructor must run on the shadow too
        return {self._class[each] for each in counted if each in self.objects}

    def _recycled_allocations(self) -> dict[Instruction, bool]:
        """Allocations, in loops or from pools, whose shadows are reused; and whether each is dead
        by the time that it is made again. If not, a shadow is reused when its address is.

        Such a shadow is scratch space that each allocation overwrites, so the allocation has an
        adjoint: to clear it. A new array per time step then costs no more memory than it did.
        """
        forests = {function: LoopForest(function) for function in self.activity.functions}
        found, stored = {}, {target.site for each in self.aliases.objects for target in each.held}
        for call in self.program.live:
            if self.program.calls.kind(call) is Call.ALLOCATE and self.has_shadow(call):
                forest = forests.get(self.program.owner[call.block])
                is_plain = not self.is_counted(call) and not self.holds_pointers(call)
                if forest and (pool_key(call) or (is_plain and forest.loop_of(call.block))):
                    found[call] = not (call in stored or self._is_handed_on(call, forest))
        return found

    def _is_handed_on(self, allocation: Instruction, forest: LoopForest) -> bool:
        loop = forest.loop_of(allocation.block)
        while loop:
            carried = (each for phi in loop.header.phis for each in self.aliases.places(phi))
            if any(each.site is allocation for each in carried):
                return True
            loop = loop.parent
        return False
