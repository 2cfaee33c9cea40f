"""Building, clearing and copying structures, keeping the sharing between their parts."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from enum import Enum
from typing import Any, TypeVar, cast

import numpy as np

from revertase.arguments import device_arrays as cuda_arrays
from revertase.arguments import trees
from revertase.arguments.carriers import is_integers, note_arrays, note_sequences
from revertase.arguments.closures import (
    captured_values,
    store_captured_values,
    with_captured_values,
)
from revertase.arguments.contents import Contents
from revertase.arguments.native import Container, boxed, container_in, is_untyped
from revertase.errors import ActivityError, NotDifferentiableError
from revertase.host.sparse_matrices import as_tuple, is_sparse, with_data
from revertase.host.stack import with_room
from revertase.memory import Array, float_views, zeros_like_together

T = TypeVar("T")

_INEXACT = float | complex | np.inexact
_CLOSURE = trees.Kind(lambda f: enumerate(captured_values(f)), with_captured_values)
_CLOSURE_IN_PLACE = trees.Kind(_CLOSURE.entries, store_captured_values)
_NEW_TUPLE = trees.Kind(enumerate, lambda model, items: getattr(model, "_make", tuple)(items))
_SPARSE = trees.Kind(
    lambda matrix: [(0, as_tuple(matrix, "matrix").data)],
    lambda matrix, items: matrix if items[0] is matrix.data else with_data(matrix, items[0]),
)
_CARRIED = int | str | bytes | range | slice | Enum | np.generic | np.dtype | None


@with_room
def make_zero(value: T) -> T:
    """A zero shadow of `value`. Parts that are shared, or overlap, are so in the shadow too.

    Integers, strings and functions that capture no data are carried along. But an integer alone,
    or in a `dict` or a mixed `list`, counts as a float, and gives 0. An array's shadow has its
    strides. That of a device array, from any library, is a Numba device array.
    """
    if type(value) is int or _is_numpy_integer(value):
        return cast(T, cast(Any, type(value))(0))
    structure = _Structure(value)
    arrays = [array for array in structure.arrays if float_views(array)]
    made = _zeros_by_id(arrays) | cuda_arrays.zero_shadows(structure.device_arrays)
    note_arrays(structure.arrays)
    for array in arrays:
        if array.dtype.fields is not None:  # a record keeps its integers
            made[id(array)][...] = array
            _clear(made[id(array)])
    for part in structure.parts:
        if isinstance(part, np.void):
            made[id(part)] = part.copy()
            _clear(np.asarray(made[id(part)]))
    containers = structure.contents.copies(made)
    for container in containers.values():
        _clear_by_value(container)
    leaves = made | structure.zero_scalars()
    carries = any(map(is_integers, structure.parts))
    for node in structure.nodes if carries else ():  # or the primal itself could be a carrier
        node.kind = _NEW_TUPLE if node.kind is trees.TUPLE else node.kind
    shadow = structure.rebuild(leaves, containers, structure.converted_integers())
    if carries:
        note_sequences(shadow)
    return cast(T, shadow)


@with_room
def zero_(shadow: object) -> None:
    """Clear a shadow in place. Floats that an outermost tuple holds by value cannot be cleared."""
    if isinstance(shadow, _INEXACT):
        raise ActivityError("a scalar cannot be cleared in place. Use make_zero. [read-only]")
    structure = _Structure(shadow)
    arrays = [*structure.arrays, *(np.asarray(p) for p in structure.parts if type(p) is np.void)]
    is_frozen = any(float_views(array) and not array.flags.writeable for array in arrays)
    if is_frozen or any(float_views(h.view) and h.is_frozen for h in structure.contents.arrays):
        raise ActivityError("the shadow holds a read-only array. Use make_zero(value). [read-only]")
    cuda_arrays.clear(structure.device_arrays)
    for array in arrays:
        _clear(array)
    for container in structure.contents.containers.values():
        _clear_by_value(container)
    structure.clear_scalars()


def deep_copy(value: T) -> T:
    """A writable copy whose parts are shared, or overlap, as those of `value` do."""
    structure = _Structure(value)
    made = _zeros_by_id(structure.arrays)
    for array in structure.arrays:
        made[id(array)][...] = array
    made |= {id(part): part.copy() for part in structure.parts if isinstance(part, np.void)}
    return cast(T, structure.rebuild(made, structure.contents.copies(made)))


def bits_of(value: object) -> list[bytes]:
    """The numbers that `value` holds now, to be compared with those that it holds later."""
    structure = _Structure(value)
    numbers = (part for part in structure.parts if isinstance(part, int | _INEXACT | np.generic))
    columns = (one for each in structure.contents.containers.values() for one in each.floats())
    return [np.asarray(each).tobytes() for each in (*structure.arrays, *numbers, *columns)]


def on_host(value: T) -> tuple[T, list[Array]]:
    """`value` with a NumPy copy in place of each device array, and those copies."""
    structure = _Structure(value)
    copies = cuda_arrays.to_host(structure.device_arrays)
    return _replacing(structure, structure.device_arrays, copies), copies


def on_device(value: T, arrays: list[Array]) -> T:
    """`value` with a copy on the device in place of each of `arrays`."""
    return cast(T, _replacing(_Structure(value), arrays, cuda_arrays.to_device(arrays)))


def _replacing(structure: _Structure, old: list[Any], new: list[Any]) -> Any:
    if not old:
        return structure.nodes[0].value
    made = dict(zip(map(id, old), new, strict=True))
    return structure.rebuild(made, structure.contents.containers)


def held_floats(name: str, value: object) -> dict[str, Array] | None:
    """Views of all the floats in a jitclass instance, structref, or typed list or dictionary.

    Each is under the expression that reaches it; one held by value has no dimensions. They are
    valid until a container changes length. For a value of any other type, the answer is None.
    """
    if (root := container_in(value)) is None:
        return None
    contents = Contents()
    contents.add(root, name or " ")
    return {label.lstrip(): view for label, view in contents.named_floats()}


def _zeros_by_id(arrays: list[Array]) -> dict[int, Any]:
    return dict(zip(map(id, arrays), zeros_like_together(arrays), strict=True))


def _clear(array: Array) -> None:
    for view in float_views(array):
        view[...] = 0


def _clear_by_value(container: Container) -> None:
    for column in container.floats():
        column[...] = 0


class _Structure:
    """Each Python leaf once, and all that the native containers among them hold."""

    def __init__(self, root: object) -> None:
        self.contents = Contents()
        self._native: dict[trees.Node, Container] = {}
        self.nodes = trees.flatten(root, self._open, shared=object)
        self.parts = [leaf.value for leaf in trees.leaves(self.nodes)]
        self.arrays = [part for part in self.parts if isinstance(part, np.ndarray)]
        self.device_arrays = list(filter(cuda_arrays.is_device_array, self.parts))
        self.arrays += [held.view for held in self.contents.arrays]

    def zero_scalars(self) -> dict[int, Any]:
        return {id(part): type(part)(0) for part in self.parts if isinstance(part, _INEXACT)}

    def converted_integers(self) -> list[trees.Node]:
        """Those in containers that Numba cannot take, where `jvp` takes them for floats."""
        inside: set[trees.Node | None] = set()
        for node in self.nodes:
            is_mixed = node.kind is trees.LIST and len(set(map(type, node.value))) > 1
            is_held = node.parent in inside and node.kind is not _CLOSURE
            if is_mixed or is_held or node.kind is trees.DICT:
                inside.add(node)
        return [
            node
            for node in trees.leaves(self.nodes)
            if node in inside and (type(node.value) is int or _is_numpy_integer(node.value))
        ]

    def rebuild(
        self,
        leaves: Mapping[int, Any],
        containers: Mapping[int, Container],
        zeroed: Iterable[trees.Node] = (),
    ) -> object:
        """A new structure around replaced leaves, by `id`, and native containers, by handle."""
        new = self._by_node(leaves) | {node: type(node.value)(0) for node in zeroed}
        for node in trees.leaves(self.nodes):
            if node in self._native:
                new[node] = boxed(containers[self._native[node].handle], node.value)
            elif isinstance(node.value, set):
                new[node] = node.value.copy()
            elif is_untyped(node.value):
                new[node] = type(node.value)()
        return trees.rebuild(self.nodes, new, copies=True)

    def clear_scalars(self) -> None:
        if zeros := self.zero_scalars():
            for node in self.nodes:
                node.kind = _CLOSURE_IN_PLACE if node.kind is _CLOSURE else node.kind
            trees.rebuild(self.nodes, self._by_node(zeros), copies=False)

    def _by_node(self, by_id: Mapping[int, object]) -> dict[trees.Node, object]:
        return {node: by_id[id(node.value)] for node in self.nodes if id(node.value) in by_id}

    def _open(self, node: trees.Node) -> trees.Kind | None:
        if container := container_in(node.value):
            self._native[node] = container
            self.contents.add(container)
        elif kind := trees.kind_of(node):
            return kind
        elif is_sparse(node.value):
            return _SPARSE
        elif callable(node.value):
            return _CLOSURE
        elif not _is_leaf(node.value):
            raise NotDifferentiableError(
                f"a {type(node.value).__name__} cannot have a shadow.\n  Fix: hold its floats in "
                "arrays, tuples, lists, dictionaries or a jitclass. [no-shadow]"
            )
        return None


def _is_numpy_integer(value: object) -> bool:
    return isinstance(value, np.generic) and value.dtype.kind in "iu"  # which no `timedelta64` is


def _is_leaf(value: object) -> bool:
    if isinstance(value, np.ndarray):
        return not value.dtype.hasobject
    if isinstance(value, set | frozenset):
        return all(isinstance(item, _CARRIED) and not isinstance(item, _INEXACT) for item in value)
    is_plain = isinstance(value, _INEXACT | _CARRIED | np.random.Generator)
    return is_plain or is_untyped(value) or cuda_arrays.is_device_array(value)
