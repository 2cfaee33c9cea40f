"""The few array operations that rules emit, as plain loops that can be differentiated."""

from collections.abc import Iterator
from contextlib import contextmanager

from numba import types
from numba.core import cgutils
from numba.np.arrayobj import load_item, store_item

from revertase.host.abi import ARRAY_ALIGNMENT
from revertase.host.aliases import Builder, IRValue, NumbaType, Proxy, TargetContext
from revertase.host.array_checks import may_overlap, shapes_differ
from revertase.host.emission import Typed, add_to_shadow
from revertase.host.structure import Part, leaves

WORD = cgutils.intp_t


def fresh_type(numba_type: NumbaType) -> NumbaType:
    """The type of an array that is allocated here like one of `numba_type`."""
    return types.Array(numba_type.dtype, numba_type.ndim, "F" if numba_type.layout == "F" else "C")


def arrays_in(numba_type: NumbaType) -> list[Part]:
    return [leaf for leaf in leaves(Part("", numba_type)) if isinstance(leaf.type, types.Array)]


class Arrays:
    """An array that a method returns is a new reference."""

    def __init__(self, context: TargetContext, builder: Builder) -> None:
        self.context, self.builder = context, builder

    def get(self, whole: IRValue, part: Part) -> IRValue:
        return self.builder.extract_value(whole, list(part.path)) if part.path else whole

    def put(self, whole: IRValue, part: Part, value: IRValue) -> IRValue:
        return self.builder.insert_value(whole, value, list(part.path)) if part.path else value

    def fields(self, array: Typed) -> Proxy:
        return self.context.make_array(array[0])(self.context, self.builder, array[1])

    def shape(self, array: Typed) -> list[IRValue]:
        return list(cgutils.unpack_tuple(self.builder, self.fields(array).shape, array[0].ndim))

    def empty(self, numba_type: NumbaType, like: Typed) -> IRValue:
        context, builder, shape = self.context, self.builder, self.shape(like)
        size = itemsize = WORD(context.get_abi_sizeof(context.get_data_type(numba_type.dtype)))
        strides = [None] * numba_type.ndim
        for axis in (
            range(numba_type.ndim) if numba_type.layout == "F" else reversed(range(numba_type.ndim))
        ):
            strides[axis], size = size, builder.mul(size, shape[axis])
        meminfo = context.nrt.meminfo_alloc_aligned(builder, size, ARRAY_ALIGNMENT)
        array = context.make_array(numba_type)(context, builder)
        data = builder.bitcast(context.nrt.meminfo_data(builder, meminfo), array.data.type)
        context.populate_array(
            array, data=data, shape=shape, strides=strides, itemsize=itemsize, meminfo=meminfo
        )
        return array._getvalue()

    def full(self, numba_type: NumbaType, like: Typed, number: int) -> IRValue:
        array = self.empty(numba_type, like)
        self.fill((fresh_type(numba_type), array), number)
        return array

    def copy(self, numba_type: NumbaType, source: Typed) -> IRValue:
        array = self.empty(numba_type, source)
        self.assign((fresh_type(numba_type), array), source)
        return array

    def copy_all(self, numba_type: NumbaType, value: IRValue) -> IRValue:
        """A tree of plain values, with a copy of each array."""
        for part in arrays_in(numba_type):
            value = self.put(value, part, self.copy(part.type, (part.type, self.get(value, part))))
        return value

    def number(self, numba_type: NumbaType, value: int) -> IRValue:
        return self.context.cast(self.builder, WORD(value), types.intp, numba_type)

    def fill(self, target: Typed, number: int) -> None:
        value = self.number(target[0].dtype, number)
        with self.each(target) as (pointer,):
            store_item(self.context, self.builder, target[0], value, pointer)

    def assign(self, target: Typed, source: Typed, *, add: bool = False) -> None:
        """The shapes must be equal."""
        context, builder, element = self.context, self.builder, target[0].dtype
        with self.each(target, source) as (into, out_of):
            value = load_item(context, builder, source[0], out_of)
            value = context.cast(builder, value, source[0].dtype, element)
            if add:  # to a later order, an unaligned store would mean a packed record
                add_to_shadow(builder, into, value, None if target[0].aligned else 1)
            else:
                store_item(context, builder, target[0], value, into)

    def shapes_differ(self, first: Typed, second: Typed) -> IRValue:
        return shapes_differ(self.builder, self.fields(first), self.fields(second))

    def may_overlap(self, first: Typed, second: Typed) -> IRValue:
        return may_overlap(self.builder, self.fields(first), self.fields(second))

    @contextmanager
    def each(self, *arrays: Typed) -> Iterator[list[IRValue]]:
        """A loop over arrays of one shape, which gives the address of an element of each."""
        context, builder = self.context, self.builder
        order = slice(None, None, -1 if arrays[0][0].layout == "F" else 1)
        views = [(array[0], self.fields(array)) for array in arrays]
        with cgutils.loop_nest(builder, self.shape(arrays[0])[order], WORD) as index:
            yield [cgutils.get_item_pointer(context, builder, *v, index[order]) for v in views]
