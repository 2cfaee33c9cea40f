"""Runs the passes on a kernel's facts, and compiles what they give."""

from __future__ import annotations

import itertools
import os
import tempfile
import time
import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from numba.core.compiler_lock import global_compiler_lock

from revertase import diagnostics
from revertase.arrangement import Groups
from revertase.errors import NotDifferentiableError
from revertase.frontend.facts import OBJECTS, Facts, Usage, build_request
from revertase.frontend.jit import compile_module
from revertase.frontend.rules.linking import with_bodies, with_helpers, with_rules
from revertase.frontend.structure import as_array
from revertase.modes import Mode
from revertase.report import DUMP_VARIABLE, Report, plain_name
from revertase_passes import pipeline
from revertase_passes.errors import NoRuleError, PassError
from revertase_passes.pipeline import Stage
from revertase_passes.request import Derivative

_numbers = itertools.count()


@dataclass(frozen=True)
class Version:
    """A derivative for one way in which the arguments overlap. All have the same parameters."""

    name: str
    derivative: Derivative
    written: frozenset[int]  # places that the kernel may write
    private: frozenset[int]  # Const places that need a zero shadow
    usage: Usage  # the same and more, for the places within containers
    library: Any
    address: int
    reverse_address: int  # for a split derivative
    report: Report | None


def compile_version(facts: Facts, groups: Groups = (), *, explain: bool = False) -> Version:
    call = facts.binding.call
    name = f"revertase.{plain_name(call.kernel_name)}.{next(_numbers)}"
    request = with_rules(build_request(facts, name, groups), facts.program.declarations)
    dump_directory = os.environ.get(DUMP_VARIABLE)
    is_observed = explain or bool(dump_directory)
    stages = [Stage("extract", request.ir, facts.program.seconds, "")]
    try:
        with global_compiler_lock:
            derivative = pipeline.differentiate(request, stages.append if is_observed else None)
            written, private = _places(facts, groups, derivative)
            start = time.perf_counter()
            derivative = replace(derivative, ir=with_helpers(derivative.ir))
            text, callees = with_bodies(derivative.lowered)
            library = compile_module(name, text, request.width, callees)
            seconds = time.perf_counter() - start
            if is_observed:
                stages.append(Stage("optimise", library.get_llvm_str(), seconds, ""))
            address = library.get_pointer_to_function(name)
            is_split = call.mode is Mode.ReverseSplit
            reverse = library.get_pointer_to_function(f"{name}.reverse") if is_split else 0
            if not address or (is_split and not reverse):
                raise PassError(f"the derivative does not export {name!r}")
    except NoRuleError as error:
        kinds = {leaf.part.name: leaf.argument.kind.__name__ for leaf in facts.binding.leaves}
        raise diagnostics.not_differentiable(error, call.kernel_name, kinds, request) from None
    except PassError as error:
        raise diagnostics.internal_error(error, call.kernel_name, request) from error
    finally:
        report = Report(_title(facts), tuple(stages)) if is_observed else None
        if report and dump_directory:  # also after a failure, when it is wanted most
            _dump(report, Path(dump_directory), f"{plain_name(call.kernel_name)}-{call.mode}-")
    usage = facts.usage(groups, derivative)
    return Version(name, derivative, written, private, usage, library, address, reverse, report)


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
            "  Fix: keep that data in an array, a list, a dictionary or a jitclass."
        )
    written = frozenset(
        place
        for place, region in region_of.items()
        if region in derivative.written
        and (place == OBJECTS or as_array(facts.arrays[place].part.type).mutable)
    )
    return written, private


def _title(facts: Facts) -> str:
    call = facts.binding.call
    arguments = ", ".join(f"{a.name}: {a.kind.__name__}({a.formal})" for a in facts.binding.passed)
    return f"{call.mode} of {call.kernel_name}({arguments})"


def _dump(report: Report, directory: Path, prefix: str) -> None:
    try:
        directory.mkdir(parents=True, exist_ok=True)
        report.write(tempfile.mkdtemp(prefix=prefix, dir=directory))  # processes may share one
    except OSError as problem:
        warnings.warn(f"cannot write to {DUMP_VARIABLE}: {problem}", RuntimeWarning, stacklevel=2)
