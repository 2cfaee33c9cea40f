"""Proofs that no two threads reach the same address.

`y[cuda.grid(1)]` is private in a launch of one dimension and not in one of two, and `a[i * n + j]`
only while `j < n`. So a claim is made once, and judged for each launch from its numbers. It holds
if the addresses are like numerals: each digit's step clears all that the lower digits reach.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from revertase_passes.analysis.affine import Affine
from revertase_passes.analysis.loops import Loop, LoopForest
from revertase_passes.analysis.nests.accesses import Access, sole_access
from revertase_passes.analysis.signs import implied_comparisons
from revertase_passes.gpu.contract import Launch
from revertase_passes.gpu.intake import AXES, DYNAMIC_SIZE
from revertase_passes.gpu.linear_forms import LinearForms, operands_first, steps_of
from revertase_passes.gpu.short_loops import Control
from revertase_passes.ir.graph import Dominators
from revertase_passes.ir.integers import INVERSE
from revertase_passes.ir.values import Block, Function, Instruction, Value

_MOST_GUARDS = 16


class _Guard(NamedTuple):
    """That `left <= right + slack`."""

    left: Value
    right: Value
    slack: int
    is_unsigned: bool


@dataclass(frozen=True)
class _Claim:
    accesses: tuple[Access, ...]
    is_within_block: bool  # each block has memory of its own
    counter: Value | None  # the iterations of its loop are apart too


class Privacy:
    """Needs canonical form while claims are made. `positions` has those of the registers."""

    def __init__(self, function: Function, positions: Mapping[str, int]) -> None:
        self._dominators = Dominators(function)
        loops = LoopForest(function, self._dominators).loops
        self._trips: dict[Value, Value | None] = {loop.counter: loop.trips for loop in loops}
        self._arguments = list(function.arguments)
        self._registers = {name: function.arguments[at] for name, at in positions.items()}
        self._accesses: dict[Instruction, Access] = {}
        self._guards: dict[Access, list[_Guard]] = {}
        self._claims: dict[_Claim, int] = {}
        self._lengths: dict[Control, int] = {}
        self._numbers = itertools.count()
        self._order: list[Value] = []
        self.inputs: list[int] = []  # the positions of the parameters that verdicts rest on

    def claim(
        self, accesses: Sequence[Instruction], is_within_block: bool, counter: Value | None = None
    ) -> int:
        """The number of the claim that no address of these is reached by two threads."""
        for each in (each for each in accesses if each not in self._accesses):
            access = self._accesses[each] = sole_access(each)
            self._guards[access] = list(self._guards_of(each.block))[:_MOST_GUARDS]
        claim = _Claim(tuple(self._accesses[each] for each in accesses), is_within_block, counter)
        return self._claims.setdefault(claim, next(self._numbers))

    def claim_short(self, loop: Loop) -> int:
        return self._lengths.setdefault(Control.of(loop), next(self._numbers))

    def close(self) -> None:
        """Call this after the last claim, and before the function is edited."""
        roots = [v for guards in self._guards.values() for g in guards for v in (g.left, g.right)]
        roots += [value for each in self._lengths for value in each.inputs]
        roots += [each.pointer for each in self._guards]
        self._order = operands_first(roots, self._trips)
        used = set(self._order)
        self.inputs = [at for at, each in enumerate(self._arguments) if each in used]

    def verdicts(self, launch: Launch) -> frozenset[int]:
        registers, counts = self._registers, dict[Value, int]()
        numbers: dict[Value, int] = {self._arguments[at]: n for at, n in launch.integers.items()}
        numbers[registers[DYNAMIC_SIZE]] = launch.dynamic_size
        for axis, threads, blocks in zip(AXES, launch.block, launch.grid, strict=True):
            numbers[registers[f"ntid.{axis}"]] = counts[registers[f"tid.{axis}"]] = threads
            numbers[registers[f"nctaid.{axis}"]] = counts[registers[f"ctaid.{axis}"]] = blocks
        linear = LinearForms(self._order, numbers, counts, self._trips)
        apart = (n for claim, n in self._claims.items() if self._holds(claim, linear))
        short = (n for loop, n in self._lengths.items() if loop.is_short(linear, numbers))
        return frozenset([*apart, *short])

    def _guards_of(self, block: Block) -> Iterator[_Guard]:
        """What the branches on the way to `block` show, nearest first."""
        while (fork := self._dominators.idom[block]) is not None:
            branch = fork.terminator
            is_choice = branch.opcode == "br" and len(set(branch.targets)) == 2
            if is_choice and self._dominators.predecessors[block] == [fork]:
                for test, holds in implied_comparisons(
                    branch.operands[0], branch.targets[0] is block
                ):
                    predicate = test.predicate if holds else INVERSE[test.predicate]
                    left, right = test.operands[:: -1 if "g" in predicate else 1]
                    if predicate != "ne":
                        yield _Guard(left, right, -predicate.endswith("t"), predicate[0] == "u")
            block = fork

    def _holds(self, claim: _Claim, linear: LinearForms) -> bool:
        forms = [form for each in claim.accesses if (form := linear.forms.get(each.pointer))]
        if len(forms) < len(claim.accesses):
            return False
        loops = self._trips.keys() - {claim.counter}
        owners = [{k: n for k, n in steps_of(form).items() if k not in loops} for form in forms]
        if any(each != owners[0] for each in owners):
            return False
        limits = [_limits(self._guards[each], linear) for each in claim.accesses]

        def count(terms: Mapping[Value, int]) -> float:
            form = Affine(((digit,), step) for digit, step in terms.items())
            whole = linear.bounds(form)[1] + 1
            return max(min(whole, each.get(form, whole)) for each in limits)

        places = [
            (abs(step), count(terms), True)
            for step, terms in self._owners(claim, owners[0], linear)
        ]
        places += [(step, n, False) for step, n in _other_places(forms, loops, linear)]
        reach: float = max(each.width for each in claim.accesses)
        is_owned = False
        for step, n, is_owner in sorted(place for place in places if place[1] > 1):
            is_owned |= is_owner
            if is_owned and step < reach:
                return False
            reach += step * (n - 1)
        return True

    def _owners(
        self, claim: _Claim, steps: Mapping[Value, int], linear: LinearForms
    ) -> Iterator[tuple[int, Mapping[Value, int]]]:
        """The digits that tell threads apart, and their steps. `cuda.grid` is one digit."""
        for axis in AXES:
            thread, block = (self._registers[f"{name}.{axis}"] for name in ("tid", "ctaid"))
            threads, step = int(linear.counts[thread]), steps.get(thread, 0)
            if claim.is_within_block:
                yield step, {thread: 1}
            elif step and steps.get(block) == step * threads:
                yield step, {thread: 1, block: threads}
            else:
                yield step, {thread: 1}
                yield steps.get(block, 0), {block: 1}
        if claim.counter:
            yield steps.get(claim.counter, 0), {claim.counter: 1}


def _limits(guards: Sequence[_Guard], linear: LinearForms) -> dict[Affine, float]:
    """Bounds that the guards of an access put on sums of digits."""
    found: dict[Affine, float] = {}
    for guard in guards:
        left, right = linear.forms.get(guard.left), linear.forms.get(guard.right)
        if left and right and not (guard.is_unsigned and linear.bounds(right)[0] < 0):
            excess = left - right
            terms = excess - excess.offset
            found[terms] = min(found.get(terms, math.inf), guard.slack - excess.offset + 1)
    return found


def _other_places(
    forms: Sequence[Affine], counters: set[Value], linear: LinearForms
) -> Iterator[tuple[int, float]]:
    """The steps and counts of the loops, and of the distances between the accesses."""
    counts: dict[int, float] = {}
    for form in forms:
        own: dict[int, float] = {}
        for counter, step in steps_of(form).items():
            if counter in counters:
                own[step] = own.get(step, 1) + linear.counts[counter] - 1
        counts |= {step: max(n, counts.get(step, 0)) for step, n in own.items()}
    yield from ((abs(step), n) for step, n in counts.items())
    distances = [form.offset - min(each.offset for each in forms) for form in forms]
    if step := math.gcd(*distances):
        yield step, max(distances) // step + 1
