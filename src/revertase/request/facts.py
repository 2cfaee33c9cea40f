"""The plain facts that the passes take, from a kernel's Numba types and annotations."""

from collections.abc import Collection
from dataclasses import dataclass

from numba import types
from numba.core.datamodel import default_manager

from revertase.annotations import Active, Const, DuplicatedNoNeed
from revertase.arguments.access_paths import AccessPaths
from revertase.arguments.binding import Binding, Leaf
from revertase.arguments.overlap import Groups
from revertase.errors import ActivityError, NotDifferentiableError
from revertase.host.abi import SUCCESS
from revertase.host.aliases import IRType, NumbaType
from revertase.host.emission import is_real
from revertase.host.layouts import family_of, holds_floats, layouts_within
from revertase.host.structure import (
    Part,
    as_array,
    has_floats,
    is_inexact,
    is_memory,
    is_object,
    llvm_parameters,
    nodes,
)
from revertase.modes import Mode
from revertase.request.externals import CONTAINED, aliases_among, externals_among
from revertase.request.parameters import array_geometry, data_field, is_length_field, result_fields
from revertase.request.regions import HANDLE, Regions
from revertase.target.extraction import Program
from revertase_passes import request
from revertase_passes.request import Activity, Derivative, Parameter, Region, Request

# A *place* is memory that the caller owns: an index into `Facts.arrays`, a place of
# `Facts.access_paths`, or this one, which is all that sets, generators and the like lead to.
OBJECTS = -1
_GENERATORS = types.NumPyRandomGeneratorType | types.NumPyRandomBitGeneratorType


@dataclass(frozen=True)
class Usage:
    """What one version of a derivative does to the places within containers."""

    written: frozenset[int]
    rearranged: frozenset[int]  # containers that may change length, or hold other arrays or objects
    private: frozenset[int]  # Const places that need a zero shadow
    is_forward: bool
    is_split: bool


@dataclass(frozen=True)
class Facts:
    binding: Binding
    program: Program
    arrays: tuple[Leaf, ...]
    access_paths: AccessPaths
    objects: tuple[Leaf, ...]
    is_result_active: bool

    @property
    def result(self) -> Part:
        return Part("result", self.program.return_type)

    def places(self) -> list[int]:
        return [*self._outer_places(), *self.access_paths.leaf_at]

    def regions_of(self, groups: Groups) -> dict[int, int]:
        """The region of each place outside containers, when the places in each group share one."""
        regions = self.regions(groups)
        return {place: regions.index(place) for place in self._outer_places()}

    def regions(self, groups: Groups = ()) -> Regions:
        regions = Regions(groups)
        for place, leaf in enumerate(self.arrays):
            is_needed = not leaf.is_active or leaf.argument.kind is not DuplicatedNoNeed
            regions.add_array(place, leaf.part.name, leaf.part.type, leaf.is_active, is_needed)
        for leaf in self.objects:
            regions.add_opaque(OBJECTS, leaf.part.name)
        for path in self.access_paths.all:
            regions.add_path(path)
        return regions

    def usage(self, groups: Groups, derivative: Derivative) -> Usage:
        regions, places = self.regions(groups), self.access_paths.leaf_at
        mode = self.binding.call.mode
        written = regions.among(places, derivative.written)
        optional = {each.place for each in self.access_paths.all if each.layout.has_optional_floats}
        return Usage(
            written,
            regions.among(places, derivative.rearranged) | (written & optional),
            regions.among(places, derivative.needs_shadow, HANDLE),  # which all the rest imply
            mode.is_forward,
            mode is Mode.ReverseSplit,
        )

    def written_leaves(self, written: Collection[int] | None) -> list[Leaf]:
        """The leaves that lead to these regions of separate arguments; with None, to any."""
        places = self.places() if written is None else self.regions().among(self.places(), written)
        arrays = [leaf for place, leaf in enumerate(self.arrays) if place in places]
        holders = {id(leaf): leaf for p, leaf in self.access_paths.leaf_at.items() if p in places}
        return [
            *(leaf for leaf in arrays if as_array(leaf.part.type).mutable),
            *holders.values(),
            *(self.objects if OBJECTS in places else ()),
        ]

    def _outer_places(self) -> list[int]:
        return [*range(len(self.arrays)), *([OBJECTS] if self.objects else [])]


def gather_facts(binding: Binding, program: Program) -> Facts:
    objects = [leaf for leaf in binding.leaves if is_object(leaf.part.type)]
    return Facts(
        binding,
        program,
        arrays=tuple(leaf for leaf in binding.leaves if is_memory(leaf.part.type)),
        access_paths=AccessPaths([leaf for leaf in objects if family_of(leaf.part.type)]),
        objects=tuple(leaf for leaf in objects if not family_of(leaf.part.type)),
        is_result_active=_is_result_active(binding, program.return_type),
    )


def parameter_types(leaf: Leaf) -> list[IRType]:
    """The LLVM types of the parameters that a leaf is flattened to."""
    return llvm_parameters(leaf.part.type)


def has_companion(parameter_type: IRType) -> bool:
    return parameter_type.is_pointer or is_real(parameter_type)


def build_request(facts: Facts, name: str, groups: Groups = ()) -> Request:
    call, program = facts.binding.call, facts.program
    described = facts.regions(groups)
    regions = [_result_region(facts), Region("exception", is_result=True), *described.finish()]

    parameters = [Parameter("result", regions[0].activity, 0), Parameter("exception", region=1)]
    arrays, roots = iter(range(len(facts.arrays))), iter(facts.access_paths.roots)
    for leaf in facts.binding.leaves:
        numba_type, llvm_types = leaf.part.type, parameter_types(leaf)
        pointees: dict[int, int] = {}
        if is_memory(numba_type):
            pointees[data_field(numba_type)] = described.index(next(arrays))
        elif isinstance(numba_type, types.UnicodeType):
            pointees[0] = len(regions)
            regions.append(Region(leaf.part.name))
        elif family_of(numba_type):
            pointees = dict(enumerate(described.pointees(next(roots))))
        elif is_object(numba_type):
            opaque = described.index(OBJECTS)
            pointees = {i: opaque for i, t in enumerate(llvm_types) if t.is_pointer}
        is_generator = isinstance(numba_type, _GENERATORS)
        parameters += [
            Parameter(
                leaf.part.name,
                _activity(leaf.is_active and has_companion(t)),
                pointees.get(i),
                is_generator,
                is_length_field(numba_type, i),
                *array_geometry(numba_type, i, len(parameters)),
            )
            for i, t in enumerate(llvm_types)
        ]

    return Request(
        ir=program.ir,
        entry=program.entry,
        name=name,
        parameters=tuple(parameters),
        regions=tuple(regions),
        mode=_sweep(call.mode),
        width=call.width,
        success=SUCCESS,
        externals=externals_among(program.declarations),
        aliases=aliases_among(program.declarations),
        contained=CONTAINED,
    )


def _sweep(mode: Mode) -> request.Mode:
    if mode.is_forward:
        return request.Mode.FORWARD
    return request.Mode.SPLIT if mode is Mode.ReverseSplit else request.Mode.REVERSE


def _activity(is_active: bool) -> Activity:
    return Activity.ACTIVE if is_active else Activity.CONST


def _result_region(facts: Facts) -> Region:
    result = facts.program.return_type
    fields = result_fields(result, whole_arrays=False)
    floats = [(offset, str(llvm_type)) for offset, llvm_type, _ in fields if is_real(llvm_type)]
    # A result that owns memory is always needed, if only to be released.
    owns_memory = default_manager.lookup(result).contains_nrt_meminfo()
    return Region(
        "result",
        _activity(facts.is_result_active),
        floats=tuple(sorted(floats)),
        is_result=True,
        is_needed=facts.binding.call.mode.returns_primal or owns_memory,
    )


def _is_result_active(binding: Binding, result: NumbaType) -> bool:
    call = binding.call
    if isinstance(result, types.Generator):
        raise NotDifferentiableError(
            f"`{call.kernel_name}` is a generator.\n"
            "  Fix: differentiate a function that loops over it. [result-type]"
        )
    if call.result is Const:
        return False
    returns = f"`{call.kernel_name}` returns {types.unliteral(result)}"
    is_active = has_floats(result)
    if call.result is Active and not is_active:
        raise ActivityError(
            f"the return activity is Active, but {returns}, which has no derivative. "
            "Leave the return activity out, or make it Const. [return-activity]"
        )
    if call.mode in (Mode.Reverse, Mode.ReverseWithPrimal):
        if isinstance(result, types.Float | types.NoneType | types.Integer | types.Boolean):
            return is_active
        raise ActivityError(
            f"{returns}, and {call.mode} can seed only a real scalar result. Use ReverseSplit or "
            "vjp to give it a seed, or pass Const as the return activity to ignore it. [not-scalar]"
        )
    for part in nodes(Part("result", result)) if is_active else ():
        if isinstance(part.type, types.BaseTuple | types.Array) or is_inexact(part.type):
            continue
        if call.mode.is_forward and _has_tangent_of_its_own_type(part.type):
            continue
        if has_floats(part.type):
            raise NotDifferentiableError(
                f"{returns}, and the type {part.type} cannot have a derivative in {call.mode}.\n"
                "  Fix: return numbers, arrays or tuples, or pass Const as the return "
                "activity. [result-type]"
            )
    return is_active


def _has_tangent_of_its_own_type(numba_type: NumbaType) -> bool:
    """A shadow is a valid container, unless it has to tell a None from a float, or hold a set."""
    return holds_floats(numba_type) and not any(
        layout.foreign or layout.has_optional_floats for layout in layouts_within(numba_type)
    )
