"""LLVM types. They are interned, so `is` compares them. Sizes are those of a 64-bit target."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Literal

Kind = Literal["void", "int", "float", "ptr", "struct", "array", "vector", "function", "other"]


class Type:
    """One LLVM type. Build it with the functions below, never directly.

    `elements` holds a struct's fields, the one element type of an array or vector, or a
    function's result followed by its parameters.
    """

    __slots__ = ("align", "bits", "count", "elements", "kind", "offsets", "size", "text")

    def __init__(
        self,
        kind: Kind,
        text: str,
        *,
        size: int = 0,
        align: int = 1,
        bits: int = 0,
        count: int = 0,
        elements: tuple[Type, ...] = (),
        offsets: tuple[int, ...] = (),
    ) -> None:
        self.kind = kind
        self.text = text
        self.size = size
        self.align = align
        self.bits = bits
        self.count = count
        self.elements = elements
        self.offsets = offsets

    def __repr__(self) -> str:
        return self.text

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def is_int(self) -> bool:
        return self.kind == "int"

    @property
    def is_pointer(self) -> bool:
        return self.kind == "ptr"

    @property
    def is_aggregate(self) -> bool:
        return self.kind in ("struct", "array")

    @property
    def scalar(self) -> Type:
        """The element type of a vector, or else this type."""
        return self.elements[0] if self.kind == "vector" else self

    def member(self, index: int) -> tuple[Type, int]:
        """The type and byte offset of one member of a struct, array or vector."""
        if self.kind == "struct":
            return self.elements[index], self.offsets[index]
        return self.elements[0], index * self.elements[0].size


def _power_of_two_at_least(size: int) -> int:
    return 1 << max(size - 1, 0).bit_length()


def round_up(size: int, align: int) -> int:
    return -(-size // align) * align


@cache
def integer(bits: int) -> Type:
    size = _power_of_two_at_least(-(-bits // 8))
    return Type("int", f"i{bits}", size=size, align=min(size, 16), bits=bits)


@cache
def pointer(address_space: int, /) -> Type:
    text = f"ptr addrspace({address_space})" if address_space else "ptr"
    return Type("ptr", text, size=8, align=8, bits=64)


@cache
def array(element: Type, count: int, /) -> Type:
    text, size = f"[{count} x {element}]", count * element.size
    return Type("array", text, size=size, align=element.align, count=count, elements=(element,))


@cache
def vector(element: Type, count: int, /) -> Type:
    size = _power_of_two_at_least(-(-count * element.bits // 8))
    text, bits = f"<{count} x {element}>", count * element.bits
    return Type("vector", text, size=size, align=size, bits=bits, count=count, elements=(element,))


def struct(fields: Sequence[Type], *, packed: bool = False, name: str | None = None) -> Type:
    """A literal struct, or with `name` (spelled with its `%`) an identified one."""
    return _struct(tuple(fields), packed, name)


@cache
def _struct(fields: tuple[Type, ...], packed: bool, name: str | None) -> Type:
    offsets, end = [], 0
    for field in fields:
        offsets.append(end if packed else round_up(end, field.align))
        end = offsets[-1] + field.size
    align = 1 if packed else max((field.align for field in fields), default=1)
    body = "{ " + ", ".join(field.text for field in fields) + " }" if fields else "{}"
    return Type(
        "struct",
        name or (f"<{body}>" if packed else body),
        size=round_up(end, align),
        align=align,
        count=len(fields),
        elements=fields,
        offsets=tuple(offsets),
    )


def function(result: Type, parameters: Sequence[Type], *, variadic: bool = False) -> Type:
    return _function(result, tuple(parameters), variadic)


@cache
def _function(result: Type, parameters: tuple[Type, ...], variadic: bool) -> Type:
    listed = [parameter.text for parameter in parameters] + ["..."] * variadic
    return Type("function", f"{result} ({', '.join(listed)})", elements=(result, *parameters))


def _float(text: str, bits: int) -> Type:
    size = _power_of_two_at_least(bits // 8)
    return Type("float", text, size=size, align=size, bits=bits)


VOID = Type("void", "void")
LABEL = Type("other", "label")
METADATA = Type("other", "metadata")
PTR = pointer(0)
I1, I8, I16, I32, I64 = (integer(bits) for bits in (1, 8, 16, 32, 64))
HALF, FLOAT, DOUBLE = _float("half", 16), _float("float", 32), _float("double", 64)
FLOATS = {
    each.text: each
    for each in (
        HALF,
        FLOAT,
        DOUBLE,
        _float("bfloat", 16),
        _float("x86_fp80", 80),
        _float("fp128", 128),
    )
}
