"""Hazards: the places at which the slope of the code that runs may not be the function's.

Being one proves nothing. It only says where a call must note what it meets, so that the front end
can compare that call with differences. So this errs towards finding none in an ordinary kernel.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from revertase_passes.activity.activity import Activity
from revertase_passes.activity.infinities import Node
from revertase_passes.activity.influence import Influence
from revertase_passes.activity.kinks import extrema_of, kinks_that_meet
from revertase_passes.analysis.aliases import Object
from revertase_passes.analysis.calls import Call
from revertase_passes.ir.graph import postorder, strong_components
from revertase_passes.ir.intrinsics import guard_of
from revertase_passes.ir.locations import LOCATION
from revertase_passes.ir.patterns import choices_of, is_undefined, operands_if
from revertase_passes.ir.values import Instruction, Value, number_of, zero
from revertase_passes.request import HazardKind
from revertase_passes.rules.lookup import math_name

NARROW = 1e-2  # the widest band that is taken for a point
_ROOTS = ("sqrt", "cbrt", "acos", "acosh")  # zero where their slope is infinite
_EVEN = ("cos", "cosh", "pow", "powi")
_ROUNDINGS = ("floor", "trunc", "fptosi")
_MOST_TESTS = 4  # that are noted in one search
_FOLLOWED = 200  # values, from a root to where it meets itself


@dataclass(frozen=True)
class Site:
    """It is met if `value` is `limit`, or for a band or an exit is no larger in size."""

    kind: HazardKind
    at: Instruction
    value: Value
    limit: Value
    counter: Value | None = None  # of the loop that an exit leaves


def _site(kind: HazardKind, test: Instruction) -> Site:
    return Site(kind, test, test.operands[0], test.operands[1])


def find_hazards(activity: Activity) -> list[Site]:
    return list(_Finder(activity).sites())


class _Finder:
    def __init__(self, activity: Activity) -> None:
        self._activity, self._program = activity, activity.program
        self._varied = activity.varied.types

    @cached_property
    def _influence(self) -> Influence:
        return Influence(self._activity)

    def _name(self, node: Node) -> str:
        aliases = self._program.request.aliases
        return math_name(node, aliases) if isinstance(node, Instruction) else ""

    def sites(self) -> Iterator[Site]:
        yield from self._roots()
        yield from self._gaps()
        for each in self._program.live:
            if each.callee and self._name(each) == "ceil" and each.operands[0] in self._varied:
                users = self._program.users[each.operands[0]]
                if any(self._name(user) in _ROUNDINGS for user in users):
                    yield Site(HazardKind.EQUALITY, each, each, each.operands[0])
            elif each.callee and self._name(each) == "copysign" and self._unfolds(each):
                yield Site(HazardKind.TIE, each, each.operands[1], zero(each.type))
        tests = [each for each in self._program.live if self._may_decide(each)]
        if tests:
            yield from self._searches(set(tests))
            yield from self._comparisons(tests)

    def _unfolds(self, call: Instruction) -> bool:
        """Whether it may give back the sign that `abs` took, as in `copysign(g(abs(x)), x)`."""
        users = self._program.users
        folds = (each for each in users[call.operands[1]] if self._name(each) == "fabs")
        return self._varied.keys() >= {*call.operands} and any(
            self._name(user) != "with_slope" for each in folds for user in users[each]
        )

    def _gaps(self) -> Iterator[Site]:
        calls = self._program.calls
        for each in (call for call in self._program.live if call.callee):
            if calls.kind(each) is Call.CUSTOM and calls.custom_rule(each).takes_gap:
                gap = each.operands[2]  # after the result and the exception
                if gap in self._varied:
                    yield Site(HazardKind.GAP, each, gap, zero(gap.type))

    def _may_decide(self, test: Instruction) -> bool:
        """Whether it does more than pick an operand, raise, or look for NaN and infinity."""
        if test.opcode != "fcmp" or test.predicate in ("ord", "uno"):
            return False
        if any(abs(number_of(each) or 0) > 1e300 for each in test.operands):
            return False
        if test.predicate[1:] not in ("eq", "ne"):
            return extrema_of(test, self._program) is None
        users = self._program.users[test]
        if all(map(self._is_model, users)):
            return False
        raises = (
            u.opcode == "br" and not self._program.raising.isdisjoint(u.targets) for u in users
        )
        return test.operands[0] is not test.operands[1] and not all(raises)

    def _is_model(self, choice: Instruction) -> bool:
        """Whether it only serves to correct a slope."""
        users = self._program.users[choice]
        return choice.opcode == "select" and all(
            self._name(each) == "with_slope" and each.operands[0] is not choice for each in users
        )

    def _comparisons(self, tests: list[Instruction]) -> Iterator[Site]:
        influence, program = self._influence, self._program
        effects = (
            each.operands[0] if each.opcode in ("select", "store") else each
            for each in program.live
            if influence.is_decision(each)
            or each.opcode in ("sitofp", "uitofp", "store")
            or (each.opcode == "select" and not each.type.is_int)
        )
        deciding = set(influence.tests_behind(v for v in effects if _is_discrete(v)))
        tests = [t for t in tests if t in deciding and any(v in self._varied for v in t.operands)]
        exits = {t: loop for loop in reversed(influence.loops) for t in influence.exit_tests(loop)}
        exit_lines = {test.metadata.get(LOCATION, test) for test in exits}
        sizes = self._satisfying((v for t in tests for v in t.operands), self._parts_of_size)
        ties = {
            kink.at: at
            for at, each in enumerate(kinks_that_meet(self._activity.varied))
            for kink in each
        }
        noted = set()
        for test in tests:
            # LLVM repeats the test of a `while` before the loop.
            is_exit = test in exits or test.metadata.get(LOCATION) in exit_lines
            if test.predicate[1:] in ("eq", "ne"):
                yield _site(HazardKind.EQUALITY, test)
            elif sides := self._tolerance(test, sizes, is_exit):
                kind = HazardKind.EXIT if is_exit else HazardKind.BAND
                loop = exits.get(test)
                yield Site(
                    kind, test, *sides, loop.counter if loop and loop.defines(test) else None
                )
            elif test in ties and (key := (ties[test], test.block, *test.operands)) not in noted:
                noted.add(key)
                yield _site(HazardKind.TIE, test)

    def _tolerance(
        self, test: Instruction, sizes: set[Node], is_exit: bool
    ) -> tuple[Value, Value] | None:
        """What it compares with a tolerance, and that tolerance."""
        value, limit = sorted(test.operands, key=self._likeness_to_tolerance)
        if (number := number_of(limit)) is not None:
            widest = 1.0 if is_exit else 0.0
            fits = 0 < abs(number) <= NARROW or (value in sizes and 0 <= number <= widest)
        else:
            # In a loop, a distance is more often compared with a cutoff.
            is_once = self._program.owner[test.block] is self._program.entry
            is_once &= not self._influence.loop_of(test)
            fits = value in sizes and (is_exit or is_once or self._name(value) == "fabs")
        return (value, limit) if fits else None

    def _likeness_to_tolerance(self, value: Value) -> int:
        """One may be relative, as in `atol + rtol * abs(x)`."""
        if value not in self._varied:
            return 2
        return any(each not in self._varied for each in operands_if(value, "fmul", "fadd"))

    def _searches(self, tests: set[Instruction]) -> Iterator[Site]:
        """Cycles in which a comparison of active data sets the state that it will next compare."""
        influence, varied = self._influence, self._activity.varied
        phis = [p for loop in influence.loops for p in loop.header.phis if p.type.is_float]
        states: list[Node] = [p for p in phis if p not in self._varied or self._may_stay(p)]
        states += (o for o in varied.aliases.objects if self._holds_unvaried_floats(o))
        states = [each for each in states if influence.sources[each]]
        if not states:
            return
        influenced = set(postorder(varied.source, influence.targets.__getitem__))
        useful = postorder(list[Node](self._activity.visible), influence.sources.__getitem__)
        wanted = influenced.intersection(states, useful)
        for cycle in strong_components(
            filter(wanted.__contains__, states), influence.targets.__getitem__
        ):
            if len(cycle) == 1 or tests.isdisjoint(cycle):
                continue
            members, found = set(cycle), list[Instruction]()
            for state in filter(wanted.__contains__, cycle):
                found += influence.tests_behind(self._choices(state, members), members.__contains__)
            for test in [each for each in dict.fromkeys(found) if each in tests][:_MOST_TESTS]:
                value, limit = sorted(test.operands, key=self._likeness_to_tolerance)
                # Only a controller compares with a tolerance. Any other has itself for a limit.
                is_tolerance = limit not in self._varied and number_of(limit) != 0
                yield Site(HazardKind.SEARCH, test, value, limit if is_tolerance else value)

    def _holds_unvaried_floats(self, holder: Object) -> bool:
        written = (
            each for each in self._influence.sources[holder] if isinstance(each, Instruction)
        )
        is_float = any(each.type.is_float for each in written)
        return is_float and not self._activity.varied.holds_floats(holder)

    def _choices(self, state: Node, cycle: set[Node]) -> list[Node]:
        """The phis, selects and branches that make its next value."""
        sources = self._influence.sources

        def makers(node: Node) -> list[Node]:
            if state in self._varied:
                assert isinstance(node, Value)
                return [each for each in choices_of(node) if each in cycle]
            is_float = isinstance(node, Object) or node.type.is_float
            inputs = (v for v in sources[node] if v in cycle and v not in self._varied)
            return list(inputs) if is_float else []

        return postorder([state], makers)[::-1]

    def _may_stay(self, phi: Instruction) -> bool:
        """Whether an iteration either keeps it or replaces it, as when a step may be rejected."""
        loop = self._influence.loop_of(phi)
        assert loop is not None

        def arms(value: Value) -> list[Value]:
            is_own = isinstance(value, Instruction) and self._influence.loop_of(value) is loop
            return choices_of(value) if is_own and value not in loop.header.phis else []

        ends = [v for v in postorder([phi.incoming(loop.latch)], arms) if not arms(v)]
        return phi in ends and sum(not is_undefined(each) for each in ends) > 1

    def _roots(self) -> Iterator[Site]:
        roots: dict[Instruction, None] = {}
        candidates = []
        for each in self._program.live:
            if not each.callee or each not in self._activity.values:
                continue
            if guard_of(each) == "quotient":  # an inner derivative's slope of a root
                for root in operands_if(each.operands[1], "fadd", "fmul")[:1] or each.operands[1:]:
                    if isinstance(root, Instruction) and self._name(root) in ("sqrt", "hypot"):
                        roots |= {root: None} if root in self._varied else {}
            elif (name := self._name(each)) in _ROOTS or (
                name == "pow" and 0 < (number_of(each.operands[1]) or 0) < 1
            ):
                candidates.append(each)
        flat = self._satisfying((each.operands[0] for each in candidates), self._parts_of_flat)
        for each in candidates:
            is_flat = each.operands[0] in flat and not self._name(each).startswith("acos")
            if not is_flat and each not in roots and self._meets_itself(each):
                roots[each] = None
        yield from (Site(HazardKind.ROOT, each, each, zero(each.type)) for each in roots)

    def _meets_itself(self, root: Instruction) -> bool:
        """Whether something that is made of it may have a slope that vanishes with it."""
        influence, reached = self._influence, list[Node]([root])
        seen = set(reached)
        for node in reached:  # grows meanwhile
            for each in influence.targets[node] if len(reached) < _FOLLOWED else ():
                if isinstance(each, Instruction):
                    loop, name = influence.loop_of(each), self._name(each)
                    is_carried = loop and each.opcode == "phi" and each.block is loop.header
                    if each not in self._activity.values or is_carried:
                        continue
                    if name in _EVEN or (
                        name in ("fmul", "fdiv") and seen.issuperset(each.operands)
                    ):
                        return True
                reached += [each] * (each not in seen)
                seen.add(each)
        return False

    def _satisfying(
        self, nodes: Iterable[Node], parts: Callable[[Node], Iterable[Node] | None]
    ) -> set[Node]:
        """The active values among `nodes` of which no part, at any depth, has None for its own."""
        wholes: dict[Node, list[Node]] = defaultdict(list)
        failing = []

        def varied_parts(node: Node) -> list[Node]:
            if (own := parts(node)) is None:
                failing.append(node)
            found = [each for each in own or () if each in self._activity.varied.source]
            for each in found:
                wholes[each].append(node)
            return found

        reached = postorder(list[Node](filter(self._varied.__contains__, nodes)), varied_parts)
        return set(reached).difference(postorder(failing, wholes.__getitem__))

    def _parts_of_size(self, node: Node) -> Iterable[Node] | None:
        """A *size* is an absolute value, a square or a root, or made of them without cancelling."""
        name = self._name(node)
        return () if name in ("fabs", "sqrt", "hypot") else self._parts_of_sum(node, name)

    def _parts_of_flat(self, node: Node) -> Iterable[Node] | None:
        """Such a value is never zero, or has no slope where it is."""
        name = self._name(node)
        arms = choices_of(node) if isinstance(node, Value) and name == "select" else ()
        is_positive = name in ("exp", "cosh") or any((number_of(v) or 0) > 0 for v in arms)
        return () if is_positive else self._parts_of_sum(node, name)

    def _parts_of_sum(self, node: Node, name: str) -> Iterable[Node] | None:
        if isinstance(node, Object):
            return (
                ()
                if node in self._products
                else None
                if node.region
                else self._influence.sources[node]
            )
        if not isinstance(node, Instruction):
            return self._influence.sources[node] or None
        if name == "load":
            return self._activity.aliases.places(node.operands[0])
        if name == "fmul" and node.operands[0] is node.operands[1]:
            return ()
        if name in ("fadd", "fmul", "fdiv", "fpext", "fptrunc", "phi", "select", "with_slope"):
            return choices_of(node) or node.operands[: 1 + (name != "with_slope")]
        return None

    @cached_property
    def _products(self) -> set[Object]:
        """What functions with rules write, which is taken for `r @ r` or a norm."""
        calls, places = self._program.calls, self._activity.aliases.places
        written = (
            v for call in self._activity.varied.custom_calls for v in calls.written_operands(call)
        )
        return {each for pointer in written for each in places(pointer)}


def _is_discrete(value: Value) -> bool:
    is_cast = isinstance(value, Instruction) and value.opcode in ("sitofp", "uitofp")
    return is_cast or not (value.type.is_float or value.type.is_pointer)
