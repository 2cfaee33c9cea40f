"""Linear solves from products alone, by generalised conjugate residuals.

Each step takes the least residual along a direction whose image is orthogonal to those of the last
few. That is GMRES while they all fit, and MINRES for a symmetric matrix, which needs only two.
"""

import math

import numpy as np

from revertase.derivatives.linalg.ties import black_box, jit
from revertase.host.aliases import Jitted
from revertase.implicit.vectors import along, largest, stay_apart
from revertase.memory import Array
from revertase.runtime.intrinsics import jitable

_FIRST_REVIEW = 256  # steps. Each doubling of them must then gain a tenth


@jitable
def length(v: Array) -> float:
    return math.sqrt(np.dot(v, v))


@jitable
def _add(target: Array, factor: float, source: Array) -> None:
    for i in range(len(target)):
        target[i] += factor * source[i]


def _advance(kept: Array, step: int, p: Array, q: Array, y: Array, r: Array) -> Jitted:
    """Keep the direction `p` and its image `q`, and move `y` and its residual `r` along them.

    Gives how far `r` has moved, which is NaN if the direction is no new one, and its length.
    """
    count, slot = min(step, kept.shape[1]), step % kept.shape[1]
    directions, images, scale = kept[0], kept[1], 0.0
    for _ in range(2):  # once more only if much has cancelled
        shares = np.dot(images[:count], q)
        for k in range(count):
            _add(p, -shares[k], directions[k])
            _add(q, -shares[k], images[k])
        scale = length(q)
        if scale > 0.1 * length(shares):
            break
    if not 0 < scale < math.inf:
        return math.nan, math.inf
    for source, target in ((p, directions[slot]), (q, images[slot])):
        for i in range(len(r)):
            target[i] = source[i] * (1 / scale)
    gain = np.dot(images[slot], r)
    _add(y, gain, directions[slot])
    _add(r, -gain, images[slot])
    return gain, length(r)


advance = black_box(jit(_advance), "kept", "step", "p", "q", "y", "r", mutates=(0, 2, 3, 4, 5))


@jitable
def solve(
    product: Jitted, guess: Jitted, point: Jitted, b: Array, goal: float, limits: Jitted
) -> Jitted:
    """A solution, and its residual over `b`: at most `goal`, unless it has stopped falling.

    `guess(point, r)` is the preconditioner, and gives a new array. `limits` are on the directions
    kept, and on the steps.
    """
    stay_apart()
    (window, most), y, scale = limits, np.zeros(len(b)), largest(b)
    if not 0 < scale < math.inf:
        return along(y, scale, b), 0.0  # zeros, or nothing finite
    kept, r = np.empty((2, window, len(b))), along(y, 1 / scale, b)
    unit, start = r.copy(), length(r)
    left = start
    while left > goal * start:  # again if rounding has parted the recurrence from the residual
        source, size, review, reviewed = r, left, _FIRST_REVIEW, math.inf
        for step in range(most):
            p, before = guess(point, source), size
            gain, size = advance(kept, step, p, product(point, p), y, r)
            if not goal * start < size < (reviewed if step == review else math.inf):
                break
            if step == review:
                review, reviewed = 2 * review, 0.9 * size
            # After a step that gains little, the residual would give the same direction again.
            source = r if abs(gain) > 0.01 * before else kept[1, step % window]
        r = along(unit, -1.0, product(point, y))
        left, before = length(r), left
        if step == most - 1 or not left < 0.1 * before:
            break
    return along(np.zeros(len(b)), scale, y), left / start
