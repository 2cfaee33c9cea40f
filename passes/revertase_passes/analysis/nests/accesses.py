"""Accesses: the memory that one instruction reads, writes or accumulates into."""

from dataclasses import dataclass
from enum import Enum

from revertase_passes.analysis.calls import Call, Calls
from revertase_passes.ir.values import Instruction, Value, i64, int_of, zero
from revertase_passes.marks.hashes import HASH

_BOOKKEEPING = frozenset(
    {Call.PURE, Call.ALLOCATE, Call.PAYLOAD, Call.RETAIN, Call.RELEASE, Call.TAPE_TABLE}
)


class Effect(Enum):
    READ = "read"
    WRITE = "write"
    ACCUMULATE = "accumulate"


@dataclass(frozen=True, eq=False)
class Access:
    """`size` is in bytes. With none, a call may touch any part of the object, or no part."""

    instruction: Instruction
    effect: Effect
    pointer: Value
    size: Value | None

    def commutes_with(self, other: "Access") -> bool:
        return self.effect is other.effect is not Effect.WRITE

    @property
    def is_accumulation(self) -> bool:
        return self.effect is Effect.ACCUMULATE

    @property
    def width(self) -> int:
        """`size` if that is a constant, as for a load, a store or an accumulation; else 0."""
        return (int_of(self.size) if self.size else None) or 0

    @property
    def is_clear(self) -> bool:
        """Whether it writes zeros."""
        if self.effect is not Effect.WRITE or self.size is None:
            return False
        data = self.instruction.operands[self.instruction.opcode == "call"]
        return data is zero(data.type)


def has_sole_access(each: Instruction, calls: Calls) -> bool:
    return each.opcode in ("load", "store") or calls.kind(each) in (Call.ACCUMULATE, Call.FILL)


def sole_access(each: Instruction) -> Access:
    """That of a load, a store, a fill or an accumulation."""
    if each.opcode == "load":
        return Access(each, Effect.READ, each.operands[0], i64(each.type.size))
    if each.calls("llvm.memset."):
        return Access(each, Effect.WRITE, each.operands[0], each.operands[2])
    is_store = each.opcode == "store"
    pointer, value = each.operands[is_store], each.operands[not is_store]
    effect = Effect.WRITE if is_store else Effect.ACCUMULATE
    return Access(each, effect, pointer, i64(value.type.size))


def accesses_of(each: Instruction, calls: Calls) -> list[Access]:
    """Reads first. Of a call that is not plain, only what it may do through its own operands."""
    kind, operands = calls.kind(each), each.operands
    if has_sole_access(each, calls):
        return [sole_access(each)]
    if kind is Call.COPY:
        to, source, size = operands[:3]
        return [Access(each, Effect.READ, source, size), Access(each, Effect.WRITE, to, size)]
    if kind is not Call.MATH and is_plain(each, calls):
        return []
    written = operands if kind is Call.DEFINED else calls.written_operands(each)
    pointers = [(Effect.READ, p) for p in operands[kind is Call.CUSTOM :]]
    pointers += [(Effect.WRITE, p) for p in written]
    return [Access(each, effect, p, None) for effect, p in pointers if p.type.is_pointer]


def is_plain(each: Instruction, calls: Calls) -> bool:
    """Whether its accesses are all that ties it to its place among other iterations."""
    kind = calls.kind(each)
    if kind is None:
        is_ordered = each.opcode in ("load", "store") and bool(each.flags)
        return not is_ordered and each.opcode not in ("atomicrmw", "cmpxchg", "fence")
    if kind is Call.INERT:
        return each.calls("llvm.lifetime.", "llvm.assume", "llvm.experimental.noalias.", HASH)
    return kind in _BOOKKEEPING or kind in (Call.MATH, Call.COPY, Call.FILL, Call.ACCUMULATE)
