"""The forms that a draft's value takes in a group: one scalar, a vector, or a scalar per element.

An index or an address may have both of the last two. Memory is gathered one element at a time,
which is as quick as a gather instruction or quicker, and needs no support from the processor.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from revertase_passes.ir.builder import Builder
from revertase_passes.ir.intrinsics import PURE, mangle
from revertase_passes.ir.patterns import is_undefined
from revertase_passes.ir.types import I32, Type, integer, vector
from revertase_passes.ir.values import (
    Block,
    Constant,
    Function,
    Instruction,
    Module,
    Value,
    constant,
    i64,
    literal,
    undef,
    zero,
)
from revertase_passes.utils.cfg_edits import add_loop_property, counted_loop

_NOT_UNROLLED = '!{!"llvm.loop.unroll.disable"}'


def has_vectors(type: Type) -> bool:
    return type.kind in ("int", "float", "ptr")


class VectorBuilder(Builder):
    """Emits at the end of `block`, for the elements in `mask`, or for all if that is None."""

    def __init__(self, module: Module, function: Function, block: Block, width: int) -> None:
        super().__init__(block)
        self.module, self.function, self.width = module, function, width
        self.mask: Value | None = None
        self.slots: list[Instruction] = []
        self._likely = module.add_metadata('!{!"branch_weights", i32 2000, i32 1}')

    def wide(self, type: Type) -> Type:
        return vector(type, self.width)

    def local(self, type: Type, name: str = "") -> Instruction:
        return Builder(self.function.entry, 0).alloca(type, name)

    def slot(self, type: Type, name: str = "", first: Value | None = None) -> Instruction:
        """A variable, which is only loaded and stored whole, and will be promoted."""
        self.slots.append(self.local(type, name))
        if first:
            Builder(self.function.entry, 1).store(first, self.slots[-1])
        return self.slots[-1]

    def read(self, slot: Instruction) -> Value:
        return self.load(slot.element, slot, slot.name)

    def intrinsic(self, name: str, result: Type, operands: Sequence[Value]) -> Instruction:
        types = [each.type for each in operands]
        return self.call(self.module.declare(f"llvm.{name}", result, types, PURE), operands)

    def reduced(self, operation: str, *operands: Value) -> Instruction:
        type = operands[-1].type
        return self.intrinsic(f"vector.reduce.{operation}.{mangle(type)}", type.scalar, operands)

    def at(self, whole: Value, index: int) -> Value:
        operands = (whole, constant(I32, index))
        return self.emit(Instruction("extractelement", whole.type.scalar, operands))

    def packed(self, elements: Sequence[Value]) -> Value:
        whole: Value = literal(self.wide(elements[0].type), "poison")
        for index, each in enumerate(elements):
            operands = (whole, each, constant(I32, index))
            whole = self.emit(Instruction("insertelement", whole.type, operands))
        return whole

    def shuffled(self, first: Value, second: Value, indices: Sequence[int]) -> Value:
        text = f"<{', '.join(f'i32 {each}' for each in indices)}>"
        operands = (first, second, literal(vector(I32, len(indices)), text))
        return self.emit(
            Instruction("shufflevector", vector(first.type.scalar, len(indices)), operands)
        )

    def spread(self, value: Value) -> Value:
        if isinstance(value, Constant) and (value.number is not None or is_undefined(value)):
            type = self.wide(value.type)
            return (
                undef(type)
                if value.number is None
                else literal(type, f"splat ({value.type} {value})")
            )
        first = self.packed([value])
        return self.shuffled(first, first, [0] * self.width)

    def within_mask(self, condition: Value) -> Value:
        """A select, since an element that is switched off may be poison."""
        return self.select(self.mask, condition, zero(condition.type)) if self.mask else condition

    def if_running(self, value: Value, otherwise: Value) -> Value:
        return self.select(self.mask, value, otherwise) if self.mask else value

    def any(self, mask: Value) -> Value:
        bits = integer(mask.type.count)
        return self.icmp("ne", self.cast("bitcast", mask, bits), zero(bits))

    def go_on_if(self, condition: Value, otherwise: Block) -> None:
        """It is expected to hold."""
        onward = self.function.add_block(self.block.name)
        self.branch(condition, onward, otherwise).metadata["prof"] = self._likely
        self.block = onward

    @contextmanager
    def unless(self, condition: Value, name: str) -> Iterator[None]:
        """What is emitted meanwhile runs only if `condition` fails, as it seldom does."""
        rare = self.function.add_block(name)
        self.go_on_if(condition, rare)
        onward, self.block = self.block, rare
        yield
        self.jump(onward)
        self.block = onward

    @contextmanager
    def each_element(self) -> Iterator[Value]:
        """Gives the index, in a loop. Unrolled, it could be most of what LLVM has to compile."""
        with counted_loop(self.function, self, i64(self.width)) as index:
            yield index
            latch = self.block
        add_loop_property(self.module, [latch.terminator], _NOT_UNROLLED)

    def negated(self, condition: Value) -> Value:
        return self.binary("xor", condition, constant(condition.type, 1))

    def parts(self, whole: Value, count: int) -> list[Value]:
        """Vectors of `count` elements each."""
        starts = range(0, self.width, count)
        return [self.shuffled(whole, whole, range(at, at + count)) for at in starts]


class Forms:
    """A value that is made before the loop is its own scalar."""

    def __init__(self, builder: VectorBuilder, varying: set[Value]) -> None:
        self._builder, self._varying = builder, varying
        self.scalars: dict[Value, Value] = {}
        self.vectors: dict[Value, Value] = {}
        self.lists: dict[Value, Sequence[Value]] = {}

    def new(self, whole: Value) -> Value:
        """A value that the draft does not have, whose vector this is."""
        self._varying.add(value := Value(whole.type.scalar))
        self.vectors[value] = whole
        return value

    def scalar(self, value: Value) -> Value:
        return self.scalars.get(value, value)

    def vector(self, value: Value) -> Value:
        if value not in self._varying:
            return self._builder.spread(self.scalar(value))
        return self.vectors.get(value) or self._builder.packed(self.lists[value])

    def elements(self, value: Value) -> Sequence[Value]:
        builder = self._builder
        if value not in self._varying:
            return [self.scalar(value)] * builder.width
        if value in self.lists:
            return self.lists[value]
        return [builder.at(self.vectors[value], index) for index in range(builder.width)]

    def is_scalar(self, value: Value) -> bool:
        """Whether its elements can be had without taking a vector apart."""
        return value not in self._varying or value in self.lists
