"""Rules for `scipy.special.cython_special`'s functions of doubles, by their names in SciPy.

The symbol is that name after `intrinsics.SPECIAL`, and the front end defines it.
"""

import math
from collections.abc import Callable
from functools import partial

from revertase_passes.errors import InvalidIRError
from revertase_passes.ir.intrinsics import BESIDE_SPECIAL, SPECIAL
from revertase_passes.rules import faddeeva, libm
from revertase_passes.rules import special_parameters as shapes
from revertase_passes.rules import special_slopes as slopes
from revertase_passes.rules.expressions import Linear, Primal
from revertase_passes.rules.rule import LinearMap, Rule
from revertase_passes.rules.special_slopes import (
    ROOT_PI,
    ROOT_TWO_PI,
    beta_density,
    gamma_density,
    normal_density,
    special,
    student_density,
)

Slope = Callable[..., Primal]  # called with the result and the operands


def parameter(d: Linear, *_: Primal) -> Linear:
    """The map for a parameter of a hypergeometric function, which has no rule."""
    raise InvalidIRError("a parameter of a special function is active, and not marked `refused`")


def _rule(*by_operand: Slope | None) -> Rule:
    """None stands for a `parameter`."""

    def linear(slope: Slope) -> LinearMap:
        return lambda d, r, *operands: d * slope(r, *operands[:-1])

    return Rule(tuple(linear(each) if each else parameter for each in by_operand), singular=True)


def _as_in_libm(name: str) -> Rule:
    (linear,) = libm.FUNCTIONS[name].maps
    assert linear
    return Rule((lambda d, r, x, _: linear(d, r, x),), singular=libm.FUNCTIONS[name].singular)


def _bessel(name: str, below: float, above: float) -> Slope:
    """The slope is a weighted sum of the neighbouring orders."""
    return lambda r, v, x: below * special(name, v - 1.0, x) + above * special(name, v + 1.0, x)


def _of_whole_order(slope: Slope) -> Slope:
    return lambda r, n, x: slope(r, n.apply("trunc"), x)


def _ive(r: Primal, v: Primal, x: Primal) -> Primal:
    return slopes.scaled_of_order(r, v, x, -1, _bessel("ive", 0.5, 0.5)(r, v, x) - libm.sign(x) * r)


def _kve(r: Primal, v: Primal, x: Primal) -> Primal:
    return slopes.scaled_of_order(r, v, x, 1, _bessel("kve", -0.5, -0.5)(r, v, x) + r)


def _boxcox(logarithm: Primal, power: Primal) -> Primal:
    """In the power. The transform is `logarithm * exprel(power * logarithm)`."""
    slope = logarithm * logarithm * slopes.exprel(power * logarithm)
    at_zero = power.compare("ogt", 0.0).choose(1.0 / (power * power), math.inf)
    return logarithm.compare("oeq", -math.inf).choose(at_zero, slope)


def _boxcox1p(r: Primal, x: Primal, power: Primal) -> Primal:
    """In `x`. Near -1, `1 + x` is exact, and a power of it keeps its slopes at 0."""
    is_low = x.compare("olt", -0.5)
    low = (1.0 + is_low.choose(x, 0.0)).apply("pow", power - 1.0)
    logarithm = is_low.choose(x.like(0.0), x).apply("log1p")
    return is_low.choose(low, (power - 1.0).apply("scale", logarithm).apply("exp"))


def _owens_t(r: Primal, h: Primal, a: Primal) -> Primal:
    """In `a`."""
    return (-0.5 * h * h * (1.0 + a * a)).apply("exp") / (2 * math.pi * (1.0 + a * a))


def _poisson(k: Primal, mean: Primal) -> Primal:
    return gamma_density(k.apply("floor") + 1.0, mean)


def _flat(r: Primal, *_: Primal) -> Primal:
    """For an order or a count that SciPy rounds to an integer."""
    return r.like(0.0)


def _distribution(sign: float, *by_operand: Slope) -> Rule:
    """Each slope takes just the operands. A sign of -1 gives the upper tail."""

    def signed(slope: Slope) -> Slope:
        return lambda r, *operands: sign * slope(*operands)

    return _rule(*map(signed, by_operand))


def _quantile(sign: float, *by_operand: Slope) -> Rule:
    """For the inverse of such a function, in its last operand."""
    *by_shape, density = by_operand

    def implicit(slope: Slope) -> Slope:
        return lambda r, *given: -slope(*given[:-1], r).apply("quotient", density(*given[:-1], r))

    return _rule(*map(implicit, by_shape), lambda r, *given: sign / density(*given[:-1], r))


def _halved(slope: Slope) -> Slope:
    return lambda df, x: 0.5 * slope(0.5 * df, 0.5 * x)


_GAMMA = shapes.gammainc, gamma_density
_CHI_SQUARED = tuple(map(_halved, _GAMMA))
_BETA = shapes.betainc, shapes.betainc_in_b, beta_density
_STUDENT = shapes.stdtr, student_density
_LOG_GAMMA = _rule(lambda r, x: special("psi", x))
_Y, _K = _bessel("yv", 0.5, -0.5), _bessel("kv", -0.5, -0.5)

FUNCTIONS: dict[str, Rule] = {
    **{n: _as_in_libm(n) for n in ("cbrt", "erf", "erfc", "exp2", "exp10", "expm1", "log1p")},
    "cosm1": _rule(lambda r, x: -x.apply("sin")),
    "exprel": _rule(lambda r, x: slopes.exprel(x)),
    "exp1": _rule(lambda r, x: -(-x).apply("exp") / x),
    "expi": _rule(lambda r, x: x.apply("exp") / x),
    "wrightomega": _rule(lambda r, x: r / (1.0 + r)),
    "gamma": _rule(lambda r, x: r * special("psi", x)),
    "gammaln": _LOG_GAMMA,
    "loggamma": _LOG_GAMMA,
    "gammasgn": Rule(()),
    "rgamma": _rule(slopes.rgamma),
    "psi": _rule(lambda r, x: slopes.trigamma(x)),
    "beta": _rule(slopes.beta, lambda r, a, b: slopes.beta(r, b, a)),
    "betaln": _rule(lambda r, a, b: slopes.betaln(a, b), lambda r, a, b: slopes.betaln(b, a)),
    "erfcx": _rule(slopes.erfcx),
    "erfi": _rule(lambda r, x: (2 / ROOT_PI) * (x * x).apply("exp")),
    "dawsn": _rule(slopes.dawsn),
    "erfinv": _rule(lambda r, x: (ROOT_PI / 2) * (r * r).apply("exp")),
    "erfcinv": _rule(lambda r, x: (-ROOT_PI / 2) * (r * r).apply("exp")),
    "voigt_profile": _rule(
        lambda r, *given: faddeeva.voigt(1, *given)[0],
        lambda r, x, sigma, gamma: sigma * faddeeva.voigt(2, x, sigma, gamma)[0],
        lambda r, *given: -faddeeva.voigt(1, *given)[1],
    ),
    "ndtr": _rule(lambda r, x: normal_density(x)),
    "ndtri": _rule(lambda r, p: ROOT_TWO_PI * (0.5 * r * r).apply("exp")),
    "log_ndtr": _rule(lambda r, x: slopes.log_ndtr(x)),
    "ndtri_exp": _rule(lambda r, y: 1.0 / slopes.log_ndtr(r)),
    "owens_t": _rule(
        lambda r, h, a: -0.5 * normal_density(h) * (math.sqrt(0.5) * a * h).apply("erf"), _owens_t
    ),
    "expit": _rule(lambda r, x: r * special("expit", -x)),
    "log_expit": _rule(lambda r, x: special("expit", -x)),
    "logit": _rule(lambda r, p: 1.0 / (p * (1.0 - p))),
    "xlogy": _rule(lambda r, x, y: y.apply("log"), lambda r, x, y: x.apply("quotient", y)),
    "xlog1py": _rule(
        lambda r, x, y: y.apply("log1p"), lambda r, x, y: x.apply("quotient", 1.0 + y)
    ),
    "entr": _rule(lambda r, x: -1.0 - x.apply("log")),
    "rel_entr": _rule(
        lambda r, x, y: slopes.log_ratio(x, y) + 1.0, lambda r, x, y: -x.apply("quotient", y)
    ),
    "kl_div": _rule(
        lambda r, x, y: slopes.log_ratio(x, y), lambda r, x, y: 1.0 - x.apply("quotient", y)
    ),
    "boxcox": _rule(
        lambda r, x, p: x.apply("pow", p - 1.0), lambda r, x, p: _boxcox(x.apply("log"), p)
    ),
    "boxcox1p": _rule(_boxcox1p, lambda r, x, p: _boxcox(x.apply("log1p"), p)),
    "j0": _rule(lambda r, x: -special("j1", x)),
    "j1": _rule(slopes.j1),
    "y0": _rule(lambda r, x: -special("y1", x)),
    "y1": _rule(lambda r, x: special("y0", x) - r / x),
    "i0": _rule(lambda r, x: special("i1", x)),
    "i1": _rule(slopes.i1),
    "k0": _rule(lambda r, x: -special("k1", x)),
    "k1": _rule(lambda r, x: -special("k0", x) - r / x),
    "i0e": _rule(slopes.i0e),
    "i1e": _rule(slopes.i1e),
    "k0e": _rule(slopes.k0e),
    "k1e": _rule(slopes.k1e),
    "jv": _rule(shapes.in_order("jv"), _bessel("jv", 0.5, -0.5)),
    "yv": _rule(shapes.in_order("yv"), _Y),
    "yn": _rule(_flat, _of_whole_order(_Y)),
    "iv": _rule(shapes.in_order("iv", 0.0), _bessel("iv", 0.5, 0.5)),
    "kv": _rule(shapes.in_order("kv", 0.0), _K),
    "kn": _rule(_flat, _of_whole_order(_K)),
    "ive": _rule(shapes.in_order("iv", 1.0), _ive),
    "kve": _rule(shapes.in_order("kv", 1.0), _kve),
    "ellipk": _rule(slopes.ellipk),
    "ellipe": _rule(slopes.ellipe),
    "hyp0f1": _rule(None, partial(slopes.hypergeometric, "hyp0f1")),
    "hyp1f1": _rule(None, None, partial(slopes.hypergeometric, "hyp1f1")),
    "hyp2f1": _rule(None, None, None, partial(slopes.hypergeometric, "hyp2f1")),
    "gammainc": _distribution(1.0, *_GAMMA),
    "gammaincc": _distribution(-1.0, *_GAMMA),
    "gammaincinv": _quantile(1.0, *_GAMMA),
    "gammainccinv": _quantile(-1.0, *_GAMMA),
    "chdtr": _distribution(1.0, *_CHI_SQUARED),
    "chdtrc": _distribution(-1.0, *_CHI_SQUARED),
    "chdtri": _quantile(-1.0, *_CHI_SQUARED),
    "pdtr": _distribution(-1.0, _flat, _poisson),
    "pdtrc": _distribution(1.0, _flat, _poisson),
    "betainc": _distribution(1.0, *_BETA),
    "betaincc": _distribution(-1.0, *_BETA),
    "betaincinv": _quantile(1.0, *_BETA),
    "betainccinv": _quantile(-1.0, *_BETA),
    "stdtr": _distribution(1.0, *_STUDENT),
    "stdtrit": _quantile(1.0, *_STUDENT),
}

BY_SYMBOL: dict[str, Rule] = {
    **{SPECIAL + name: rule for name, rule in FUNCTIONS.items()},
    # Only as Student's density calls it: with a positive operand, and a constant.
    f"{SPECIAL}poch": _rule(lambda r, a, step: -r * slopes.digamma_difference(a, step)),
    **{BESIDE_SPECIAL + name: rule for name, rule in shapes.FUNCTIONS.items()},
    **{BESIDE_SPECIAL + name: rule for name, rule in faddeeva.FUNCTIONS.items()},
}
