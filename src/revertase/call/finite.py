"""`check_finite`: compiled code hands Python each derivative, which traces one that is not."""

import ctypes
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numba import types
from numba.core import cgutils

from revertase.annotations import Shadowed
from revertase.arguments.leaves import all_real_views
from revertase.call import repeated_values
from revertase.call.frame import WORD, Frame, Outcome, extract
from revertase.errors import ActivityError
from revertase.host.abi import PYTHON_ERROR
from revertase.host.aliases import Builder, IRValue
from revertase.host.emission import Typed
from revertase.host.layouts import has_shadow
from revertase.host.source_lines import describe_chain
from revertase.host.structure import Part, children, is_memory, leaves
from revertase_passes.activity.finite_origins import (
    PAYLOAD_BITS,
    PAYLOAD_SHIFT,
    Cause,
    Origin,
    OriginTable,
)

_Output = tuple[str, int | None, Typed]  # a name, a lane in a batch, and a derivative

_SEED_FIX = "look at the seed, the tangents and the shadows that the call was given"
_INFINITE_FIX = (
    "keep the operands away from where the slope is infinite or overflows, for example by adding "
    "a small constant, or leave the step out there with `if` or np.where"
)
_NAN_FIX = "a value on that line is probably NaN or infinite itself; find where the kernel makes it"


def emit_check(
    frame: Frame, outcome: Outcome, values: Mapping[int, IRValue], returned: Typed
) -> None:
    """`values` has the shadows, by position in the flat list. On failure `returned` is released."""
    call, context, builder = frame.plan.call, frame.context, frame.builder
    if not (call.check_finite or frame.plan.separate.has_gaps):
        return
    if frame.is_nested:
        raise ActivityError(
            f"the derivative of `{call.kernel_name}` has check_finite=True, and is differentiated "
            "again. Pass check_finite to the outermost derivative alone. [nested-check]"
        )
    with outcome.if_ok():
        is_pair = call.mode.returns_primal and not frame.is_split
        derivative = _item(builder, returned, 0) if is_pair else returned
        outputs = [
            (part.name, lane, (part.type, extract(builder, value, part.path)))
            for name, lane, (numba_type, value) in (
                *_returned(frame, derivative),
                *_shadows(frame, values),
            )
            for part in _parts_with_floats(Part(name, numba_type))
        ]
        if call.check_finite:
            outcome.fail_if(_call_python(frame, outputs), PYTHON_ERROR)
        else:
            repeated_values.emit_check(frame, outcome, (each[2] for each in outputs))
        with builder.if_then(builder.not_(outcome.is_ok()), likely=False):
            context.nrt.decref(builder, *returned)


def _item(builder: Builder, whole: Typed, index: int) -> Typed:
    return whole[0].types[index], builder.extract_value(whole[1], index)


def _returned(frame: Frame, derivative: Typed) -> Iterator[_Output]:
    call, entries = frame.plan.call, [("result", derivative)]
    if not call.mode.is_forward:
        count = len(derivative[0])  # a closure that is passed first may have no entry
        names = call.argument_names()[len(call.kinds) - count :]
        entries = [(name, _item(frame.builder, derivative, i)) for i, name in enumerate(names)]
    for name, entry in entries:
        if call.is_batched and isinstance(entry[0], types.BaseTuple):
            yield from ((name, lane, _item(frame.builder, entry, lane)) for lane in frame.lanes)
        else:
            yield name, None, entry


def _shadows(frame: Frame, values: Mapping[int, IRValue]) -> Iterator[_Output]:
    """Only what lies in memory: a float that is passed by value is no output."""
    for argument in frame.plan.facts.binding.passed:
        if issubclass(argument.kind, Shadowed) and argument.position is not None:
            for lane, numba_type in enumerate(argument.shadows):
                for part in _parts_with_floats(Part(argument.name, numba_type)):
                    if not isinstance(part.type, types.Number):
                        value = values[argument.position + 1 + lane]
                        typed = part.type, extract(frame.builder, value, part.path)
                        yield part.name, lane if frame.plan.call.is_batched else None, typed


def _parts_with_floats(root: Part) -> list[Part]:
    """Tuples are taken apart, since one may also hold what cannot be boxed."""
    found, pending = [], [root]
    while pending:
        part = pending.pop()
        if isinstance(part.type, types.BaseTuple):
            pending += reversed(children(part) or ())
        elif any(has_shadow(leaf.type) or is_memory(leaf.type) for leaf in leaves(part)):
            found.append(part)
    return found


def _call_python(frame: Frame, outputs: list[_Output]) -> IRValue:
    """Returns whether an exception is set."""
    call, context, builder = frame.plan.call, frame.context, frame.builder
    python, environment = context.get_python_api(builder), context.get_env_manager(builder)
    known = Outputs(call.kernel_name, call.mode.is_forward, tuple(each[:2] for each in outputs))
    gil = python.gil_ensure()
    objects = [python.unserialize(python.serialize_object(o)) for o in (raise_unless_finite, known)]
    objects.append(python.long_from_ssize_t(builder.ptrtoint(frame.get("exception", 0), WORD)))
    for *_, (numba_type, value) in outputs:
        if isinstance(
            numba_type, types.List
        ):  # boxing gives the Python object, which may lag behind
            python.reflect_native_value(numba_type, value, environment)
        context.nrt.incref(builder, numba_type, value)  # boxing takes a reference
        objects.append(python.from_native_value(numba_type, value, environment))
    with builder.if_then(cgutils.is_null(builder, python.err_occurred())):
        python.decref(python.call_function_objargs(objects[0], objects[1:]))
    for each in objects:
        python.decref(each)
    has_raised = cgutils.is_not_null(builder, python.err_occurred())
    python.gil_release(gil)
    return has_raised


class Outputs(NamedTuple):
    """What is known of a call's derivatives when it is compiled."""

    kernel: str
    is_forward: bool
    names: tuple[tuple[str, int | None], ...]  # and the lane, in a batch


class _Found(NamedTuple):
    element: str
    origin: int | None
    is_infinite: bool


def raise_unless_finite(outputs: Outputs, table_address: int, *derivatives: object) -> None:
    """Compiled code calls this. `revertase_passes.lowering.finite_marks` describes the table."""
    views = [
        (label, lane, view)
        for (name, lane), derivative in zip(outputs.names, derivatives, strict=True)
        for label, view in all_real_views(name, derivative).items()
        if not np.isfinite(view).all()
    ]
    if not views:
        return
    first_infinity = ctypes.c_uint32.from_address(table_address)
    table = OriginTable.parse(ctypes.string_at(table_address + ctypes.sizeof(first_infinity)))
    found = [each for view in views for each in _trace(*view, table, first_infinity.value)]
    traced = [each for each in found if each.origin is not None]
    earliest = min if outputs.is_forward else max
    first = earliest(traced, key=lambda each: each.origin or 0, default=found[0])
    origin = None if first.origin is None else table.origins[first.origin]
    raise FloatingPointError("\n".join(_describe(outputs, first, origin)))


def _trace(
    label: str, lane: int | None, view: np.ndarray, table: OriginTable, first_infinity: int
) -> Iterator[_Found]:
    """One element for each payload in `view`."""
    positions = np.flatnonzero(~np.isfinite(view))
    values = view.flat[positions]
    bits = values.view(f"u{values.itemsize}") >> PAYLOAD_SHIFT[8 * values.itemsize]
    payloads = np.where(np.isinf(values), first_infinity, bits % 2**PAYLOAD_BITS)
    for payload, at in zip(*np.unique(payloads, return_index=True), strict=True):
        index = ", ".join(map(str, np.unravel_index(positions[at], view.shape or (1,))))
        element = f"`{label}[{index}]`" if view.ndim else f"`{label}`"
        origin, is_infinite = table.find(int(payload)) or (None, bool(np.isinf(values[at])))
        yield _Found(element if lane is None else f"{element} in lane {lane}", origin, is_infinite)


def _describe(outputs: Outputs, found: _Found, origin: Origin | None) -> Sequence[str]:
    state = "infinite" if found.is_infinite else "NaN"
    what = f"the {'tangent of' if outputs.is_forward else 'derivative with respect to'} "
    what += found.element
    if origin is None:
        return [
            f"in `{outputs.kernel}`, {what} is {state}, and no operation made it so: it was "
            f"{state} on entry{', or a sum of finite terms overflowed' * found.is_infinite}.",
            f"  Fix: {_SEED_FIX}. [not-finite]",
        ]
    if origin.cause == Cause.SLOPE:
        event = f"becomes {state} in {origin.name}"
        fix = _INFINITE_FIX if found.is_infinite else _NAN_FIX
    elif origin.cause == Cause.RULE:
        event = f"becomes {state} in the rule for `{origin.name}`"
        fix = "the derivatives that the rule took were finite, so look at its other operands, "
        fix += "and at the rule if it is yours"
    else:
        holder = f"the {'tangent' if outputs.is_forward else 'seed'} of `{origin.name}`"
        event = f"is {state} already when it is read" + (f" as {holder}" if origin.name else "")
        fix = _SEED_FIX + "; if they are finite, a sum has overflowed" * found.is_infinite
    return [
        f"a derivative of `{outputs.kernel}` {event}",
        *describe_chain(origin.location),
        f"  It reaches {what}.",
        f"  Fix: {fix}. [not-finite]",
    ]
