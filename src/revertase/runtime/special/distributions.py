"""Derivatives of distribution functions in their shapes.

Each is the integral, up to the point, of the density times a polynomial in its *scores*, the slopes
of its logarithm in the shapes. The integral over everything is 0, so either tail gives it: the one
taken is that on which the score keeps its sign. The variable `s` is the logarithm (for gamma) or
the logit (for beta), less the point's. Both densities are log-concave in it.
"""

import math

from revertase.host.aliases import Jitted
from revertase.runtime.intrinsics import jitable
from revertase.runtime.special.quadrature import along

_LARGEST_SHAPE = 1e18  # rounding costs the exponent as many digits as the shape's root has
_NORMAL = 1e150  # past this `df`, Student's score underflows, and its sign can pick no tail


@jitable
def _reach(log_bend: float) -> float:
    """A panel may be long where the exponent and the scores are all but straight."""
    return 3.0 + 0.4 * max(0.0, -log_bend)


@jitable
def _polynomial(score: float, other: float, curvature: float, order: int) -> float:
    return score if order == 1 else score * other + curvature


@jitable
def _gamma_term(s: float, given: Jitted) -> float:
    a, x, score, curvature, order = given
    weight = math.exp(a * s - x * math.expm1(s))
    return weight * _polynomial(score + s, score + s, curvature, order)


@jitable
def _gamma_scale(s: float, given: Jitted) -> Jitted:
    a, x = given[:2]
    rise = x * math.expm1(s)
    return a * s - rise, abs(a - x - rise), x + rise, _reach(s + math.log(x))


@jitable
def _gamma(a: float, x: float, density: float, score: float, curvature: float, order: int) -> float:
    if a > 0 and (x == 0 or density == 0):
        return 0.0
    if not (0 < a < _LARGEST_SHAPE and 0 < x < math.inf):
        return math.nan
    given, direction = (a, x, score, curvature, order), math.copysign(1.0, score)
    return -x * density * float(along(_gamma_term, _gamma_scale, given, 0.0, direction, math.inf))


def gammainc_first(a: float, x: float, density: float, score: float) -> float:
    return _gamma(a, x, density, score, 0.0, 1)


def gammainc_second(a: float, x: float, density: float, score: float, curvature: float) -> float:
    return _gamma(a, x, density, score, curvature, 2)


@jitable
def _log_ratios(s: float, x: float, y: float) -> tuple[float, float]:
    """How the logarithms of `x` and of `y`, which is `1 - x`, change with the logit."""
    less, step = (x, s) if x < y else (y, -s)
    fall = math.log1p(less * math.expm1(step))
    rise = step - fall
    if step > 700.0:  # where that difference would cancel
        rise = -math.log(less + math.exp(-step))
        fall = step - rise
    return (rise, -fall) if x < y else (-fall, rise)


@jitable
def _beta_scale(s: float, given: Jitted) -> Jitted:
    a, b, x, y = given[:4]
    of_x, of_y = _log_ratios(s, x, y)
    log_x, log_y = of_x + math.log(x), of_y + math.log(y)
    x, y = math.exp(log_x), math.exp(log_y)
    reach = _reach(log_x + log_y + math.log1p(a + b))
    return a * of_x + b * of_y, abs(a * y - b * x), (a + b) * x * y, reach


@jitable
def _beta_term(s: float, given: Jitted) -> float:
    a, b, x, y, score, other, curvature, order, is_mixed = given
    of_x, of_y = _log_ratios(s, x, y)
    other += of_y if is_mixed else of_x
    return math.exp(a * of_x + b * of_y) * _polynomial(score + of_x, other, curvature, order)


@jitable
def _beta(given: Jitted, density: float) -> float:
    a, b, x, y, score = given[:5]
    if a > 0 and b > 0 and (x == 0 or y == 0 or density == 0):
        return 0.0
    if not (0 < min(a, b) < _LARGEST_SHAPE and a + b < math.inf and x > 0 and y > 0):
        return math.nan
    direction = math.copysign(1.0, score)
    return float(-x * y * density * along(_beta_term, _beta_scale, given, 0.0, direction, math.inf))


def betainc_first(a: float, b: float, x: float, y: float, density: float, score: float) -> float:
    return _beta((a, b, x, y, score, 0.0, 0.0, 1, False), density)


def betainc_second(
    a: float,
    b: float,
    x: float,
    y: float,
    density: float,
    score: float,
    other: float,
    curvature: float,
    is_mixed: float,
) -> float:
    return _beta((a, b, x, y, score, other, curvature, 2, is_mixed != 0), density)


@jitable
def _student_score(df: float, x: float, log_y: float, constant: float) -> float:
    """`x` is `t * t / (df + t * t)`. It and `log_y` cancel if `df` is large."""
    both = log_y + x
    if x < 0.05:
        both = 0.0
        for power in range(14, 1, -1):
            both = both * x - 1.0 / power
        both *= x * x
    return constant + 0.5 * (both + x / df)


@jitable
def _student_term(s: float, given: Jitted) -> float:
    a, b, x, y, log_y, constant, curvature, order = given
    of_x, of_y = _log_ratios(s, x, y)
    df, x = 2.0 * b, x * math.exp(of_x)
    score = _student_score(df, x, log_y + of_y, constant)
    curvature += 0.5 * x * (x - (2.0 - x) / df) / df
    return math.exp(a * of_x + b * of_y) * _polynomial(score, score, curvature, order)


@jitable
def _student(
    df: float, t: float, density: float, constant: float, curvature: float, order: int
) -> float:
    """The square of `t` has a beta distribution, but at a point that would move with `df`."""
    if df > 0 and (t == 0 or density == 0 or df > _NORMAL):
        return 0.0
    ratio = max(t * t / df, 1e-300)
    if not (df > 0 and t * t < math.inf and ratio < math.inf):
        return math.nan
    x, y, log_y = ratio / (1.0 + ratio), 1.0 / (1.0 + ratio), -math.log1p(ratio)
    given = 0.5, 0.5 * df, x, y, log_y, constant, curvature, order
    direction = -math.copysign(1.0, _student_score(df, x, log_y, constant))
    total = along(_student_term, _beta_scale, given, 0.0, direction, math.inf)
    return -0.5 * t * density * float(total)


def stdtr_first(df: float, t: float, density: float, constant: float) -> float:
    return _student(df, t, density, constant, 0.0, 1)


def stdtr_second(df: float, t: float, density: float, constant: float, curvature: float) -> float:
    return _student(df, t, density, constant, curvature, 2)
