"""SciPy's `wofz`, which takes and returns a C complex number."""

import sys

from llvmlite import ir
from numba import types
from numba.core import cgutils

from revertase.host.aliases import Builder, IRValue
from revertase.host.scipy_exports import DOUBLE, SKIP_DISPATCH
from revertase.runtime.intrinsics import Call, emitted
from revertase_passes.ir.intrinsics import SPECIAL

_PAIR = ir.LiteralStructType([DOUBLE, DOUBLE])
# Windows passes and returns 16 bytes in memory. The others use two registers.
_IN_MEMORY = sys.platform == "win32"
SHAPE = (
    ir.FunctionType(ir.VoidType(), [_PAIR.as_pointer(), _PAIR.as_pointer(), SKIP_DISPATCH])
    if _IN_MEMORY
    else ir.FunctionType(_PAIR, [DOUBLE, DOUBLE, SKIP_DISPATCH])
)


def emit_wofz(builder: Builder, callee: IRValue, x: IRValue, y: IRValue) -> IRValue:
    if not _IN_MEMORY:
        return builder.call(callee, [x, y, SKIP_DISPATCH(0)])
    z = cgutils.alloca_once_value(builder, cgutils.pack_struct(builder, [x, y]))
    result = cgutils.alloca_once(builder, _PAIR)
    builder.call(callee, [result, z, SKIP_DISPATCH(0)])
    return builder.load(result)


@emitted(lambda x, y: types.complex128(types.float64, types.float64))
def _wofz(call: Call) -> IRValue:
    callee = cgutils.get_or_insert_function(call.builder.module, SHAPE, SPECIAL + "wofz")
    return emit_wofz(call.builder, callee, *call.operands)


def wofz_real(x: float, y: float) -> float:
    return float(_wofz(x, y).real)


def wofz_imag(x: float, y: float) -> float:
    return float(_wofz(x, y).imag)
