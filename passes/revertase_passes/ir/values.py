"""Values, instructions, blocks, functions and modules.

The model keeps no use lists: a pass collects its replacements and applies them in one sweep with
`Function.replace_uses`. What no pass looks into (attributes, initialisers, metadata) stays text.
Local names are hints; the printer quotes them and makes them unique.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from functools import cache
from itertools import repeat
from typing import NamedTuple

from revertase_passes.ir.types import FLOAT, I1, I64, PTR, VOID, Type

TERMINATORS = frozenset({"br", "switch", "ret", "unreachable"})
CASTS = frozenset(
    {"trunc", "zext", "sext", "fptrunc", "fpext", "fptosi", "fptoui", "sitofp", "uitofp"}
    | {"ptrtoint", "ptrtoaddr", "inttoptr", "bitcast", "addrspacecast"}
)
INTEGER_ARITHMETIC = frozenset(
    {"add", "sub", "mul", "sdiv", "udiv", "srem", "urem", "and", "or", "xor", "shl", "lshr", "ashr"}
)
FLOAT_ARITHMETIC = frozenset({"fadd", "fsub", "fmul", "fdiv", "frem", "fneg"})
INTEGER_PREDICATES = frozenset({"eq", "ne", "ugt", "uge", "ult", "ule", "sgt", "sge", "slt", "sle"})
FLOAT_PREDICATES = frozenset(
    {"false", "oeq", "ogt", "oge", "olt", "ole", "one", "ord"}
    | {"true", "ueq", "ugt", "uge", "ult", "ule", "une", "uno"}
)


class Value:
    __slots__ = ("name", "type")

    def __init__(self, type: Type, name: str = "") -> None:
        self.type = type
        self.name = name

    def __repr__(self) -> str:
        return f"%{self.name}"


class Constant(Value):
    """A literal, aggregate or constant expression, kept as LLVM spells it.

    `number` is the value of an integer (signed; 0 or 1 for `i1`) or float literal, and `symbols`
    are the globals that the text names. Literals are interned: make them with `constant`.
    """

    __slots__ = ("number", "symbols", "text")

    def __init__(
        self,
        type: Type,
        text: str,
        number: int | float | None = None,
        symbols: tuple[Global, ...] = (),
    ) -> None:
        super().__init__(type)
        self.text = text
        self.number = number
        self.symbols = symbols

    def __repr__(self) -> str:
        return self.text


@cache
def literal(type: Type, text: str, number: int | float | None = None, /) -> Constant:
    """The interned constant spelled `text`, which names no global."""
    return Constant(type, text, number)


def constant(type: Type, number: int | float) -> Constant:
    """The integer or float `number`, wrapped or rounded to fit `type` or its elements."""
    if type.kind == "vector":
        return literal(type, f"splat ({type.scalar} {constant(type.scalar, number).text})", None)
    if type is I1:
        return literal(type, "true" if int(number) & 1 else "false", int(number) & 1)
    if type.is_int:
        half = 1 << (type.bits - 1)
        wrapped = (int(number) + half) % (2 * half) - half
        return literal(type, str(wrapped), wrapped)
    rounded = struct.unpack("f", struct.pack("f", number))[0] if type is FLOAT else float(number)
    return _float_with_bits(type, struct.pack(">d", rounded))


@cache
def _float_with_bits(type: Type, bits: bytes) -> Constant:
    return Constant(type, "0x" + bits.hex().upper(), struct.unpack(">d", bits)[0])


def i64(number: int) -> Constant:
    return constant(I64, number)


def zero(type: Type) -> Constant:
    if type.is_int or type.is_float:
        return constant(type, 0)
    return literal(type, "null" if type.is_pointer else "zeroinitializer", None)


def undef(type: Type) -> Constant:
    return literal(type, "undef", None)


def number_of(value: Value) -> int | float | None:
    """The number that `value` is, if it is a literal one."""
    return value.number if isinstance(value, Constant) else None


def int_of(value: Value) -> int | None:
    number = number_of(value)
    return number if isinstance(number, int) else None


class Argument(Value):
    __slots__ = ("attributes",)

    def __init__(self, type: Type, name: str = "", attributes: str = "") -> None:
        super().__init__(type, name)
        self.attributes = attributes


class Instruction(Value):
    """One instruction. Operands are in LLVM's order, except that a call lists its callee apart.

    | opcode         | operands            | other fields                                     |
    | -------------- | ------------------- | ------------------------------------------------ |
    | br             | none, or condition  | `targets`: one, or (if true, if false)           |
    | switch         | value, case values  | `targets`: default, then one per case            |
    | phi            | incoming values     | `targets`: the block that each comes from        |
    | icmp, fcmp     | left, right         | `predicate`                                      |
    | alloca         | none, or count      | `element`: the allocated type; `align`           |
    | load           | address             | `align`                                          |
    | store          | value, address      | `align`                                          |
    | getelementptr  | base, indices       | `element`: the source element type               |
    | extractvalue   | aggregate           | `indices`                                        |
    | insertvalue    | aggregate, value    | `indices`                                        |
    | call           | arguments           | `callee`; `call`, if it has attributes or a tail |

    `flags` are the words after the opcode (`nsw`, `inbounds`, `fast`, `volatile`, `atomic`).
    `suffix` is trailing text that no pass reads, such as an atomic ordering. `metadata` maps a
    kind (`dbg`) to its node (`!12`). A phi has one entry per edge, as in LLVM.
    """

    __slots__ = (
        "align",
        "block",
        "call",
        "callee",
        "element",
        "flags",
        "indices",
        "metadata",
        "opcode",
        "operands",
        "predicate",
        "suffix",
        "targets",
    )
    block: Block

    def __init__(
        self,
        opcode: str,
        type: Type,
        operands: Sequence[Value] = (),
        name: str = "",
        *,
        flags: tuple[str, ...] = (),
        targets: Sequence[Block] = (),
        predicate: str = "",
        element: Type = VOID,
        indices: tuple[int, ...] = (),
        align: int = 0,
        callee: Value | None = None,
        call: CallDetails | None = None,
        suffix: str = "",
        metadata: Mapping[str, str] | None = None,
    ) -> None:
        self.type = type
        self.name = name
        self.opcode = opcode
        self.operands = list(operands)
        self.flags = flags
        self.targets = list(targets)
        self.predicate = predicate
        self.element = element
        self.indices = indices
        self.align = align
        self.callee = callee
        self.call = call
        self.suffix = suffix
        self.metadata = dict(metadata) if metadata else {}

    def copy(self, values: Mapping[Value, Value] | None = None) -> Instruction:
        """The same instruction, in no block yet, with `values` in place of its inputs."""
        return Instruction(
            self.opcode,
            self.type,
            [values.get(each, each) for each in self.operands] if values else self.operands,
            self.name,
            flags=self.flags,
            targets=self.targets,
            predicate=self.predicate,
            element=self.element,
            indices=self.indices,
            align=self.align,
            callee=values.get(self.callee, self.callee) if values and self.callee else self.callee,
            call=self.call,
            suffix=self.suffix,
            metadata=self.metadata,
        )

    @property
    def inputs(self) -> list[Value]:
        """Every value that this uses: its operands and, for a call, its callee."""
        return self.operands if self.callee is None else [*self.operands, self.callee]

    @property
    def callee_name(self) -> str | None:
        """The name of the function that a direct call calls."""
        return self.callee.name if isinstance(self.callee, Function) else None

    def calls(self, *prefixes: str) -> bool:
        """Whether it calls a function whose name starts in one of these ways."""
        return isinstance(self.callee, Function) and self.callee.name.startswith(prefixes)

    def map_inputs(self, change: Callable[[Value, Block], Value]) -> None:
        """Replace each input, given where it is used: for a phi, in the block it comes from."""
        places = self.targets if self.opcode == "phi" else repeat(self.block)
        self.operands = list(map(change, self.operands, places))
        self.callee = self.callee and change(self.callee, self.block)

    def incoming(self, block: Block) -> Value:
        """The value that a phi takes when entered from `block`."""
        return self.operands[self.targets.index(block)]

    def add_incoming(self, value: Value, block: Block) -> None:
        self.operands.append(value)
        self.targets.append(block)

    def __repr__(self) -> str:
        return f"<{self.opcode} %{self.name}>"


class CallDetails(NamedTuple):
    """The text around a call that only LLVM reads.

    The calling convention of a direct call is not here: it is always the callee's own.
    """

    tail: str = ""
    result_attributes: str = ""
    argument_attributes: tuple[str, ...] = ()
    attributes: str = ""
    signature: Type | None = None  # spelled out only for a variadic callee


class Block:
    __slots__ = ("instructions", "name")

    def __init__(self, name: str = "") -> None:
        self.name = name
        self.instructions: list[Instruction] = []

    @property
    def terminator(self) -> Instruction:
        return self.instructions[-1]

    @property
    def successors(self) -> list[Block]:
        """One entry per edge, so a block that a switch names twice is listed twice."""
        return self.instructions[-1].targets

    @property
    def phis(self) -> list[Instruction]:
        found = []
        for instruction in self.instructions:
            if instruction.opcode != "phi":
                break
            found.append(instruction)
        return found

    def append(self, instruction: Instruction) -> Instruction:
        instruction.block = self
        self.instructions.append(instruction)
        return instruction

    def insert(self, position: int, instruction: Instruction) -> Instruction:
        instruction.block = self
        self.instructions.insert(position, instruction)
        return instruction

    def remove(self, doomed: Container[Value]) -> None:
        self.instructions = [each for each in self.instructions if each not in doomed]

    def __repr__(self) -> str:
        return f"<block {self.name}>"


class Global(Value):
    """A symbol. Constants spell its name, so it is never renamed."""

    __slots__ = ("linkage",)

    def __init__(self, name: str, linkage: str) -> None:
        super().__init__(PTR, name)
        self.linkage = linkage  # "" is LLVM's default, external

    def __repr__(self) -> str:
        return f"@{self.name}"


def globals_in(value: Value) -> tuple[Global, ...]:
    """The globals that an operand or an initialiser is, or names."""
    if isinstance(value, Constant):
        return value.symbols
    return (value,) if isinstance(value, Global) else ()


class Variable(Global):
    """`@name = linkage qualifiers (constant|global) content [initialiser] suffix`."""

    __slots__ = ("content", "initialiser", "is_constant", "qualifiers", "suffix")

    def __init__(
        self,
        name: str,
        content: Type,
        initialiser: Value | None = None,
        *,
        is_constant: bool = False,
        linkage: str = "internal",
        qualifiers: str = "",
        suffix: str = "",
    ) -> None:
        super().__init__(name, linkage)
        self.content = content
        self.initialiser = initialiser
        self.is_constant = is_constant
        self.qualifiers = qualifiers
        self.suffix = suffix  # such as ", align 8"


class Function(Global):
    """A definition or, with no blocks, a declaration.

    `define linkage qualifiers convention result_attributes result @name(arguments) attributes`;
    `attributes` is all the text after the parenthesis but metadata, with `#0` groups written out.
    """

    __slots__ = (
        "arguments",
        "attributes",
        "blocks",
        "convention",
        "metadata",
        "qualifiers",
        "result",
        "result_attributes",
        "variadic",
    )

    def __init__(
        self,
        name: str,
        result: Type,
        arguments: Sequence[Argument],
        *,
        linkage: str = "",
        qualifiers: str = "",
        convention: str = "",
        result_attributes: str = "",
        attributes: str = "",
        variadic: bool = False,
    ) -> None:
        super().__init__(name, linkage)
        self.result = result
        self.arguments = list(arguments)
        self.qualifiers = qualifiers
        self.convention = convention
        self.result_attributes = result_attributes
        self.attributes = attributes
        self.variadic = variadic
        self.metadata: dict[str, str] = {}
        self.blocks: list[Block] = []

    @property
    def is_declaration(self) -> bool:
        return not self.blocks

    @property
    def entry(self) -> Block:
        return self.blocks[0]

    def add_block(self, name: str = "") -> Block:
        self.blocks.append(Block(name))
        return self.blocks[-1]

    def instructions(self) -> Iterator[Instruction]:
        for block in self.blocks:
            yield from block.instructions

    def remove(self, doomed: Container[Value]) -> None:
        for block in self.blocks:
            block.remove(doomed)

    def replace(self, replacements: Mapping[Value, Value]) -> None:
        """Remove each instruction that is a key, and use its replacement."""
        if replacements:
            self.remove(replacements)
            self.replace_uses(replacements)

    def clear_attributes(self) -> None:
        self.attributes = self.result_attributes = ""
        for argument in self.arguments:
            argument.attributes = ""

    def replace_uses(self, replacements: Mapping[Value, Value]) -> None:
        """Use each replacement in place of its key. Chains are followed to their end."""
        if not replacements:
            return
        final = dict(replacements)

        def resolve(value: Value) -> Value:
            chain = []
            while value in final:
                chain.append(value)
                value = final[value]
            for link in chain:
                final[link] = value
            return value

        for instruction in self.instructions():
            instruction.operands = [resolve(v) if v in final else v for v in instruction.operands]
            if instruction.callee is not None and instruction.callee in final:
                instruction.callee = resolve(instruction.callee)


class Module:
    """`header` holds the lines that no pass reads: source name, target, types and comdats."""

    __slots__ = ("functions", "header", "metadata", "variables")

    def __init__(self) -> None:
        self.header: list[str] = []
        self.variables: dict[str, Variable] = {}
        self.functions: dict[str, Function] = {}
        self.metadata: dict[str, str] = {}  # "!12" or "!llvm.ident" to the text after " = "

    def definitions(self) -> list[Function]:
        return [function for function in self.functions.values() if function.blocks]

    def instructions(self) -> Iterator[Instruction]:
        return (each for function in self.definitions() for each in function.instructions())

    def add(self, function: Function) -> Function:
        self.functions[function.name] = function
        return function

    def declare(
        self, name: str, result: Type, parameters: Sequence[Type], attributes: str = ""
    ) -> Function:
        """The function called `name`, declared now if the module has none."""
        if name not in self.functions:
            arguments = [Argument(parameter) for parameter in parameters]
            self.add(Function(name, result, arguments, attributes=attributes))
        return self.functions[name]

    def define(
        self, stem: str, result: Type, arguments: Sequence[Argument] = (), attributes: str = ""
    ) -> Function:
        """A new internal function, with a name of its own and no blocks yet."""
        function = Function(self.unused_name(stem), result, arguments, attributes=attributes)
        function.linkage = "internal"
        return self.add(function)

    def unused_name(self, stem: str) -> str:
        name, count = stem, 0
        while name in self.functions or name in self.variables:
            count += 1
            name = f"{stem}.{count}"
        return name

    def add_metadata(self, text: str) -> str:
        """Add a node, and return the `!N` that refers to it."""
        number = len(self.metadata)
        while f"!{number}" in self.metadata:
            number += 1
        self.metadata[f"!{number}"] = text
        return f"!{number}"
