"""Emit instructions. Only identities of integer arithmetic are folded; LLVM does the rest."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from revertase_passes.ir.types import I1, I8, PTR, VOID, Type, vector
from revertase_passes.ir.values import Block, Function, Instruction, Value, constant, int_of


def _truth(compared: Value) -> Type:
    return vector(I1, compared.type.count) if compared.type.kind == "vector" else I1


class Builder:
    """Inserts into `block`: at `position`, or at the end if that is None.

    Each instruction gets `metadata`, which is how source locations follow a rewrite.
    """

    def __init__(
        self, block: Block, position: int | None = None, metadata: Mapping[str, str] | None = None
    ) -> None:
        self.block = block
        self.position = position
        self.metadata = metadata or {}

    @classmethod
    def before(cls, instruction: Instruction, metadata: Mapping[str, str] | None = None) -> Builder:
        return cls(instruction.block, instruction.block.instructions.index(instruction), metadata)

    @classmethod
    def before_terminator(cls, block: Block) -> Builder:
        return cls(block, len(block.instructions) - 1)

    @classmethod
    def after(cls, instruction: Instruction) -> Builder:
        """If that is a phi, after all the phis of its block."""
        block = instruction.block
        return cls(block, max(block.instructions.index(instruction) + 1, len(block.phis)))

    @classmethod
    def after_phis(cls, block: Block) -> Builder:
        return cls(block, len(block.phis))

    def emit(self, instruction: Instruction) -> Instruction:
        instruction.metadata = {**self.metadata, **instruction.metadata}
        if self.position is None:
            return self.block.append(instruction)
        self.position += 1
        return self.block.insert(self.position - 1, instruction)

    def binary(
        self, opcode: str, left: Value, right: Value, name: str = "", flags: tuple[str, ...] = ()
    ) -> Instruction:
        return self.emit(Instruction(opcode, left.type, (left, right), name, flags=flags))

    def add(self, left: Value, right: Value, name: str = "", flags: tuple[str, ...] = ()) -> Value:
        a, b = int_of(left), int_of(right)
        if a is not None and b is not None:
            return constant(left.type, a + b)
        if a == 0 or b == 0:
            return right if a == 0 else left
        return self.binary("add", left, right, name, flags)

    def sub(self, left: Value, right: Value, name: str = "", flags: tuple[str, ...] = ()) -> Value:
        a, b = int_of(left), int_of(right)
        if a is not None and b is not None:
            return constant(left.type, a - b)
        return left if b == 0 else self.binary("sub", left, right, name, flags)

    def mul(self, left: Value, right: Value, name: str = "", flags: tuple[str, ...] = ()) -> Value:
        a, b = int_of(left), int_of(right)
        if a is not None and b is not None:
            return constant(left.type, a * b)
        if a == 1 or b == 1:
            return right if a == 1 else left
        return self.binary("mul", left, right, name, flags)

    def icmp(self, predicate: str, left: Value, right: Value, name: str = "") -> Instruction:
        return self.emit(
            Instruction("icmp", _truth(left), (left, right), name, predicate=predicate)
        )

    def fcmp(self, predicate: str, left: Value, right: Value, name: str = "") -> Instruction:
        return self.emit(
            Instruction("fcmp", _truth(left), (left, right), name, predicate=predicate)
        )

    def select(self, condition: Value, if_true: Value, if_false: Value, name: str = "") -> Value:
        if if_true is if_false:
            return if_true
        return self.emit(Instruction("select", if_true.type, (condition, if_true, if_false), name))

    def cast(self, opcode: str, value: Value, type: Type, name: str = "") -> Value:
        return value if value.type is type else self.emit(Instruction(opcode, type, (value,), name))

    def repeat(self, instructions: Iterable[Instruction], values: dict[Value, Value]) -> None:
        """Emit a copy of each on `values`, which gains the copies."""
        for each in instructions:
            values[each] = self.emit(each.copy(values))

    def phi(self, type: Type, name: str = "", *entries: tuple[Value, Block]) -> Instruction:
        """First in the block, wherever the builder stands."""
        if self.position is not None:
            self.position += 1
        values, sources = [each[0] for each in entries], [each[1] for each in entries]
        return self.block.insert(0, Instruction("phi", type, values, name, targets=sources))

    def alloca(self, type: Type, name: str = "") -> Instruction:
        return self.emit(Instruction("alloca", PTR, (), name, element=type, align=type.align))

    def load(self, type: Type, address: Value, name: str = "", align: int = 0) -> Instruction:
        return self.emit(Instruction("load", type, (address,), name, align=align or type.align))

    def store(self, value: Value, address: Value, align: int = 0) -> Instruction:
        align = align or value.type.align
        return self.emit(Instruction("store", VOID, (value, address), align=align))

    def element(self, type: Type, base: Value, index: Value, name: str = "") -> Value:
        """The address of `base[index]` in an array of `type`."""
        if int_of(index) == 0:
            return base
        return self.emit(Instruction("getelementptr", base.type, (base, index), name, element=type))

    def offset(self, base: Value, distance: Value, name: str = "") -> Value:
        """The address `distance` bytes past `base`."""
        return self.element(I8, base, distance, name)

    def extract(self, aggregate: Value, index: int, name: str = "") -> Instruction:
        type = aggregate.type.member(index)[0]
        return self.emit(Instruction("extractvalue", type, (aggregate,), name, indices=(index,)))

    def call(self, callee: Function, arguments: Sequence[Value], name: str = "") -> Instruction:
        return self.emit(Instruction("call", callee.result, arguments, name, callee=callee))

    def jump(self, target: Block) -> Instruction:
        return self.emit(Instruction("br", VOID, targets=(target,)))

    def branch(self, condition: Value, if_true: Block, if_false: Block) -> Instruction:
        return self.emit(Instruction("br", VOID, (condition,), targets=(if_true, if_false)))

    def switch(
        self, value: Value, default: Block, cases: Sequence[tuple[int, Block]]
    ) -> Instruction:
        operands = [value, *(constant(value.type, number) for number, _ in cases)]
        targets = [default, *(block for _, block in cases)]
        return self.emit(Instruction("switch", VOID, operands, targets=targets))

    def ret(self, value: Value | None = None) -> Instruction:
        return self.emit(Instruction("ret", VOID, () if value is None else (value,)))

    def unreachable(self) -> Instruction:
        return self.emit(Instruction("unreachable", VOID))
