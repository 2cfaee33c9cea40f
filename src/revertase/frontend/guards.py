"""The cheap checks that compiled code makes on each call, and the private shadows that it makes.

A call is *plain* when each shadow has its primal's shape and strides, and nothing that is written
comes within the address range of anything else. Any other call goes to `Plan.prepare`, which is
exact, before anything is written.
"""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from revertase.frontend.frame import POINTER, PYTHON_ERROR, WORD, Frame, Outcome, zero_bytes
from revertase.memory import byte_bounds
from revertase_passes.request import OUT_OF_MEMORY

_ALIGNMENT = 32

# NumPy's stable ABI: `PyArrayObject.descr` and `PyArray_Descr.byteorder`.
_DESCRIPTOR_OFFSET = object.__basicsize__ + 5 * ctypes.sizeof(ctypes.c_void_p)
_BYTE_ORDER_OFFSET = object.__basicsize__ + ctypes.sizeof(ctypes.c_void_p) + 2
_SWAPPED = ord(">" if sys.byteorder == "little" else "<")


def needs_slow_path(frame: Frame, from_python: bool) -> Any:
    builder, plan = frame.builder, frame.plan
    doubts = [cgutils.false_bit]
    exclusive: list[tuple[Any, Any]] = []
    shared: list[tuple[Any, Any]] = []
    for place, leaf in enumerate(plan.facts.arrays):
        primal = frame.array(place)
        shadows = [frame.array(place, lane) for lane in frame.lanes if leaf.is_active]
        is_written = place in plan.separate.written
        (exclusive if is_written else shared).append(address_range(builder, primal))
        exclusive += [address_range(builder, shadow) for shadow in shadows]
        doubts += [_differ(builder, primal, shadow) for shadow in shadows]
        if shadows and plan.array_types[place].layout == "A":
            doubts.append(_may_overlap_itself(builder, primal))
        if from_python and isinstance(leaf.part.type, types.Array):
            doubts += [is_swapped(builder, array) for array in (primal, *shadows)]
    for array in plan.facts.program.live_arrays:
        low, high = byte_bounds(array)
        shared.append((WORD(low), WORD(high)))
    doubts.append(_any_overlap(builder, exclusive, shared))
    return _any(builder, doubts)


def take_slow_path(
    frame: Frame, outcome: Outcome, containers: Sequence[Any], from_python: bool
) -> None:
    context, builder, plan = frame.context, frame.builder, frame.plan
    python = context.get_python_api(builder)
    environment = context.get_env_manager(builder) if containers else None
    gil = python.gil_ensure()
    arguments = [
        python.long_from_ssize_t(builder.ptrtoint(frame.pointer, WORD)),
        python.long_from_ssize_t(WORD(int(from_python))),
    ]
    for leaf, value in zip(plan.containers, containers, strict=True):
        context.nrt.incref(builder, leaf.part.type, value)  # boxing takes a reference
        arguments.append(python.from_native_value(leaf.part.type, value, environment))
    is_missing = _any(builder, [cgutils.is_null(builder, argument) for argument in arguments])
    with builder.if_then(builder.not_(is_missing)):
        receiver = context.add_dynamic_addr(builder, id(plan), "the plan of a derivative")
        frame.set(python.call_method(receiver, "prepare", arguments), "session")
    for argument in arguments:
        python.decref(argument)
    python.gil_release(gil)
    outcome.fail_if(cgutils.is_null(builder, frame.get("session")), PYTHON_ERROR)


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
                zero_bytes(builder, start, size)


def clear_private_shadows(frame: Frame) -> None:
    builder = frame.builder
    for key in frame.private:
        meminfo = frame.get("private", *key)
        with builder.if_then(cgutils.is_not_null(builder, meminfo)):
            start = frame.context.nrt.meminfo_data(builder, meminfo)
            zero_bytes(builder, start, frame.get("private size", *key))


def reallocate(frame: Frame, outcome: Outcome, array: Any) -> tuple[Any, Any, Any]:
    """Point `array` at new memory, with the same strides. Returns both starts and the size."""
    builder, nrt = frame.builder, frame.context.nrt
    below, above = _reach(builder, array)
    size = builder.sub(above, below)
    old = builder.gep(builder.bitcast(array.data, POINTER), [below])
    meminfo = nrt.meminfo_alloc_aligned_unchecked(builder, size, _ALIGNMENT)
    array.meminfo = meminfo
    array.parent = POINTER(None)
    outcome.fail_if(cgutils.is_null(builder, meminfo), OUT_OF_MEMORY)
    with outcome.if_ok():
        first = builder.gep(nrt.meminfo_data(builder, meminfo), [builder.neg(below)])
        array.data = builder.bitcast(first, array.data.type)
    return old, builder.gep(builder.bitcast(array.data, POINTER), [below]), size


def address_range(builder: Any, array: Any) -> tuple[Any, Any]:
    start = builder.ptrtoint(array.data, WORD)
    below, above = _reach(builder, array)
    return builder.add(start, below), builder.add(start, above)


def shapes_differ(builder: Any, first: Any, second: Any) -> Any:
    pairs = zip(_axes(builder, first), _axes(builder, second), strict=True)
    return _any(builder, [builder.icmp_signed("!=", a[0], b[0]) for a, b in pairs])


def _axes(builder: Any, array: Any) -> list[tuple[Any, Any]]:
    shape, strides = (cgutils.unpack_tuple(builder, v) for v in (array.shape, array.strides))
    return list(zip(shape, strides, strict=True))


def _any(builder: Any, conditions: Sequence[Any]) -> Any:
    result = cgutils.false_bit
    for condition in conditions:
        result = builder.or_(result, condition)
    return result


def _reach(builder: Any, array: Any) -> tuple[Any, Any]:
    """The offsets from the first element of the lowest byte, and of that after the highest."""
    below, above = WORD(0), array.itemsize
    for length, stride in _axes(builder, array):
        reach = builder.mul(builder.sub(length, WORD(1)), stride)
        is_down = builder.icmp_signed("<", reach, WORD(0))
        below = builder.add(below, builder.select(is_down, reach, WORD(0)))
        above = builder.add(above, builder.select(is_down, WORD(0), reach))
    is_empty = builder.icmp_signed("==", array.nitems, WORD(0))
    return builder.select(is_empty, WORD(0), below), builder.select(is_empty, WORD(0), above)


def _differ(builder: Any, primal: Any, shadow: Any) -> Any:
    pairs = zip(_axes(builder, primal), _axes(builder, shadow), strict=True)
    strides = [
        builder.and_(builder.icmp_signed(">", length, WORD(1)), builder.icmp_signed("!=", a, b))
        for (length, a), (_, b) in pairs
    ]
    return _any(builder, [shapes_differ(builder, primal, shadow), *strides])


def _may_overlap_itself(builder: Any, array: Any) -> Any:
    """False if each axis steps clear of all that the finer axes cover."""
    axes = [
        (n, builder.select(builder.icmp_signed("<", s, WORD(0)), builder.neg(s), s))
        for n, s in _axes(builder, array)
    ]
    doubts = []
    for i, (length, step) in enumerate(axes):
        covered = array.itemsize
        for count, other in (*axes[:i], *axes[i + 1 :]):
            reach = builder.mul(builder.sub(count, WORD(1)), other)
            is_finer = builder.icmp_signed("<=", other, step)
            covered = builder.add(covered, builder.select(is_finer, reach, WORD(0)))
        is_stepped = builder.icmp_signed(">", length, WORD(1))
        doubts.append(builder.and_(is_stepped, builder.icmp_signed("<", step, covered)))
    return _any(builder, doubts)


def is_swapped(builder: Any, array: Any) -> Any:
    """Only for an array that was just unboxed, whose parent is known to be an ndarray."""
    answer = cgutils.alloca_once_value(builder, cgutils.false_bit)
    with cgutils.if_likely(builder, cgutils.is_not_null(builder, array.parent)):
        field = builder.gep(array.parent, [WORD(_DESCRIPTOR_OFFSET)])
        descriptor = builder.load(builder.bitcast(field, POINTER.as_pointer()))
        order = builder.load(builder.gep(descriptor, [WORD(_BYTE_ORDER_OFFSET)]))
        builder.store(builder.icmp_unsigned("==", order, order.type(_SWAPPED)), answer)
    return builder.load(answer)


def _any_overlap(
    builder: Any, exclusive: Sequence[tuple[Any, Any]], shared: Sequence[tuple[Any, Any]]
) -> Any:
    """Whether an exclusive range meets any other. A loop, so that the code grows linearly."""
    ranges = [*exclusive, *shared]
    table = cgutils.alloca_once(builder, ir.ArrayType(ir.ArrayType(WORD, 2), len(ranges)))

    def bound(index: Any, side: int) -> Any:
        return cgutils.gep_inbounds(builder, table, 0, index, side)

    for index, bounds in enumerate(ranges):
        for side, value in enumerate(bounds):
            builder.store(value, bound(index, side))
    answer = cgutils.alloca_once_value(builder, cgutils.false_bit)
    with cgutils.for_range(builder, WORD(len(exclusive))) as first:
        after = builder.add(first.index, WORD(1))
        with cgutils.for_range(builder, WORD(len(ranges)), start=after) as second:
            below = [
                builder.icmp_unsigned("<", builder.load(bound(a, 0)), builder.load(bound(b, 1)))
                for a, b in ((first.index, second.index), (second.index, first.index))
            ]
            builder.store(builder.or_(builder.load(answer), builder.and_(*below)), answer)
    return builder.load(answer)
