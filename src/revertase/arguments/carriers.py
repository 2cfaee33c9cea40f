"""Carriers: the arrays, tuples and lists in which `make_zero` has left a primal's integers.

As a tangent, such an integer is a zero, and only its carrier tells it from one that was meant.
"""

import gc
import sys
from collections.abc import Iterable
from numbers import Number
from weakref import WeakValueDictionary

import numpy as np

from revertase.arguments import trees
from revertase.errors import ActivityError
from revertase.host.aliases import UserValue
from revertase.memory import Array

_arrays: WeakValueDictionary[int, Array] = WeakValueDictionary()
_sequences: dict[int, object] = {}  # which can have no weak reference; each before its items
_survivors = 0  # of the last purge


def is_integers(value: object) -> bool:
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "iu"
    return type(value) is int


def note_arrays(arrays: Iterable[Array]) -> None:
    _arrays.update((id(each), each) for each in arrays if is_integers(each))


def note_sequences(shadow: object) -> None:
    nodes = trees.flatten(shadow, shared=(tuple, list, dict))
    holders: set[trees.Node | None] = set()
    for node in reversed(nodes):
        if node in holders or _is_integer(node.value):
            holders.add(node.parent)
    kinds = trees.TUPLE, trees.LIST
    if found := [node.value for node in nodes if node in holders and node.kind in kinds]:
        if _purge not in gc.callbacks:
            gc.callbacks.append(_purge)
        if len(_sequences) >= 2 * _survivors:
            _purge()
        _sequences.update((id(each), each) for each in found)


def is_carrier(value: object) -> bool:
    return id(value) in _arrays or id(value) in _sequences


def doubt_error(name: str) -> ActivityError:
    return ActivityError(
        f"the tangent of `{name}` equals it, and both are integers, so it may be meant as a "
        "constant. Pass 0 for one, or make both floats for a direction. [bad-tangent]"
    )


def has_carrier_like(*numbers: complex) -> bool:
    """For compiled code, where a tuple is only its numbers and its arrays' addresses."""
    _purge()
    tuples = [*zip(list(_arrays.values())), *_sequences.values()]
    return any(isinstance(each, tuple) and _as_numbers(each) == numbers for each in tuples)


def _as_numbers(items: tuple[object, ...]) -> tuple[object, ...]:
    kept = (each for each in items if isinstance(each, np.ndarray | Number | np.bool_))
    return tuple(each.ctypes.data if isinstance(each, np.ndarray) else each for each in kept)


def with_zeros(primal: UserValue, tangent: UserValue) -> object:
    """`tangent`, with 0 for each integer that a tuple or a list still carries from `primal`."""
    if not (_sequences and _holds_carrier(tangent)):
        return tangent
    nodes = trees.flatten(tangent)
    try:
        own = trees.align(nodes, primal)
    except (LookupError, TypeError):  # it has another structure, which is refused later
        return tangent
    carried = (
        leaf
        for leaf in trees.leaves(nodes)
        if leaf.parent and is_carrier(leaf.parent.value) and _is_integer(leaf.value)
    )
    zeros = {n: type(n.value)(0) for n in carried if np.array_equal(own[n], n.value)}
    return trees.rebuild(nodes, zeros, copies=True)


def _holds_carrier(tangent: object) -> bool:
    """Each `jvp` asks, so it opens tuples alone. A list that holds a carrier is one too."""
    pending = [tangent]
    for each in pending:  # grows meanwhile
        if id(each) in _sequences:
            return True
        if isinstance(each, tuple):
            pending += each
    return False


def _is_integer(value: object) -> bool:
    return is_integers(value) and not isinstance(value, np.ndarray)


def _purge(phase: str = "start", info: dict[str, int] | None = None) -> None:
    """Drop those that nothing else holds. The collector calls it too, so they go as cycles do."""
    global _survivors
    if phase == "start" and (info is None or info["generation"] == 2):
        for key in list(_sequences):
            if sys.getrefcount(_sequences.get(key)) <= 2:
                _sequences.pop(key, None)
        _survivors = len(_sequences)
