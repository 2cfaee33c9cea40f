"""What each statement that fuses emits: its checks of shapes at once, and a formula or a loop."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core import ir as numba_ir
from numba.core.ir import Var
from numba.np import arrayobj

from revertase.host.aliases import IRValue, Lowerer, NumbaType
from revertase.target.fusion import elements
from revertase.target.fusion.elements import Compute, Operator
from revertase.target.fusion.lazy import (
    ONE,
    WORD,
    ZERO,
    Apply,
    Cut,
    Fold,
    Lazy,
    Load,
    Shape,
    Term,
    axes_of,
    indexed,
    loads_in,
    most,
    size_of,
    viewed,
)
from revertase.target.fusion.loops import Loops, Point

Item: TypeAlias = Any  # of an array expression: a variable, a constant, or (operator, items)

_WHERE_MISMATCH = "shape mismatch: objects cannot be broadcast to a single shape"


@dataclass(frozen=True)
class Site(Loops):
    """The place of one statement."""

    lowerer: Lowerer
    array: Callable[[Var], Lazy]
    is_in_memory: Callable[[Var], bool]  # as it is in Numba: an array that exists, or a view of one
    release_later: Callable[[NumbaType, IRValue], None]  # when the statement's result is done with

    def typeof(self, variable: Var) -> NumbaType:
        return type_of_array(self.lowerer.typeof(variable.name))

    def value(self, variable: Var, numba_type: NumbaType) -> IRValue:
        value = self.lowerer.loadvar(variable.name)
        return self.context.cast(self.builder, value, self.typeof(variable), numba_type)

    def operand(self, variable: Var) -> Lazy:
        """A number is an array with no axes."""
        if isinstance(numba_type := self.typeof(variable), types.Array):
            return self.array(variable)
        return _number(numba_type, self.lowerer.loadvar(variable.name))

    def target(self, lazy: Lazy) -> Load:
        assert isinstance(lazy.term, Load)
        return lazy.term

    def apply(self, dtype: NumbaType, compute: Compute, *operands: Term) -> Apply:
        return Apply(dtype, compute, operands, self.builder.debug_metadata)

    def scalar(self, function: Operator, *operands: Term, last: object = None) -> Apply:
        given = [each.dtype for each in operands]
        compute = elements.scalar_operation(self.context, self.builder, function, given, last)
        return self.apply(elements.result_type(self.context, function, given), compute, *operands)

    def fail_if(self, condition: IRValue, message: str) -> None:
        with cgutils.if_unlikely(self.builder, condition):
            self.context.call_conv.return_user_exc(self.builder, ValueError, (message,))

    def broadcast(self, shapes: Iterable[Shape], message: Callable[[int], str] | None) -> Shape:
        """`message` is given the number of the first shape that does not fit."""
        builder, found = self.builder, dict[int, IRValue]()
        for number, shape in enumerate(shapes):
            misfits = []
            for axis, new in zip(axes_of(len(shape)), shape, strict=True):
                old = found.get(axis, ONE)
                if old is ONE or new is ONE or old is new:
                    found[axis] = new if old is ONE else old
                    continue
                found[axis] = builder.select(builder.icmp_signed("==", old, ONE), new, old)
                misfits.append(_misfit(self, new, found[axis]))
            if misfits and message:
                self.fail_if(functools.reduce(builder.or_, misfits), message(number))
        return tuple(found[axis] for axis in sorted(found))

    def index(self, variable: Var, index_type: NumbaType) -> tuple[list[NumbaType], list[IRValue]]:
        value = self.value(variable, index_type)
        if isinstance(index_type, types.BaseTuple):
            return list(index_type), cgutils.unpack_tuple(self.builder, value, len(index_type))
        return [index_type], [value]


def type_of_array(numba_type: NumbaType) -> NumbaType:
    """`a.sum` stands for `a`."""
    return numba_type.this if isinstance(numba_type, types.BoundFunction) else numba_type


def _number(numba_type: NumbaType, value: IRValue) -> Lazy:
    return Lazy((), Apply(numba_type, lambda: value))


def _misfit(site: Site, extent: IRValue, wanted: IRValue) -> IRValue:
    differs = functools.partial(site.builder.icmp_signed, "!=", extent)
    return site.builder.and_(differs(wanted), differs(ONE))


def _combined(shape: Shape, term: Term, operands: Iterable[Lazy]) -> Lazy:
    """The plan has seen to it that the operands have one mask, or none."""
    masked = next((each for each in operands if each.mask), None)
    return Lazy(shape, term) if masked is None else replace(masked, term=term)


def postfix(tree: Item) -> list[Item]:
    pending, found = [tree], []
    while pending:
        found.append(item := pending.pop())
        pending += item[1] if isinstance(item, tuple) else ()
    return found[::-1]


def last_constant(operands: Sequence[object]) -> object:
    return operands[-1].value if isinstance(operands[-1], numba_ir.Const) else None


def expression(site: Site, whole: numba_ir.Expr, may_hoist: bool) -> Lazy:
    """One of Numba's array expressions. A costly part that a broadcast would repeat is stored."""
    variables = sorted(set(whole.list_vars()), key=lambda each: each.name)  # as Numba numbers them
    given = {each.name: site.operand(each) for each in variables}
    place = f'to output array\nFile "{whole.loc.filename}", line {whole.loc.line}, '
    shapes = (given[each.name].shape for each in variables)
    shape = site.broadcast(shapes, lambda k: f"unable to broadcast argument {k} {place}")
    stack: list[tuple[Term, list[Lazy], int]] = []  # each with its operands and its cost
    for item in postfix(whole.expr):
        if isinstance(item, Var):
            stack.append((given[item.name].term, [given[item.name]], 0))
        elif isinstance(item, numba_ir.Const):
            numba_type = elements.constant_type(site.context, item.value)
            value = site.context.get_constant_generic(site.builder, numba_type, item.value)
            stack.append((_number(numba_type, value).term, [], 0))
        else:
            (function, children), last = item, last_constant(item[1])
            parts = [stack.pop() for _ in children][::-1]
            for at, (term, operands, cost) in enumerate(parts):
                is_costly = may_hoist and cost >= elements.DIVISION
                if is_costly and _axes_in([term]) < _axes_in(each for each, *_ in parts):
                    parts[at] = _hoisted(site, term, operands), operands, 0
            term = site.scalar(function, *(each for each, *_ in parts), last=last)
            cost = max(elements.cost_of(function, last), *(cost for *_, cost in parts))
            stack.append((term, [each for _, operands, _ in parts for each in operands], cost))
    return _combined(shape, site.cast(stack[0][0], whole.ty.dtype), given.values())


def _axes_in(terms: Iterable[Term]) -> set[object]:
    return {axis for load in loads_in(terms) for axis in load.walks if isinstance(axis, int)}


def _hoisted(site: Site, term: Term, operands: list[Lazy]) -> Term:
    if any(each.mask for each in operands):
        return term
    shape, axes = site.broadcast((each.shape for each in operands), None), _axes_in([term])
    array_type = types.Array(term.dtype, len(shape), "C")
    array, load = site.stored(Lazy(shape, term), array_type)
    site.release_later(array_type, array)
    return replace(load, walks={k: walk for k, walk in load.walks.items() if k in axes})


def where(site: Site, arguments: Sequence[Var], dtype: NumbaType) -> Lazy:
    operands = [site.operand(each) for each in arguments]
    shape = site.broadcast((each.shape for each in operands), lambda _: _WHERE_MISMATCH)
    condition, *choices = (site.cast(x.term, types.unliteral(x.term.dtype)) for x in operands)
    common = site.context.typing_context.unify_types(*(each.dtype for each in choices))
    test = site.cast(condition, types.boolean)
    chosen = site.apply(common, site.builder.select, test, *(site.cast(x, common) for x in choices))
    return _combined(shape, site.cast(chosen, dtype), operands)


def view(site: Site, array: Var, index: Var, index_type: NumbaType) -> Lazy:
    return indexed(site.context, site.builder, site.array(array), *site.index(index, index_type))


def transpose(site: Site, array: Var) -> Lazy:
    lazy = site.array(array)
    axes = axes_of(len(lazy.shape))
    cuts = {old: Cut(new, lazy.shape[old]) for old, new in zip(axes, axes[::-1], strict=True)}
    return viewed(site.builder, lazy, cuts, lazy.shape[::-1])


def roll(site: Site, array: Var, shift: Var) -> Lazy:
    lazy = site.array(array)
    cut = Cut(-1, lazy.shape[0], shift=site.value(shift, types.intp))
    return viewed(site.builder, lazy, {-1: cut}, lazy.shape)


def difference(site: Site, array: Var) -> Lazy:
    lazy, builder = site.array(array), site.builder
    shape = (*lazy.shape[:-1], most(builder, builder.sub(lazy.shape[-1], ONE), ZERO))
    cuts = {axis: Cut(axis, shape[axis]) for axis in axes_of(len(shape))}
    later = viewed(builder, lazy, {**cuts, -1: Cut(-1, shape[-1], ONE)}, shape)
    term = site.scalar(operator.sub, later.term, viewed(builder, lazy, cuts, shape).term)
    return Lazy(shape, site.cast(term, lazy.term.dtype))


def outer(site: Site, first: Var, second: Var, dtype: NumbaType) -> Lazy:
    rows, columns = site.array(first), site.array(second)
    shape = rows.shape + columns.shape
    column = viewed(site.builder, rows, {-1: Cut(-2, shape[0])}, (shape[0], ONE))
    return Lazy(shape, site.cast(site.scalar(np.multiply, column.term, columns.term), dtype))


def gather(site: Site, array: Var, index: Var) -> Lazy:
    whole, places, context, builder = (
        site.array(array),
        site.array(index),
        site.context,
        site.builder,
    )
    table, (size,) = site.target(whole), whole.shape

    def read(place: IRValue) -> IRValue:
        at = arrayobj.fix_integer_index(context, builder, places.term.dtype, place, size)
        return site.element(table, Point({-1: (at, size)}))

    # With no axis of the loop's, it is never taken for the array that a loop assigns.
    anywhere = replace(table, walks={object(): walk for walk in table.walks.values()})
    term = replace(site.apply(table.dtype, read, places.term), table=anywhere)
    return replace(places, term=term)


def select(site: Site, array: Var, mask: Var) -> Lazy:
    chosen = site.array(mask)
    return Lazy(chosen.shape, site.array(array).term, chosen.term)


def total(site: Site, array: Var, dtype: NumbaType) -> IRValue:
    return site.total(site.array(array), site.typeof(array).layout, dtype)[0]


def mean(site: Site, array: Var, dtype: NumbaType) -> IRValue:
    """In `float64`, as Numba divides. Dividing by NaN, if it is empty, keeps it linear."""
    builder, cast = site.builder, functools.partial(site.context.cast, site.builder)
    added, count = site.total(site.array(array), site.typeof(array).layout, dtype)
    is_empty, size = builder.icmp_signed("==", count, ZERO), cast(count, types.intp, types.float64)
    divisor = builder.select(is_empty, ir.DoubleType()(math.nan), size)
    return cast(builder.fdiv(cast(added, dtype, types.float64), divisor), types.float64, dtype)


def _cuts_without(shape: Shape, axis: int) -> dict[int, Cut]:
    return {k: Cut(k + (k < axis), shape[k]) for k in axes_of(len(shape)) if k != axis}


def inner_sum(site: Site, array: Var, axis: int, dtype: NumbaType) -> Lazy:
    """Along the axis that is innermost in memory, where each sum can run in a register."""
    lazy, token = site.array(array), object()
    cuts, extent = _cuts_without(lazy.shape, axis), lazy.shape[axis]
    shape = tuple(each.extent for each in cuts.values())
    term = viewed(site.builder, lazy, {**cuts, axis: Cut(token, extent)}, shape).term
    line = site.builder.debug_metadata
    return Lazy(shape, Fold(dtype, (site.cast(term, dtype),), extent, line, token))


def outer_sum(site: Site, array: Var, axis: int, result: NumbaType) -> IRValue:
    lazy, builder = site.array(array), site.builder
    cuts = _cuts_without(lazy.shape, axis)
    made, sums = site.allocate(result, tuple(each.extent for each in cuts.values()))
    fields = site.context.make_array(result)(site.context, builder, made)
    cgutils.memset(builder, fields.data, builder.mul(fields.itemsize, fields.nitems), 0)
    sums = replace(sums, walks={old: sums.walks[cut.axis] for old, cut in cuts.items()})
    add = site.apply(sums.dtype, site.adder(sums.dtype), sums, site.cast(lazy.term, sums.dtype))
    site.write(sums, Lazy(lazy.shape, add), site.typeof(array).layout)
    return made


def extents(site: Site, array: Var, attribute: str) -> IRValue:
    shape = site.array(array).shape
    if attribute == "shape":
        return cgutils.pack_array(site.builder, shape)
    return functools.reduce(site.builder.mul, shape if attribute == "size" else shape[:1])


def _updated(site: Site, function: Operator, old: Lazy, given: Term) -> Lazy:
    """Numba checks no shape here. It stretches an axis of 1, and reads as much as it writes."""
    dtype = old.term.dtype
    compute = elements.update_operation(site.context, site.builder, function, dtype, given.dtype)
    return replace(old, term=site.apply(dtype, compute, old.term, given))


def update_of_temporary(site: Site, function: Operator, array: Var, given: Var) -> Lazy:
    old, source = site.array(array), site.operand(given)
    if source.mask is None:  # a later broadcast must not reach the elements that are left unread
        cuts = {axis: Cut(axis, old.shape[axis]) for axis in axes_of(len(source.shape))}
        source = viewed(site.builder, Lazy(old.shape, source.term), cuts, old.shape)
    return _updated(site, function, old, source.term)


def update(site: Site, function: Operator, array: Var, given: Var) -> None:
    """An operand in memory is not copied even if it overlaps, so the loops keep Numba's order."""
    old, source = site.array(array), site.operand(given)
    layouts = [getattr(site.typeof(each), "layout", "A") for each in (array, given)]
    layout, target = "F" if layouts.count("F") > layouts.count("C") else "C", site.target(old)
    is_unsafe = None if site.is_in_memory(given) else site.may_clobber(target, old.shape, source)
    site.write_safely(
        source,
        is_unsafe,
        lambda x: site.write(target, _updated(site, function, old, x.term), layout),
    )


def assign(site: Site, array: Var, index: Var, given: Var, signature: NumbaType) -> None:
    array_type, index_type, source_type = signature.args
    place = site.index(index, index_type)
    part = indexed(site.context, site.builder, site.array(array), *place)
    target, source, layout = site.target(part), _source(site, given, source_type), array_type.layout
    _check_assignment(site, source.shape, part.shape)
    if source.shape and site.is_in_memory(given):
        stored = site.target(source)
        is_same = site.is_same_view(replace(target, is_dense=True), stored, part.shape)
        if stored.origin is not target.origin:  # or scratch might seem to keep what it held
            is_same = site.builder.and_(is_same, site.may_share(target, stored))
        is_unsafe = _numba_copies(site, site.array(array), array_type, place, stored)
        scope, layout = site.builder.if_then(site.builder.not_(is_same)), "C"
    else:
        is_unsafe, scope = site.may_clobber(target, part.shape, source), nullcontext()
    with scope:
        site.write_safely(
            source, is_unsafe, lambda x: site.write(target, Lazy(part.shape, x.term), layout)
        )


def assign_where(site: Site, array: Var, mask: Var, given: Var, source_type: NumbaType) -> None:
    """`given` is a number, or has the same mask."""
    chosen, target = site.array(mask), site.target(site.array(array))
    source = Lazy(chosen.shape, _source(site, given, source_type).term, chosen.term)
    is_unsafe = site.may_clobber(target, source.shape, source)
    site.write_safely(source, is_unsafe, lambda x: site.write(target, x, "C"))


def _source(site: Site, given: Var, numba_type: NumbaType) -> Lazy:
    is_array = isinstance(numba_type, types.Array)
    return site.array(given) if is_array else _number(numba_type, site.value(given, numba_type))


def _check_assignment(site: Site, source: Shape, target: Shape) -> None:
    context, builder = site.context, site.builder
    padded = (ONE,) * len(source) + target
    pairs = [(source[axis], padded[axis]) for axis in axes_of(len(source))]
    if misfits := [_misfit(site, given, wanted) for given, wanted in pairs if given is not wanted]:
        with cgutils.if_unlikely(builder, functools.reduce(builder.or_, misfits)):
            function = context.typing_context.resolve_value_type(arrayobj.raise_with_shape_context)
            shapes = tuple(types.UniTuple(types.int64, len(each)) for each in (source, target))
            signature = function.get_call_type(context.typing_context, shapes, {})
            values = [cgutils.pack_array(builder, each) for each in (source, target)]
            context.get_function(function, signature)(builder, values)


def _numba_copies(
    site: Site,
    whole: Lazy,
    array_type: NumbaType,
    index: tuple[list[NumbaType], list[IRValue]],
    source: Load,
) -> IRValue:
    """Numba's own test for overlap, which misses `a[i, 2:] = a[i, 1:-1]`. So must a derivative."""
    context, builder, target = site.context, site.builder, site.target(whole)
    strides = [
        target.walks[k].stride if k in target.walks else ZERO for k in axes_of(len(whole.shape))
    ]
    array = SimpleNamespace(
        shape=cgutils.pack_array(builder, whole.shape), strides=cgutils.pack_array(builder, strides)
    )
    known = len(builder.function.blocks)
    indexer = arrayobj.FancyIndexer(context, builder, array_type, array, *index, ())
    indexer.prepare()
    bounds = indexer.get_offset_bounds(strides, WORD(size_of(context, target.dtype)))
    for block in builder.function.blocks[known:]:  # it has made blocks for loops
        if not block.is_terminated and block is not builder.block:
            ir.IRBuilder(block).unreachable()
    written = arrayobj.compute_memory_extents(context, builder, *bounds, target.data)
    return site.may_overlap(target, source, written)
