"""Turns a kernel's Numba types and annotations into the plain facts that the passes take."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import registry
from numba.core.datamodel import default_manager

from revertase.annotations import Active, Const, DuplicatedNoNeed
from revertase.arrangement import Groups
from revertase.errors import ActivityError, NotDifferentiableError
from revertase.frontend.binding import Binding, Leaf
from revertase.frontend.externals import aliases_among, externals_among
from revertase.frontend.extraction import Program
from revertase.frontend.structure import (
    Floats,
    Part,
    as_array,
    flatten,
    floats_in,
    is_differentiable,
    is_inexact,
    is_memory,
    is_object,
    nodes,
    numpy_dtype,
    reachable_types,
)
from revertase.modes import Mode
from revertase_passes import request
from revertase_passes.request import Activity, Parameter, Region, Request

# A *place* is memory that the caller owns: an index into `Facts.arrays`, or this one, which is all
# that lists, dictionaries, jitclass instances and the like lead to.
OBJECTS = -1

_SUCCESS = (0, -2)  # a value, and None
_ARRAY_DATA = 4  # after meminfo, parent, nitems and itemsize
_FIXED_REGIONS = 2  # the result and the exception


@dataclass(frozen=True)
class Facts:
    binding: Binding
    program: Program
    arrays: tuple[Leaf, ...]
    objects: tuple[Leaf, ...]
    is_result_active: bool

    @property
    def result(self) -> Part:
        return Part("result", self.program.return_type)

    def places(self) -> list[int]:
        return [*range(len(self.arrays)), *([OBJECTS] if self.objects else [])]

    def regions_of(self, groups: Groups) -> dict[int, int]:
        """Each place's region, when the places in each group share one."""
        leaders = {place: group[0] for group in groups for place in group}
        numbers: dict[int, int] = {}
        return {
            place: numbers.setdefault(leaders.get(place, place), _FIXED_REGIONS + len(numbers))
            for place in self.places()
        }


def gather_facts(binding: Binding, program: Program) -> Facts:
    return Facts(
        binding,
        program,
        arrays=tuple(leaf for leaf in binding.leaves if is_memory(leaf.part.type)),
        objects=tuple(leaf for leaf in binding.leaves if is_object(leaf.part.type)),
        is_result_active=_is_result_active(binding, program.return_type),
    )


def parameter_types(leaf: Leaf) -> list[Any]:
    """The LLVM types of the parameters that a leaf is flattened to."""
    return flatten(default_manager.lookup(leaf.part.type).get_argument_type())


def has_companion(parameter_type: Any) -> bool:
    return parameter_type.is_pointer or isinstance(parameter_type, ir.FloatType | ir.DoubleType)


def build_request(facts: Facts, name: str, groups: Groups = ()) -> Request:
    call, program = facts.binding.call, facts.program
    region_of = facts.regions_of(groups)
    members: dict[int, list[int]] = {}
    for place, region in region_of.items():
        members.setdefault(region, []).append(place)
    regions = [_result_region(facts), Region("exception", is_result=True)]
    regions += [_region(facts, places, index) for index, places in members.items()]

    parameters = [Parameter("result", regions[0].activity, 0), Parameter("exception", region=1)]
    arrays = iter(range(len(facts.arrays)))
    for leaf in facts.binding.leaves:
        kind, llvm_types = leaf.part.type, parameter_types(leaf)
        pointees: dict[int, int] = {}
        if is_memory(kind):
            pointees[0 if isinstance(kind, types.Record) else _ARRAY_DATA] = region_of[next(arrays)]
        elif isinstance(kind, types.UnicodeType):
            pointees[0] = len(regions)
            regions.append(Region(leaf.part.name))
        elif is_object(kind):
            pointees = {i: region_of[OBJECTS] for i, t in enumerate(llvm_types) if t.is_pointer}
        parameters += [
            Parameter(
                leaf.part.name, _activity(leaf.is_active and has_companion(t)), pointees.get(i)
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
        success=_SUCCESS,
        externals=externals_among(program.declarations),
        aliases=aliases_among(program.declarations),
    )


def element_layout(kind: Any) -> tuple[Floats, int]:
    """The floats in an array's memory and their period, the same for complex as for real."""
    element = as_array(kind).dtype
    element = getattr(element, "underlying_float", element)
    floats = floats_in(element)
    return floats, numpy_dtype(element).itemsize if floats else 0


def _sweep(mode: Mode) -> request.Mode:
    if mode.is_forward:
        return request.Mode.FORWARD
    return request.Mode.SPLIT if mode is Mode.ReverseSplit else request.Mode.REVERSE


def _activity(is_active: bool) -> Activity:
    return Activity.ACTIVE if is_active else Activity.CONST


def _region(facts: Facts, places: Sequence[int], index: int) -> Region:
    arrays = [facts.arrays[place] for place in places if place != OBJECTS]
    if OBJECTS in places:
        # Any word of an object may be a float, or lead to more of the same region.
        name = ", ".join(leaf.part.name for leaf in (*arrays, *facts.objects))
        return Region(
            name, floats=((0, "double"),), pointers=((0, index),), stride=8, payload=index
        )
    floats, stride = max(element_layout(leaf.part.type) for leaf in arrays)
    return Region(
        ", ".join(leaf.part.name for leaf in arrays),
        _activity(arrays[0].is_active),
        floats=floats,
        stride=stride,
        is_needed=any(
            not leaf.is_active or leaf.argument.kind is not DuplicatedNoNeed for leaf in arrays
        ),
    )


def _result_region(facts: Facts) -> Region:
    context = registry.cpu_target.target_context
    result = facts.program.return_type
    floats = []
    pending = [(0, context.call_conv.get_return_type(result).pointee)]
    while pending:
        offset, llvm_type = pending.pop()
        if isinstance(llvm_type, ir.FloatType | ir.DoubleType):
            floats.append((offset, str(llvm_type)))
        for item in getattr(llvm_type, "elements", ()):
            offset += -offset % context.get_abi_alignment(item)
            pending.append((offset, item))
            offset += context.get_abi_sizeof(item)
    # A result that owns memory is always needed, if only to be released.
    owns_memory = default_manager.lookup(result).contains_nrt_meminfo()
    return Region(
        "result",
        _activity(facts.is_result_active),
        floats=tuple(sorted(floats)),
        is_result=True,
        is_needed=facts.binding.call.mode.returns_primal or owns_memory,
    )


def _is_result_active(binding: Binding, result: Any) -> bool:
    call = binding.call
    if isinstance(result, types.Generator):
        raise NotDifferentiableError(
            f"`{call.kernel_name}` is a generator.\n"
            "  Fix: differentiate a function that loops over it."
        )
    if call.result is Const:
        return False
    returns = f"`{call.kernel_name}` returns {types.unliteral(result)}"
    has_floats = any(
        is_differentiable(kind) or isinstance(kind, types.Record)
        for kind in reachable_types(result)
    )
    if call.result is Active and not has_floats:
        raise ActivityError(
            f"the return activity is Active, but {returns}, which has no derivative. "
            "Leave the return activity out, or make it Const."
        )
    if call.mode in (Mode.Reverse, Mode.ReverseWithPrimal):
        if isinstance(result, types.Float | types.NoneType | types.Integer | types.Boolean):
            return has_floats
        raise ActivityError(
            f"{returns}, and {call.mode} can seed only a real scalar result. Use ReverseSplit or "
            "vjp to give it a seed, or pass Const as the return activity to ignore it."
        )
    for part in nodes(Part("result", result)) if has_floats else ():
        kind = part.type
        if isinstance(kind, types.BaseTuple) or is_inexact(kind) or isinstance(kind, types.Array):
            continue
        if any(is_differentiable(t) or isinstance(t, types.Record) for t in reachable_types(kind)):
            raise NotDifferentiableError(
                f"{returns}, and the type {kind} cannot have a derivative yet.\n"
                "  Fix: return numbers, arrays or tuples, or pass Const as the return activity."
            )
    return has_floats
