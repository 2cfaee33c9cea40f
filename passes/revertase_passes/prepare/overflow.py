"""Signed overflow in hashes and congruential generators, which must go as it does in the kernel.

Numba tells LLVM that signed arithmetic never overflows. Mostly it wraps all the same, but LLVM may
conclude that `h * 31` has the sign of `h`, and carry that as far as it unrolls the loop. So a loop
that tests the sign of a hash is unrolled as the kernel's is, for its processor. Then the promise
is withdrawn, and every derivative of the kernel takes the same path.

Nothing proves that path to be the kernel's. So a call reports whether a step that `prepare.hashes`
has marked did overflow. The front end then compares the two, or asks whether the kernel `wraps`.
"""

import re

from revertase_passes import llvm
from revertase_passes.analysis.call_chains import locate
from revertase_passes.analysis.loops import Loop, LoopForest
from revertase_passes.analysis.program import Program
from revertase_passes.ir.printer import print_module
from revertase_passes.ir.types import I1
from revertase_passes.ir.values import Instruction, Module, Value, int_of, zero
from revertase_passes.marks.hashes import HASH, drop_hash_marks, has_hash_marks
from revertase_passes.prepare.hashes import IntegerFlow, mark_hashes
from revertase_passes.prepare.inlining import plan_inlining
from revertase_passes.prepare.optimise import in_registers, prepare, reoptimise
from revertase_passes.request import Processor
from revertase_passes.utils.cfg_edits import add_loop_property

_PROMISES = ("nsw", "nuw", "disjoint", "nneg", "samesign")  # LLVM infers the rest from the first
_INERT = re.compile(r" n[su]w\b|, ![\w.]+ !\d+| +; preds = .*")  # once it is optimised
_NAME = re.compile(r'%("[^"]*"|[-\w.$]+)|^("[^"]*"|[-\w.$]+):', re.M)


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
    _withdraw_promises(module, hashes)
    return module


def wraps(ir: str, entry: str, processor: Processor) -> bool:
    """Whether LLVM makes the same code of raw `ir` with its hashes' promises as without them.

    That must hold for the kernel and for what `prepare` makes of it, whose marks alter the folds.
    """
    module = in_registers(ir, entry)
    drop_hash_marks(module)  # of inner derivatives
    plan_inlining(module)
    hashes = _hashes(module)
    for fn in module.definitions():
        fn.replace({each: zero(I1) for each in fn.instructions() if _guards_division(each, hashes)})
    promising = print_module(module)
    mark_hashes(module)
    _withdraw_promises(module, hashes)
    marked = print_module(module)
    drop_hash_marks(module)

    def compiled(text: str) -> str:
        for _ in range(2):  # Numba optimises a callee by itself, and again in its caller
            text = llvm.optimise(text, 3, processor=processor)
        functions = _INERT.sub("", text).split("\ndefine ")[1:]
        return "".join(_renamed(each.partition("\n}")[0]) for each in functions)

    def prepared(text: str) -> str:
        return compiled(print_module(prepare(text, entry)))

    is_kernel_same = compiled(promising) == compiled(print_module(module))
    return is_kernel_same and prepared(promising) == prepared(marked)


def _guards_division(test: Instruction, hashes: set[Value]) -> bool:
    """Numba's `%` and `//` skip -2**63 over -1. A promise folds that test away, to no effect."""
    if test.opcode != "icmp" or test.predicate != "eq":
        return False
    return test.operands[0] in hashes and int_of(test.operands[1]) == -(2**63)


def _renamed(function: str) -> str:
    numbers: dict[str, int] = {}
    return _NAME.sub(lambda m: f"%{numbers.setdefault(m[1] or m[2], len(numbers))}", function)


def _withdraw_promises(module: Module, hashes: set[Value]) -> None:
    for each in module.instructions():
        if not hashes.isdisjoint((each, *each.operands)):
            each.flags = tuple(flag for flag in each.flags if flag not in _PROMISES)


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
