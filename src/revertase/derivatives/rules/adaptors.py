"""Adaptors from a rule's functions to the signatures that the passes call: see `CustomRule`.

A rule only ever sees one lane, and only copies of derivatives and of what it saved. So it may
change or return any of them.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from numba import types
from numba.core import cgutils
from numba.np.arrayobj import load_item

from revertase.derivatives.rules.arrays import fresh_type
from revertase.derivatives.rules.effects import writes_of
from revertase.derivatives.rules.emitter import Emitter, site_parameters
from revertase.derivatives.rules.foreign import calls_back
from revertase.derivatives.rules.rule import Site
from revertase.derivatives.rules.steps import (
    Step,
    check_separate,
    check_shape,
    halves,
    item,
    tangent_of,
)
from revertase.host.abi import ARRAY_DATA_FIELD
from revertase.host.aliases import IRModule, IRType, IRValue
from revertase.host.emission import Typed, is_real
from revertase.host.structure import Part, is_differentiable, is_inexact, leaves


def emit_forward(
    module: IRModule, name: str, site: Site, rule: Step, width: int, fwd: Step | None
) -> None:
    """If there is a `fwd`, it runs once, and the rule takes what it saves in each lane."""
    parameters = site_parameters(site)
    emitter, lanes = with_companions(module, name, parameters, width, floats=True)
    arguments = emitter.arguments(site)
    check_separate(emitter, site, arguments)
    if fwd:
        rule = _given(rule, halves(emitter, fwd.call(emitter, (site.arguments.type, arguments)))[1])
    writes = writes_of(site)
    mutated = [  # each lane must start from the same contents
        emitter.typed(arguments, leaf)
        for leaf in site.leaves()
        if width > 1
        and not fwd
        and isinstance(leaf.type, types.Array)
        and (site.is_mutated(leaf) or leaf in writes.seen | writes.suspected)
    ]
    initial = [owned_copy(emitter, array) for array in mutated]
    results, tangents = [], []
    for lane, companions in enumerate(lanes):
        for array, contents in zip(mutated, initial, strict=True) if lane else ():
            emitter.assign(array, contents)
        result, tangent = _push_forward(emitter, site, rule, arguments, companions)
        results.append(result)
        tangents.append(tangent)
        if lane and calls_back(site):
            _check_alike(emitter, site, results[0], result)
    emitter.give(site.return_type, result)
    for companions, tangent in zip(lanes, tangents, strict=True):
        give_shadow(emitter, site, companions[0], tangent)
    emitter.finish()


def _given(rule: Step, saved: Typed) -> Step:
    def emit(emitter: Emitter, arguments: Typed) -> IRValue:
        return rule.emit(emitter, emitter.pack([saved, halves(emitter, arguments)[1]]))

    return replace(rule, emit=emit)


def _check_alike(emitter: Emitter, site: Site, first: IRValue, second: IRValue) -> None:
    """Each lane runs the rule again, and foreign code may keep state between the runs."""
    context, builder = emitter.context, emitter.builder
    message = (
        f"`{site.rule.title}` calls foreign code, and its `define_jvp` rule gives another result "
        "for each lane.\n  Fix: get those values outside it, and pass them in. [rule-mode]"
    )

    def compare(numba_type: types.Number, a: IRValue, b: IRValue) -> None:
        equal = context.get_function(operator.eq, types.boolean(numba_type, numba_type))
        is_number = builder.or_(equal(builder, (a, a)), equal(builder, (b, b)))
        emitter.raise_if(builder.and_(is_number, builder.not_(equal(builder, (a, b)))), message)

    for leaf in leaves(site.result):
        pair = [emitter.typed(each, leaf) for each in (first, second)]
        if isinstance(leaf.type, types.Number):
            compare(leaf.type, pair[0][1], pair[1][1])
        elif isinstance(leaf.type, types.Array) and isinstance(leaf.type.dtype, types.Number):
            emitter.raise_if(emitter.shapes_differ(*pair), message)
            with emitter.each(*pair) as addresses:
                compare(
                    leaf.type.dtype,
                    *(load_item(context, builder, leaf.type, at) for at in addresses),
                )


def _push_forward(
    emitter: Emitter, site: Site, rule: Step, arguments: IRValue, companions: dict[int, IRValue]
) -> tuple[IRValue, dict[Part, IRValue]]:
    """One lane: the result, and the tangent of each of its leaves."""
    positions, copies = site.positions(), {}

    def tangent_in(leaf: Part) -> IRValue:
        if is_inexact(leaf.type):
            flat = [companions[i] for i in positions[leaf]]
            packer = emitter.context.get_arg_packer([leaf.type])
            return packer.from_arguments(emitter.builder, flat)[0]
        shadow = shadow_of(emitter, site, leaf, arguments, companions)
        copies[leaf] = shadow, copy_or_zeros(emitter, shadow)
        return copies[leaf][1][1]

    result, tangents = call_jvp(emitter, site, rule, arguments, tangent_in)
    for leaf in filter(site.is_mutated, copies):
        with if_present(emitter, copies[leaf][0]):
            emitter.assign(*copies[leaf])
    return result, tangents


def call_jvp(
    emitter: Emitter,
    site: Site,
    rule: Step,
    primals: IRValue,
    tangent_in: Callable[[Part], IRValue],
) -> tuple[IRValue, dict[Part, IRValue]]:
    """A `define_jvp` rule's result, and each leaf's tangent, checked and of the leaf's own type."""
    each = [tangent_of(emitter, argument, tangent_in) for argument in site.each_argument()]
    pair = rule.call(emitter, emitter.pack([(site.arguments.type, primals), emitter.pack(each)]))
    returned, tangent = halves(emitter, pair)
    result, tangents = emitter.convert(returned, site.return_type), {}
    for leaf in (each for each in leaves(site.result) if is_differentiable(each.type)):
        given, primal = item(emitter, tangent, leaf.path), emitter.typed(result, leaf)
        if is_inexact(leaf.type):
            zero = emitter.number(leaf.type, 0)
            tangents[leaf] = emitter.convert(given, leaf.type) if given else zero
        elif given:
            check_shape(emitter, rule, leaf, given, primal)
            tangents[leaf] = emitter.own(leaf.type, emitter.copy(leaf.type, given))
        else:
            tangents[leaf] = owned_zeros(emitter, primal)[1]
    return result, tangents


def with_companions(
    module: IRModule,
    name: str,
    parameters: list[IRType],
    width: int,
    floats: bool,
    last: Sequence[IRType] = (),
) -> tuple[Emitter, list[dict[int, IRValue]]]:
    """A new function, and for each lane the companions by the position of their parameters."""
    paired = [i for i, t in enumerate(parameters) if t.is_pointer or (floats and is_real(t))]
    emitter = Emitter(module, name, [*parameters, *[parameters[i] for i in paired] * width, *last])
    companions = iter(emitter.function.args[len(parameters) :])
    return emitter, [{i: next(companions) for i in paired} for _ in range(width)]


def shadow_of(
    emitter: Emitter, site: Site, leaf: Part, arguments: IRValue, companions: dict[int, IRValue]
) -> Typed:
    """An argument's shadow, which owns nothing. Its data may be null."""
    shadow = emitter.fields(emitter.typed(arguments, leaf))
    shadow.meminfo, shadow.parent = shadow.meminfo.type(None), shadow.parent.type(None)
    shadow.data = companions[site.positions()[leaf][ARRAY_DATA_FIELD]]
    return leaf.type, shadow._getvalue()


def give_shadow(
    emitter: Emitter, site: Site, address: IRValue, values: dict[Part, IRValue]
) -> None:
    context, builder = emitter.context, emitter.builder
    with builder.if_then(cgutils.is_not_null(builder, address)):
        for leaf in leaves(site.result):
            if leaf in values or isinstance(leaf.type, types.Array):
                value = values.get(leaf) or context.get_constant_null(leaf.type)
                context.nrt.incref(builder, leaf.type, value)
                builder.store(value, cgutils.gep_inbounds(builder, address, 0, *leaf.path))


@contextmanager
def if_present(emitter: Emitter, shadow: Typed) -> Iterator[None]:
    builder = emitter.builder
    with builder.if_then(cgutils.is_not_null(builder, emitter.fields(shadow).data)):
        yield


def owned_copy(emitter: Emitter, array: Typed) -> Typed:
    return fresh_type(array[0]), emitter.own(array[0], emitter.copy(array[0], array))


def owned_zeros(emitter: Emitter, like: Typed) -> Typed:
    return fresh_type(like[0]), emitter.own(like[0], emitter.full(like[0], like, 0))


def copy_or_zeros(emitter: Emitter, shadow: Typed) -> Typed:
    builder, numba_type = emitter.builder, fresh_type(shadow[0])
    copy = numba_type, emitter.own(numba_type, emitter.empty(numba_type, shadow))
    is_absent = cgutils.is_null(builder, emitter.fields(shadow).data)
    with builder.if_else(is_absent) as (absent, present):
        with absent:
            emitter.fill(copy, 0)
        with present:
            emitter.assign(copy, shadow)
    return copy
