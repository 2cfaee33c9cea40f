"""An argument beside what the kernel gets for it. Tangents follow it in, and derivatives out."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import typed

from revertase.arguments import trees
from revertase.arguments.carriers import doubt_error, is_carrier, is_integers
from revertase.errors import ActivityError
from revertase.functional.conversion.plain import (
    NUMBER,
    fields_of,
    is_pandas,
    is_plain,
    plain_array,
    table_of_numbers,
)
from revertase.host.aliases import UserValue
from revertase.host.sparse_matrices import as_tuple, have_one_pattern, is_sparse, with_data

Change = Callable[[Any], Any]


@dataclass(slots=True)
class Leaf:
    name: str
    given: Any
    plain: Any
    is_blank: bool = False  # it has no derivative, and None says so
    dress: Change | None = None  # gives a derivative of its shape the form that was given
    carries: bool = False  # whether it is beside floats, where `make_zero` carries it along
    is_doubtful: bool = False  # whether its tangent may have been carried so, or be meant

    def restore(self, derivative: UserValue, inner: Change | None = None) -> Any:
        """`inner` is for a Hessian, which has the arguments' structure again in each leaf."""
        if self.is_blank or derivative is None:
            return None
        if inner:
            return inner(derivative)
        if self.dress and np.shape(derivative) == np.shape(self.plain):
            return self.dress(derivative)
        return derivative

    def follow(self, tangent: UserValue, role: str) -> Any:
        """Only its form is changed. One that does not fit is refused later, by its type."""
        own, name = self.plain, f"{role}{self.name}"
        is_typed = isinstance(own, typed.List) and bool(own) and is_integers(own[0])
        if self.is_blank or is_typed:
            numbers = self.follow_numbers(tangent, name) if is_integers(own) else None
            numbers = list(tangent) if is_typed and isinstance(tangent, Iterable) else numbers
            is_of_indices = is_integers(numbers) and np.ndim(own)  # as `np.ones_like` leaves them
            is_ignored = is_of_indices or _are_equal_integers(self.given, numbers)
            if not is_ignored and asks_for_derivative(self.given, numbers):
                raise ActivityError(
                    f"argument `{self.name}` is used as an integer, but its tangent is not 0. "
                    "Pass None. [bad-tangent]"
                )
            return None
        if is_integers(own) and np.ndim(own):  # whose tangent has asked for nothing
            return None
        if self.carries and tangent is self.given and is_carrier(tangent):
            tangent = np.zeros_like(own)[()]
        self.is_doubtful = (
            self.carries and _are_equal_integers(self.given, tangent) and bool(np.any(tangent))
        )
        if isinstance(own, NUMBER | np.ndarray):
            return self.follow_numbers(tangent, name)
        if isinstance(own, list) and isinstance(own[0], NUMBER):
            numbers = np.asarray(self.follow_numbers(tangent, name))
            fits = numbers.ndim == 1 and np.can_cast(numbers.dtype, type(own[0]), "same_kind")
            return list(map(type(own[0]), numbers.tolist())) if fits else numbers
        if not is_plain(tangent):
            raise _misfit(name, self.name)
        return tangent

    def follow_numbers(self, tangent: UserValue, name: str) -> Any:
        if tangent is None:
            return None if is_integers(self.plain) else np.zeros_like(self.plain)[()]
        if is_pandas(tangent, "Series", "DataFrame"):
            _check_labels(self.given, tangent, name)
        elif isinstance(tangent, list | tuple) and np.ndim(self.plain):
            tangent = _stacked(tangent, name, self.name)
        elif isinstance(tangent, NUMBER) and isinstance(self.plain, np.ndarray):
            return tangent if self.plain.ndim else plain_array(np.asarray(tangent), name)
        elif not isinstance(tangent, np.ndarray | np.generic):
            return tangent
        tangent = plain_array(tangent, name)
        if tangent.dtype == bool and np.asarray(self.plain).dtype != bool:
            tangent = tangent.astype(float)
        return tangent[()] if isinstance(self.plain, NUMBER) and not tangent.ndim else tangent


class SparseLeaf(Leaf):
    """A SciPy matrix. Only its `data` has a derivative."""

    __slots__ = ()

    def restore(self, derivative: UserValue, inner: Change | None = None) -> Any:
        data = None if derivative is None else derivative[0]
        if data is None or self.plain.data.dtype.kind not in "fc":
            return None
        if inner:
            return inner(data)
        return with_data(self.given, data) if data.shape == self.plain.data.shape else data

    def follow(self, tangent: UserValue, role: str) -> Any:
        name = f"{role}{self.name}"
        if is_sparse(tangent):
            if not have_one_pattern(self.plain, as_tuple(tangent, name)):
                raise ActivityError(
                    f"`{name}` has another format or pattern than `{self.name}`. Fill in the "
                    f"`data` of make_zero({self.name}), or pass that array alone. [bad-tangent]"
                )
            tangent = tangent.data
        data = Leaf(f"{self.name}.data", self.given.data, self.plain.data).follow(tangent, role)
        return self.plain._make((data, None, None, (None, None)))


@dataclass(slots=True)
class Branch:
    name: str
    given: Any
    plain: Any
    children: list[Reading]
    build: Callable[[list[Any]], Any]  # the given kind of container, from its items
    keys: Sequence[str] | None = None  # None for a sequence

    def restore(self, derivative: UserValue, inner: Change | None = None) -> Any:
        nodes = trees.flatten(self, _open)
        parts = trees.align(nodes, derivative)
        return trees.fold(
            nodes,
            lambda leaf: leaf.value.restore(parts[leaf], inner),
            lambda node, items: node.value.build(items),
        )

    def follow(self, tangent: UserValue, role: str) -> Any:
        parts: dict[trees.Node, Any] = {}
        items: dict[trees.Node, Any] = {}

        def opens(node: trees.Node) -> trees.Kind | None:
            own, part = node.value, items[node.parent][node.key] if node.parent else tangent
            if isinstance(own, Leaf):
                parts[node] = own.follow(part, role)
                return None
            parts[node], items[node] = part, own._items(part, f"{role}{own.name}")
            return None if items[node] is None else _BRANCH

        def join(node: trees.Node, found: list[Any]) -> Any:
            is_model = node.value.keys is None and isinstance(parts[node], tuple)
            return trees.tuple_like(parts[node] if is_model else node.value.plain, found)

        return trees.fold(trees.flatten(self, opens), parts.__getitem__, join)

    def _items(self, tangent: UserValue, name: str) -> Sequence[Any] | None:
        """None for a tuple's misfit, which is refused later, by its type."""
        if tangent is None:
            return [None] * len(self.children)
        if self.keys is None:
            if isinstance(tangent, tuple | list) and len(tangent) == len(self.children):
                return tangent
            if isinstance(self.given, tuple) and is_plain(tangent):
                return None
            raise _misfit(name, self.name)
        if is_pandas(tangent, "Series", "DataFrame"):
            _check_labels(self.given, tangent, name)
            tangent = dict(tangent.items())
        fields = fields_of(tangent)
        if fields is None:
            raise _misfit(name, self.name)
        if odd := [key for key in (*self.keys, *fields) if (key in fields) != (key in self.keys)]:
            raise ActivityError(
                f"only one of `{self.name}` and `{name}` has the key {odd[0]!r}. Give them the "
                "same keys, with None for a constant. [bad-tangent]"
            )
        return [fields[key] for key in self.keys]


Reading = Leaf | Branch


_BRANCH = trees.Kind(lambda branch: enumerate(branch.children))


def _open(node: trees.Node) -> trees.Kind | None:
    return _BRANCH if isinstance(node.value, Branch) else None


def asks_for_derivative(integers: UserValue, tangent: UserValue) -> bool:
    return bool(np.any(tangent)) and not (tangent is integers and is_carrier(integers))


def refuse_doubtful(reading: Reading) -> None:
    """After `follow`."""
    for leaf in (node.value for node in trees.leaves(trees.flatten(reading, _open))):
        if leaf.is_doubtful:
            raise doubt_error(leaf.name)


def _are_equal_integers(own: UserValue, tangent: UserValue) -> bool:
    """Other than arrays. `make_zero` leaves them so, which a rebuilt tuple no longer shows."""
    are_integers = all(is_integers(np.asarray(each)) for each in (own, tangent))
    return are_integers and not isinstance(own, np.ndarray) and np.array_equal(own, tangent)


def _stacked(rows: Sequence[UserValue], name: str, own: str) -> Any:
    table = table_of_numbers(list(rows))
    if table is not None:
        return table
    if not all(isinstance(row, np.ndarray) and row.shape == rows[0].shape for row in rows):
        raise _misfit(name, own)
    return np.stack([plain_array(row, name) for row in rows])


def _check_labels(given: UserValue, tangent: UserValue, name: str) -> None:
    if is_pandas(given, "Series", "DataFrame") and not all(
        own.equals(other) for own, other in zip(given.axes, tangent.axes, strict=False)
    ):
        raise ActivityError(
            f"`{name}` has other labels than its argument, or has them in another order. Align it "
            "with `.reindex_like`, or pass its `.to_numpy()`. [bad-tangent]"
        )


def _misfit(name: str, own: str) -> ActivityError:
    return ActivityError(f"`{name}` does not have the structure of `{own}`. [bad-tangent]")
