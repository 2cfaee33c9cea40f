"""An array's `max` and `min` as counted loops.

Numba's own make a view of each element, reshape the first, and leave early at a NaN. That takes a
linked tape, and keeps the loop around them from running in vectors.
"""

import operator
from collections.abc import Callable

import numpy as np
from numba import types
from numba.extending import overload, register_jitable

from revertase.derivatives.library.slopes import compiled_only, numbas
from revertase.host.aliases import IRValue, Jitted, NumbaType, Signature
from revertase.runtime.intrinsics import Call, Implementation, Lowering, lowering
from revertase.target.substitutes import substitute_lowering, substitute_value


def _is_real(array: NumbaType) -> bool:
    """And visited in the order of `flat`, which decides a tie."""
    is_array = isinstance(array, types.Array) and (array.layout == "C" or array.ndim == 1)
    return is_array and array.ndim > 0 and isinstance(array.dtype, types.Float)


def _replace(method: str, operation: str, beats: Callable[[Jitted, Jitted], Jitted]) -> None:
    message = f"zero-size array to reduction operation {operation} which has no identity"

    @register_jitable
    def extremum(a: Jitted) -> Jitted:
        if a.size == 0:
            raise ValueError(message)
        best, has_nan = a.flat[0], False
        for each in a.flat:
            best = each if beats(each, best) else best
            has_nan |= np.isnan(each)
        if has_nan:  # apart, so that the loop above is a plain running extremum
            for each in a.flat:
                best = each if np.isnan(each) & ~np.isnan(best) else best
        return best

    def emit(call: Call) -> IRValue:
        signature = call.signature.as_function()
        return call.context.compile_internal(call.builder, extremum, signature, call.operands)

    def choose(signature: Signature) -> Lowering | None:
        return lowering(emit) if not signature.args and _is_real(signature.recvr) else None

    substitute_lowering((types.Array, method), choose)
    for function in (getattr(np, method), getattr(np, f"a{method}")):
        substitute_value(function, _for_real_arrays(extremum, numbas(function)))


def _for_real_arrays(ours: Jitted, theirs: Jitted) -> Jitted:
    @overload(function := compiled_only(), strict=False)
    def compile_function(a: NumbaType) -> Implementation:
        return (lambda a: ours(a)) if _is_real(a) else (lambda a: theirs(a))

    return function


_replace("max", "maximum", operator.gt)
_replace("min", "minimum", operator.lt)
