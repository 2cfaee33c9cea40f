"""Have a marked loop ask for its thread's random generators itself.

LLVM reuses the address that an earlier draw or seed was given. A step would then not be known to
draw, and a pullback on another thread would use the first one's generator.
"""

from revertase_passes.checkpoints.loops import Marked
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.graph import postorder
from revertase_passes.ir.patterns import choices_of, operands_if
from revertase_passes.ir.values import Instruction, Value
from revertase_passes.request import Replay


def fetch_generators_inside(marked: Marked, replay: Replay) -> None:
    loop, inside = marked.loop, list(marked.instructions())
    start, copies = Builder.after_phis(loop.header), dict[Value, Value]()
    used = (v for each in inside for v in each.operands if v.type.is_pointer)
    for value in dict.fromkeys(v for v in used if not loop.defines(v)):
        steps = postorder([value], lambda each: operands_if(each, "getelementptr")[:1])
        if getter := _getter_of(steps[0], replay):
            copies[steps[0]] = copies.get(steps[0]) or start.emit(getter.copy())
            start.repeat(
                (s for s in steps if isinstance(s, Instruction) and s not in copies), copies
            )
    for each in inside:
        is_entering = each.opcode == "phi" and each.block is loop.header
        if not is_entering:
            each.operands = [copies.get(v, v) for v in each.operands]
    carried = {phi: _getter_of(phi, replay) for phi in loop.header.phis if phi.type.is_pointer}
    first = Builder.after_phis(loop.header)
    marked.function.replace({phi: first.emit(g.copy()) for phi, g in carried.items() if g})


def _getter_of(pointer: Value, replay: Replay) -> Instruction | None:
    """A call that gives the same generator's address."""
    roots = [each for each in postorder([pointer], choices_of) if not choices_of(each)]
    calls = [each for each in roots if isinstance(each, Instruction) and not each.operands]
    names = {each.callee_name for each in calls}
    is_one = len(calls) == len(roots) and len(names) == 1
    return calls[0] if is_one and names <= replay.draws.keys() else None
