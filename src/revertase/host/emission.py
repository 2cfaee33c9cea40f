"""Helpers for emitting LLVM IR in Numba's calling convention."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from llvmlite import ir
from numba import types
from numba.core import cgutils

from revertase.host.aliases import Builder, IRType, IRValue, NumbaType
from revertase_passes.ir.intrinsics import ACCUMULATE

Typed = tuple[NumbaType, IRValue]


def call_external(
    builder: Builder, name: str, result: IRType, *arguments: IRValue, attributes: Iterable[str] = ()
) -> IRValue:
    """A call to a function by name, which is declared first if the module has not."""
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, signature, name)
    for attribute in attributes:
        function.attributes.add(attribute)
    return builder.call(function, arguments)


@contextmanager
def own_variables(builder: Builder) -> Iterator[None]:
    """For a rare path whose variables nothing else uses. It must start at the top of a block.

    Numba zeroes each variable on entry to its function, which a small one that is inlined in a loop
    would do in every iteration. These are zeroed only on this path.
    """
    first, entry = builder.block, builder.function.entry_basic_block
    earlier = set(map(id, entry.instructions))
    yield
    added = (each for each in entry.instructions if id(each) not in earlier)
    stores = [each for each in added if isinstance(each, ir.StoreInstr)]
    for store in stores:
        entry.instructions.remove(store)
        store.parent = first
    first.instructions[:0] = stores
    builder.position_at_end(builder.block)


def is_real(llvm_type: IRType) -> bool:
    return isinstance(llvm_type, ir.FloatType | ir.DoubleType)


def real_pointer(builder: Builder, element: IRValue, offset: int, name: str) -> IRValue:
    """The address of a float in an array's element, from an entry of `structure.floats_in`."""
    start = builder.gep(builder.bitcast(element, cgutils.voidptr_t), [cgutils.intp_t(offset)])
    real = ir.FloatType() if name == "float" else ir.DoubleType()
    return builder.bitcast(start, real.as_pointer())


def add_to_shadow(
    builder: Builder, shadow: IRValue, amount: IRValue, align: int | None = 1
) -> None:
    """A sum of `float`s is the passes' own accumulation, so that they can carry its rounding."""
    if isinstance(amount.type, ir.LiteralStructType):  # a complex number
        for i in range(2):
            part = cgutils.gep_inbounds(builder, shadow, 0, i)
            add_to_shadow(builder, part, builder.extract_value(amount, i), align)
    elif isinstance(amount.type, ir.FloatType):
        call_external(builder, f"{ACCUMULATE}f32", ir.VoidType(), shadow, amount)
    else:
        builder.store(builder.fadd(builder.load(shadow, align=align), amount), shadow, align)


def add_numbers(
    builder: Builder, numba_type: NumbaType, first: IRValue, second: IRValue
) -> IRValue:
    """Of a real or a complex Numba type."""
    if not isinstance(numba_type, types.Complex):
        return builder.fadd(first, second)
    for i in range(2):
        total = builder.fadd(builder.extract_value(first, i), builder.extract_value(second, i))
        first = builder.insert_value(first, total, i)
    return first
