"""The reading of arguments, as people have them, into values that Numba can take.

Many can be read in two ways. Each such place offers an *option*, and is read the first way unless
that option has been chosen.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping
from enum import Enum, auto
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from revertase.arguments import trees
from revertase.arguments.carriers import is_integers
from revertase.arguments.labels import joined
from revertase.errors import ActivityError
from revertase.functional.conversion.plain import (
    BUILT_IN,
    MOST_LEVELS,
    NUMBER,
    fields_of,
    is_pandas,
    is_plain,
    plain_array,
    rounds_columns,
    table_of_numbers,
)
from revertase.functional.conversion.restoring import Branch, Change, Leaf, Reading, SparseLeaf
from revertase.functional.specialisation.fields import fields_class
from revertase.functional.specialisation.typed_transform import untyped
from revertase.functional.specialisation.value_types import type_of
from revertase.host.aliases import UserValue
from revertase.host.large_integers import is_rounded, large_among, rounding_error
from revertase.host.sparse_matrices import as_tuple, is_sparse
from revertase.host.structure import has_floats

_INEXACT = float | complex | np.inexact


class Way(Enum):
    ARRAYS = auto()  # for lists of numbers, and tuples for other lists
    WRITABLE = auto()  # copies, for read-only arrays
    CONTIGUOUS = auto()  # copies, for arrays that are not in C order
    SCALARS = auto()  # for arrays of no dimensions
    SERIES_BY_LABEL = auto()
    FRAMES_BY_LABEL = auto()
    FLOATS = auto()  # for one constant array of integers
    INTEGER = auto()  # for one integer that would be differentiated as a float
    INTEGERS = auto()  # the same, for an array


Option = tuple[Way, str]  # with the name of the place, if it is for one place only


class Kept(Enum):
    """The integers of an argument that stay integers, where they would be taken as floats."""

    NONE = auto()
    LARGE = auto()
    NUMBERS = auto()  # also the small ones outside arrays, which would make floats of the large


class Place(NamedTuple):
    name: str
    path: tuple[int, ...]
    is_wanted: bool = False
    promotes: bool = False  # whether its integers are differentiated, and the rest is blank
    kept: Kept = Kept.NONE
    carries: bool = False  # whether `make_zero` carries its integers along
    has_fields: bool = False  # whether it is inside a dictionary or the like
    declared: type | None = None  # by a dataclass, as `int` or `float`


class _Container(NamedTuple):
    """A `Branch` whose children have yet to be read."""

    given: Any
    place: Place
    kind: trees.Kind
    make_plain: Callable[[list[Any]], Any]
    build: Callable[[list[Any]], Any]
    keys: tuple[str, ...] | None = None
    declared: tuple[type | None, ...] = ()  # for each key

    def place_of(self, child: trees.Node) -> Place:
        name, path, *inherited, has_fields, _ = self.place
        inner: Any = joined(name, child.suffix), (*path, child.key), *inherited
        if self.keys is None:
            return Place._make((*inner, has_fields, None))
        return Place._make((*inner, True, self.declared[child.key]))

    def join(self, children: list[Reading]) -> Branch:
        plain = self.make_plain([child.plain for child in children])
        return Branch(self.place.name, self.given, plain, children, self.build, self.keys)


class Reader:
    def __init__(self, chosen: frozenset[Option] = frozenset(), shadows_lists: bool = True) -> None:
        """Without `shadows_lists`, a list that is differentiated has to go in as something else."""
        self._chosen, self._shadows_lists = chosen, shadows_lists
        self.options: list[Option] = []
        # The arguments that hold floats, large integers, and integers that would round.
        self.with_floats: set[int] = set()
        self.with_large: set[int] = set()
        self.with_rounded: set[int] = set()
        self.listed: list[tuple[int, ...]] = []  # arrays that the kernel should get as lists
        self.builders: dict[type, Callable[[list[Any]], Any]] = {}  # by the class of the fields

    def read(self, value: UserValue, place: Place) -> Reading:
        given: dict[trees.Node, Reading] = {}
        opened: dict[trees.Node, _Container] = {}

        def opens(node: trees.Node) -> trees.Kind | None:
            here = opened[node.parent].place_of(node) if node.parent else place
            found = self._read_one(node.value, here)
            if isinstance(found, Leaf):
                given[node] = found
                return None
            opened[node] = found
            return found.kind

        nodes = trees.flatten(value, opens, shared=())
        return trees.unflatten(nodes, given, lambda node, found: opened[node].join(found))[nodes[0]]

    def _read_one(self, value: UserValue, place: Place) -> Leaf | _Container:
        if type(value) in BUILT_IN or isinstance(value, NUMBER):
            return self._scalar(value, place)
        if isinstance(value, np.ndarray):
            return self._array(value, plain_array(value, place.name), place)
        if is_sparse(value):
            return self._sparse(value, place)
        if len(place.path) > MOST_LEVELS:
            return self._opaque(value, place)
        if isinstance(value, tuple):
            make = functools.partial(trees.tuple_like, value)
            return _Container(value, place, trees.TUPLE, make, getattr(value, "_make", tuple))
        if isinstance(value, list):
            return self._list(value, place)
        if (named := fields_of(value)) is not None:
            return self._fields(value, named, place, _builder(value, list(named)))
        if is_pandas(value, "Series", "DataFrame", "Index"):
            return self._pandas(value, place)
        return self._opaque(value, place)

    def _takes(self, way: Way, place: Place | None = None) -> bool:
        option = way, place.name if place else ""
        self.options.append(option)
        return option in self._chosen

    def _is_floated(self, integers: UserValue, place: Place, is_array: bool) -> bool:
        is_considered = place.is_wanted or place.declared is float
        is_large = is_considered and bool(large_among(integers))
        if is_large and not is_array and not -(2**63) <= integers < 2**64:  # Numba has no such type
            if is_rounded(integers):
                raise rounding_error(place.name)
            is_large = False
        elif is_large and place.declared is not int:
            self.with_large.update(place.path[:1] if place.is_wanted else ())
            if is_rounded(integers):
                self.with_rounded.update(place.path[:1])
                return False
        if place.declared:
            return place.declared is float
        is_kept = place.kept is Kept.NUMBERS and not is_array and abs(integers) < 2**64
        if place.promotes and not (is_kept or (is_large and place.kept is not Kept.NONE)):
            return not self._takes(Way.INTEGERS if is_array else Way.INTEGER, place)
        may_float = is_array or place.promotes
        return may_float and self._takes(Way.FLOATS, place) and not is_rounded(integers)

    def _scalar(self, value: UserValue, place: Place) -> Leaf:
        plain = plain_array(value, place.name) if isinstance(value, np.generic) else value
        if isinstance(plain, _INEXACT):
            self.with_floats.update(place.path[:1])
        elif is_integers(plain) and self._is_floated(plain, place, is_array=False):
            plain = float(plain)
        is_blank = place.promotes and not isinstance(plain, _INEXACT)
        return Leaf(place.name, value, plain, is_blank, carries=place.carries)

    def _array(
        self, given: UserValue, array: UserValue, place: Place, dress: Change | None = None
    ) -> Leaf:
        if array.dtype.kind in "fc":
            self.with_floats.update(place.path[:1])
        elif is_integers(array) and self._is_floated(array, place, is_array=True):
            array = array.astype(float)
        if not array.ndim and self._takes(Way.SCALARS):
            array, dress = array[()], functools.partial(np.asarray, dtype=array.dtype)
        else:
            if not array.flags.c_contiguous and self._takes(Way.CONTIGUOUS):
                array = array.copy("C")
            if not array.flags.writeable and self._takes(Way.WRITABLE):
                array = array.copy("A")
        is_blank = place.promotes and array.dtype.kind not in "fcV"
        carries = place.carries or (len(place.path) > 1 and isinstance(given, np.ndarray))
        return Leaf(place.name, given, array, is_blank, dress, carries)

    def _sparse(self, value: UserValue, place: Place) -> Leaf:
        plain = as_tuple(value, place.name)
        if place.promotes and plain.data.dtype.kind not in "fc":
            plain = plain._replace(data=plain.data.astype(float))
        if plain.data.dtype.kind in "fc":
            self.with_floats.update(place.path[:1])
        return SparseLeaf(place.name, value, plain)

    def _list(self, value: list[Any], place: Place) -> Leaf | _Container:
        table = table_of_numbers(value)
        may_stay = not place.has_fields and bool(value)
        if table is None:
            may_stay = may_stay and (self._shadows_lists or not place.is_wanted)
            if may_stay and not place.promotes and is_plain(value) and not self._takes(Way.ARRAYS):
                return Leaf(place.name, value, value)
            return _Container(value, place, trees.LIST, tuple, list)
        leaf = self._array(value, plain_array(table, place.name), place, np.ndarray.tolist)
        if may_stay and table.ndim == 1 and not self._takes(Way.ARRAYS):
            if place.is_wanted and not self._shadows_lists:
                self.listed.append(place.path)
            else:
                is_same = leaf.plain is table and is_plain(value)
                items = leaf.plain.tolist() if leaf.plain.dtype.char in "dDl?" else list(leaf.plain)
                leaf.plain, leaf.dress = value if is_same else items, None
        return leaf

    def _fields(
        self,
        value: UserValue,
        named: Mapping[Any, Any],
        place: Place,
        build: Callable[[list[Any]], object],
    ) -> _Container:
        for key in named:
            if not isinstance(key, str):
                raise ActivityError(
                    f"`{place.name}` has the key {key!r}, which is not a string. Use strings, or "
                    "pass a tuple or a numba.typed.Dict. [dict-keys]"
                )
        owner, keys = type(value), tuple(map(str, named))
        is_mapping = hasattr(value, "keys") and not dataclasses.is_dataclass(value)
        made = fields_class(f"{owner.__module__}.{owner.__qualname__}", keys, is_mapping)
        self.builders[made] = build
        kind = trees.Kind(
            lambda _: enumerate(named.values()),
            suffix=lambda _, i: f"[{keys[i]!r}]" if is_mapping else f".{keys[i]}",
        )
        declared = tuple(map(_declarations(value).get, keys))
        return _Container(value, place, kind, made._make, build, keys, declared)

    def _pandas(self, value: UserValue, place: Place) -> Leaf | _Container:
        if is_pandas(value, "Index"):
            return self._array(value, plain_array(value, place.name), place)
        labels = value.axes[-1]
        way = Way.SERIES_BY_LABEL if value.ndim == 1 else Way.FRAMES_BY_LABEL
        if (
            labels.inferred_type == "string"
            and labels.is_unique
            and (rounds_columns(value) or self._takes(way))
        ):
            build = functools.partial(_labelled_items, value)
            return self._fields(value, dict(value.items()), place, build)
        array = plain_array(value, place.name)
        return self._array(value, array, place, functools.partial(_labelled, value))

    def _opaque(self, value: UserValue, place: Place) -> Leaf:
        if not is_plain(value):
            if len(place.path) > MOST_LEVELS:
                raise ActivityError(
                    f"`{place.name}` holds itself, or lies over {MOST_LEVELS} levels deep in what "
                    "has to be converted. Flatten it. [too-deep]"
                )
            raise untyped(place.name, f", {type(value).__name__},")
        return Leaf(place.name, value, value, place.promotes and not has_floats(type_of(value)))


def _labelled(model: UserValue, data: UserValue) -> Any:
    if model.ndim == 1:
        return model._constructor(data, index=model.index, name=model.name)
    return model._constructor(data, index=model.index, columns=model.columns)


def _labelled_items(model: UserValue, items: list[Any]) -> Any:
    """A dictionary if they are the blocks of a Jacobian. A blank one is NaN, as pandas has it."""
    found = dict(zip(model.axes[-1], items, strict=True))
    shape = model.shape[:-1]
    if any(isinstance(each, tuple | dict) for each in items):
        return found
    if any(each is not None and np.shape(each) != shape for each in items):
        return found
    return _labelled(model, {key: np.nan if v is None else v for key, v in found.items()})


def _builder(value: UserValue, keys: Iterable[str]) -> Callable[[list[Any]], Any]:
    def build(items: list[Any]) -> Any:
        named = dict(zip(keys, items, strict=True))
        if isinstance(value, SimpleNamespace):
            return SimpleNamespace(**named)
        if not dataclasses.is_dataclass(value):
            return named
        made = object.__new__(type(value))  # `__post_init__` would take it for parameters
        for key, each in named.items():
            object.__setattr__(made, key, each)
        return made

    return build


def _declarations(value: UserValue) -> dict[str, type]:
    """An annotation is a string under `from __future__ import annotations`."""
    fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
    kinds = (int, float)
    return {f.name: kind for f in fields for kind in kinds if f.type in (kind, kind.__name__)}
