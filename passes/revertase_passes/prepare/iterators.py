"""Let a loop over nested iterators, such as a `zip` of two arrays' rows, leave where one ends.

Numba merges the ways on which an iterator has ended with the one on which none has, and then tests
a flag. If LLVM leaves that join, its phis hide that each index only counts up.
"""

from revertase_passes.analysis.loops import LoopForest
from revertase_passes.ir.graph import Dominators
from revertase_passes.ir.values import Block, Function, Value, int_of
from revertase_passes.utils.cfg_edits import drop_incoming, make_jump, retarget


def thread_loop_tests(fn: Function) -> None:
    """The one way that stays in the loop passes such a join by."""
    for block in list(filter(_tests_a_flag, fn.blocks)):
        dominators = Dominators(fn)
        loop = LoopForest(fn, dominators).loop_of(block)
        if not loop or block is loop.header or sum(map(loop.contains, block.successors)) != 1:
            continue
        holds = loop.contains(block.successors[0])
        onward, exit = block.successors[:: 1 if holds else -1]
        flag = next(each for each in block.phis if each is block.terminator.operands[0])
        staying = [
            b for v, b in zip(flag.operands, flag.targets, strict=True) if bool(int_of(v)) == holds
        ]
        is_plain = dominators.predecessors[onward] == [block] and not onward.phis
        if is_plain and len(staying) == 1 < len(flag.targets):
            _pass_by(fn, block, staying[0], (onward, exit), dominators)


def _tests_a_flag(block: Block) -> bool:
    *phis, branch = block.instructions
    if branch.opcode != "br" or not branch.operands or phis != block.phis:
        return False
    flags = (each for each in phis if each is branch.operands[0])
    return any(None not in map(int_of, each.operands) for each in flags)


def _pass_by(
    fn: Function, join: Block, source: Block, targets: tuple[Block, Block], dominators: Dominators
) -> None:
    """Unless the join's phis are used where both of its targets lead."""
    onward, exit = targets
    values: dict[Value, Value] = {phi: phi.incoming(source) for phi in join.phis}
    users = [each for each in fn.instructions() if not values.keys().isdisjoint(each.operands)]

    def is_decided(place: Block) -> bool:
        is_past = dominators.predecessors[exit] == [join] and dominators.dominates(exit, place)
        return place is join or is_past or dominators.dominates(onward, place)

    for each in users:
        places = each.targets if each.opcode == "phi" else [each.block] * len(each.operands)
        if not all(
            is_decided(b) for v, b in zip(each.operands, places, strict=True) if v in values
        ):
            return
    for each in users:
        each.map_inputs(lambda v, at: values.get(v, v) if dominators.dominates(onward, at) else v)
    retarget(source.terminator, join, onward)
    make_jump(join, exit)
    for phi in join.phis:
        drop_incoming(phi, [source])
