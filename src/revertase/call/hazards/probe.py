"""A probe: a kernel's forward derivative, run unseen on copies of a call's arguments.

It prints nothing, checks its indices, draws the same numbers each time and leaves the generators as
they were. A loop that runs far longer than it did at the call's own point is broken off.
"""

import copy
import ctypes
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import llvmlite.binding as llvm
import numpy as np
from numba import types

from revertase.annotations import Active, Const, Duplicated
from revertase.arguments.binding import Call
from revertase.arguments.leaves import all_real_views
from revertase.arguments.shadows import deep_copy, make_zero
from revertase.call.plan import Plan
from revertase.host.aliases import NumbaType, UserValue
from revertase.host.structure import Part, fold, leaves, map_type, numpy_dtype
from revertase.memory import Array
from revertase.modes import Mode
from revertase.request.facts import OBJECTS
from revertase.runtime.generators import replaying, save_state
from revertase_passes.request import PROBE_STEPS

Compiler = Callable[[Call, tuple[NumbaType, ...]], Callable[..., Any]]
Place = tuple[int, tuple[int, ...]]  # a position in the flat list, and a path into that value
Views = dict[str, Array]

RESULT = "the result"  # among the names of outputs, where no argument can have it

_UNLIMITED = 2**62
_STEPS_PER_STEP, _SPARE_STEPS = 100, 100_000
_steps, _turn = ctypes.c_int64(), threading.RLock()
llvm.add_symbol(PROBE_STEPS, ctypes.addressof(_steps))


def is_static(numba_type: NumbaType) -> bool:
    return isinstance(numba_type, types.NoneType | types.Dispatcher | types.Literal)


def given_parts(plan: Plan) -> list[tuple[int, Part]]:
    """What a check takes of the flat list: the arguments, and in forward mode their tangents."""
    call, value_types = plan.call, plan.facts.binding.value_types
    positions = range(len(value_types)) if call.mode.is_forward else call.starts
    return [(at, part) for at in positions for part in leaves(Part("", value_types[at]))]


def written_places(plan: Plan) -> list[tuple[int, int | None]]:
    """The arrays that a call may change, each followed by its seeds or tangents, by lane."""
    lanes = range(0 if plan.call.mode is Mode.ReverseSplit else plan.call.width)
    return [
        (place, lane)
        for place in sorted(plan.separate.written - {OBJECTS})
        for lane in (None, *(lanes if plan.facts.arrays[place].is_active else ()))
    ]


def compile_probe(plan: Plan, compiler: Compiler) -> Callable[..., Any]:
    call, given = plan.call, plan.facts.binding.value_types
    kinds = tuple(Const if kind is Const else Duplicated for kind in call.kinds)
    value_types: list[NumbaType] = []
    for kind, start in zip(call.kinds, call.starts, strict=True):
        own = map_type(given[start], _inexact) if kind is Active else given[start]
        value_types += [own] if kind is Const else [own, map_type(own, _writable)]
    probe = replace(
        call,
        mode=Mode.ForwardWithPrimal if plan.facts.is_result_active else Mode.Forward,
        kinds=kinds,
        shadow_counts=tuple(int(kind is Duplicated) for kind in kinds),
        check_finite=False,
        check_hazards=False,
        is_probe=True,
    )
    return compiler(probe, tuple(value_types))


def _inexact(numba_type: NumbaType) -> NumbaType:
    return types.float64 if isinstance(numba_type, types.Integer | types.Boolean) else numba_type


def _writable(numba_type: NumbaType) -> NumbaType:
    return numba_type.copy(readonly=False) if isinstance(numba_type, types.Array) else numba_type


class Arguments:
    """Those of one call, as they were before it. The inputs are all their active floats."""

    def __init__(self, plan: Plan, boxed: Sequence[UserValue]) -> None:
        self._plan, call, rest = plan, plan.call, iter(boxed)
        self._leaves: dict[Place, Any] = {}
        self._names: dict[Place, str] = {}  # of the active ones
        kinds = dict(zip(call.starts, call.kinds, strict=True))
        for at, part in given_parts(plan):
            numba_type = _inexact(part.type) if kinds.get(at) is Active else part.type
            self._leaves[at, part.path] = _as_leaf(numba_type, rest)
        for (at, kind), name in zip(kinds.items(), call.argument_names(), strict=True):
            for part in leaves(Part(name, plan.facts.binding.value_types[at])):
                if kind is not Const and all_real_views("", self._leaves[at, part.path]):
                    self._names[at, part.path] = part.name
        self._written: list[Place] = []
        for (place, lane), backup in zip(written_places(plan), rest, strict=True):
            leaf = plan.facts.arrays[place]
            assert leaf.argument.position is not None
            if lane is None:
                self._written.append((leaf.argument.position, leaf.part.path))
                self._leaves[self._written[-1]] = backup
            else:
                self._leaves[leaf.argument.position + 1 + lane, leaf.shadow_part(lane).path] = (
                    backup
                )
        self.inputs = self._views(self._leaves, self._names)
        self.point = flattened(self.inputs)

    def _views(self, found: dict[Place, Any], places: Iterable[Place], lane: int = -1) -> Views:
        named = (
            (self._names[p], found.get((p[0] + 1 + lane, p[1]))) for p in places if p in self._names
        )
        return {
            key: view for name, leaf in named for key, view in all_real_views(name, leaf).items()
        }

    def tangents(self) -> Iterator[Array]:
        """In forward mode, each lane's direction. What has another structure counts as 0."""
        for lane in range(self._plan.call.width):
            given = self._views(self._leaves, self._names, lane)
            zeros = {name: np.zeros(view.shape) for name, view in self.inputs.items()}
            yield flattened({name: given.get(name, zero) for name, zero in zeros.items()})

    def seeds(self, outputs: Views) -> Iterator[Array]:
        """In reverse mode, each lane's weights on the outputs."""
        for lane in range(self._plan.call.width):
            given = self._views(self._leaves, self._written, lane)
            yield flattened(
                {name: given.get(name, np.ones(v.shape)) for name, v in outputs.items()}
            )

    def moved(self, shift: Array | None = None) -> dict[Place, Any]:
        """The leaves, with copies of all that are active or may change."""
        found = {
            place: _copied(leaf)
            if place in self._names or place in self._written or _draws(leaf)
            else leaf
            for place, leaf in self._leaves.items()
            if place[0] in self._plan.call.starts
        }
        if shift is not None:
            _add(self._views(found, self._names), shift)
        return found

    def packed(self, found: dict[Place, Any]) -> list[Any]:
        """The arguments that these are the leaves of."""

        def build(part: Part, items: list[Any]) -> object:
            is_named = isinstance(part.type, types.BaseNamedTuple)
            return tuple.__new__(part.type.instance_class if is_named else tuple, items)

        def argument(at: int) -> object:
            def leaf(part: Part) -> object:
                value = found[at, part.path]
                is_scalar = isinstance(value, np.ndarray) and not isinstance(part.type, types.Array)
                return value[()] if is_scalar else value

            return fold(Part("", self._plan.facts.binding.value_types[at]), leaf, build)

        return list(map(argument, self._plan.call.starts))

    def run(self, probe: Callable[..., Any], shift: Array, direction: Array) -> tuple[Views, Views]:
        """The outputs, and their tangents."""
        primals = self.moved(shift)
        tangents = {
            place: make_zero(leaf)
            if place in self._names
            else _copied(leaf)
            if place in self._written
            else leaf
            for place, leaf in primals.items()
        }
        _add(self._views(tangents, self._names), direction)
        triples = zip(
            self._plan.call.kinds, self.packed(primals), self.packed(tangents), strict=True
        )
        returned = probe(*(v for kind, *pair in triples for v in pair[: 1 + (kind is not Const)]))
        tangent, result = returned if self._plan.facts.is_result_active else (None, None)
        values = all_real_views(RESULT, result) | self._views(primals, self._written)
        slopes = all_real_views(RESULT, tangent) | self._views(tangents, self._written)
        return values, {name: slopes[name] for name in values}


class Probe:
    """A function of a shift and a direction: the outputs there, and their slopes. All are flat."""

    def __init__(self, arguments: Arguments, compiled: Callable[..., Any]) -> None:
        """Raises what the kernel does at the point itself."""
        self._arguments, self._compiled, self._draws = arguments, compiled, save_state()
        self._limit, nothing = _UNLIMITED, np.zeros(arguments.point.shape)
        self.outputs, _, steps = self._run(nothing, nothing)
        self._limit = _STEPS_PER_STEP * steps + _SPARE_STEPS
        self._shapes = {name: view.shape for name, view in self.outputs.items()}

    def _run(self, shift: Array, direction: Array) -> tuple[Views, Views, int]:
        with _turn, replaying(self._draws):
            outer, _steps.value = _steps.value, self._limit  # a probe's rule may start another
            try:
                values, slopes = self._arguments.run(self._compiled, shift, direction)
                return values, slopes, self._limit - _steps.value
            finally:
                _steps.value = outer

    def __call__(self, shift: Array, direction: Array) -> tuple[Array, Array]:
        """NaN where the kernel has no such outputs."""
        try:
            values, slopes, steps = self._run(shift, direction)
        except Exception:  # the kernel's own, which may be of any class
            values, slopes, steps = {}, {}, 0
        if steps > self._limit or {name: v.shape for name, v in values.items()} != self._shapes:
            values = slopes = {name: np.full(shape, np.nan) for name, shape in self._shapes.items()}
        return flattened(values), flattened(slopes)


def flattened(views: Views) -> Array:
    return np.concatenate([np.zeros(0), *(view.ravel() for view in views.values())])


def element_name(views: Views, position: int) -> str:
    for name, view in views.items():
        if position < view.size:
            index = ", ".join(map(str, np.unravel_index(position, view.shape or (1,))))
            return f"{name}[{index}]" if view.ndim else name
        position -= view.size
    raise IndexError(position)


def _add(views: Views, terms: Array) -> None:
    start = 0
    for view in views.values():
        view += terms[start : start + view.size].reshape(view.shape)
        start += view.size


def _as_leaf(numba_type: NumbaType, boxed: Iterator[UserValue]) -> object:
    """A number becomes an array with no dimensions, which can be changed in place."""
    if isinstance(numba_type, types.Dispatcher):
        return numba_type.dispatcher
    if is_static(numba_type):
        return getattr(numba_type, "literal_value", None)
    value = next(boxed)
    return (
        np.array(value, numpy_dtype(numba_type)) if isinstance(numba_type, types.Number) else value
    )


def _draws(leaf: object) -> bool:
    return isinstance(leaf, np.random.Generator)


def _copied(leaf: object) -> object:
    if isinstance(leaf, np.ndarray):
        return np.array(leaf, order="K")
    return copy.deepcopy(leaf) if _draws(leaf) else deep_copy(leaf)
