"""A kernel's arguments in generated code: their types, and which are wanted or written."""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import combinations
from types import UnionType

from numba import types

from revertase.functional.source import item, parts_of
from revertase.functional.specialisation.behaviour import Key
from revertase.host.aliases import NumbaType
from revertase.host.structure import (
    Part,
    contained_types,
    has_floats,
    is_memory,
    leaves,
    nodes,
    reachable_types,
)
from revertase.target.lifting import is_from_python


@dataclass(frozen=True)
class Value:
    """An expression of the generated source, with its type."""

    expression: str
    type: NumbaType
    path: tuple[int, ...] = ()  # its parameter's position, and the indices into that

    def item(self, index: int) -> "Value":
        return Value(item(self.expression, [index]), self.type[index], (*self.path, index))


@dataclass(frozen=True)
class Operands:
    names: tuple[str, ...]
    given: tuple[Value, ...]
    types: tuple[NumbaType, ...]  # with floats for the integers that are differentiated
    wanted: tuple[int, ...]  # the positions whose derivatives are asked for
    written: frozenset[Key]
    calls_back: bool = False  # so the kernel may refill an argument, which a copy would miss
    keeps_layouts: bool = False  # the copy of a strided array must have its type

    def parts(self, positions: Collection[int] | None = None) -> dict[Key, Part]:
        chosen = range(len(self.types)) if positions is None else positions
        return {(i, p.path): p for i in chosen for p in parts_of(self.types[i], self.names[i])}

    def expression(self, key: Key) -> str:
        return item(self.given[key[0]].expression, key[1])

    def promoted(self) -> dict[Key, Part]:
        """The integers that are taken as floats, as they were given."""
        own = self.parts()
        return {
            (i, part.path): part
            for i in self.wanted
            for part in parts_of(self.given[i].type, self.names[i])
            if isinstance(part.type, types.Integer) and has_floats(own[i, part.path].type)
        }

    def copied(self) -> list[Key]:
        """What is written and can be copied. A random generator, say, is left to advance."""
        return [k for k, part in self.parts().items() if k in self.written and _is_data(part.type)]

    def interpreted_part(self) -> Part | None:
        """A part that compiled code cannot copy, shadow, or search for overlap."""
        copied = self.copied()
        for key, part in self.parts().items():
            if is_container(part.type) and (
                key in copied
                or (key[0] in self.wanted and has_floats(part.type))
                or (copied and holds_memory(part.type))
            ):
                return part
        return None

    def compared(self) -> list[Key]:
        """The leaves that may overlap a copied one. The copies must keep such overlap."""
        copied = set(self.copied())
        memory = [
            key for key, part in self.parts().items() if holds_memory(part.type) or key in copied
        ]
        # A global is a constant, even where it is passed too, unless the function writes globals.
        if copied.isdisjoint(read := self._read_from_python()):
            memory = [key for key in memory if key not in read]
        return memory if copied and len(memory) > 1 else []

    def _read_from_python(self) -> set[Key]:
        return {
            (i, leaf.path)
            for i, numba_type in enumerate(self.types)
            for part in nodes(Part("", numba_type))
            if is_from_python(part.type)
            for leaf in leaves(part)
        }

    def pairs_to_compare(self) -> list[tuple[Key, Key]]:
        copied = set(self.copied())
        return [pair for pair in combinations(self.compared(), 2) if not copied.isdisjoint(pair)]


def is_container(numba_type: NumbaType) -> bool:
    """Whether a leaf holds data, but is neither a number nor an array."""
    if isinstance(numba_type, types.Optional):
        return _is_data(numba_type.type)
    return isinstance(numba_type, types.Record) or contained_types(numba_type) is not None


def holds_integers(numba_type: NumbaType, kinds: UnionType | type = types.Integer) -> bool:
    """Whether a leaf is an integer, or an array or a list of them."""
    is_held = isinstance(numba_type, types.Array | types.List | types.ListType)
    return isinstance(numba_type.dtype if is_held else numba_type, kinds)


def holds_memory(numba_type: NumbaType) -> bool:
    return _is_data(numba_type) and any(is_memory(t) for t in reachable_types(numba_type))


def _is_data(numba_type: NumbaType) -> bool:
    return isinstance(numba_type, types.Array) or is_container(numba_type)
