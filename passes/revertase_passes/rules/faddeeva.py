"""Slopes of the Faddeeva function `w`, and of the Voigt profile, which is its real part."""

import math

from revertase_passes.rules.expressions import Primal
from revertase_passes.rules.rule import Rule, of_slopes
from revertase_passes.rules.special_slopes import ROOT_PI, beside

Complex = tuple[Primal, Primal]

_FAR = 6.5  # past it the differential equation cancels more than the series lacks
_TERMS = range(30)


def _times(a: Complex, b: Complex) -> Complex:
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


def _asymptotic(order: int, x: Primal, y: Primal, width: Primal) -> Complex:
    """A series in `width`, and so right at 0, where the profile is Lorentz's."""
    size = x.apply("hypot", y)
    inverse = x / size / size, -y / size / size
    ratio = inverse[0] * width, inverse[1] * width
    step, total = _times(ratio, ratio), (x.like(0.0), x.like(0.0))
    for n in reversed(_TERMS):
        factor = math.prod(range(1, 2 * n, 2)) / 2**n * math.perm(2 * n + order, order)
        real, imaginary = _times(total, step)
        total = real + (-1) ** order * factor / ROOT_PI, imaginary
    for _ in range(order + 1):
        total = _times(total, inverse)
    return -total[1], total[0]


def _derivative(order: int, x: Primal, y: Primal, width: Primal) -> Complex:
    """The first or second, in `z = x + iy`, of `w(z / width) / width`.

    Far out, the series lacks a multiple of `exp(-z * z)`: none above the real axis, one on it and
    two below. That has the same recurrence as `w`, less its constant.
    """
    zero, one = x.like(0.0), x.like(1.0)
    is_near = x.apply("hypot", y).compare("olt", _FAR * width.apply("fabs"))
    u, v = x / width, y / width
    copies = v.compare("olt", -0.5).choose(x.like(2.0), v.compare("olt", 0.5).choose(one, 0.0))
    copies = ((v - u) * (v + u)).compare("ogt", -750.0).choose(copies, 0.0)
    is_used = is_near.choose(one, copies).compare("ogt", 0.0)
    safe = is_used.choose(width, 1.0)
    u, v = is_used.choose(x, 0.0) / safe, is_used.choose(y, 0.0) / safe
    size, angle = copies * ((v - u) * (v + u)).apply("exp"), -2.0 * u * v
    near = is_near.choose(u, 0.0), is_near.choose(v, 0.0)
    w = (
        is_near.choose(beside("wofz_real", *near), size * angle.apply("cos")),
        is_near.choose(beside("wofz_imag", *near), size * angle.apply("sin")),
    )
    real, imaginary = _times((-2.0 * u, -2.0 * v), w)
    found = real, imaginary + is_near.choose(x.like(2 / ROOT_PI), 0.0)
    if order == 2:
        real, imaginary = _times((-2.0 * u, -2.0 * v), found)
        found = (real - 2.0 * w[0]) / safe, (imaginary - 2.0 * w[1]) / safe
    far = _asymptotic(order, is_near.choose(one, x), y, is_near.choose(zero, width))
    real, imaginary = (
        each / safe / safe + is_near.choose(zero, rest)
        for each, rest in zip(found, far, strict=True)
    )
    return real, imaginary


def voigt(order: int, x: Primal, sigma: Primal, gamma: Primal) -> Complex:
    """The derivative in `x + i gamma` of the function whose real part is the profile."""
    real, imaginary = _derivative(order, x, gamma, math.sqrt(2.0) * sigma)
    return real / ROOT_PI, imaginary / ROOT_PI


def _slope(x: Primal, y: Primal) -> Complex:
    return _derivative(1, x, y, x.like(1.0))


FUNCTIONS: dict[str, Rule] = {
    "wofz_real": of_slopes(lambda r, x, y: _slope(x, y)[0], lambda r, x, y: -_slope(x, y)[1]),
    "wofz_imag": of_slopes(lambda r, x, y: _slope(x, y)[1], lambda r, x, y: _slope(x, y)[0]),
}
