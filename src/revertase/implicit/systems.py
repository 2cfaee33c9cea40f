"""Solvers for the linear systems of an implicit rule, which know `J` only by its products.

A system is solved as a band if it is small or narrow, else by iteration, and if that is hard and
there is room, as a full matrix after all. An iteration on a stencil, which has few diagonals, reads
those first and then needs no more products. Vectors are flat, and a point is `(x, p, args)`.
"""

import math
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from revertase.derivatives.linalg import bands
from revertase.derivatives.linalg.ties import jit
from revertase.host.aliases import Dispatcher, Jitted
from revertase.implicit import krylov
from revertase.implicit.vectors import along, flat, largest, shaped, stay_apart
from revertase.memory import Array
from revertase.runtime.intrinsics import jitable

_SMALL = 64  # unknowns
_NARROW = 16  # diagonals on each side
_FEW = 33  # diagonals of a stencil
_ROOM = 2**23  # floats in a band that is not narrow
_WINDOW = 100  # directions that an iteration keeps
_ENDLESS = 2**62  # steps
_RELATIVE, _ABSOLUTE = 1e-3, 1e-6  # how far from the root a result may be
_NEGLIGIBLE = 1e-8  # a residual over its terms


class Outcome(IntEnum):
    GOOD = 0
    UNSATISFIED = 1
    SINGULAR = 2
    STALLED = 3


class Solver(NamedTuple):
    factorise: Dispatcher  # (point, residual) -> factors, outcome
    check: Dispatcher  # (point, factors, residual) -> outcome, which says if it is a simple root
    solves: tuple[Dispatcher, Dispatcher]  # (point, factors, b) -> y, outcome; for J and for J^T


def scalar_solver(product: Dispatcher, eps: float) -> Solver:
    @jit
    def factorise(point: Jitted, residual: float) -> Jitted:
        slope = product(point, 1.0)
        if not math.isfinite(residual) or (slope == 0 and abs(residual) > _ABSOLUTE):
            return slope, Outcome.UNSATISFIED
        return slope, Outcome.GOOD if 0 < abs(slope) < math.inf else Outcome.SINGULAR

    @jit
    def solve(point: Jitted, slope: float, b: float) -> Jitted:
        return b / slope, Outcome.GOOD

    @jit
    def check(point: Jitted, slope: float, residual: float) -> Outcome:
        return _judge(product, point, residual, residual / slope, eps)

    return Solver(factorise, check, (solve, solve))


def vector_solver(
    product: Dispatcher, transposed_product: Dispatcher, users: Dispatcher, eps: float
) -> Solver:
    """`users(point, b, is_transposed)` is an approximate solution, or None if there is none.

    The factors are those of a band, and for an iteration a stencil, the window and the residual
    that it aims for. A window of 0 means that there is no iteration, and the others may be empty.
    """
    is_ours = users is None

    def stored_or(own_product: Dispatcher, is_transposed: bool) -> Dispatcher:
        @jit
        def times(system: Jitted, v: Array) -> Jitted:
            point, stencil = system
            if len(stencil[1]):
                return bands.times(stencil, v, is_transposed)
            return own_product(point, v)

        return times

    products = stored_or(product, False), stored_or(transposed_product, True)
    times = products[0]

    def solver_for(is_transposed: bool) -> Dispatcher:
        own_times = products[is_transposed]
        guess = _unchanged if is_ours else jit(lambda system, r: users(system[0], r, is_transposed))

        @jit
        def solve(point: Jitted, factors: Jitted, b: Array) -> Jitted:
            stay_apart()
            lu, stencil, window, goal = factors
            if window > 0:
                system, n = (point, stencil), len(b)
                y, left = krylov.solve(own_times, guess, system, b, goal, (window, _ENDLESS))
                if left <= goal or _is_rounding(own_times, system, y, b, left, eps):
                    return y, Outcome.GOOD
                if not _has_room(n, n):
                    return y, Outcome.STALLED
                lu, is_regular = bands.factorise(_band(product, point, n, n), eps)
                if not is_regular:
                    return y, Outcome.SINGULAR
            return bands.solve(lu, b, is_transposed), Outcome.GOOD

        return solve

    solve = solver_for(False)

    @jit
    def by_ours(point: Jitted, residual: Array) -> Jitted:
        if not math.isfinite(largest(residual)):
            return (bands.no_factors(), bands.no_matrix(), 0, 0.0), Outcome.UNSATISFIED
        return _factorise(product, times, point, len(residual), eps)

    @jit
    def by_users(point: Jitted, residual: Array) -> Jitted:
        outcome = Outcome.GOOD if math.isfinite(largest(residual)) else Outcome.UNSATISFIED
        return (bands.no_factors(), bands.no_matrix(), _WINDOW // 4, eps ** (2 / 3)), outcome

    @jit
    def check(point: Jitted, factors: Jitted, residual: Array) -> Outcome:
        if is_ours and factors[2] > 0:  # Newton's step would cost another iteration
            terms = largest(product(point, flat(point[0])))
            if largest(residual) <= (_NEGLIGIBLE + 8 * eps) * terms:
                return Outcome.GOOD
        step, outcome = solve(point, factors, residual)
        return _judge(product, point, residual, step, eps) if outcome == Outcome.GOOD else outcome

    solves = solve, solver_for(True)
    return Solver(by_ours if is_ours else by_users, check, solves)


@jit
def _unchanged(point: Jitted, r: Array) -> Array:
    return r.copy()


@jitable
def _is_rounding(
    times: Jitted, system: Jitted, y: Array, b: Array, left: float, eps: float
) -> bool:
    """Whether the residual is no more than the rounding of a product, as it would be after LU."""
    part, scale = bands.scattered(len(y)), 1 / largest(b)
    for i in range(len(y)):
        part[i] *= y[i]
    noise = along(times(system, y), -1.0, times(system, part))
    noise = along(noise, -1.0, times(system, along(y, -1.0, part)))
    origin = np.zeros(len(y))
    share = krylov.length(along(origin, scale, noise)) / krylov.length(along(origin, scale, b))
    return left <= 4 * share and left <= eps ** (1 / 3)


@jitable
def _has_room(n: int, reach: int) -> bool:
    return reach <= _NARROW or n * (3 * reach + 1) <= _ROOM


@jitable
def _band(product: Jitted, point: Jitted, n: int, reach: int) -> Jitted:
    reach = max(min(reach, n - 1), 0)
    return bands.read(product, point, n, np.arange(-reach, reach + 1))


@jitable
def _factorise(product: Jitted, times: Jitted, point: Jitted, n: int, eps: float) -> Jitted:
    v, stencil = bands.scattered(n), bands.no_matrix()
    reach, image, offsets, is_tried = n, v, stencil[1], n <= _SMALL
    if n > _SMALL:
        reach, image = 1, product(point, v)
    while True:
        if reach > _NARROW and not is_tried:
            if len(offsets) <= _FEW and bands.period_of(offsets) <= 2 * _FEW:
                found = bands.read(product, point, n, offsets)
                stencil = found if bands.explains(found, v, image, eps) else stencil
            (window, goal), is_tried = _window(times, (point, stencil), v, image, eps), True
            if window > 0:
                return (bands.no_factors(), stencil, window, goal), Outcome.GOOD
        if not _has_room(n, reach):
            return (bands.no_factors(), stencil, 0, 0.0), Outcome.STALLED
        band = _band(product, point, n, reach)
        if reach >= n - 1 or bands.explains(band, v, image, eps):
            lu, is_regular = bands.factorise(band, eps)
            return (lu, stencil, 0, 0.0), Outcome.GOOD if is_regular else Outcome.SINGULAR
        if not len(offsets):  # one column tells how far to look next
            offsets = bands.offsets_in(product(point, bands.comb(n, n // 2, n)), n // 2)
        widened = 2 * reach + 1 if reach <= _NARROW else n
        reach = offsets[-1] if offsets[-1] > reach else widened


@jitable
def _window(times: Jitted, system: Jitted, v: Array, image: Array, eps: float) -> Jitted:
    """The window with which iteration solves for `v`, or 0. A singular system has no solution.

    Also the residual to aim for, which the system's condition may multiply in a solution.
    """
    n, size, has_choice = len(v), krylov.length(image), _has_room(len(v), len(v))
    mirrored = np.dot(v, times(system, image))
    is_symmetric = abs(mirrored - size**2) <= math.sqrt(n) * 16 * eps * size**2
    window = 2 if is_symmetric else min(_WINDOW, max(_WINDOW // 4, _ROOM // (2 * n)))
    most = (2 * n if is_symmetric else 2 * _WINDOW) if has_choice else _ENDLESS
    goal = 0.01 / math.sqrt(n)  # a hundredth of what any one direction is likely to hold
    y, left = krylov.solve(times, _unchanged, system, v, goal, (window, most))
    condition = krylov.length(y) * size / n
    is_fit = left <= goal and condition < eps ** (-0.4 if has_choice else -0.6)
    return window if is_fit else 0, max(eps, min(eps ** (2 / 3), math.sqrt(eps) / condition))


@jitable
def _judge(product: Jitted, point: Jitted, residual: Jitted, step: Jitted, eps: float) -> Outcome:
    """From Newton's step. At a multiple root the slope changes along it, however short it is."""
    x, p, args = point
    at, distance, is_bent = flat(x), largest(step), True
    if not distance <= _RELATIVE * largest(at) + _ABSOLUTE + 100 * eps:
        return Outcome.UNSATISFIED
    for fraction in (-0.25, 0.25):  # a kink is on one side only
        if is_bent:
            moved = product((shaped(along(at, fraction, step), x), p, args), step)
            is_bent = largest(along(moved, -1.0, residual)) > 0.06 * largest(residual)
    return Outcome.SINGULAR if is_bent else Outcome.GOOD
