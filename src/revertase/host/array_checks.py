"""The quick checks on arrays that compiled code makes, on the CPU and on a GPU.

Each emits an `i1` *doubt*. They compare address ranges, so they may doubt a call that the exact
rule of `arguments.overlap` allows, but never pass one that it refuses. Empty arrays meet nothing.
"""

from collections.abc import Iterable, Sequence
from itertools import combinations
from typing import Protocol

from llvmlite import ir
from numba.core import cgutils

from revertase.host.aliases import Builder, IRValue, Proxy

WORD = cgutils.intp_t

Bounds = tuple[IRValue, IRValue]  # an address, and the one after the last byte


class Ranges(Protocol):
    """Address ranges that must be apart, except that primals which are only read may meet."""

    def add(self, bounds: Bounds, *, is_written: bool, lane: int | None = None) -> None:
        """`lane` is None for a primal. A shadow counts as written if its primal is."""

    def any_meet(self) -> IRValue: ...


class DeviceRanges:
    """`Ranges` for a GPU, which compares each pair in line, so its code is quadratic.

    Adjoints are summed atomically, so arrays that are only read may share a lane's shadow.
    """

    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._ranges: list[tuple[Bounds, bool, int | None]] = []

    def add(self, bounds: Bounds, *, is_written: bool, lane: int | None = None) -> None:
        self._ranges.append((bounds, is_written, lane))

    def any_meet(self) -> IRValue:
        pairs = combinations(self._ranges, 2)
        doubts = (
            ranges_meet(self._builder, first, second)
            for (first, is_written, lane), (second, is_too, other) in pairs
            if is_written or is_too or lane != other
        )
        return any_of(self._builder, doubts)


class PairwiseRanges:
    """`Ranges` that compares each range with all the exclusive ones at once, in vectors."""

    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._exclusive: list[Bounds] = []
        self._shared: list[Bounds] = []

    def add(self, bounds: Bounds, *, is_written: bool, lane: int | None = None) -> None:
        (self._exclusive if is_written or lane is not None else self._shared).append(bounds)

    def any_meet(self) -> IRValue:
        builder = self._builder
        count = len(self._exclusive) - (not self._shared)
        if count <= 0:
            return cgutils.false_bit
        vector, first = ir.VectorType(WORD, count), ir.VectorType(cgutils.int32_t, count)(None)
        flags = ir.VectorType(cgutils.bool_t, count)

        def splat(word: IRValue) -> IRValue:
            lone = builder.insert_element(vector(None), word, WORD(0))
            return builder.shuffle_vector(lone, lone, first)

        lasts = lengths = vector(None)
        for index, (low, high) in enumerate(self._exclusive[:count]):
            lasts = builder.insert_element(lasts, builder.sub(high, WORD(1)), WORD(index))
            lengths = builder.insert_element(lengths, builder.sub(high, low), WORD(index))
        meet = flags(None)
        for index, (low, high) in enumerate([*self._exclusive, *self._shared][1:], 1):
            # One comparison, with a limit that seldom changes from call to call in a loop.
            both = builder.add(lengths, splat(builder.sub(high, low)))
            is_some = builder.icmp_unsigned("!=", both, vector(None))
            limit = builder.add(both, builder.sext(is_some, vector))
            limit = builder.select(flags([i < index for i in range(count)]), limit, vector(None))
            is_near = builder.icmp_unsigned("<", builder.sub(lasts, splat(low)), limit)
            meet = builder.or_(meet, is_near)
        return cgutils.is_not_null(builder, builder.bitcast(meet, ir.IntType(count)))


def check_array(
    builder: Builder,
    ranges: Ranges,
    arrays: Sequence[Proxy],
    layouts: Sequence[str],
    *,
    is_written: bool,
    compares_strides: bool = True,
) -> IRValue:
    """The doubt that an array's shadows are laid out as it is. Adds them all to `ranges`.

    `arrays` has the primal and then each lane's shadow; `layouts` has what their types promise:
    "C", "F" or "A". Without `compares_strides`, a shadow need only not overlap itself.
    """
    (primal, *shadows), layout, doubts = arrays, layouts[0], []
    ranges.add(address_range(builder, primal, layout), is_written=is_written)
    for lane, (shadow, own) in enumerate(zip(shadows, layouts[1:], strict=True)):
        ranges.add(address_range(builder, shadow, own), is_written=is_written, lane=lane)
        doubts.append(shapes_differ(builder, primal, shadow))
        if compares_strides and (own == "A" or own != layout):
            doubts.append(strides_differ(builder, primal, shadow))
        elif own == "A":
            doubts.append(_may_overlap_itself(builder, shadow))
    if shadows and layout == "A":
        doubts.append(_may_overlap_itself(builder, primal))
    return any_of(builder, doubts)


def may_overlap(builder: Builder, first: Proxy, second: Proxy) -> IRValue:
    """Whether two arrays' ranges meet, unless a stride interleaves them, as it does two columns."""
    ranges = address_range(builder, first), address_range(builder, second)
    meet = ranges_meet(builder, *ranges)
    if first.shape.type.count != 1 or second.shape.type.count != 1:
        return meet
    (low, _), (other_low, _) = ranges
    step, other_step = (builder.extract_value(each.strides, 0) for each in (first, second))
    is_even = builder.and_(
        builder.icmp_signed("==", step, other_step), builder.icmp_signed(">", step, WORD(0))
    )
    step = builder.select(is_even, step, WORD(1))
    gap = builder.urem(builder.add(builder.srem(builder.sub(other_low, low), step), step), step)
    is_between = builder.and_(
        builder.icmp_signed(">=", gap, first.itemsize),
        builder.icmp_signed("<=", builder.add(gap, second.itemsize), step),
    )
    return builder.and_(meet, builder.not_(is_between))


def address_range(builder: Builder, array: Proxy, layout: str = "A") -> Bounds:
    """That of an empty array is at zero, inside no other."""
    start = builder.select(_is_empty(builder, array), WORD(0), builder.ptrtoint(array.data, WORD))
    if layout != "A":
        return start, builder.add(start, builder.mul(array.nitems, array.itemsize))
    below, above = reach(builder, array)
    return builder.add(start, below), builder.add(start, above)


def reach(builder: Builder, array: Proxy) -> Bounds:
    """The offsets from the first element of the lowest byte, and of that after the highest."""
    below, above = WORD(0), array.itemsize
    for length, stride in _axes(builder, array):
        span = builder.mul(builder.sub(length, WORD(1)), stride)
        is_down = builder.icmp_signed("<", span, WORD(0))
        below = builder.add(below, builder.select(is_down, span, WORD(0)))
        above = builder.add(above, builder.select(is_down, WORD(0), span))
    is_empty = _is_empty(builder, array)
    return builder.select(is_empty, WORD(0), below), builder.select(is_empty, WORD(0), above)


def ranges_meet(builder: Builder, first: Bounds, second: Bounds) -> IRValue:
    is_below = builder.icmp_unsigned("<", first[0], second[1])
    return builder.and_(is_below, builder.icmp_unsigned("<", second[0], first[1]))


def shapes_differ(builder: Builder, first: Proxy, second: Proxy) -> IRValue:
    pairs = zip(_axes(builder, first), _axes(builder, second), strict=True)
    return any_of(builder, [builder.icmp_signed("!=", a[0], b[0]) for a, b in pairs])


def strides_differ(builder: Builder, first: Proxy, second: Proxy) -> IRValue:
    """For arrays of one shape. The stride of an axis that is never stepped along is arbitrary."""
    pairs = zip(_axes(builder, first), _axes(builder, second), strict=True)
    doubts = [
        builder.and_(builder.icmp_signed(">", length, WORD(1)), builder.icmp_signed("!=", a, b))
        for (length, a), (_, b) in pairs
    ]
    return any_of(builder, doubts)


def any_of(builder: Builder, conditions: Iterable[IRValue]) -> IRValue:
    result = cgutils.false_bit
    for condition in conditions:
        result = builder.or_(result, condition)
    return result


def _may_overlap_itself(builder: Builder, array: Proxy) -> IRValue:
    """False if each axis steps clear of all that the finer axes cover."""
    axes = [
        (n, builder.select(builder.icmp_signed("<", s, WORD(0)), builder.neg(s), s))
        for n, s in _axes(builder, array)
    ]
    doubts = []
    for i, (length, step) in enumerate(axes):
        covered = array.itemsize
        for count, other in (*axes[:i], *axes[i + 1 :]):
            span = builder.mul(builder.sub(count, WORD(1)), other)
            is_finer = builder.icmp_signed("<=", other, step)
            covered = builder.add(covered, builder.select(is_finer, span, WORD(0)))
        is_stepped = builder.icmp_signed(">", length, WORD(1))
        doubts.append(builder.and_(is_stepped, builder.icmp_signed("<", step, covered)))
    return builder.and_(any_of(builder, doubts), builder.not_(_is_empty(builder, array)))


def _is_empty(builder: Builder, array: Proxy) -> IRValue:
    return builder.icmp_signed("==", array.nitems, WORD(0))


def _axes(builder: Builder, array: Proxy) -> list[tuple[IRValue, IRValue]]:
    """The length and the stride of each."""
    shape, strides = (cgutils.unpack_tuple(builder, v) for v in (array.shape, array.strides))
    return list(zip(shape, strides, strict=True))
