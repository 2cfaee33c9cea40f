"""What is read stays intact if its loop writes only further on, as a substitution does."""

from revertase_passes.analysis.nests.accesses import Effect
from revertase_passes.analysis.nests.conditions import TRUE
from revertase_passes.analysis.nests.iterations import Nests
from revertase_passes.analysis.nests.proofs import Prover
from revertase_passes.ir.values import Instruction, Value


def is_written_only_beyond(
    nests: Nests, read: Instruction, pointer: Value, size: list[Value], writers: list[Instruction]
) -> bool:
    """Whether none of `writers`, once `read` has run, reaches the bytes at `pointer` whose number
    is the product of `size`. `nests` are those of the entry.
    """
    code, program, around = nests.code, nests.aliases.program, nests.code.around(read.block)
    if not around or program.entry in program.recursive or not code.position.keys() >= {*writers}:
        return False
    loop = around[-1]
    later = [each for each in writers if code.position[each] > code.position[loop.counter]]
    if any(nests.forest.loop_of(each.block) is not loop for each in later):
        return False
    facts, prover = code.at(read.block), Prover(code, None)
    length = facts.widened(size[0])
    for each in size[1:]:
        length *= facts.widened(each)
    end = facts.of(pointer) + length
    for write in (each for each in nests.accesses(later) if each.effect is not Effect.READ):
        if write.size is None:
            return False
        start = nests.address(write)
        step, fixed = start.coefficient(loop.counter).constant, start.without(loop.counter)
        if step is None or step < 0 or any(code.varies(each, loop) for each in fixed.atoms):
            return False
        if start.base is not end.base or prover.holds(start - end, facts) is not TRUE:
            return False
    return True
