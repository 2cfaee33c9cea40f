"""A loop whose tape would pass the limit is checkpointed, and nobody can tell that it was."""

import ctypes
import inspect
import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numba import float64, njit, objmode, prange
from numba.core.runtime import _nrt_python, rtsys
from numba.experimental import jitclass
from numba.typed import List
from numpy.testing import assert_allclose, assert_array_equal

import revertase as rv
from revertase import Active, BatchDuplicated, Duplicated, Reverse, ReverseWithPrimal
from revertase.runtime.tape.install import variable

X, STEPS, ROOM = np.linspace(0.5, 1.0, 50), 4000, 300_000


@pytest.fixture(autouse=True)
def default_limit():
    yield
    rv.set_tape_limit(None)


def line_of(kernel, text):
    lines, first = inspect.getsourcelines(getattr(kernel, "py_func", kernel))
    return __file__, first + next(i for i, line in enumerate(lines) if text in line)


def limited(call, room=ROOM):
    """What `call` gives under a small limit, and the loops that were checkpointed for it."""
    held = rv.tape_limit() and variable("held").value
    rv.set_tape_limit(held + room)
    with rv.measure_tape() as usage:
        found = call()
    rv.set_tape_limit(None)
    assert usage.peak <= 1.02 * room and variable("held").value == held
    return found, usage.checkpointed


def assert_unchanged(call, room=ROOM):
    """`call` gives a sequence of arrays or numbers."""
    wanted = call()
    for _ in range(2):
        found, loops = limited(call, room)
        assert loops
        for got, expected in zip(found, wanted, strict=True):
            assert_allclose(got, expected, rtol=1e-10, atol=1e-13)
    return loops


@njit
def relax(u, rate, steps):
    for _ in range(steps):
        for i in range(len(u)):
            u[i] -= rate * np.sin(u[i])
    return u.sum()


@njit
def settle(u, rate, steps):
    while steps > 0 and u[0] > 0:
        u = u - rate * np.sin(u)
        steps -= 1
    return (u * u).sum()


@njit
def settle_in_place(u, rate, steps):
    total = 0.0
    while steps > 0 and u[0] > 0:
        for i in range(len(u)):
            u[i] -= rate * np.sin(u[i])
        total += u[3]
        steps -= 1
    return total


@njit
def penalised(u, rate, steps):
    """The first loop is reversed at once, so it has added to the shadow when the tape runs out."""
    penalty = 0.0
    for i in range(len(u)):
        inner = u[i]
        for _ in range(i):
            inner = np.sin(inner)
        penalty += inner
    return penalty + settle(u, rate, steps)


@njit
def shots(u, rate, steps):
    total = 0.0
    for shot in range(len(u) // 16):
        total += relax(u * (1 + shot), rate, steps) ** 2
    return np.sqrt(total)


@njit
def one_after_another(u, rate, steps):
    v = u.copy()
    return settle_in_place(v, rate, steps) * relax(v, rate, steps)


@njit(parallel=True)
def in_parallel(u, rate, steps):
    for _ in range(steps // 4):
        v = np.empty_like(u)
        for i in prange(len(u)):
            v[i] = u[i - 1] - rate * np.sin(u[i])
        u = v
    return (u * u).sum()


@njit(parallel=True)
def within_parallel(u, rate, steps):
    for i in prange(2):
        for _ in range(40 * steps):
            u[i] -= 0.01 * rate * np.sin(u[i])
    return (u * u).sum()


def combined(kernel, layout=lambda x: x.copy()):
    u, du = layout(X), layout(0.25 * X)
    (_, rate, _), value = rv.autodiff(
        ReverseWithPrimal, kernel, Duplicated(u, du), Active(1e-4), STEPS
    )
    return u, du, rate, value


def split(kernel):
    u, du = X.copy(), np.zeros_like(X)
    tape = rv.autodiff(rv.ReverseSplit, kernel, Duplicated(u, du), Active(1e-4), STEPS)
    final, u[:] = u.copy(), 7.0
    return tape.primal, final, tape.pullback(2.0)[1], tape.pullback(1.0)[1], du, u


def batched(kernel):
    u, lanes = X.copy(), (np.zeros_like(X), X.copy())
    rv.autodiff(Reverse, kernel, BatchDuplicated(u, lanes), 1e-4, STEPS)
    return u, *lanes


def second_order(kernel):
    return [rv.hvp(kernel)(X, np.cos(X), 1e-4, STEPS)]


@pytest.mark.slow
@pytest.mark.parametrize("route", [combined, split, batched, second_order])
@pytest.mark.parametrize("kernel", [relax, settle, settle_in_place], ids=lambda f: f.__name__)
def test_every_mode(kernel, route):
    loops = assert_unchanged(lambda: route(kernel))
    assert set(loops) == {line_of(kernel, "for _ in" if kernel is relax else "while")}


@pytest.mark.slow
@pytest.mark.parametrize("route", [combined, split])
@pytest.mark.parametrize(
    "kernel",
    [penalised, shots, one_after_another, in_parallel, within_parallel],
    ids=lambda f: f.__name__,
)
def test_loops_among_others(kernel, route):
    assert_unchanged(lambda: route(kernel))


def test_a_counted_loop_is_checkpointed_and_reported():
    call = lambda: [rv.grad(relax)(X, 1e-4, STEPS)]  # noqa: E731
    assert set(assert_unchanged(call)) == {line_of(relax, "for _ in")}
    rv.set_tape_limit(ROOM)
    with rv.measure_tape() as usage:
        call()
    assert str(usage).endswith("for _ in range(steps):")
    arguments = Duplicated(X.copy(), 0 * X), 1e-4, STEPS
    chosen = "passed the limit, so this loop is checkpointed. A snapshot holds `u`"
    assert chosen in " ".join(str(rv.explain(Reverse, relax, *arguments)).split())
    with rv.measure_tape() as usage:
        rv.grad(relax)(X, 1e-4, 10)
    assert (usage.peak, usage.checkpointed) == (10 * X.nbytes, [])


def test_a_nest_that_takes_its_tape_first_has_no_backups():
    report = rv.explain(Reverse, relax, Duplicated(X.copy(), 0 * X), 1e-4, STEPS)
    assert "revertase_restart" not in report.passes[-1].ir


@pytest.mark.slow
def test_strided_and_overlapping_arguments():
    assert_unchanged(lambda: combined(settle_in_place, lambda x: np.repeat(x, 3)[::-3]))

    @njit
    def coupled(a, b, steps):
        while steps > 0 and a[0, 0] > 0:
            a -= 1e-4 * np.sin(b)
            steps -= 1
        return (a * b).sum()

    def overlapping():
        u, du = np.asfortranarray(X.reshape(5, 10)), np.zeros((5, 10), order="F")
        pairs = (Duplicated(u[:, part], du[:, part]) for part in (slice(1, None), slice(-1)))
        return rv.autodiff(ReverseWithPrimal, coupled, *pairs, STEPS)[1], u, du

    assert_unchanged(overlapping)


@pytest.mark.slow
def test_a_compiled_caller_and_a_hessian():
    @njit(nogil=True)
    def descend(x):
        for _ in range(2):
            x = x - 0.1 * rv.grad(settle_in_place)(x, 1e-4, STEPS) / STEPS
        return x

    assert_unchanged(lambda: [descend(X)])
    assert_unchanged(lambda: [rv.hessian(settle)(X[:5], 1e-4, STEPS)])
    wanted = descend(X)
    rv.set_tape_limit(1_000_000)
    with ThreadPoolExecutor(2) as threads:
        for found in threads.map(descend, [X] * 4):
            assert_allclose(found, wanted, rtol=1e-12)


@jitclass([("u", float64[::1]), ("clock", float64)])
class Model:
    def __init__(self, u):
        self.u, self.clock = u, 0.0


@pytest.mark.slow
def test_an_instance_whose_arrays_are_replaced():
    @njit
    def advance(model):
        while model.clock < STEPS:
            model.u = model.u - 1e-4 * np.sin(model.u)
            model.clock += 1
        return model.u.sum()

    def run():
        model = Model(X.copy())
        shadow = rv.make_zero(model)
        first = shadow.u
        value = rv.autodiff(ReverseWithPrimal, advance, Duplicated(model, shadow))[1]
        return value, model.u.copy(), model.clock, first.copy()

    assert_unchanged(run)
    _nrt_python.memsys_enable_stats()
    before = rtsys.get_allocation_stats()
    limited(run)
    after = rtsys.get_allocation_stats()
    assert after.mi_alloc - before.mi_alloc == after.mi_free - before.mi_free


seen = []
buffer = np.zeros(3)


@ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_int64)
def in_c(step):
    seen.append(("c", step))
    return 1e-4 * (len(seen) % 7)


def in_python(step):
    seen.append(("python", step))
    buffer[:] = len(seen) // 20 % 5
    return 1e-4 * (len(seen) % 3)


@njit
def draw(seed):
    if seed:
        np.random.seed(seed)
    return np.random.random()


@pytest.mark.slow
@pytest.mark.parametrize("route", ["autodiff", "split", "hvp"])
def test_effects_happen_once(route, capsys):
    @njit
    def noisy(u, generator, given, steps):
        print("start")
        t = 0
        while t < steps and u[0] > 0:
            with objmode(kick="float64"):
                kick = in_python(t)
            rate = kick + in_c(t) + 1e-4 * (np.random.normal() + given[0])
            if generator is not None:
                rate *= generator.random()
            u = u - 0.1 * rate * np.sin(u)
            if t % 200 == 0:
                print(t, rate)
            t += 1
        return (u * u).sum()

    def run():
        generator, buffer[:] = np.random.default_rng(3), 0.0
        draw(1), seen.clear()
        rest = None if route == "hvp" else generator, buffer, STEPS
        du = np.zeros_like(X)
        if route == "autodiff":
            rv.autodiff(Reverse, noisy, Duplicated(X, du), *rest)
        elif route == "split":  # `vjp` would differentiate the buffer, which is refilled unseen
            rv.autodiff(rv.ReverseSplit, noisy, Duplicated(X, du), *rest).pullback(1.0)
        else:
            du = rv.hvp(noisy)(X, X, *rest)
        return du, (draw(0), generator.random(), list(seen), buffer[0], capsys.readouterr().out)

    slope, effects = run()
    (found, repeated), loops = limited(run, 1_500_000)
    assert loops and repeated == effects
    assert_allclose(found, slope, rtol=1e-10)


def test_a_huge_loop_gives_the_exception_that_ends_it():
    @njit
    def diverging(x):
        for _ in range(10**13):
            x = x * x + 0.3
            if x > 1e6:
                raise ValueError("diverged")
        return x

    with pytest.raises(ValueError, match="diverged"):
        rv.grad(diverging)(1.0)


@pytest.mark.slow
def test_a_loop_that_cannot_be_replayed_gives_way_to_the_one_within():
    @njit
    def epochs(u, rate, steps):
        losses = [0.0]
        for _ in range(len(u) // 16):
            losses.append(relax(u, rate, steps))
        return losses[1] * losses[-1]

    assert set(assert_unchanged(lambda: combined(epochs))) == {line_of(relax, "for _ in")}


@pytest.mark.slow
def test_what_cannot_fit_says_why():
    @njit
    def history(x, steps):
        states = [x]
        for _ in range(steps):
            states.append(np.sin(states[-1]))
        return states[-1]

    @njit
    def growing(x, log):
        while len(log) < 100_000:
            x = np.sin(x)
            log.append(0)
        return x

    rv.set_tape_limit(100_000)
    with pytest.raises(MemoryError, match=r"cannot be checkpointed: it changes what line"):
        rv.grad(history)(1.0, 100_000)
    with pytest.raises(MemoryError, match="cannot start again, as it changes `log`"):
        rv.autodiff(Reverse, growing, Active(1.0), List([0]))
    u, du = np.ones(50_000), np.ones(50_000)
    with pytest.raises(MemoryError, match="the limit is 100 kB"):
        rv.autodiff(Reverse, settle_in_place, Duplicated(u, du), 1e-4, 3)
    assert_array_equal([u, du], 1.0)


@pytest.mark.slow
def test_any_number_of_steps_and_any_room():
    gradient = rv.grad(settle_in_place)
    for steps, room in itertools.product([101, 257, 1024, 3001], [14_000, 21_000, 37_000]):
        found, loops = limited(lambda steps=steps: gradient(X, 1e-4, steps), room)
        assert loops
        assert_allclose(found, gradient(X, 1e-4, steps), rtol=1e-11)
