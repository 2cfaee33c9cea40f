"""The memory of a loop's groups, from tapes of their own. If there is none, they bail."""

from revertase_passes.ir import intrinsics
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.types import I8, I64, PTR, array
from revertase_passes.ir.values import Block, Instruction, Value, i64, zero
from revertase_passes.lowering.tape_sites import make_dispensable
from revertase_passes.vectors.forms import VectorBuilder

_LARGEST = (
    2**25
)  # bytes; past this the scalar loop, which needs less, makes better use of the cache
_LINE_ALIGNED = 256  # the tape starts a block of this size on a cache line


class Arena:
    """`lasting` holds buffers that serve every group. `passing` is rewound after each."""

    def __init__(self, builder: VectorBuilder, bail: Block) -> None:
        self.builder, self.bail = builder, bail
        self._tapes: dict[str, Instruction] = {}

    def tape(self, name: str = "lasting") -> Value:
        if name not in self._tapes:
            self._tapes[name] = self.builder.slot(PTR, name, zero(PTR))
        return self.builder.read(self._tapes[name])

    def call(self, name: str, *operands: Value, builder: Builder | None = None) -> Instruction:
        function = intrinsics.tape_function(self.builder.module, name)
        return (builder or self.builder).call(function, operands)

    def checked(self, block: Value) -> Value:
        self.builder.go_on_if(self.builder.icmp("ne", block, zero(PTR)), self.bail)
        return block

    def limited(self, size: Value, factor: int = 1) -> Value:
        """`size * factor`, in whole cache lines."""
        builder = self.builder
        builder.go_on_if(builder.icmp("ule", size, i64(_LARGEST // factor)), self.bail)
        padded = builder.add(builder.mul(size, i64(factor)), i64(63))
        rounded = builder.binary("and", padded, i64(-64))
        return builder.intrinsic("umax.i64", I64, (rounded, i64(_LINE_ALIGNED)))

    def passing(self, size: Value) -> Value:
        """A block that lasts until the group ends."""
        return self.checked(self.call(intrinsics.TAPE_ALLOC, self.tape("passing"), size))

    def open(self, start: Block, end: Block, payer: Instruction) -> None:
        """Once all is emitted. A group begins in `start` and ends in `end`, and its memory is
        measured against the line of `payer`.
        """
        for name, slot in self._tapes.items():
            self.builder.store(tape := self.checked(self.call(intrinsics.TAPE_OPEN)), slot)
            make_dispensable(self.builder.module, self.builder, tape, payer)
            if name == "passing":
                mark = self.builder.local(array(I8, intrinsics.MARK_SIZE), "mark")
                mark.align = PTR.align
                self.call(intrinsics.TAPE_MARK, tape, mark, builder=Builder(start, 0))
                self.call(intrinsics.TAPE_REWIND, tape, mark, builder=Builder(end, 0))

    def close(self) -> None:
        for slot in self._tapes.values():
            self.call(intrinsics.TAPE_CLOSE, self.builder.read(slot))


class Buffer:
    """A lasting block that grows, and keeps what it held."""

    def __init__(self, arena: Arena, name: str) -> None:
        self._arena, builder = arena, arena.builder
        self.start = builder.slot(PTR, name, zero(PTR))
        self._room = builder.slot(I64, "room", i64(-1))

    def with_room(self, count: Value, size: int) -> Value:
        """Its start, with room for `count` items of `size` bytes."""
        arena, builder = self._arena, self._arena.builder
        room, start = builder.read(self._room), builder.read(self.start)
        with builder.unless(builder.icmp("sle", count, room), "enlarge"):
            more = builder.intrinsic("smax.i64", I64, (count, builder.add(room, room)))
            held = builder.mul(room, i64(size))
            operands = arena.tape(), arena.limited(more, size), start, held
            builder.store(arena.checked(arena.call(intrinsics.TAPE_ENLARGE, *operands)), self.start)
            builder.store(more, self._room)
        return builder.read(self.start)
