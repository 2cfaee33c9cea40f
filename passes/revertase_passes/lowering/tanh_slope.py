"""The slope of `tanh`, as arithmetic with no call: one to `exp` would slow a small layer by half.

`1 - r * r` cancels as `r = tanh(a)` nears 1. There it is `(1 + |r|) ** 2 * exp(-2 |a|)`.
"""

import math

from revertase_passes.ir.builder import Builder
from revertase_passes.ir.intrinsics import PREFIX, PURE, SQUARED_SECH
from revertase_passes.ir.types import DOUBLE, FLOAT, I32, I64
from revertase_passes.ir.values import Argument, Module, constant
from revertase_passes.rules.expressions import Emitter, Primal

_LN2 = math.log(2)
# Its integer, the bits of its mantissa, its bias, and the `a` past which cancellation would show.
_FORMATS = {DOUBLE: (I64, 52, 1023, 4.0), FLOAT: (I32, 23, 127, 1.5)}
# The numerator of the [5/5] Padé approximant to `2 ** x`, which is within 1e-15 up to 1/2.
_PADE = [each * _LN2**k for k, each in enumerate((1, 1 / 2, 1 / 9, 1 / 72, 1 / 1008, 1 / 30240))]


def define_tanh_slopes(module: Module) -> None:
    for function in list(module.functions.values()):
        if function.name.startswith(f"{PREFIX}{SQUARED_SECH}.") and function.is_declaration:
            function.linkage, function.attributes = "internal", f"alwaysinline {PURE}"
            function.arguments = [Argument(function.result, name) for name in ("a", "r")]
            entry, near, far = (function.add_block(name) for name in ("entry", "near", "far"))
            emitter = Emitter(module, Builder(entry))
            a, r = (Primal(emitter, each).apply("fabs") for each in function.arguments)
            # Were `r` tested, LLVM would sink the loads behind `a`, and might not vectorise.
            emitter.builder.branch(a.compare("ogt", _FORMATS[a.type][-1]).value, far, near)
            emitter.builder = Builder(near)
            emitter.builder.ret(((1.0 - r) * (1.0 + r)).value)
            emitter.builder = Builder(far)
            emitter.builder.ret(((1.0 + r) * (1.0 + r) * _exp2(a * (-2 / _LN2))).value)
            for each in far.instructions:
                each.flags = ("contract",) if each.opcode in ("fadd", "fsub", "fmul") else ()


def _exp2(x: Primal) -> Primal:
    """For a negative `x`. It gives 0 in place of a subnormal number."""
    integer, mantissa, bias, _ = _FORMATS[x.type]
    shift = 1.5 * 2.0**mantissa + bias  # adding it leaves a biased exponent in the lowest bits
    shifted = x + shift
    rest = x - (shifted - shift)
    square = rest * rest
    even, odd = ((square * c + b) * square + a for a, b, c in (_PADE[::2], _PADE[1::2]))
    builder = x.emitter.builder
    bits = builder.cast("bitcast", shifted.value, integer)
    scale = builder.binary("shl", bits, constant(integer, mantissa))
    power = Primal(x.emitter, builder.cast("bitcast", scale, x.type))
    result = (even + odd * rest) / (even - odd * rest) * power
    return x.compare("olt", 1.0 - bias).choose(x.like(0.0), result)
