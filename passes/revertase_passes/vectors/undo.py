"""The undo log: what shared memory held before the writes that a bail must take back."""

from collections.abc import Sequence

from revertase_passes.ir import intrinsics
from revertase_passes.ir.types import I64, Type, array
from revertase_passes.ir.values import Value, i64
from revertase_passes.vectors.arena import Arena, Buffer

_ENTRY = array(I64, 3)  # an address, a size, and the bytes; the runtime reads these


class UndoLog:
    def __init__(self, arena: Arena) -> None:
        self._arena, self._entries = arena, Buffer(arena, "log")
        self._count = arena.builder.slot(I64, "logged", i64(0))

    def note(self, addresses: Sequence[Value], type: Type) -> None:
        builder = self._arena.builder
        before = builder.read(self._count)
        after = builder.add(before, i64(len(addresses)))
        first = builder.element(_ENTRY, self._entries.with_room(after, _ENTRY.size), before)
        for index, address in enumerate(addresses):
            old = builder.load(type, address, align=1)
            fields = builder.cast("ptrtoint", address, I64), i64(type.size), old
            for at, field in enumerate(fields, _ENTRY.count * index):
                builder.store(field, builder.element(I64, first, i64(at)))
        builder.store(after, self._count)

    def forget(self) -> None:
        self._arena.builder.store(i64(0), self._count)

    def undo(self) -> None:
        operands = map(self._arena.builder.read, (self._entries.start, self._count))
        self._arena.call(intrinsics.TAPE_UNDO, *operands)
