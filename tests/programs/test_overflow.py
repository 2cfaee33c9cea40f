"""A hash that overflows `int64` takes the path of Numba's own kernel, or the call is refused.

That path depends on the processor, so the kernel is the only reference. Each here is linear.
"""

import contextlib

import numpy as np
import pytest
from numba import njit, objmode, typed

import revertase as rv
from revertase.call.hazards import overflow
from revertase_passes.marks.hashes import HASH

ONES = np.ones(37)  # at which most paths have the same value


def hashed(step, weight, steps=None):
    step, weight = njit(step), njit(weight)

    @njit
    def carried(x, h):
        total = 0.0
        for i in range(len(x)):
            h = step(h, i)
            total += weight(x, h, i)
        return total

    @njit
    def afresh(x, seed):
        total = 0.0
        for i in range(len(x)):
            h = 5381 + i
            for j in range(steps):
                h = step(h, j)
            total += weight(x, h, i)
        return total + seed

    return afresh if steps else carried


def fnv(h, i):
    return (h ^ i) * 1099511628211


def lcg(h, i):
    return h * 1103515245 + 12345


def by_sign(x, h, i):
    return x[3 if h < 0 else 0] * (i + 1)


def by_top_bits(x, h, i):
    return x[i] * (h >> 40)


KERNELS = {
    "fnv": hashed(lambda h, i: (h ^ i) * 16777619, by_sign, 8),
    "lehmer": hashed(lambda h, i: h * 48271, by_sign, 8),
    "lcg": hashed(lcg, lambda x, h, i: x[i] * (abs(h) % 13)),
    "xorshift": hashed(lambda h, i: (h ^ (h << 13)) * 0x2545F4914F6CDD1D, by_top_bits, 3),
    "square": hashed(lambda h, i: h * h + 2654435761, lambda x, h, i: x[i] * (h >> 62)),
    "mask": hashed(
        lambda h, i: (h * 636413622384679303 + 1) & (2**63 - 1),
        lambda x, h, i: x[i] * (h / 2.0**63),
    ),
    "outer loop": hashed(fnv, lambda x, h, i: x[1 if h < 0 else 0] * 10.0**i),
}


def slope_of(kernel, *rest, size=37):
    return np.array([kernel(unit, *rest) - kernel(np.zeros(size), *rest) for unit in np.eye(size)])


@contextlib.contextmanager
def right_or_refused():
    try:
        yield
    except rv.NotDifferentiableError as refusal:
        assert "test_overflow.py:" in str(refusal) and "another path" in str(refusal)


@pytest.mark.parametrize("name", KERNELS)
def test_a_hash_goes_as_in_the_kernel_or_is_refused(name):
    kernel = KERNELS[name]
    for size in (4, 37):  # one call that has passed does not vouch for the next
        with right_or_refused():
            gradient = rv.grad(kernel)(ONES[:size], 77)
            np.testing.assert_allclose(gradient, slope_of(kernel, 77, size=size))


@pytest.mark.slow
def test_each_route_is_checked():
    kernel = KERNELS["lehmer"]
    slope, x = slope_of(kernel, 77), np.linspace(1, 2, 37)
    square = njit(lambda x: 0.5 * kernel(x, 0) ** 2)
    for compute, wanted in [
        (lambda: rv.vjp(kernel, ONES, 77)[1](1.0)[0], slope),
        (lambda: rv.jvp(kernel, (ONES, 77), (x, None))[1], slope @ x),
        (lambda: njit(lambda x: rv.grad(kernel)(x, 77))(ONES), slope),
        (lambda: rv.hvp(square)(ONES, x), slope * (slope @ x)),
    ]:
        with right_or_refused():
            np.testing.assert_allclose(compute(), wanted)


def test_the_comparison_leaves_no_trace(capsys):
    @njit
    def kernel(x, state):
        for i in range(len(x)):
            state[0] = state[0] * 6364136223846793005 + 1442695040888963407
            x[i] *= (state[0] >> 40) + np.random.randint(1, 9)
        print("done")
        return x.sum()

    seed, theirs, ours = njit(lambda: np.random.seed(0)), np.full(2, 5), np.full(2, 5)
    seed()
    values = [kernel(slope := ONES.copy(), theirs), kernel(ONES.copy(), theirs.copy())]
    seed()
    shadow = np.zeros(37)
    _, value = rv.autodiff(rv.ReverseWithPrimal, kernel, rv.Duplicated(ONES.copy(), shadow), ours)
    assert list(ours) == list(theirs) and list(shadow) == list(slope)
    assert [value, kernel(ONES.copy(), ours)] == values
    assert capsys.readouterr().out == "done\n" * 4


def test_a_kernel_that_cannot_run_again_is_refused_only_if_it_may_not_wrap():
    calls = []

    def note():
        calls.append(None)

    @njit
    def kernel(x, n):
        with objmode():
            note()
        return x * (2 if (n * 2**59 + 1) * 3 < 0 else 120)

    assert rv.grad(kernel)(1.0, 1) == 120
    with pytest.raises(rv.NotDifferentiableError, match=r"(?s)cannot be run again.*int-overflow"):
        rv.grad(kernel)(1.0, 7)
    assert len(calls) == 2


def test_ordinary_integers_are_never_compared(monkeypatch):
    flat = njit(lambda i, j, n: i * n + j)

    @njit
    def indices(x, n):
        total, stride = 0.0, 1
        while stride < n:
            total += x[flat(flat(stride, 0, 1), 1, 2)] * 10**stride
            stride *= 2
        return total

    @njit
    def reduced(x, state):
        for _ in range(9):
            state = (state * 1103515245 + 12345) % 2**31
        return x * state

    monkeypatch.delattr(overflow._Comparison, "check")
    report = rv.explain(rv.Reverse, indices, rv.Duplicated(ONES, 0 * ONES), 9)
    assert not any(HASH in each.ir for each in report.passes)
    assert rv.grad(reduced)(1.0, 7) == reduced(1.0, 7)


@pytest.mark.slow
def test_a_kernel_that_writes_a_container_may_overflow_if_it_wraps():
    @njit
    def kernel(x, n, found):
        found[0] = 1
        for k in range(1, n):
            found[0] *= k
        return x * found[0]

    found = typed.List([0])
    assert rv.autodiff(rv.Reverse, kernel, rv.Active(1.0), 6, found)[0] == 120
    assert rv.autodiff(rv.Reverse, kernel, rv.Active(1.0), 30, found)[0] == kernel(1.0, 30, found)


BUCKETS = hashed(fnv, lambda x, h, i: x[h % len(x)] * i)


def test_a_hash_that_wraps_is_checked_once(monkeypatch):
    np.testing.assert_array_equal(rv.grad(BUCKETS)(ONES, 1), slope_of(BUCKETS, 1))
    monkeypatch.delattr(overflow._Comparison, "check")
    np.testing.assert_array_equal(rv.grad(BUCKETS)(ONES, 2), slope_of(BUCKETS, 2))


@pytest.mark.slow
def test_a_hash_that_wraps_may_go_with_a_callback():
    @njit
    def logged(x, seed):
        with objmode():
            pass
        return 0.5 * BUCKETS(x, seed) ** 2

    slope = slope_of(BUCKETS, 1)
    np.testing.assert_array_equal(rv.grad(logged)(ONES, 1), slope * slope.sum())
    np.testing.assert_array_equal(rv.hvp(logged)(ONES, ONES, 1), slope * slope.sum())


@njit
def in_place(x, y, n):
    x[0] = y[1] * (2 if (n * 2**59 + 1) * 3 < 0 else 120)


def run_in_place(n, overlap):
    x, y = (rv.Duplicated(np.ones(2), np.ones(2)) for _ in range(2))
    rv.autodiff(rv.Forward, in_place, x, x if overlap else y, n)


@pytest.mark.slow
def test_an_overflow_is_seen_without_backups_and_with_overlap(monkeypatch):
    for _ in range(1100):  # until the backups stop
        run_in_place(1, overlap=False)
    with pytest.raises(rv.NotDifferentiableError, match="cannot be run again"):
        run_in_place(7, overlap=False)
    compared = []
    monkeypatch.setattr(overflow._Comparison, "_compare", lambda *args: compared.append(args))
    run_in_place(1, overlap=True)
    assert not compared
    run_in_place(7, overlap=True)
    assert len(compared) == 1
