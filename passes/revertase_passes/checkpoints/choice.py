"""Choose the loops to checkpoint, from the lines whose tapes have passed the limit.

For each such line it is the outermost loop around it that is not checkpointed yet. So if a step is
still too large, the next failure goes one loop deeper.
"""

from collections.abc import Container, Iterator
from dataclasses import dataclass

from revertase_passes.activity.activity import Activity
from revertase_passes.analysis.loops import Loop, LoopForest
from revertase_passes.analysis.program import callees, defined_callee
from revertase_passes.checkpoints.loops import marked_loops
from revertase_passes.errors import Location
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.graph import postorder
from revertase_passes.ir.locations import LOCATION, location_of, location_of_copy
from revertase_passes.ir.types import I64, VOID
from revertase_passes.ir.values import Function, Instruction, Module, Value, i64, int_of
from revertase_passes.marks import checkpoints as marks
from revertase_passes.request import Line, Mode

_SHORT = 64  # trips of a loop that is not worth a guess


@dataclass(frozen=True)
class _Candidate:
    number: int  # the same for the same text
    function: Function
    loop: Loop


def mark_heavy_loops(activity: Activity, unfit: Container[int]) -> None:
    """A chosen loop's mark has `-1 - number` for its snapshots. `unfit` has such numbers."""
    program, chosen = activity.program, dict[_Candidate, None]()
    assert program.request.replay is not None
    nests = _Nests(activity)
    for lines in program.request.replay.heavy_lines:
        earlier = set(chosen)
        for nest in (nest for line in lines for nest in nests.around(line)):
            free = [each for each in nest if not (each in earlier or each.number in unfit)]
            chosen |= dict.fromkeys(free[:1])
            if program.request.mode is Mode.SPLIT:  # a pullback cannot start again
                chosen |= dict.fromkeys(e for e in free[1:] if _steps_in_time(e.loop, activity))
    for each in chosen:
        loop, module = each.loop, program.module
        location = _location(module, loop)
        token = Builder(loop.preheader, len(loop.preheader.instructions) - 1, location).call(
            module.declare(marks.ENTER, I64, ()), ()
        )
        Builder(loop.header, len(loop.header.phis), location).call(
            module.declare(marks.ITERATE, VOID, (I64, I64, I64)),
            (token, loop.trips or i64(0), i64(-1 - each.number)),
        )


def number_of(mark: Instruction) -> int | None:
    """That of a chosen loop, or None for one that the user has marked."""
    snapshots = int_of(mark.operands[2])
    return -1 - snapshots if snapshots is not None and snapshots < 0 else None


def _location(module: Module, loop: Loop) -> dict[str, str]:
    """That of its test: the latch, or else the first branch in the function that it is in."""
    ranks = {
        each: (len(at.chain()), each is not loop.latch.terminator, not each.targets, at.line)
        for each in loop.own_instructions()
        if (at := location_of(module, each)) and each.opcode != "phi"
    }
    return location_of_copy(min(ranks, key=ranks.__getitem__)) if ranks else {}


class _Nests:
    def __init__(self, activity: Activity) -> None:
        self._program = program = activity.program
        self._forests = {each: LoopForest(each) for each in program.functions}
        self._candidates: dict[Loop, _Candidate] = {}
        self._lines: dict[str | None, set[tuple[str, int]]] = {}
        for function, forest in self._forests.items():
            marked = {each.loop.header for each in marked_loops(function)}
            for loop in forest.loops:
                inside = [each for block in loop.blocks for each in block.instructions]
                is_recursive = function in callees(filter(None, map(defined_callee, inside)))
                is_free = not (loop.header in marked or is_recursive)
                if is_free and any(map(activity.is_active, inside)):
                    self._candidates[loop] = _Candidate(len(self._candidates), function, loop)

    def around(self, line: Line) -> Iterator[tuple[_Candidate, ...]]:
        """For each place that stands for the line: the loops around it, outermost first.

        Outlining adds calls to a line, so it is the places that have most of those.
        """
        wanted = frozenset(line)
        pending = [(self._program.entry, wanted, tuple[_Candidate, ...]())]
        seen, found = set(pending), dict[tuple[_Candidate, ...], int]()
        for function, missing, outer in pending:  # grows meanwhile
            for block in function.blocks:
                loops = postorder(filter(None, [self._forests[function].loop_of(block)]), _parent)
                own = (self._candidates.get(loop) for loop in loops)
                nest = tuple(dict.fromkeys((*outer, *filter(None, own))))
                for each in block.instructions:
                    rest, callee = missing - self._lines_of(each), defined_callee(each)
                    if rest.isdisjoint(line[:1]):
                        found[nest] = min(len(rest), found.get(nest, len(rest)))
                    if callee in self._forests and (callee, rest, nest) not in seen:
                        assert callee is not None
                        seen.add((callee, rest, nest))
                        pending.append((callee, rest, nest))
        return (nest for nest, lacking in found.items() if lacking == min(found.values()))

    def _lines_of(self, instruction: Instruction) -> set[tuple[str, int]]:
        node = instruction.metadata.get(LOCATION)
        if node not in self._lines:
            location: Location | None = location_of(self._program.module, instruction)
            self._lines[node] = {(e.file, e.line) for e in location.chain()} if location else set()
        return self._lines[node]


def _parent(loop: Loop) -> list[Loop]:
    return [loop.parent] if loop.parent else []


def _steps_in_time(loop: Loop, activity: Activity) -> bool:
    """Whether it updates the same state again and again, as against sweeping over an array."""
    if loop.trips is not None and 0 < (int_of(loop.trips) or 0) <= _SHORT:
        return False
    users = activity.program.users
    for phi in loop.header.phis[1:]:
        takers = {each.opcode for each in users.get(phi, ())}
        is_reduction = takers <= {"fadd", "fsub", "fcmp", "select", "phi"} and len(users[phi]) < 3
        is_reduction &= phi.incoming(loop.latch) in users[phi]
        if activity.points_to_active(phi) or (phi in activity.values and not is_reduction):
            return True

    def inputs(value: Value) -> list[Value]:
        return value.operands if isinstance(value, Instruction) and loop.defines(value) else []

    stores = (i for b in loop.blocks for i in b.instructions if i in activity.effects)
    for address in (p for each in stores for p in activity.program.calls.written_operands(each)):
        sources = [each for each in postorder([address], inputs) if loop.defines(each)]
        is_new = any(isinstance(v, Instruction) and v.callee for v in sources)
        if not is_new and set(loop.header.phis).isdisjoint(sources):
            return True
    return False
