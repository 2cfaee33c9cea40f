"""The reverse sweep of a split derivative, in a function that is itself being differentiated."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numba.core import cgutils

from revertase.frontend import guards, nested, outputs, pullback
from revertase.frontend.facts import has_companion, parameter_types
from revertase.frontend.frame import POINTER, Frame, Outcome
from revertase.frontend.invocation import FRAME_HANDLE
from revertase.frontend.plan import Plan
from revertase.frontend.structure import is_float_array


def emit_pullback(
    context: Any, builder: Any, plan: Plan, handle: Any, seeds: Sequence[outputs.Typed]
) -> Any:
    """As `pullback.emit_pullback`, with a direct call, and staged shadows for a session."""
    frame, outcome = Frame(context, builder, plan), Outcome(builder)
    frame.place_at(context.make_array(FRAME_HANDLE)(context, builder, handle).data)
    nothing = context.get_constant_null(outputs.gradients_type(plan))
    returned = cgutils.alloca_once_value(builder, nothing)
    parts = pullback._seed_parts(frame, seeds)
    for part, lane, given in parts:
        if is_float_array(part.type):
            pullback._check_seed_array(frame, outcome, part, lane, given)

    kept = {position: frame.get("kept", position) for position in frame.kept}
    shadows, adjoints = nested.Shadows(frame, kept), outputs.Adjoints(frame)
    shadows.load(outcome)
    with outcome.if_ok():
        guards.clear_private_shadows(frame)
        for part, lane, (kind, value) in parts:
            if is_float_array(part.type):
                pullback._add_array(frame, part, lane, kind, value)
            else:
                seed = outputs.convert(frame, value, kind, part.type)
                builder.store(seed, outputs.result_field(frame, part, lane))
        outcome.set(nested.call_linked(frame, ".reverse", _arguments(frame, adjoints)))
    shadows.store(outcome)
    with outcome.if_ok():
        builder.store(adjoints.gradients(kept)[1], returned)
    outcome.raise_if_failed(context, frame.get("exception", None))
    return builder.load(returned)


def _arguments(frame: Frame, adjoints: outputs.Adjoints) -> list[Any]:
    arguments = [frame.get("record")]
    for lane in frame.lanes:
        for leaf in frame.plan.facts.binding.leaves:
            floats = [t for t in parameter_types(leaf) if has_companion(t) and not t.is_pointer]
            if floats and leaf.is_active:
                arguments += adjoints.companions(leaf, lane)
            else:
                arguments += [POINTER(None)] * len(floats)
    return [*arguments, frame.field("exception", None)]
