"""The layouts of containers: the offsets of their floats, arrays and other containers.

A *container* is a reflected list, a typed list or dictionary, a jitclass instance or a structref.
Each is a run of equal items behind a counted handle; an instance has exactly one.
"""

import functools
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

import numpy as np
from numba import types
from numba.core import registry
from numba.core.datamodel import default_manager, models

from revertase.host.abi import LIST_HEADER, STRING_HANDLE, WORD
from revertase.host.aliases import NumbaType
from revertase.host.structure import (
    Part,
    children,
    floats_in,
    is_differentiable,
    is_memory,
    items_correspond,
    leaves,
    numpy_dtype,
    reachable_types,
)

_MAY_BE_INTEGERS = types.Integer | types.Boolean | types.Record
_FLOATS = {"float": types.float32, "double": types.float64}


class Family(Enum):
    INSTANCE = auto()  # the value is a handle and the address of the fields
    STRUCT = auto()  # a handle alone
    REFLECTED = auto()  # a handle, and the Python list if there is one
    LIST = auto()  # a handle, and the C structure that its payload points to
    DICT = auto()  # likewise


@dataclass(frozen=True)
class Slot:
    suffix: str  # how the user reaches it from the item: `.weights`, `[1].bias`
    offset: int
    type: NumbaType = field(hash=False)  # a Numba type is slow to hash
    flags: tuple[int, ...] = ()  # the offsets of the bytes that are zero if it is None

    @functools.cached_property
    def size(self) -> int:
        return _measure(self.type, True)[0]

    @functools.cached_property
    def dtype(self) -> np.dtype[Any]:
        """Of a float, or of an array's elements."""
        return numpy_dtype(getattr(self.type, "dtype", self.type))


@dataclass(frozen=True)
class Layout:
    family: Family
    size: int  # of an item; a dictionary's begins with a hash and a key
    start: int  # the offset of a reflected list's first item
    floats: tuple[Slot, ...]  # real ones, held by value
    integers: tuple[Slot, ...]  # with booleans, and records, which may hold some
    arrays: tuple[Slot, ...]
    containers: tuple[Slot, ...]
    strings: tuple[Slot, ...]
    foreign: tuple[Slot, ...]  # the handles of anything else: a set, a random generator
    key_handles: tuple[Slot, ...]

    @property
    def is_sequence(self) -> bool:
        return self.family not in (Family.INSTANCE, Family.STRUCT)

    @property
    def has_optional_floats(self) -> bool:
        return any(slot.flags for slot in self.floats)


def family_of(numba_type: NumbaType) -> Family | None:
    if isinstance(numba_type, types.ClassInstanceType):
        return Family.INSTANCE
    if isinstance(numba_type, types.StructRef):
        return Family.STRUCT
    if isinstance(numba_type, types.List):
        return Family.REFLECTED
    if isinstance(numba_type, types.ListType):
        return Family.LIST
    return Family.DICT if isinstance(numba_type, types.DictType) else None


@functools.cache
def layout_of(numba_type: NumbaType) -> Layout:
    family = family_of(numba_type)
    assert family is not None
    # A structref holds its fields as values, in which a record is only an address.
    inline = family is not Family.STRUCT
    start, keys = 0, []
    if family in (Family.INSTANCE, Family.STRUCT):
        fields = numba_type.struct if family is Family.INSTANCE else numba_type.field_dict
        roots, size, _ = _place([(f".{name}", held) for name, held in fields.items()], inline)
    elif family is Family.DICT:
        after_key = WORD + _rounded(_measure(numba_type.key_type, inline)[0], WORD)
        keys = _leaves([Slot("", WORD, numba_type.key_type)], inline)
        roots = [Slot("", after_key, numba_type.value_type)]
        size = after_key + _rounded(_measure(numba_type.value_type, inline)[0], WORD)
    else:
        roots, size, alignment = _place([("", numba_type.dtype)], inline)
        start = _rounded(LIST_HEADER, alignment) if family is Family.REFLECTED else 0
    slots = _leaves(roots, inline)
    return Layout(
        family,
        size,
        start,
        floats=tuple(s for s in slots if isinstance(s.type, types.Float)),
        integers=tuple(s for s in slots if isinstance(s.type, _MAY_BE_INTEGERS)),
        arrays=tuple(s for s in slots if _is_array(s.type)),
        containers=tuple(s for s in slots if family_of(s.type)),
        strings=tuple(s for s in slots if isinstance(s.type, types.UnicodeType)),
        foreign=tuple(s for s in slots if isinstance(s.type, types.MemInfoPointer)),
        key_handles=tuple(handle for slot in keys if (handle := handle_in(slot))),
    )


def handle_in(slot: Slot) -> Slot | None:
    """Where the reference is that a slot holds."""
    if isinstance(slot.type, types.UnicodeType):
        return Slot(slot.suffix, slot.offset + STRING_HANDLE, slot.type, slot.flags)
    is_counted = _is_array(slot.type) or isinstance(slot.type, types.MemInfoPointer)
    return slot if is_counted or family_of(slot.type) else None


def layouts_within(numba_type: NumbaType) -> list[Layout]:
    """Those of a container type and of all that it leads to."""
    found = [numba_type]
    for each in found:  # grows meanwhile
        found += {s.type: None for s in layout_of(each).containers if s.type not in found}
    return [layout_of(each) for each in found]


@functools.cache
def holds_floats(numba_type: NumbaType) -> bool:
    """Whether this is a container that leads to floats, and so can have a shadow."""
    return family_of(numba_type) is not None and any(
        layout.floats or any(floats_in(slot.type.dtype) for slot in layout.arrays)
        for layout in layouts_within(numba_type)
    )


def has_shadow(numba_type: NumbaType) -> bool:
    """Whether a leaf of a tuple has a derivative."""
    return is_differentiable(numba_type) or holds_floats(numba_type)


def hides_floats_within(numba_type: NumbaType) -> bool:
    """Whether a container leads to floats that no layout lists: in a set, or behind an address."""
    for each in reachable_types(numba_type):
        if isinstance(each, types.Set | types.SetType | types.CPointer):
            held = reachable_types(each.key_type if isinstance(each, types.SetType) else each.dtype)
            if any(map(is_differentiable, held)):
                return True
        elif isinstance(each, types.StructRef):
            parts = (part for held in each.field_dict.values() for part in leaves(Part("", held)))
            if any(isinstance(p.type, types.Record) and floats_in(p.type) for p in parts):
                return True
    return False


def is_laid_out_alike(primal: NumbaType, shadow: NumbaType) -> bool:
    """Whether two container types differ at most in their arrays' strides."""
    pending = [(primal, shadow)]
    for ours, theirs in pending:  # grows meanwhile
        if ours == theirs:
            continue
        family = family_of(ours)
        if family in (Family.REFLECTED, Family.LIST, Family.DICT) and family is family_of(theirs):
            if family is Family.DICT and ours.key_type != theirs.key_type:
                return False
            item = "value_type" if family is Family.DICT else "dtype"
            pending.append((getattr(ours, item), getattr(theirs, item)))
        elif isinstance(ours, types.BaseTuple) and isinstance(theirs, types.BaseTuple):
            if not items_correspond(theirs, ours):
                return False
            pending += zip(ours.types, theirs.types, strict=True)
        elif not (
            isinstance(ours, types.Array)
            and isinstance(theirs, types.Array)
            and (ours.dtype, ours.ndim) == (theirs.dtype, theirs.ndim)
            and (theirs.mutable or not ours.mutable)
        ):
            return False
    return True


def _is_array(numba_type: NumbaType) -> bool:
    return is_memory(numba_type) and not isinstance(numba_type, types.Record)


def _leaves(roots: list[Slot], inline: bool) -> list[Slot]:
    found = []
    pending = roots[::-1]
    while pending:
        slot = pending.pop()
        numba_type = slot.type
        if isinstance(numba_type, types.Record):
            found += [
                Slot(f"{slot.suffix}[byte {at}]", slot.offset + at, _FLOATS[name], slot.flags)
                for at, name in (floats_in(numba_type) if inline else ())
            ]
            found += [slot] * inline
            continue
        is_whole = (
            _is_array(numba_type)
            or family_of(numba_type)
            or isinstance(numba_type, types.UnicodeType)
        )
        members = None if is_whole else _members(numba_type)
        if members is None:
            found.append(slot)
            continue
        placed = _place(members, inline)[0]
        flags = slot.flags
        if isinstance(numba_type, types.Optional):
            flags += (slot.offset + placed.pop().offset,)
        pending += [
            Slot(slot.suffix + each.suffix, slot.offset + each.offset, each.type, flags)
            for each in reversed(placed)
        ]
    return found


def _members(numba_type: NumbaType) -> list[tuple[str, NumbaType]] | None:
    """None for a type that LLVM does not hold as a structure."""
    if isinstance(numba_type, types.DeferredType):
        return [("", numba_type.get())]
    if parts := children(Part("", numba_type)):
        return [(part.name, part.type) for part in parts]
    model = default_manager.lookup(numba_type)
    if isinstance(model, models.StructModel):
        return [
            (f".{name}", held) for name, held in zip(model._fields, model._members, strict=True)
        ]
    return None


def _place(members: list[tuple[str, NumbaType]], inline: bool) -> tuple[list[Slot], int, int]:
    """The members of a C structure, its size and its alignment."""
    slots, end, strictest = [], 0, 1
    for suffix, numba_type in members:
        size, alignment = _measure(numba_type, inline)
        slots.append(Slot(suffix, _rounded(end, alignment), numba_type))
        end, strictest = slots[-1].offset + size, max(strictest, alignment)
    return slots, _rounded(end, strictest), strictest


@functools.cache
def _measure(numba_type: NumbaType, inline: bool) -> tuple[int, int]:
    """Size and alignment. LLVM cannot be asked about a deferred type that it has not met yet."""
    if (members := _members(numba_type)) is not None:
        return _place(members, inline)[1:]
    context = registry.cpu_target.target_context
    stored = context.get_data_type(numba_type) if inline else context.get_value_type(numba_type)
    if stored.is_pointer:
        return WORD, WORD
    return context.get_abi_sizeof(stored), context.get_abi_alignment(stored)


def _rounded(size: int, alignment: int) -> int:
    return size + -size % alignment
