"""Building and clearing shadows."""

from __future__ import annotations

from collections.abc import Mapping
from enum import Enum
from typing import Any, TypeVar, cast

import numpy as np

from revertase.errors import ActivityError, NotDifferentiableError
from revertase.memory import Array, byte_bounds, float_views, overlaps_itself, zeros_laid_out_like

T = TypeVar("T")

_INEXACT = float | complex | np.inexact
_CARRIED = int | str | bytes | range | slice | Enum | np.generic | np.dtype | None


def make_zero(value: T) -> T:
    """A zero shadow of `value`. Parts that are shared, or overlap, are so in the shadow too.

    Integers, strings and functions are carried along. An array's shadow has its strides.
    """
    parts = _parts(value)
    shadows: dict[int, Any] = {}
    for cluster in _clusters([part for part in parts if _is_float_array(part)]):
        for array, shadow in zip(cluster, zeros_laid_out_like(cluster), strict=True):
            shadows[id(array)] = shadow
    for part in parts:
        if isinstance(part, list | dict):
            shadows[id(part)] = part.copy()
        elif isinstance(part, np.void) or (_is_float_array(part) and overlaps_itself(part)):
            shadows[id(part)] = part.copy()  # the elements of a shadow must be distinct
            _clear(np.asarray(shadows[id(part)]))
        elif _is_float_array(part) and part.dtype.fields is not None:
            shadows[id(part)][...] = part
            _clear(shadows[id(part)])
    return cast(T, _assemble(parts, shadows))


def zero_(shadow: object) -> None:
    """Clear a shadow in place. Floats that an outermost tuple holds by value cannot be cleared."""
    if isinstance(shadow, _INEXACT):
        raise ActivityError("a scalar cannot be cleared in place. Use make_zero(value).")
    parts = _parts(shadow)
    arrays = [np.asarray(part) for part in parts if isinstance(part, np.ndarray | np.void)]
    if any(float_views(array) and not array.flags.writeable for array in arrays):
        raise ActivityError("the shadow holds a read-only array. Use make_zero(value).")
    for array in arrays:
        _clear(array)
    _assemble(parts, {id(part): part for part in parts if isinstance(part, list | dict)})


def _is_float_array(value: object) -> bool:
    return isinstance(value, np.ndarray) and bool(float_views(value))


def _clear(array: Array) -> None:
    for view in float_views(array):
        view[...] = 0


def _parts(root: object) -> list[Any]:
    """Each part once, the root first."""
    parts = [root]
    seen = {id(root)}
    for part in parts:
        if isinstance(part, tuple | list | dict):
            for item in part.values() if isinstance(part, dict) else part:
                if id(item) not in seen:
                    seen.add(id(item))
                    parts.append(item)
        elif not _is_leaf(part):
            raise NotDifferentiableError(
                f"a {type(part).__name__} cannot have a shadow yet.\n"
                "  Fix: hold its floats in arrays, tuples, lists or dictionaries."
            )
    return parts


def _is_leaf(value: object) -> bool:
    if isinstance(value, np.ndarray):
        return not value.dtype.hasobject
    return isinstance(value, _INEXACT | _CARRIED) or callable(value)


def _clusters(arrays: list[Array]) -> list[list[Array]]:
    """The arrays that do not overlap themselves, grouped where their bytes interleave."""
    clusters: list[list[Array]] = []
    end = 0
    for array in sorted(arrays, key=byte_bounds):
        if not overlaps_itself(array):
            low, high = byte_bounds(array)
            if not clusters or low >= end:
                clusters.append([])
            clusters[-1].append(array)
            end = max(end, high)
    return clusters


def _assemble(parts: list[Any], mutable: Mapping[int, Any]) -> object:
    """The root's shadow, given those of its arrays, and its lists and dictionaries to refill."""
    shadows = dict(mutable)
    for part in parts:
        if not isinstance(part, tuple):
            shadows.setdefault(id(part), type(part)(0) if isinstance(part, _INEXACT) else part)
    # Every cycle passes through a list or a dictionary, so tuples can be built from the inside out.
    pending = [part for part in parts if isinstance(part, tuple)]
    while pending:
        part = pending.pop()
        if id(part) in shadows:
            continue
        missing = [item for item in part if id(item) not in shadows]
        if missing:
            pending += [part, *missing]
        else:
            items = [shadows[id(item)] for item in part]
            shadows[id(part)] = getattr(part, "_make", tuple)(items)
    for part in parts:
        if isinstance(part, list):
            shadows[id(part)][:] = [shadows[id(item)] for item in part]
        elif isinstance(part, dict):
            shadows[id(part)].update({key: shadows[id(item)] for key, item in part.items()})
    return shadows[id(parts[0])]
