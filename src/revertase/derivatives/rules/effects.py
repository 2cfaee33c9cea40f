"""What a function with a rule reads, writes and returns, in the terms that the passes take."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from types import FunctionType
from typing import Any

import numba
from numba import types
from numba.core import errors

from revertase.derivatives.rules.arrays import arrays_in
from revertase.derivatives.rules.foreign import INDIRECT_CALL, foreign_in_body
from revertase.derivatives.rules.providers import PROVIDERS
from revertase.derivatives.rules.rule import SITES, Site
from revertase.errors import RevertaseError, RuleError
from revertase.host.abi import (
    ARRAY_COUNT_FIELD,
    ARRAY_DATA,
    ARRAY_DATA_FIELD,
    FIRST_PARAMETER,
    GENERATORS,
    SUCCESS,
    WORD,
)
from revertase.host.aliases import NumbaType
from revertase.host.emission import is_real
from revertase.host.structure import (
    Part,
    as_array,
    contained_types,
    floats_in,
    has_floats,
    is_memory,
    is_object,
    llvm_parameters,
    numpy_dtype,
)
from revertase.request.externals import aliases_among, externals_among
from revertase.request.parameters import data_field, result_fields
from revertase.request.regions import element_layout
from revertase.target.extraction import Program, extract
from revertase_passes import pipeline
from revertase_passes.analysis.summary import Summary, Target
from revertase_passes.errors import PassError
from revertase_passes.request import CustomRule, External, Parameter, Region, Request, Role

# Where BLAS writes. Numba gives LAPACK copies to overwrite, never an argument.
_BLAS_OUTPUTS = {
    "numba_xxdot": (5,),
    "numba_xxgemv": (9,),
    "numba_xxgemm": (12,),
    "numba_xxnrm2": (4,),
}
_LINEAR_ALGEBRA = ("numba_xx", "numba_xgesv", "numba_ez_")


@dataclass(frozen=True)
class Writes:
    """The leaves of the arguments that the body writes, beyond what `mutates` says."""

    seen: frozenset[Part] = frozenset()
    suspected: frozenset[Part] = frozenset()  # they reach code that we cannot read
    may_precede_raise: bool = False  # whether it may write what `mutates` names, and then raise


@dataclass(frozen=True)
class Sharing:
    """What an array in the result may share memory with."""

    arguments: tuple[Part, ...]
    results: tuple[Part, ...]  # earlier ones
    containers: tuple[Part, ...]  # arguments of which it may be an item
    is_foreign: bool  # memory that no argument leads to, such as a buffer of a C library
    is_always_view: bool  # of its one argument
    is_prefix: bool  # and contiguous, from that argument's first element
    can_mirror: bool


@dataclass(frozen=True)
class _Reading:
    """What the passes found in a body. Its leaves are the regions from `FIRST_PARAMETER` on."""

    summary: Summary
    is_opaque: bool  # it calls unknown code


def undeclared_write(site: Site, leaf: Part) -> str:
    name = site.argument(leaf.path[0]).name
    if site.rule.implicit:
        return (
            f"`{site.rule.title}` writes to its argument `{leaf.name}`, of which its residual says "
            "nothing.\n  Fix: give `define_implicit` a function that passes it a copy. "
            "[rule-mutates]"
        )
    return (
        f"`{site.rule.title}` writes to its argument `{leaf.name}`, and its rule does not say so."
        f'\n  Fix: define the rule with mutates="{name}", or write to a copy. [rule-mutates]'
    )


def describe(site: Site) -> External:
    """A site as an external function. It has no derivative yet, and so is inactive."""
    writes = writes_of(site)
    reads, updates, integers, extents = [], [], [], []
    for leaf, positions in site.positions().items():
        if is_object(leaf.type):
            _check_object(site, leaf, leaf in writes.seen | writes.suspected)
        if not is_memory(leaf.type):
            continue
        data = positions[data_field(leaf.type)]
        if isinstance(leaf.type, types.Array) and leaf.type.layout != "A":
            extents.append(
                (data, positions[ARRAY_COUNT_FIELD], numpy_dtype(leaf.type.dtype).itemsize)
            )
        if floats := floats_in(as_array(leaf.type).dtype):
            reads.append(data)
            if site.is_mutated(leaf) or leaf in writes.seen:
                updates.append((data, floats[0][1]))
        elif leaf in writes.seen | writes.suspected:
            integers.append(data)
    rule = CustomRule(
        site.rule.title,
        _result_regions(site),
        tuple(reads),
        tuple(updates),
        extents=tuple(extents),
        gives_tangents=site.rule.gives_tangents,
        takes_tangents=site.rule.is_graft,
        takes_gap=site.rule.takes_gap,
    )
    return External(Role.CUSTOM, writes=tuple(integers), rule=rule)


def described_among(declared: Collection[str]) -> dict[str, External]:
    """The effects of the sites and the primitives among a module's declarations."""
    known = {name: describe(SITES[name]) for name in declared if name in SITES}
    for externals, *_ in PROVIDERS:
        known |= {name: externals[name] for name in declared if name in externals}
    return known


def draws_random_numbers(site: Site, declared: Collection[str] = ()) -> bool:
    """Whether the function, or a rule with these declarations, draws from any generator."""
    generators = types.NumPyRandomGeneratorType | types.NumPyRandomBitGeneratorType
    names = {*declared, *(function.name for function in site.module.functions)}
    takes_generator = any(isinstance(leaf.type, generators) for leaf in site.leaves())
    return takes_generator or not names.isdisjoint(GENERATORS)


def is_repeatable(site: Site) -> bool:
    """Whether the function can be called once more, to no effect."""
    writes = writes_of(site)
    if site.rule.mutates or writes.seen or writes.suspected or draws_random_numbers(site):
        return False
    return not any(foreign_in_body(site))


def is_opaque(site: Site) -> bool:
    reading = _read(site)
    return reading is None or reading.is_opaque


def writes_of(site: Site) -> Writes:
    """A site's undeclared writes. A recursive call has none: they show in the body being read."""
    writable = [leaf for leaf in site.leaves() if _is_writable(leaf.type)]
    if not writable or site.body is None or id(site.body) in _being_read:
        return Writes()
    mutated = frozenset(filter(site.is_mutated, writable))
    undeclared, reading = frozenset(writable) - mutated, _read(site)
    written, stored, late = undeclared, frozenset[Part](), mutated
    if reading:
        written, stored, late = (
            frozenset(_leaves_at(site, regions))
            for regions in (
                reading.summary.written,
                reading.summary.stored,
                reading.summary.written_before_raising,
            )
        )
        if not reading.is_opaque:
            return Writes(written & undeclared, frozenset(), bool(late & mutated))
    seen, suspected = frozenset[Part](), written & undeclared
    if site.rule.mutates == ():  # the user's word covers floats, in code that we cannot read
        seen = stored & undeclared
        suspected = frozenset(e for e in suspected if is_memory(e.type) and not has_floats(e.type))
    return Writes(seen, suspected, bool(late & mutated))


def sharing_of(site: Site) -> dict[Part, Sharing]:
    """For each array in the result that may not be fresh memory of its own."""
    arrays = arrays_in(site.return_type)
    if not arrays or site.rule.is_fresh:
        return {}
    reading, found = _read(site), {}
    anywhere = Target(frozenset(), frozenset(), is_foreign=True, is_at_start=False)
    targets = list(reading.summary.results.values()) if reading else [anywhere] * len(arrays)
    for leaf, target in zip(arrays, targets, strict=True):
        known = _leaves_at(site, target.regions)
        alike = [each for each in site.leaves() if _has_scalars_of(each.type, leaf.type)]
        possible = dict.fromkeys([*known, *(alike if target.is_foreign else ())])
        arguments = tuple(each for each in possible if isinstance(each.type, types.Array))
        siblings = [
            other
            for other, theirs in zip(arrays, targets, strict=True)
            if other is not leaf and theirs.others & target.others and not target.is_foreign
        ]
        containers = tuple(each for each in known if each not in arguments)
        is_foreign = target.is_foreign or bool(containers)
        if arguments or siblings or is_foreign:
            earlier = tuple(each for each in siblings if each.path < leaf.path)
            is_alike = all(_has_scalars_of(each.type, leaf.type) for each in (*known, *earlier))
            is_view = len(arguments) == 1 and is_alike and not (is_foreign or target.others)
            is_prefix = is_view and target.is_at_start and leaf.type.layout != "A"
            found[leaf] = Sharing(
                arguments, earlier, containers, is_foreign, is_view, is_prefix, is_alike
            )
    return found


def scalar_of(array_type: types.Array) -> NumbaType:
    return getattr(array_type.dtype, "underlying_float", array_type.dtype)


def _has_scalars_of(numba_type: NumbaType, array_type: types.Array) -> bool:
    is_array = isinstance(numba_type, types.Array) and numba_type.aligned
    return is_array and scalar_of(numba_type) == scalar_of(array_type)


def _leaves_at(site: Site, regions: Collection[int]) -> list[Part]:
    return [leaf for i, leaf in enumerate(site.leaves(), FIRST_PARAMETER) if i in regions]


# By the identity of a site's body, which `SITES` keeps alive.
_being_read: set[int] = set()
_readings: dict[int, _Reading | None] = {}


def _read(site: Site) -> _Reading | None:
    """None if there is no source, or none that the passes can follow."""
    key = id(site.body)
    if key not in _readings and key not in _being_read:
        _being_read.add(key)
        fields = result_fields(site.return_type, whole_arrays=True)
        offsets = sorted(at + ARRAY_DATA for at, _, each in fields if isinstance(each, types.Array))
        try:
            request, calls_unknown = _request(site, readable_body(site))
            _readings[key] = _Reading(pipeline.summary(request, offsets), calls_unknown)
        except (errors.NumbaError, RevertaseError, PassError, TypeError):
            _readings[key] = None
        finally:
            _being_read.remove(key)
    return _readings.get(key)


def _is_writable(numba_type: NumbaType) -> bool:
    return contained_types(numba_type) is not None or (is_memory(numba_type) and numba_type.mutable)


def readable_body(site: Site) -> Program:
    """The IR of a copy of the Python function, which has no rule."""
    function = site.rule.function
    source = getattr(function, "py_func", function)
    if not isinstance(source, FunctionType):
        raise TypeError("it has no source")
    copy = FunctionType(source.__code__, source.__globals__, None, None, source.__closure__)
    numba_types, named = site.argument_types, len(site.rule.names)
    if len(numba_types) > named:
        numba_types = (*numba_types[:named], types.StarArgTuple.from_types(numba_types[named:]))
    given = getattr(function, "targetoptions", {})
    options = {key: given[key] for key in ("error_model", "boundscheck") if key in given}
    return extract(numba.njit(copy, locals=getattr(function, "locals", {}), **options), numba_types)


def _request(site: Site, program: Program) -> tuple[Request, bool]:
    """A request that has a region for each leaf, and whether it calls unknown code."""
    regions = [Region("result", is_result=True), Region("exception", is_result=True)]
    parameters = [Parameter("result", region=0), Parameter("exception", region=1)]
    for index, leaf in enumerate(site.leaves(), FIRST_PARAMETER):
        is_deep = is_object(leaf.type)
        links: dict[str, Any] = {"pointers": ((0, index),), "stride": WORD, "payload": index}
        regions.append(Region(leaf.name, **(links if is_deep else {})))
        is_array = isinstance(leaf.type, types.Array)
        for i, llvm_type in enumerate(llvm_parameters(leaf.type)):
            is_followed = i == ARRAY_DATA_FIELD if is_array else llvm_type.is_pointer
            parameters.append(Parameter(leaf.name, region=index if is_followed else None))
    externals = externals_among(program.declarations) | described_among(program.declarations)
    for name in program.declarations:
        if name.startswith(_LINEAR_ALGEBRA):
            externals[name] = External(Role.INERT, writes=_BLAS_OUTPUTS.get(name, ()))
    unknown = [
        name
        for name in program.declarations
        if name not in externals
        and re.search(rf"^declare .*@\"?{re.escape(name)}\"?\(.*ptr", program.ir, re.M)
        and not name.startswith(("llvm.", "NRT_", "revertase."))
    ]
    aliases = aliases_among(program.declarations)
    request = Request(
        program.ir,
        program.entry,
        "unused",
        tuple(parameters),
        tuple(regions),
        success=SUCCESS,
        externals=externals,
        aliases=aliases,
    )
    return request, bool(unknown or INDIRECT_CALL.search(program.ir))


def _check_object(site: Site, leaf: Part, is_written: bool) -> None:
    is_hidden = has_floats(leaf.type) and not site.rule.is_inactive
    if is_written or is_hidden:
        verb = "takes" if is_hidden else "may change"
        raise RuleError(
            f"`{site.rule.title}` has a rule or is inactive, and {verb} `{leaf.name}`, which is "
            f"{leaf.type}.\n  Fix: pass it numbers, arrays, or tuples of them. [rule-typing]"
        )


def _result_regions(site: Site) -> tuple[Region, ...]:
    floats, pointers = [], []
    regions: list[Region] = []
    for offset, llvm_type, numba_type in result_fields(site.return_type, whole_arrays=True):
        if is_real(llvm_type):
            floats.append((offset, str(llvm_type)))
        elif isinstance(numba_type, types.Array):
            data, (inside, stride) = 1 + len(regions), element_layout(numba_type)
            regions += [
                Region("data", floats=inside, stride=stride),
                Region("handle", payload=data),
            ]
            pointers += [(offset, data + 1), (offset + ARRAY_DATA, data)]
    whole = Region("result", floats=tuple(sorted(floats)), pointers=tuple(sorted(pointers)))
    return whole, *regions
