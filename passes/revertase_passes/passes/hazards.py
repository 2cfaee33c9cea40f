"""The passes for where the slope of the code that runs may not be that of the function."""

from functools import partial

from revertase_passes.activity.folds import average_folds
from revertase_passes.activity.hazards import Site, find_hazards
from revertase_passes.activity.influence import Influence
from revertase_passes.activity.kinks import split_ties
from revertase_passes.analysis.aliases import Aliases
from revertase_passes.analysis.call_chains import locate
from revertase_passes.analysis.callbacks import is_callback
from revertase_passes.analysis.calls import Call
from revertase_passes.errors import Location
from revertase_passes.ir.patterns import base_of, operands_if
from revertase_passes.ir.values import Constant, Instruction
from revertase_passes.lowering import hazard_reports as reports
from revertase_passes.notes import Remark
from revertase_passes.passes.registry import named
from revertase_passes.prepare.squares import model_squares
from revertase_passes.request import Hazard, HazardKind, Hazards
from revertase_passes.unit import Notes, Unit


@named("squares", "locations")
def _squares(unit: Unit) -> None:
    """Give the square of a root or a norm the slopes of its polynomial."""
    if model_squares(unit.module, unit.request):
        unit.forget()


@named("ties", "isolate", "canonicalise")
def _ties(unit: Unit) -> None:
    """Split the ties of `min` and `max` evenly where they meet another kink, to every order."""
    if split := split_ties(unit.varied):
        unit.forget()
    if not unit.request.is_last_order and average_folds(unit.varied, set(split)):
        unit.forget()


@named("hazards", "isolate", "canonicalise")
def _hazards(unit: Unit) -> Notes:
    """Analysis: where the slope of the code may not be the function's."""
    program, places = unit.activity.program, dict[tuple[HazardKind, Location | None], list[Site]]()
    for site in find_hazards(unit.activity):
        places.setdefault((site.kind, locate(program, site.at)), []).append(site)
    found, first, notes = [], 0, []
    # In an order that a version with checkpoints shares.
    for (kind, location), sites in sorted(places.items(), key=lambda each: repr(each[0])):
        start = first
        for ways in sorted({reports.ways_of(site) for site in sites}):
            notes += [(site, first) for site in sites if reports.ways_of(site) == ways]
            first += ways
        lines = tuple((e.file, e.line, e.function) for e in (location.chain() if location else ()))
        found.append(Hazard(kind, lines, sum(set(reports.bits_of(start, first - start)))))
    is_repeatable = not any(_has_effect(each, unit.aliases) for each in program.live)
    rounds = any(i.opcode in ("fptosi", "fptoui") or i.calls("llvm.fpto") for i in program.live)
    unit.hazards = Hazards(tuple(found), is_repeatable, rounds)
    if is_repeatable and unit.request.is_last_order and unit.request.reports_sites:
        unit.edits = [
            partial(reports.note_site, unit.module, site, number) for site, number in notes
        ]
    unchecked = "" if is_repeatable else ". Not checked: the kernel has outside effects"
    unit.remarks.append([Remark(at, "hazard", f"{kind}{unchecked}") for kind, at in places])
    return lambda: "\n".join(f"{at}: {kind}" for kind, at in places)


def _has_effect(each: Instruction, aliases: Aliases) -> bool:
    """Whether it would show if it ran again, on copies of the arguments."""
    program, kind = aliases.program, aliases.program.calls.kind(each)
    if is_callback(each, program):
        return True
    if kind is Call.CUSTOM and program.calls.custom_rule(each).has_effects:
        return True
    pointers = (base_of(v) for v in program.calls.written_operands(each) if v.type.is_pointer)
    return kind is not Call.UNKNOWN and any(  # a raw address, as in `carray`
        operands_if(v, "inttoptr") or (isinstance(v, Constant) and v.text.startswith("inttoptr"))
        for v in pointers
    )


@named("probe-loops", "isolate", "canonicalise")
def _probe_loops(unit: Unit) -> None:
    """Analysis, for a probe: the loops that end on a comparison, and so may never end."""
    influence = Influence(unit.activity)
    loops = filter(influence.exit_tests, influence.loops)
    latches = [(each.latch.terminator, each.latch.successors[0] is each.header) for each in loops]
    unit.edits = [partial(reports.confine, unit.module, latches, unit.request.silenced or ())]


@named("hazard-notes")
def _hazard_notes(unit: Unit) -> None:
    """Note what each hazard meets. In a probe, drop the prints and bound the loops instead."""
    for edit in unit.edits:
        edit()
    unit.edits = []


@named("hazard-sums", only_if=reports.has_notes)
def _hazard_sums(unit: Unit) -> None:
    """Lowering: add up those notes, and report them when the derivative returns."""
    reports.sum_notes(unit.module, unit.request)
    unit.forget()
