"""Where values are in Numba's calling convention: among the LLVM parameters, and in the result."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

from numba import types
from numba.core import registry

from revertase.host.abi import ARRAY_DATA_FIELD, ARRAY_SHAPE_FIELD, FIRST_PARAMETER
from revertase.host.aliases import IRType, NumbaType
from revertase.host.structure import llvm_parameters, numpy_dtype
from revertase_passes.request import Path, Span


def parameter_positions(argument_types: Iterable[NumbaType]) -> list[range]:
    """The positions of the LLVM parameters that each argument is flattened to."""
    counts = (len(llvm_parameters(numba_type)) for numba_type in argument_types)
    bounds = itertools.pairwise(itertools.accumulate(counts, initial=FIRST_PARAMETER))
    return list(itertools.starmap(range, bounds))


def data_field(numba_type: NumbaType) -> int:
    """The index of the pointer to the data, among the fields of an array or a record."""
    return 0 if isinstance(numba_type, types.Record) else ARRAY_DATA_FIELD


def is_length_field(numba_type: NumbaType, index: int) -> bool:
    """Whether that field of a value is the length of an axis of an array."""
    return isinstance(numba_type, types.Array) and (
        0 <= index - ARRAY_SHAPE_FIELD < numba_type.ndim
    )


def array_geometry(
    numba_type: NumbaType, index: int, first: int
) -> tuple[int, tuple[int, ...], tuple[int, ...], int | None]:
    """A `Parameter`'s fields from `item_size` on, for that field of a value at `first`."""
    if not isinstance(numba_type, types.Array) or index != ARRAY_DATA_FIELD:
        return 0, (), (), None
    axes = tuple(first + ARRAY_SHAPE_FIELD + axis for axis in range(numba_type.ndim))
    size, strides = numpy_dtype(numba_type.dtype).itemsize, tuple(n + len(axes) for n in axes)
    if numba_type.is_contig and axes:
        return size, axes, (), strides[-1 if numba_type.layout == "C" else 0]
    return size, axes, strides, None


def array_span(array_type: NumbaType, fields: Sequence[Path]) -> Span:
    """An array's elements, given the path to each of its fields."""
    shape, ndim = fields[ARRAY_SHAPE_FIELD:], array_type.ndim
    axes = tuple(zip(shape[:ndim], shape[ndim:], strict=False))
    return Span(fields[ARRAY_DATA_FIELD], numpy_dtype(array_type.dtype).itemsize, axes)


def result_fields(
    return_type: NumbaType, *, whole_arrays: bool
) -> Iterator[tuple[int, IRType, NumbaType]]:
    """The offset and LLVM type of each scalar or array in a result, and an array's Numba type."""
    context = registry.cpu_target.target_context
    pending = [(0, context.call_conv.get_return_type(return_type).pointee, return_type)]
    for offset, llvm_type, numba_type in pending:  # grows meanwhile
        is_whole = whole_arrays and isinstance(numba_type, types.Array)
        if is_whole or not hasattr(llvm_type, "elements"):
            yield offset, llvm_type, numba_type
            continue
        items = numba_type if isinstance(numba_type, types.BaseTuple) else itertools.repeat(None)
        for field, item in zip(llvm_type.elements, items, strict=False):
            offset += -offset % context.get_abi_alignment(field)
            pending.append((offset, field, item))
            offset += context.get_abi_sizeof(field)
