"""Differences, as a judge of a derivative. They never supply one.

An output's slope is *wrong* only if the differences on both sides, at three steps in a row, agree
with each other and not with it, and so does the slope at each of several points around. A kink, a
jump, noise and chaos all fail one of those tests, and leave the output in doubt. So do a pole and a
dead zone that are nearer than any step, each by a test of its own. A search whose code is flat all
around needs less: only that central differences show a ramp.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from revertase.memory import Array

Function = Callable[[Array, Array], tuple[Array, Array]]  # see `probe.Probe`

_STEPS = [4.0**-power for power in range(3, 12)]
_COARSE = 4.0**-7  # a smaller step tells nothing of a float32, or of a staircase
_SAME, _NEAR = 1e-6, 2e-3  # relative gaps: none at all, and one that a solver's tolerance explains
_STEADY, _SMOOTH, _AROUND = 0.05, 0.1, 0.2  # of the gap: among steps, sides and points around
_ONE_SIDED = 0.02  # for `_STEADY` at the edge of a domain, where `x * log(x)` diverges slowly
_CLIMB, _EVEN = 2.0, 0.1  # beside a pole: the least growth in two steps, and how evenly it comes
_OCTAVES, _PIECES = 64, 64  # below a step, in which a zone's edge is sought; of a path across it
_JUMP = 0.2  # of the turn in slope times the edge's distance: at most 1/16 for a kink, else 1/2
_STAIRS, _RAMP = [4.0**-power for power in range(2, 8)], 0.25  # steps; how well three must agree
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
    is_flat: bool = False  # the code has slope 0 at every step, so no kink can excuse it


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
        for gap in self.gaps(direction):
            is_wrong = gap.is_wrong if gap.is_flat else self._holds_around(gap, scales)
            if not self._may_be_staircase:  # a controller may be continuous, and still to blame
                is_wrong = is_wrong & ~self._is_in_dead_zone(gap, is_wrong)
            if is_wrong.any():
                return replace(gap, is_wrong=is_wrong)
            self.is_in_doubt = True
        return None

    def gaps(self, direction: Array, among: Array | bool = True) -> Iterator[Gap]:
        """At each set of steps at which some outputs' differences agree, largest first."""
        base, slopes = self._f(0 * direction, direction)
        is_open = np.isfinite(base) & np.isfinite(slopes) & among
        yield from islice(self._steady_gaps(direction, base, slopes, is_open.copy()), _TRIES)
        if self._may_be_staircase:
            yield from self._ramps(direction, base, slopes, is_open)

    def _steady_gaps(
        self, direction: Array, base: Array, slopes: Array, is_open: Array
    ) -> Iterator[Gap]:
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
            is_steep |= len(rows) >= 3 and _climbs(np.array(rows[-3:]), slopes)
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

    def _ramps(self, direction: Array, base: Array, slopes: Array, among: Array) -> Iterator[Gap]:
        """Central differences forgive coarse stairs, and the bend of a misfit near its minimum."""
        is_flat, means = among & (slopes == 0), []
        for step in _STAIRS:
            if not is_flat.any():
                return
            (above, up), (below, down) = (self._f(s * step * direction, direction) for s in (1, -1))
            is_flat &= (up == 0) & (down == 0) & (above != base) & (below != base)
            means.append((above - below) / (2 * step))
            if len(means) >= 3:
                is_wrong = is_flat & (np.ptp(means[-3:], axis=0) < _RAMP * abs(means[-2]))
                is_wrong &= abs(means[-1]) > 100 * self._precision * abs(base) / step
                if is_wrong.any():
                    yield Gap(direction, 4 * step, slopes, means[-2], is_wrong, (1, -1), True)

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

    def _is_in_dead_zone(self, gap: Gap, among: Array) -> Array:
        """Whether the code's slope holds in a zone, across which the slopes add up to the change.

        They do at a soft threshold. A shortcut or a tolerance has jumps at its edges, which make up
        for the slope that it lacks.
        """

        def along(path: Iterable[float]) -> Array:
            return np.swapaxes([self._f(t * gap.direction, gap.direction) for t in path], 0, 1)

        size, octaves = np.abs(gap.differences - gap.slopes), np.zeros(among.shape, int)
        has_zone, is_joined = np.zeros_like(among), np.zeros_like(among)
        for stride in _OCTAVES >> np.arange(1, _OCTAVES.bit_length()):  # bisects for each output
            tried = octaves + stride
            for octave in np.unique(tried[among]):
                _, slopes = along(side * gap.step * 0.5**octave for side in gap.sides)
                is_inside = (np.abs(slopes - gap.slopes) < size / 2).any(axis=0)
                has_zone |= among & (tried == octave) & is_inside
                octaves[among & (tried == octave) & ~is_inside] = octave
        for octave in np.unique(octaves[has_zone]):
            edge = gap.step * 0.5**octave  # the zone's farther one is between this and its half
            path = 2 * edge * np.linspace(min(0, *gap.sides), max(0, *gap.sides), _PIECES + 1)
            values, slopes = along(path)
            values[1:] -= np.cumsum(slopes[1:] + slopes[:-1], axis=0) * (path[1] - path[0]) / 2
            jumps = np.ptp(values, axis=0) + self._precision * abs(values[0])  # which may hide one
            turns = np.ptp(slopes[abs(path) > 0.45 * edge], axis=0)
            is_joined |= has_zone & (octaves == octave) & (jumps < _JUMP * turns * edge)
        return is_joined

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


def _climbs(rows: Array, slopes: Array) -> Array:
    """Whether differences at three steps grow as a power of the step, towards a steeper slope.

    So they do beside a pole. Those of a rough output grow too, but not evenly.
    """
    side = np.abs(rows[-1]).argmax(axis=0)
    first, middle, last = rows[:, side, np.arange(len(side))]
    is_even = np.abs(first / middle * last / middle - 1) < _EVEN
    return np.asarray(is_even & (last / first > _CLIMB) & (abs(last) < abs(slopes)))
