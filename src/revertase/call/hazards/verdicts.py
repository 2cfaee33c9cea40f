"""What follows when a call meets a hazard in a new way: it is cleared, or refused."""

import ctypes
import functools
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from revertase.call.hazards.differences import Gap, Judge
from revertase.call.hazards.overflow import comparison_for
from revertase.call.hazards.probe import (
    RESULT,
    Arguments,
    Compiler,
    Probe,
    compile_probe,
    element_name,
)
from revertase.call.plan import Plan
from revertase.errors import NotDifferentiableError
from revertase.host.aliases import UserValue
from revertase.host.source_lines import describe_chain, in_users_code
from revertase.memory import Array
from revertase.modes import Mode
from revertase.runtime.generators import replaying, save_state
from revertase_passes.errors import Location
from revertase_passes.request import OVERFLOW_BIT, Hazard, HazardKind

ALLOWANCE = 64 << 20  # bytes of backups, which is the most that the first calls pay
FIRST_CALL = 2 * OVERFLOW_BIT  # a way that every call meets

_UNLIMITED = 2**62
_PATIENCE = 128  # checks of one way that find only slopes wrong which nobody asked for
_DOUBT = 43  # counts as so many of those
_TINY = 1e-3
_TOLERANT = (HazardKind.SEARCH, HazardKind.EXIT, HazardKind.BAND)
_MOST_HAZARDS = 3  # in a message
_IMPLICIT = "give the solver its equation, with `revertase.define_implicit`"
_LIMIT = "give the special case a formula with the right slopes, such as the start of a series"
_CURES = {
    HazardKind.SEARCH: f"{_IMPLICIT}; in an adaptive integrator, pass the step size through "
    "`revertase.stop_gradient` and bound it by what is stable",
    HazardKind.EXIT: f"{_IMPLICIT}; or run a fixed number of iterations",
    HazardKind.EQUALITY: f"remove the shortcut, or {_LIMIT}",
    HazardKind.BAND: _LIMIT,
    HazardKind.TIE: "let all the branches take the same side at a tie, without `abs`",
    HazardKind.GAP: "call `funm`, `sqrtm`, `expm`, `logm` or `polar` from `revertase.linalg`",
    HazardKind.ROOT: "write it in terms of the square, without the root",
}


class _Record:
    """What is known of one plan."""

    def __init__(self, plan: Plan, compiler: Compiler) -> None:
        self._plan, self._compiler = plan, compiler
        self.cleared, self._strikes = 1, Counter[int]()

    @functools.cached_property
    def probe(self) -> Callable[..., Any] | None:
        """None if there is none, as where a rule has no forward mode. The call still stands."""
        with suppress(Exception):
            return compile_probe(self._plan, self._compiler)
        return None

    def count(self, ways: int, strikes: int) -> None:
        self._strikes[ways] += strikes
        if self._strikes[ways] >= _PATIENCE:
            self.cleared |= ways


_record_of = functools.cache(_Record)


def judge_call(plan: Plan, compiler: Compiler, ways: int, address: int, *boxed: UserValue) -> None:
    """Compiled code calls this, with the address of its state: see `emission.Check`.

    With nothing `boxed` the call has overwritten its arguments, so the next is to keep them.
    """
    record, state = _record_of(plan, compiler), (ctypes.c_ssize_t * 2).from_address(address)
    if ways & OVERFLOW_BIT & ~record.cleared:
        allowance, state[1] = state[1], _UNLIMITED  # any later call may need its backups
        if comparison_for(plan, compiler).check(boxed):
            record.cleared, state[1] = record.cleared | OVERFLOW_BIT, allowance
    ways &= ~OVERFLOW_BIT
    if new := ways & ~record.cleared:
        if boxed:
            with np.errstate(all="ignore"):
                record.count(new, _examine(plan, record, Arguments(plan, boxed), ways))
        state[1] = max(state[1], 1)
    state[0] = record.cleared


def _examine(plan: Plan, record: _Record, arguments: Arguments, ways: int) -> int:
    """Raises, or returns how far this call goes towards clearing its ways."""
    watch = plan.separate.watch
    assert watch is not None
    if watch.has_inner_hazards and watch.is_silent:
        _run_inner_checks(plan, arguments)
    hazards = [each for each in watch.hazards if each.bits & ways]
    if not (hazards and watch.can_probe and arguments.point.size and record.probe):
        return _PATIENCE
    try:
        probe = Probe(arguments, record.probe)
    except Exception:  # an index out of bounds, say, which the kernel itself has not noticed
        return _DOUBT
    views = (*arguments.inputs.values(), *probe.outputs.values())
    precision = max(float(np.finfo(view.dtype).eps) for view in views)
    has_search = watch.is_exact and any(each.kind is HazardKind.SEARCH for each in hazards)
    judge = Judge(probe, arguments.point.size, precision, has_search)
    sizes = np.where(np.isfinite(arguments.point), np.abs(arguments.point), 1)
    strikes = _PATIENCE
    # A tiny input may be a quantity in small units, or a zero with a rounding error, or within a
    # tolerance of zero. Taking the first for a zero could make a count or a length of it huge.
    has_tolerance = any(each.kind in _TOLERANT for each in hazards)
    tiny = _TINY if has_tolerance and not watch.makes_integers else precision
    floors = [0.0, tiny] if ((sizes > 0) & (sizes < tiny)).any() else [0.0]
    for position, floor in enumerate([*floors, 0, 0]):
        if position >= len(floors) and not (has_search and judge.is_in_doubt):
            break  # a staircase may drown the gap along one direction, and not along another
        scales = np.where(sizes > floor, sizes, 1)
        if gap := judge.find(judge.any_direction(scales), scales):
            strikes = 1
            asked = _as_asked(plan, arguments, probe, judge, gap, scales)
            if asked and (slopes := _both_slopes(arguments, probe, judge, asked)):
                raise _refusal(plan, slopes, hazards, record.cleared)
    return min(strikes, _DOUBT if judge.is_in_doubt else _PATIENCE)


def _run_inner_checks(plan: Plan, arguments: Arguments) -> None:
    """A derivative that is differentiated checks nothing. So call the kernel, in which it does."""
    try:
        with replaying(save_state()):
            plan.call.kernel(*arguments.packed(arguments.moved()))
    except Exception as error:
        if isinstance(error, NotDifferentiableError) and str(error).endswith("[wrong-slope]"):
            raise error from None


def _as_asked(
    plan: Plan, arguments: Arguments, probe: Probe, judge: Judge, gap: Gap, scales: Array
) -> Gap | None:
    """The part of a gap that shows with the call's own tangents or seeds."""
    if plan.call.mode is Mode.ReverseSplit:
        return gap
    if plan.call.mode.is_forward:
        for tangent in arguments.tangents():
            if 0 < (size := np.max(np.abs(tangent) / scales)) < np.inf:
                for own in judge.gaps(tangent / size, gap.is_wrong):
                    return own
        return None
    for seeds in arguments.seeds(probe.outputs):
        terms = np.nan_to_num(seeds * (gap.differences - gap.slopes))
        if abs(terms.sum()) > 0.5 * abs(terms[gap.is_wrong].sum()) > 0:
            is_wrong = gap.is_wrong & (seeds != 0)
            return Gap(gap.direction, gap.step, gap.slopes, gap.differences, is_wrong, gap.sides)
    return None


def _both_slopes(arguments: Arguments, probe: Probe, judge: Judge, gap: Gap) -> str | None:
    """In words. None if the gap is a kink, hidden by the edge of the domain in another input."""
    if not gap.sides:
        return None
    output = int(np.argmax(np.where(gap.is_wrong, np.abs(gap.differences - gap.slopes), 0)))
    position, alone = judge.culprit(gap, output), np.zeros(gap.direction.shape)
    alone[position] = gap.direction[position]
    own = next(judge.gaps(alone, np.arange(gap.slopes.size) == output), None)
    if own is None and len(gap.sides) == 1:
        return None
    shown, unit = (own, alone[position]) if own else (gap, 1.0)
    along = f"in `{element_name(arguments.inputs, position)}`" if own else "along a test direction"
    name = element_name(probe.outputs, output)
    name = name if name == RESULT else f"`{name.removeprefix('the ')}`"
    return (
        f"{name} has slope "
        f"{shown.differences[output] / unit + 0:.4g} {along}, by differences, but the code "
        f"that ran has slope {shown.slopes[output] / unit + 0:.4g}"
    )


def _location(hazard: Hazard) -> Location | None:
    return Location.joined([Location(*each) for each in hazard.lines])


def _refusal(plan: Plan, slopes: str, hazards: list[Hazard], cleared: int) -> Exception:
    def rank(hazard: Hazard) -> tuple[bool, ...]:
        return not in_users_code(_location(hazard)), not hazard.bits & ~cleared

    kinds = list(HazardKind)
    shown = sorted(hazards, key=lambda each: (*rank(each), kinds.index(each.kind)))[:_MOST_HAZARDS]
    lines = [f"the derivative of `{plan.call.kernel_name}` would be wrong here: {slopes}."]
    for position, hazard in enumerate(shown):
        lines += [
            f"  It {'also ' * bool(position)}meets {hazard.kind}",
            *describe_chain(_location(hazard)),
        ]
    cures = "; or ".join(dict.fromkeys(_CURES[each.kind] for each in shown))
    fix = f"  Fix: {cures}. With check_hazards=False you get the code's slope. [wrong-slope]"
    return NotDifferentiableError("\n".join([*lines, fix]))
