"""Independent loops: those reversed one iteration at a time, so that their tapes do not grow.

If a loop hands on nothing active but sums, each iteration can be reversed as soon as it has run,
provided that the sums' adjoints are known by then. For other loops, see `deferral`.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

from revertase_passes.activity.activity import Activity
from revertase_passes.analysis.adjoint_schedule import schedule_of
from revertase_passes.analysis.aliases import Object, Origin
from revertase_passes.analysis.calls import Call
from revertase_passes.analysis.loops import Loop, LoopForest
from revertase_passes.analysis.nests.iterations import Nests, name_of
from revertase_passes.analysis.program import called_in, callees, defined_callee
from revertase_passes.analysis.reachability import Blocks, Reachability
from revertase_passes.ir.graph import postorder
from revertase_passes.ir.values import Block, Function, Instruction, Value
from revertase_passes.marks.parallel import is_body
from revertase_passes.request import Mode
from revertase_passes.tape.deferral import Deferral, Deferrals
from revertase_passes.tape.forecast import taped_depths
from revertase_passes.tape.repeatable import Repeatable
from revertase_passes.tape.reruns import NoRerunError
from revertase_passes.tape.sums import ONE, Seed, Slope, Sum, Sums

_AT_ONCE = "Each iteration of this loop is reversed as soon as it has run."
_NOT_LINEAR = "its sum is not used linearly, with a slope known beforehand"
_DEEPEST = 4  # each level is one more function, and there is little left to save


@dataclass(frozen=True)
class Independent:
    """Each sum's adjoint is in the result, or is that of a deferred loop's sum times a slope."""

    loop: Loop
    seeds: dict[Sum, tuple[Value | Sum, Slope]]
    deferral: Deferral | None = None


class IndependentLoops:
    """`chosen` has parents before children. `passed_over` says why other loops keep a tape."""

    def __init__(self, activity: Activity, function: Function | None = None) -> None:
        self._activity = activity
        self._aliases, self._program = activity.aliases, activity.program
        self.function = function or self._program.entry
        self.nests = Nests(self._aliases, self.function)
        self.dominators, self._forest = self.nests.code.dominators, self.nests.forest
        self._reachability = Reachability(self._program, self.dominators)
        self._sums = Sums(activity, self._forest, self._reachability)
        self.chosen: dict[Loop, Independent] = {}
        self.passed_over: dict[Loop, str] = {}
        loops = [each for each in self._forest.loops if each.depth <= _DEEPEST]
        for loop in loops:
            if loop.parent in self.chosen or not self._is_in_chosen(loop):
                self._consider(loop)
        for loop in loops:
            if not (self._is_in_chosen(loop) or any(map(loop.encloses, self.chosen))):
                self._defer(loop, None)

    def verdicts(self) -> dict[Loop, str]:
        """What becomes of each loop that was a candidate and would have a tape."""
        found = {loop: f"This loop is taped: {why}." for loop, why in self.passed_over.items()}
        for loop, plan in self.chosen.items():
            found[loop] = plan.deferral.describe() if plan.deferral else _AT_ONCE
        return found

    def _is_in_chosen(self, loop: Loop) -> bool:
        return any(each in self.chosen for each in self.nests.code.around(loop.header))

    @cached_property
    def _deferrals(self) -> Deferrals:
        return Deferrals(self._activity, self.nests, self._repeatable)

    @cached_property
    def _repeatable(self) -> Repeatable:
        return Repeatable(self._aliases, {})

    @cached_property
    def _taped(self) -> dict[Loop, int]:
        return taped_depths(self._activity, self._repeatable, self._forest, self.dominators)

    def _consider(self, loop: Loop) -> None:
        if (sums := self._sums.carried_by(loop)) is None:
            return
        is_first = self.function is self._program.entry and not loop.parent
        has_seeds = loop.parent in self.chosen or (
            is_first and self._program.request.mode is Mode.REVERSE
        )
        if sums and has_seeds and (self._taped[loop] >= loop.depth or self._branches(loop)):
            reason = self._carried_in_memory(loop, self._body(loop))
            seeds = {s: seed for s in sums if not reason and (seed := self._seed(s, loop))}
            if len(seeds) == len(sums):
                self.chosen[loop] = Independent(loop, seeds)
                return
            self.passed_over[loop] = reason or _NOT_LINEAR
        if loop.parent not in self.chosen:
            self._defer(loop, sums)

    def _defer(self, loop: Loop, sums: list[Sum] | None) -> None:
        """With `sums`, as a whole; otherwise step by step."""
        try:
            deferral = self._deferral(loop, sums)
        except NoRerunError as error:
            if sums is not None or loop not in self.passed_over:
                self.passed_over[loop] = str(error)
            return
        if deferral:
            seeds: dict[Sum, tuple[Value | Sum, Slope]] = {each: (each, ONE) for each in sums or ()}
            self.chosen[loop] = Independent(loop, seeds, deferral)

    def _deferral(self, loop: Loop, sums: list[Sum] | None) -> Deferral | None:
        kinds = map(self._program.calls.kind, loop.own_instructions())
        if not loop.children and {Call.DEFINED, Call.CUSTOM}.isdisjoint(kinds):
            return None
        if sums is None:
            return self._deferrals.of_steps(loop)
        return self._deferrals.of_items(loop, has_sums=bool(sums))

    def _branches(self, loop: Loop) -> bool:
        """Whether an innermost loop makes a choice, and so had better run only once."""
        innermost = (each for each in postorder([loop], lambda x: x.children) if not each.children)
        return any(
            len(self.dominators.predecessors[block]) > 1
            for each in innermost
            for block in each.own_blocks[1:]
        )

    def _seed(self, total: Sum, loop: Loop) -> tuple[Value | Sum, Slope] | None:
        source: Value | Sum
        if loop.parent is None:
            seed: Seed | None = self._sums.seed_in_result(total, loop)
            if seed is None:
                return None
            source, slope, onward = seed.address, seed.slope, ONE
        else:
            outer = self.chosen[loop.parent].seeds
            if (share := self._sums.share_of(total, loop, list(outer))) is None:
                return None
            slope, (source, onward) = share[1], outer[share[0]]
        factors = [factor for *_, factor in slope if factor is not None]
        is_known = all(map(self._repeatable.is_speculatable, self.late_inputs(factors, loop)))
        return (source, slope + onward) if is_known else None

    def late_inputs(self, values: list[Value], loop: Loop) -> list[Instruction]:
        """What must be computed again for `values` to be known before `loop`, operands first."""

        def late(operands: list[Value]) -> list[Instruction]:
            made = (each for each in operands if isinstance(each, Instruction))
            return [i for i in made if not self.dominators.dominates(i.block, loop.preheader)]

        return postorder(late(values), lambda i: [] if i.opcode == "phi" else late(i.operands))

    def _body(self, loop: Loop) -> list[Instruction]:
        def onward(block: Block) -> list[Block]:
            return [] if block is loop.latch else self._program.live_successors(block)

        return [each for block in postorder([loop.header], onward) for each in block.instructions]

    def _objects(self, pointers: list[Value]) -> Iterator[Object]:
        return (each for pointer in pointers for each in self._aliases.places(pointer))

    def _written(self, instruction: Instruction) -> Iterator[Object]:
        return self._objects(self._program.calls.written_operands(instruction))

    def _scratch_of(self, loop: Loop, body: list[Instruction]) -> dict[Object, None]:
        """What is older than the loop, and has a shadow that it writes."""
        # Shadows that hold pointers are written in the forward sweep, whatever is active.
        effects = self._activity.effects
        writes = (o for i in body for o in self._written(i) if i in effects or o.pointers)
        return dict.fromkeys(each for each in writes if not _is_made_in(each, loop))

    def zero_shadows(self, loop: Loop) -> list[tuple[Value, Value]]:
        """The start and size of each array whose shadow is zero between a loop's iterations."""
        plain = [each for each in self._scratch_of(loop, self._body(loop)) if not each.pointers]
        if self.chosen[loop].deferral:
            plain = [o for o in plain if self.nests.is_private(loop, o, self._activity.is_active)]
        return [found for each in plain if (found := self.nests.allocation(each, loop.preheader))]

    def _carried_in_memory(self, loop: Loop, body: list[Instruction]) -> str | None:
        """Why an adjoint may not reach memory early, or leave it early."""
        activity, calls = self._activity, self._program.calls
        if any(map(defined_callee, body)):
            return "it calls a function that is not inlined"
        if any(self._aliases.places(phi) for phi in (*loop.header.phis, *loop.exit.phis)):
            return "it hands an array on to the next iteration"
        scratch = self._scratch_of(loop, body)
        for each in scratch:
            if not self.nests.is_private(loop, each, self._counts_as_read(each)):
                return f"{name_of(each)} may carry values out of an iteration"
        if any(calls.kind(each) in (Call.RESHAPE, Call.UNKNOWN) for each in body):
            return "it changes a container, or calls external code"

        accesses = (i for i in body if activity.is_active(i) and (i.callee or i.opcode == "load"))
        read = dict.fromkeys(each for i in accesses for each in self._objects(i.operands))
        later = self._reachability.reached(loop.exit, loop.parent.latch if loop.parent else None)
        if later & self._active_calls:
            return "a call that follows it may overwrite what it reads"
        for each in read:
            if later & self._active_writes.get(each, 0) and each not in scratch:
                return f"{name_of(each)} is overwritten after it"
        return None

    @cached_property
    def _active_calls(self) -> Blocks:
        return self._reachability.set_of(
            block
            for block in self.dominators.order
            if any(
                i.callee in self._activity.functions or schedule_of(i) for i in block.instructions
            )
        )

    @cached_property
    def _active_writes(self) -> dict[Object, Blocks]:
        found: dict[Object, Blocks] = {}
        for block, bit in self._reachability.bit.items():
            effects = (each for each in block.instructions if each in self._activity.effects)
            for each in (each for effect in effects for each in self._written(effect)):
                found[each] = found.get(each, 0) | bit
        return found

    def _counts_as_read(self, each: Object) -> Callable[[Instruction], bool]:
        return lambda instruction: bool(each.pointers) or self._activity.is_active(instruction)


def schedule_loops(activity: Activity) -> list[IndependentLoops]:
    """For each function that has loops, and is reversed with its caller and in no other way."""
    program, found = activity.program, list[IndependentLoops]()
    in_bodies = (block for each in program.functions if is_body(each) for block in each.blocks)
    threaded = callees(called_in(in_bodies))
    barred = {*program.reversed_at_once, *program.recursive, *threaded} - {program.entry}
    for function in (each for each in program.functions if each in activity.functions):
        if function not in barred and (function is program.entry or LoopForest(function).loops):
            found.append(IndependentLoops(activity, function))
    plans = (each.deferral for loops in found for each in loops.chosen.values())
    copied = {program.owner[i.block] for each in plans if each for i in each.rerun.called}
    return [each for each in found if each.function not in copied]


def _is_made_in(each: Object, loop: Loop) -> bool:
    return each.origin is not Origin.STACK and each.site is not None and loop.defines(each.site)
