"""`reshape` of a C-contiguous array, as arithmetic on its shape.

Numba's own passes the array to a C function through memory, which keeps the loop around it from
being run again in the reverse sweep.
"""

from functools import reduce
from itertools import accumulate

from numba import types
from numba.core import cgutils
from numba.np.arrayobj import populate_array

from revertase.host.aliases import IRValue, Signature
from revertase.runtime.intrinsics import Call, Lowering, lowering
from revertase.target.substitutes import substitute_lowering

_WORD = cgutils.intp_t


def _lengths(call: Call, size: IRValue) -> list[IRValue]:
    """The new shape, with Numba's errors. A negative length stands for what is left of `size`."""
    context, builder = call.context, call.builder
    numba_types, values = call.signature.args[1:], call.operands[1:]
    if isinstance(numba_types[0], types.BaseTuple):
        numba_types, values = numba_types[0], cgutils.unpack_tuple(builder, values[0])
    pairs = zip(values, numba_types, strict=True)
    given = [context.cast(builder, *pair, types.intp) for pair in pairs]

    def refuse_if(condition: IRValue, message: str) -> None:
        with cgutils.if_unlikely(builder, condition):
            context.call_conv.return_user_exc(builder, ValueError, (message,))

    unknown = [builder.icmp_signed("<", each, _WORD(0)) for each in given]

    def filled_with(length: IRValue) -> list[IRValue]:
        return [builder.select(a, length, b) for a, b in zip(unknown, given, strict=True)]

    count = reduce(builder.add, (builder.zext(each, _WORD) for each in unknown), _WORD(0))
    refuse_if(builder.icmp_signed(">", count, _WORD(1)), "multiple negative shape values")
    known = reduce(builder.mul, filled_with(_WORD(1)), _WORD(1))
    divisor = builder.select(cgutils.is_null(builder, known), _WORD(1), known)
    lengths = filled_with(builder.udiv(size, divisor))
    differs = builder.icmp_signed("!=", reduce(builder.mul, lengths, _WORD(1)), size)
    refuse_if(differs, "total size of new array must be unchanged")
    return lengths


def _reshape(call: Call) -> IRValue:
    call = call._replace(signature=call.signature.as_function())
    context, builder, array = call.context, call.builder, call.array(0)
    shape = _lengths(call, array.nitems)
    strides = [*accumulate(shape[:0:-1], builder.mul, initial=array.itemsize)][: len(shape)]
    is_empty = cgutils.is_null(builder, array.nitems)
    strides = [builder.select(is_empty, array.itemsize, each) for each in reversed(strides)]
    result = context.make_array(call.signature.return_type)(context, builder)
    populate_array(result, array.data, shape, strides, array.itemsize, array.meminfo, array.parent)
    context.nrt.incref(builder, call.signature.return_type, view := result._getvalue())
    return view


def _choose(signature: Signature) -> Lowering | None:
    return lowering(_reshape) if signature.as_function().args[0].layout == "C" else None


substitute_lowering("array.reshape", _choose)
