"""A version of a derivative, and its compilation from a kernel's facts."""

import functools
import itertools
import time
from dataclasses import dataclass, replace
from typing import Any

from numba.core.compiler_lock import global_compiler_lock

from revertase.arguments.overlap import Groups
from revertase.compile import inner
from revertase.compile.direct_calls import inlinable_text
from revertase.compile.jit import compile_module
from revertase.compile.observation import observed
from revertase.compile.watches import Watch, watch_for, with_watch
from revertase.derivatives.checkpoints.replay import with_replay
from revertase.derivatives.repeated import sources_of_nan
from revertase.derivatives.rules.linking import with_bodies, with_helpers, with_rules
from revertase.errors import NotDifferentiableError
from revertase.host.disk.anchors import Export
from revertase.host.processor import processor
from revertase.host.stack import with_room
from revertase.host.structure import as_array
from revertase.host.vector_math import libm_errors, vector_bits, vector_functions
from revertase.modes import Mode
from revertase.report import Report, plain_name
from revertase.request.facts import OBJECTS, Facts, Usage, build_request
from revertase.runtime.checkpoints.restarts import install_backups, install_journal
from revertase.target.size_limits import check_code
from revertase_passes import pipeline
from revertase_passes.errors import PassError
from revertase_passes.marks import checkpoints, messages, restarts
from revertase_passes.request import Derivative, HeavyLines, Replay

_numbers = itertools.count()
_private: dict[str, frozenset[int]] = {}  # of each inner derivative


@dataclass(frozen=True)
class Version:
    """A derivative for one way in which the arguments overlap. All have the same parameters."""

    name: str
    derivative: Derivative  # without its text, if it comes from the disk
    written: frozenset[int]  # places that the kernel may write
    private: frozenset[int]  # Const places that need a zero shadow
    usage: Usage  # the same and more, for the places within containers
    sweeps: tuple[Export, ...]  # the derivative, and the reverse sweep of a split one
    report: Report | None
    inlinable: str | None  # the optimised IR of a small one
    groups: Groups = ()
    heavy_lines: HeavyLines = ()  # whose loops it checkpoints unasked
    may_run_out: bool = False  # whether it, or a version for another overlap, may have a tape
    watch: Watch | None = None  # of its hazards
    has_gaps: bool = False  # whether a call must look for the NaN of a repeated eigenvalue
    communicates: bool = False  # whether it passes MPI messages

    @functools.cached_property
    def addresses(self) -> list[int]:
        return [sweep.address for sweep in self.sweeps]

    @property
    def address(self) -> int:
        return self.addresses[0]

    def __getstate__(self) -> dict[str, Any]:
        outline = replace(self.derivative, ir="", lowered="")
        return vars(replace(self, derivative=outline, report=None))


@with_room
def compile_version(
    facts: Facts,
    groups: Groups = (),
    heavy_lines: HeavyLines = (),
    *,
    explain: bool = False,
    is_nested: bool = False,
) -> Version:
    """A nested one is only differentiated again, and gets no machine code."""
    # The number comes first, or a kernel named `product` would be taken for that intrinsic.
    name = f"revertase.{next(_numbers)}.{plain_name(facts.binding.call.kernel_name)}"
    if is_nested:
        version = _compile(facts, groups, name, None, explain, is_nested)
        inner.INNER[name], _private[name] = facts, version.private
        return version
    return _compile_with_replays(facts, groups, name, heavy_lines, explain, is_nested)


def _compile_with_replays(
    facts: Facts, groups: Groups, name: str, lines: HeavyLines, explain: bool, is_nested: bool
) -> Version:
    """Forward mode has no tape of its own, but may checkpoint the derivatives within it."""
    is_forward, replay = facts.binding.call.mode.is_forward, Replay(heavy_lines=lines)
    within = {each: inner.INNER[each] for each in inner.tapes_within(facts.program) if is_forward}
    wanted = {each: its for each, its in within.items() if lines or inner.is_marked(its)}
    if wanted:
        try:
            made = {}
            for each, its in wanted.items():
                version = _compile_with_replays(its, (), each, lines, False, True)
                if version.private <= _private[each]:  # or its caller has not made those shadows
                    made[each] = version.derivative
            program = inner.with_exchanged(facts.program, {k: v.ir for k, v in made.items()})
            version = _compile(
                replace(facts, program=program), groups, name, replay, explain, is_nested
            )
        except NotDifferentiableError:
            if lines:
                raise
        else:
            chosen = tuple(loop for each in made.values() for loop in each.chosen)
            unfit = tuple(cause for each in made.values() for cause in each.unfit)
            return replace(
                version, derivative=replace(version.derivative, chosen=chosen, unfit=unfit)
            )
    has_tape = within or not is_forward
    return _compile(facts, groups, name, replay if has_tape else None, explain, is_nested)


def _compile(
    facts: Facts, groups: Groups, name: str, replay: Replay | None, explain: bool, is_nested: bool
) -> Version:
    call, request = facts.binding.call, build_request(facts, name, groups)
    request = replace(request, check_finite=call.check_finite, vector_math=vector_functions())
    request = replace(request, vector_bits=vector_bits(), libm_errors=libm_errors())
    request = replace(request, is_last_order=not is_nested, replay=replay, processor=processor())
    if call.mode is Mode.Dependences:
        request = replace(request, finds_dependences=True, vector_bits=0)
    request = with_rules(request, facts.program.declarations)
    communicates = any(map(messages.is_message, request.externals))
    if not communicates:  # a probe would run on one rank alone
        request = with_watch(request, facts, overlaps=bool(groups))
    request = with_replay(request, facts, groups)
    with observed(facts, request, explain) as observation, global_compiler_lock:
        admit = functools.partial(check_code, call.kernel_name, call.width)
        derivative = pipeline.differentiate(request, observation.observer, admit)
        written, private = _places(facts, groups, derivative)
        sweeps: tuple[Export, ...] = ()
        if is_nested:
            derivative = replace(derivative, ir=with_helpers(derivative.ir))
        else:
            start = time.perf_counter()
            text, callees = with_bodies(derivative.lowered)
            _install_runtimes(text)
            library = compile_module(name, text, request.width, callees)
            observation.compiled(library, time.perf_counter() - start)
            names = [name, f"{name}.reverse"] if call.mode is Mode.ReverseSplit else [name]
            sweeps = tuple(Export(library, each) for each in names)
            if not all(sweep.address for sweep in sweeps):
                raise PassError(f"the derivative does not export {name!r}")
    usage = facts.usage(groups, derivative)
    body = inlinable_text(sweeps[0]) if len(sweeps) == 1 and not groups else None
    may_run_out = bool(derivative.restart or (replay and (written or usage.written)))
    watch = watch_for(facts, name, derivative, is_nested)
    has_gaps = not is_nested and bool(sources_of_nan(request.externals))
    more = groups, replay.heavy_lines if replay else (), may_run_out, watch, has_gaps, communicates
    return Version(
        name, derivative, written, private, usage, sweeps, observation.report, body, *more
    )


def _install_runtimes(text: str) -> None:
    if f"@{restarts.BACKUPS}" in text:
        install_backups()
    if f"@{restarts.JOURNAL}" in text:
        install_journal()
    if f"@{checkpoints.OPEN}" in text:
        from revertase.runtime.checkpoints.install import (
            install_checkpoint_runtime,
        )  # slow to import

        install_checkpoint_runtime()


def _places(
    facts: Facts, groups: Groups, derivative: Derivative
) -> tuple[frozenset[int], frozenset[int]]:
    """The places that are written, and those that need a private shadow."""
    region_of = facts.regions_of(groups)
    private = frozenset(p for p, region in region_of.items() if region in derivative.needs_shadow)
    if OBJECTS in private:
        names = " or ".join(f"`{leaf.part.name}` ({leaf.part.type})" for leaf in facts.objects)
        raise NotDifferentiableError(
            f"`{facts.binding.call.kernel_name}` may mix active data with the contents of argument "
            f"{names}, which cannot have a shadow.\n"
            "  Fix: keep that data in an array, a list, a dictionary or a jitclass. [no-shadow]"
        )
    written = frozenset(
        place
        for place, region in region_of.items()
        if region in derivative.written
        and (place == OBJECTS or as_array(facts.arrays[place].part.type).mutable)
    )
    return written, private
