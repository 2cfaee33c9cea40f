"""A replay gets the answers that rules, inactive and foreign functions gave in the first run."""

import ctypes
import itertools

import numpy as np
import pytest
from numba import njit, objmode, prange
from numpy.testing import assert_allclose

import revertase as rv
from revertase import checkpointed_range

X = np.array([0.3, 0.5, 0.7])
drift = itertools.repeat(0.0)
drand48 = ctypes.CDLL(None).drand48
drand48.restype, drand48.argtypes = ctypes.c_double, []


def level(t):
    return 0.99 + 0.01 * np.cos(t) + next(drift)


@rv.inactive
@njit
def number(t):
    with objmode(value="float64"):
        value = level(t)
    return value


@rv.inactive
@njit
def arrays(t, like):
    with objmode(value="float64"):
        value = level(t)
    return True, np.full((2, len(like)), value, np.float32)[:, ::-1], None


@ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)
def in_c(t):
    return int(1000 * level(t))


rv.inactive(in_c)


def from_python(x, n, snapshots):
    s = x.copy()
    for t in checkpointed_range(n, snapshots):
        s[:] = np.sin(s * number(t))
    return s.sum()


def from_a_tuple(x, n, snapshots):
    s = x.copy()
    for t in checkpointed_range(n, snapshots):
        s[:] = np.sin(s * arrays(t, s)[1][1])
    return s.sum()


def from_c_in_nested_loops(x, n, snapshots):
    s = x[0]
    for t in checkpointed_range(n, snapshots):
        for k in checkpointed_range(3, 1):
            s = np.sin(s * in_c(t + k) / 1000)
    return s


def drifting(monkeypatch):
    monkeypatch.setitem(globals(), "drift", itertools.count(0.0, 1e-4))


def slopes_of(kernel, monkeypatch, *rest):
    """By differences of the Python function, each run of which gets the same answers."""

    def run(x):
        drifting(monkeypatch)
        return kernel(x, *rest)

    return [(run(X + 1e-6 * e) - run(X - 1e-6 * e)) / 2e-6 for e in np.eye(3)]


@pytest.mark.slow
@pytest.mark.parametrize("kernel", [from_python, from_a_tuple, from_c_in_nested_loops])
def test_answers_that_change_from_call_to_call(kernel, monkeypatch):
    gradient = rv.grad(kernel)
    for n, snapshots in [(1, 1), (9, 2), (9, 20), (300, 8)]:
        slopes, following = slopes_of(kernel, monkeypatch, n, snapshots), next(drift)
        drifting(monkeypatch)
        assert_allclose(gradient(X, n, snapshots), slopes, rtol=1e-5, atol=1e-8)
        assert next(drift) == following


def test_a_pullback_asks_nothing(monkeypatch):
    slopes = slopes_of(from_python, monkeypatch, 9, 2)
    drifting(monkeypatch)
    _, pullback = rv.vjp(from_python, X, 9, 2)
    monkeypatch.setitem(globals(), "drift", iter(()))
    for _ in range(2):
        assert_allclose(pullback(1.0)[0], slopes, rtol=1e-6)


def test_an_answer_that_is_written_to_an_argument(monkeypatch):
    @rv.inactive
    @njit
    def choose(t, picks):
        with objmode(value="int64"):
            value = int(100 * level(t))
        picks[0] = value % 3

    def kernel(x):
        s, picks = 1.0, np.zeros(1, np.int64)
        for t in checkpointed_range(8, 2):
            choose(t, picks)
            s = np.sin(s * x[picks[0]])
        return s

    slopes = slopes_of(kernel, monkeypatch)
    drifting(monkeypatch)
    assert_allclose(rv.grad(kernel)(X), slopes, rtol=1e-6)


def test_an_exception_in_a_recorded_call_passes_through(monkeypatch):
    monkeypatch.setitem(globals(), "drift", iter([0.0] * 5))
    with pytest.raises(StopIteration):
        rv.grad(from_a_tuple)(X, 9, 2)


@njit
def noisy(x):
    return x * (0.5 + drand48())


def noisy_forward(x):
    drand48()  # so that it draws otherwise than the function does
    factor = 0.5 + drand48()
    return x * factor, factor


rv.define_vjp(noisy, noisy_forward, lambda factor, seed: (factor * seed + 0 * drand48(),))


@njit
def shaken(x):
    return x * (0.5 + drand48())


def shaken_rule(primals, tangents):
    factor = 0.5 + drand48()
    return primals[0] * factor, tangents[0] * factor


rv.define_jvp(shaken, shaken_rule)


@njit
def scale(u):
    print("scaling")
    u *= 0.5 + drand48() * np.random.random()


def scale_forward(u):
    factor = np.ones(1)
    scale(factor)
    u *= factor[0]
    return None, factor


rv.define_vjp(scale, scale_forward, lambda factor, _, du: (du * factor[0],), mutates="u")


@rv.inactive
@njit
def pick(row):
    """A view, or an exception."""
    start = int(4 * drand48())
    if start == 3:
        raise IndexError
    return row[start : start + 1]


@rv.inactive
@njit
def jolt(generator):
    return 0.5 + generator.random()


def by_rule(x, generator):
    for _ in checkpointed_range(20, 3):
        x = noisy(x)
    return x


def by_forward_rule(x, generator):
    for _ in checkpointed_range(20, 3):
        x = shaken(x)
    return x


def by_rule_that_writes(x, generator):
    u = np.full(2, x)
    for _ in checkpointed_range(20, 3):
        scale(u[::-1])
        u *= 0.5 + np.random.random()
    return u[0]


def by_unmarked_c(x, generator):
    for _ in checkpointed_range(400, 3):
        x *= 0.55 + drand48()
    return x


def by_view(x, generator):
    for t in checkpointed_range(20, 3):
        row = np.arange(1.0, 4.0)
        try:
            pick(row)[0] = 0.1 * (t + 1)
        except Exception:
            row[0] = 0.5
        x *= row[0] + row[1] / row[2:].sum()
    return x


def by_generator(x, generator):
    for _ in checkpointed_range(20, 3):
        x *= jolt(generator) * generator.normal(1.0, 0.1) + generator.random(2, np.float32)[1]
    return x


def by_seeded_draws(x, generator):
    np.random.seed(1)
    x *= np.random.random()
    for _ in checkpointed_range(20, 3):
        x *= np.random.normal()
    return x


@njit(parallel=True)
def by_threads(x, generator):
    u = np.full(4, x)
    for _ in checkpointed_range(20, 3):
        for j in prange(len(u)):
            u[j] *= 0.5 + drand48()
    return u.sum()


LINEAR = [by_rule, by_forward_rule, by_rule_that_writes, by_unmarked_c, by_view, by_generator]


@pytest.mark.slow
@pytest.mark.parametrize("kernel", [*LINEAR, by_seeded_draws, by_threads], ids=lambda f: f.__name__)
def test_the_slope_of_a_linear_kernel_is_its_value(kernel, capsys):
    generator = np.random.default_rng(0)
    value, slope = rv.value_and_grad(kernel)(1.0, generator)
    assert slope == pytest.approx(value, rel=1e-12, abs=0)
    assert capsys.readouterr().out.count("scaling") == 20 * (kernel is by_rule_that_writes)


@pytest.mark.slow
@pytest.mark.parametrize("bits", ["PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64"])
def test_a_generator_is_left_as_the_kernel_leaves_it(bits):
    ours, theirs = (np.random.Generator(getattr(np.random, bits)(5)) for _ in range(2))
    tape = rv.autodiff(rv.ReverseSplit, by_generator, rv.Active(1.0), ours)
    assert tape.primal == pytest.approx(njit(by_generator)(1.0, theirs), rel=1e-12)
    for _ in range(2):
        assert tape.pullback()[0] == pytest.approx(tape.primal, rel=1e-12)
        assert ours.random(3, np.float32).tolist() == theirs.random(3, np.float32).tolist()


def test_a_bit_generator_whose_state_is_unknown_is_refused():
    class Own(np.random.PCG64):
        pass

    with pytest.raises(rv.NotDifferentiableError, match="NumPy's own bit generators"):
        rv.autodiff(
            rv.ReverseSplit, by_generator, rv.Active(1.0), np.random.Generator(Own(1))
        ).pullback()


batch = np.zeros(200_000)  # so large that Numba reads it in place


@pytest.mark.slow
@pytest.mark.parametrize("first", [0, 40])
def test_a_callback_that_refills_a_buffer(first, monkeypatch):
    @ctypes.CFUNCTYPE(None, ctypes.c_int64)
    def refill(t):
        if t >= first:
            batch[-1] = level(t)

    def kernel(x):
        s = x.copy()
        for t in checkpointed_range(50, 3):
            s *= 1.0 + 0.1 * batch[-1]
            refill(t)
        return (s * s).sum()

    batch[-1] = 0.0
    drifting(monkeypatch)
    value, last = kernel(X), batch[-1]
    batch[-1] = 0.0
    drifting(monkeypatch)
    assert_allclose(rv.grad(njit(kernel))(X), 2 * X * value / (X @ X), rtol=1e-12)
    assert batch[-1] == last
