"""Reruns: what it takes to run a loop again in the reverse sweep, unnoticed and to the same effect.

A rerun computes only what the adjoint needs. It writes no memory but its own: see `stand_ins`.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from revertase_passes.activity.activity import Activity
from revertase_passes.analysis.aliases import Object, reachable
from revertase_passes.analysis.calls import Call
from revertase_passes.analysis.loops import Loop
from revertase_passes.analysis.nests.accesses import Effect, accesses_of, is_plain
from revertase_passes.analysis.nests.iterations import Nests
from revertase_passes.analysis.program import callees, defined_callee
from revertase_passes.ir.graph import postorder
from revertase_passes.ir.patterns import base_of, choices_of, operands_if, users_among
from revertase_passes.ir.values import Instruction, Value, zero
from revertase_passes.marks.checkpoints import pool_key
from revertase_passes.marks.parallel import is_body
from revertase_passes.request import Activity as Annotation
from revertase_passes.rules.lookup import math_name
from revertase_passes.tape.forecast import used_by

_HANDS_ON = "it hands an array on to the next iteration"
_MOST_CALLED = 5000  # instructions in functions that a rerun needs copies of
_OFFSETS = ("getelementptr", "ptrtoint", "add", "sub")
_LOOSE_FLAGS = frozenset({"fast", "reassoc", "contract", "afn"})
_JUMPS = {
    *("floor", "ceil", "trunc", "rint", "nearbyint", "round", "roundeven"),
    *("fmod", "remainder", "copysign"),
}

# An object, and whether it is the one that the running iteration has allocated.
Instance = tuple[Object, bool]


class NoRerunError(Exception):
    """The message says why, in the user's words."""


def addressed_from(pointer: Value) -> list[Value]:
    """The pointers that it is an offset from or a choice between."""
    choices = operands_if(pointer, "select")[1:] if pointer.type.is_pointer else []
    return operands_if(pointer, "getelementptr")[:1] or choices


def may_round_otherwise(each: Instruction) -> bool:
    """On a call, `arcp` is only the mark of one that must be exact."""
    is_reciprocal = each.opcode == "fdiv" and "arcp" in each.flags
    is_arithmetic = each.type.is_float and each.opcode not in ("phi", "select", "fneg")
    return is_reciprocal or (is_arithmetic and not _LOOSE_FLAGS.isdisjoint(each.flags))


class Rerun:
    """Of a whole loop or, if `is_stepwise`, of each iteration by itself. Raises `NoRerunError`.

    `needed` is what must run, and `unseen` are the accesses that are there only for their adjoints.
    What is `dropped` has no part in it, and the checks that are `passed` cannot fail this time.
    A choice between a new handle and an older one takes null at the operands in `borrowed`.
    `handed_on` has the payload of each allocation that outlives its iteration, and `handed_values`
    are the active phis through which values do.
    """

    def __init__(self, activity: Activity, nests: Nests, loop: Loop, *, is_stepwise: bool) -> None:
        self.loop, self.is_stepwise = loop, is_stepwise
        self._activity, self._nests = activity, nests
        self._program, self._calls = activity.program, activity.program.calls
        self._places = activity.aliases.places
        given = {*loop.header.phis, loop.latch.terminator} if is_stepwise else set()
        self.own = [each for each in nests.body(loop) if each not in given]
        self.called = self._called()
        self.body = [*self.own, *self.called]
        self._inside = set(self.body)
        self._refuse_effects()
        self._older = set(reachable(o for v in self.pointers(self.own) for o in self._places(v)))
        self._older.update(each for phi in loop.exit.phis for each in self._places(phi))
        self.handed_on = self._handed_on()
        self.handed_values = {*loop.header.phis, *loop.exit.phis} & activity.values.keys()
        self.dropped = {each for each in self.body if self._is_dropped(each)}
        self.borrowed = self._borrowed()
        self.passed = set(filter(self._is_passed, self.own))
        self.accesses = {
            each: accesses_of(each, self._calls) for each in self.body if not defined_callee(each)
        }
        used = (v for each in self.body for v in used_by(each, activity))
        self.needed = self._with_inputs([*used, *filter(self._always_runs, self.body)])
        self._refuse_loose_decisions()
        self.unseen = {i for i, found in self.accesses.items() if found and i not in self.needed}

    def _called(self) -> list[Instruction]:
        functions = callees(filter(None, map(defined_callee, self.own)))
        found = [each for function in functions for each in function.instructions()]
        is_special = any(is_body(f) or f is self._nests.code.function for f in functions)
        is_analysed = all(each.block in self._program.owner for each in found)
        if is_special or not is_analysed or len(found) > _MOST_CALLED:
            raise NoRerunError("it calls a function that is not inlined")
        return found

    def _refuse_effects(self) -> None:
        calls, raising = self._calls, self._program.raising
        for each in self.body:
            kind = calls.kind(each)
            is_product = kind is Call.CUSTOM and calls.custom_rule(each).is_smooth
            if not (is_plain(each, calls) or is_product or kind is Call.DEFINED) or pool_key(each):
                raise NoRerunError("it calls a function that must not be called twice")
            may_fail = kind is Call.ALLOCATE or (kind is Call.DEFINED and each.type.size)
            if may_fail and self.loop.defines(each) and raising.isdisjoint(each.block.successors):
                raise NoRerunError("an exception in it may be caught")
            for target in (o for p in calls.written_operands(each) for o in self._places(p)):
                is_simple = not (target.is_foreign or target in self._activity.aliases.movable)
                if not is_simple or (
                    self._is_structure(target) and target.site not in self._inside
                ):
                    raise NoRerunError("it changes a container, or memory that may be any array's")

    def _is_structure(self, each: Object) -> bool:
        """Whether the forward sweep may write to its shadow too."""
        if each.region and each.region.is_result:
            return each.region.activity is Annotation.ACTIVE
        return bool(each.pointers or each.parts or each.prefix)

    def pointers(self, instructions: Iterable[Instruction]) -> dict[Value, None]:
        """The addresses that come from outside, as the starts of their arrays where that shows."""
        used = (v for each in instructions for v in each.operands if v not in self._inside)
        reached = postorder(filter(self._places, used), addressed_from)
        return dict.fromkeys(v for v in reached if self._places(v) and not addressed_from(v))

    def instances(self, pointer: Value) -> Iterator[Instance]:
        is_made_here = base_of(pointer) in self._inside
        for each in self._places(pointer):
            yield each, each.site in self._inside and (is_made_here or each not in self._older)

    def _handed_on(self) -> dict[Value, Instruction]:
        """Every use must show whether it means the new array or the one that was handed in."""
        sites = {each.site for each in self._older} & self._inside
        code, loop, found = self._nests.code, self.loop, dict[Value, Instruction]()
        for each in self.body if sites else ():
            kind, first = self._calls.kind(each), next(iter(each.operands), each)
            meant = (o for v in (each, *each.operands) for o in self._places(v) if o.site in sites)
            if not (targets := list(meant)) or each in sites:
                continue
            if kind is Call.PAYLOAD and first in sites and first not in found:
                found[first] = each
                is_clear = self.is_stepwise and code.forest.loop_of(each.block) is loop
                is_clear &= code.dominators.dominates(each.block, loop.latch)
                is_clear &= not any(self._is_structure(o) for o in targets if o.whole)
            else:
                is_offset = each.opcode in _OFFSETS or not self._places(each)
                is_stored = each.opcode == "store" and bool(self._places(first))
                is_clear = is_offset and not is_stored and kind is not Call.DEFINED
            if not is_clear:
                raise NoRerunError(_HANDS_ON)
        if len(found) != len(sites):
            raise NoRerunError(_HANDS_ON)
        return found

    def _is_dropped(self, each: Instruction) -> bool:
        """A rerun counts no references but to its own temporaries."""
        kind = self._calls.kind(each)
        if kind not in (Call.RETAIN, Call.RELEASE):
            return kind is Call.INERT
        return True not in self._is_own(each.operands[0])

    def _is_own(self, handle: Value) -> set[bool]:
        return {o.site in self._inside and o not in self._older for o in self._places(handle)}

    def _borrowed(self) -> list[tuple[Instruction, int]]:
        """As from `np.ascontiguousarray`. Null is not counted, so only a new array is released."""

        def is_mixed(handle: Value) -> bool:
            return len(self._is_own(handle)) > 1

        counts = {i for i in self.body if self._calls.kind(i) in (Call.RETAIN, Call.RELEASE)}
        handles = [i.operands[0] for i in self.body if i in counts and is_mixed(i.operands[0])]
        users, found = users_among(self.body if handles else ()), []

        def joined(handle: Value) -> list[Value]:
            return [*filter(is_mixed, choices_of(handle)), *(set(users[handle]) - counts)]

        for each in postorder(handles, joined):
            if not (isinstance(each, Instruction) and each in self._inside and choices_of(each)):
                raise NoRerunError("one of its variables may hold a new array or an older one")
            found += [(each, n) for n, v in enumerate(each.operands) if self._is_own(v) == {False}]
        return found

    def _is_passed(self, each: Instruction) -> bool:
        """Whether this is a check that guards no access to memory."""
        if each.opcode != "br" or self._program.raising.isdisjoint(each.targets):
            return False
        test = each.operands[0]
        if not isinstance(test, Instruction) or test.opcode not in ("fcmp", "icmp"):
            return False
        is_null_test = test.operands[1] is zero(test.operands[1].type)
        return test.opcode == "fcmp" or (is_null_test and test.operands[0] in self.handed_on)

    def _refuse_loose_decisions(self) -> None:
        """LLVM compiles each run by itself, so under `fastmath` they could take different paths."""
        loose = set(filter(may_round_otherwise, self.needed))
        decisions: list[Value] = [each for each in self.needed if loose and self._decides(each)]
        # Inputs are not followed into calls or out of them.
        if decisions and (self.called or loose & self._with_inputs(decisions)):
            raise NoRerunError("it decides by fastmath arithmetic, which may round otherwise")

    def _decides(self, each: Instruction) -> bool:
        """Whether its result may jump when the last bit of an operand changes."""
        if defined_callee(each) or not any(v.type.is_float for v in each.operands):
            return False
        if self._calls.kind(each) is Call.MATH and each.type.is_float:
            return math_name(each, self._program.request.aliases) in _JUMPS
        return each.type.is_int or each.opcode == "frem"

    def _with_inputs(self, pending: list[Value]) -> set[Instruction]:
        """Those of the values that are its own, and all that must run to make them."""
        writes: dict[Instance, list[Instruction]] = defaultdict(list)
        for each in self.body:
            for instance in self._touched(each, is_read=False):
                writes[instance].append(each)
        needed: set[Instruction] = set()
        while pending:
            value = pending.pop()
            if not isinstance(value, Instruction) or value in needed or value not in self._inside:
                continue
            needed.add(each := value)
            pending += each.operands
            for instance in self._touched(each, is_read=True):
                while writes[instance] and self._may_precede(writes[instance][0], each):
                    pending.append(writes[instance].pop(0))
                pending += (w for w in writes[instance] if not self.loop.defines(w))
        return needed

    def _always_runs(self, each: Instruction) -> bool:
        kind = self._calls.kind(each)
        if kind in (Call.RETAIN, Call.RELEASE):
            return each not in self.dropped
        written = (o for o, _ in self._touched(each, is_read=False))
        return (
            (each is each.block.terminator and each not in self.passed)
            or kind in (Call.ALLOCATE, Call.DEFINED, Call.CUSTOM)
            or (kind is Call.MATH and bool(self.accesses[each]))
            or any(map(self._is_structure, written))
        )

    def _touched(self, each: Instruction, *, is_read: bool) -> Iterator[Instance]:
        for access in self.accesses.get(each, ()):
            if access.effect is not (Effect.WRITE if is_read else Effect.READ):
                yield from self.instances(access.pointer)

    def _may_precede(self, write: Instruction, read: Instruction) -> bool:
        """If a write may not, neither may any later one of the loop's own."""
        code, loop = self._nests.code, self.loop
        if not (self.is_stepwise and loop.defines(write) and loop.defines(read)):
            return True
        inner = code.around(read.block)[: -loop.depth]
        return code.position[write] <= code.position[inner[-1].latch.terminator if inner else read]
