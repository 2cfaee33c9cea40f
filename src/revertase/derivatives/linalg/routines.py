"""The BLAS and LAPACK routines that Numba does not wrap, called through SciPy's pointers."""

import llvmlite.binding as llvm
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address
from numba.np import linalg

from revertase.derivatives.linalg.primitives import POINTER
from revertase.host.aliases import IRValue, Jitted, NumbaType
from revertase.host.emission import call_external
from revertase.runtime.intrinsics import Call, emitted

_BLAS = ("trmm", "trsm")


def install(full_name: str) -> str:
    """Gives the JIT a routine such as `dgetrf`, and returns its symbol."""
    linalg.ensure_lapack()
    library = "blas" if full_name[1:] in _BLAS else "lapack"
    symbol, module = f"revertase_{full_name}", f"scipy.linalg.cython_{library}"
    llvm.add_symbol(symbol, get_cython_function_address(module, full_name))
    return symbol


def routine(name: str) -> Jitted:
    """An intrinsic on a tuple of Fortran's arguments, whose first array decides the precision.

    An array is passed as its data, a uint8 as a character, and a float as an element of that array.
    """

    @emitted(lambda arguments: types.none(arguments))
    def fortran(call: Call) -> IRValue:
        context, builder, (arguments,) = call.context, call.builder, call.signature.args
        dtype = next(each.dtype for each in arguments if isinstance(each, types.Array))

        def address(numba_type: NumbaType, value: IRValue) -> IRValue:
            if isinstance(numba_type, types.Array):
                return context.make_array(numba_type)(context, builder, value).data
            if numba_type != types.uint8:
                wanted = linalg.F_INT_nbtype if isinstance(numba_type, types.Integer) else dtype
                value = context.cast(builder, value, numba_type, wanted)
            return cgutils.alloca_once_value(builder, value)

        addresses = map(address, arguments, cgutils.unpack_tuple(builder, call.operands[0]))
        pointers = [builder.bitcast(each, POINTER) for each in addresses]
        symbol = install(linalg.get_blas_kind(dtype) + name)
        call_external(builder, symbol, ir.VoidType(), *pointers)
        return context.get_dummy_value()

    return fortran


gbtrf = routine("gbtrf")
gbtrs = routine("gbtrs")
getrf = routine("getrf")
getrs = routine("getrs")
trmm = routine("trmm")
trsm = routine("trsm")
