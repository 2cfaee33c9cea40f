"""The status codes that a function may return along each path."""

from collections import defaultdict

from revertase_passes.ir.graph import Dominators, postorder
from revertase_passes.ir.integers import EVALUATED, evaluate
from revertase_passes.ir.values import Block, Function, Instruction, Value, int_of
from revertase_passes.marks.parallel import is_body

Outcomes = frozenset[int | None]  # the success codes that a status may be, and None for any other

FAILURE: Outcomes = frozenset({None})
_GUARD_DISTANCE = 64  # how many dominators are searched for tests of a status


class Statuses:
    """Follows the status of `entry` back through phis, selects and calls, and the tests on it."""

    def __init__(self, entry: Function, success: tuple[int, ...]) -> None:
        self._success = success
        self._anything: Outcomes = frozenset({*success, None})
        self._dominators: dict[Block, Dominators] = {}
        # A function stands for what it returns. Each flow lets through only some outcomes.
        self._outcomes: dict[Value, Outcomes] = {}
        flows: dict[Value, list[tuple[Value, Outcomes]]] = defaultdict(list)

        def sources(node: Value) -> list[Value]:
            found = self._sources(node)
            self._outcomes[node] = self._of_leaf(node) if found is None else frozenset()
            for source, allowed in found or ():
                flows[source].append((node, allowed))
            return [source for source, _ in found or ()]

        root: Value = entry
        pending = postorder([root], sources)[::-1]
        while pending:
            source = pending.pop()
            for node, allowed in flows[source]:
                if added := (self._outcomes[source] & allowed) - self._outcomes[node]:
                    self._outcomes[node] |= added
                    pending.append(node)

    def at(self, status: Value, block: Block, successor: Block | None = None) -> Outcomes:
        """What `status` may be at the end of `block`, or on its edge to `successor`."""
        outcomes = self._outcomes[status] if status in self._outcomes else self._of_leaf(status)
        return outcomes & self._allowed(status, block, successor)

    def _of_leaf(self, value: Value) -> Outcomes:
        if (number := int_of(value)) is None:
            return self._anything
        return frozenset({number}) if number in self._success else FAILURE

    def _sources(self, node: Value) -> list[tuple[Value, Outcomes]] | None:
        if isinstance(node, Function) and not node.is_declaration:
            self._dominators.update(dict.fromkeys(node.blocks, Dominators(node)))
            returns = [
                block.terminator for block in node.blocks if block.terminator.opcode == "ret"
            ]
            return [(r.operands[0], self._allowed(r.operands[0], r.block, None)) for r in returns]
        if not isinstance(node, Instruction):
            return None
        if node.opcode == "phi":
            incoming = zip(node.operands, node.targets, strict=True)
            return [(value, self._allowed(value, block, node.block)) for value, block in incoming]
        if node.opcode == "select":
            test, *arms = node.operands
            return [
                (arm, self._given(arm, test, holds) & self._allowed(arm, node.block, None))
                for arm, holds in zip(arms, (True, False), strict=True)
            ]
        if isinstance(node.callee, Function) and node.callee.result is node.type:
            # A parallel body succeeds only with 0, though it may pass on an external's status.
            return [(node.callee, FAILURE | {0} if is_body(node.callee) else self._anything)]
        return None

    def _allowed(self, status: Value, block: Block, successor: Block | None) -> Outcomes:
        """The outcomes that agree with the branches taken since `status` was computed."""
        allowed, dominators = self._anything, self._dominators[block]
        if int_of(status) is not None:
            return allowed
        for _ in range(_GUARD_DISTANCE):
            if successor is not None and block.terminator.operands:
                allowed &= self._along(status, block.terminator, successor)
            parent = dominators.idom.get(block)
            if parent is None or (isinstance(status, Instruction) and status.block is block):
                break
            is_only_way = set(dominators.predecessors[block]) == {parent}
            block, successor = parent, block if is_only_way else None
        return allowed

    def _along(self, status: Value, branch: Instruction, successor: Block) -> Outcomes:
        test, first = branch.operands[0], branch.targets[0]
        if branch.opcode == "br":
            is_choice = first is not branch.targets[1]
            return self._given(status, test, successor is first) if is_choice else self._anything
        cases = dict(zip(map(int_of, branch.operands[1:]), branch.targets[1:], strict=True))
        allowed: set[int | None] = {
            code
            for code in self._success
            if (value := _evaluate(test, status, code)) is None
            or cases.get(value, first) is successor
        }
        others = [target for code, target in cases.items() if code not in self._success]
        if test is not status or successor in (first, *others):
            allowed.add(None)
        return frozenset(allowed)

    def _given(self, status: Value, test: Value, holds: bool) -> Outcomes:
        allowed = {code for code in self._success if _evaluate(test, status, code) != (not holds)}
        is_pinned = (
            isinstance(test, Instruction)
            and test.predicate == ("eq" if holds else "ne")
            and test.operands[0] is status
            and int_of(test.operands[1]) in self._success
        )
        return frozenset(allowed) if is_pinned else FAILURE | allowed


def _evaluate(test: Value, status: Value, code: int) -> int | None:
    """The value of `test` if `status` is `code`, where that alone decides it."""

    def parts(value: Value) -> list[Value]:
        if not isinstance(value, Instruction) or value is status or not 0 < value.type.bits <= 32:
            return []
        return value.operands if value.opcode in EVALUATED and value.type.is_int else []

    known: dict[Value, int | None] = {}
    for value in postorder([test], parts):
        known[value] = code if value is status else int_of(value)
        if parts(value) and isinstance(value, Instruction):
            known[value] = evaluate(value, [known.get(operand) for operand in value.operands])
    return known[test]
