"""Gauss-Legendre panels along a ray, for an integrand that decays from the ray's start."""

import numpy as np

from revertase.host.aliases import Jitted
from revertase.runtime.intrinsics import jitable

NEGLIGIBLE = -42.0  # the logarithm of a weight, beside 0 at the start
_ROOTS, _WEIGHTS = np.polynomial.legendre.leggauss(12)
_NODES = 0.5 * (1.0 + _ROOTS)


@jitable
def along(
    term: Jitted, scale: Jitted, given: Jitted, start: Jitted, direction: Jitted, length: float
) -> Jitted:
    """The integral of `term(s, given)` from `start`, for `length` or until it is negligible.

    `scale(s, given)` gives the real part of the integrand's exponent, the sizes of that exponent's
    first two derivatives, and how far the panel may reach whatever those are.
    """
    total, covered = 0.0 * direction, 0.0
    while covered < length:
        s = start + covered * direction
        exponent, slope, curvature, reach = scale(s, given)
        if not exponent > NEGLIGIBLE:
            break
        slack = 1.0 - min(exponent, 0.0) / 20.0  # a panel that weighs little needs fewer digits
        width = 1.0 / ((slope / 9.0 + np.sqrt(curvature) / 3.0) / slack + 1.0 / reach)
        if covered + width == covered:  # it would never end
            return total * np.nan
        step = min(width, length - covered) * direction
        for k in range(len(_NODES)):
            total += (0.5 * _WEIGHTS[k]) * step * term(s + _NODES[k] * step, given)
        covered += width
    return total
