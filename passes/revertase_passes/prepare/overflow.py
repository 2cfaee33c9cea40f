"""Signed overflow in hashes and congruential generators, which must go as it does in the kernel.

Numba tells LLVM that signed arithmetic never overflows. Mostly it wraps all the same, but LLVM may
conclude that `h * 31` has the sign of `h`, and carry that as far as it unrolls the loop. So a loop
that tests the sign of a hash is unrolled as the kernel's is, for its processor. Then the promise
is withdrawn, and every derivative of the kernel takes the same path.

Nothing proves that path to be the kernel's. So a call reports whether a step that `prepare.hashes`
has marked did overflow, and the front end then compares the two.
"""

from revertase_passes.analysis.call_chains import locate
from revertase_passes.analysis.loops import Loop, LoopForest
from revertase_passes.analysis.program import Program
from revertase_passes.ir.values import Module, Value, int_of
from revertase_passes.marks.hashes import HASH, has_hash_marks
from revertase_passes.prepare.hashes import IntegerFlow
from revertase_passes.prepare.optimise import reoptimise
from revertase_passes.request import Processor
from revertase_passes.utils.cfg_edits import add_loop_property

_PROMISES = ("nsw", "nuw", "disjoint", "nneg", "samesign")  # LLVM infers the rest from the first


def settle_overflow(module: Module, entry: str, processor: Processor) -> Module | None:
    """`module` is prepared, and is used up. None if it has no hash, and so stays as it is."""
    hashes = _hashes(module)
    if not (hashes or has_hash_marks(module)):
        return None
    loops = {
        loop: _tests_sign(loop, hashes)
        for fn in module.definitions()
        for loop in LoopForest(fn).loops
    }
    if any(loops.values()):
        for loop in (each for each, tests_sign in loops.items() if not tests_sign):
            latches = [block.terminator for block in loop.latches]
            add_loop_property(module, latches, '!{!"llvm.loop.unroll.disable"}')
        module = reoptimise(module, entry, processor=processor)
        hashes = _hashes(module)
        for each in module.instructions():
            each.metadata.pop("llvm.loop", None)
    for each in module.instructions():
        if not hashes.isdisjoint((each, *each.operands)):
            each.flags = tuple(flag for flag in each.flags if flag not in _PROMISES)
    return module


def has_hashes(module: Module) -> bool:
    return has_hash_marks(module) or bool(_hashes(module))


def checked_lines(program: Program) -> tuple[str, ...]:
    marks = (each for each in program.live if each.calls(HASH))
    return tuple(dict.fromkeys(str(locate(program, each) or "some line") for each in marks))


def _hashes(module: Module) -> set[Value]:
    flow = IntegerFlow(module)
    return flow.made_from(flow.roots())


def _tests_sign(loop: Loop, hashes: set[Value]) -> bool:
    """Whether it carries a hash and compares one, and has no loop inside it."""
    if loop.children or hashes.isdisjoint(loop.header.phis):
        return False
    return not hashes.isdisjoint(_tested_in(loop))


def _tested_in(loop: Loop) -> set[Value]:
    """The integers whose signs it tests. LLVM spells some tests as shifts."""
    return {
        operand
        for block in loop.blocks
        for each in block.instructions
        if each.predicate.startswith("s")
        or (each.opcode in ("lshr", "ashr") and int_of(each.operands[1]) == each.type.bits - 1)
        for operand in each.operands
    }
