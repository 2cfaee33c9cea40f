"""`exp` and `log` on vectors, with the very bits that the C library's scalar functions give.

A library that is never off by more than `0.5 + d` ulp must round to nearest wherever the true
value is further than `d` ulp from halfway between two doubles. So each result is found with about
ten bits to spare, and the few elements that come too near such a point are handed to the library.
"""

import math
from collections.abc import Callable, Sequence

from revertase_passes.ir.builder import Builder
from revertase_passes.ir.intrinsics import PURE, mangle
from revertase_passes.ir.types import DOUBLE, I1, I64, integer, vector
from revertase_passes.ir.values import (
    Argument,
    Function,
    Instruction,
    Module,
    Value,
    constant,
    zero,
)
from revertase_passes.request import Request
from revertase_passes.vectors.forms import VectorBuilder

_LN2, _LN2_REST = math.log(2), 2.3190468138462996e-17
_LN2_SHORT = float.fromhex("0x1.62e42fefa38p-1")  # any exponent times this is exact
_ROUNDER = 1.5 * 2**52  # adding it rounds to an integer, which is left in the low bits
_ULP = 2.0**-52  # at most, relative to the value


class _Doubles:
    """Arithmetic on vectors, in which a number stands for a vector of it. Nothing is contracted."""

    def __init__(self, builder: VectorBuilder) -> None:
        self.builder, self.type, self.bits = builder, builder.wide(DOUBLE), builder.wide(I64)

    def of(self, value: Value | float) -> Value:
        if isinstance(value, Value):
            return value
        return self.builder.spread(constant(I64 if isinstance(value, int) else DOUBLE, value))

    def __call__(self, operation: str, *operands: Value | float) -> Value:
        values = list(map(self.of, operands))
        if operation in ("fma", "fabs"):
            return self.builder.intrinsic(f"{operation}.{mangle(self.type)}", self.type, values)
        return self.builder.emit(Instruction(operation, values[0].type, values))

    def exact_sum(self, larger: Value | float, smaller: Value) -> tuple[Value, Value]:
        total = self("fadd", larger, smaller)
        return total, self("fadd", self("fsub", larger, total), smaller)

    def series(self, x: Value, square: Value, factors: Sequence[float]) -> Value:
        """In pairs of terms, which halves the wait; the first term is added last, for accuracy."""
        first, *rest = factors
        pairs = [self("fma", x, b, a) for a, b in zip(rest[::2], rest[1::2], strict=True)]
        total = pairs.pop()
        for each in reversed(pairs):
            total = self("fma", total, square, each)
        return self("fma", total, x, first)

    def rounded(self, high: Value, low: Value, tail: Value, doubt: float) -> tuple[Value, Value]:
        """`high + low`, and whether that is sure. Our own error is a few roundings of `tail`."""
        margin = self("fmul", self("fabs", high), (doubt + 0.001) * _ULP)
        margin = self("fma", self("fabs", tail), 4 * _ULP, margin)
        above, below = (self("fadd", high, self(side, low, margin)) for side in ("fadd", "fsub"))
        return above, self.builder.fcmp("oeq", above, below)


def _exp(do: _Doubles, x: Value, doubt: float) -> tuple[Value, Value]:
    builder, shifted = do.builder, do("fma", x, 1 / _LN2, _ROUNDER)
    power = do("fsub", shifted, _ROUNDER)
    r = do("fma", power, -_LN2, x)  # exact, and at most ln(2) / 2
    square = do("fmul", r, r)
    factors = [1 / math.factorial(n) for n in range(3, 16)]
    tail = do("fmul", do("fmul", square, r), do.series(r, square, factors))
    linear, lost = do.exact_sum(1.0, r)
    high, low = do.exact_sum(linear, do("fmul", square, 0.5))
    low = do("fma", do("fma", r, r, do("fneg", square)), 0.5, do("fadd", low, lost))
    low = do("fma", do("fmul", power, -_LN2_REST), do("fadd", high, tail), low)
    value, is_sure = do.rounded(high, do("fadd", low, tail), tail, doubt)
    exponent = do("shl", builder.cast("bitcast", shifted, do.bits), 52)
    scaled = do("add", builder.cast("bitcast", value, do.bits), exponent)
    is_ordinary = builder.fcmp("olt", do("fabs", x), do.of(700.0))
    return builder.cast("bitcast", scaled, do.type), do("and", is_sure, is_ordinary)


def _log(do: _Doubles, x: Value, doubt: float) -> tuple[Value, Value]:
    """`x` is `2**power * (1 + s) / (1 - s)`, whose logarithm is odd in `s`."""
    builder, bits = do.builder, do.builder.cast("bitcast", x, do.bits)
    whole = do("ashr", do("sub", bits, 0x3FE6A09E667F3BCD), 52)  # the bits of sqrt(1/2)
    f = do("fsub", builder.cast("bitcast", do("sub", bits, do("shl", whole, 52)), do.type), 1.0)
    power = do("fsub", builder.cast("bitcast", do("add", whole, 0x4338 << 48), do.type), _ROUNDER)
    inverse = do("fdiv", 1.0, do("fadd", f, 2.0))
    s = do("fmul", f, inverse)
    rest = do("fmul", do("fma", do("fneg", s), f, do("fma", s, -2.0, f)), inverse)
    square = do("fmul", s, s)
    factors = [2 / n for n in range(3, 29, 2)]
    tail = do("fmul", do("fmul", square, s), do.series(square, do("fmul", square, square), factors))
    high, low = do.exact_sum(do("fmul", power, _LN2_SHORT), do("fadd", s, s))
    low = do("fma", rest, do("fma", square, 2.0, 2.0), low)
    low = do("fma", power, _LN2 - _LN2_SHORT + _LN2_REST, low)
    value, is_sure = do.rounded(high, do("fadd", low, tail), tail, doubt)
    is_ordinary = builder.icmp("ult", do("sub", bits, 1 << 52), do.of(0x7FE << 52))
    return value, do("and", is_sure, is_ordinary)


_ESTIMATES: dict[str, Callable[[_Doubles, Value, float], tuple[Value, Value]]] = {
    "llvm.exp.f64": _exp,
    "llvm.log.f64": _log,
}


def has_exact_version(call: Instruction, request: Request) -> bool:
    return call.callee_name in _ESTIMATES and call.callee_name in request.libm_errors


def exact_version(module: Module, call: Instruction, request: Request, width: int) -> Function:
    scalar, type = call.callee_name or "", vector(DOUBLE, width)
    if (name := f"exact.{scalar}.{width}") not in module.functions:
        x, attributes = Argument(type, "x"), f"alwaysinline {PURE}"
        function = module.add(Function(name, type, [x], linkage="internal", attributes=attributes))
        builder = VectorBuilder(module, function, function.add_block("entry"), width)
        value, is_sure = _ESTIMATES[scalar](_Doubles(builder), x, request.libm_errors[scalar] - 0.5)
        _return_mended(builder, call, value, builder.negated(is_sure))
    return module.functions[name]


def _return_mended(builder: VectorBuilder, call: Instruction, value: Value, doubts: Value) -> None:
    """With the library's answer for each element in doubt."""
    fn, type = builder.function, integer(builder.width)
    bits, ask, done = (
        builder.cast("bitcast", doubts, type),
        fn.add_block("ask"),
        fn.add_block("done"),
    )
    builder.go_on_if(builder.icmp("eq", bits, zero(type)), ask)
    builder.ret(value)
    builder.block = ask
    left = builder.phi(type, "left", (bits, fn.entry))
    found = builder.phi(value.type, "found", (value, fn.entry))
    index = builder.intrinsic(f"cttz.{mangle(type)}", type, (left, constant(I1, 1)))
    x = builder.emit(Instruction("extractelement", DOUBLE, (fn.arguments[0], index)))
    answer = builder.emit(Instruction("call", DOUBLE, (x,), callee=call.callee, flags=call.flags))
    mended = builder.emit(Instruction("insertelement", value.type, (found, answer, index)))
    fewer = builder.binary("and", left, builder.sub(left, constant(type, 1)))
    builder.branch(builder.icmp("eq", fewer, zero(type)), done, ask)
    left.add_incoming(fewer, ask)
    found.add_incoming(mended, ask)
    Builder(done).ret(mended)
