"""Plain values, which Numba takes as they are, and the conversion of other data to arrays."""

import dataclasses
import sys
from collections.abc import Iterable, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np
from numba import types

from revertase.arguments import trees
from revertase.errors import ActivityError
from revertase.functional.specialisation.value_types import type_of
from revertase.host.aliases import UserValue
from revertase.host.large_integers import LARGE, is_rounded, rounding_error
from revertase.host.sparse_matrices import is_sparse
from revertase.memory import Array

NUMBER = int | float | complex | np.number
BUILT_IN = frozenset({bool, int, float, complex, str, type(None)})

MOST_LEVELS = 32  # of nesting, in what has to be converted

_UNCOMPILABLE = "egG"  # float16, and the real and complex long doubles


def is_pandas(value: object, *kinds: str) -> bool:
    """Whoever has such a value has imported pandas already."""
    pandas = sys.modules.get("pandas")
    return bool(pandas) and isinstance(value, tuple(getattr(pandas, kind) for kind in kinds))


def fields_of(value: UserValue) -> Mapping[Any, Any] | None:
    """Those of a dictionary, a dataclass or a namespace, unless Numba has a type for it."""
    if type(value) is dict:
        return value
    is_dataclass = dataclasses.is_dataclass(value) and not isinstance(value, type)
    if not (is_dataclass or isinstance(value, Mapping | SimpleNamespace)):
        return None
    if type_of(value) != types.pyobject or is_sparse(value):  # a DOK matrix is a dictionary
        return None
    if is_dataclass:
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return value if isinstance(value, Mapping) else vars(value)


def is_plain(value: object) -> bool:
    """Whether Numba takes the value for what it is."""
    nodes = trees.flatten(value, _open_sequences, shared=())
    return all(map(_is_plain_leaf, trees.leaves(nodes))) and all(
        _has_one_type(node.value) for node in nodes if node.kind is trees.LIST
    )


def _open_sequences(node: trees.Node) -> trees.Kind | None:
    kind = trees.kind_of(node)
    if kind is not trees.LIST:
        return kind if kind is trees.TUPLE else None
    classes = set(map(type, node.value))
    is_simple = len(classes) <= 1 and classes <= BUILT_IN  # it may be long, and needs no more look
    return None if is_simple or _is_listed(node) else kind


def _is_listed(node: trees.Node) -> bool:
    above = node.parent
    while above and above.kind is not trees.LIST:
        above = above.parent
    return above is not None


def _is_plain_leaf(leaf: trees.Node) -> bool:
    if isinstance(leaf.value, np.ndarray | np.generic):
        return _is_ordinary(leaf.value)
    if isinstance(leaf.value, list):
        return bool(leaf.value) and not _is_listed(leaf)
    if is_sparse(leaf.value):
        return False
    return type(leaf.value) in BUILT_IN or type_of(leaf.value) != types.pyobject


def _has_one_type(items: list[object]) -> bool:
    if isinstance(items[0], NUMBER | np.bool_) and len(set(map(type, items))) > 1:
        return False
    return len(set(map(type_of, items))) == 1


def _is_ordinary(array: Array | np.generic) -> bool:
    dtype = array.dtype
    is_typed = dtype.isnative and not dtype.hasobject and dtype.char not in _UNCOMPILABLE
    return is_typed and (type(array) is np.ndarray or not isinstance(array, np.ma.MaskedArray))


def table_of_numbers(items: list[Any]) -> Array | None:
    """A list of numbers, or of such lists of one shape, as an array. None for any other."""
    level = items
    for _ in range(MOST_LEVELS):
        kinds = set(map(type, level))
        if all(issubclass(kind, NUMBER | np.bool_) for kind in kinds):
            table = np.array(items)
            return None if _rounds(table, level) else table
        if kinds != {list} or len(set(map(len, level))) > 1:
            break
        level = [each for row in level for each in row]
    return None


def _rounds(array: Array, numbers: Iterable[object]) -> bool:
    """Whether an array that was made of these numbers loses digits of an integer."""
    if array.dtype.kind in "biu" or not (array.dtype.hasobject or (abs(array) >= LARGE).any()):
        return False
    return any(is_rounded(each) for each in numbers if isinstance(each, int | np.integer))


def rounds_columns(data: UserValue) -> bool:
    """Whether one array for a `DataFrame` would lose digits of an integer."""
    if data.ndim != 2 or len(set(data.dtypes)) == 1:
        return False
    columns = (column.to_numpy() for _, column in data.items() if column.dtype.kind in "iu")
    return any(each.dtype.kind in "iu" and is_rounded(each) for each in columns) and (
        data.iloc[:0].to_numpy().dtype.kind not in "iu"
    )


def plain_array(value: UserValue, name: str) -> Any:
    """An array, a NumPy scalar or pandas' data. Nothing is copied that need not be."""
    if isinstance(value, np.ndarray | np.generic):
        if _is_ordinary(value):
            return value
    else:
        value = _from_pandas(value, name)
    refuse_masked(value, name)
    array = np.asarray(value)
    if array.dtype.hasobject:
        array = _from_objects(array, name)
    if array.dtype.char in _UNCOMPILABLE:
        usable = {"e": "float32", "g": "float64", "G": "complex128"}[array.dtype.char]
        raise ActivityError(
            f"`{name}` has dtype {array.dtype.name}, which Numba cannot compute in. Convert it "
            f"with `.astype(np.{usable})`. [arg-type]"
        )
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def refuse_masked(value: object, name: str) -> None:
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise ActivityError(
            f"argument `{name}` has masked entries, which compiled code would use like any others. "
            f"Pass `{name}.filled(value)` or `{name}.compressed()`. [missing-data]"
        )


def _from_pandas(data: UserValue, name: str) -> Any:
    if rounds_columns(data):
        raise rounding_error(name)
    is_frame = data.ndim == 2
    if is_frame and all(isinstance(d, np.dtype) and d.kind in "iufc" for d in data.dtypes):
        return data.to_numpy()
    if is_frame:
        columns = [plain_array(column, f"{name}[{label!r}]") for label, column in data.items()]
        for label, column in zip(data.columns, columns, strict=True):
            if column.dtype.kind not in "biufc":
                raise _not_numbers(f"{name}[{label!r}]", column.dtype.name)
        return np.column_stack(columns)
    if not isinstance(data.dtype, np.dtype) and data.hasnans:
        raise ActivityError(
            f"`{name}` has missing values, for which an array has no place. Pass "
            f"`{name}.dropna()` or `{name}.fillna(value)`. [missing-data]"
        )
    return data.to_numpy()


def _from_objects(array: Array, name: str) -> Array:
    for each in array.flat:
        if not isinstance(each, NUMBER | np.bool_):
            raise _not_numbers(name, type(each).__name__)
    found = np.array(array.tolist()).reshape(array.shape)
    if _rounds(found, array.flat):
        raise rounding_error(name)
    return found.astype(float) if found.dtype.hasobject else found  # integers of over 64 bits


def _not_numbers(name: str, kind: str) -> ActivityError:
    return ActivityError(
        f"`{name}` holds a {kind}, and not only plain numbers. Convert it with `.astype(float)`, "
        "or leave it out. [arg-type]"
    )
