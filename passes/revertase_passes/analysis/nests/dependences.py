"""Dependences: whether two iterations of a loop may touch the same byte.

An address is `step * counter + rest`. Two accesses are apart if their rests lie within one step
of each other, as in `out[i, t]`; or do so but for multiples of a period that the steps never add
up to, as in `out[t, i]`; or if all that one touches lies below all that the other does.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import combinations_with_replacement
from typing import NamedTuple

from revertase_passes.analysis.affine import Affine
from revertase_passes.analysis.loops import Loop
from revertase_passes.analysis.nests.accesses import Access, Effect
from revertase_passes.analysis.nests.conditions import FALSE, Condition, all_of, any_of
from revertase_passes.analysis.nests.facts import Facts
from revertase_passes.analysis.nests.proofs import Prover
from revertase_passes.ir.types import I64
from revertase_passes.ir.values import Block, Value

_MOST_RANGES = 24  # pairs of them are compared
_MOST_PERIODS = 4
_LIMIT = Value(I64, "limit")  # stands for what the other iteration touches


class _Range(NamedTuple):
    start: Affine
    end: Affine
    facts: Facts
    is_read: bool

    def less(self, form: Affine) -> "_Range":
        return self._replace(start=self.start - form, end=self.end - form)


def are_apart(accesses: Sequence[Access], loop: Loop, prover: Prover) -> Condition:
    """A condition under which no byte that one iteration changes is touched by another."""

    @cache
    def facts_at(block: Block) -> Facts:
        """There are two iterations at least, or there is no question."""
        facts = prover.code.at(block)
        return facts.knowing(facts.of(loop.trips) - 2) if loop.trips else facts

    conditions, hulls = [], dict[tuple[Affine, Affine, Facts, bool], tuple[int, int]]()
    for each in accesses:
        if each.size is None:
            return FALSE
        facts, condition = prover.unwrapped(each.pointer, facts_at(each.instruction.block))
        conditions.append(condition)
        start = facts.of(each.pointer)
        end = start + facts.widened(each.size)
        low, high = start.offset, end.offset
        key = start - low, end - high, facts, each.effect is Effect.READ
        hull = hulls.get(key, (low, high))
        hulls[key] = min(low, hull[0]), max(high, hull[1])
    if len(hulls) > _MOST_RANGES:
        return FALSE
    ranges = [_Range(k[0] + low, k[1] + high, k[2], k[3]) for k, (low, high) in hulls.items()]
    pairs = (p for p in combinations_with_replacement(ranges, 2) if not all(r.is_read for r in p))
    return all_of([*conditions, all_of(any_of(_ways(a, b, loop, prover)) for a, b in pairs)])


def _ways(a: _Range, b: _Range, loop: Loop, prover: Prover) -> Iterator[Condition]:
    def below(first: _Range, second: _Range, slack: Affine) -> Condition:
        """That `first` ends at most `slack` past the start of `second`, in any two iterations."""

        def in_second(form: Affine) -> Condition:
            rest = form.coefficient(_LIMIT) * (second.start + slack)
            return prover.holds(form.without(_LIMIT) + rest, second.facts)

        return prover.holds(Affine.atom(_LIMIT) - first.end, first.facts).mapped(in_second)

    def within(first: _Range, second: _Range, width: Affine) -> Condition:
        return all_of(below(*pair, width) for pair in ((first, second), (second, first)))

    step = a.start.coefficient(loop.counter)
    if step.terms and step == b.start.coefficient(loop.counter) and prover.is_testable(step):
        moved, width = step * Affine.atom(loop.counter), step * step.sign
        first, second = a.less(moved), b.less(moved)
        yield within(first, second, width)
        for period in _periods(first.start, second.start, step, prover):
            x, y = (r.less(r.start.divided(period)[0] * period) for r in (first, second))
            claims = (x, y, width), (x.less(-moved), y.less(-moved), period)
            yield all_of(within(*claim) for claim in claims)
    if a is not b:
        yield from (below(*pair, Affine()) for pair in ((a, b), (b, a)))


def _periods(first: Affine, second: Affine, step: Affine, prover: Prover) -> list[Affine]:
    """The strides of other axes that may be longer than `step`."""
    found = []
    terms = (*first.terms.items(), *second.terms.items())
    varying = [each for each in terms if not prover.is_testable(Affine([each]))]
    for monomial, factor in (*varying, *(first - second).terms.items()):
        fixed = [a for a in monomial if a.type.is_int and prover.is_testable(Affine.atom(a))]
        singles = sorted(fixed, key=lambda atom: prover.code.position.get(atom, -1))
        for atoms in (tuple(fixed), *((each,) for each in singles)):
            period = Affine([(atoms, abs(factor))])
            if step.divided(period)[1].terms:
                found.append(period)
    return list(dict.fromkeys(found))[:_MOST_PERIODS]
