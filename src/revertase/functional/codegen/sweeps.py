"""The bodies of the derived functions that need one sweep: gradients, `jvp`, `hvp` and `vjp`."""

from typing import Any

import numpy as np
from numba import types

from revertase.arguments.carried_integers import without_integers
from revertase.arguments.leaves import SCALAR, all_real_views, map_leaves
from revertase.errors import ActivityError
from revertase.functional.codegen.writer import Names, Writer
from revertase.functional.source import Source, item, tuple_of
from revertase.functional.specialisation.operands import holds_integers, is_container
from revertase.functional.specialisation.typed_transform import TypedTransform
from revertase.functional.transform import Operation
from revertase.host.aliases import NumbaType, UserValue
from revertase.host.structure import (
    Part,
    converts,
    has_floats,
    is_float_array,
    is_inexact,
    nodes,
    reachable_types,
)
from revertase.modes import Mode
from revertase_passes.marks.messages import IS_JOINED


def write_gradient(typed: TypedTransform, writer: Writer) -> None:
    source, transform = writer.source, typed.transform
    with_value = transform.operation is Operation.VALUE_AND_GRAD
    value_type = _value_type(typed)
    primals = writer.primals()
    shadows = writer.zeros(primals)
    kernel = _storing_value(typed) if transform.has_aux else typed.kernel
    if transform.has_aux:
        slot = writer.reverse_through_slot(kernel, primals, shadows, value_type)
        returned = f"({slot}[0], value), {{}}" if with_value else "{}, value"
    elif with_value:
        call = writer.autodiff(Mode.ReverseWithPrimal, kernel, primals, shadows)
        source.add(f"entries, value = {call}")
        returned = "value, {}"
    else:
        source.add(f"entries = {writer.autodiff(Mode.Reverse, kernel, primals, shadows)}")
        returned = "{}"
    adjoints = _without_integers(writer, source, writer.adjoints(shadows))
    source.add(f"return {returned.format(by_argnums(typed, source, adjoints))}")


def write_tangent(typed: TypedTransform, writer: Writer) -> None:
    """Tangents are copied into shadows, so any layout or dtype will do, and none is written."""
    source, operands = writer.source, typed.operands
    primals = writer.primals()
    shadows = writer.zeros(primals)
    joined = []
    for position, tangent in typed.tangents.items():
        name = operands.names[position]
        if position not in operands.wanted:
            if isinstance(operands.types[position], types.Integer):
                cause = "is used as an integer, but its tangent is not 0. Pass None"
                source.raise_if(f"{tangent.expression} != 0", _misfit(name, cause))
            continue
        _check_tangent(Part(name, operands.types[position]), tangent.type)
        for key, part in operands.parts([position]).items():
            given = item(tangent.expression, part.path)
            if is_inexact(part.type) or is_float_array(part.type):
                error = _misfit(part.name, "and its tangent differ in shape. Make them the same")
                writer.load(shadows, key, given, error)
            elif writer.is_interpreted and has_floats(part.type):
                loaded = source.call(_load, source.constant(part.name), shadows[key], given)
                shadows[key] = source.assign(loaded)
            if key in writer.joined and has_floats(part.type):
                joined.append((source.constant(part.name), shadows[key], given))
    for check in joined:
        source.add(source.call(_check_intact, *check))
    if typed.transform.operation is Operation.HVP:
        source.add(f"return {writer.autodiff(Mode.Forward, typed.kernel, primals, shadows)}")
    else:
        call = writer.autodiff(Mode.ForwardWithPrimal, typed.kernel, primals, shadows)
        source.add(f"tangent, value = {call}")
        source.add("return value, tangent")


def write_pullback(typed: TypedTransform, writer: Writer) -> None:
    def pick(pull: Source, adjoints: Names) -> str:
        adjoints = _without_integers(writer, pull, adjoints)
        return tuple_of(
            _structured(typed, pull, adjoints, i) if i in typed.operands.wanted else "None"
            for i in range(typed.transform.is_bound, len(typed.operands.types))
        )

    writer.split(typed.kernel, pick)


def _without_integers(writer: Writer, source: Source, adjoints: Names) -> Names:
    """Compiled code shadows no container, and its new records start as zeros throughout."""

    def is_mixed(numba_type: NumbaType) -> bool:
        return has_floats(numba_type) and any(
            holds_integers(each, types.Integer | types.Boolean | types.Record)
            for each in reachable_types(numba_type)
        )

    mixed = [key for key in adjoints if writer.is_interpreted and is_mixed(writer.parts[key].type)]
    return {**adjoints, **{key: source.call(without_integers, adjoints[key]) for key in mixed}}


def by_argnums(typed: TypedTransform, source: Source, names: Names) -> str:
    """The wanted arguments' structure, with `names` for its leaves."""
    trees = [_structured(typed, source, names, i) for i in typed.operands.wanted]
    return tuple_of(trees) if isinstance(typed.transform.argnums, tuple) else trees[0]


def _structured(typed: TypedTransform, source: Source, names: Names, position: int) -> str:
    def leaf(part: Part) -> str:
        held = reachable_types(part.type) if is_container(part.type) else [part.type]
        is_blank = not has_floats(part.type) and any(
            holds_integers(each, types.Integer | types.Boolean) for each in held
        )
        return "None" if is_blank else names[position, part.path]

    return source.tree(typed.operands.types[position], leaf)


def _value_type(typed: TypedTransform) -> Any:
    value = result = typed.result
    returns = f"`{typed.kernel.py_func.__qualname__}` returns {result}"
    if typed.transform.has_aux:
        if not isinstance(result, types.BaseTuple) or len(result) != 2:
            raise ActivityError(f"{returns}, but has_aux=True needs a pair. [not-scalar]")
        value = result[0]
    if not isinstance(value, types.Float):
        raise ActivityError(
            f"{returns}, and a gradient needs a real scalar. Use jacobian or vjp for other "
            "results, or has_aux=True for a pair `(value, aux)`. [not-scalar]"
        )
    return value


def _storing_value(typed: TypedTransform) -> Any:
    """The kernel, taking one more array in which to store its value, and returning `aux`."""
    source = Source("with_aux", len(typed.operands.types) + 1)
    *arguments, slot = source.parameters
    source.add(f"result = {source.call(typed.kernel, *arguments)}")
    value = "result[0]"
    if IS_JOINED in typed.program.declarations:
        from revertase.derivatives.mpi.primitives import as_result  # which imports mpi4py

        value = source.call(as_result, value)
    source.add(f"{slot}[0] = {value}")
    source.add("return result[1]")
    return source.wrapper_of(typed.kernel, typed.operands.names)


def _check_tangent(root: Part, tangent: NumbaType) -> None:
    given = {part.key: part.type for part in nodes(Part(root.name, tangent))}
    for part in nodes(root):
        if not has_floats(part.type):
            continue
        numba_type, other = part.type, given[part.key]  # its parent fits, so the key is there
        if isinstance(numba_type, types.BaseTuple):
            fits = isinstance(other, types.BaseTuple) and len(other) == len(numba_type)
            fits = fits and getattr(other, "fields", None) in (
                None,
                getattr(numba_type, "fields", None),
            )
        elif isinstance(numba_type, types.Array):
            fits = isinstance(other, types.Array) and other.ndim == numba_type.ndim
            fits = fits and _converts(other.dtype, numba_type.dtype)
        else:
            fits = _converts(other, numba_type)
        if not fits:
            cause = f"is {numba_type}, but its tangent is {types.unliteral(other)}"
            raise _misfit(part.name, f"{cause}. Give it the same structure")


def _converts(source: NumbaType, target: NumbaType) -> bool:
    return bool(source == target) or converts(source, target)


def _misfit(name: str, cause: str) -> ActivityError:
    return ActivityError(f"argument `{name}` {cause}. [bad-tangent]")


def _load(name: str, zero: object, tangent: object) -> Any:
    given, views = all_real_views(name, tangent), all_real_views(name, zero)
    if {k: v.shape for k, v in given.items()} != {k: v.shape for k, v in views.items()}:
        raise _misfit(name, "and its tangent differ in structure. Build it with make_zero")
    for label, view in views.items():
        view[...] = given[label]
    return map_leaves(
        lambda _, own, new: new if isinstance(own, SCALAR) else own, "", zero, tangent
    )


def _check_intact(name: str, shadow: object, tangent: UserValue) -> None:
    given = all_real_views(name, tangent) or {name: tangent}  # the latter is of integers
    for label, view in all_real_views(name, shadow).items():
        if label in given and not np.array_equal(view, given[label].astype(view.dtype), True):
            raise _misfit(
                label,
                "overlaps another that the kernel may write, but their tangents differ there. "
                "Give them equal tangents, or pass separate arrays",
            )
