"""The fast paths of tape allocation, defined in the derivative itself so that they inline."""

from __future__ import annotations

from revertase_passes.ir import intrinsics
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.intrinsics import REUSE_ENTRIES, REUSE_ENTRY_SIZE
from revertase_passes.ir.types import I64, PTR, VOID
from revertase_passes.ir.values import Function, Module, i64, zero

_ALIGNMENT = 16
_MARK, _REWIND = "revertase.tape.mark", "revertase.tape.rewind"

# What a mark holds, in order, by its offset in the runtime's tape.
_CURSOR, _LIMIT, _KEPT, _CHUNK = _MARKED = (0, 8, 56, 24)


def define_allocators(module: Module) -> None:
    if intrinsics.TAPE_REUSE in module.functions:
        _define_reuse(module, module.functions[intrinsics.TAPE_REUSE])
    if intrinsics.TAPE_ALLOC in module.functions:
        _define_bump(module, module.functions[intrinsics.TAPE_ALLOC])
    if _MARK in module.functions:
        _define_mark(module.functions[_MARK])
    if _REWIND in module.functions:
        _define_rewind(module, module.functions[_REWIND])


def _define_bump(module: Module, function: Function) -> None:
    """A tape starts with its cursor and its limit. Only a full chunk needs the runtime."""
    function.linkage, function.attributes = "internal", "alwaysinline nounwind"
    tape, size = function.arguments
    entry, fits, full = (Builder(function.add_block(name)) for name in ("entry", "fits", "full"))
    rounded = entry.binary("and", entry.add(size, i64(_ALIGNMENT - 1)), i64(-_ALIGNMENT))
    cursor, limit = entry.load(PTR, tape), entry.load(PTR, entry.offset(tape, i64(PTR.size)))
    room = entry.sub(entry.cast("ptrtoint", limit, I64), entry.cast("ptrtoint", cursor, I64))
    branch = entry.branch(entry.icmp("ult", rounded, room), fits.block, full.block)
    branch.metadata["prof"] = module.add_metadata('!{!"branch_weights", i32 2000, i32 1}')
    fits.store(fits.offset(cursor, rounded), tape)
    fits.ret(cursor)
    full.ret(full.call(intrinsics.tape_function(module, intrinsics.TAPE_GROW), (tape, rounded)))


def _define_mark(function: Function) -> None:
    function.linkage, function.attributes = "internal", "alwaysinline nounwind"
    tape, mark = function.arguments
    entry = Builder(function.add_block("entry"))
    for position, offset in enumerate(_MARKED):
        field = entry.load(I64 if offset == _KEPT else PTR, entry.offset(tape, i64(offset)))
        entry.store(field, entry.offset(mark, i64(8 * position)))
    entry.ret()


def _define_rewind(module: Module, function: Function) -> None:
    """In the same chunk and with nothing kept since, only the cursor has moved."""
    function.linkage, function.attributes = "internal", "alwaysinline nounwind"
    tape, mark = function.arguments
    entry, near, far = (Builder(function.add_block(name)) for name in ("entry", "near", "far"))
    unchanged = [
        entry.icmp(
            "eq",
            entry.load(type, entry.offset(tape, i64(offset))),
            entry.load(type, entry.offset(mark, i64(8 * _MARKED.index(offset)))),
        )
        for type, offset in ((PTR, _LIMIT), (I64, _KEPT))
    ]
    entry.branch(entry.binary("and", unchanged[0], unchanged[1]), near.block, far.block)
    near.store(near.load(PTR, mark), tape)
    near.ret()
    far.call(module.declare("revertase_tape_rewind", VOID, (PTR, PTR), "nounwind"), (tape, mark))
    far.ret()


def _define_reuse(module: Module, function: Function) -> None:
    """The key is the address of a new allocation, so the last one that had it is dead. Its block
    is still zero, as only the reverse sweep writes to it.
    """
    function.linkage, function.attributes = "internal", "noinline nounwind"
    tape, size, key, cache = function.arguments
    names = ("entry", "look", "next", "seen", "hit", "unseen", "miss", "fresh", "failed")
    entry, look, step, seen, hit, unseen, miss, fresh, failed = (
        Builder(function.add_block(name)) for name in names
    )
    entry.jump(look.block)

    index = look.phi(I64)
    slot = look.offset(cache, look.mul(index, i64(REUSE_ENTRY_SIZE)))
    look.branch(look.icmp("eq", look.load(PTR, slot), key), seen.block, step.block)
    following = step.add(index, i64(1))
    step.branch(step.icmp("eq", following, i64(REUSE_ENTRIES)), unseen.block, look.block)
    index.add_incoming(i64(0), entry.block)
    index.add_incoming(following, step.block)

    fits = seen.icmp("ult", size, seen.load(I64, seen.offset(slot, i64(8))))
    seen.branch(fits, hit.block, miss.block)
    hit.ret(hit.load(PTR, hit.offset(slot, i64(16))))

    # The newest entry goes first, and the oldest drops off the end.
    older = i64((REUSE_ENTRIES - 1) * REUSE_ENTRY_SIZE)
    intrinsics.move(module, unseen, unseen.offset(cache, i64(REUSE_ENTRY_SIZE)), cache, older)
    unseen.jump(miss.block)

    chosen = miss.phi(PTR)
    chosen.add_incoming(slot, seen.block)
    chosen.add_incoming(cache, unseen.block)
    block = miss.call(intrinsics.tape_function(module, intrinsics.TAPE_ALLOC), (tape, size))
    miss.branch(miss.icmp("eq", block, zero(PTR)), failed.block, fresh.block)
    failed.ret(block)
    intrinsics.clear(module, fresh, block, size)
    bound = fresh.add(size, i64(1))  # so that an empty entry fits nothing
    for position, field in enumerate((key, bound, block)):
        fresh.store(field, fresh.offset(chosen, i64(8 * position)))
    fresh.ret(block)
