"""Integers and addresses in one launch, as linear forms in thread indices and loop counters.

Those are the *digits*: each runs from zero up to its count. Everything else that a form rests on is
a number by now, since the shapes of the launch and of its arrays are known. A value that may
overflow, as a hash of a thread's index does, has no form.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence

from revertase_passes.analysis.affine import Affine, AffineForms
from revertase_passes.ir.graph import postorder
from revertase_passes.ir.integers import compare, evaluate
from revertase_passes.ir.values import Instruction, Value

_LONGEST = 2**32  # iterations of one loop in one thread
_EXTREMES: dict[str, Callable[[int, int], int]] = {
    "smax": max,
    "umax": max,
    "smin": min,
    "umin": min,
}


def operands_first(roots: Iterable[Value], trips: Mapping[Value, Value | None]) -> list[Value]:
    """All that the forms of `roots` rest on. `trips` has the trip count of each loop's counter."""

    def parts(value: Value) -> list[Value]:
        if value in trips:
            return list(filter(None, [trips[value]]))
        is_open = isinstance(value, Instruction) and value.opcode not in ("phi", "load")
        return value.operands if is_open and isinstance(value, Instruction) else []

    return postorder(roots, parts)


class LinearForms(AffineForms):
    """`order` is as `operands_first` gives it. `counts` are those of the thread indices."""

    def __init__(
        self,
        order: Iterable[Value],
        numbers: Mapping[Value, int],
        counts: Mapping[Value, int],
        trips: Mapping[Value, Value | None],
    ) -> None:
        super().__init__()
        self.counts: dict[Value, float] = dict(counts)
        self.forms: dict[Value, Affine] = {}
        for value in order:
            if value in trips:
                limit = trips[value] and self.forms.get(trips[value] or value)
                self.counts[value] = max(self.bounds(limit)[1], 1) if limit else math.inf
            if value in self.counts:
                self._forms[value] = Affine.atom(value) * (self.counts[value] > 1)
            elif value in numbers:
                self._forms[value] = Affine.number(numbers[value])
            if self._fits(value, form := self.of(value)):
                self.forms[value] = form

    def number(self, value: Value) -> int | None:
        return self.forms[value].constant if value in self.forms else None

    def bounds(self, form: Affine) -> tuple[float, float]:
        """The least and the greatest value."""
        if any(digit not in self.counts for digit in form.atoms):
            return -math.inf, math.inf
        reaches = [step * (self.counts[digit] - 1) for digit, step in steps_of(form).items()]
        low, high = sum(r for r in reaches if r < 0), sum(r for r in reaches if r > 0)
        return form.offset + low, form.offset + high

    def _fits(self, value: Value, form: Affine) -> bool:
        """Whether it is linear in digits and in a base, and cannot overflow."""
        others = (each for each in form.atoms if each not in self.counts)
        if any(isinstance(each, Instruction) or not each.type.is_pointer for each in others):
            return False
        if any(len(monomial) > 1 for monomial in form.terms):
            return False
        if value.type.bits == 64:
            steps = steps_of(form).items()
            reach = sum(abs(n) * min(self.counts.get(digit, 1), _LONGEST) for digit, n in steps)
            return reach + abs(form.offset) < 2**63
        (low, high), half = self.bounds(form), 1 << (value.type.bits - 1)
        return value.type.bits == 1 or (-half <= low and high < half)

    def parts(self, instruction: Instruction) -> Sequence[Value]:
        needed = instruction.operands
        if instruction.opcode == "select" and (choice := self.number(needed[0])) is not None:
            needed = [needed[1 if choice else 2]]
        is_open = instruction.opcode not in ("phi", "load")
        return needed if is_open and all(each in self.forms for each in needed) else ()

    def combine(self, instruction: Instruction) -> Affine | None:
        opcode, forms = instruction.opcode, [self.forms[v] for v in self.parts(instruction)]
        numbers = [form.constant for form in forms if form.constant is not None]
        if opcode in ("select", "freeze"):
            return forms[0] if len(forms) == 1 else None
        if len(numbers) == len(forms) and (number := _folded(instruction, numbers)) is not None:
            return Affine.number(number)
        if opcode == "icmp":
            return self._compared(instruction.predicate, *forms)
        if opcode == "zext":
            return forms[0] if self.bounds(forms[0])[0] >= 0 else None
        if opcode == "shl" and (amount := forms[1].constant) is not None:
            return forms[0] * (1 << amount) if 0 <= amount < instruction.type.bits else None
        return super().combine(instruction) if super().parts(instruction) else None

    def mark_wrapped(self, value: Value) -> None:
        """Only the forms that fit are ever combined."""

    def _compared(self, predicate: str, left: Affine, right: Affine) -> Affine | None:
        if predicate[0] == "u" and min(self.bounds(left)[0], self.bounds(right)[0]) < 0:
            return None
        low, high = self.bounds(left - right)
        signs = {-1} if low < 0 else set()
        signs |= ({1} if high > 0 else set()) | ({0} if low <= 0 <= high else set())
        outcomes = {compare(predicate.replace("u", "s"), sign, 0, 64) for sign in signs}
        return Affine.number(outcomes.pop()) if len(outcomes) == 1 else None


def steps_of(form: Affine) -> dict[Value, int]:
    """What multiplies each digit of a linear form, and its base."""
    return {monomial[0]: step for monomial, step in form.terms.items() if monomial}


def _folded(each: Instruction, numbers: Sequence[int]) -> int | None:
    left, right = numbers[0], numbers[-1]
    if each.callee:
        name = f"{each.callee_name}.".split(".")[1]
        is_valid = name in _EXTREMES and (name[0] == "s" or min(numbers) >= 0)
        return _EXTREMES[name](left, right) if is_valid else None
    if each.opcode in ("sdiv", "udiv", "srem", "urem") and left >= 0 < right:
        return left // right if each.opcode.endswith("div") else left % right
    return evaluate(each, numbers)
