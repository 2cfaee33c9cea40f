"""Express what a loop carries in terms of its counter, so that no tape need remember it.

| phi                                    | becomes                                      |
| -------------------------------------- | -------------------------------------------- |
| `i = i + step`, integer or pointer     | `start + counter * step`                     |
| `u, v = v, u`, of any length and type  | selects on `counter urem length`             |
| `previous = i`, one iteration behind   | the same form, at `counter - 1`, or its start |
"""

from collections.abc import Sequence

from revertase_passes.analysis.affine import Affine, AffineForms
from revertase_passes.analysis.cfg import deciding_branch, live_predecessors, raising_blocks
from revertase_passes.analysis.loops import Loop, LoopForest
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.graph import Dominators, postorder
from revertase_passes.ir.patterns import is_undefined, operands_if
from revertase_passes.ir.types import I1, I8, I64
from revertase_passes.ir.values import Function, Instruction, Value, constant, i64, int_of
from revertase_passes.loops.hoisting import hoist_invariants
from revertase_passes.utils.rewriter import FoldingBuilder, Uses

_OUTSIDE_BUDGET = 32  # how many instructions before a loop its forms may look into
_SMALL_STEP = 256  # times the counter, this cannot overflow in a loop that anyone waits for


def ensure_counter(loop: Loop) -> None:
    """Make the header's first phi the loop's counter, adding one unless it is."""
    first = loop.header.instructions[0]
    if first.opcode == "phi" and first.incoming(loop.preheader) is i64(0):
        step = first.incoming(loop.latch)
        if (
            isinstance(step, Instruction)
            and (step.opcode, step.flags, step.block) == ("add", ("nuw", "nsw"), loop.latch)
            and step.operands == [first, i64(1)]
        ):
            return
    counter = Builder(loop.header).phi(I64, "counter", (i64(0), loop.preheader))
    builder = Builder.before_terminator(loop.latch)
    counter.add_incoming(builder.add(counter, i64(1), "counter.next", ("nuw", "nsw")), loop.latch)


class LoopFacts:
    """What rewriting the loops of one function needs to know. The graph itself never changes."""

    def __init__(self, fn: Function) -> None:
        self.dominators = Dominators(fn)
        self.forest = LoopForest(fn, self.dominators)
        self.sources = live_predecessors(fn)
        self.raising = raising_blocks(fn)
        for loop in self.forest.loops:
            ensure_counter(loop)
        self.uses = Uses(fn)
        # For a closed form, the ways in which the phi that it replaced was known not to wrap.
        self.no_wrap: dict[Value, frozenset[str]] = {}
        self.inner_first = postorder(self.forest.roots, lambda loop: loop.children)
        self.may_raise: set[Loop] = set()
        for loop in self.inner_first:
            leaving = (target for block in loop.own_blocks for target in block.successors)
            if not (self.raising.isdisjoint(leaving) and self.may_raise.isdisjoint(loop.children)):
                self.may_raise.add(loop)

    def as_select(self, value: Instruction) -> list[Value]:
        """The condition and two values of a phi that one branch decides; else nothing."""
        if value.opcode != "phi":
            return []
        decided = deciding_branch(value.block, self.dominators, self.sources)
        return [decided[0], *map(value.incoming, decided[1:])] if decided else []


class LoopForms(AffineForms):
    """Forms within one iteration of a loop. They see through joins that add an invariant."""

    def __init__(self, loop: Loop, facts: LoopFacts) -> None:
        super().__init__()
        self._loop, self._facts = loop, facts
        self._budget = _OUTSIDE_BUDGET

    def is_invariant(self, form: Affine) -> bool:
        return not any(map(self._loop.defines, form.atoms))

    def progression(self, value: Value) -> tuple[Affine, Affine] | None:
        """The first value of `value` and what each iteration adds, if both are invariant."""
        form = self.of(value)
        start, step = form.without(self._loop.counter), form.coefficient(self._loop.counter)
        return (start, step) if self.is_invariant(start) and self.is_invariant(step) else None

    def parts(self, instruction: Instruction) -> Sequence[Value]:
        home = self._facts.forest.loop_of(instruction.block)
        if home is not self._loop:
            self._budget -= 1
            if self._budget < 0 or (home is not None and not home.encloses(self._loop)):
                return ()
        elif instruction.opcode == "phi" and instruction.block is not self._loop.header:
            return [v for v in instruction.operands if not is_undefined(v) and _has_form(v)]
        return super().parts(instruction)

    def combine(self, instruction: Instruction) -> Affine | None:
        if instruction.opcode != "phi":
            return super().combine(instruction)
        self.mark_wrapped(instruction)
        forms = [self.of(value) for value in self.parts(instruction)]
        if all(form == forms[0] for form in forms):
            return forms[0]
        # After `if n > 0: k += n`, with `n` invariant, `k` has grown by `n > 0 ? n : 0`.
        choice = self._facts.as_select(instruction)
        if not choice or self._loop.defines(choice[0]):
            return None
        if_true, if_false = map(self.of, choice[1:])
        gap = if_true - if_false
        if not self.is_invariant(gap) or any(atom.type.is_pointer for atom in gap.atoms):
            return None
        type = I64 if instruction.type.is_pointer else instruction.type
        before = FoldingBuilder(self._facts.uses, self._loop.preheader)
        added = before.select(choice[0], before.polynomial(gap, type, self.rank), constant(type, 0))
        return if_false + self.of(added)


def _has_form(value: Value) -> bool:
    return value.type.is_pointer or (value.type.is_int and 1 < value.type.bits <= 64)


def rewrite_carried_values(loop: Loop, facts: LoopFacts) -> None:
    """Replace every phi in the table above. Needs a do-while loop with a counter."""
    while True:
        hoist_invariants(loop)
        phis = loop.header.phis[1:]
        for phi in phis:
            _skip_exit_choice(loop, facts, phi)
            _skip_invariant_choice(loop, facts, phi)
        emitter = FoldingBuilder(facts.uses, loop.header, len(phis) + 1)
        closed = _rotations(loop, phis, emitter)
        forms = LoopForms(loop, facts)
        for phi in phis:
            if phi not in closed and _has_form(phi):
                value = _affine(loop, facts, phi, forms, emitter)
                if value := value or _delayed(loop, facts, phi, forms, emitter):
                    closed[phi] = value
            elif (
                phi not in closed and phi.type is I1 and not loop.defines(phi.incoming(loop.latch))
            ):
                closed[phi] = _first_time_flag(loop, phi, emitter)
        if not closed:
            return
        loop.header.remove(closed)
        for phi, value in closed.items():
            facts.uses.replace(phi, value)
        for phi in closed:
            facts.uses.forget(phi)


def _skip_exit_choice(loop: Loop, facts: LoopFacts, phi: Instruction) -> None:
    """In `i = more ? i + 1 : 0`, where `more` also ends the loop, only `i + 1` comes round."""
    choice, branch = phi.incoming(loop.latch), loop.latch.terminator
    if not isinstance(choice, Instruction) or facts.forest.loop_of(choice.block) is not loop:
        return
    goes_on = branch.operands if branch.targets[0] is loop.header else None
    if choice.opcode == "add" and operands_if(choice.operands[1], "zext") == goes_on:
        before = FoldingBuilder(facts.uses, loop.latch)  # `i += more`, in an array's iterator
        stepped = before.add(choice.operands[0], constant(phi.type, 1), choice.name, choice.flags)
        facts.uses.replace(choice, stepped, [phi])
        return
    parts = choice.operands if choice.opcode == "select" else facts.as_select(choice)
    if parts and parts[0] is branch.operands[0]:
        taken = parts[1 if branch.targets[0] is loop.header else 2]
        if not isinstance(taken, Instruction) or facts.dominators.dominates(
            taken.block, loop.latch
        ):
            phi.operands[phi.targets.index(loop.latch)] = taken
            facts.uses.record(phi)


def _skip_invariant_choice(loop: Loop, facts: LoopFacts, phi: Instruction) -> None:
    """In `i = long ? counter : i`, which is how Numba broadcasts, the old `i` is the first."""
    choice = phi.incoming(loop.latch)
    if not isinstance(choice, Instruction) or choice.opcode != "select":
        return
    if phi in choice.operands[1:] and not loop.defines(choice.operands[0]):
        facts.uses.replace(phi, phi.incoming(loop.preheader), [choice])


def _first_time_flag(loop: Loop, phi: Instruction, emitter: FoldingBuilder) -> Value:
    is_first = emitter.compare("eq", loop.counter, 0, "is.first")
    return emitter.select(
        is_first, phi.incoming(loop.preheader), phi.incoming(loop.latch), phi.name
    )


def _rotations(
    loop: Loop, phis: list[Instruction], emitter: FoldingBuilder
) -> dict[Instruction, Value]:
    """Closed forms of the phis that only hand their values to each other, in a ring."""
    unvisited: dict[Value, Instruction] = {phi: phi for phi in phis}
    tests: dict[int, list[Value]] = {1: []}
    closed: dict[Instruction, Value] = {}
    for first in phis:
        path: list[Instruction] = []
        value: Value = first
        while value in unvisited:
            path.append(unvisited.pop(value))
            value = path[-1].incoming(loop.latch)
        if not (isinstance(value, Instruction) and value in path):
            continue
        ring = path[path.index(value) :]
        length = len(ring)
        if length not in tests:
            phase = emitter.binary("urem", loop.counter, i64(length), "phase")
            tests[length] = [emitter.compare("eq", phase, n, "is.phase") for n in range(length - 1)]
        starts = [phi.incoming(loop.preheader) for phi in ring]
        for position, phi in enumerate(ring):
            closed[phi] = starts[position - 1]
            for turn, test in reversed(list(enumerate(tests[length]))):
                chosen = starts[(position + turn) % length]
                closed[phi] = emitter.select(test, chosen, closed[phi], phi.name)
    return closed


def _affine(
    loop: Loop, facts: LoopFacts, phi: Instruction, forms: LoopForms, emitter: FoldingBuilder
) -> Value | None:
    start, following = phi.incoming(loop.preheader), phi.incoming(loop.latch)
    growth = forms.of(following) - Affine.atom(phi)
    if not forms.is_invariant(growth) or any(atom.type.is_pointer for atom in growth.atoms):
        return None
    if growth.constant == 0:
        return start
    flags = _increment_flags(loop, phi, following)
    before = FoldingBuilder(facts.uses, loop.preheader)
    type = I64 if phi.type.is_pointer else phi.type
    step = before.resize(before.polynomial(growth, type, forms.rank), I64)

    # That no value of the phi overflows does not by itself mean that `counter * step` cannot.
    is_small = (size := int_of(step)) is not None and abs(size) <= _SMALL_STEP
    fits = is_small or type is not I64 or int_of(start) == 0
    exact = ("nsw",) if fits and flags & {"nsw", "inbounds"} else ()
    if phi.type.is_pointer:
        operands = [start, emitter.mul(loop.counter, step, "", exact)]
        inbounds = ("inbounds",) if exact else ()
        address = Instruction("getelementptr", phi.type, operands, phi.name, flags=inbounds)
        address.element = I8
        return emitter.emit(address)
    wide = before.resize(start, I64)
    if size == -1:
        value = emitter.sub(wide, loop.counter, phi.name, exact)
    else:
        value = emitter.add(wide, emitter.mul(loop.counter, step, "", exact), phi.name, exact)
    if type is not I64:
        value = emitter.emit(Instruction("trunc", type, [value], phi.name, flags=exact))
    facts.no_wrap[value] = facts.no_wrap.get(value, frozenset()) | flags
    return value


def _increment_flags(loop: Loop, phi: Instruction, following: Value) -> frozenset[str]:
    """The promises of the one instruction that advances `phi`; none if it takes several."""
    while isinstance(following, Instruction) and following.opcode == "phi":
        defined = {value for value in following.operands if not is_undefined(value)}
        if len(defined) != 1 or following.block is loop.header:
            return frozenset()
        following = defined.pop()
    if not isinstance(following, Instruction):
        return frozenset()
    if [value for value in following.operands if loop.defines(value)] != [phi]:
        return frozenset()
    if following.opcode == "sub" and phi.type is I64:
        return frozenset(following.flags) & {"nsw"}
    is_step = following.opcode in ("add", "getelementptr")
    return frozenset(following.flags if is_step else ())


def _delayed(
    loop: Loop, facts: LoopFacts, phi: Instruction, forms: LoopForms, emitter: FoldingBuilder
) -> Value | None:
    """The closed form of a phi that takes last iteration's value of a progression."""
    progression = forms.progression(phi.incoming(loop.latch))
    if progression is None:
        return None
    (first, step), start = progression, phi.incoming(loop.preheader)
    form = first - step + step * forms.of(loop.counter)
    if phi.type.is_int:
        value = emitter.polynomial(form, phi.type, forms.rank)
    elif base := form.base:
        value = emitter.offset(base, emitter.polynomial(form.without(base), I64, forms.rank))
    else:
        return None
    if is_undefined(start) or forms.of(start) == first - step:
        return value
    return emitter.select(
        emitter.compare("eq", loop.counter, 0, "is.first"), start, value, phi.name
    )
