"""Numba's containers in memory, which Python reads, copies and edits without compiling."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Sequence
from ctypes import c_int, c_size_t, c_ssize_t, c_void_p
from typing import Any

import numpy as np
from numba import _helperlib
from numba.core.runtime import _nrt_python, nrt
from numba.experimental.jitclass import _box
from numba.experimental.structref import StructRefProxy
from numba.typed import Dict, List

from revertase.host.abi import (
    ARRAY_DATA,
    ARRAY_PARENT,
    ARRAY_SHAPE,
    DICT_ENTRIES,
    DICT_ENTRY_OFFSET,
    DICT_INDEX,
    DICT_KEY_SIZE,
    DICT_LEFT,
    DICT_SLOTS,
    DICT_VALUE_SIZE,
    HANDLE_DATA,
    HANDLE_DESTRUCTOR,
    LIST_HEADER,
    LIST_ITEMS,
    LIST_METHODS,
    WORD,
)
from revertase.host.aliases import NumbaType, UserValue
from revertase.host.layouts import Family, Slot, handle_in, layout_of
from revertase.host.raw_memory import array_words, hold, read, view_at, write
from revertase.host.structure import numpy_dtype
from revertase.memory import Array
from revertase.runtime.containers.install import install_container_runtime

_HOLE = -1

_HELPERS = _helperlib.c_helpers  # type: ignore[attr-defined]
_ALLOCATOR = ctypes.PYFUNCTYPE(c_void_p, c_size_t, c_void_p)
_allocate = _ALLOCATOR(_nrt_python.c_helpers["MemInfo_alloc_dtor"])
_allocate_growing = _ALLOCATOR(_nrt_python.c_helpers["MemInfo_new_varsize_dtor"])
_new_list = ctypes.PYFUNCTYPE(c_int, c_void_p, c_ssize_t, c_ssize_t)(_HELPERS["list_new"])
_new_dict = ctypes.PYFUNCTYPE(c_int, c_void_p, c_ssize_t, c_ssize_t, c_ssize_t)(
    _HELPERS["dict_new_sized"]
)
_lookup = ctypes.PYFUNCTYPE(c_ssize_t, c_void_p, c_void_p, c_ssize_t, c_void_p)(
    _HELPERS["dict_lookup"]
)


class Container:
    """Keeps a container alive. An item is named by its position, holes in a dictionary counted."""

    def __init__(self, numba_type: NumbaType, handle: int) -> None:
        self.type, self.layout, self.handle = numba_type, layout_of(numba_type), handle
        self.owner = hold(handle)
        self._payload = read(handle + HANDLE_DATA)  # a reflected list's may move

    @property
    def count(self) -> int:
        family = self.layout.family
        if family is Family.REFLECTED:
            return read(read(self.handle + HANDLE_DATA))
        if family is Family.LIST:
            return read(self._structure)
        return read(self._table + DICT_ENTRIES) if family is Family.DICT else 1

    @property
    def start(self) -> int:
        family = self.layout.family
        if family is Family.LIST:
            return read(self._structure + LIST_ITEMS)
        if family is Family.DICT:
            return self._table + DICT_INDEX + read(self._table + DICT_ENTRY_OFFSET)
        return read(self.handle + HANDLE_DATA) + self.layout.start

    @property
    def words(self) -> list[int]:
        """The container as compiled code passes it."""
        if self.layout.family in (Family.LIST, Family.DICT):
            return [self.handle, self._structure]
        second = {Family.INSTANCE: [self._payload], Family.REFLECTED: [0]}
        return [self.handle, *second.get(self.layout.family, [])]

    @property
    def key_history(self) -> tuple[int, ...]:
        """Changes whenever a dictionary gains or loses a key."""
        if self.layout.family is not Family.DICT:
            return ()
        return read(self._structure), self._table, read(self._table + DICT_LEFT)

    @property
    def _room(self) -> int:
        """The bytes that a reflected list may use before it must grow."""
        return self.layout.start + self.layout.size * read(read(self.handle + HANDLE_DATA) + WORD)

    @property
    def _structure(self) -> int:
        return read(self._payload)

    @property
    def _table(self) -> int:
        return read(self._structure + WORD)

    def positions(self) -> Sequence[int]:
        if self.layout.family is not Family.DICT:
            return range(self.count)
        hashes = self._column(0, np.dtype(np.intp), self.count)
        return [int(position) for position in np.flatnonzero(hashes != _HOLE)]

    def label(self, position: int) -> str:
        if self.layout.family is not Family.DICT:
            return f"[{position}]" if self.layout.is_sequence else ""
        return f"[{_key_text(self.type.key_type, self._item(position) + WORD, position)}]"

    def find_key_of(self, other: Container, position: int) -> int:
        """The position here of a key of another dictionary, or a negative number."""
        entry, ignored = other._item(position), ctypes.create_string_buffer(self.layout.size)
        return int(_lookup(self._structure, entry + WORD, read(entry), ignored))

    def floats(self, count: int | None = None) -> list[Array]:
        """For each float that an item holds by value, a view of it in every item."""
        count = self.count if count is None else count
        return [self._column(s.offset, s.dtype, count) for s in self.layout.floats]

    def integers(self) -> list[Array]:
        return [
            self._column(s.offset, numpy_dtype(s.type), self.count) for s in self.layout.integers
        ]

    def items_as(self, numba_type: NumbaType) -> Array:
        return self._column(0, numpy_dtype(numba_type), self.count)

    def make_room_like(self, primal: Container) -> None:
        if self.layout.family is Family.REFLECTED and _grow()(self.handle, primal._room):
            raise MemoryError("no memory is left for a container's shadow [out-of-memory]")

    def mark_dirty(self) -> None:
        """Numba copies a reflected list that is marked so back to Python."""
        ctypes.memset(read(self.handle + HANDLE_DATA) + LIST_HEADER - 1, 1, 1)

    def locate(self, position: int, slot: Slot) -> int:
        """The address of a slot, or 0 if it holds None."""
        item = self._item(position)
        return (
            item + slot.offset if all(ctypes.string_at(item + f, 1)[0] for f in slot.flags) else 0
        )

    def contents(self, position: int, slot: Slot) -> bytes:
        return ctypes.string_at(self._item(position) + slot.offset, slot.size)

    def array(self, position: int, slot: Slot) -> Array | None:
        at = self.locate(position, slot)
        return _array_at(at, slot) if at and read(at + ARRAY_DATA) else None

    def is_frozen(self, position: int, slot: Slot) -> bool:
        """Whether an array may not be written. One made as a shadow may, whatever its type says."""
        if slot.type.mutable:
            return False
        at = self.locate(position, slot)
        if not read(at):
            return True  # a constant of compiled code
        if not read(at + ARRAY_PARENT):
            return False
        parent = ctypes.cast(read(at + ARRAY_PARENT), ctypes.py_object).value
        return not (isinstance(parent, np.ndarray) and parent.flags.writeable)

    def child(self, position: int, slot: Slot) -> Container | None:
        at = self.locate(position, slot)
        return Container(slot.type, read(at)) if at and read(at) else None

    def put_array(self, position: int, slot: Slot, array: Array, like: Array | None = None) -> None:
        """With `like`, the axes that are never stepped along take its strides."""
        self._put(position, slot, array_words(array, (array if like is None else like).strides))

    def put_child(self, position: int, slot: Slot, child: Container) -> None:
        child.owner.acquire()
        self._put(position, slot, child.words)

    def empty(self, position: int, slot: Slot) -> None:
        if self.locate(position, slot):
            self._put(position, slot, [0] * (slot.size // WORD))

    def copy(self) -> Container:
        """A new container of the same items, under the same positions."""
        layout, count = self.layout, self.count
        size, destructor = count * layout.size, read(self.handle + HANDLE_DESTRUCTOR)
        if layout.family is Family.REFLECTED:
            # It has the same room, as only the primal's decides when a shadow grows.
            handle = _checked(_allocate_growing(self._room, destructor))
            ctypes.memset(read(handle + HANDLE_DATA), 0, self._room)
            ctypes.memmove(read(handle + HANDLE_DATA), read(self.handle + HANDLE_DATA), 2 * WORD)
        elif layout.is_sequence:
            structure = self._new_structure()
            handle = _checked(_allocate(WORD, destructor))
            write(read(handle + HANDLE_DATA), structure)
        else:
            handle = _checked(_allocate(size, destructor))
        copy = Container(self.type, handle)
        copy.owner.release()
        if size:
            ctypes.memmove(copy.start, self.start, size)
        held = (*layout.arrays, *layout.containers, *layout.strings, *layout.foreign)
        handles = [*layout.key_handles, *filter(None, map(handle_in, held))]
        for position in self.positions() if handles else ():
            for slot in handles:
                if (at := copy.locate(position, slot)) and read(at):
                    hold(read(at)).acquire()
        return copy

    def _new_structure(self) -> int:
        made = c_void_p()
        if self.layout.family is Family.LIST:
            _new_list(ctypes.byref(made), self.layout.size, self.count)
            structure = _checked(made.value)
            write(structure, self.count)
            ctypes.memmove(structure + LIST_METHODS, self._structure + LIST_METHODS, 2 * WORD)
            return structure
        table = self._table
        room = 2 * read(table + DICT_SLOTS) // 3  # which gives a table of the same size
        _new_dict(
            ctypes.byref(made), room, read(table + DICT_KEY_SIZE), read(table + DICT_VALUE_SIZE)
        )
        structure = _checked(made.value)
        assert read(read(structure + WORD) + DICT_SLOTS) == read(table + DICT_SLOTS)
        write(structure, read(self._structure))
        ctypes.memmove(read(structure + WORD), table, self.start - table)
        return structure

    def _item(self, position: int) -> int:
        return self.start + position * self.layout.size

    def _column(self, offset: int, dtype: np.dtype[Any], count: int) -> Array:
        return view_at(self.start + offset, dtype, (count,), (self.layout.size,), self.owner)

    def _put(self, position: int, slot: Slot, words: Sequence[int]) -> None:
        """Takes over the reference in `words`, and drops the one that was there."""
        item, handle = self._item(position), handle_in(slot)
        old = read(item + handle.offset) if handle else 0
        write(item + slot.offset, *words)
        if old:
            nrt.MemInfo(old)  # takes the reference with it


def _array_at(at: int, slot: Slot) -> Array:
    """A writable view of the array whose structure is at an address. It keeps the memory alive."""
    ndim = slot.type.ndim
    axes = (c_ssize_t * (2 * ndim)).from_address(at + ARRAY_SHAPE)[:]
    shape, strides = tuple(axes[:ndim]), tuple(axes[ndim:])
    owner = hold(read(at)) if read(at) else None
    return view_at(read(at + ARRAY_DATA), slot.dtype, shape, strides, owner)


def container_in(value: object) -> Container | None:
    """The container that a Python object stands for, if it does."""
    if isinstance(value, _box.Box):
        return Container(value._numba_type_, read(id(value) + _box.box_meminfoptr_offset))
    if isinstance(value, StructRefProxy):
        owner = value._meminfo
    elif isinstance(value, List | Dict) and value._typed:
        owner = value._opaque
    else:
        return None
    return Container(value._numba_type_, read(id(owner) + object.__basicsize__))


def boxed(container: Container, like: UserValue) -> Any:
    """A Python object of the same class as `like` that stands for `container`."""
    family, numba_type = container.layout.family, container.type
    if family is Family.STRUCT:
        return type(like)._numba_box_(numba_type, container.owner)
    if family is Family.LIST:
        return List(lsttype=numba_type, meminfo=container.owner)
    if family is Family.DICT:
        return Dict(dcttype=numba_type, meminfo=container.owner)
    box = type(like)()
    container.owner.acquire()
    offsets = _box.box_meminfoptr_offset, _box.box_dataptr_offset
    for offset, word in zip(offsets, container.words, strict=True):
        write(id(box) + offset, word)
    return box


def is_untyped(value: object) -> bool:
    """A typed list or dictionary that has never held anything."""
    return isinstance(value, List | Dict) and not value._typed


@functools.cache
def _grow() -> Any:
    address = install_container_runtime().get_pointer_to_function("revertase_varsize_grow")
    return ctypes.PYFUNCTYPE(c_int, c_void_p, c_ssize_t)(address)


def _key_text(numba_type: NumbaType, at: int, position: int) -> str:
    if numba_type.name == "unicode_type":
        width = c_int.from_address(at + 2 * WORD).value
        codes = np.frombuffer(ctypes.string_at(read(at), read(at + WORD) * width), f"u{width}")
        return repr("".join(map(chr, codes.tolist())))
    if hasattr(numba_type, "bitwidth"):
        return repr(
            np.frombuffer(ctypes.string_at(at, numba_type.bitwidth // 8), numpy_dtype(numba_type))[
                0
            ].item()
        )
    return f"key {position}"


def _checked(pointer: int | None) -> int:
    if not pointer:
        raise MemoryError("no memory is left for a container's shadow [out-of-memory]")
    return pointer
