"""A replay goes unnoticed, costs what the schedule says, and is refused where it cannot be."""

import ctypes
import math
import random
import runpy
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from numba import float64, int64, njit, prange
from numba.experimental import jitclass

import revertase as rv
from revertase import Active, Duplicated, Reverse, checkpointed_range
from revertase.derivatives.checkpoints import replay

visits = []


@ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)
def visit(step):
    visits.append(step)
    return len(visits)


rv.inactive(visit)


@njit
def visiting(s, n, snapshots):
    for t in checkpointed_range(n, snapshots):
        s = np.sin(s) + 0.1
        visit(t)
    return s


@pytest.fixture
def unrecorded(monkeypatch):
    """So that `visit` sees the replays too."""
    monkeypatch.setattr(replay, "is_recorded", lambda site: False)


@pytest.mark.usefixtures("unrecorded")
@pytest.mark.parametrize("snapshots", [1, 2, 3, 10, 100])
def test_the_number_of_steps_is_griewanks(snapshots):
    for n in [*range(1, 40), 285, 286, 287, *[20_000] * (snapshots == 100)]:
        visits.clear()
        rv.autodiff(Reverse, visiting, Active(0.5), n, snapshots)
        steps = n + 1  # the code after the loop is the last
        sweeps = next(r for r in count() if math.comb(snapshots + r, r) >= steps)
        untaped = sweeps * steps - math.comb(snapshots + sweeps, snapshots + 1)
        assert len(visits) == untaped + n


@pytest.mark.usefixtures("unrecorded")
def test_a_replay_that_ends_elsewhere_is_an_error():
    def impure(s, n):
        for t in checkpointed_range(n, n):
            s *= s
            if visit(t) == 5:
                break
        return s

    visits.clear()
    with pytest.raises(rv.NotDifferentiableError, match="did not end at the same step"):
        rv.autodiff(Reverse, impure, Active(0.5), 10**18)


def test_too_few_snapshots():
    assert checkpointed_range(4, 1) == range(4)
    for call in (
        lambda: checkpointed_range(4, 0),
        lambda: visiting(0.5, 4, 0),
        lambda: rv.autodiff(Reverse, visiting, Active(0.5), 4, -1),
    ):
        with pytest.raises(ValueError, match="`snapshots` of at least 1"):
            call()


@njit
def seed(number):
    np.random.seed(number)
    random.seed(number)


@njit
def draw():
    return np.random.normal(), random.random()


@njit
def jolt(s):
    return s * random.random()


@njit
def jolt_forward(s):
    factor = random.random()
    return s * factor, factor


rv.define_vjp(jolt, jolt_forward, lambda factor, seed: (seed * factor,))


def test_draws_prints_and_exceptions_happen_once(capsys):
    @njit
    def noisy(x, fails_at):
        for t in checkpointed_range(9, 2):
            x[0] = jolt(x[0]) * np.random.normal()
            print("step", t)
            if t == fails_at:
                raise KeyError("unstable")
        return x[0]

    seed(1)
    value, following, printed = noisy(np.ones(1), -1), draw(), capsys.readouterr().out
    seed(1)
    x, dx = np.ones(1), np.zeros(1)
    rv.autodiff(Reverse, noisy, Duplicated(x, dx), -1)
    assert (x[0], draw(), capsys.readouterr().out) == (value, following, printed)
    assert dx[0] == pytest.approx(value, rel=1e-13)
    with pytest.raises(KeyError, match="unstable"):
        rv.autodiff(Reverse, noisy, Duplicated(x, dx), 4)


@jitclass([("u", float64[::1]), ("v", float64[::1]), ("rate", float64), ("clock", int64)])
class Model:
    def __init__(self, u, rate):
        self.u, self.v, self.rate, self.clock = u, np.zeros_like(u), rate, 0


def test_the_state_of_a_jitclass():
    def decay(model, n):
        for _ in checkpointed_range(n, 2):
            model.u, model.v = np.sin(model.u * model.rate), model.u
            model.clock += 1
        return model.u[0] + model.v[0]

    u, slopes = [0.7], [np.array([1.0, 0.0])]
    for _ in range(7):
        slopes.append(np.cos(u[-1] * 1.1) * (1.1 * slopes[-1] + [0.0, u[-1]]))
        u.append(np.sin(u[-1] * 1.1))
    model = Model(np.full(2, 0.7), 1.1)
    shadow = rv.make_zero(model)
    first = shadow.u
    tape = rv.autodiff(rv.ReverseSplit, decay, Duplicated(model, shadow), 7)
    for times in (1, 2):
        first[:], shadow.rate, model.rate = 0.0, 0.0, float(times)
        tape.pullback()
        np.testing.assert_allclose([first[0], shadow.rate], slopes[-1] + slopes[-2], rtol=1e-13)
        np.testing.assert_allclose([model.u[0], model.v[0]], u[:-3:-1], rtol=1e-13)
        assert (model.clock, model.rate) == (7, times)


def test_a_parallel_step_in_bounded_memory():
    @njit(parallel=True)
    def spread(u, v, n):
        for _ in checkpointed_range(n, 8):
            for i in prange(len(u)):
                v[i] = np.sin(u[i - 1])
            u, v = v, u
        return u[0]

    def run():
        u, du = np.ones(1000), np.zeros(1000)
        with rv.measure_tape() as usage:
            rv.autodiff(Reverse, spread, Duplicated(u, du), np.ones(1000), 200)
        return u, du, usage

    value, slope = 1.0, 1.0
    for _ in range(200):
        value, slope = np.sin(value), slope * np.cos(value)
    u, du, usage = run()
    np.testing.assert_allclose([u[0], du[-200], du.sum()], [value, slope, slope], rtol=1e-12)
    assert 8 * 16_000 < usage.peak < 11 * 16_000
    assert next(iter(usage.lines))[1] == spread.py_func.__code__.co_firstlineno + 2


def test_arguments_are_put_back_when_a_replay_runs_out_of_memory():
    def long_steps(x):
        for _ in checkpointed_range(3, 2):
            states = [x[0]]  # so that no checkpoint can shorten the step
            for _ in range(200_000):
                states.append(np.sin(states[-1]))
            x[0] = states[-1]
        return x[0]

    x, plain = np.ones(1), np.ones(1)
    rv.autodiff(Reverse, long_steps, Duplicated(plain, np.zeros(1)))
    rv.set_tape_limit(1_000_000)
    try:
        tape = rv.autodiff(rv.ReverseSplit, long_steps, Duplicated(x, np.zeros(1)))
        with pytest.raises(MemoryError):
            tape.pullback()
    finally:
        rv.set_tape_limit(None)
    assert x[0] == plain[0] < 0.01


clock = ctypes.CDLL(None).time
clock.restype, clock.argtypes = ctypes.c_int64, [ctypes.c_void_p]


def with_addresses(s, generator):
    now = np.zeros(1, np.int64)
    for _ in checkpointed_range(4, 2):
        s *= clock(now.ctypes)
    return s


def with_growing_list(s, generator):
    history = [s]
    for _ in checkpointed_range(4, 2):
        history.append(history[-1] * s)
    return history[-1]


@pytest.mark.parametrize(
    ("kernel", "words"),
    [
        (with_addresses, r"(?s)extent is unknown.*clock\(now.*Fix: .*takes arrays"),
        (with_growing_list, r"(?s)cannot hold a list.*history\.append.*Fix: keep that data in"),
    ],
)
def test_what_no_snapshot_can_hold_is_refused(kernel, words):
    with pytest.raises(rv.NotDifferentiableError, match=words):
        rv.autodiff(Reverse, kernel, Active(0.5), np.random.default_rng(0))


def test_the_report_says_what_a_snapshot_holds():
    def smooth(u, rates, traces):
        slope = np.empty_like(u)
        for t in checkpointed_range(len(traces), 4):
            for i in range(len(u)):
                slope[i] = u[i - 1] * rates[i]
            for i in range(len(u)):
                u[i] *= slope[i]
            traces[t] = u[0]
        rates[0] = 0.0

    u = Duplicated(np.ones(3), np.ones(3))
    report = str(rv.explain(Reverse, smooth, u, np.ones(3), np.ones(5)))
    assert "A snapshot holds `u`. Saved once, as it may change afterwards: `rates`." in " ".join(
        report.split()
    )


def test_the_waveform_example():
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/waveform_inversion.py"))
    history = example["main"](["--size", "32", "--steps", "110", "--iterations", "8"])
    assert min(history) < 0.1 * history[0]
