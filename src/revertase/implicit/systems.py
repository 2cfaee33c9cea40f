"""Solvers for the linear systems of an implicit rule, which know `J` only by its products.

A system is solved as a band if it is small or narrow, else by iteration, and if that is hard and
there is room, as a full matrix after all. Vectors are flat, and a point is `(x, p, args)`.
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

    The factors are those of a band, which may be empty, and the window of an iteration.
    """
    goal, bearable, is_ours = eps ** (2 / 3), eps**0.25, users is None

    def solver_for(own_product: Dispatcher, is_transposed: bool) -> Dispatcher:
        guess = _unchanged if is_ours else jit(lambda point, r: users(point, r, is_transposed))

        @jit
        def solve(point: Jitted, factors: Jitted, b: Array) -> Jitted:
            stay_apart()
            lu, window = factors
            if window == 0:
                return bands.solve(lu, b, is_transposed), Outcome.GOOD
            y, left = krylov.solve(own_product, guess, point, b, goal, (window, _ENDLESS))
            return y, Outcome.GOOD if left <= bearable else Outcome.STALLED

        return solve

    solve = solver_for(product, False)

    @jit
    def by_ours(point: Jitted, residual: Array) -> Jitted:
        if not math.isfinite(largest(residual)):
            return (bands.no_factors(), 0), Outcome.UNSATISFIED
        return _factorise(product, point, len(residual), eps)

    @jit
    def by_users(point: Jitted, residual: Array) -> Jitted:
        outcome = Outcome.GOOD if math.isfinite(largest(residual)) else Outcome.UNSATISFIED
        return (bands.no_factors(), _WINDOW // 4), outcome

    @jit
    def check(point: Jitted, factors: Jitted, residual: Array) -> Outcome:
        if is_ours and factors[1] > 0:  # Newton's step would cost another iteration
            terms = largest(product(point, flat(point[0])))
            if largest(residual) <= (_NEGLIGIBLE + 8 * eps) * terms:
                return Outcome.GOOD
        step, outcome = solve(point, factors, residual)
        return _judge(product, point, residual, step, eps) if outcome == Outcome.GOOD else outcome

    solves = solve, solver_for(transposed_product, True)
    return Solver(by_ours if is_ours else by_users, check, solves)


@jit
def _unchanged(point: Jitted, r: Array) -> Array:
    return r.copy()


@jitable
def _factorise(product: Jitted, point: Jitted, n: int, eps: float) -> Jitted:
    reach, v = max(n - 1, 0), bands.scattered(n, 0, n)
    image = v
    if n > _SMALL:
        half = bands.scattered(n, 0, n // 2)
        before, after = product(point, half), product(point, along(v, -1.0, half))
        reach, image = bands.reach_at(n // 2, before, after), along(before, 1.0, after)
    is_tried = n <= _SMALL
    while True:
        has_room = reach <= _NARROW or n * (3 * reach + 1) <= _ROOM
        if reach > _NARROW and not is_tried:
            window, is_tried = _window(product, point, v, image, eps, 3 * n * n <= _ROOM), True
            if window > 0:
                return (bands.no_factors(), window), Outcome.GOOD
        if not has_room:
            return (bands.no_factors(), 0), Outcome.STALLED
        band = bands.read(product, point, n, reach)
        if reach >= n - 1 or bands.explains(band, v, image, eps):
            lu, is_regular = bands.factorise(band, eps)
            return (lu, 0), Outcome.GOOD if is_regular else Outcome.SINGULAR
        reach = min(2 * reach + 1 if reach <= _NARROW else n, n - 1)


@jitable
def _window(
    product: Jitted, point: Jitted, v: Array, image: Array, eps: float, has_choice: bool
) -> int:
    """The window with which iteration solves for `v`, or 0. A singular system has no solution."""
    n, size = len(v), krylov.length(image)
    mirrored = np.dot(v, product(point, image))
    is_symmetric = abs(mirrored - size**2) <= math.sqrt(n) * 16 * eps * size**2
    window = 2 if is_symmetric else min(_WINDOW, max(_WINDOW // 4, _ROOM // (2 * n)))
    most = (2 * n if is_symmetric else 2 * _WINDOW) if has_choice else _ENDLESS
    goal = 0.01 / math.sqrt(n)  # a hundredth of what any one direction is likely to hold
    y, left = krylov.solve(product, _unchanged, point, v, goal, (window, most))
    condition = krylov.length(y) * size / n
    return window if left <= goal and condition < eps ** (-0.4 if has_choice else -0.6) else 0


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
