"""Kernels for `memcheck.py` that hold memory when something goes wrong."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numba import float64, njit
from numba.experimental import jitclass
from numba.typed import List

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
    is_tidy: bool = False  # whether it must leak nothing on raising, whatever the kernel does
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


def square_tangent(primals, tangents):
    if len(primals[0]) in (2, 3):
        raise ValueError("on purpose")
    return primals[0] ** 2, 2.0 * primals[0] * tangents[0]


rv.define_vjp(square, square_forward, square_backward)
rv.define_jvp(square, square_tangent)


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


@njit
def rows(u):
    total = 0.0
    for row in np.cos(u[:4]).reshape(2, 2):
        if row[0] > 2.0:
            break
        total += np.dot(row, u[:2]) * np.dot(row, row)
    return total


@njit
def history(u):
    path, kept = [u], List()
    for _ in range(3):
        path.append(np.sin(path[-1]))
        kept.append(path[-1] * path[0])
        path[0], kept[0] = np.cos(kept[-1]), path[-2]
    if len(u) == 2:
        raise ValueError("on purpose")
    return path[0][0] * kept.pop()[1]


@njit
def replacing(blocks):
    for i in range(len(blocks)):
        blocks[i] = np.sin(blocks[i - 1])
    return blocks[0][0]


@jitclass([("total", float64), ("state", float64[::1])])
class Model:
    def __init__(self, u):
        total = 1.0
        for each in u:
            total = np.sin(total * each)
        self.total, self.state = total, u


@njit
def instances(u):
    table = {0: u}
    for i in range(2):
        model = Model(table[i])
        model.state = np.sin(model.state) * model.total
        table[i + 1] = model.state
    return table[2][0]


@njit
def checkpointed(u):
    for _ in rv.checkpointed_range(6, 2):
        u = u + 0.1 * np.sin(u)
    return u.sum()


@njit
def raising_in_a_step(u):
    v = np.cos(u)
    for step in rv.checkpointed_range(6, 2):
        u[0] = np.sin(u[0] * v[1])
        if step == len(u):
            raise ValueError("on purpose")
    return u[0] * v[0]


@njit
def raising_in_a_term(u):
    v, total = np.cos(u), 0.0
    for i in range(len(u)):
        if v[i] < 0.9:
            raise ValueError("on purpose")
        term = u[i]
        for each in v:
            term = np.sin(term * each)
        total += term
    return total + u[0] + v[0]


@njit
def telling(u):
    v, w = np.sin(u), np.cos(u)
    if v[0] < 2.0:
        raise ValueError("on purpose", v)
    return v[0] * w[1]


@njit
def slope_of_history(u):
    shadow = np.zeros_like(u)
    rv.autodiff(rv.Reverse, history, rv.Duplicated(u, shadow))
    return shadow[0]


def of_length(size):
    return lambda rng: (rng.normal(size=size),)


CASES = [
    *(Case(each.__name__, each) for each in (temporaries, swapped, ruled, slope, pulled_back)),
    *(Case(each.__name__, each) for each in (rows, history, instances)),
    Case("checkpointed", checkpointed, leaks=3),  # what the loop carries, and its shadow
    Case("second order", slope_of_history),
    Case("replacing", replacing, lambda rng: (List(rng.normal(size=(3, 2))),)),
    Case("replacing, reflected", replacing, lambda rng: (list(rng.normal(size=(3, 2))),)),
    Case("raising", raising, raises=(ValueError,), is_tidy=True),
    Case("raising with lists", history, of_length(2), raises=(ValueError,), is_tidy=True),
    Case("raising in a step", raising_in_a_step, raises=(ValueError,), is_tidy=True),
    Case("raising in a term", raising_in_a_term, raises=(ValueError,), is_tidy=True),
    Case("raising an array", telling, raises=(ValueError,), leaks=1),  # that array's shadow
    Case("rule that fails forward", ruled, of_length(2), raises=(ValueError,), is_tidy=True),
    Case("split", temporaries, is_split=True),
    Case("split and raising", raising, raises=(ValueError,), is_split=True),
    Case("rule that fails backward", ruled, of_length(3), raises=(ValueError,), is_tidy=True),
    Case("split rule", ruled, of_length(3), raises=(ValueError,), is_split=True, is_tidy=True),
]
