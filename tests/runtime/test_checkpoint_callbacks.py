"""A callback may write, at any call, an array that it was not passed."""

import ctypes

import numpy as np
import pytest
from numba import njit

import revertase as rv
from revertase import Active, ReverseWithPrimal, checkpointed_range
from revertase.runtime.tape.install import variable

field = np.zeros(300)
unread = np.zeros(300)


@ctypes.CFUNCTYPE(None, ctypes.c_int64)
def pulse(t):
    if t in (40, 43):
        field[7] += 0.5 if t == 40 else -0.5
        unread[:] += 1.0


def damped(x, field, unread, n):
    x *= 1.0 + unread[0]
    for t in checkpointed_range(n, 3):
        pulse(t)
        x *= 1.0 + field[7]
        field[7] *= 0.5
    return x


def only_read(x, field, unread, n):
    x *= 1.0 + unread[0]
    for t in checkpointed_range(n, 3):
        pulse(t)
        x *= 1.0 + field[7]
    return x


def written_afterwards(x, field, unread, n):
    for t in checkpointed_range(n, 3):
        pulse(t)
        x *= 1.0 + 0.001 * t
    unread *= 3.0
    return x * unread[0]


def at_the_limit(x, field, unread, n):
    u, t = np.full(300, x * (1.0 + unread[0])), 0
    while t < n and u[0] > 0:
        pulse(t)
        u = u * (1.0 + field) * (u / u)
        field[7] *= 0.5
        t += 1
    return u[7]


@pytest.fixture(autouse=True)
def small_limit():
    rv.set_tape_limit(rv.tape_limit() and variable("held").value + 400_000)
    field[:] = unread[:] = 0.0
    yield
    rv.set_tape_limit(None)


@pytest.mark.slow
@pytest.mark.parametrize("kernel", [damped, only_read, written_afterwards, at_the_limit])
def test_a_late_write_is_replayed(kernel):
    wanted, left = kernel(1.0, field, unread, 400), [field.copy(), unread.copy()]
    field[:] = unread[:] = 0.0
    with rv.measure_tape() as usage:
        slopes, value = rv.autodiff(ReverseWithPrimal, kernel, Active(1.0), field, unread, 400)
    assert (value, slopes[0]) == pytest.approx((wanted, wanted), rel=1e-10)
    np.testing.assert_array_equal([field, unread], left)
    assert bool(usage.checkpointed) == (kernel is at_the_limit)


@pytest.mark.slow
def test_a_first_try_that_stops_watching_cannot_start_again():
    @njit
    def kernel(x, data):
        t = 0
        while t < len(data) and x > 0:
            pulse(0)
            for _ in range(100):
                x = np.sin(x) + data[t]
            t += 1
        return x

    data, copying = np.zeros(2000), rv.grad(lambda x, data: kernel(x, data.copy()))
    with pytest.raises(MemoryError, match="more arrays to watch"):
        rv.grad(kernel)(1.0, data)
    found = copying(1.0, data)
    rv.set_tape_limit(None)
    assert found == pytest.approx(rv.grad(kernel)(1.0, data), rel=1e-10, abs=0)
