"""A script for `test_cache_processes.py`: prints what each named scenario gave, and cost."""

import contextlib
import ctypes
import io
import json
import sys
import warnings
from collections import namedtuple

import neighbour
import numpy as np
from numba import cfunc, literally, njit
from numba.core import event

import revertase as rv
from revertase import Active, Duplicated, Reverse, ReverseSplit, autodiff
from revertase.call import entry

Point = namedtuple("Point", "x y")
SCALE = 2.0


class TooLongError(Exception):
    pass


@njit(cache=True)
def cubic(x):
    return neighbour.scaled(x) * x * x


@njit
def recurrence(a, b):
    if len(a) > 3:
        raise TooLongError("length", len(a))
    print("steps", len(a))
    for i in range(len(a)):
        a[i] = a[i] * b[i]
    return a[0] + a[1]


@njit
def opaque(x):
    return x * x


rv.define_jvp(opaque, lambda x, dx: (opaque(x[0]), neighbour.SLOPE * dx[0]))


@njit
def product(p):
    return opaque(p.x) + p.x * p.y


def inherited():
    return rv.grad(cubic)(2.0)


def forward():
    return autodiff(rv.Forward, cubic, Duplicated(2.0, 1.0))


def slow_paths():
    def adjoint(a, b, da, db):
        autodiff(Reverse, recurrence, Duplicated(a, da), Duplicated(b, db), cache=True)
        return [da.tolist(), db.tolist()]

    found = [adjoint(np.array([2.0, 3.0]), np.array([5.0, 7.0]), np.zeros(2), np.zeros(2))]
    both, shadow = np.array([2.0, 3.0]), np.zeros(2)
    found.append(adjoint(both, both, shadow, shadow))
    try:
        adjoint(*np.ones((4, 4)))
    except TooLongError as error:
        found.append(error.args)
    try:
        adjoint(np.ones(2), np.ones(2), np.zeros(3), np.zeros(2))
    except rv.ActivityError:
        found.append("refused")
    return found


def split():
    @njit
    def squares(x):
        total = 1.0
        for value in x:
            total *= value
        return total

    dx = np.zeros(6)[::2]
    tape = autodiff(ReverseSplit, squares, Duplicated(np.array([2.0, 3.0, 4.0]), dx), cache=True)
    tape.pullback(2.0)
    return [tape.primal, dx.tolist(), rv.vjp(cubic, 2.0)[1](1.0)]


def rule():
    gradient = rv.grad(product, cache=True)(Point(2.0, 3.0))
    return [type(gradient) is Point, *gradient]


def second_order():
    return rv.hessian(cubic)(2.0)


def lapack():
    @njit
    def log_determinant(a):
        return np.linalg.slogdet(a @ a)[1]

    return rv.grad(log_determinant, cache=True)(np.diag([2.0, 4.0])).round(12).tolist()


def implicit():
    solver = njit(lambda p: np.floor(1e12 * p / 3) / 1e12)
    rv.define_implicit(solver, lambda x, p: 3 * x - p)
    return round(rv.grad(njit(lambda p: solver(6 * p)), cache=True)(1.0), 9)


def container():
    @njit
    def first_two(items):
        return items[0] * items[1], len(items)

    gradient, count = rv.grad(first_two, has_aux=True, cache=True)([2.0, 3.0])
    return [list(gradient), count]


def wide_jacobian():
    @njit
    def ends(x):
        x[0] *= x[-1]
        return x[:1]

    return rv.jacobian(ends, cache=True)(np.arange(1.0, 41.0))[0, [0, 1, -1]].tolist()


def literal():
    @njit
    def power(x, n):
        return x ** literally(n)

    return [
        rv.grad(power, cache=True)(2.0, 3),
        autodiff(Reverse, power, Active(2.0), 2, cache=True),
    ]


def embedded():
    slope = rv.grad(cubic)

    @njit(cache=True)
    def caller(x):
        return slope(x) + autodiff(Reverse, cubic, Active(x))[0]

    return caller(2.0)


def inlined():
    @njit(cache=True)
    def caller(x):
        return autodiff(Reverse, cubic, Active(x))[0]

    return caller(2.0)


def address():
    triple = cfunc("float64(float64)")(lambda x: 3 * x)
    pointer = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(triple.address)

    def kernel(x):
        return x * pointer(2.0)

    return autodiff(Reverse, kernel, Active(1.0), cache=True)[0]


@njit
def scaled(x):
    return SCALE * x


def changed_before_use():
    global SCALE
    SCALE = 3.0
    return rv.grad(scaled, cache=True)(1.0)


def changed_after_numba_compiled():
    global SCALE
    scaled(1.0)
    SCALE = 3.0
    try:
        return rv.grad(scaled, cache=True)(1.0)
    except rv.NotDifferentiableError as error:
        return str(error).partition(" since")[0]


def changed_after_loading():
    global SCALE
    before = changed_before_use()
    SCALE = 5.0
    return [before, scaled(1.0), rv.grad(scaled, cache=True)(1.0)]


def run(scenario):
    wrappers, compile_wrapper = [], entry.compile_wrapper
    entry.compile_wrapper = lambda *a, **k: wrappers.append(a) or compile_wrapper(*a, **k)
    with (
        warnings.catch_warnings(record=True) as caught,
        contextlib.redirect_stdout(io.StringIO()) as printed,
        event.install_recorder("numba:compile") as compilations,
    ):
        warnings.simplefilter("always")
        value = scenario()
    entry.compile_wrapper = compile_wrapper
    return {
        "value": value,
        "printed": printed.getvalue(),
        "compiled": len(compilations.buffer) + len(wrappers),
        "warnings": [str(w.message) for w in caught if "Cannot cache" in str(w.message)],
    }


print(json.dumps({name: run(globals()[name]) for name in sys.argv[1:]}))
