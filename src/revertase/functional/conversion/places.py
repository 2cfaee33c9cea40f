"""The arguments that are differentiated, and those of them whose integers stand for floats.

Among numbers alone, and beside floats in what Numba takes as it is, `specialise` decides that.
"""

import functools
from collections.abc import Sequence
from enum import Enum, auto

from numba import types

from revertase.arguments.carriers import is_integers
from revertase.functional.conversion.plain import fields_of, is_plain
from revertase.functional.conversion.python_calls import PythonCall
from revertase.functional.conversion.reading import Kept, Place, Reader
from revertase.functional.conversion.restoring import asks_for_derivative
from revertase.functional.source import parts_of
from revertase.functional.specialisation.value_types import type_of
from revertase.functional.transform import Operation
from revertase.host.aliases import NumbaType, UserValue
from revertase.host.structure import has_floats


class _Content(Enum):
    FLOATS = auto()
    NUMBERS = auto()  # integers, by value
    INTEGERS = auto()  # in arrays or lists
    OTHER = auto()
    UNCONVERTED = auto()


def places_of(call: PythonCall) -> list[Place]:
    contents = {i: _content(call.values[i]) for i in call.wanted}
    wanted = set(contents)
    if call.transform.operation is Operation.VJP:
        wanted = _pulled_back(call, contents)
    elif call.transform.operation is Operation.JVP:
        integers = {i for i in wanted if contents[i] is _Content.INTEGERS}
        if integers != wanted:
            wanted -= {i for i in integers if not _has_tangent(call.values[i], call.tangents[i])}
    promoting = {i for i in wanted if contents[i] in (_Content.INTEGERS, _Content.UNCONVERTED)}
    mixed = {  # whose integers would otherwise be constants
        i
        for i in wanted & call.tangents.keys()
        if contents[i] is _Content.FLOATS and _has_tangent(call.values[i], call.tangents[i])
    }
    if mixed:  # so that `specialise` is left none to decide
        promoting, mixed = wanted, {i for i in wanted if contents[i] is _Content.FLOATS}
    return [
        Place(name, (i,), i in wanted, i in promoting, carries=i in mixed)
        for i, name in enumerate(call.names)
    ]


def around_large_integers(call: PythonCall, places: Sequence[Place], seen: Reader) -> list[Place]:
    """The places again, once a reading has `seen` some. No integer is left to `specialise`."""

    def kept(i: int) -> Kept:
        is_constant = i in call.tangents and not _has_tangent(call.values[i], call.tangents[i])
        if i in seen.with_large and (i in seen.with_floats or is_constant):
            return Kept.NUMBERS
        return Kept.LARGE if i in seen.with_rounded else Kept.NONE

    return [
        place._replace(
            promotes=True,
            kept=kept(i),
            carries=(i in seen.with_floats and not place.promotes) or place.carries,
        )
        if place.is_wanted
        else place
        for i, place in enumerate(places)
    ]


def _content(value: object) -> _Content:
    if not is_plain(value):
        return _Content.UNCONVERTED
    return _content_of_type(type_of(value))


@functools.cache
def _content_of_type(numba_type: NumbaType) -> _Content:
    if has_floats(numba_type):
        return _Content.FLOATS
    parts = [part.type for part in parts_of(numba_type)]
    if all(isinstance(part, types.Number) for part in parts):
        return _Content.NUMBERS
    is_held = any(isinstance(part, types.Array | types.List) for part in parts)
    return _Content.INTEGERS if is_held else _Content.OTHER


def _pulled_back(call: PythonCall, contents: dict[int, _Content]) -> set[int]:
    """The arguments that have floats; failing those, the integers; failing those, all."""

    def has_any(i: int) -> bool:
        if contents[i] is not _Content.UNCONVERTED:
            return contents[i] is _Content.FLOATS
        return has_floats(type_of(Reader().read(call.values[i], Place(call.names[i], ())).plain))

    numbers = {i for i in contents if contents[i] is _Content.NUMBERS}
    return set(filter(has_any, contents)) or numbers or set(contents)


def _has_tangent(integers: UserValue, tangent: UserValue) -> bool:
    pairs = [(integers, tangent)]
    for own, given in pairs:  # grows meanwhile
        is_of_rows = isinstance(own, list) and bool(own) and isinstance(own[0], tuple)
        if (is_of_rows or isinstance(own, tuple)) and isinstance(given, tuple | list):
            pairs += zip(own, given, strict=False)
        elif (fields := fields_of(own)) is not None:
            others = fields_of(given) or {}
            pairs += ((each, others.get(key)) for key, each in fields.items())
    return any(
        asks_for_derivative(own, given)
        for own, given in pairs
        if is_integers(own) or _is_list_of_integers(own)
    )


def _is_list_of_integers(value: object) -> bool:
    return isinstance(value, list) and bool(value) and is_integers(value[0])
