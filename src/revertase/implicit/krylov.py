"""Linear solves from products alone, by generalised conjugate residuals.

Each step takes the least residual along a direction whose image is orthogonal to those of the last
few. That is GMRES while they all fit, and MINRES for a symmetric matrix, which needs only two.
"""

import math

import numpy as np

from revertase.host.aliases import Jitted
from revertase.implicit.vectors import along, largest
from revertase.memory import Array
from revertase.runtime.intrinsics import jitable

_FIRST_REVIEW = 256  # steps. Each doubling of them must then gain a tenth


@jitable
def length(v: Array) -> float:
    return math.sqrt(np.dot(v, v))


@jitable
def _descend(
    product: Jitted, guess: Jitted, point: Jitted, r: Array, goal: float, limits: Jitted
) -> Jitted:
    """A solution, and whether its residual fell to `goal`, as far as the recurrence knows."""
    window, most = limits
    n, size = len(r), length(r)
    directions, images = np.empty((window, n)), np.empty((window, n))
    y, source, review, reviewed = np.zeros(n), r, _FIRST_REVIEW, math.inf
    for step in range(most):
        p = guess(point, source)
        q, kept = product(point, p), min(step, window)
        for _ in range(2):  # once more only if much has cancelled
            shares = np.dot(images[:kept], q)
            p = along(p, -1.0, np.dot(shares, directions[:kept]))
            q = along(q, -1.0, np.dot(shares, images[:kept]))
            scale = length(q)
            if scale > 0.1 * length(shares):
                break
        if not 0 < scale < math.inf:
            break
        slot = step % window
        for i in range(n):
            directions[slot, i], images[slot, i] = p[i] / scale, q[i] / scale
        gain = np.dot(images[slot], r)
        y, r = along(y, gain, directions[slot]), along(r, -gain, images[slot])
        # After a step that gains little, the residual would give the same direction again.
        source = r if abs(gain) > 0.01 * size else images[slot]
        size = length(r)
        if size <= goal or (step == review and size > 0.9 * reviewed):
            break
        if step == review:
            review, reviewed = 2 * review, size
    return y, size <= goal


@jitable
def solve(
    product: Jitted, guess: Jitted, point: Jitted, b: Array, goal: float, limits: Jitted
) -> Jitted:
    """A solution, and its residual over `b`: at most `goal`, unless it has stopped falling.

    `guess(point, r)` is the preconditioner. `limits` are on the directions kept, and on the steps.
    """
    y, scale = np.zeros(len(b)), largest(b)
    if not 0 < scale < math.inf:
        return along(y, scale, b), 0.0  # zeros, or nothing finite
    unit = along(y, 1 / scale, b)
    r, start = unit, length(unit)
    size, is_falling = start, True
    while is_falling and size > goal * start:
        step, has_converged = _descend(product, guess, point, r, goal * start, limits)
        y = along(y, 1.0, step)
        r = along(unit, -1.0, product(point, y))
        is_falling, size = has_converged and length(r) < 0.1 * size, length(r)
    return along(np.zeros(len(b)), scale, y), size / start
