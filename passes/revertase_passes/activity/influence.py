"""What each value rests on: by arithmetic, memory, calls and decisions, but not addresses."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from revertase_passes.activity.activity import Activity
from revertase_passes.activity.infinities import Node, flows
from revertase_passes.activity.kinks import picks_an_operand
from revertase_passes.analysis.aliases import Object, Origin
from revertase_passes.analysis.loops import Loop, LoopForest
from revertase_passes.ir.graph import Dominators, postorder
from revertase_passes.ir.types import I1
from revertase_passes.ir.values import Block, Constant, Function, Instruction, Value


class Influence:
    """A maximum or a minimum is continuous, so it rests on its operands and on no decision."""

    def __init__(self, activity: Activity) -> None:
        self.activity, self.program = activity, activity.program
        self.sources: dict[Node, list[Node]] = defaultdict(list)
        self.targets: dict[Node, list[Node]] = defaultdict(list)
        self.loops: list[Loop] = []
        self._forests: dict[Function, LoopForest] = {}
        for function in self.program.functions:
            dominators = Dominators(function)
            forest = self._forests[function] = LoopForest(function, dominators)
            self.loops += forest.loops
            for block in dominators.order:
                if block not in self.program.raising:
                    self._add_block(block, dominators, forest.loop_of(block))

    def loop_of(self, each: Instruction) -> Loop | None:
        return self._forests[self.program.owner[each.block]].loop_of(each.block)

    def is_decision(self, each: Instruction) -> bool:
        """Whether it is a branch of which more than one side may lead to a result."""
        return each.opcode != "phi" and len({*each.targets} - self.program.raising) > 1

    def tests_behind(
        self, roots: Iterable[Node], within: Callable[[Instruction], bool] = lambda each: True
    ) -> list[Instruction]:
        """The comparisons of floats that settle `roots` through integers alone."""
        first = list(roots)
        starts = set(first)

        def sources(node: Node) -> list[Node]:
            if isinstance(node, Object):
                is_plain = node.origin is Origin.STACK and not node.pointers
            elif isinstance(node, Instruction) and (node.opcode == "fcmp" or not within(node)):
                return []
            else:
                is_plain = node in starts or not node.type.is_float
            return self.sources[node] if is_plain else []

        found = (each for each in postorder(first, sources) if isinstance(each, Instruction))
        return [each for each in found if each.opcode == "fcmp" and within(each)]

    def exit_tests(self, loop: Loop) -> list[Instruction]:
        function = self.program.owner[loop.header]

        def within(each: Instruction) -> bool:
            return loop.defines(each) or self.program.owner[each.block] is not function

        return [] if loop.trips else self.tests_behind([loop.latch.terminator], within)

    def _link(self, source: Node, target: Node) -> None:
        if not isinstance(source, Constant):
            self.sources[target].append(source)
            self.targets[source].append(target)

    def _add_block(self, block: Block, dominators: Dominators, loop: Loop | None) -> None:
        is_join = len(dominators.predecessors[block]) > 1 and not (loop and block is loop.header)
        branches = self._branches_to_join(block, dominators) if is_join and block.phis else []
        for each in block.instructions:
            if each.type.is_pointer:
                continue
            skipped = each.operands[0] if self._is_extremum(each, each.operands[:1]) else None
            for source, target in flows(each, self.activity):
                if source is not skipped:
                    self._link(source, target)
            if each.opcode == "phi":
                for branch in branches:
                    if not self._is_extremum(each, branch.operands):
                        self._link(branch, each)
            elif each.opcode == "ret":
                for call in self.program.callers[self.program.owner[block]]:
                    self._link(each, call)
            elif each.opcode == "store" and loop and each.operands[0].type.is_float:
                holders = self.activity.aliases.places(each.operands[1])
                for holder in (o for o in holders if not self.activity.varied.holds_floats(o)):
                    for branch in self._branches_to(block, loop.header, dominators):
                        self._link(branch, holder)

    def _is_extremum(self, choice: Instruction, conditions: list[Value]) -> bool:
        if choice.opcode not in ("select", "phi") or not choice.type.is_float:
            return False

        def parts(each: Value) -> list[Value]:
            is_logic = isinstance(each, Instruction) and each.opcode != "phi" and each.type is I1
            return each.operands if isinstance(each, Instruction) and is_logic else []

        tests = (each for each in postorder(conditions, parts) if isinstance(each, Instruction))
        return any(each.opcode == "fcmp" and picks_an_operand(choice, each) for each in tests)

    def _branches_to_join(self, join: Block, dominators: Dominators) -> list[Instruction]:
        found: dict[Instruction, None] = {}
        seen: set[Block] = set()
        for source in dominators.predecessors[join]:
            found |= dict.fromkeys(filter(self.is_decision, [source.terminator]))
            found |= dict.fromkeys(
                self._branches_to(source, dominators.idom[join], dominators, seen)
            )
        return list(found)

    def _branches_to(
        self,
        block: Block,
        top: Block | None,
        dominators: Dominators,
        seen: set[Block] | None = None,
    ) -> Iterator[Instruction]:
        """Those from `top` on that must go one way for `block` to run."""
        seen = set() if seen is None else seen
        while block is not top and block not in seen and (parent := dominators.idom[block]):
            seen.add(block)
            if dominators.predecessors[block] == [parent] and self.is_decision(parent.terminator):
                yield parent.terminator
            block = parent
