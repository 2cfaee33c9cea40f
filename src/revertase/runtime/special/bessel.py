"""Derivatives of Bessel functions in the order `v`, taken `count` times.

Each function is an integral of `exp(x sinh t - v t)`, or the same with cosh (DLMF 10.9.17-18,
10.32.9 and 10.32.12), so a derivative brings down `-t`. The paths are straight pieces through a
saddle, from which the integrand only falls, so that little cancels. With `scaled`, the result is
that of `ive` or `kve`.
"""

import cmath
import math

from revertase.host.aliases import Jitted
from revertase.runtime.intrinsics import jitable
from revertase.runtime.special.quadrature import NEGLIGIBLE, along

_LARGEST_ORDER = 1e9  # rounding costs the exponent as many digits as the order has
_SLANT = cmath.exp(1j * math.pi / 3)  # falls from a saddle, and from two that have merged


@jitable
def _is_covered(v: float, x: float) -> bool:
    return abs(v) < _LARGEST_ORDER and 0 < x < math.inf


@jitable
def _half_turns(v: float) -> complex:
    """`exp(i pi v)`, exactly real at each integer."""
    whole = round(v)
    return (1 - 2 * (whole % 2)) * cmath.exp(1j * math.pi * (v - whole))


@jitable
def _power(base: Jitted, count: float) -> Jitted:
    result = 1.0 + 0.0 * base
    for _ in range(int(count)):
        result *= base
    return result


@jitable
def _k(v: float, x: float, count: float, log_scale: float) -> float:
    """Times `exp(x + log_scale)`, for `v >= 0`, by the trapezoidal rule from the peak each way."""
    size = math.hypot(v, x)
    step, peak = 0.55 / math.sqrt(size + 7.0), math.log(v + size) - math.log(x)
    first, total, top = round(peak / step), 0.0, -math.inf
    for index, stride in ((first, 1), (first - 1, -1)):
        while index >= 0:
            t = index * step
            half = math.sinh(0.5 * t)
            exponent = v * t - 2.0 * x * half * half
            top = max(top, exponent)
            if not exponent - top > NEGLIGIBLE:
                break
            mirrored = math.expm1(-2.0 * v * t)
            both = -mirrored if count % 2 else 2.0 + mirrored
            share = 0.5 if index else 0.25
            total += share * step * both * _power(t, count) * math.exp(exponent + log_scale)
            index += stride
    return total


def kv_in_order(v: float, x: float, count: float, scaled: float) -> float:
    if not _is_covered(v, x):
        return 0.0 if x == math.inf and abs(v) < math.inf else math.nan
    return float(_power(math.copysign(1.0, v), count)) * _k(abs(v), x, count, 0.0 if scaled else -x)


@jitable
def _exponent(s: complex, given: Jitted) -> tuple[complex, complex, complex]:
    """Less its value at the saddle, which is `s = 0`; and its two terms that rise and fall."""
    v, curvature, log_rising, log_falling = given[:4]
    if abs(s.real) < 1.0:
        half, other = cmath.sinh(0.5 * s), cmath.cosh(0.5 * s)
        even, odd = 2.0 * half * half, 2.0 * half * other
        slope, bend = curvature * odd + v * even, curvature * (1.0 + even) + v * odd
        return curvature * even + v * (odd - s), slope, bend
    rising, falling = cmath.exp(log_rising + s), cmath.exp(log_falling - s)
    return rising + falling - curvature - v * s, rising - falling - v, rising + falling


@jitable
def _term(s: complex, given: Jitted) -> Jitted:
    offset, count = given[4:]
    return cmath.exp(_exponent(s, given)[0]) * _power(offset - s, count)


@jitable
def _scale(s: complex, given: Jitted) -> Jitted:
    exponent, slope, bend = _exponent(s, given)
    third = abs(slope + given[0])
    return exponent.real, abs(slope), abs(bend), 1.0 / (0.4 + 0.4 * third ** (1 / 3))


@jitable
def _about(
    v: float, x: float, saddle: complex, curvature: complex, sign: float, count: float
) -> Jitted:
    """`sign` is that of `exp(-t)` in the exponent: 1 for cosh and -1 for sinh."""
    log_half = math.log(x) - math.log(2.0)
    log_falling = log_half - saddle + (0j if sign > 0 else 1j * math.pi)
    return v, curvature, log_half + saddle, log_falling, -saddle, count


@jitable
def _up_and_out(given: Jitted, start: float, direction: complex, height: float) -> Jitted:
    length = height / direction.imag
    total = along(_term, _scale, given, start + 0j, direction, length)
    return total + along(_term, _scale, given, start + length * direction, 1 + 0j, math.inf)


def iv_in_order(v: float, x: float, count: float, scaled: float) -> float:
    if not _is_covered(v, x):
        return 0.0 if x == 0 and v > 0 else math.nan
    order = abs(v)
    size = math.hypot(order, x)
    excess = order * order / (size + x)
    saddle = math.asinh(order / x) if order < x else math.log(order + size) - math.log(x)
    given = _about(order, x, saddle + 0j, size + 0j, 1.0, count)
    total = _up_and_out(given, 0.0, 1j, math.pi).imag / math.pi
    total *= math.exp(excess - order * saddle + (0.0 if scaled else x))
    if v >= 0:
        return float(total)
    # A negative order adds `sin(pi v) K`, to which Leibniz's rule applies.
    factor = 2.0 / math.pi * _half_turns(order)
    for k in range(int(count) + 1):
        if factor.imag:
            total += factor.imag * _k(order, x, count - k, -2.0 * x if scaled else -x)
        factor *= 1j * math.pi * (count - k) / (k + 1)
    return float(_power(-1.0, count) * total)


@jitable
def _hankel(v: float, x: float, count: float) -> Jitted:
    """Of `jv + 1j * yv`. The real part is lost beside the other where `x` is well below `v`."""
    order = abs(v)
    size = math.sqrt(abs(x - order)) * math.sqrt(x + order)
    if order < x:
        angle = math.atan2(size, order)
        saddle, curvature = 1j * angle, 1j * size
        lag = order * (order / (x + size) + angle)
        top = cmath.exp(1j * x) * cmath.exp(-1j * lag)
    else:
        depth = math.log(order + size) - math.log(x)
        saddle, curvature, top = -depth + 0j, -size + 0j, math.exp(order * depth - size) + 0j
    given = _about(order, x, saddle, curvature, -1.0, count)
    if v < 0:  # a factor `exp(i pi v)`, whose own derivatives shift `t`
        given = given[0], given[1], given[2], given[3], 1j * math.pi - saddle, count
        top *= _half_turns(order) * _power(-1.0, count)
    down, across = math.sqrt(2.0) * saddle.imag, -2.0 * saddle.real
    total = -along(_term, _scale, given, 0j, -math.sqrt(0.5) * (1 + 1j), down)
    total -= along(_term, _scale, given, -saddle.imag * (1 + 1j), -1 + 0j, math.inf)
    total += along(_term, _scale, given, 0j, 1 + 0j, across)
    total += _up_and_out(given, across, _SLANT, math.pi - saddle.imag)
    return top * total / (1j * math.pi)


def yv_in_order(v: float, x: float, count: float) -> float:
    return float(_hankel(v, x, count).imag) if _is_covered(v, x) else math.nan


def jv_in_order(v: float, x: float, count: float) -> float:
    if not _is_covered(v, x):
        return 0.0 if x == 0 and v > 0 else math.nan
    if v < x:
        return float(_hankel(v, x, count).real)
    size = math.sqrt(v - x) * math.sqrt(v + x)
    saddle = math.log(v + size) - math.log(x)
    total = _up_and_out(_about(v, x, saddle + 0j, size + 0j, -1.0, count), 0.0, _SLANT, math.pi)
    return float(total.imag) / math.pi * math.exp(size - v * saddle)
