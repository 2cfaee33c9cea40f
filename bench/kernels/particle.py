"""GradBench's particle: place a charge so that another's path passes through the origin.

The force is a gradient, and the descent differentiates the path, so derivatives nest.
"""

import math
from functools import cache

from numba import njit

import revertase as rv
from bench.checks import assert_close
from bench.kernels.descent import gradient_by, minimiser

STEP = 0.1


@njit
def potential(position, w):
    x, y = position
    movable = math.sqrt((x - 10.0) ** 2 + (y - (10.0 - w)) ** 2)
    fixed = math.sqrt((x - 10.0) ** 2 + y**2)
    return 1.0 / movable + 1.0 / fixed


@cache
def solver(modes):
    """`modes` is "f" or "r" for the descent, and then the same for the force."""
    outer, inner = modes
    field = gradient_by(inner, potential)

    @njit
    def miss(w):
        """The square of x where the path, by Euler's method, meets the x axis."""
        x, y, vx, vy = 0.0, 8.0, 0.75, 0.0
        while y + STEP * vy > 0.0:
            px, py = field((x, y), w)
            x, y = x + STEP * vx, y + STEP * vy
            vx, vy = vx - STEP * px, vy - STEP * py
        return (x - y / vy * vx) ** 2

    if outer == "r":
        slope = rv.grad(miss)
    else:
        slope = njit(lambda w: rv.autodiff(rv.Forward, miss, rv.Duplicated(w, 1.0)))
    # The descent never leaves the first axis.
    return minimiser(njit(lambda p, _: miss(p[0])), njit(lambda p, _: (slope(p[0]), 0.0)))


def derivative(w, modes):
    return (solver(modes)((w, 0.0), 0.0)[0],)


def inputs(rng, modes):
    return 0.0, modes


def verify(arguments, result):
    assert_close(result[0], 0.2071918746486116, "GradBench's answer")
