"""Differences, as a judge of a derivative. They never supply one.

An output's slope is *wrong* only if the differences on both sides, at three steps in a row, agree
with each other and not with it, and so does the slope at each of several points around. A kink, a
jump, noise and chaos all fail one of those tests, and leave the output in doubt.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from revertase.memory import Array

Function = Callable[[Array, Array], tuple[Array, Array]]  # see `probe.Probe`

_STEPS = [4.0**-power for power in range(3, 12)]
_COARSE = 4.0**-7  # a smaller step tells nothing of a float32, or of a staircase
_SAME, _NEAR = 1e-6, 2e-3  # relative gaps: none at all, and one that a solver's tolerance explains
_STEADY, _SMOOTH, _AROUND = 0.05, 0.1, 0.2  # of the gap: among steps, sides and points around
_ONE_SIDED = 0.02  # for `_STEADY` at the edge of a domain, where `x * log(x)` diverges slowly
_NEIGHBOURS = 10
_TRIES = 3  # sets of steps at which the points around are tried


@dataclass(frozen=True)
class Gap:
    """Between the slopes along `direction` and their differences at `step`."""

    direction: Array
    step: float
    slopes: Array
    differences: Array
    is_wrong: Array  # for each output
    sides: tuple[int, ...]  # on which the kernel has a value


class Judge:
    def __init__(self, f: Function, size: int, precision: float, may_be_staircase: bool) -> None:
        """With `may_be_staircase`, the code's slope may be wrong at the points around too."""
        self._f, self._size, self._precision = f, size, precision
        self._may_be_staircase = may_be_staircase
        self._random = np.random.default_rng(0)
        self.is_in_doubt = False

    def any_direction(self, scales: Array) -> Array:
        """It is positive, so that one side stays in a domain that ends at the point."""
        return scales * self._random.uniform(0.5, 1.5, self._size)

    def find(self, direction: Array, scales: Array) -> Gap | None:
        for _, gap in zip(range(_TRIES), self.gaps(direction), strict=False):
            is_wrong = self._holds_around(gap, scales)
            if is_wrong.any():
                return Gap(direction, gap.step, gap.slopes, gap.differences, is_wrong, gap.sides)
            self.is_in_doubt = True
        return None

    def gaps(self, direction: Array, among: Array | bool = True) -> Iterator[Gap]:
        """At each set of steps at which some outputs' differences agree, largest first."""
        base, slopes = self._f(0 * direction, direction)
        is_open = np.isfinite(base) & np.isfinite(slopes) & among
        same = max(_SAME, 1e3 * self._precision)
        rows: list[Array] = []
        is_steep = np.zeros_like(is_open)
        for step in (each for each in _STEPS if each >= _COARSE or self._precision < 1e-10):
            pair = [
                (self._f(s * step * direction, direction)[0] - base) / (s * step) for s in (1, -1)
            ]
            has_value = [~np.isnan(each) for each in pair]
            rows.append(np.array([np.where(has_value[i], pair[i], pair[1 - i]) for i in (0, 1)]))
            means = np.mean(rows[-3:], axis=1)
            gap = np.abs(means[-1] - slopes)
            is_open &= ~(gap <= same * np.abs(slopes))
            if not is_open.any():
                return
            is_wrong = is_open & (len(rows) >= 3) & (gap > 100 * self._precision * abs(base) / step)
            # Beside a pole the value leaps, so they climb towards a slope that no step can show.
            first, last = (np.abs(each).max(axis=0) for each in (rows[-3:][0], rows[-1]))
            leap = np.maximum(2 * first, _NEAR * abs(base) / step)
            is_steep |= (leap < last) & (last < abs(slopes))
            is_wrong &= ~is_steep
            steady = np.where(np.all(has_value, axis=0), _STEADY, _ONE_SIDED)
            is_wrong &= np.ptp(means, axis=0) < steady * gap
            is_wrong &= np.ptp(np.concatenate(rows[-3:]), axis=0) < _SMOOTH * gap
            if is_wrong.any():
                sides = tuple(
                    s for s, has in zip((1, -1), has_value, strict=True) if has[is_wrong].all()
                )
                yield Gap(direction, 4 * step, slopes, means[-2], is_wrong, sides)
        self.is_in_doubt = True

    def _holds_around(self, gap: Gap, scales: Array) -> Array:
        """`minmod` and a median are straight along each line through a tie, yet have a kink."""
        size, shift = np.abs(gap.differences - gap.slopes), gap.step * gap.direction
        by_slopes, by_steps = gap.is_wrong & bool(gap.sides), gap.is_wrong & (len(gap.sides) == 2)
        by_steps &= self._may_be_staircase and gap.step > _COARSE
        by_steps &= (size > _NEAR * np.abs(gap.differences)) & (gap.differences != 0)
        for _ in range(_NEIGHBOURS):
            if not (by_slopes | by_steps).any():
                break
            away = self._random.uniform(-1, 1, self._size)
            away = gap.step * scales * (away if len(gap.sides) == 2 else gap.sides[0] * abs(away))
            by_slopes &= np.abs(self._f(away, gap.direction)[1] - gap.differences) < _AROUND * size
            if by_steps.any():
                above, below = (self._f(away + s * shift, gap.direction)[0] for s in (1, -1))
                by_steps &= (
                    np.abs((above - below) / (2 * gap.step) - gap.differences) < _AROUND * size
                )
        return np.asarray(by_slopes | by_steps)

    def culprit(self, gap: Gap, output: int) -> int:
        """An input that has a large share of the gap in this output."""
        inputs = np.flatnonzero(gap.direction)
        while len(inputs) > 1:
            halves = np.array_split(inputs, 2)
            inputs = max(halves, key=lambda half: self._share(gap, output, half))
        return int(inputs[0])

    def _share(self, gap: Gap, output: int, inputs: Array) -> float:
        direction = np.zeros(self._size)
        direction[inputs] = gap.direction[inputs]
        base, slopes = self._f(0 * direction, direction)
        steps = [side * gap.step for side in gap.sides]
        sides = [(self._f(step * direction, direction)[0] - base)[output] / step for step in steps]
        return float(np.nan_to_num(abs(np.mean(sides) - slopes[output])))
