"""The functions of `revertase.special`."""

import functools
from collections.abc import Callable
from typing import Any

import numba
import scipy.special
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import overload, register_jitable

from revertase.derivatives.library.scipy_special import stand_in
from revertase.derivatives.library.slopes import declare_pure
from revertase.host.aliases import IRType, IRValue, Jitted, NumbaType
from revertase.host.scipy_exports import BY_ADDRESS, DOUBLE, OF_DOUBLES, Export
from revertase.runtime.intrinsics import Call, Implementation, emitted
from revertase.runtime.special import faddeeva
from revertase.target.context import RawContext
from revertase_passes.ir.intrinsics import BESIDE_SPECIAL

_REAL = types.Float | types.Integer | types.Boolean


def ready_made(name: str, module: str) -> Callable[..., Any]:
    """A plain function, so that it is pickled by name and can be differentiated by itself."""
    ufunc = getattr(scipy.special, name)
    if name == "wofz":
        accepted, intrinsic = _REAL | types.Complex, _wofz
    else:
        accepted, intrinsic = _REAL, _intrinsic(OF_DOUBLES[ufunc.__name__])

    def elementwise(*operands: Jitted) -> Jitted:
        return ufunc(*operands)

    scalar = _calling(intrinsic, ufunc.nin, name, "(({}))")
    broadcasting = functools.cache(lambda: numba.vectorize(scalar))

    @overload(elementwise, strict=False)
    def compile_for(*given: NumbaType) -> Implementation:
        if not all(isinstance(getattr(each, "dtype", each), accepted) for each in given):
            return None
        if any(isinstance(each, types.Array) for each in given):
            return _calling(broadcasting(), ufunc.nin, name)
        return scalar

    function = _calling(elementwise, ufunc.nin, name)
    function.__module__ = module
    function.__doc__ = f"`scipy.special.{name}`, which compiled code can call and differentiate."
    register_jitable(function)
    return function


def _calling(callee: object, arity: int, name: str, form: str = "({})") -> Callable[..., Any]:
    names = "".join(f"x{i}, " for i in range(arity))
    function: Callable[..., Any] = eval(
        f"lambda {names}: callee{form.format(names)}", {"__name__": __name__, "callee": callee}
    )
    function.__name__ = function.__qualname__ = name
    return function


def _intrinsic(export: Export) -> Jitted:
    """A call to SciPy, which takes the operands as one tuple."""

    @emitted(lambda operands: types.float64(operands))
    def of_tuple(call: Call) -> IRValue:
        context, builder, signature, (packed,) = call
        operands = [
            context.cast(builder, builder.extract_value(packed, i), numba_type, types.float64)
            for i, numba_type in enumerate(signature.args[0])
        ]
        if isinstance(context, RawContext):
            callee = stand_in(builder.module, export, export.shape)
        else:
            callee = _at_address(call, export, export.shape)
        return builder.call(callee, [*operands, export.shape.args[-1](0)])

    return of_tuple


@emitted(lambda operands: types.complex128(operands))
def _wofz(call: Call) -> IRValue:
    """The passes have rules for functions of doubles, so they see each part as one."""
    context, builder, signature, (packed,) = call
    z = builder.extract_value(packed, 0)
    z = context.cast(builder, z, signature.args[0][0], types.complex128)
    parts = cgutils.unpack_tuple(builder, z, 2)
    if not isinstance(context, RawContext):
        (export,) = (each for each in BY_ADDRESS.values() if each.key == "wofz")
        return faddeeva.emit_wofz(builder, _at_address(call, export, faddeeva.SHAPE), *parts)
    shape = ir.FunctionType(DOUBLE, [DOUBLE, DOUBLE])
    symbols = (f"{BESIDE_SPECIAL}wofz_{part}" for part in ("real", "imag"))
    callees = [declare_pure(builder.module, shape, symbol) for symbol in symbols]
    return cgutils.pack_struct(builder, [builder.call(callee, parts) for callee in callees])


def _at_address(call: Call, export: Export, shape: IRType) -> IRValue:
    """Numba's own cache must see that this address does not last."""
    address = call.context.add_dynamic_addr(call.builder, export.address, info=export.key)
    return call.builder.bitcast(address, shape.as_pointer())
