"""GradBench's saddle: min over x of max over y of |x|^2 - |y|^2, by one descent inside another."""

from functools import cache

import numpy as np
from numba import njit

from bench.checks import assert_close
from bench.kernels.descent import gradient_by, minimiser


@njit
def payoff(x, y):
    return (x[0] ** 2 + x[1] ** 2) - (y[0] ** 2 + y[1] ** 2)


@njit
def loss(y, x):
    return -payoff(x, y)


@cache
def _responder(mode):
    return minimiser(loss, gradient_by(mode, loss))


@cache
def solver(modes):
    """`modes` is "f" or "r" for the descent in x, and then the same for the ascent inside it."""
    outer, inner = modes
    respond, respond_finally = _responder(inner), _responder(outer)

    @njit
    def worst_case(x, start):
        return payoff(x, respond(start, x))

    choose = minimiser(worst_case, gradient_by(outer, worst_case))

    @njit
    def solve(start):
        x = choose(start, start)
        return x + respond_finally(start, x)

    return solve


def derivative(start, modes):
    return (np.array(solver(modes)(tuple(start))),)


def inputs(rng, modes):
    return np.ones(2), modes


def verify(arguments, result):
    assert_close(result[0], np.full(4, 8.246324826140356e-06), "GradBench's answer")
