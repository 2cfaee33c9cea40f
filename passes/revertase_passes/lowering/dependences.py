"""Whether the accesses of an innermost loop may be reordered, once a stencil's are gathered.

Unlike `analysis/nests/`, this needs no canonical form, and asks about one iteration's order too.
"""

from itertools import product

from revertase_passes.analysis.affine import Affine
from revertase_passes.analysis.nests.accesses import Access, Effect
from revertase_passes.analysis.nests.conditions import FALSE, Condition, all_of, any_of
from revertase_passes.analysis.spans import Span
from revertase_passes.lowering.gather import Row
from revertase_passes.lowering.inner_loops import InnerLoop

_MOST_RANGE_TESTS = 40


def may_reorder(
    inner: InnerLoop, rows: list[Row], *, in_vectors: bool, may_test: bool
) -> Condition:
    """Unless they are to run in vectors, iterations need only commute: accumulations may meet."""
    row_of = {each: id(row) for row in rows for accesses in row.values() for each in accesses}
    doubts = []
    for position, access in enumerate(inner.accesses):
        is_ordered = access.effect is Effect.WRITE or (in_vectors and access.is_accumulation)
        period = _period(access, inner)
        if is_ordered and not period:
            return FALSE  # iterations may meet at this very access
        for other in inner.accesses[:position]:
            if access.commutes_with(other) and not is_ordered:
                continue
            if row_of.get(access, 0) == row_of.get(other, 1) or not inner.may_alias(access, other):
                continue
            if inner.stride(access) is None or inner.stride(other) is None:
                return FALSE
            distance = (inner.forms.of(access.pointer) - inner.forms.of(other.pointer)).constant
            if distance is None:
                doubts.append((access, other))
                continue
            is_same = distance == 0 and access not in row_of and other not in row_of
            meets = Span(0, period).overlaps(other.width, Span(distance, period), access.width)
            if not period or (meets and not is_same):
                return FALSE
    if len(doubts) > _MOST_RANGE_TESTS * may_test:
        return FALSE
    return all_of(any_of([_below(a, b, inner), _below(b, a, inner)]) for a, b in doubts)


def has_records(inner: InnerLoop) -> bool:
    """Whether it stores to one field after another of consecutive records, as a wide tape's are."""
    stores = (each for each in inner.accesses if each.effect is Effect.WRITE)
    return sum(_period(each, inner) > each.width for each in stores) > 1


def _period(access: Access, inner: InnerLoop) -> int:
    """The bytes between one iteration's access and the next, or 0 if they may overlap."""
    stride = inner.stride(access)
    period = abs(stride.constant or 0) if stride is not None else 0
    return period if period >= access.width else 0


def _below(first: Access, second: Access, inner: InnerLoop) -> Condition:
    """That all of the one's range lies below the other's."""

    def extremes(access: Access, sign: int) -> list[Affine]:
        start, end = ends = inner.ends(access)
        stride, induction = inner.stride(access), inner.induction
        assert stride is not None and induction is not None
        if stride.constant is None:
            return ends
        return [end if stride.constant * induction.step * sign > 0 else start]

    pairs = product(extremes(first, 1), extremes(second, -1))
    return all_of(lowest - highest - first.width for highest, lowest in pairs)
