"""Proofs that a form is not negative in any iteration of a loop.

Each atom that varies is replaced by a bound or by its arms, the latest first. What is left is the
same in all iterations, and if it is not evident it becomes a test to make before the loop.
"""

from collections.abc import Iterator

from revertase_passes.analysis.affine import Affine
from revertase_passes.analysis.loops import Loop
from revertase_passes.analysis.nests.conditions import FALSE, TRUE, Condition, all_of, any_of
from revertase_passes.analysis.nests.facts import Code, Facts
from revertase_passes.analysis.signs import conjuncts, wrapped_index
from revertase_passes.ir.values import Instruction, Value

DEEPEST = 10  # steps of one proof, and so of Python's stack
_MOST_STEPS = 200  # in all the attempts at one proof


class Prover:
    """With no `loop` nothing can be tested, and every answer is `TRUE` or `FALSE`."""

    def __init__(self, code: Code, loop: Loop | None) -> None:
        self.code, self._loop = code, loop
        self._steps = 0
        self._answers: dict[tuple[Affine, Facts], Condition] = {}

    def is_testable(self, form: Affine) -> bool:
        return not any(map(self._varies, form.atoms))

    def _varies(self, atom: Value) -> bool:
        return self._loop is None or self.code.varies(atom, self._loop)

    def holds(self, form: Affine, facts: Facts) -> Condition:
        """A condition under which `form` is not negative wherever `facts` are true."""
        if (form, facts) not in self._answers:
            self._steps = _MOST_STEPS
            self._answers[form, facts] = self._holds(form, facts, 0, may_test=True)
        return self._answers[form, facts]

    def _holds(self, form: Affine, facts: Facts, depth: int, *, may_test: bool) -> Condition:
        form = form.substituted(facts.widened)
        if facts.shows(form):
            return TRUE
        if not form.atoms or facts.shows(-form - 1):
            return FALSE
        self._steps -= 1
        varying = [atom for atom in form.atoms if self._varies(atom)]
        found, last = FALSE, len(self.code.position)
        if depth < DEEPEST and self._steps > 0:
            atom = max(varying or form.atoms, key=lambda each: self.code.position.get(each, last))
            found = any_of(self._without(atom, form, facts, depth + 1, may_test and bool(varying)))
        return all_of([form]) if found is FALSE and may_test and not varying else found

    def _without(
        self, atom: Value, form: Affine, facts: Facts, depth: int, may_test: bool
    ) -> Iterator[Condition]:
        def holds(each: Affine, case: Facts = facts) -> Condition:
            return self._holds(each, case, depth, may_test=may_test)

        slope, position = form.coefficient(atom), self.code.position
        size = slope * slope.sign
        for bound in dict.fromkeys(facts.bounds(atom) if atom not in slope.atoms else ()):
            later = (a for a in bound.atoms if position.get(a, -1) > position.get(atom, -1))
            is_earlier = not any(self._varies(a) or not self._varies(atom) for a in later)
            if is_earlier and bound.coefficient(atom).constant == slope.sign:
                yield all_of(map(holds, (form - bound * size, size)))
        if cases := facts.cases(atom):
            yield all_of(holds(form, case) for case in cases)

    def outcome(self, test: Value, holds: bool, facts: Facts, depth: int = 0) -> Condition:
        """A condition under which `test` is `holds`."""
        if (number := facts.of(test).constant) is not None:
            return TRUE if bool(number) == holds else FALSE
        if isinstance(test, Instruction) and depth < DEEPEST:
            if ways := facts.suffices(test, holds):
                return any_of(all_of(self.holds(form, facts) for form in way) for way in ways)
            if parts := conjuncts(test, holds):
                return all_of(self.outcome(part, is_so, facts, depth + 2) for part, is_so in parts)
            if parts := conjuncts(test, not holds):
                return any_of(self.outcome(p, not is_so, facts, depth + 2) for p, is_so in parts)
        return self.holds(Affine.atom(test) - 1 if holds else -Affine.atom(test), facts)

    def unwrapped(self, pointer: Value, facts: Facts) -> tuple[Facts, Condition]:
        """`facts`, and that no index of `pointer` is negative wherever a test can show it."""
        conditions = []
        for atom in sorted(facts.of(pointer).atoms, key=lambda a: self.code.position.get(a, -1)):
            if isinstance(atom, Instruction) and self._varies(atom) and wrapped_index(atom):
                test = atom.operands[0]
                assert isinstance(test, Instruction)
                is_so = test.predicate == "sgt"
                if (condition := self.outcome(test, is_so, facts)) is not FALSE:
                    conditions.append(condition)
                    facts = facts.assuming(test, is_so)
        return facts, all_of(conditions)
