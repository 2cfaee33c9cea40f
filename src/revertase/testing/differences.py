"""Holds claimed slopes to five-point differences, without being told a step size."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from revertase.testing.floats import Vector

_RUNGS = 20  # halvings from the widest step to the narrowest, for inputs of size 1
_MARGIN = 4.0  # on the estimated error of a difference
_WORST_EXCUSE = 2.5e-4  # the relative mismatch that noise may explain, so that 0.1% always shows


@dataclass(frozen=True)
class Tolerance:
    epsilon: float
    rtol: float
    atol: float

    @classmethod
    def choose(cls, epsilon: float, rtol: float | None, atol: float | None) -> Tolerance:
        default_rtol, default_atol = (1e-6, 1e-14) if epsilon < 1e-10 else (2e-4, 2e-7)
        return cls(
            epsilon, default_rtol if rtol is None else rtol, default_atol if atol is None else atol
        )


@dataclass(frozen=True)
class Mismatch:
    entry: int
    claimed: float
    expected: float
    uncertainty: float

    def __str__(self) -> str:
        text = (
            f"revertase gives {self.claimed:.9g}, and finite differences give "
            f"{self.expected:.9g} (to within {self.uncertainty:.1g})"
        )
        if not self.uncertainty <= abs(self.claimed - self.expected) / _MARGIN:
            text += ". The differences do not settle, so the function may not be smooth here"
        return text


def find_mismatch(
    outputs_at: Callable[[float], Vector],
    project: Callable[[Vector, bool], Vector],
    claimed: Vector,
    sizes: Vector,
    tolerance: Tolerance,
) -> Mismatch | None:
    """Compare `claimed` with the slope at 0 of a linear image of `outputs_at(step)`.

    `project(vector, True)` is the image under the absolute values of that map. `sizes` are those
    of the inputs that move, and bound the range of steps that is worth a try.
    """
    base = outputs_at(0.0)

    @functools.lru_cache(maxsize=2)
    def central(step: float) -> tuple[Vector, Vector]:
        up, down = outputs_at(step), outputs_at(-step)
        is_moved = ~(_same(up, base) & _same(down, base))
        change = np.where(is_moved, up - down, 0.0)
        rounding = np.where(is_moved, abs(up) + abs(down), 0.0) * tolerance.epsilon
        return project(change, False) / (2 * step), project(rounding, True) / (2 * step)

    def five_point(step: float) -> tuple[Vector, Vector]:
        (far, far_rounding), (near, rounding) = central(2 * step), central(step)
        return (4 * near - far) / 3, rounding + far_rounding

    def agrees(slopes: Vector, rounding: Vector) -> np.ndarray:
        return np.asarray(
            np.maximum(abs(claimed - slopes), rounding) < tolerance.rtol * abs(slopes)
        )

    slopes, rounding = five_point(2.0 ** math.floor(math.log2(tolerance.epsilon) / 5 - 2))
    is_right = agrees(slopes, rounding) | ((rounding == 0) & (slopes == 0) & (claimed == 0))
    if is_right.all():
        return None

    # An output that no step moves still has its own rounding, which may hide a small slope.
    magnitude = project(np.where(np.isfinite(base), abs(base), 0.0), True)
    best, error = slopes.copy(), np.full(len(claimed), np.inf)
    is_settled = np.zeros(len(claimed), bool)
    recent: list[Vector] = []
    for step in _ladder(sizes):
        slopes, rounding = five_point(step)
        if recent:  # among so many steps, one alone may agree by chance
            is_right |= agrees(slopes, rounding) & agrees(recent[-1], rounding)
        if is_right.all():
            return None
        recent = [*recent[-2:], slopes]
        if len(recent) == 3:
            noise = np.where(rounding == 0, magnitude * tolerance.epsilon / step, rounding)
            spread = np.maximum(abs(recent[0] - recent[1]), abs(recent[1] - slopes)) + noise
            # Steps that leap over a narrow feature agree on zero, so relative agreement wins.
            settles = spread < _WORST_EXCUSE * abs(recent[1])
            is_better = np.where(settles == is_settled, spread < error, settles)
            best[is_better], error[is_better] = recent[1][is_better], spread[is_better]
            is_settled |= settles

    floor = tolerance.epsilon ** (2 / 3) * np.maximum(magnitude, 1.0)
    excuse = np.minimum(_MARGIN * error, _WORST_EXCUSE * abs(best) + floor)
    is_right |= abs(claimed - best) <= tolerance.rtol * abs(best) + tolerance.atol + excuse
    if is_right.all():
        return None
    entry = int(np.argmin(is_right))
    return Mismatch(entry, claimed[entry], best[entry], error[entry])


def _same(first: Vector, second: Vector) -> np.ndarray:
    return np.asarray((first == second) | (np.isnan(first) & np.isnan(second)))


def _ladder(sizes: Vector) -> list[float]:
    """Powers of two, widest first, that suit both inputs of these sizes and inputs of size 1."""
    exponents = np.frexp(sizes[np.isfinite(sizes) & (sizes != 0)])[1]
    scales = (0, int(exponents.min(initial=0)), int(exponents.max(initial=0)))
    rungs = {scale - 2 - rung for scale in scales for rung in range(_RUNGS)}
    return [2.0**rung for rung in sorted(rungs, reverse=True) if rung > -1022]
