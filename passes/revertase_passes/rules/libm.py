"""Rules for the C math library and its LLVM intrinsics, keyed by the name for doubles.

No slope squares an operand where that could overflow although the function does not.
"""

import math

from revertase_passes.ir.intrinsics import SQUARED_SECH
from revertase_passes.ir.types import DOUBLE
from revertase_passes.ir.values import Function, Instruction
from revertase_passes.rules.arithmetic import INSTRUCTIONS
from revertase_passes.rules.expressions import Linear, Primal
from revertase_passes.rules.rule import Rule, cheap, same, singular, smooth

_LN2, _LN10 = math.log(2), math.log(10)
_ERF_SCALE = 2 / math.sqrt(math.pi)
# B(2k) / 2k for k = 7 down to 1: the asymptotic series of digamma, exact in doubles from 10 up.
DIGAMMA_SERIES = (1 / 12, -691 / 32760, 1 / 132, -1 / 240, 1 / 252, -1 / 120, 1 / 12)
DIGAMMA_SHIFT = 10


def _digamma(argument: Primal) -> Primal:
    """Plain arithmetic with no branch, so that higher derivatives follow from it."""
    x = argument.to(DOUBLE)
    is_reflected = x.compare("ole", 0.0)
    y = is_reflected.choose(1.0 - x, x)
    shifted = y + DIGAMMA_SHIFT
    inverse = 1.0 / shifted
    series = x.like(0.0)
    for coefficient in DIGAMMA_SERIES:
        series = (series + coefficient) * (inverse * inverse)
    total = shifted.apply("log") - 0.5 * inverse - series
    for step in reversed(range(DIGAMMA_SHIFT)):
        total = total - 1.0 / (y + step)
    cotangent = math.pi / (math.pi * (x - x.apply("rint"))).apply("tan")
    return is_reflected.choose(total - cotangent, total).to(argument.type)


def sign(a: Primal) -> Primal:
    negative = a.compare("olt", 0.0).choose(a.like(-1.0), 0.0)
    return a.compare("ogt", 0.0).choose(a.like(1.0), negative)


def _fabs(d: Linear, r: Primal, a: Primal) -> Linear:
    """LLVM writes `x ** 0.5` as `fabs(sqrt(x))`, which has no kink to hide the slope at 0."""
    callee = a.origin.callee_name if isinstance(a.origin, Instruction) else None
    return d if (callee or "").startswith(("llvm.sqrt.", "sqrt")) else d * sign(a)


def _over_squared_norm(d: Linear, numerator: Primal, a: Primal, b: Primal) -> Linear:
    norm = a.apply("hypot", b)
    return d * numerator.apply("quotient", norm) / norm


def _call_again(result: Primal, *arguments: Primal) -> Primal:
    """Call the function that gave `result`, on other arguments."""
    call = result.origin
    assert isinstance(call, Instruction) and isinstance(call.callee, Function)
    values = [argument.value for argument in arguments]
    return Primal(result.emitter, result.emitter.builder.call(call.callee, values))


def _ldexp(d: Linear, r: Primal, a: Primal, exponent: Primal) -> Linear:
    return d.map(lambda lane: _call_again(r, Primal(d.emitter, lane), exponent).value)


def _powi(d: Linear, r: Primal, a: Primal, n: Primal) -> Linear:
    return d * n.to(a.type).apply("scale", _call_again(r, a, n - 1))


def _gaussian(a: Primal) -> Primal:
    return _ERF_SCALE * (-(a * a)).apply("exp")


def _cosine_of_arcsine(a: Primal) -> Primal:
    return ((1.0 - a) * (1.0 + a)).apply("sqrt")


_STEP = cheap()
_EXTREMUM = cheap(
    lambda d, r, a, b: d.where(r.compare("oeq", a)),
    lambda d, r, a, b: d.unless(r.compare("oeq", a)),
)
_MULTIPLY_ADD = cheap(lambda d, r, a, b, c: d * b, lambda d, r, a, b, c: d * a, same)

FUNCTIONS: dict[str, Rule] = {
    "sqrt": Rule((lambda d, r, a: d / (r + r),), singular=True, cheap=True),
    "cbrt": singular(lambda d, r, a: d / (3.0 * r * r)),
    "hypot": smooth(
        lambda d, r, a, b: d * a.apply("quotient", r),
        lambda d, r, a, b: d * b.apply("quotient", r),
    ),
    "pow": singular(
        lambda d, r, a, b: d * b.apply("scale", a.apply("pow", b - 1.0)),
        lambda d, r, a, b: d * r.apply("scale", a.apply("log")),
    ),
    "powi": singular(_powi),
    "exp": singular(lambda d, r, a: d * r),
    "exp2": singular(lambda d, r, a: d * (r * _LN2)),
    "exp10": singular(lambda d, r, a: d * (r * _LN10)),
    "expm1": singular(lambda d, r, a: d * a.apply("exp")),
    "log": singular(lambda d, r, a: d / a),
    "log2": singular(lambda d, r, a: d / a / _LN2),
    "log10": singular(lambda d, r, a: d / a / _LN10),
    "log1p": singular(lambda d, r, a: d / (1.0 + a)),
    "sin": smooth(lambda d, r, a: d * a.apply("cos")),
    "cos": smooth(lambda d, r, a: -d * a.apply("sin")),
    "tan": smooth(lambda d, r, a: d * (1.0 + r * r)),
    "asin": singular(lambda d, r, a: d / _cosine_of_arcsine(a)),
    "acos": singular(lambda d, r, a: -d / _cosine_of_arcsine(a)),
    "atan": smooth(lambda d, r, a: d / (1.0 + a * a)),
    "atan2": smooth(
        lambda d, r, y, x: _over_squared_norm(d, x, y, x),
        lambda d, r, y, x: -_over_squared_norm(d, y, y, x),
    ),
    "sinh": singular(lambda d, r, a: d * a.apply("cosh")),
    "cosh": singular(lambda d, r, a: d * a.apply("sinh")),
    "tanh": smooth(lambda d, r, a: d * a.apply(SQUARED_SECH, r)),
    "asinh": smooth(lambda d, r, a: d / a.apply("hypot", 1.0)),
    "acosh": singular(lambda d, r, a: d / ((a - 1.0).apply("sqrt") * (a + 1.0).apply("sqrt"))),
    "atanh": singular(lambda d, r, a: d / ((1.0 - a) * (1.0 + a))),
    "erf": smooth(lambda d, r, a: d * _gaussian(a)),
    "erfc": smooth(lambda d, r, a: -d * _gaussian(a)),
    "tgamma": singular(lambda d, r, a: d * (r * _digamma(a))),
    "lgamma": singular(lambda d, r, a: d * _digamma(a)),
    "fabs": cheap(_fabs),
    "copysign": cheap(lambda d, r, a, b: d * (sign(a) * a.like(1.0).apply("copysign", b))),
    "ldexp": singular(_ldexp),
    "frexp": Rule(
        (lambda d, r, a, exponent: d * a.compare("oeq", 0.0).choose(a.like(1.0), r / a),),
        writes=(1,),
    ),
    "nextafter": smooth(same),
    "canonicalize": cheap(same),
    **dict.fromkeys(("fmod", "remainder"), INSTRUCTIONS["frem"]),
    **dict.fromkeys(("fma", "fmuladd"), _MULTIPLY_ADD),
    **dict.fromkeys(("fmin", "fmax", "minnum", "maxnum", "minimum", "maximum"), _EXTREMUM),
    **dict.fromkeys(("floor", "ceil", "trunc", "rint", "nearbyint", "round", "roundeven"), _STEP),
    **dict.fromkeys(("lrint", "llrint", "lround", "llround", "fptosi", "fptoui", "is"), _STEP),
}
