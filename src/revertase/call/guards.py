"""The guards of a call: the quick checks that choose its path, and the private shadows.

A call is *plain* when each shadow has its primal's structure, shapes and strides, and nothing that
is written comes within the address range of anything else. Any other call goes to `Plan.prepare`,
which is exact, before anything is written.
"""

from __future__ import annotations

import ctypes
import functools
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numpy.lib.array_utils import byte_bounds

from revertase.call.container_guards import containers_differ
from revertase.call.frame import POINTER, STATUS, WORD, Frame, Outcome
from revertase.call.plan import FUNCTION_WORDS
from revertase.host.abi import ARRAY_ALIGNMENT, PYTHON_ERROR
from revertase.host.aliases import Builder, IRValue, NumbaType, Proxy
from revertase.host.array_checks import Bounds, PairwiseRanges, Ranges, any_of, check_array, reach
from revertase.host.disk.anchors import load_address
from revertase.host.layouts import Family
from revertase.runtime.containers.install import call
from revertase_passes.request import NO_SHADOW_MEMORY, OUT_OF_MEMORY

_MOST_COMPARISONS = 100  # of address ranges in line; more are sorted instead
_RANGES_ON_STACK = 128  # more move to the heap

# NumPy's stable ABI: `PyArrayObject.descr` and `PyArray_Descr.byteorder`.
_DESCRIPTOR_OFFSET = object.__basicsize__ + 5 * ctypes.sizeof(ctypes.c_void_p)
_BYTE_ORDER_OFFSET = object.__basicsize__ + ctypes.sizeof(ctypes.c_void_p) + 2
_SWAPPED = ord(">" if sys.byteorder == "little" else "<")


def needs_slow_path(frame: Frame, from_python: bool) -> IRValue:
    """The doubt that a call is plain."""
    builder, facts = frame.builder, frame.plan.facts
    if frame.plan.containers or (from_python and _has_unreflected_adjoints(frame)):
        return cgutils.true_bit
    if frame.plan.callbacks.may_refill and not frame.is_nested:
        return cgutils.true_bit
    outside = [*facts.program.live_arrays, *frame.plan.callbacks.named]
    checks = [_Checks.of(frame, place, from_python) for place in range(len(facts.arrays))]
    count = len(outside) + sum(len(each.layouts) for each in checks)
    exclusive = sum(each.is_written + len(each.layouts[1:]) for each in checks)
    is_in_loops = frame.is_crowded or facts.access_paths.roots
    is_few = not is_in_loops and exclusive * count <= _MOST_COMPARISONS
    ranges = PairwiseRanges(builder) if is_few else _SortedRanges(builder)
    for low, high in map(byte_bounds, outside):
        ranges.add((WORD(low), WORD(high)), is_written=False)
    if frame.is_crowded:
        doubts = [_check_in_loops(frame, checks, ranges)]
    else:
        doubts = [
            each.emit(frame, functools.partial(frame.array, place), ranges)
            for place, each in enumerate(checks)
        ]
    if facts.access_paths.roots:
        doubts.append(containers_differ(frame, ranges))
    return any_of(builder, [*doubts, ranges.any_meet()])


class _SortedRanges:
    """`Ranges` in a table that the runtime sorts. Loops may add to it, and its code is linear."""

    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._state = cgutils.alloca_once(builder, WORD, 3 * (1 + _RANGES_ON_STACK))
        call(builder, "revertase_ranges_open", ir.VoidType(), self._state, WORD(_RANGES_ON_STACK))

    def add(self, bounds: Bounds, *, is_written: bool, lane: int | None = None) -> None:
        exclusive = WORD(int(is_written or lane is not None))
        call(self._builder, "revertase_ranges_add", ir.VoidType(), self._state, *bounds, exclusive)

    def any_meet(self) -> IRValue:
        answer = call(self._builder, "revertase_ranges_meet", STATUS, self._state)
        return cgutils.is_not_null(self._builder, answer)


class _Checks(NamedTuple):
    """All that decides which code checks an array."""

    type: NumbaType
    is_written: bool
    layouts: tuple[str, ...]  # the primal's, then each shadow's
    is_unboxed: bool

    @classmethod
    def of(cls, frame: Frame, place: int, from_python: bool) -> _Checks:
        plan = frame.plan
        leaf, numba_type = plan.facts.arrays[place], plan.array_types[place]
        shadows = [leaf.shadow_part(lane).type for lane in frame.lanes if leaf.is_active]
        layouts = tuple(getattr(each, "layout", "A") for each in (numba_type, *shadows))
        is_unboxed = from_python and isinstance(leaf.part.type, types.Array)
        return cls(numba_type, place in plan.separate.written, layouts, is_unboxed)

    def emit(self, frame: Frame, slot: Callable[[int | None], Proxy], ranges: Ranges) -> IRValue:
        """The doubt about it. `slot` gives the primal, or the shadow in a lane."""
        builder, arrays = frame.builder, [slot(None), *map(slot, range(len(self.layouts) - 1))]
        doubt = check_array(
            builder,
            ranges,
            arrays,
            self.layouts,
            is_written=self.is_written,
            compares_strides=not frame.is_nested,  # which stages such shadows itself
        )
        return any_of(
            builder, [doubt, *(is_swapped(builder, a) for a in arrays if self.is_unboxed)]
        )


def _check_in_loops(frame: Frame, checks: Sequence[_Checks], ranges: Ranges) -> IRValue:
    """Arrays that take the same checks share their code."""
    builder, alike = frame.builder, defaultdict(list)
    for place, each in enumerate(checks):
        alike[each].append(place)
    doubt = cgutils.alloca_once_value(builder, cgutils.false_bit)
    for each, places in alike.items():
        with frame.each_array(places) as slot:
            builder.store(builder.or_(builder.load(doubt), each.emit(frame, slot, ranges)), doubt)
    return builder.load(doubt)


def _has_unreflected_adjoints(frame: Frame) -> bool:
    """Numba copies a list back to Python only if it is a whole argument."""
    return not frame.plan.call.mode.is_forward and any(
        each.leaf.is_active
        and each.layout.family is Family.REFLECTED
        and each.layout.floats
        and each.leaf.part.path
        for each in frame.plan.facts.access_paths.all
        if isinstance(each.leaf.part.type, types.List)
    )


def take_slow_path(frame: Frame, outcome: Outcome, from_python: bool) -> None:
    with _asking_plan(frame, "prepare", frame.pointer, WORD(int(from_python))) as (_, session):
        frame.set(session, "session")
    outcome.fail_if(cgutils.is_null(frame.builder, frame.get("session")), PYTHON_ERROR)


def ask_for_restart(frame: Frame, outcome: Outcome) -> None:
    """After a tape has run out. If the outcome is then good, the frame has other sweeps."""
    builder, indices = frame.builder, range(FUNCTION_WORDS)
    sweeps = cgutils.pack_array(builder, [frame.get("function", index) for index in indices])
    place, status = cgutils.alloca_once_value(builder, sweeps), builder.sext(outcome.get(), WORD)
    outcome.set(STATUS(PYTHON_ERROR))
    with _asking_plan(frame, "restart", place, status) as (python, answer):
        with builder.if_then(cgutils.is_not_null(builder, answer)):
            is_true = cgutils.is_not_null(builder, python.object_istrue(answer))
            outcome.set(builder.select(is_true, STATUS(0), STATUS(OUT_OF_MEMORY)))
        python.decref(answer)
    for index in indices:
        frame.set(builder.extract_value(builder.load(place), index), "function", index)


@contextmanager
def _asking_plan(
    frame: Frame, method: str, address: IRValue, number: IRValue
) -> Iterator[tuple[Any, IRValue]]:
    """Code that holds the GIL, and has what the method returned, which is null if it raised."""
    builder, python = frame.builder, frame.context.get_python_api(frame.builder)
    gil = python.gil_ensure()
    arguments = [
        python.long_from_ssize_t(each) for each in (builder.ptrtoint(address, WORD), number)
    ]
    is_missing = any_of(builder, [cgutils.is_null(builder, argument) for argument in arguments])
    with builder.if_then(builder.not_(is_missing)):
        yield python, python.call_method(load_address(builder, frame.plan), method, arguments)
    for argument in arguments:
        python.decref(argument)
    python.gil_release(gil)


def allocate_private_shadows(frame: Frame, outcome: Outcome) -> None:
    """Zero shadows, with their primals' strides, for the Const arrays that need one."""
    builder = frame.builder
    for place, lane in frame.private:
        shadow = frame.array(place, lane)
        with outcome.if_ok():
            shadow._setvalue(frame.array(place)._getvalue())
            _, start, size = reallocate(frame, outcome, shadow)
            frame.set(shadow.meminfo, "private", place, lane)
            with outcome.if_ok():
                frame.set(size, "private size", place, lane)
                cgutils.memset(builder, start, size, 0)


def clear_private_shadows(frame: Frame) -> None:
    builder = frame.builder
    for key in frame.private:
        meminfo = frame.get("private", *key)
        with builder.if_then(cgutils.is_not_null(builder, meminfo)):
            start = frame.context.nrt.meminfo_data(builder, meminfo)
            cgutils.memset(builder, start, frame.get("private size", *key), 0)


def reallocate(frame: Frame, outcome: Outcome, array: Proxy) -> tuple[IRValue, IRValue, IRValue]:
    """Point `array` at new memory, with the same strides. Returns both starts and the size."""
    builder, nrt = frame.builder, frame.context.nrt
    below, above = reach(builder, array)
    size = builder.sub(above, below)
    old = builder.gep(builder.bitcast(array.data, POINTER), [below])
    meminfo = nrt.meminfo_alloc_aligned_unchecked(builder, size, ARRAY_ALIGNMENT)
    array.meminfo = meminfo
    array.parent = POINTER(None)
    outcome.fail_if(cgutils.is_null(builder, meminfo), NO_SHADOW_MEMORY)
    with outcome.if_ok():
        first = builder.gep(nrt.meminfo_data(builder, meminfo), [builder.neg(below)])
        array.data = builder.bitcast(first, array.data.type)
    return old, builder.gep(builder.bitcast(array.data, POINTER), [below]), size


def is_swapped(builder: Builder, array: Proxy) -> IRValue:
    """Only for an array that was just unboxed, whose parent is known to be an ndarray."""
    answer = cgutils.alloca_once_value(builder, cgutils.false_bit)
    with cgutils.if_likely(builder, cgutils.is_not_null(builder, array.parent)):
        field = builder.gep(array.parent, [WORD(_DESCRIPTOR_OFFSET)])
        descriptor = builder.load(builder.bitcast(field, POINTER.as_pointer()))
        order = builder.load(builder.gep(descriptor, [WORD(_BYTE_ORDER_OFFSET)]))
        builder.store(builder.icmp_unsigned("==", order, order.type(_SWAPPED)), answer)
    return builder.load(answer)
