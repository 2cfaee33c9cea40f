"""Optimise before differentiating: raw IR in, small scalar IR with the same slopes out.

Debug info is left as LLVM leaves it. Lift it last, since LLVM drops metadata that it does not know.
"""

from collections.abc import Collection

from revertase_passes import llvm
from revertase_passes.analysis.cfg import RAISES
from revertase_passes.analysis.program import callees
from revertase_passes.errors import InvalidIRError
from revertase_passes.ir.attributes import with_attribute, without
from revertase_passes.ir.intrinsics import TAPE_OPEN
from revertase_passes.ir.parser import parse_module
from revertase_passes.ir.printer import print_module
from revertase_passes.ir.values import Block, Function, Module
from revertase_passes.marks import checkpoints
from revertase_passes.prepare.addresses import recover_addresses
from revertase_passes.prepare.aggregates import split_aggregates
from revertase_passes.prepare.comparisons import (
    fold_comparisons,
    hide_comparisons,
    restore_comparisons,
)
from revertase_passes.prepare.hashes import mark_hashes
from revertase_passes.prepare.inlining import internalise, plan_inlining
from revertase_passes.prepare.stack_checks import fail_by_status
from revertase_passes.prepare.unrolling import unroll_bit_loops
from revertase_passes.request import Processor
from revertase_passes.utils.cfg_edits import split_block
from revertase_passes.utils.dead_code import remove_dead_code, remove_dead_globals
from revertase_passes.utils.fences import optimised

_HINT_CALLS = ("llvm.lifetime.", "llvm.assume", "llvm.experimental.noalias.scope.decl")
_HINT_METADATA = ("alias.scope", "noalias", "tbaa", "tbaa.struct", RAISES)
_PIECE = 400  # instructions, in a block that was cut short
_LONG = 4000  # lines in a block, past which cutting it repays the parsing


def prepare(ir: str, entry: str, keep: Collection[str] = ()) -> Module:
    """Inline and optimise the program that starts at `entry`.

    Only `entry` and the functions in `keep` stay visible outside it, with their signatures.
    Afterwards there are no optimiser hints, no aggregates but at calls, and no vectors that `ir`
    did not have.
    """
    module = in_registers(ir, entry, keep)
    mark_hashes(module)
    fail_by_status(module, keep)
    plan_inlining(module)
    _keep_replays_apart(module)
    module = _optimised(module, 2)
    if _finish_inlining(module):
        module = _optimised(module, 2)
    return _tidied(module)


def in_registers(ir: str, entry: str, keep: Collection[str] = ()) -> Module:
    """What `entry` and `keep` reach, with no variable on the stack. Nothing is folded yet."""
    module = parse_module(llvm.promote_allocas(_in_short_blocks(ir)))
    _require_definition(module, entry)
    internalise(module, {entry, *keep})
    remove_dead_globals(module)
    for fn in module.definitions():
        recover_addresses(fn)
    return module


def reoptimise(module: Module, entry: str, *, processor: Processor | None = None) -> Module:
    """A copy of a prepared module after LLVM's O1, which keeps memory in registers across loops.

    O1 reads the `!tbaa` tags in `module`; the copy has none, and is prepared but neither marked
    for raising nor canonical. `module` is used up. With a `processor` it is O3, and unrolls.
    """
    _require_definition(module, entry)
    return _tidied(_optimised(module, 3 if processor else 1, processor))


def cuts_in(block: Block) -> range:
    """Where to split a long block, last place first. Its phis and allocas stay where they are."""
    fixed = [at for at, each in enumerate(block.instructions) if each.opcode in ("phi", "alloca")]
    return range(len(block.instructions) - _PIECE, max(fixed, default=0), -_PIECE)


def _keep_replays_apart(module: Module) -> None:
    """Do not inline an inner derivative that has checkpoints.

    Its handles pass through memory, which would hide what its caller must release on an error.
    """
    for fn in module.definitions() if checkpoints.OPEN in module.functions else ():
        if fn.name.startswith("revertase.") and any(i.calls(TAPE_OPEN) for i in fn.instructions()):
            names = (each.callee_name for f in callees([fn]) for each in f.instructions())
            if checkpoints.OPEN in names:
                fn.attributes = with_attribute(without(fn.attributes, ["alwaysinline"]), "noinline")


def _in_short_blocks(ir: str) -> str:
    """LLVM scans a whole block for each alloca that it promotes, and Numba makes many allocas."""
    if all(paragraph.count("\n") <= _LONG for paragraph in ir.split("\n\n")):
        return ir
    module = parse_module(ir)
    for fn in module.definitions():
        for block in list(fn.blocks):
            for position in cuts_in(block):
                split_block(fn, block, position)
    return print_module(module)


def _require_definition(module: Module, entry: str) -> None:
    if entry not in module.functions or module.functions[entry].is_declaration:
        raise InvalidIRError(f"the module does not define and export its entry, @{entry}")


def _optimised(module: Module, level: int, processor: Processor | None = None) -> Module:
    hide_comparisons(module, as_intrinsics=bool(processor))
    module = optimised(module, level, processor=processor)
    restore_comparisons(module)
    return module


def _finish_inlining(module: Module) -> bool:
    """Use the constant arguments that LLVM was kept from using. Returns whether there were any."""
    return sum(fold_comparisons(fn) + unroll_bit_loops(fn) for fn in module.definitions()) > 0


def _tidied(module: Module) -> Module:
    for fn in module.definitions():
        fold_comparisons(fn)
        remove_hints(fn)
        _thaw_pointers(fn)
        split_aggregates(fn)
        recover_addresses(fn)
        remove_dead_code(fn)
    remove_dead_globals(module)
    return module


def _thaw_pointers(fn: Function) -> None:
    """An inner derivative freezes the last row of a linked tape, which would hide its block."""
    frozen = (each for each in fn.instructions() if each.opcode == "freeze")
    fn.replace({each: each.operands[0] for each in frozen if each.type.is_pointer})


def remove_hints(fn: Function) -> None:
    """Drop lifetimes, assumptions and alias tags, which a reverse sweep would make false.

    Marks on raising returns go too: LLVM keeps only some of them.
    """
    for block in fn.blocks:
        block.instructions = [each for each in block.instructions if not each.calls(*_HINT_CALLS)]
        for each in block.instructions:
            for kind in _HINT_METADATA if each.metadata else ():
                each.metadata.pop(kind, None)
