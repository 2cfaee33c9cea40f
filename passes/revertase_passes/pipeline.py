"""Run passes: all of them on a request, or a chosen few. One driver verifies and reports each."""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from revertase_passes import llvm
from revertase_passes.analysis.aliases import Aliases, Object
from revertase_passes.analysis.overwrites import rearranged_objects, written_objects
from revertase_passes.analysis.summary import Summary, summarise
from revertase_passes.errors import InvalidIRError, IRSyntaxError, PassError, PassFailedError
from revertase_passes.ir.graph import postorder
from revertase_passes.ir.values import Module
from revertase_passes.ir.verifier import verify_module
from revertase_passes.lowering.prefetch import may_prefetch
from revertase_passes.lowering.vector_math import has_vector_calls
from revertase_passes.notes import Remark
from revertase_passes.passes import CONDITIONS, PASSES, PREREQUISITES
from revertase_passes.prepare.overflow import checked_lines, has_hashes
from revertase_passes.prepare.raising import mark_raising_returns
from revertase_passes.request import Derivative, Mode, Request, Restartable
from revertase_passes.unit import Unit
from revertase_passes.views.refills import callbacks_in

# By text and entry. Whoever asks what a kernel writes is about to differentiate it.
_last_prepared: dict[tuple[str, str], Module] = {}


@dataclass(frozen=True)
class Stage:
    """The IR after a pass, and what the pass found."""

    name: str
    ir: str
    seconds: float
    notes: str = ""
    remarks: tuple[Remark, ...] = ()


Observer = Callable[[Stage], object]


class Order(NamedTuple):
    """The passes of each stage. A pipeline reads what they found between two stages."""

    preparation: list[str]
    analysis: list[str]
    reordering: list[str]  # of the adjoints, which keeps the primal's meaning
    synthesis: list[str]  # leaves IR that can be differentiated again
    lowering: list[str]


def pass_order(request: Request, *, is_watched: bool = False, is_gpu: bool = False) -> Order:
    """Every pass for `request`, in order. `after_optimiser` has the few that come later."""
    is_reverse, checks = request.mode is not Mode.FORWARD, request.check_finite
    is_forced = bool(request.replay and request.replay.heavy_lines and is_reverse)
    is_probe, has_check = request.silenced is not None, request.hazard_slot is not None

    def when(condition: bool, *names: str) -> list[str]:
        return list(names) if condition else []

    return Order(
        preparation=[*when(is_watched or checks, "name-lines"), "prepare"],
        analysis=[
            *when(not is_gpu, "views", "overflow", "promote-memory"),
            *("locations", "squares", "dead-arguments", "isolate", "canonicalise", "index-wraps"),
            *when(not is_gpu, "merged-accesses", "zero-checks", "exact-math"),
            *when(not is_gpu, "provenance"),
            *when(not is_gpu, "heavy-loops" if is_forced else "checkpoints"),
            *when(not is_gpu, "aliases", "types", "ties", "activity", "parallel-obstacles"),
        ],
        reordering=[
            *when(is_gpu, "ties"),  # only now, as an atomic sum has become one
            *when(not is_gpu, "refills"),  # only now, as its stores change no argument
            *when(not checks and not is_gpu, "winners"),
            *when(is_reverse and not checks, "sink-adjoints"),
            *when(is_reverse and not checks and not is_gpu, "independent-loops"),
        ],
        synthesis=[
            *when(checks, "finite-probes"),
            *when(has_check, "hazards"),
            *when(is_probe, "probe-loops"),
            *when(not is_gpu, "precision"),
            *(("shadows", "tape-plan", "adjoint") if is_reverse else ("shadows", "tangent")),
            *when(has_check or is_probe, "hazard-notes"),
            *when(checks, "finite-marks"),
            *when(not is_gpu, "dead-arguments"),
        ],
        lowering=when(
            not is_gpu,
            *when(is_watched, "label-loops"),
            *("parallel-bodies", "stack-checks", "simplify", "parallel-chunks"),
            *("hazard-sums", "vectorise"),
            *("zero-adjoints", "backups", "unit-strides", "accumulations", "optimism", "carries"),
            *(
                "parallel-launches",
                "expand",
                "vector-math",
                "long-blocks",
                "stack-growth",
                "restarts",
            ),
        ),
    )


def differentiate(
    request: Request,
    observe: Observer | None = None,
    admit: Callable[[int, int], None] | None = None,
) -> Derivative:
    """LLVM verifies all that it is given. Our own verifier runs too if somebody is watching.

    `admit` is told how many instructions and blocks `prepare` leaves, and may raise.
    """
    unit, order = Unit(request.ir, request), pass_order(request, is_watched=bool(observe))
    key = request.ir, request.entry
    if order.preparation == ["prepare"] and (prepared := _last_prepared.pop(key, None)):
        unit.module = prepared
    else:
        run_on(unit, order.preparation, observe)
    if admit:
        sizes = [len(each.instructions) for fn in unit.module.definitions() for each in fn.blocks]
        admit(sum(sizes), len(sizes))
    run_on(unit, order.analysis, observe)
    written, rearranged = _regions(unit, written_objects), _regions(unit, rearranged_objects)
    unit.written = written
    needs_shadow = unit.shadowed.private_regions()
    overflows = checked_lines(unit.aliases.program)
    exposed = _varied(unit, written) if callbacks_in(unit.aliases.program) else None
    run_on(unit, [*order.reordering, *order.synthesis], observe)
    ir = unit.ir
    run_on(unit, order.lowering, observe)
    lowered = unit.ir
    try:
        llvm.verify(lowered)
    except InvalidIRError as error:
        raise PassFailedError(order.lowering[-1], ir, str(error)) from error
    plan = unit.restart
    restart = Restartable(plan.has_journal, plan.obstacle) if plan else None
    checkpoints = restart, tuple(unit.chosen), tuple(unit.unfit)
    return Derivative(
        *(ir, lowered, written, rearranged, needs_shadow, overflows, *checkpoints, unit.hazards),
        exposed=exposed,
    )


def after_optimiser(ir: str) -> str | None:
    """The last touches to a derivative that LLVM has optimised, or None if it needs none."""
    names = [*["prefetch"] * may_prefetch(ir), *["unify-math"] * has_vector_calls(ir)]
    if not names:
        return None
    unit = Unit(ir, None)
    run_on(unit, names, None)
    return unit.ir


def written_regions(request: Request) -> frozenset[int]:
    """The regions that the entry may write, without differentiating it."""
    unit = Unit(request.ir, request)
    run_on(unit, ["prepare", "aliases"], None)
    _last_prepared.clear()
    _last_prepared[request.ir, request.entry] = unit.module
    return _regions(unit, written_objects)


def may_overflow(request: Request) -> bool:
    """Whether the entry has a hash, whose value may then depend on how it is optimised."""
    unit = Unit(request.ir, request)
    if prepared := _last_prepared.get((request.ir, request.entry)):
        return has_hashes(prepared)
    run_on(unit, ["prepare"], None)
    return has_hashes(unit.module)


def summary(request: Request, offsets: Iterable[int]) -> Summary:
    """What the entry does to its regions, and where the pointers at `offsets` in the first go."""
    unit = Unit(request.ir, request)
    run_on(unit, ["prepare"], None)
    mark_raising_returns(unit.module, unit.entry, request.success)
    return summarise(unit.aliases, offsets)


def _regions(unit: Unit, find: Callable[[Aliases], set[Object]]) -> frozenset[int]:
    changed = find(unit.aliases)
    return frozenset(i for i, region in enumerate(unit.aliases.regions) if region in changed)


def _varied(unit: Unit, regions: frozenset[int]) -> frozenset[int]:
    return frozenset(i for i in regions if unit.varied.holds_floats(unit.aliases.regions[i]))


def run_passes(
    ir: str, names: Sequence[str], request: Request | None = None, observe: Observer | None = None
) -> str:
    """Run the named passes in order, each after those that it cannot do without."""
    unit = Unit(ir, request)
    verify_module(unit.module)
    run_on(unit, names, observe or (lambda stage: None))
    return unit.ir


def run_on(unit: Unit, names: Iterable[str], observe: Observer | None = None) -> None:
    for name in names:
        if name not in PASSES:
            raise PassError(f"there is no pass {name!r}")
        if name in CONDITIONS and not CONDITIONS[name](unit.module):
            continue
        for each in postorder([name], PREREQUISITES.__getitem__):
            if each == name or each not in unit.done:
                _run_one(unit, each, observe)


def _run_one(unit: Unit, name: str, observe: Observer | None) -> None:
    start = time.perf_counter()
    try:
        notes = PASSES[name](unit)
        seconds = time.perf_counter() - start
        if observe:
            verify_module(unit.module)
    except Exception as error:
        if isinstance(error, PassError) and not isinstance(error, InvalidIRError | IRSyntaxError):
            raise
        raise PassFailedError(name, unit.input, f"{type(error).__name__}: {error}") from error
    unit.done.append(name)
    if observe:
        remarks = tuple(each for group in unit.remarks for each in group)
        observe(Stage(name, unit.ir, seconds, notes() if notes else "", remarks))
    unit.remarks.clear()
