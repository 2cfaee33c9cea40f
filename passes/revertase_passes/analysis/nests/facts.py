"""Facts: what the branches and loops around a place show of integers there.

With them a clamp such as `max(n, 1)`, or the wrap-around of an index, has the form of one arm.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from math import gcd

from revertase_passes.analysis.affine import Affine, AffineForms
from revertase_passes.analysis.cfg import deciding_branch, live_predecessors
from revertase_passes.analysis.loops import Loop, LoopForest
from revertase_passes.analysis.signs import SEARCH_LIMIT, conjuncts
from revertase_passes.ir.graph import Dominators, postorder
from revertase_passes.ir.integers import EVALUATED, INVERSE, evaluate
from revertase_passes.ir.patterns import is_undefined
from revertase_passes.ir.values import Block, Function, Instruction, Value, int_of

_MOST_FACTS = 32
_MOST_DOMINATORS = 256
_MOST_VALUES = 512  # that the forms at one place look into
_LARGE = 2**28  # as a hash's multiplier is, or a limit that stands for infinity
_EXTREMES = ("llvm.smax.", "llvm.smin.", "llvm.umax.", "llvm.umin.")
_OVERFLOW_CHECKED = ("llvm.smul.with.overflow.", "llvm.umul.with.overflow.")
_REPEATABLE = EVALUATED | {"mul", "shl", "sext", "zext", "getelementptr", "ptrtoint"}


class Code:
    """A function in canonical form, and the facts at its blocks. `lengths` are never negative."""

    def __init__(self, function: Function, lengths: Iterable[Value] = ()) -> None:
        self.function = function
        self.dominators = Dominators(function)
        self.forest = LoopForest(function, self.dominators)
        self.sources = live_predecessors(function)
        self.lengths = {*lengths, *(loop.counter for loop in self.forest.loops)}
        # The size of each block of the caller's that a parameter is the start of. The function
        # touches no other allocation of that object.
        self.allocations: Mapping[Value, Value] = {}
        self._facts: dict[Block, Facts] = {}
        self._varies: dict[tuple[Value, Loop], bool] = {}

    @cached_property
    def position(self) -> dict[Value, int]:
        """Each value comes after those that it is computed from, except around a loop."""
        instructions = (each for block in self.dominators.order for each in block.instructions)
        return {each: at for at, each in enumerate((*self.function.arguments, *instructions))}

    def around(self, block: Block) -> list[Loop]:
        """The loops that hold `block`, from the innermost out."""
        loops, loop = [], self.forest.loop_of(block)
        while loop:
            loops.append(loop)
            loop = loop.parent
        return loops

    def at(self, block: Block) -> Facts:
        chain: list[Block] = []
        above: Block | None = block
        while above and above not in self._facts and len(chain) < _MOST_DOMINATORS:
            chain.append(above)
            above = self.dominators.idom[above]
        facts = self._facts[above] if above in self._facts else Facts(self)
        for each in reversed(chain):
            loop, (fork, *others) = self.forest.loop_of(each), self.sources.get(each) or [each]
            branch, home = fork.terminator, self.forest.loop_of(fork)
            is_choice = branch.opcode == "br" and len(set(branch.targets)) == 2
            if loop and each is loop.header:
                facts = facts.inside(loop)
            elif home and not home.contains(each):
                facts = self._facts.get(home.preheader, facts)
            elif is_choice and not others and fork is not each:
                facts = facts.assuming(branch.operands[0], branch.targets[0] is each)
            self._facts[each] = facts
        return facts

    def inputs(self, value: Instruction) -> Sequence[Value]:
        """What it is a plain function of, if it is one. A phi's are those of a select."""
        if value.opcode == "phi":
            decided = deciding_branch(value.block, self.dominators, self.sources)
            return [decided[0], *map(value.incoming, decided[1:])] if decided else ()
        return value.operands if value.opcode in _REPEATABLE or value.calls(*_EXTREMES) else ()

    def varies(self, value: Value, loop: Loop) -> bool:
        """False if it is known before the loop, or can be computed there from its `inputs`."""

        def inputs(each: Value) -> Sequence[Value]:
            is_open = (each, loop) not in self._varies and loop.defines(each)
            return self.inputs(each) if is_open and isinstance(each, Instruction) else ()

        for each in () if (value, loop) in self._varies else postorder([value], inputs):
            if parts := inputs(each):
                found = any(self._varies.get((part, loop), True) for part in parts)
            else:
                found = isinstance(each, Instruction) and not self.dominators.dominates(
                    each.block, loop.preheader
                )
            self._varies.setdefault((each, loop), found)
        return self._varies[value, loop]


class Facts(AffineForms):
    """No form in `known` is negative, and each value in `given` has the form beside it."""

    def __init__(
        self, code: Code, known: Iterable[Affine] = (), given: Mapping[Value, Affine] | None = None
    ) -> None:
        super().__init__()
        self.code, self.given = code, given or {}
        self.known = tuple(dict.fromkeys(known))[-_MOST_FACTS:]
        self._forms.update(self.given)
        self._is_nested = False  # in the question of another's `_clamp`

    def knowing(self, *forms: Affine) -> Facts:
        news = [f for f in map(_tightened, forms) if not (_may_wrap(f) or self._is_evident(f))]
        if any(self.shows(-each - 1) for each in news):
            news = [Affine.number(-1)]
        return Facts(self.code, [*self.known, *news], self.given)

    def setting(self, value: Value, form: Affine) -> Facts:
        def form_of(atom: Value) -> Affine:
            return form if atom is value else Affine.atom(atom)

        known = (each.substituted(form_of) if value in each.atoms else each for each in self.known)
        return Facts(self.code, known, {**self.given, value: form})

    def assuming(self, condition: Value, holds: bool) -> Facts:
        outcomes, known = [(condition, holds)], []
        for test, outcome in outcomes:  # grows meanwhile
            if isinstance(test, Instruction) and len(outcomes) < SEARCH_LIMIT:
                outcomes += conjuncts(test, outcome)
                known += self._implied(test, outcome)
        given = {test: Affine.number(outcome) for test, outcome in outcomes}
        return Facts(self.code, self.knowing(*known).known, {**self.given, **given})

    def inside(self, loop: Loop) -> Facts:
        if loop.trips is None:
            return self
        trips = self.of(loop.trips)
        return self.knowing(trips - 1, trips - 1 - self.of(loop.counter))

    def outside(self, loop: Loop) -> Facts:
        """Those that hold in every iteration of `loop`."""

        def holds(*values: Value) -> bool:
            return not any(self.code.varies(each, loop) for each in values if loop.defines(each))

        given = {value: form for value, form in self.given.items() if holds(value, *form.atoms)}
        return Facts(self.code, (each for each in self.known if holds(*each.atoms)), given)

    def merged(self, other: Facts) -> Facts:
        return Facts(self.code, (*self.known, *other.known), {**other.given, **self.given})

    def cases(self, atom: Value) -> list[Facts]:
        """For a choice, these facts with each of its arms taken. Otherwise none."""
        if not isinstance(atom, Instruction) or atom in self.given:
            return []
        if atom.opcode == "select":
            return [self.assuming(atom.operands[0], holds) for holds in (True, False)]
        if atom.calls(*_EXTREMES):
            left, right = map(self.widened, atom.operands)
            if not atom.calls("llvm.s"):
                return [self.setting(atom, each) for each in (left, right)]
            lead = (left - right) * (1 if atom.calls("llvm.smax.") else -1)
            return [
                self.knowing(lead).setting(atom, left),
                self.knowing(-lead - 1).setting(atom, right),
            ]
        if not self._is_join(atom):
            return []
        arms = zip(atom.operands, map(self.code.at, atom.targets), strict=True)
        merged = ((value, self.merged(facts)) for value, facts in arms if not is_undefined(value))
        return [facts.setting(atom, facts.widened(value)) for value, facts in merged]

    def bounds(self, atom: Value) -> Iterator[Affine]:
        """Forms that hold `atom` and are not negative."""
        yield from (each for each in reversed(self.known) if atom in each.atoms)
        if (least := self._least(atom)) is not None:
            yield Affine.atom(atom) - least
        if isinstance(atom, Instruction) and atom.opcode in ("urem", "and"):
            most = self.widened(atom.operands[1]) - (atom.opcode == "urem")
            if self.shows(most):
                yield from (Affine.atom(atom), most - Affine.atom(atom))

    def shows(self, form: Affine) -> bool:
        """Whether it follows at a glance that `form` is not negative."""
        if self._is_evident(form) or self.is_impossible:
            return True
        for fact in self.known:
            for monomial, factor in fact.terms.items():
                times = form.terms.get(monomial, 0) // factor
                if monomial and times > 0 and self._is_evident(form - fact * times):
                    return True
        return False

    @cached_property
    def is_impossible(self) -> bool:
        return any((each.constant or 0) < 0 for each in self.known)

    @cached_property
    def _floors(self) -> dict[Value, int]:
        floors: dict[Value, int] = {}
        for fact in self.known:
            match [term for term in fact.terms.items() if term[0]]:
                case [((atom,), 1)]:
                    least = -fact.offset
                    floors[atom] = max(least, floors.get(atom, least))
        return floors

    def _least(self, atom: Value) -> int | None:
        least = self._floors.get(atom)
        if isinstance(atom, Instruction) and atom.calls("llvm.smax."):
            own = int_of(atom.operands[1])
        else:
            is_unsigned = isinstance(atom, Instruction) and atom.opcode == "zext"
            own = 0 if is_unsigned or atom in self.code.lengths else None
        return least if own is None else own if least is None else max(least, own)

    def _is_evident(self, form: Affine) -> bool:
        """Whether it only grows from a start that is not negative, as atoms leave their floors."""
        floors = {atom: self._least(atom) for atom in form.atoms}
        if None in floors.values() or form.sign < 0:
            return False
        if any(floors.values()):
            form = form.substituted(lambda atom: Affine.atom(atom) + (floors[atom] or 0))
        return all(factor > 0 for factor in form.terms.values())

    def _comparison(self, test: Instruction, holds: bool) -> tuple[str, Affine, Affine] | None:
        """An outcome of a comparison of integers, turned so that it is no `gt` or `ge`."""
        if test.opcode != "icmp" or not _is_number(test.operands[0]):
            return None
        predicate = test.predicate if holds else INVERSE[test.predicate]
        left, right = map(self.widened, test.operands[:: -1 if "g" in predicate else 1])
        is_extreme = max(abs(left.offset), abs(right.offset)) >= 2**62  # their difference may wrap
        return None if is_extreme else (predicate.replace("g", "l"), left, right)

    def _implied(self, test: Instruction, holds: bool) -> list[Affine]:
        match self._comparison(test, holds):
            case "eq", left, right:
                return [left - right, right - left]
            case "ne", left, right:
                return [gap - 1 for gap in (left - right, right - left) if self.shows(gap)]
            case predicate, left, right if predicate[0] == "s" or self.shows(right):
                return [right - left - (predicate[2] == "t"), *[left] * (predicate[0] == "u")]
        return []

    def suffices(self, test: Instruction, holds: bool) -> list[list[Affine]]:
        """Ways to show an outcome of a comparison: that none of some forms is negative."""
        match self._comparison(test, holds):
            case "eq", left, right:
                return [[left - right, right - left]]
            case "ne", left, right:
                return [[left - right - 1], [right - left - 1]]
            case predicate, left, right:
                return [[right - left - (predicate[2] == "t"), *[left] * (predicate[0] == "u")]]
        return []

    def _is_join(self, each: Instruction) -> bool:
        loop = self.code.forest.loop_of(each.block)
        return each.opcode == "phi" and not (loop and each.block is loop.header)

    def parts(self, instruction: Instruction) -> Sequence[Value]:
        opcode, type = instruction.opcode, instruction.type
        if len(self.rank) > _MOST_VALUES or not (type.is_pointer or type.is_int):
            return ()
        if opcode == "phi":
            is_join = len(instruction.operands) > 1 and self._is_join(instruction)
            return instruction.operands if is_join else ()
        if opcode in EVALUATED or opcode == "urem" or instruction.calls(*_EXTREMES):
            return instruction.operands
        return checked_factors(instruction) or super().parts(instruction)

    def combine(self, instruction: Instruction) -> Affine | None:
        opcode, forms = instruction.opcode, [self.of(v) for v in instruction.operands]
        if opcode == "icmp":
            for holds in (True, False):
                if any(all(map(self.shows, way)) for way in self.suffices(instruction, holds)):
                    return Affine.number(holds)
            return None
        numbers = [form.constant for form in forms]
        is_exact = instruction.type.bits in (1, 64) and opcode != "trunc"
        if is_exact and (number := evaluate(instruction, numbers)) is not None:
            return Affine.number(number)
        if factors := checked_factors(instruction):
            return self.widened(factors[0]) * self.widened(factors[1])
        if super().parts(instruction):
            form = super().combine(instruction)
            return None if form and instruction.type.is_int and _may_wrap(form) else form
        self.mark_wrapped(instruction)
        if opcode == "select":
            return self._clamp(instruction) if numbers[0] is None else forms[2 - bool(numbers[0])]
        if opcode in ("phi", "freeze"):
            return forms[0] if all(form == forms[0] for form in forms) else None
        if opcode == "urem":
            return forms[0] if numbers[0] == 0 else None
        return self._extreme(instruction) if instruction.callee else None

    def _clamp(self, select: Instruction) -> Affine | None:
        """`n > 1 ? n : 1` is `n` even if all that is known is `n >= 1`."""
        test = select.operands[0]
        found = self._comparison(test, True) if isinstance(test, Instruction) else None
        if not found or found[0] != "slt" or self._is_nested:
            return None
        gap = found[2] - found[1]
        if not self.shows(gap):
            return None
        above = self.assuming(test, True)
        above._is_nested = True
        form = above.widened(select.operands[1])
        return form if form - self.widened(select.operands[2]) == gap else None

    def _extreme(self, call: Instruction) -> Affine | None:
        left, right = map(self.widened, call.operands)
        for low, high in ((left, right), (right, left)):
            if self.shows(high - low) and (call.calls("llvm.s") or self.shows(low)):
                return high if call.calls("llvm.smax.", "llvm.umax.") else low
        return None


def _is_number(value: Value) -> bool:
    return value.type.is_int and 1 < value.type.bits <= 64


def _may_wrap(form: Affine) -> bool:
    return bool(form.atoms) and any(abs(factor) >= _LARGE for factor in form.terms.values())


def _tightened(form: Affine) -> Affine:
    """`8*n - 1` is not negative just when `n - 1` is not."""
    divisor = gcd(*(factor for monomial, factor in form.terms.items() if monomial))
    return form.divided(Affine.number(divisor))[0] if divisor > 1 else form


def checked_factors(instruction: Instruction) -> list[Value]:
    """Those of an array's size: the lengths of its axes, none of which is negative."""
    if instruction.opcode != "extractvalue" or instruction.indices != (0,):
        return []
    product = instruction.operands[0]
    if isinstance(product, Instruction) and product.calls(*_OVERFLOW_CHECKED):
        return product.operands
    return []
