"""A quick estimate, before there are shadows, of what a function's loops would keep on the tape."""

from collections.abc import Container

from revertase_passes.activity.activity import Activity
from revertase_passes.analysis.loops import Loop, LoopForest
from revertase_passes.ir.graph import Dominators, postorder
from revertase_passes.ir.values import Instruction, Value
from revertase_passes.tape.repeatable import Repeatable


def taped_depths(
    activity: Activity, repeatable: Repeatable, forest: LoopForest, dominators: Dominators
) -> dict[Loop, int]:
    """For each loop, the depth of the deepest value that its adjoint would take from the tape."""
    obstacles = repeatable.obstacles(forest, dominators)
    counters = {loop.counter for loop in forest.loops}
    depths: dict[Value, int] = {}
    found = dict.fromkeys(forest.loops, 0)
    for block in dominators.order:
        if (loop := forest.loop_of(block)) is None:
            continue
        for each in block.instructions:
            if each in obstacles and each not in counters:
                depths[each] = loop.depth
            else:
                inherited = (depths.get(operand, 0) for operand in each.operands)
                depths[each] = min(loop.depth, max(inherited, default=0))
            found[loop] = max([found[loop], *(depths.get(v, 0) for v in used_by(each, activity))])
            if each in activity.custom_calls:
                found[loop] = max(found[loop], loop.depth)
    for loop in reversed(forest.loops):
        if loop.parent:
            found[loop.parent] = max(found[loop.parent], found[loop])
    return found


class Forecast:
    """What the adjoint of one loop would need, if the arrays that it only reads stayed intact.

    `taped` are the values that cannot be recomputed, and the calls that have records. `reread` are
    the loads and calls that would keep the loop's temporaries alive. `stale` are the loads of what
    does not stay intact.
    """

    def __init__(
        self, activity: Activity, obstacles: Container[Value], loop: Loop, body: list[Instruction]
    ) -> None:
        calls, places = activity.program.calls, activity.aliases.places

        def inside(values: list[Value]) -> list[Instruction]:
            return [each for each in values if isinstance(each, Instruction) and loop.defines(each)]

        def inputs(each: Instruction) -> list[Instruction]:
            return [] if each.opcode == "phi" or each in obstacles else inside(each.operands)

        written = {o for each in body for p in calls.written_operands(each) for o in places(p)}
        self.taped = [
            i for i in body if i in activity.custom_calls or i.callee in activity.functions
        ]
        self.reread = [each for each in self.taped if each in activity.custom_calls]
        self.stale: list[Instruction] = []
        nest = postorder([loop], lambda outer: outer.children)
        counters, busy = {each.counter for each in nest}, set[Loop]()
        for inner in nest:  # one with nothing active, such as a search, is not reversed
            if any(map(activity.is_active, inner.own_instructions())) or busy & {*inner.children}:
                busy.add(inner)
        users = (i for inner in nest if inner in busy for i in inner.own_instructions())
        for each in postorder((v for i in users for v in inside(used_by(i, activity))), inputs):
            is_input = each.opcode == "load" and written.isdisjoint(places(each.operands[0]))
            if each in obstacles and each not in counters:
                (self.stale if is_input else self.taped).append(each)
            elif each.opcode == "load" and not is_input:
                self.reread.append(each)


def used_by(instruction: Instruction, activity: Activity) -> list[Value]:
    """The primal values that its adjoint needs."""
    if instruction.opcode == "br":
        is_choice = activity.program.raising.isdisjoint(instruction.targets)
        return instruction.operands if is_choice else []
    if not activity.is_active(instruction) or instruction.opcode == "phi":
        return []
    if rule := activity.program.calls.rule(instruction):
        return rule.primals_used(instruction, activity.values)
    stored = instruction.opcode == "store"
    return [each for each in instruction.operands[stored:] if not each.type.is_float]
