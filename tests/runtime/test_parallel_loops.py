"""Derivatives of `prange` loops, on two threads."""

import math

import numba
import numpy as np
import pytest
from numba import njit, prange
from numpy.testing import assert_allclose

import revertase as rv
from revertase import Active, BatchDuplicated, Duplicated, Reverse, autodiff
from revertase.runtime.threads import install, reversal

THIS = __name__.rpartition(".")[2]  # which the IR and the reports name
THREADS = numba.config.NUMBA_NUM_THREADS
pytestmark = pytest.mark.skipif(THREADS < 2, reason="Numba has only one thread")


def last_ways():
    ways = "phases", "copies", "atomics", "serial"
    return {way for way in ways if install.last_way.value & getattr(reversal, way.upper())}


@pytest.fixture
def rng():
    numba.set_num_threads(2)
    yield np.random.default_rng(0)
    numba.set_num_threads(THREADS)


def assert_is_gradient(gradient, kernel, x, *rest):
    """Against a central difference of Numba's own parallel code."""
    v, h = np.random.default_rng(1).normal(size=x.shape), 1e-6
    slope = (kernel(x + h * v, *rest) - kernel(x - h * v, *rest)) / (2 * h)
    assert_allclose((gradient * v).sum(), slope, rtol=1e-6)


def decisions(mode, kernel, *arguments):
    stages = rv.explain(mode, kernel, *arguments).passes
    return "".join(each.notes for each in stages if each.name.startswith("parallel"))


@njit(parallel=True)
def move(x, out, sources, targets):
    for i in prange(len(sources)):
        out[targets[i]] = x[sources[i]] ** 2


@pytest.mark.parametrize(
    ("pattern", "ways"),
    [
        ("own", set()),
        ("descending", set()),
        ("neighbours", {"phases"}),
        ("few", {"copies"}),
        ("all", {"copies"}),
        ("far apart", {"atomics"}),
        ("scattered", {"atomics"}),
        ("stored twice", {"atomics", "copies"}),
    ],
)
def test_the_way_follows_the_addresses(rng, pattern, ways):
    n = 100_000
    own, shuffled = np.arange(n), rng.permutation(n)
    sources, targets = {
        "own": (own, own),
        "descending": (own[::-1].copy(), own),
        "neighbours": (np.clip(own + 3 * (-1) ** own, 0, n - 1), own),
        "few": (own % 5, own),
        "all": (shuffled, own),
        "far apart": (own[:64] % 2 * (n - 1), own[:64]),
        "scattered": (own, shuffled),
        "stored twice": (own % (n // 2), own % (n // 2)),
    }[pattern]
    x, dx, seed = rng.normal(size=n), np.zeros(n), rng.normal(size=n)
    out = Duplicated(np.zeros(n), seed.copy())
    autodiff(Reverse, move, Duplicated(x, dx), out, sources, targets)

    written, first = np.unique(targets, return_index=True)
    read = sources[first]
    assert_allclose(dx, np.bincount(read, 2 * x[read] * seed[written], n), rtol=1e-9)
    assert not out.dval[written].any()
    assert last_ways() == ways


@njit(parallel=True)
def relax(u, v, rate, steps):
    for _ in range(steps):
        for i in prange(1, u.shape[0] - 1):
            for j in range(1, u.shape[1] - 1):
                v[i, j] = u[i - 1, j] * u[i + 1, j] + rate * u[i, j - 1] - u[i, j + 1]
        u, v = v, u


def test_a_batch_through_swapped_buffers(rng):
    start, seeds = rng.uniform(-0.5, 0.5, (2, 200, 200)), rng.normal(size=(2, 2, 200, 200))

    def run(kernel):
        (u, v), (du, dv) = start.copy(), seeds.copy()
        arrays = BatchDuplicated(u, tuple(du)), BatchDuplicated(v, tuple(dv))
        return autodiff(Reverse, kernel, *arrays, Active(0.3), 3)[2], u, du, dv

    found = run(relax)
    assert last_ways() == {"phases"}
    for ours, serial in zip(found, run(njit(relax.py_func)), strict=True):
        assert_allclose(ours, serial, rtol=1e-9, atol=1e-12)


@njit(parallel=True)
def reductions(x, start, stop):
    total, product, least, most = 1.0, 2.0, math.inf, -math.inf
    for i in prange(start, stop):
        total -= x[i] * x[0]
        product *= x[i]
        least = min(least, x[i])
        most = max(most, 2 * x[i])
    return total * product + (least * most if start < stop else x[1])


@pytest.mark.parametrize(("start", "stop"), [(0, 30), (-7, 5), (3, 4), (4, 4), (5, -5)])
def test_reductions_over_any_range(rng, start, stop):
    x = rng.uniform(0.5, 1.5, 30)
    value, gradient = rv.value_and_grad(reductions)(x, start, stop)
    assert_allclose(value, reductions.py_func(x, start, stop))
    assert_is_gradient(gradient, reductions.py_func, x, start, stop)


@njit(parallel=True)
def chain(x):
    total = 0.0
    for i in prange(len(x) - 1):
        total += x[i] ** 2 * x[i + 1] + x[0] * x[i]
    return total


def chain_gradient(x):
    gradient = np.append(2 * x[:-1] * x[1:] + x[0], 0) + np.append(x[:-1].sum(), x[:-1] ** 2)
    return gradient.astype(x.dtype)


@pytest.mark.parametrize(("taping", "pulling"), [(THREADS, 1), (1, THREADS), (2, THREADS)])
def test_the_thread_count_may_change_between_the_sweeps(rng, taping, pulling):
    x = rng.normal(size=3000).astype(np.float32)[::-3]
    numba.set_num_threads(taping)
    _, pullback = rv.vjp(chain, x)
    numba.set_num_threads(pulling)
    for _ in range(2):
        assert_allclose(pullback(1.0)[0], chain_gradient(x), rtol=1e-4, atol=1e-4)
    assert ("serial" in last_ways()) == (min(taping, pulling) == 1)
    assert numba.get_num_threads() == pulling


def test_forward_mode_and_second_order(rng):
    x, v = rng.normal(size=(2, 500))
    assert_allclose(autodiff(rv.Forward, chain, Duplicated(x, v)), chain_gradient(x) @ v)
    difference = (chain_gradient(x + v) - chain_gradient(x - v)) / 2  # exact, for a cubic
    assert_allclose(rv.hvp(chain)(x, v), difference, atol=1e-10)
    assert last_ways() == {"copies"}


def test_reverse_mode_twice(rng):
    gradient = rv.grad(chain)

    @njit
    def along(x, v):
        found = gradient(x)
        return found[0] * v[0] + found[7] * v[7]

    x, v = rng.normal(size=20), np.zeros(20)
    v[[0, 7]] = 1.5, -2.0
    difference = (chain_gradient(x + v) - chain_gradient(x - v)) / 2
    assert_allclose(rv.grad(along)(x, v), difference, atol=1e-10)


def test_packed_records_are_never_shared_out_by_address(rng):
    records = np.zeros((2, 40), [("tag", "i4"), ("x", "f8")])
    records["tag"] = 7
    x, dx = records["x"]
    x[:] = rng.normal(size=40)
    autodiff(Reverse, chain, Duplicated(x, dx))
    assert_allclose(dx, chain_gradient(x))
    assert (records["tag"] == 7).all()
    assert last_ways() == {"serial"}


def test_columns_of_complex_arrays_with_one_shadow(rng):
    @njit(parallel=True)
    def product(a, b, out):
        for j in prange(a.shape[1]):
            for i in range(a.shape[0]):
                out[i, j] = a[i, j] * b[i, j]

    a, seed = rng.normal(size=(2, 50, 40)) + 1j * rng.normal(size=(2, 50, 40))
    both = Duplicated(a, np.zeros_like(a))
    autodiff(Reverse, product, both, both, Duplicated(np.zeros_like(a), seed.copy()))
    assert_allclose(both.dval, 2 * a.conj() * seed)
    assert last_ways() == set()


@pytest.mark.slow
def test_array_expressions_and_array_reductions(rng):
    @njit(parallel=True)
    def kernel(a, total):
        for i in prange(len(a)):
            total += a[i] * a[0]
        return np.sum(np.tanh(total) * total)

    a = rng.normal(size=(9, 4))
    gradient = rv.grad(kernel)(a, np.ones(4))
    assert_is_gradient(gradient, lambda a: kernel.py_func(a, np.ones(4)), a)


def test_a_parallel_callee_within_a_loop_is_serial(rng):
    @njit(parallel=True)
    def outer(a, scratch):
        total = 0.0
        for i in prange(len(a)):
            thread = numba.get_thread_id()
            scratch[thread] = chain(a[i])
            for j in prange(3):
                total += scratch[thread] * a[i, j]
        return total

    a, da = rng.normal(size=(11, 9)), np.zeros((11, 9))
    arguments = Duplicated(a, da), np.zeros(THREADS)
    autodiff(Reverse, outer, *arguments)
    assert_is_gradient(da, lambda a: sum(chain.py_func(row) * row[:3].sum() for row in a), a)
    assert last_ways() == set()


def test_only_a_rule_that_reads_shared_memory_makes_the_reverse_serial(rng):
    @njit
    def dot(a, b):
        return (a.reshape(1, -1) @ b)[0]  # an inner product of vectors would need no rule

    @njit(parallel=True)
    def kernel(w, rows):
        total = 0.0
        for i in prange(len(rows)):
            total += dot(rows[i], w) ** 2
        for i in prange(len(rows) // 2):
            pair = rows[2 * i : 2 * i + 2] @ w
            total += dot(pair, pair)
        return total

    w, dw, rows = rng.normal(size=5), np.zeros(5), rng.normal(size=(200, 5))
    autodiff(Reverse, kernel, Duplicated(w, dw), rows)
    assert_allclose(dw, 4 * rows.T @ rows @ w)
    told = decisions(Reverse, kernel, Duplicated(w, dw), rows)
    _, first, second = told.split("the parallel loop at ")
    assert f"{THIS}.py:{kernel.py_func.__code__.co_firstlineno + 3}" in first
    assert "runs in parallel, and is reversed serially: the rule of `np.dot`" in first
    assert "is reversed in parallel\n  adds to the shadows of `w`" in second


@njit
def checked(x):
    if x < 0:
        raise ValueError("negative")
    return x


@njit(parallel=True)
def noisy(x, noise):
    total = 0.0
    for i in prange(len(x)):
        noise[i] = np.random.random()
        total += np.exp(noise[i] * checked(x[i]))
    return total


def test_random_draws_exceptions_and_a_full_tape(rng):
    x, noise = rng.random(200_000), np.zeros(200_000)

    def gradient():
        dx = np.zeros_like(x)
        autodiff(Reverse, noisy, Duplicated(x, dx), noise)
        return dx

    x[-1] = -1
    with pytest.raises(ValueError, match="negative"):
        gradient()
    x[-1] = 1
    rv.set_tape_limit("100kB")
    try:
        np.testing.assert_allclose(gradient(), noise * np.exp(noise * x), rtol=1e-13)
        rv.set_tape_limit("1kB")
        with pytest.raises(MemoryError, match=rf"{THIS}\.py"):
            gradient()
    finally:
        rv.set_tape_limit(None)
    assert_allclose(gradient(), noise * np.exp(noise * x))
    assert len(set(noise)) == len(noise)
    assert last_ways() == set()


def test_a_loop_whose_exception_is_caught_is_serial(rng):
    @njit(parallel=True)
    def fill(x, y):
        for i in prange(len(x)):
            y[i] = checked(x[i]) ** 2

    @njit
    def tolerant(x, y):
        try:  # noqa: SIM105
            fill(x, y)
        except Exception:
            pass

    x, dx = np.array([1.0, 2.0, -1.0, *range(20)]), np.zeros(23)
    autodiff(Reverse, tolerant, Duplicated(x, dx), Duplicated(np.zeros(23), np.ones(23)))
    assert_allclose(dx, [2, 4] + [0] * 21)


def test_what_numba_cannot_parallelise_is_serial_with_a_warning():
    @njit(parallel=True)
    def every_other(x):
        total = 0.0
        for i in prange(0, len(x), 2):
            total += x[i] ** 2
        return total

    with pytest.warns(RuntimeWarning, match="every_other` is differentiated serially"):
        assert_allclose(rv.grad(every_other)(np.arange(4.0)), [0, 0, 4, 0])


def test_a_serial_kernel_has_no_trace_of_threads():
    x = np.ones(3)
    report = rv.explain(Reverse, njit(chain.py_func), Duplicated(x, x.copy()))
    assert not any("parallel" in each.name for each in report.passes)
    assert not any("_parallel_" in each.ir.replace(THIS, "") for each in report.passes)


@pytest.mark.slow
def test_a_replay_stays_within_scratch_that_was_sized_for_fewer_threads(rng):
    @njit(parallel=True)
    def relax(x):
        u, spare = x + 0.0, np.zeros(2)  # a write past `scratch` shows in `spare[1]`
        scratch = spare[: numba.get_num_threads()]
        for _ in rv.checkpointed_range(3, 2):
            for i in prange(len(u)):
                thread = numba.get_thread_id()
                scratch[thread] = np.sin(u[i])
                u[i] = scratch[thread] * (1 + spare[1] * (len(scratch) == 1))
        return u[0] + u[-1]

    x = np.linspace(0.5, 1.5, 4)
    numba.set_num_threads(1)
    _, pullback = rv.vjp(relax, x)
    numba.set_num_threads(2)
    slopes = np.cos(x) * np.cos(np.sin(x)) * np.cos(np.sin(np.sin(x)))
    assert_allclose(pullback(1.0)[0], slopes * [1, 0, 0, 1])
