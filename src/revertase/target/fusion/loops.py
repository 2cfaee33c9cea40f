"""The loops that compute a lazy array's elements: to sum them, to store them or to assign them."""

import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.np import arrayobj, npyimpl

from revertase.host.aliases import Builder, IRValue, NumbaType, TargetContext
from revertase.host.emission import call_external
from revertase.target.fusion.elements import Compute, result_type, scalar_operation
from revertase.target.fusion.lazy import (
    ONE,
    WORD,
    ZERO,
    Apply,
    Axis,
    Fold,
    Lazy,
    Load,
    Shape,
    Term,
    axes_of,
    in_memory,
    in_order,
    least,
    loads_in,
    most,
    operands_of,
    size_of,
    stride_within,
)
from revertase_passes.ir.graph import postorder
from revertase_passes.marks.overlaps import MAY_SHARE

_COORDINATES = (3, 2)
_PURE = ("nounwind", "readnone")
Range = tuple[IRValue, IRValue]  # of addresses: the lowest, and the one past the highest


@dataclass(frozen=True)
class Point:
    """One iteration of a nest."""

    counters: dict[Axis, tuple[IRValue, IRValue]]  # each with the extent of its loop
    may_wrap: bool = True  # whether a rolled load may pass an end here
    width: int = 0  # if known: that of the packed rows which folds add up, one to an iteration
    values: dict[Term, IRValue] = field(default_factory=dict)


def _folds_in(terms: Iterable[Term]) -> list[Fold]:
    return [each for each in postorder(terms, operands_of) if isinstance(each, Fold)]


@dataclass(frozen=True)
class Loops:
    context: TargetContext
    builder: Builder

    def address(self, load: Load, point: Point) -> IRValue:
        builder, address = self.builder, load.data
        packed = self._packed_strides(load, list(point.counters)[-2:], point.width)
        for axis, (index, extent) in point.counters.items():
            if walk := load.walks.get(axis):
                if axis in packed:
                    walk = replace(walk, stride=packed[axis], extent=extent)
                if walk.shift is not None:
                    index = builder.sub(index, walk.shift)
                if walk.shift is not None and point.may_wrap:
                    index = builder.srem(index, walk.extent)
                    is_low = cgutils.is_neg_int(builder, index)
                    index = builder.add(index, builder.select(is_low, walk.extent, ZERO))
                offset = builder.mul(index, stride_within(builder, walk, extent))
                address = builder.gep(address, [offset])
        return builder.bitcast(address, self.context.get_data_type(load.dtype).as_pointer())

    def _packed_strides(self, load: Load, axes: Sequence[Axis], width: int) -> dict[Axis, IRValue]:
        """Along the innermost loop and a fold in it, if the load's rows lie end to end."""
        if not width or isinstance(axes[-1], int) or axes[-1] not in load.walks:
            return {}
        size = size_of(self.context, load.dtype)
        return dict(zip(axes, (WORD(width * size), WORD(size)), strict=True))

    def element(self, term: Term, point: Point) -> IRValue:
        """Each operation keeps the line of its own statement."""
        values, line = point.values, self.builder.debug_metadata

        def needs(each: Term) -> Sequence[Term]:
            return each.operands if isinstance(each, Apply) and each not in values else ()

        for each in (each for each in postorder([term], needs) if each not in values):
            self.builder.debug_metadata = each.line or line
            if isinstance(each, Load):
                address = self.address(each, point)
                values[each] = self.context.unpack_value(self.builder, each.dtype, address)
            elif isinstance(each, Fold):
                values[each] = self._fold(each, point)
            else:
                values[each] = each.compute(*(values[operand] for operand in each.operands))
        self.builder.debug_metadata = line
        return values[term]

    def _fold(self, fold: Fold, point: Point) -> IRValue:
        total = self._zeroed(fold.dtype)

        def add(index: IRValue) -> None:
            inner = Point({**point.counters, fold.axis: (index, fold.extent)}, width=point.width)
            self._add_to(total, fold.dtype, self.element(fold.operands[0], inner))

        for index in range(point.width):
            add(WORD(index))
        if not point.width:
            with cgutils.for_range(self.builder, fold.extent) as loop:
                add(loop.index)
        return self.builder.load(total)

    def nest(self, lazy: Lazy, layout: str, body: Callable[[Point], object]) -> None:
        """A fold over two or three coordinates is unrolled, so the loop round it vectorises."""
        builder, axis = self.builder, in_order(len(lazy.shape), layout)[-1]
        folds = _folds_in(lazy.terms)
        is_flat = folds and not _folds_in(each.operands[0] for each in folds)
        with ExitStack() as scope:
            for width in _COORDINATES if is_flat else ():
                tests = [x for f in folds for x in self._tests_of_rows(f, lazy.shape, axis, width)]
                fits, other = scope.enter_context(
                    builder.if_else(functools.reduce(builder.and_, tests))
                )
                with fits:
                    self._loops(lazy, layout, body, width)
                scope.enter_context(other)
            self._loops(lazy, layout, body, 0)

    def _tests_of_rows(self, fold: Fold, shape: Shape, axis: int, width: int) -> Iterator[IRValue]:
        equal = functools.partial(self.builder.icmp_signed, "==")
        extents = {axis: shape[axis], fold.axis: fold.extent}
        yield equal(fold.extent, WORD(width))
        for load in loads_in(fold.operands):
            for each, stride in self._packed_strides(load, list(extents), width).items():
                if walk := load.walks.get(each):
                    yield from (equal(walk.stride, stride), equal(walk.extent, extents[each]))

    def _loops(self, lazy: Lazy, layout: str, body: Callable[[Point], object], width: int) -> None:
        """A rolled axis is cut in three, so that no index wraps round in the long middle part."""
        builder, counters = self.builder, dict[Axis, tuple[IRValue, IRValue]]()
        *outer, innermost = in_order(len(lazy.shape), layout)
        extent = lazy.shape[innermost]
        walks = (load.walks.get(innermost) for load in loads_in(lazy.terms))
        shifts = [walk.shift for walk in walks if walk and walk.shift is not None]
        parts = [(ZERO, extent, True)]
        if shifts:
            highest = functools.reduce(functools.partial(most, builder), shifts, ZERO)
            lowest = functools.reduce(functools.partial(least, builder), shifts, ZERO)
            first = least(builder, highest, extent)
            last = most(builder, builder.add(extent, lowest), first)
            parts = [(ZERO, first, True), (first, last, False), (last, extent, True)]
        with ExitStack() as scope:
            for axis in outer:
                loop = scope.enter_context(cgutils.for_range(builder, lazy.shape[axis]))
                counters[axis] = loop.index, lazy.shape[axis]
            for start, stop, may_wrap in parts:
                with cgutils.for_range(builder, stop, start) as loop:
                    body(Point({**counters, innermost: (loop.index, extent)}, may_wrap, width))

    def cast(self, term: Term, dtype: NumbaType) -> Term:
        """As a ufunc does, which drops an imaginary part."""
        if term.dtype == dtype:
            return term
        kernel = npyimpl._Kernel(self.context, self.builder, None)
        compute = functools.partial(kernel.cast, fromty=term.dtype, toty=dtype)
        return Apply(dtype, compute, (term,), self.builder.debug_metadata)

    def as_if_stored(self, lazy: Lazy) -> Lazy:
        """A signed integer has wrapped once it is stored. In a register, LLVM might widen it."""
        builder, term = self.builder, lazy.term
        if isinstance(term, Load) or term.dtype not in types.signed_domain:
            return lazy

        def freeze(value: IRValue) -> IRValue:
            builder._insert(frozen := ir.Instruction(builder.block, value.type, "freeze", [value]))
            return frozen

        return replace(lazy, term=Apply(term.dtype, freeze, (term,), term.line))

    def _zeroed(self, dtype: NumbaType) -> IRValue:
        return cgutils.alloca_once_value(self.builder, self.context.get_constant(dtype, 0))

    def _add_to(self, total: IRValue, dtype: NumbaType, value: IRValue) -> None:
        self.builder.store(self.adder(dtype)(self.builder.load(total), value), total)

    def adder(self, dtype: NumbaType) -> Compute:
        assert result_type(self.context, operator.iadd, (dtype, dtype)) == dtype
        return scalar_operation(self.context, self.builder, operator.iadd, (dtype, dtype))

    def total(self, lazy: Lazy, layout: str, dtype: NumbaType) -> tuple[IRValue, IRValue]:
        """The sum, from zero and in the order of `layout`, and the number of its terms."""
        builder, term = self.builder, self.cast(lazy.term, dtype)
        total, count = self._zeroed(dtype), self._zeroed(types.intp)

        def add(point: Point) -> None:
            if lazy.mask is None:
                return self._add_to(total, dtype, self.element(term, point))
            # LLVM vectorises a sum in order only if every iteration adds. This changes no bit.
            nothing = complex(-0.0, -0.0) if isinstance(dtype, types.Complex) else -0.0
            neutral = self.context.get_constant(
                dtype, 0 if isinstance(dtype, types.Integer) else nothing
            )
            slot, is_chosen = (
                cgutils.alloca_once(builder, neutral.type),
                self.element(lazy.mask, point),
            )
            builder.store(neutral, slot)
            with builder.if_then(is_chosen):
                builder.store(self.element(term, point), slot)
            self._add_to(total, dtype, builder.load(slot))
            return self._add_to(count, types.intp, builder.zext(is_chosen, WORD))

        self.nest(lazy, layout, add)
        if lazy.mask is None:
            return builder.load(total), functools.reduce(builder.mul, lazy.shape)
        return builder.load(total), builder.load(count)

    def allocate(self, array_type: NumbaType, shape: Shape) -> tuple[IRValue, Load]:
        array = arrayobj._empty_nd_impl(self.context, self.builder, array_type, shape)._getvalue()
        made = in_memory(self.context, self.builder, array_type, array, axes_of(len(shape))).term
        assert isinstance(made, Load)
        walks = {
            axis: replace(made.walks[axis], extent=shape[axis]) for axis in axes_of(len(shape))
        }
        return array, replace(made, walks=walks)  # type: ignore[arg-type]

    def stored(self, lazy: Lazy, array_type: NumbaType) -> tuple[IRValue, Load]:
        """A new array, which the caller must release, and its elements."""
        array, load = self.allocate(array_type, lazy.shape)
        self.write(load, lazy, array_type.layout)
        return array, load

    @contextmanager
    def copied(self, lazy: Lazy) -> Iterator[Load]:
        array_type = types.Array(lazy.term.dtype, len(lazy.shape), "C")
        array, load = self.stored(lazy, array_type)
        yield load
        self.context.nrt.decref(self.builder, array_type, array)

    def write(self, target: Load, lazy: Lazy, layout: str) -> None:
        """Each element is stored as soon as it is computed."""
        builder, term = self.builder, self.cast(lazy.term, target.dtype)

        def store(point: Point) -> None:
            with ExitStack() as scope:
                if lazy.mask is not None:
                    scope.enter_context(builder.if_then(self.element(lazy.mask, point)))
                value = self.element(term, point)
                self.context.pack_value(builder, target.dtype, value, self.address(target, point))

        self.nest(lazy, layout, store)

    def write_safely(
        self, source: Lazy, is_unsafe: IRValue | None, write: Callable[[Lazy], None]
    ) -> None:
        """`write(source)`, or `write` of a copy of it if `is_unsafe` holds at run time."""
        if is_unsafe is None:
            return write(source)
        with self.builder.if_else(is_unsafe) as (unsafe, safe):
            with unsafe, ExitStack() as scope:
                mask = source.mask and scope.enter_context(
                    self.copied(Lazy(source.shape, source.mask))
                )
                term = scope.enter_context(self.copied(replace(source, mask=mask)))
                write(Lazy(source.shape, term, mask))
            with safe:
                return write(source)

    def may_clobber(self, target: Load, shape: Shape, source: Lazy) -> IRValue | None:
        """Whether writing `target` may change an element that `source` has yet to read."""
        builder, tests = self.builder, []
        for load in loads_in(source.terms):
            test = builder.not_(self.is_same_view(target, load, shape))
            # Two views of one array with all its axes are a stencil's, and next to never apart.
            if load.origin is not target.origin or load.is_part or target.is_part:
                test = builder.and_(test, self.may_overlap(target, load))
            tests.append(test)
        return functools.reduce(builder.or_, tests) if tests else None

    def is_same_view(self, target: Load, load: Load, shape: Shape) -> IRValue:
        """Whether each iteration reads only the element that it alone then writes."""
        builder = self.builder
        is_rolled = any(walk.shift is not None for walk in load.walks.values())
        is_alike = load.dtype == target.dtype and load.walks.keys() == target.walks.keys()
        if is_rolled or not is_alike or not target.is_dense:
            return cgutils.false_bit
        tests = [builder.icmp_unsigned("==", target.data, load.data)]
        for axis in (each for each in axes_of(len(shape)) if each in target.walks):
            strides = (stride_within(builder, x.walks[axis], shape[axis]) for x in (target, load))
            tests.append(builder.icmp_signed("==", *strides))
        return functools.reduce(builder.and_, tests)

    def may_overlap(self, first: Load, second: Load, part: Range | None = None) -> IRValue:
        """`part` takes the place of the whole of `first`."""
        builder, ranges = self.builder, (*(part or self._range(first)), *self._range(second))
        may_share = self.may_share(first, second)
        return builder.and_(may_share, arrayobj.extents_may_overlap(self.context, builder, *ranges))

    def may_share(self, first: Load, second: Load) -> IRValue:
        """The passes answer this before they differentiate."""
        origins = (self.builder.ptrtoint(each.origin, WORD) for each in (first, second))
        return call_external(self.builder, MAY_SHARE, cgutils.bool_t, *origins, attributes=_PURE)

    def _range(self, load: Load) -> Range:
        builder = self.builder
        low = builder.ptrtoint(load.data, WORD)
        high = builder.add(low, WORD(size_of(self.context, load.dtype)))
        for walk in load.walks.values():
            reach = builder.mul(builder.sub(walk.extent, ONE), walk.stride)
            low = builder.add(low, least(builder, reach, ZERO))
            high = builder.add(high, most(builder, reach, ZERO))
        return low, high
