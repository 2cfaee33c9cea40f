"""Take the hazards' sums off the usual path of a scalar loop, where they would change nothing.

Only the heaviest weight that a sum has had matters: see `hazard_reports`.
"""

from revertase_passes.analysis.loops import Loop, LoopForest
from revertase_passes.ir import intrinsics
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.graph import postorder
from revertase_passes.ir.patterns import operands_if
from revertase_passes.ir.values import Function, Instruction, Module, Value, constant, number_of
from revertase_passes.utils.cfg_edits import split_block, split_edge


def skip_idle_notes(module: Module, function: Function) -> None:
    notes = [each for each in function.instructions() if each.calls(intrinsics.NOTED)]
    if not notes:
        return
    forest, searches = LoopForest(function), []
    for note, loop in [(each, forest.loop_of(each.block)) for each in notes]:
        if loop and (choice := operands_if(note.operands[1], "select")):
            weights = [number_of(each) for each in choice[1:]]
            if weights[1] == 0:
                _move_to_exit(function, loop, note, choice[0])
            elif all(weights):
                searches.append((note, max(each or 0 for each in weights)))
    for note, heaviest in searches:
        _stop_at(module, function, note, heaviest)


def _move_to_exit(function: Function, loop: Loop, note: Instruction, test: Value) -> None:
    """If the loop is left whenever `test` holds, as it is where a root of zero would divide."""
    block, branch = note.block, note.block.terminator
    causes = postorder(operands_if(branch, "br"), lambda each: operands_if(each, "or"))
    if test in causes and not loop.contains(branch.targets[0]):
        block.remove({note})
        Builder(split_edge(function, block, branch.targets[0], "noted"), 0).emit(note)


def _stop_at(module: Module, function: Function, note: Instruction, heaviest: float) -> None:
    """A search meets its hazard in every iteration, and soon in the heaviest way."""
    head, (total, weight) = note.block, note.operands
    tail = split_block(function, head, head.instructions.index(note) + 1)
    head.remove({note, head.terminator})
    before, inside = Builder(head), Builder(function.add_block("noting"))
    inside.emit(note)
    inside.jump(tail)
    is_light = before.fcmp("olt", before.load(weight.type, total), constant(weight.type, heaviest))
    branch = before.branch(is_light, inside.block, tail)
    branch.metadata["prof"] = module.add_metadata('!{!"branch_weights", i32 1, i32 2000}')
