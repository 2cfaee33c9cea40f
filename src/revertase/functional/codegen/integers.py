"""The integers of a call that its types alone do not settle.

One that is taken as a float may be too large, and one that is not may have a tangent. From Python,
such a call is diverted to the converted route. In compiled code it is refused.
"""

from collections.abc import Iterable, Iterator
from functools import reduce

from numba import types
from numba.core import cgutils, errors

from revertase.arguments.carriers import doubt_error, has_carrier_like
from revertase.call.screening import Integers
from revertase.errors import ActivityError, RevertaseError
from revertase.functional.source import Source, parts_of, tuple_of
from revertase.functional.specialisation.behaviour import Key
from revertase.functional.specialisation.operands import Value, holds_integers
from revertase.functional.specialisation.typed_transform import TypedTransform
from revertase.host.aliases import NumbaType, UserValue
from revertase.host.disk.anchors import load_address
from revertase.host.large_integers import is_rounded, may_be_large, refuse_rounded, rounding_error
from revertase.host.structure import Part, fold, map_type, tuple_like
from revertase.runtime.intrinsics import emitted
from revertase.target.context import RawContext
from revertase.target.extraction import extract


def write_checks(typed: TypedTransform, source: Source, is_interpreted: bool) -> None:
    for name, value in _promoted(typed):
        source.add(source.call(_checker(name, is_interpreted), value.expression))
    for key, part, own, tangent in _with_tangents(typed):
        is_array = isinstance(part.type, types.Array)
        suffix = ".ctypes.data" if is_array else ""
        is_own = f"{tangent.expression}{suffix} == {own.expression}{suffix}"
        with source.block(f"if {tangent.expression}{'.any()' if is_array else ' != 0'}"):
            message = f"argument `{part.name}` is used as an integer, but its tangent is not 0."
            error = ActivityError(f"{message} Pass None, or floats. [bad-tangent]")
            # `make_zero` carries integers along as they are.
            source.raise_if(f"not {is_own}" if holds_integers(tangent.type) else "True", error)
            if not is_interpreted and (is_array or part.path) and _may_be_float(typed, key):
                parent = reduce(Value.item, part.path[:-1], typed.tangents[key[0]])
                items = [tangent] if is_array else map(parent.item, range(len(parent.type)))
                is_carried = source.call(_has_carrier_like, tuple_of(_as_numbers(items)))
                source.raise_if(f"not {is_carried}", doubt_error(part.name))


def _may_be_float(typed: TypedTransform, key: Key) -> bool:
    """Whether the kernel would compile with floats in place of these integers."""

    def leaf(part: Part) -> NumbaType:
        if part.path != key[1]:
            return part.type
        is_array = isinstance(part.type, types.Array)
        return part.type.copy(dtype=types.float64) if is_array else types.float64

    given = list(typed.operands.types)
    given[key[0]] = fold(Part("", given[key[0]]), leaf, lambda p, items: tuple_like(p.type, items))
    try:
        extract(typed.kernel, tuple(given))
    except (errors.NumbaError, RevertaseError):
        return False
    return True


def _as_numbers(items: Iterable[Value]) -> Iterator[str]:
    for each in items:
        if isinstance(each.type, types.Array | types.Number | types.Boolean):
            yield each.expression + ".ctypes.data" * isinstance(each.type, types.Array)


@emitted(lambda numbers: types.boolean(map_type(numbers, types.unliteral)))
def _has_carrier_like(call):  # type: ignore[no-untyped-def]
    """Asks Python, which a function that is being differentiated cannot."""
    context, builder = call.context, call.builder
    if isinstance(context, RawContext):
        return cgutils.false_bit
    python = context.get_python_api(builder)
    gil = python.gil_ensure()
    numbers = python.from_native_value(call.signature.args[0], call.operands[0])
    answer = python.call(load_address(builder, has_carrier_like), numbers)
    is_true = builder.icmp_unsigned("==", answer, load_address(builder, True))
    python.decref(numbers)
    python.decref(answer)
    python.gil_release(gil)
    with cgutils.if_unlikely(builder, cgutils.is_null(builder, answer)):
        context.call_conv.return_exc(builder)
    return is_true


def to_screen(typed: TypedTransform) -> Integers:
    if typed.transform.keeps_integers:
        return Integers()
    return Integers(
        tuple(given.path for _, given in _promoted(typed)),
        tuple(
            tangent.path
            for _, part, _, tangent in _with_tangents(typed)
            if part.path and isinstance(part.type, types.Integer)
        ),
    )


def _promoted(typed: TypedTransform) -> Iterator[tuple[str, Value]]:
    for (position, path), part in typed.operands.promoted().items():
        if may_be_large(part.type):
            yield part.name, reduce(Value.item, path, typed.operands.given[position])


def _with_tangents(typed: TypedTransform) -> Iterator[tuple[Key, Part, Value, Value]]:
    """Each integer or array of them that has a tangent of its form, and both values."""
    operands = typed.operands
    for position, tangent in typed.tangents.items():
        given = {part.path: part.type for part in parts_of(tangent.type)}
        for key, part in operands.parts([position]).items():
            form = types.Array if isinstance(part.type, types.Array) else types.Number
            is_alike = isinstance(part.type, form) and isinstance(given.get(part.path), form)
            if is_alike and holds_integers(part.type):
                roots = operands.given[position], tangent
                own, its_tangent = (reduce(Value.item, part.path, root) for root in roots)
                yield key, part, own, its_tangent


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
