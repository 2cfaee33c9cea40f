"""Deferral: the choice to run a loop with no tape, and again in the reverse sweep.

A loop over *items* hands on nothing active but sums and what it writes to memory. It runs again as
a whole, and each iteration is reversed at once. Any other loop may do so *step by step*, from the
last, each from a copy of the state that it started with.
"""

from dataclasses import dataclass, replace
from functools import cached_property

from revertase_passes.activity.activity import Activity
from revertase_passes.analysis.aliases import Object
from revertase_passes.analysis.calls import Call
from revertase_passes.analysis.loops import Loop
from revertase_passes.analysis.nests.accesses import Access, Effect
from revertase_passes.analysis.nests.conditions import TRUE
from revertase_passes.analysis.nests.iterations import Nests
from revertase_passes.analysis.program import defined_callee
from revertase_passes.ir.values import Instruction, Value, int_of
from revertase_passes.marks.parallel import is_body
from revertase_passes.request import Mode
from revertase_passes.tape.extents import Extents
from revertase_passes.tape.forecast import Forecast
from revertase_passes.tape.nests import Nest, nest_around
from revertase_passes.tape.repeatable import Repeatable
from revertase_passes.tape.reruns import NoRerunError, Rerun
from revertase_passes.tape.stand_ins import StandIns
from revertase_passes.tape.steps import StepCosts

_FEWEST_TRIPS = 8  # a shorter loop has little tape to save
_ITEMS = "This loop runs with no tape, and again, an iteration at a time, in the reverse sweep."
_STEPS = "Each step of this loop runs with no tape, and again in the reverse sweep."


@dataclass(frozen=True)
class Deferral:
    """Items that may write the same element run again `is_downward`, from the last."""

    rerun: Rerun
    stand_ins: StandIns
    is_downward: bool = False
    tables: tuple[tuple[Nest, Instruction], ...] = ()  # of an iteration, and a value in each
    rows: tuple[tuple[Loop, Instruction], ...] = ()  # and what it tapes in loops of unknown length

    def describe(self) -> str:
        text = _STEPS if self.rerun.is_stepwise else _ITEMS
        copies = [each.copy for each in self.stand_ins.all if each.copy]
        for when, is_once in (("at each step", False), ("beforehand", True)):
            if names := dict.fromkeys(each.name for each in copies if bool(each.before) == is_once):
                text += f" Copied {when}: {', '.join(names)}."
        return text


class Deferrals:
    """For the loops of one function. None means that there is plainly nothing to gain. Any other
    loop that must be taped raises `NoRerunError`.
    """

    def __init__(self, activity: Activity, nests: Nests, repeatable: Repeatable) -> None:
        self._activity, self._nests, self._repeatable = activity, nests, repeatable
        self._program, self._code = activity.program, nests.code
        self._forecasts: dict[Loop, Forecast] = {}

    def of_items(self, loop: Loop, *, has_sums: bool) -> Deferral | None:
        if any(map(self._activity.aliases.places, (*loop.header.phis, *loop.exit.phis))):
            return None
        body, forecast = self._nests.body(loop), self._forecast(loop)
        if any(self._program.calls.kind(each) is Call.CUSTOM for each in body):
            return self._if_it_pays(loop, is_stepwise=False)  # no vector can hold such items
        deep = [i for i in (*forecast.taped, *forecast.reread) if self._depth(i) > loop.depth]
        if not deep:
            return None
        outputs = [a for group in self._outputs(loop).values() for a in group if self._writes(a)]
        is_combined = self._program.request.mode is Mode.REVERSE
        is_plain_sum = has_sums and is_combined and not (outputs or loop.parent or forecast.stale)
        if not is_plain_sum:
            arrays = [*outputs, *self._nests.accesses(forecast.stale)]
            axes = max((self._axes(each, loop) for each in arrays), default=0)
            is_larger = max(map(self._depth, deep)) - loop.depth >= axes
            if _is_short(loop) or not (is_larger or any(map(self._is_sequential, deep))):
                return None
        return self.whole(loop)

    def of_steps(self, loop: Loop) -> Deferral | None:
        carried = (*loop.header.phis, *loop.exit.phis)
        if any(phi in self._activity.values and not phi.type.is_float for phi in carried):
            return None
        return self._if_it_pays(loop, is_stepwise=True)

    def whole(self, loop: Loop) -> Deferral:
        """For a loop that hands on no pointer."""
        rerun, stand_ins = self._rerun(loop, is_stepwise=False)
        if self._adjoints_commute(loop, rerun):
            return self._sized(Deferral(rerun, stand_ins))
        carries = not rerun.needed.isdisjoint(loop.header.phis[1:])
        if carries or loop.trips is None or stand_ins.changing:
            raise NoRerunError("its iterations may depend on each other")
        return self._sized(Deferral(rerun, stand_ins, is_downward=True))

    def _if_it_pays(self, loop: Loop, *, is_stepwise: bool) -> Deferral | None:
        costs = StepCosts(self._activity, self._nests, loop, self._forecast(loop))
        if _is_short(loop) or not costs.may_pay():
            return None
        if is_stepwise:
            found = self._sized(Deferral(*self._rerun(loop, is_stepwise=True)))
        else:
            found = self.whole(loop)
        if not costs.pays(found.rerun, found.stand_ins):
            raise NoRerunError("a second run would cost more than it saves")
        return found

    def _rerun(self, loop: Loop, *, is_stepwise: bool) -> tuple[Rerun, StandIns]:
        rerun = Rerun(self._activity, self._nests, loop, is_stepwise=is_stepwise)
        if is_body(self._code.function) and not self._can_be_surveyed(rerun):
            raise NoRerunError("threads must know its addresses before they reverse it")
        return rerun, StandIns(rerun, self._activity, self._nests, self._repeatable.overwrites)

    def _can_be_surveyed(self, rerun: Rerun) -> bool:
        """Whether the shadows that threads share can be bounded without running the loop."""
        nests, loop, calls = self._nests, rerun.loop, self._program.calls
        checks = (each for each in rerun.own if each.targets and each not in rerun.passed)
        allocating = {each.block for each in rerun.own if calls.kind(each) is Call.ALLOCATE}
        may_raise = any(
            not self._program.raising.isdisjoint(each.targets) and each.block not in allocating
            for each in checks
        )
        if may_raise or loop.parent or rerun.is_stepwise or not loop.trips:
            return False
        for each in nests.accesses(filter(self._activity.is_active, rerun.own)):
            sites = (target.site for target in nests.aliases.places(each.pointer))
            if each.size is None or not all(site in self._code.position for site in sites):
                base = nests.address(each).base
                if not (base and Extents(nests).reaches(base, [each], loop)):
                    return False
        return True

    @cached_property
    def _obstacles(self) -> dict[Value, str]:
        return self._repeatable.obstacles(self._code.forest, self._code.dominators)

    def _forecast(self, loop: Loop) -> Forecast:
        if loop not in self._forecasts:
            body = self._nests.body(loop)
            self._forecasts[loop] = Forecast(self._activity, self._obstacles, loop, body)
        return self._forecasts[loop]

    def _sized(self, deferral: Deferral) -> Deferral:
        """With what a split forward sweep needs, to see whether the reruns will fit."""
        if self._program.request.mode is not Mode.SPLIT:
            return deferral
        loop, code = deferral.rerun.loop, self._code
        forecast, found, rows = self._forecast(loop), [], []
        for each in (*forecast.taped, *forecast.reread):
            inner = code.forest.loop_of(each.block)
            if inner is None:
                continue
            axes = within = [x for x in code.around(each.block) if not x.encloses(loop)]
            if each.opcode == "load":
                moving = Extents(self._nests).axes(each.operands[0], each.block, loop)
                axes = [x for x in axes if x in moving or self._overwrites(x, each)]
            nest = inner.trips and nest_around(inner, code.forest, code.dominators)
            if isinstance(nest, Nest) and loop in nest.loops:
                steady = frozenset(nest.loops).difference(axes)
                found.append((replace(nest, unindexed=steady), each))
            elif axes and axes == within:
                rows.append((inner, each))
        return replace(deferral, tables=tuple(found), rows=tuple(rows))

    def _overwrites(self, loop: Loop, load: Instruction) -> bool:
        places, calls = self._activity.aliases.places, self._program.calls
        written = (p for each in self._nests.body(loop) for p in calls.written_operands(each))
        return any(not places(p).keys().isdisjoint(places(load.operands[0])) for p in written)

    def _depth(self, each: Instruction) -> int:
        """A function that is not inlined counts as a loop."""
        return self._code.forest.depth_of(each.block) + bool(defined_callee(each))

    def _is_sequential(self, taped: Instruction) -> bool:
        """Whether an inner loop hands it on, or it goes through the item's own memory."""
        inner = self._code.forest.loop_of(taped.block)
        is_carried = inner is not None and taped in inner.header.phis and taped.type.is_float
        return is_carried or taped.opcode == "load" or bool(defined_callee(taped))

    def _axes(self, access: Access, loop: Loop) -> int:
        """With how many of the loops from `loop` inwards its address changes."""
        at = access.instruction
        return len(Extents(self._nests).axes(access.pointer, at.block, loop)) + bool(at.callee)

    def _writes(self, access: Access) -> bool:
        return access.effect is not Effect.READ

    def _outputs(self, loop: Loop) -> dict[Object, list[Access]]:
        """The active accesses to each array whose adjoints pass into or out of an iteration."""
        nests, is_active = self._nests, self._activity.is_active
        accesses = nests.accesses(filter(is_active, nests.body(loop)))
        return {
            each: group
            for each, group in nests.by_object(accesses).items()
            if each.is_foreign or any(map(self._writes, group))
            if not (nests.is_made_in(each, loop) or nests.is_private(loop, each, is_active))
        }

    def _adjoints_commute(self, loop: Loop, rerun: Rerun) -> bool:
        outputs = self._outputs(loop)
        is_known = not any(map(defined_callee, rerun.own)) and not any(
            o.is_foreign for o in outputs
        )
        return is_known and all(self._nests.are_apart(loop, g) is TRUE for g in outputs.values())


def _is_short(loop: Loop) -> bool:
    return ((loop.trips and int_of(loop.trips)) or _FEWEST_TRIPS) < _FEWEST_TRIPS
