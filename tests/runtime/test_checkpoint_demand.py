"""A call whose tape is sure to fit takes no backups, and any other still can start again."""

import ctypes
import tracemalloc

import numpy as np
import pytest
from numba import njit

import revertase as rv
from revertase.runtime.tape.install import variable


@njit
def scaled(d, w, steps):
    for i in range(len(d)):
        d[i] /= w[i]
    x = d[0]
    for _ in range(steps // 2):
        row = np.full(4, x)
        for i in range(1, 4):
            row[i] = np.sin(row[i - 1])
        x += 1e-4 * row[3]
    return x


def combined(d, w, steps):
    rv.autodiff(rv.Reverse, scaled, d, w, steps)


def split(d, w, steps):
    rv.autodiff(rv.ReverseSplit, scaled, d, w, steps).pullback(1.0)


@pytest.mark.slow
@pytest.mark.parametrize("mode", [combined, split])
def test_a_backup_is_taken_only_if_the_tape_may_run_out(mode):
    def run(length, steps):
        d, w = (rv.Duplicated(np.full(length, each), np.zeros(length)) for each in (1.0, 2.0))
        tracemalloc.start()
        mode(d, w, steps)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak, [d.val[0], d.dval[0], w.dval[0]]

    mode(*(rv.Duplicated(np.ones(1), np.zeros(1)) for _ in range(2)), 0)
    assert min(run(100_000, 10)[0] for _ in range(9)) < 200_000  # once its tape is in the pool
    wanted = run(10, 40_000)[1]
    rv.set_tape_limit(variable("held").value + 300_000)
    try:
        with rv.measure_tape() as usage:
            assert run(10, 40_000)[1] == pytest.approx(wanted, rel=1e-10)
    finally:
        rv.set_tape_limit(None)
    assert usage.checkpointed and usage.peak < 310_000


@pytest.mark.slow
def test_data_is_watched_only_if_the_tape_may_run_out():
    calls = []
    tick = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_int64)(lambda t: calls.append(t) or 0.5)

    @rv.grad
    @njit
    def gradient(x, data, steps):
        x *= tick(steps)
        for _ in range(steps):
            x += 1e-4 * np.sin(x + data[0])
        return x

    data = np.zeros(100_000)
    wanted = gradient(1.0, data, 100_000)
    gradient(1.0, data, 10)
    with rv.measure_tape() as usage:
        gradient(1.0, data, 10)
    assert usage.peak < 1000
    rv.set_tape_limit(variable("held").value + 300_000)
    try:
        assert gradient(1.0, data[:10], 100_000) == pytest.approx(wanted, rel=1e-10)
    finally:
        rv.set_tape_limit(None)
    assert calls == [100_000, 10, 10, 100_000]


@pytest.mark.slow
def test_a_first_run_that_runs_out_frees_the_arrays_that_it_carries(no_leaks):
    @rv.grad
    def gradient(u, steps):
        v, w = u * 2.0, np.cos(u)
        for _ in rv.checkpointed_range(steps, 50):
            u, v = u - 0.01 * np.sin(v) * w, u
        return u.sum() + v.sum()

    def run_out():
        for room in range(20_000, 700_000, 20_000):
            rv.set_tape_limit(variable("held").value + room)
            with pytest.raises(MemoryError):
                gradient(u, 100)

    gradient(u := np.ones(5000), 3)
    try:
        no_leaks(run_out)
    finally:
        rv.set_tape_limit(None)
