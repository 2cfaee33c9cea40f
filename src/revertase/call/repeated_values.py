"""The refusal of a derivative that has the NaN of a repeated value: see `linalg.gaps`."""

from collections.abc import Iterable

from llvmlite import ir
from numba import types
from numba.core import cgutils

from revertase.call.frame import WORD, Frame, Outcome
from revertase.derivatives.repeated import REPEATED_BITS
from revertase.errors import NotDifferentiableError
from revertase.host.aliases import IRValue
from revertase.host.emission import Typed, real_pointer
from revertase.host.structure import floats_in, is_float_array

_SIGN = 1 << 63


def emit_check(frame: Frame, outcome: Outcome, derivatives: Iterable[Typed]) -> None:
    context, builder = frame.context, frame.builder
    is_found = cgutils.alloca_once_value(builder, cgutils.false_bit)

    def look_at(real: IRValue) -> None:
        bits = builder.bitcast(builder.fpext(real, ir.DoubleType()), WORD)
        is_it = builder.icmp_unsigned(
            "==", builder.and_(bits, WORD(_SIGN - 1)), WORD(REPEATED_BITS)
        )
        builder.store(builder.or_(builder.load(is_found), is_it), is_found)

    for numba_type, value in derivatives:
        if isinstance(numba_type, types.Float):
            look_at(value)
        elif isinstance(numba_type, types.Complex):
            for part in range(2):
                look_at(builder.extract_value(value, part))
        elif is_float_array(numba_type):
            array = context.make_array(numba_type)(context, builder, value)
            with cgutils.loop_nest(builder, cgutils.unpack_tuple(builder, array.shape), WORD) as at:
                item = cgutils.get_item_pointer(context, builder, numba_type, array, at)
                for offset, name in floats_in(numba_type.dtype):
                    look_at(builder.load(real_pointer(builder, item, offset, name), align=1))
    error = NotDifferentiableError(
        f"the derivative of `{frame.plan.call.kernel_name}` rests on the vector of a repeated "
        "eigenvalue or singular value, which has no derivative. check_finite=True gives the line.\n"
        "  Fix: if the kernel computes a function of a symmetric matrix, or `u @ vt`, call `funm`, "
        "`sqrtm`, `expm`, `logm` or `polar` from `revertase.linalg`, which are right there. "
        "[repeated-values]"
    )
    outcome.fail_if(builder.load(is_found), error)
