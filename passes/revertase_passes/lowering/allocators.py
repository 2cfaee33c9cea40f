"""The fast paths of tape allocation, defined in the derivative itself so that they inline."""

from collections.abc import Sequence

from revertase_passes.ir import intrinsics
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.intrinsics import REUSE_ENTRIES, REUSE_ENTRY_SIZE
from revertase_passes.ir.types import I64, PTR, VOID
from revertase_passes.ir.values import Function, Module, Value, i64, zero
from revertase_passes.lowering.tape_sites import ALLOC_AT

_ALIGNMENT = 16
_LARGE, _CACHE_LINE = 256, 64  # a large block starts on a line, so that no vector straddles two

# What a mark holds, in order, by its offset in the runtime's tape.
_CURSOR, _LIMIT, _ENTRIES, _CHUNK = _MARKED = (0, 8, 56, 24)


def define_allocators(module: Module) -> None:
    definers = {
        intrinsics.TAPE_REUSE: _define_reuse,  # first, as it allocates
        intrinsics.TAPE_ALLOC: _define_bump,
        intrinsics.TAPE_MARK: _define_mark,
        intrinsics.TAPE_REWIND: _define_rewind,
    }
    for prefix, define in definers.items():
        for function in [f for name, f in module.functions.items() if name.startswith(prefix)]:
            if function.is_declaration:
                function.linkage, function.attributes = "internal", "alwaysinline nounwind"
                define(module, function)


def _define_bump(module: Module, function: Function) -> None:
    """Only a request that reaches the tape's limit needs the runtime, or says what it is for."""
    tape, size, *sites = function.arguments
    names = ("entry", "fits", "full", "given", "failed")
    entry, fits, full, given, failed = (Builder(function.add_block(name)) for name in names)
    rounded = entry.binary("and", entry.add(size, i64(_ALIGNMENT - 1)), i64(-_ALIGNMENT))
    cursor, limit = entry.load(PTR, tape), entry.load(PTR, entry.offset(tape, i64(_LIMIT)))
    address = entry.cast("ptrtoint", cursor, I64)
    mask = entry.select(entry.icmp("ult", size, i64(_LARGE)), i64(0), i64(_CACHE_LINE - 1))
    gap = entry.binary("and", entry.sub(i64(0), address), mask)
    taken, room = entry.add(gap, rounded), entry.sub(entry.cast("ptrtoint", limit, I64), address)
    branch = entry.branch(entry.icmp("ult", taken, room), fits.block, full.block)
    branch.metadata["prof"] = module.add_metadata('!{!"branch_weights", i32 2000, i32 1}')
    fits.store(fits.offset(cursor, taken), tape)
    fits.ret(fits.offset(cursor, gap))

    grow = module.declare(f"{intrinsics.TAPE_GROW}_at", PTR, (PTR, I64, PTR), "cold nounwind")
    block = full.call(grow, (tape, size, _site(sites)))
    full.branch(full.icmp("eq", block, zero(PTR)), failed.block, given.block)
    failed.ret(block)
    for start, site in zip(sites[1::2], sites[2::2], strict=True):
        share = module.declare("revertase_tape_share", VOID, (PTR, I64, PTR), "cold nounwind")
        given.call(share, (tape, given.sub(size, start), site))
    given.ret(block)


def _site(arguments: Sequence[Value]) -> Value:
    return arguments[0] if arguments else zero(PTR)


def _define_mark(module: Module, function: Function) -> None:
    tape, mark = function.arguments
    entry = Builder(function.add_block("entry"))
    for position, offset in enumerate(_MARKED):
        field = entry.load(I64 if offset == _ENTRIES else PTR, entry.offset(tape, i64(offset)))
        entry.store(field, entry.offset(mark, i64(8 * position)))
    entry.ret()


def _define_rewind(module: Module, function: Function) -> None:
    """If the runtime has entered nothing in the ledger since, only the cursor has moved."""
    tape, mark = function.arguments
    entry, near, far = (Builder(function.add_block(name)) for name in ("entry", "near", "far"))
    now = entry.load(I64, entry.offset(tape, i64(_ENTRIES)))
    then = entry.load(I64, entry.offset(mark, i64(8 * _MARKED.index(_ENTRIES))))
    entry.branch(entry.icmp("eq", now, then), near.block, far.block)
    near.store(near.load(PTR, mark), tape)
    near.ret()
    far.call(module.declare("revertase_tape_rewind", VOID, (PTR, PTR), "nounwind"), (tape, mark))
    far.ret()


def _define_reuse(module: Module, function: Function) -> None:
    """The last allocation that had the key is dead. Its block is still zero, as only the reverse
    sweep writes to it. One that is too small gives way to one of at least twice the size.
    """
    function.attributes = "noinline nounwind"
    tape, size, key, cache, *sites = function.arguments
    names = ("entry", "look", "next", "seen", "hit", "unseen", "miss", "fresh", "failed")
    entry, look, step, seen, hit, unseen, miss, fresh, failed = (
        Builder(function.add_block(name)) for name in names
    )
    entry.jump(look.block)

    index = look.phi(I64, "", (i64(0), entry.block))
    slot = look.offset(cache, look.mul(index, i64(REUSE_ENTRY_SIZE)))
    look.branch(look.icmp("eq", look.load(PTR, slot), key), seen.block, step.block)
    following = step.add(index, i64(1))
    step.branch(step.icmp("eq", following, i64(REUSE_ENTRIES)), unseen.block, look.block)
    index.add_incoming(following, step.block)

    known = seen.load(I64, seen.offset(slot, i64(8)))
    doubled = seen.mul(known, i64(2))
    grown = seen.select(seen.icmp("ult", size, doubled), doubled, size)
    seen.branch(seen.icmp("ult", size, known), hit.block, miss.block)
    hit.ret(hit.load(PTR, hit.offset(slot, i64(16))))

    # The newest entry goes first, and the oldest drops off the end.
    older = i64((REUSE_ENTRIES - 1) * REUSE_ENTRY_SIZE)
    intrinsics.move(module, unseen, unseen.offset(cache, i64(REUSE_ENTRY_SIZE)), cache, older)
    unseen.jump(miss.block)

    chosen = miss.phi(PTR, "", (slot, seen.block), (cache, unseen.block))
    room = miss.phi(I64, "", (grown, seen.block), (size, unseen.block))
    allocate = module.declare(f"{ALLOC_AT}0", PTR, (PTR, I64, PTR))
    block = miss.call(allocate, (tape, room, _site(sites)))
    miss.branch(miss.icmp("eq", block, zero(PTR)), failed.block, fresh.block)
    failed.ret(block)
    intrinsics.clear(module, fresh, block, room)
    bound = fresh.add(room, i64(1))  # so that an empty entry fits nothing
    for position, field in enumerate((key, bound, block)):
        fresh.store(field, fresh.offset(chosen, i64(8 * position)))
    fresh.ret(block)
