"""The integers of a call that its types alone do not settle.

One that is taken as a float may be too large, and one that is not may have a tangent. From Python,
such a call is diverted to the converted route. In compiled code it is refused.
"""

from collections.abc import Iterator
from functools import reduce

from numba import types

from revertase.call.screening import Integers
from revertase.errors import ActivityError
from revertase.functional.source import Source, parts_of
from revertase.functional.specialisation.operands import Value, holds_integers
from revertase.functional.specialisation.typed_transform import TypedTransform
from revertase.host.aliases import NumbaType, UserValue
from revertase.host.large_integers import is_rounded, may_be_large, refuse_rounded, rounding_error
from revertase.host.structure import Part
from revertase.runtime.intrinsics import emitted


def write_checks(typed: TypedTransform, source: Source, is_interpreted: bool) -> None:
    for name, value in _promoted(typed):
        source.add(source.call(_checker(name, is_interpreted), value.expression))
    for part, *values in _with_tangents(typed):
        given, tangent = (each.expression for each in values)
        # `make_zero` carries integers along as they are.
        if isinstance(part.type, types.Array):
            asks = f"{tangent}.ctypes.data != {given}.ctypes.data and {tangent}.any()"
        else:
            asks = f"{tangent} != 0 and {tangent} != {given}"
        message = f"argument `{part.name}` is used as an integer, but its tangent is not 0."
        source.raise_if(asks, ActivityError(f"{message} Pass None, or floats. [bad-tangent]"))


def to_screen(typed: TypedTransform) -> Integers:
    if typed.transform.keeps_integers:
        return Integers()
    return Integers(
        tuple(given.path for _, given in _promoted(typed)),
        tuple(
            tangent.path
            for part, _, tangent in _with_tangents(typed)
            if part.path and isinstance(part.type, types.Integer)
        ),
    )


def _promoted(typed: TypedTransform) -> Iterator[tuple[str, Value]]:
    for (position, path), part in typed.operands.promoted().items():
        if may_be_large(part.type):
            yield part.name, reduce(Value.item, path, typed.operands.given[position])


def _with_tangents(typed: TypedTransform) -> Iterator[tuple[Part, Value, Value]]:
    """Each integer or array of them that has a tangent of its form, and both values."""
    operands = typed.operands
    for position, tangent in typed.tangents.items():
        given = {part.path: part.type for part in parts_of(tangent.type)}
        for part in operands.parts([position]).values():
            form = types.Array if isinstance(part.type, types.Array) else types.Number
            is_alike = isinstance(part.type, form) and isinstance(given.get(part.path), form)
            if is_alike and holds_integers(part.type):
                roots = operands.given[position], tangent
                own, its_tangent = (reduce(Value.item, part.path, root) for root in roots)
                yield part, own, its_tangent


def _checker(name: str, is_interpreted: bool) -> object:
    def check(integer: UserValue) -> None:
        if is_rounded(integer):
            raise rounding_error(name)

    def signature_for(numba_type: NumbaType) -> object:
        return types.none(types.unliteral(numba_type))

    @emitted(signature_for)
    def emit(call):  # type: ignore[no-untyped-def]
        root = Part(name, call.signature.args[0])
        refuse_rounded(call.context, call.builder, root, call.operands[0])
        return call.context.get_dummy_value()

    return check if is_interpreted else emit
