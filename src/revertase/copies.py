"""Deep copies of arguments that keep their sharing and overlap, and a walk of their leaves."""

from __future__ import annotations

from collections.abc import Callable, MutableMapping, MutableSequence
from typing import Any, TypeVar, cast

import numpy as np

from revertase.memory import Array, byte_bounds, overlaps_itself, zeros_laid_out_like
from revertase.shadows import make_zero

T = TypeVar("T")


def map_leaves(change: Callable[..., Any], name: str, root: Any, *others: Any) -> Any:
    """Put `change(name, leaf, *other_leaves)` in place of each leaf. `others` mirror `root`.

    Tuples are rebuilt. Other containers are updated in place, once each.
    """
    seen: dict[int, Any] = {}

    def visit(label: str, part: Any, *mirrors: Any) -> Any:
        if isinstance(part, tuple):
            fields = getattr(part, "_fields", None)
            items = [
                visit(f"{label}.{fields[i]}" if fields else f"{label}[{i}]", *group)
                for i, group in enumerate(zip(part, *mirrors, strict=True))
            ]
            return getattr(part, "_make", tuple)(items)
        if not isinstance(part, MutableMapping | MutableSequence):
            return change(label, part, *mirrors)
        if id(part) not in seen:
            seen[id(part)] = part
            for key in list(part) if isinstance(part, MutableMapping) else range(len(part)):
                old = part[key]
                new = visit(f"{label}[{key!r}]", old, *(mirror[key] for mirror in mirrors))
                if new is not old:
                    part[key] = new
        return part

    return visit(name, root, *others)


def named_leaves(name: str, root: object) -> dict[str, Any]:
    """Each leaf, by the expression with which the user would reach it."""
    found: dict[str, Any] = {}
    map_leaves(found.setdefault, name, root)
    return found


def copy_of(value: T) -> T:
    """A writable copy whose parts are shared, or overlap, as those of `value` do."""
    arrays = [leaf for leaf in named_leaves("", value).values() if isinstance(leaf, np.ndarray)]
    copies = dict(zip(map(_geometry, arrays), copy_arrays(arrays), strict=True))

    def fill(_: str, zero: Any, original: Any) -> Any:
        if isinstance(original, np.ndarray):
            return copies[_geometry(original)]
        return original.copy() if isinstance(original, np.void) else original

    return cast(T, map_leaves(fill, "", make_zero(value), value))


def copy_arrays(arrays: list[Array]) -> list[Array]:
    """Copies with the same strides and overlap, except that a broadcast array is expanded."""
    clusters: list[list[int]] = []
    end = 0
    for i in sorted(range(len(arrays)), key=lambda i: byte_bounds(arrays[i])):
        if not overlaps_itself(arrays[i]):
            low, high = byte_bounds(arrays[i])
            if not clusters or low >= end:
                clusters.append([])
            clusters[-1].append(i)
            end = max(end, high)
    copies: dict[int, Array] = {}
    for cluster in clusters:
        copies.update(zip(cluster, zeros_laid_out_like([arrays[i] for i in cluster]), strict=True))
    for i, copy in copies.items():
        copy[...] = arrays[i]
    return [copies[i] if i in copies else array.copy() for i, array in enumerate(arrays)]


def _geometry(array: Array) -> tuple[Any, ...]:
    """Identifies a view: a typed container makes a new Python object for it at each access."""
    return byte_bounds(array), array.shape, array.strides, array.dtype
