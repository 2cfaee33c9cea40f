"""Lazy arrays: a shape, and a formula for each element in terms of arrays in memory.

Axes are numbered from the right, as -1, -2 and so on, so broadcasting to a higher rank changes
nothing. A view of a formula is the same formula over views of its loads.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from numba import types
from numba.core import cgutils
from numba.cpython import slicing
from numba.np.arrayobj import fix_integer_index

from revertase.host.aliases import Builder, IRValue, NumbaType, TargetContext
from revertase.target.fusion.elements import Compute
from revertase_passes.ir.graph import postorder

WORD = cgutils.intp_t
ZERO, ONE = WORD(0), WORD(1)
_FAR = 2 ** (WORD.width - 3)  # past every extent, and yet safe to subtract

Axis = object  # a negative number, or the token of a `Fold`
Shape = tuple[IRValue, ...]


@dataclass(frozen=True)
class Walk:
    """How a load moves along one axis. With a `shift`, it is rolled."""

    extent: IRValue
    stride: IRValue  # in bytes
    shift: IRValue | None = None


@dataclass(frozen=True, eq=False)
class Load:
    dtype: NumbaType
    data: IRValue
    walks: Mapping[Axis, Walk]  # it stays put along any other axis
    origin: IRValue  # the address of the array of which this is a view
    is_dense: bool  # whether that is contiguous, so that no two of its elements are one
    is_part: bool = False  # whether an integer has indexed it, as in a row
    line: object = None  # as llvmlite's `debug_metadata`


@dataclass(frozen=True, eq=False)
class Apply:
    dtype: NumbaType
    compute: Compute
    operands: tuple[Term, ...] = ()
    line: object = None
    table: Load | None = None  # an array that `compute` reads, anywhere


@dataclass(frozen=True, eq=False)
class Fold:
    """The sum of one term along an axis that only its own loads know."""

    dtype: NumbaType
    operands: tuple[Term]
    extent: IRValue
    line: object
    axis: Axis = field(default_factory=object)


Term = Load | Apply | Fold


@dataclass(frozen=True)
class Lazy:
    """With a `mask`, only the elements where that holds exist. `shape` counts them all."""

    shape: Shape
    term: Term
    mask: Term | None = None

    @property
    def terms(self) -> list[Term]:
        return [self.term] if self.mask is None else [self.term, self.mask]


def axes_of(rank: int) -> range:
    return range(-rank, 0)


def operands_of(term: Term) -> tuple[Term, ...]:
    return () if isinstance(term, Load) else term.operands


def loads_in(terms: Iterable[Term]) -> list[Load]:
    found = postorder(terms, operands_of)
    tables = [each.table for each in found if isinstance(each, Apply) and each.table]
    return [*(each for each in found if isinstance(each, Load)), *tables]


def in_memory(
    context: TargetContext,
    builder: Builder,
    array_type: NumbaType,
    value: IRValue,
    varying: Iterable[int],
) -> Lazy:
    """A contiguous array's strides follow from its shape, so LLVM sees that one is constant."""
    array = context.make_array(array_type)(context, builder, value)
    shape = tuple(cgutils.unpack_tuple(builder, array.shape))
    strides = cgutils.unpack_tuple(builder, array.strides)
    if array_type.is_contig:
        stride = WORD(size_of(context, array_type.dtype))
        for axis in reversed(in_order(len(shape), array_type.layout)):
            strides[axis], stride = stride, builder.mul(stride, shape[axis])
    data = builder.bitcast(array.data, cgutils.voidptr_t)
    walks: dict[Axis, Walk] = {axis: Walk(shape[axis], strides[axis]) for axis in sorted(varying)}
    return Lazy(shape, Load(array_type.dtype, data, walks, data, array_type.is_contig))


def size_of(context: TargetContext, dtype: NumbaType) -> int:
    return int(context.get_abi_sizeof(context.get_data_type(dtype)))


def in_order(rank: int, layout: str) -> Sequence[int]:
    """The axes, outermost first."""
    return axes_of(rank)[:: -1 if layout == "F" else 1]


def stride_within(builder: Builder, walk: Walk, extent: IRValue) -> IRValue:
    """An extent of 1 is stretched by a stride of 0. The test folds if the two extents are one."""
    if walk.extent is extent:
        return walk.stride
    is_one = builder.icmp_signed("==", walk.extent, ONE)
    differs = builder.icmp_signed("!=", walk.extent, extent)
    return builder.select(builder.and_(is_one, differs), ZERO, walk.stride)


def with_loads(term: Term, edit: Callable[[Load], Load]) -> Term:
    new: dict[Term, Term] = {}
    for each in postorder([term], operands_of):
        if isinstance(each, Load):
            new[each] = edit(each)
        else:
            new[each] = replace(each, operands=tuple(new[x] for x in each.operands))  # type: ignore[arg-type]
    return new[term]


@dataclass(frozen=True)
class Cut:
    """What a view takes of one axis. Without an `axis` of its own, it takes one element."""

    axis: Axis | None
    extent: IRValue = ONE
    start: IRValue | None = None
    step: IRValue | None = None
    shift: IRValue | None = None


def viewed(builder: Builder, lazy: Lazy, cuts: Mapping[int, Cut], shape: Iterable[IRValue]) -> Lazy:
    """`cuts` has every axis of `lazy`, and no load of that is rolled."""

    def edit(load: Load) -> Load:
        data = load.data
        walks = {axis: walk for axis, walk in load.walks.items() if axis not in cuts}
        for axis, cut in cuts.items():
            if axis in load.walks:
                stride = stride_within(builder, load.walks[axis], lazy.shape[axis])
                if cut.start is not None:
                    data = builder.gep(data, [builder.mul(cut.start, stride)])
                if cut.axis is not None:
                    stride = stride if cut.step is None else builder.mul(stride, cut.step)
                    walks[cut.axis] = Walk(cut.extent, stride, cut.shift)
        is_part = load.is_part or any(cut.axis is None for cut in cuts.values())
        return replace(load, data=data, walks=walks, is_part=is_part)

    return Lazy(tuple(shape), with_loads(lazy.term, edit))


def index_plan(rank: int, index_types: Sequence[NumbaType]) -> list[tuple[int | None, int | None]]:
    """For a basic index: each axis that it takes or adds, and the position of its entry.

    A new axis is None. So is the position for an axis that is taken whole.
    """
    plan: list[tuple[int | None, int | None]] = []
    spare = rank - sum(isinstance(each, types.Integer | types.SliceType) for each in index_types)
    axes = iter(axes_of(rank))
    for position, each in enumerate(index_types):
        if each is types.ellipsis:
            plan += [(next(axes), None) for _ in range(spare)]
        else:
            plan.append((None if each is types.none else next(axes), position))
    return [*plan, *((axis, None) for axis in axes)]


def indexed(
    context: TargetContext,
    builder: Builder,
    lazy: Lazy,
    index_types: Sequence[NumbaType],
    index: Sequence[IRValue],
) -> Lazy:
    plan = index_plan(len(lazy.shape), index_types)
    rank = len(plan) - sum(isinstance(each, types.Integer) for each in index_types)
    shape: list[IRValue] = []
    cuts = {}
    for axis, at in plan:
        if axis is None:
            shape.append(ONE)
            continue
        size = lazy.shape[axis]
        if at is None:
            cuts[axis] = Cut(len(shape) - rank, size)
        elif isinstance(index_types[at], types.Integer):
            start = fix_integer_index(context, builder, index_types[at], index[at], size)
            cuts[axis] = Cut(None, start=start)
            continue
        else:
            bounds = _slice_bounds(context, builder, index_types[at], index[at], size)
            cuts[axis] = Cut(len(shape) - rank, *bounds)
        shape.append(cuts[axis].extent)
    return viewed(builder, lazy, cuts, shape)


def _slice_bounds(
    context: TargetContext, builder: Builder, slice_type: NumbaType, value: IRValue, size: IRValue
) -> tuple[IRValue, IRValue, IRValue | None]:
    """Extent, start and step. A start past the end is left there, since nothing is then read.

    So `u[2:]` is a constant distance from `u[:-2]`, and LLVM sees that their extents are equal.
    """
    bounds = context.make_helper(builder, slice_type, value)
    if slice_type.has_step:
        slicing.guard_invalid_slice(context, builder, slice_type, bounds)
        slicing.fix_slice(builder, bounds, size)
        return slicing.get_slice_length(builder, bounds), bounds.start, bounds.step
    start, stop = least(builder, bounds.start, WORD(_FAR)), most(builder, bounds.stop, WORD(-_FAR))
    wrapped = most(builder, builder.add(start, size), ZERO)
    start = builder.select(cgutils.is_neg_int(builder, start), wrapped, start)
    from_end, clipped = builder.add(stop, size), least(builder, stop, size)
    stop = builder.select(cgutils.is_neg_int(builder, stop), from_end, clipped)
    return most(builder, builder.sub(stop, start), ZERO), start, None


def least(builder: Builder, a: IRValue, b: IRValue) -> IRValue:
    return builder.select(builder.icmp_signed("<", a, b), a, b)


def most(builder: Builder, a: IRValue, b: IRValue) -> IRValue:
    return builder.select(builder.icmp_signed(">", a, b), a, b)
