"""Kernels for `memcheck.py` that hold memory when something goes wrong."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numba import njit

import revertase as rv


def vector(rng):
    return (rng.normal(size=5),)


@dataclass(frozen=True)
class Case:
    """The first four fields are all that `memcheck.py` needs."""

    name: str
    kernel: Callable  # returns a float or nothing
    make_args: Callable = vector  # fresh arguments, from a NumPy generator
    wrt: tuple = (0,)  # the positions to differentiate
    raises: tuple = ()  # what the gradient is meant to raise
    is_split: bool = False
    leaks: int = 0  # allocations that it is known to leak, beyond the kernel's own
    patch: Callable = contextlib.nullcontext  # in force while it is compiled


@njit
def temporaries(u):
    for _ in range(4):
        u = u + 0.1 * np.sin(u)
    return u.sum()


@njit
def swapped(u):
    old, new = u.copy(), np.empty_like(u)
    for step in range(len(u)):
        for i in range(len(u) - step):
            new[i] = np.sin(old[i])
        new[len(u) - step :] = 0.0
        old, new = new, old
    return old[0]


@njit
def raising(u):
    count = 0
    while count < 10:
        u = np.sin(u)
        count += 1
        if count == len(u):
            raise ValueError("on purpose")
    return u.sum()


@njit
def square(u):
    if len(u) == 2:
        raise ValueError("on purpose")
    return u * u


def square_backward(saved, seed):
    if len(seed) == 3:
        raise ValueError("on purpose")
    return (saved * seed,)


def square_forward(u):
    if len(u) == 2:
        raise ValueError("on purpose")
    return u * u, 2.0 * u


rv.define_vjp(square, square_forward, square_backward)


@njit
def ruled(u):
    for _ in range(3):
        u = square(np.cos(u))
    return u.sum()


@njit
def iterate(x):
    while x > 0.7:
        x = np.sin(x)
    return x


@njit
def slope(u):
    scratch = np.exp(u)
    return rv.autodiff(rv.Reverse, iterate, rv.Active(scratch[0]))[0] * scratch[1]


@njit
def pulled_back(u):
    tape = rv.autodiff(rv.ReverseSplit, iterate, rv.Active(1.0 + u[0] ** 2))
    return tape.pullback(iterate(1.0 + u[1] ** 2))[0]


def of_length(size):
    return lambda rng: (rng.normal(size=size),)


CASES = [
    *(Case(each.__name__, each) for each in (temporaries, swapped, ruled, slope, pulled_back)),
    Case("raising", raising, raises=(ValueError,)),
    Case("rule that fails forward", ruled, of_length(2), raises=(ValueError,)),
    Case("split", temporaries, is_split=True),
    Case("split and raising", raising, raises=(ValueError,), is_split=True),
    # Numba releases nothing when a function raises, and this rule then holds two arrays.
    Case("rule that fails backward", ruled, of_length(3), raises=(ValueError,), leaks=2),
    Case("split rule", ruled, of_length(3), raises=(ValueError,), is_split=True, leaks=2),
]
