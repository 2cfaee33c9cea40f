"""Overwrite analysis: the loads that give the same value if repeated in the reverse sweep."""

from collections import defaultdict
from collections.abc import Iterable

from revertase_passes.analysis.adjoint_schedule import schedule_of
from revertase_passes.analysis.aliases import Aliases, Object, Origin
from revertase_passes.analysis.callbacks import exposed_objects, is_callback
from revertase_passes.analysis.calls import Call
from revertase_passes.analysis.loops import Loop, LoopForest
from revertase_passes.analysis.program import defined_callee
from revertase_passes.ir.graph import postorder, predecessors, strong_components
from revertase_passes.ir.values import Block, Function, Instruction, Value
from revertase_passes.marks.checkpoints import UNSEEN
from revertase_passes.request import Mode


def _mask(objects: Iterable[Object]) -> int:
    mask = 0
    for each in objects:
        mask |= 1 << each.number
    return mask


def written_objects(aliases: Aliases) -> set[Object]:
    """Every object that the program may write, on its way to an exception too."""
    program = aliases.program
    pointers = (p for i in program.instructions for p in program.calls.written_operands(i))
    return {each for p in pointers for each in aliases.places(p)} | {
        *aliases.escaped,
        *aliases.movable,
    }


def rearranged_objects(aliases: Aliases) -> set[Object]:
    """Every object in which the program may store a pointer, or change the number of slots."""
    found = {*aliases.escaped, *aliases.movable}
    for each in aliases.program.instructions:
        kind = aliases.program.calls.kind(each)
        if each.opcode == "store":
            value, address = each.operands
            if value.type.is_pointer or aliases.places(value):
                found.update(aliases.places(address))
        elif kind in (Call.COPY, Call.FILL):
            found.update(target for target in aliases.places(each.operands[0]) if target.pointers)
        elif kind is Call.RESHAPE:
            found.update(aliases.places(each.operands[0]))
    return found


class Overwrites:
    """Sets of objects are bit masks here, as there is one per instruction."""

    def __init__(self, aliases: Aliases) -> None:
        self._aliases = aliases
        self._program = program = aliases.program
        self._writes: dict[Instruction, int] = {}
        self._writers: dict[Object, list[Instruction]] = defaultdict(list)
        for instruction in (each for each in program.live if UNSEEN not in each.metadata):
            for pointer in program.calls.written_operands(instruction):
                places = aliases.places(pointer)
                self._writes[instruction] = self._writes.get(instruction, 0) | _mask(places)
                for each in places:
                    self._writers[each].append(instruction)
        callbacks = [each for each in program.live if each.callee and is_callback(each, program)]
        self._exposed = exposed_objects(aliases, callbacks)
        exposed = _mask(self._exposed)
        self._writes.update({call: self._writes.get(call, 0) | exposed for call in callbacks})
        self._add_writes_of_calls()
        self._later: dict[Instruction, int] = {}
        for function in program.functions:
            self._scan(function)
        self._after_return = self._written_after_return()
        self._refilled: dict[Object, set[Block] | None] = {}
        self._predecessors = {b: p for f in program.functions for b, p in predecessors(f).items()}
        self._created = {
            each
            for call in program.instructions
            if program.calls.kind(call) is Call.CREATE
            for each in aliases.places(call)
        }
        self._rearranged = rearranged_objects(aliases)
        self._holders: dict[Object, list[Object]] = defaultdict(list)
        for holder in aliases.regions:
            for target in [*holder.held, *holder.parts.values()]:
                self._holders[target].append(holder)

    def obstacle(self, load: Instruction, pointer: Value) -> str | None:
        """Why a load, or a call with a custom rule, cannot read through `pointer` again."""
        places = self._aliases.places(pointer)
        if not places or (load.flags and not load.callee):
            return "reads memory that may change"
        function = self._program.owner[load.block]
        later = self._later[load] | self._after_return[function]
        for each in places:
            if reason := self._is_unstable(each, function):
                return reason
            if later >> each.number & 1 and not self._is_only_refilled(each, load):
                return f"reads `{_name(each)}`, which is overwritten later"
        return None

    def writers_of(self, pointer: Value) -> list[Instruction] | None:
        """All that may change what the entry reads there, if only its instructions can."""
        places, entry = self._aliases.places(pointer), self._program.entry
        if not places or any(self._is_unstable(o, entry) or o in self._exposed for o in places):
            return None
        return [writer for each in places for writer in self._writers[each]]

    def is_written_after(self, call: Instruction, each: Object) -> bool:
        """Whether `each` may be written between `call` and its turn in the reverse sweep."""
        later = self._later[call] | self._after_return[self._program.owner[call.block]]
        return any(
            later >> o.number & 1 or o in self._aliases.escaped for o in (each, each.whole) if o
        )

    def may_be_dropped(self, each: Object) -> bool:
        """Whether the kernel may make one of the caller's structures let go of it."""
        owners = postorder(self._holders[each], self._holders.__getitem__) if each.region else ()
        return any(owner in self._rearranged for owner in owners)

    def written_in_loops(self, forest: LoopForest) -> dict[Loop, int]:
        masks = dict.fromkeys(forest.loops, 0)
        for loop in reversed(forest.loops):
            for instruction in loop.own_instructions():
                masks[loop] |= self._writes.get(instruction, 0)
            if loop.parent:
                masks[loop.parent] |= masks[loop]
        return masks

    def is_steady(self, load: Instruction, written: int) -> bool:
        """Whether `load` reads the same from the same address while only `written` is written."""
        places = self._aliases.places(load.operands[0])
        is_private = all(
            each.origin in (Origin.REGION, Origin.HEAP, Origin.STACK, Origin.TAPE)
            and each not in self._aliases.escaped
            and each not in self._aliases.movable
            for each in places
        )
        return bool(places) and is_private and not load.flags and not _mask(places) & written

    def _is_unstable(self, each: Object, reader: Function) -> str | None:
        is_split = self._program.request.mode is Mode.SPLIT
        awaits_pullback = is_split and reader not in self._program.reversed_at_once
        if awaits_pullback and each.is_live_global:
            return "reads a global array, which the caller may overwrite before the pullback"
        if each.is_read_only:
            return None
        if each.origin is Origin.STACK:
            return "reads a stack slot that does not outlive the forward sweep"
        if each.is_foreign or each.origin is Origin.GLOBAL or each in self._aliases.escaped:
            return "reads memory that external code may change"
        if (
            each in self._aliases.movable
            or each.parts
            or (each.whole and each.whole in self._created)
        ):
            return "reads a container that may grow or be freed"
        if awaits_pullback and each in self._aliases.outliving:
            return f"reads `{_name(each)}`, which the caller may overwrite before the pullback"
        if self.may_be_dropped(each):
            return f"reads `{_name(each)}`, which its owner may let go of"
        return None

    def _add_writes_of_calls(self) -> None:
        program = self._program
        total: dict[Function, int] = defaultdict(int)
        for instruction, mask in self._writes.items():
            total[program.owner[instruction.block]] |= mask
        for group in reversed(strong_components(program.functions, program.calling)):
            mask = 0
            for function in group:
                mask |= total[function]
            for function in group:
                for call in program.callers[function]:
                    self._writes[call] = mask
                    total[program.owner[call.block]] |= mask

    def _scan(self, function: Function) -> None:
        """Note what may be written after each load and call, before `function` returns."""
        onward: dict[Block, int] = {}
        for group in strong_components([function.entry], self._program.live_successors):
            after = inside = 0
            for block in group:
                for instruction in block.instructions:
                    inside |= self._writes.get(instruction, 0)
                for successor in self._program.live_successors(block):
                    after |= onward.get(successor, 0)
            is_cycle = len(group) > 1 or group[0] in group[0].successors
            for block in group:
                onward[block] = after | inside
                later = onward[block] if is_cycle else after
                for instruction in reversed(block.instructions):
                    if defined_callee(instruction):
                        self._later[instruction] = later
                    later |= self._writes.get(instruction, 0)
                    if instruction.opcode in ("load", "call"):
                        self._later.setdefault(instruction, later)

    def _written_after_return(self) -> dict[Function, int]:
        program = self._program
        after: dict[Function, int] = defaultdict(int)
        for group in strong_components(program.functions, program.calling):
            mask = 0
            for call in (call for function in group for call in program.callers[function]):
                if schedule_of(call) is None:
                    mask |= self._later[call] | after[program.owner[call.block]]
            after.update(dict.fromkeys(group, mask))
        return after

    def _is_only_refilled(self, each: Object, load: Instruction) -> bool:
        """Whether all later writes go to a newer allocation, as with a temporary in a loop."""
        if each not in self._refilled:
            self._refilled[each] = self._blocks_before_writes(each)
        blocks = self._refilled[each]
        if blocks is None or load.block in blocks:
            return False
        assert isinstance(each.site, Instruction)
        if self._program.owner[load.block] is not self._program.owner[each.site.block]:
            return False
        rest = load.block.instructions[load.block.instructions.index(load) :]
        return not any(self._writes.get(later, 0) >> each.number & 1 for later in rest)

    def _blocks_before_writes(self, each: Object) -> set[Block] | None:
        """The blocks from whose end a write to `each` is reached without allocating it anew."""
        program, site, writers = self._program, each.site, self._writers[each]
        if not isinstance(site, Instruction) or each in self._exposed:
            return None
        if not all(map(schedule_of, program.callers[program.owner[site.block]])):
            return None  # another call of the same function may come before the reverse sweep
        for writer in writers:
            for pointer in program.calls.written_operands(writer):
                is_direct = program.direct_allocation(pointer) is site
                if each in self._aliases.places(pointer) and not is_direct:
                    return None

        def earlier(block: Block) -> list[Block]:
            return [] if block is site.block else self._predecessors[block]

        return set(postorder((b for writer in writers for b in earlier(writer.block)), earlier))


def _name(each: Object) -> str:
    kind = "global" if each.is_live_global else "local"
    return each.region.name if each.region else f"a {kind} array ({each!r})"
