"""The reverse sweep of a split derivative, which may run any number of times."""

from collections.abc import Sequence

from numba import types
from numba.core import cgutils
from numba.np.arrayobj import load_item

from revertase.call import collective, finite, guards, nested, outputs
from revertase.call.frame import POINTER, WORD, Frame, Outcome, extract
from revertase.call.invocation import FRAME_HANDLE, call_sweep
from revertase.call.plan import Plan
from revertase.call.turns import Turns
from revertase.errors import ActivityError, NotDifferentiableError
from revertase.host.aliases import Builder, IRValue, NumbaType, TargetContext
from revertase.host.array_checks import (
    Bounds,
    address_range,
    any_of,
    may_overlap,
    ranges_meet,
    shapes_differ,
)
from revertase.host.emission import Typed, real_pointer
from revertase.host.structure import (
    Part,
    converts,
    float_alignment,
    floats_in,
    is_differentiable,
    is_float_array,
    items_correspond,
    leaves,
    nodes,
)
from revertase.request.facts import has_companion, parameter_types

# A sweep that stops halfway leaves adjoints in the tape's own shadows, which the next would add to.
_SPOILT = (
    "an earlier pullback of this tape raised before it had finished, or led to this one, so the "
    "tape cannot be used.\n  Fix: record a new one. [broken-tape]"
)


def check_seeds(plan: Plan, seed_types: Sequence[NumbaType]) -> None:
    """There is one seed per lane, or none for the default."""
    result, width = plan.facts.result, plan.call.width
    if not plan.facts.is_result_active:
        return
    if not seed_types and not isinstance(result.type, types.Float):
        raise ActivityError(
            f"`{plan.call.kernel_name}` returns {result.type}, so the pullback needs a `seed` with "
            "that structure. Only a real scalar has a default. [bad-seed]"
        )
    if seed_types and len(seed_types) != width:
        raise ActivityError(
            f"`seed` has {len(seed_types)} lane(s), but the tape has {width}. [batch-width]"
        )
    for seed in seed_types:
        given = {part.key: part.type for part in nodes(Part("seed", seed))}
        for part in nodes(Part("seed", result.type)):
            if any(is_differentiable(leaf.type) for leaf in leaves(part)):
                _check_seed(part, given[part.key])


def _check_seed(part: Part, seed: NumbaType) -> None:
    wanted = part.type
    if isinstance(wanted, types.BaseTuple):
        fits = items_correspond(seed, wanted)
    elif isinstance(wanted, types.Array):
        fits = isinstance(seed, types.Array) and seed.ndim == wanted.ndim
        fits = fits and (seed.dtype == wanted.dtype or converts(seed.dtype, wanted.dtype))
    else:
        fits = converts(seed, wanted)
    if not fits:
        raise _error(part, f"is {seed}, but that part of the result is {wanted}")


def _error(part: Part, problem: str) -> ActivityError:
    return ActivityError(f"`{part.name}` {problem}. Fill in make_zero(tape.primal). [bad-seed]")


def emit_pullback(
    context: TargetContext, builder: Builder, plan: Plan, handle: IRValue, seeds: Sequence[Typed]
) -> IRValue:
    frame, outcome = Frame(context, builder, plan), Outcome(builder, plan)
    frame.place_at(context.make_array(FRAME_HANDLE)(context, builder, handle).data)
    collective.open_call(builder, plan, frame.pointer)
    returned_type = outputs.gradients_type(plan)
    returned = cgutils.alloca_once_value(builder, context.get_constant_null(returned_type))
    turns = None if frame.is_nested else turns_of(context, builder, plan, handle)
    is_refused = turns.begin() if turns else cgutils.is_not_null(builder, frame.get("turn"))
    outcome.fail_if(is_refused, NotDifferentiableError(_SPOILT))
    is_spoilt = cgutils.alloca_once_value(builder, is_refused)
    parts = _seed_parts(frame, seeds)
    seeded: list[Bounds] = []
    for part, lane, given in parts:
        if is_float_array(part.type):
            _check_seed_array(frame, outcome, part, lane, given, seeded)
            seeded.append(address_range(builder, outputs.result_array(frame, part, lane)))

    kept = {position: frame.get("kept", position) for position in frame.kept}
    temporaries = nested.Shadows(frame, kept) if frame.is_nested else frame
    adjoints = outputs.Adjoints(frame)
    temporaries.load(outcome)
    with outcome.if_ok():
        guards.clear_private_shadows(frame)
        for part, lane, (numba_type, value) in parts:
            if is_float_array(part.type):
                _add_array(frame, part, lane, numba_type, value)
            else:
                seed = outputs.convert(frame, value, numba_type, part.type)
                builder.store(seed, outputs.result_field(frame, part, lane))
        outcome.set(call_sweep(frame, 1, _arguments(frame, adjoints)))
        builder.store(builder.not_(outcome.is_ok()), is_spoilt)
    temporaries.store(outcome)
    outcome.set(collective.close_call(builder, plan, outcome.get()))
    with outcome.if_ok():
        gradients = adjoints.gradients(kept)
        finite.emit_check(frame, outcome, kept, gradients)
        builder.store(gradients[1], returned)
    exception = frame.get("exception", None)
    if turns:
        turns.end(outcome.is_ok(), builder.load(is_spoilt))
    else:
        frame.set(builder.zext(builder.load(is_spoilt), WORD), "turn")
    outcome.raise_if_failed(context, exception)
    return builder.load(returned)


def turns_of(context: TargetContext, builder: Builder, plan: Plan, handle: IRValue) -> Turns:
    frame = Frame(context, builder, plan)
    frame.place_at(context.make_array(FRAME_HANDLE)(context, builder, handle).data)
    return Turns(context, builder, frame.field("turn"))


def _arguments(frame: Frame, adjoints: outputs.Adjoints) -> list[IRValue]:
    arguments = [frame.get("record")]
    for lane in frame.lanes:
        for leaf in frame.plan.facts.binding.leaves:
            floats = [t for t in parameter_types(leaf) if has_companion(t) and not t.is_pointer]
            if floats and leaf.is_active:
                arguments += adjoints.companions(leaf, lane)
            else:
                arguments += [POINTER(None)] * len(floats)
    return [*arguments, frame.field("exception", None)]


def _seed_parts(frame: Frame, seeds: Sequence[Typed]) -> list[tuple[Part, int, Typed]]:
    """Each differentiable part of the result, with its seed in each lane."""
    facts = frame.plan.facts
    if not facts.is_result_active:
        return []
    one = types.float64, frame.context.get_constant(types.float64, 1.0)
    found = []
    for lane, (numba_type, value) in enumerate(seeds or [one] * len(frame.lanes)):
        given = {part.key: part for part in nodes(Part("seed", numba_type))}
        for part in leaves(Part("seed", facts.result.type)):
            if is_differentiable(part.type):
                seed = given[part.key]
                found.append((part, lane, (seed.type, extract(frame.builder, value, seed.path))))
    return found


def _check_seed_array(
    frame: Frame, outcome: Outcome, part: Part, lane: int, given: Typed, seeded: Sequence[Bounds]
) -> None:
    """`seeded` are the shadows that other seeds are added to before this one is read."""
    context, builder = frame.context, frame.builder
    seed = context.make_array(given[0])(context, builder, given[1])
    is_filled = builder.icmp_signed("!=", seed.nitems, WORD(0))
    target = outputs.result_array(frame, part, lane)  # an argument's shadow, if it was returned
    problem = "overlaps the shadow of an argument that the kernel returned"
    own = address_range(builder, seed, given[0].layout)
    meets = [may_overlap(builder, seed, target), *(ranges_meet(builder, own, r) for r in seeded)]
    outcome.fail_if(any_of(builder, meets), _error(part, problem))
    start = builder.ptrtoint(seed.data, WORD)
    for place, leaf in enumerate(frame.plan.facts.arrays):
        for other in frame.lanes if leaf.is_active else ():
            shadow = builder.ptrtoint(frame.array(place, other).data, WORD)
            is_shadow = builder.and_(is_filled, builder.icmp_unsigned("==", start, shadow))
            problem = f"overlaps the shadow of `{leaf.part.name}`, which the pullback updates"
            outcome.fail_if(is_shadow, _error(part, problem))
    outcome.fail_if(guards.is_swapped(builder, seed), _error(part, "has a byte-swapped dtype"))
    differs = shapes_differ(builder, seed, target)
    outcome.fail_if(differs, _error(part, "does not have the shape of that part of the result"))


def _add_array(frame: Frame, part: Part, lane: int, numba_type: NumbaType, value: IRValue) -> None:
    """Add rather than store: the result may be an argument, or appear twice."""
    context, builder, element = frame.context, frame.builder, part.type.dtype
    seed = context.make_array(numba_type)(context, builder, value)
    shadow = outputs.result_array(frame, part, lane)
    converted = cgutils.alloca_once(builder, context.get_data_type(element))
    with cgutils.loop_nest(builder, cgutils.unpack_tuple(builder, seed.shape), WORD) as index:
        source = cgutils.get_item_pointer(context, builder, numba_type, seed, index)
        target = cgutils.get_item_pointer(context, builder, part.type, shadow, index)
        if numba_type.dtype != element:
            number = load_item(context, builder, numba_type, source)
            builder.store(outputs.convert(frame, number, numba_type.dtype, element), converted)
            source = converted
        for offset, name in floats_in(element):
            into, term = (real_pointer(builder, each, offset, name) for each in (target, source))
            total = builder.fadd(builder.load(into, align=1), builder.load(term, align=1))
            builder.store(total, into, align=float_alignment(part.type))
