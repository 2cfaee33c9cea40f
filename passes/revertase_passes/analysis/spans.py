"""Spans: where in an object a pointer may point, and what is known to lie there."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from math import gcd
from typing import Generic, NamedTuple, TypeVar

from revertase_passes.analysis.affine import AffineForms
from revertase_passes.ir.values import Instruction, Value, int_of

UNBOUNDED = 1 << 62  # the size of an access whose length is not a constant
_WIDEST_CELL = 8
_LONGEST_EXACT_COPY = 4096


class Span(NamedTuple):
    """The byte offsets `offset + k * stride` for every integer k; one offset if stride is 0."""

    offset: int
    stride: int

    def moved(self, distance: int, stride: int = 0) -> Span:
        step = gcd(self.stride, stride)
        return Span((self.offset + distance) % step if step else self.offset + distance, step)

    def join(self, other: Span) -> Span:
        return self.moved(0, gcd(other.stride, self.offset - other.offset))

    def overlaps(self, size: int, other: Span, other_size: int) -> bool:
        step, distance = gcd(self.stride, other.stride), other.offset - self.offset
        if not step:
            return -other_size < distance < size
        return distance % step < size or step - distance % step < other_size

    def copied(self, source: Span, target: Span, size: int) -> Span:
        """Where this lands when `size` bytes are copied from `source` to `target`."""
        distance = target.offset - source.offset
        stride = gcd(source.stride, target.stride)
        # A long copy may be repeated, shifting by `distance` each time: take the limit at once.
        return self.moved(
            distance, stride if size <= _LONGEST_EXACT_COPY else gcd(stride, distance)
        )

    def __str__(self) -> str:
        return f"+{self.offset}" + (f" mod {self.stride}" if self.stride else "")


START = Span(0, 0)
ANYWHERE = Span(0, 1)


def address_step(address: Instruction, forms: AffineForms) -> Span:
    """How far a `getelementptr` moves its base."""
    distance = forms.distance(address)
    stride = gcd(*(factor for atoms, factor in distance.terms.items() if atoms))
    # Of a hash's multiplier, only the power of two survives an overflow.
    return START.moved(distance.offset, stride if stride < 2**32 else stride & -stride)


def length_of(size: Value) -> int:
    number = int_of(size)
    return UNBOUNDED if number is None else number


T = TypeVar("T", bound=Hashable)


class Cells(Generic[T]):
    """Facts about the scalars in one object. A constant offset is looked up in constant time.

    The first `prefix` bytes are reached only by constant offsets.
    """

    __slots__ = ("_exact", "_prefix", "_strided")

    def __init__(self, prefix: int = 0) -> None:
        self._prefix = prefix
        self._exact: dict[int, dict[tuple[Span, int, T], None]] = {}
        self._strided: dict[tuple[Span, int, T], None] = {}

    def add(self, span: Span, size: int, fact: T) -> bool:
        """Returns whether this is news."""
        if size > _WIDEST_CELL:
            span, size = span.moved(0, 1), 1
        cells = self._strided if span.stride else self._exact.setdefault(span.offset, {})
        if (span, size, fact) in cells:
            return False
        cells[span, size, fact] = None
        return True

    def overlapping(self, span: Span, size: int) -> list[tuple[Span, int, T]]:
        if span.stride or size > 2 * _WIDEST_CELL:
            candidates = list(self)
        else:
            near = range(span.offset - _WIDEST_CELL + 1, span.offset + size)
            candidates = [*self._strided, *(c for at in near for c in self._exact.get(at, ()))]
        if self._prefix and span.stride:
            candidates = [c for c in candidates if c[0].stride or c[0].offset >= self._prefix]
        elif self._prefix and span.offset + size <= self._prefix:
            candidates = [c for c in candidates if not c[0].stride]
        return [cell for cell in candidates if span.overlaps(size, cell[0], cell[1])]

    def __iter__(self) -> Iterator[tuple[Span, int, T]]:
        yield from self._strided
        for cells in self._exact.values():
            yield from cells

    def __bool__(self) -> bool:
        return bool(self._strided or self._exact)
