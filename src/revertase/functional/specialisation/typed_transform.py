"""A transform matched to the types of one call: which values go to the kernel, and as what."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numba
from numba import types
from numba.core import errors

from revertase.annotations import Const
from revertase.arguments.binding import Call
from revertase.errors import ActivityError
from revertase.functional.source import parts_of
from revertase.functional.specialisation.behaviour import Behaviour, Key, behaviour_of, has_strided
from revertase.functional.specialisation.effects import Effects, effects_of
from revertase.functional.specialisation.fields import holds_fields, refuse_walks_over_keys
from revertase.functional.specialisation.operands import Operands, Value
from revertase.functional.transform import Derive, Operation, Transform, transform_of
from revertase.host.aliases import Dispatcher, NumbaType
from revertase.host.invalidation import on_recompilation
from revertase.host.structure import Part, fold, has_floats, map_type, tuple_like, with_originals
from revertase.modes import Mode
from revertase.target.extraction import Program
from revertase.target.frozen import watch


@dataclass(frozen=True)
class TypedTransform:
    """A transform at the types of one call: all that is needed to write its source."""

    transform: Transform
    kernel: Dispatcher  # what is differentiated: the transform's, or its gradient
    parameter_types: tuple[NumbaType, ...]  # of the generated function
    operands: Operands
    program: Program
    tangents: dict[int, Value]  # by position
    seeds: str | None
    effects: Effects | None  # only where the kernel may run more than once, or on copies

    @property
    def arity(self) -> int:
        return len(self.parameter_types)

    @property
    def result(self) -> Any:
        return map_type(self.program.return_type, types.unliteral)


def match_arguments(
    transform: Transform, parameter_types: Sequence[NumbaType]
) -> tuple[list[Value], tuple[int, ...], dict[int, Value], str | None]:
    """The kernel's arguments, the positions of those wanted, their tangents, and the seeds."""
    operation = transform.operation
    values, passed = _values(transform, parameter_types)
    seeds = None
    tangents: dict[int, Value] = {}
    if operation in (Operation.COLUMN_PRODUCTS, Operation.ROW_PRODUCTS):
        seeds, passed = values.pop(0).expression, passed - 1
    if operation is Operation.JVP:
        values, tangents = _primals_and_tangents(transform, *values)
        wanted = tuple(i for i in tangents if _may_have_derivative(values[i].type, transform))
    elif operation is Operation.VJP:
        values = values[not transform.is_bound :]
        own = range(transform.is_bound, len(values))
        wanted = tuple(i for i in own if has_floats(values[i].type))
        wanted = wanted or tuple(i for i in own if _may_have_derivative(values[i].type, transform))
    else:
        if transform.is_bound:
            values[0] = values[0].item(0)
        if operation is Operation.HVP:
            if passed < 2 + transform.is_bound:
                raise no_vector(transform)
            tangents, passed = (
                {int(transform.is_bound): values.pop(1 + transform.is_bound)},
                passed - 1,
            )
        wanted = transform.positions(passed, len(values))
        values = values[: max(passed, max(wanted) + 1)]
    return values, wanted, tangents, seeds


def specialise(
    transform: Transform, parameter_types: Sequence[NumbaType], derive: Derive
) -> TypedTransform:
    """Types the kernel. What is compiled from the result is retired when the kernel changes."""
    operation, kernel = transform.operation, transform.kernel
    values, wanted, tangents, seeds = match_arguments(transform, parameter_types)
    names = argument_names(kernel, len(values))
    _check_types(names, values, wanted, tangents, transform)
    if operation in (Operation.HESSIAN, Operation.HVP) or transform.of_gradient:
        argnums = wanted if isinstance(transform.argnums, tuple) else wanted[0]
        kernel = derive(
            Transform(
                Operation.GRAD,
                kernel,
                argnums,
                check_hazards=transform.check_hazards,
                keeps_integers=transform.keeps_integers,
            )
        )

    choices = _promotions(
        values,
        () if transform.keeps_integers else wanted,
        tangents if operation is Operation.JVP else {},
    )
    numba_types, behaviour = _first_that_types(kernel, values, choices)
    if any(map(holds_fields, numba_types)):
        refuse_walks_over_keys(behaviour.program)
    if operation is Operation.JVP:
        wanted = tuple(i for i in wanted if has_floats(numba_types[i]))
    watch(behaviour.program, on_recompilation)
    program = behaviour.program
    may_copy = behaviour.written or has_strided(numba_types)
    effects = effects_of(program) if operation.has_lanes or may_copy else None
    calls_back = bool(effects and (effects.asks_python or effects.calls_c))
    operands = Operands(
        tuple(names),
        tuple(values),
        numba_types,
        wanted,
        behaviour.written,
        calls_back,
        behaviour.depends_on_layout,
    )
    return TypedTransform(
        transform, kernel, tuple(parameter_types), operands, program, tangents, seeds, effects
    )


def plain_type(numba_type: NumbaType) -> Any:
    """The type of a parameter's variable, with the CPU's dispatchers for any twins."""
    if isinstance(numba_type, types.Omitted):
        numba_type = numba.typeof(numba_type.value)
    return with_originals(numba_type)


def _values(transform: Transform, parameter_types: Sequence[NumbaType]) -> tuple[list[Value], int]:
    """One for each argument, and how many of them come before the trailing defaults."""
    values: list[Value] = []
    passed = 0
    for i, (parameter, numba_type) in enumerate(
        zip(transform.parameters(), parameter_types, strict=True)
    ):
        whole = Value(f"p{i}", plain_type(numba_type), (i,))
        values += _items(whole) if parameter.kind is parameter.VAR_POSITIONAL else [whole]
        is_empty = parameter.kind is parameter.VAR_POSITIONAL and not len(numba_type)
        if not isinstance(numba_type, types.Omitted) and not is_empty:
            passed = len(values)
    return values, passed


def _items(value: Value) -> list[Value]:
    return [value.item(i) for i in range(len(value.type.types))]


def _primals_and_tangents(
    transform: Transform, f: Value, primals: Value, tangents: Value
) -> tuple[list[Value], dict[int, Value]]:
    are_tuples = all(isinstance(value.type, types.BaseTuple) for value in (primals, tangents))
    if not are_tuples or len(primals.type) != len(tangents.type):
        raise unpaired_tangents()
    numbered = enumerate(_items(tangents), int(transform.is_bound))
    given = {i: tangent for i, tangent in numbered if tangent.type != types.none}
    return [f] * transform.is_bound + _items(primals), given


def _check_types(
    names: Sequence[str],
    values: Sequence[Value],
    wanted: Sequence[int],
    tangents: dict[int, Value],
    transform: Transform,
) -> None:
    labelled = list(zip(names, values, strict=False))
    labelled += [(f"the tangent of {names[i]}", tangent) for i, tangent in tangents.items()]
    for name, value in labelled:
        for part in parts_of(value.type, name):
            if part.type == types.pyobject:
                raise untyped(part.name)
    # A tangent of integers, such as `make_zero` carries along, asks for no derivative.
    asked = [
        i
        for i, t in tangents.items()
        if transform.operation is Operation.JVP and has_floats(t.type)
    ]
    for position in (*wanted, *asked):
        given = types.unliteral(values[position].type)
        if not _may_have_derivative(given, transform):
            what = f"an array of {given.dtype}" if isinstance(given, types.Array) else given
            raise ActivityError(
                f"argument `{names[position]}` is {what}, which has no derivative. Convert it to "
                "float, or differentiate with respect to another argument. [not-float]"
            )


def _is_numbers(numba_type: NumbaType) -> bool:
    """Fields do not count: their integers have been converted already, or are meant to stay."""
    are_numbers = all(isinstance(part.type, types.Number) for part in parts_of(numba_type))
    return are_numbers and not holds_fields(numba_type)


def _may_have_derivative(numba_type: NumbaType, transform: Transform) -> bool:
    return has_floats(numba_type) or (_is_numbers(numba_type) and not transform.keeps_integers)


def _promotions(
    values: Sequence[Value], wanted: Sequence[int], tangents: dict[int, Value]
) -> list[frozenset[Key]]:
    """Sets of integers to take as floats, best first.

    As `Active` has it, they are those in arguments that hold nothing but numbers. If the kernel
    needs a count or an index there, it stays one, so long as something else is differentiated.
    """

    def integers(i: int, numba_type: NumbaType) -> frozenset[Key]:
        return frozenset(
            (i, p.path) for p in parts_of(numba_type) if isinstance(p.type, types.Integer)
        )

    mixed = {i for i in wanted if has_floats(values[i].type)}
    given = {key for i, tangent in tangents.items() for key in integers(i, tangent.type)}
    found = frozenset(
        key
        for i in wanted
        if _is_numbers(values[i].type)
        for key in integers(i, values[i].type)
        if not (key in given and i in mixed)  # `make_zero` carries it along in the tangent
    )
    optional = {key for key in found if key[0] in mixed or (tangents and mixed and not key[1])}
    return list(dict.fromkeys([found, found - (optional & given), found - optional]))


def _first_that_types(
    kernel: Dispatcher, values: Sequence[Value], promotions: Sequence[frozenset[Key]]
) -> tuple[tuple[Any, ...], Behaviour]:
    failures = []
    for promoted in promotions:
        try:
            return _study(kernel, values, promoted)
        except errors.TypingError as failure:
            failures.append(failure)
    if promotions[-1] and _takes_integers(kernel, values):
        name = argument_names(kernel, len(values))[min(promotions[-1])[0]]
        raise ActivityError(
            f"argument `{name}` is an integer, and `{kernel.py_func.__qualname__}` does not "
            "compile with a float in its place.\n  Fix: differentiate with respect to another "
            "argument. [not-float]"
        ) from failures[0]
    raise failures[0]


def _takes_integers(kernel: Dispatcher, values: Sequence[Value]) -> bool:
    try:
        _study(kernel, values, frozenset())
    except errors.TypingError:
        return False
    return True


def _study(
    kernel: Dispatcher, values: Sequence[Value], promoted: frozenset[Key]
) -> tuple[tuple[Any, ...], Behaviour]:
    def converted(position: int) -> Any:
        return fold(
            Part("", values[position].type),
            lambda p: types.float64 if (position, p.path) in promoted else types.unliteral(p.type),
            lambda part, items: tuple_like(part.type, items),
        )

    numba_types = [converted(position) for position in range(len(values))]
    while True:
        try:
            is_pure = transform_of(kernel) is not None
            return tuple(numba_types), behaviour_of(kernel, numba_types, is_pure=is_pure)
        except errors.ForceLiteralArg as request:
            for i in request.requested_args:
                if isinstance(values[i].type, types.Literal) and numba_types[i] != values[i].type:
                    numba_types[i] = values[i].type
                elif values[i].expression[1:].isdigit() and numba_types[i] != types.float64:
                    raise errors.ForceLiteralArg({int(values[i].expression[1:])}) from None
                else:
                    raise ActivityError(
                        f"`{kernel.py_func.__qualname__}` is compiled anew for each value of "
                        f"argument {i}. Wrap it, and pass a constant. [not-constant]"
                    ) from None


def unpaired_tangents() -> ActivityError:
    return ActivityError(
        "`jvp` takes `primals` and `tangents` as tuples of one length, with an entry for each "
        "argument. Use None as the tangent of a constant. [bad-tangent]"
    )


def untyped(name: str, detail: str = "") -> ActivityError:
    return ActivityError(
        f"argument `{name}`{detail} has a type that Numba cannot take. Pass numbers and NumPy "
        "arrays, or tuples, lists, dictionaries or dataclasses of them. [arg-type]"
    )


def no_vector(transform: Transform) -> ActivityError:
    return ActivityError(f"`{transform.name}` takes `(x, v, *rest)`. Pass x and v. [arg-count]")


@functools.cache
def argument_names(kernel: Dispatcher, count: int) -> list[str]:
    return Call(Mode.Forward, kernel, None, (Const,) * count, ()).argument_names()
