"""What a call must know of its derivative's hazards, and what the passes are asked for that."""

from dataclasses import dataclass, replace

from revertase.compile import inner
from revertase.derivatives.repeated import sources_of_nan
from revertase.derivatives.rules.rule import SITES
from revertase.host.abi import GENERATORS
from revertase.request.externals import SHOWING
from revertase.request.facts import Facts
from revertase_passes.marks import parallel
from revertase_passes.request import Derivative, Hazard, HazardKind, Request

_EXCEPTION = 1  # the parameter, which a call that succeeds has no other use for
_SOLVERS = (HazardKind.SEARCH, HazardKind.EXIT)

_inner_kinds: dict[str, set[HazardKind]] = {}  # of each inner derivative, and those within it


@dataclass(frozen=True)
class Watch:
    hazards: tuple[Hazard, ...]
    can_probe: bool  # whether it is safe to run at other points
    is_exact: bool  # no rule or draw gives it a slope that is meant to differ from differences
    is_silent: bool
    makes_integers: bool  # of floats
    has_inner_hazards: bool
    has_inner_solver: bool  # which may have left no trace in its derivative
    can_compare: bool  # with Numba's own kernel, if a hash overflows


def with_watch(request: Request, facts: Facts, overlaps: bool) -> Request:
    """A probe has separate copies, so a version for arguments that overlap reports no site."""
    call, request = facts.binding.call, replace(request, reports_sites=not overlaps)
    if call.is_probe and not overlaps:
        shown = SHOWING.intersection(facts.program.declarations)
        return replace(request, silenced=shown | sources_of_nan(request.externals))
    return replace(request, hazard_slot=_EXCEPTION) if call.check_hazards else request


def watch_for(facts: Facts, name: str, derivative: Derivative, is_nested: bool) -> Watch | None:
    """None if a call has nothing to check."""
    if (found := derivative.hazards) is None:
        return None
    within = inner.derivatives_within(facts.program)
    kinds = {kind for each in within for kind in _inner_kinds.get(each, ())}
    if is_nested:
        _inner_kinds[name] = kinds | {each.kind for each in found.sites}
    has_solver, declared = not kinds.isdisjoint(_SOLVERS), set(facts.program.declarations)
    draws = bool(facts.objects) or not declared.isdisjoint(GENERATORS)
    draws_in_threads = draws and not declared.isdisjoint(parallel.MARKERS)
    # A probe has an inner derivative as it is: on threads, with no bounds checks.
    is_probed = found.is_repeatable and not (within and draws_in_threads)
    if is_nested or not (derivative.overflows or (is_probed and (found.sites or has_solver))):
        return None
    rules = (SITES[each].rule for each in declared if each in SITES)
    return Watch(
        found.sites,
        can_probe=is_probed and not (within and found.makes_indices),
        is_exact=not draws and not any(rule.token or rule.is_inactive for rule in rules),
        is_silent=declared.isdisjoint(SHOWING),
        makes_integers=found.makes_indices,
        has_inner_hazards=is_probed and bool(kinds),
        has_inner_solver=has_solver,
        can_compare=found.is_repeatable and not draws_in_threads,
    )
