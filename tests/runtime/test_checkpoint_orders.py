"""Higher derivatives of checkpointed loops, and what is left after an exception in one."""

import numpy as np
import pytest
from numba import njit
from numba.core.runtime import _nrt_python, rtsys
from numpy.testing import assert_allclose

import revertase as rv
from revertase import checkpointed_range

X = np.linspace(0.5, 1.0, 4)


def relax(steps):
    @njit
    def kernel(u, n):
        for _ in steps(n, 4):
            u = u - 0.01 * np.sin(u)
        return np.sum(u * u * u[::-1])

    return kernel


def leapfrog(steps):
    @njit
    def kernel(speed, n):
        before, now, total = np.zeros_like(speed), np.ones_like(speed), 0.0
        for t in steps(n, 3):
            for _ in steps(2, 1):
                for i in range(len(now)):
                    before[i] = np.sin(speed[i] * now[i - 1] + 0.1 * before[i])
                before, now = now, before
            total += now[t % 4] ** 2
            if total > 0.2 * n:
                break
        speed[0] = 0.0
        return total

    return kernel


@njit
def plain_range(n, snapshots):
    return range(n)


@pytest.mark.slow
@pytest.mark.parametrize("make", [relax, leapfrog])
def test_second_derivatives_honour_checkpoints(make):
    marked, plain, v = make(checkpointed_range), make(plain_range), np.cos(X)
    with rv.measure_tape() as full:
        wanted = rv.hessian(plain)(X, 3000)
    for derivative, expected in [
        (lambda: rv.hessian(marked)(X, 3000), wanted),
        (lambda: rv.hvp(marked)(X, v, 3000), wanted @ v),
    ]:
        with rv.measure_tape() as usage:
            assert_allclose(derivative(), expected, rtol=1e-9, atol=1e-12)
        assert usage.peak < full.peak / 10


@pytest.mark.slow
def test_third_derivatives_and_reverse_over_reverse():
    def third(f):
        return rv.jvp(lambda x: rv.hvp(f)(x, np.cos(x), 30), (X,), (X,))[1]

    def twice(f):
        return rv.grad(lambda x: (rv.grad(f)(x, 30) ** 2).sum())(X)

    marked, plain = relax(checkpointed_range), relax(plain_range)
    for order in (third, twice):
        assert_allclose(order(marked), order(plain), rtol=1e-10)


@njit
def failing(u, bad):
    u, other = u * 2, u + 1
    for i in checkpointed_range(10, 3):
        u, other = other + np.sin(u) * (1 / (i - bad)), u
    v = u * (1 / (10 - bad))
    for i in checkpointed_range(3, 2):
        v = np.sin(v * u) * (1 / (11 + i - bad))
    return (v + other).sum() * (1 / (14 - bad))


@pytest.mark.slow
@pytest.mark.parametrize(
    "derivative",
    [
        rv.grad(failing),
        lambda x, bad: rv.vjp(failing, x, bad),
        lambda x, bad: rv.hvp(failing)(x, x, bad),
        rv.hessian(failing),
    ],
    ids=["grad", "vjp", "hvp", "hessian"],
)
def test_an_exception_leaks_nothing(derivative):
    derivative(X, -1)
    _nrt_python.memsys_enable_stats()
    for bad in (0, 1, 5, 10, 11, 13, 14):
        before = rtsys.get_allocation_stats()
        with pytest.raises(ZeroDivisionError):
            derivative(X, bad)
        after = rtsys.get_allocation_stats()
        assert after.mi_alloc - before.mi_alloc == after.mi_free - before.mi_free, bad
