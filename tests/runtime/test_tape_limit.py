"""The limit on tapes, the error past it, and their peak by line."""

import inspect
import pickle
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from numba import njit

from revertase import (
    Active,
    Duplicated,
    Forward,
    Reverse,
    ReverseSplit,
    autodiff,
    define_vjp,
    grad,
    measure_tape,
    set_tape_limit,
    tape_limit,
)
from revertase.call.restarts import Restarts
from revertase.runtime.tape.available_memory import available_memory
from revertase.runtime.tape.install import pooled_bytes, variable


@pytest.fixture(autouse=True)
def default_limit(monkeypatch):
    monkeypatch.delenv("REVERTASE_TAPE_LIMIT", raising=False)
    yield
    monkeypatch.undo()
    set_tape_limit(None)


@pytest.fixture(autouse=True)
def no_checkpoints(monkeypatch, default_limit):
    """These kernels would fit with them: see `test_checkpoint_limit.py`."""
    monkeypatch.setattr(Restarts, "_deeper", lambda *arguments: None)


def line_of(kernel, text):
    lines, first = inspect.getsourcelines(kernel.py_func)
    return first + next(i for i, line in enumerate(lines) if text in line)


def assert_blames(kernel, loop, call):
    before = variable("held").value
    with pytest.raises(MemoryError, match="checkpointed_range") as raised:
        call()
    where, source = str(raised.value).splitlines()[1:3]
    assert where.endswith(f"loop at {__file__}:{line_of(kernel, loop)} in {kernel.__qualname__}")
    assert source.strip().startswith(loop)
    assert (variable("held").value, pooled_bytes()) == (before, 0)
    return str(raised.value)


@njit(nogil=True)
def two_loops(x, first, second):
    count = 0
    while count < first and x < 2.0:
        x = np.sin(x)
        count += 1
    for _ in range(second):
        x = np.cos(x)
    return x


def reverse_two_loops(first, second):
    return autodiff(Reverse, two_loops, Active(1.0), first, second)[0]


@njit
def force(u):
    return np.sin(u) * u


@njit
def simulate(u, steps):
    for _ in range(steps):
        u = u + 0.01 * force(u)
    return u.sum()


@njit
def sweeps(u, v, steps):
    for _ in range(steps):
        for i in range(len(u)):
            u[i] = u[i] * u[i]
        for j in range(len(v)):
            v[j] = np.sin(v[j])
    return u.sum() + v.sum()


def shadowed(size):
    return Duplicated(np.ones(size), np.zeros(size))


def test_the_loop_that_holds_most_is_named_rather_than_the_last_to_ask():
    expected = reverse_two_loops(10, 10)
    set_tape_limit("1MB")
    message = assert_blames(two_loops, "while count", lambda: reverse_two_loops(55_000, 30_000))
    assert "the limit is 1 MB (set by set_tape_limit)" in message
    assert reverse_two_loops(10, 10) == expected


def test_a_counted_loop_is_refused_before_it_starts():
    message = assert_blames(two_loops, "for _ in", lambda: reverse_two_loops(1000, 2**50))
    assert "75% of the available memory" in message


def test_an_allocation_that_fails_names_the_loop_too():
    set_tape_limit(float("inf"))
    message = assert_blames(two_loops, "for _ in", lambda: reverse_two_loops(1, 2**46))
    assert "the system has no more memory" in message


def test_the_error_survives_pickling():
    with pytest.raises(MemoryError) as raised:
        reverse_two_loops(1, 2**50)
    set_tape_limit(100_000)
    assert_blames(two_loops, "while count", lambda: reverse_two_loops(10**6, 1))
    assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)


def test_every_thread_that_runs_out_is_told_why():
    reverse_two_loops(1, 1)
    set_tape_limit("4MB")
    before = variable("held").value
    with ThreadPoolExecutor(4) as pool:
        calls = [pool.submit(reverse_two_loops, 10**9, 1) for _ in range(16)]
    assert all("while count" in str(call.exception()) for call in calls)
    assert variable("held").value == before


def test_compiled_code_gets_the_error_and_can_catch_it():
    @njit
    def attempt(steps, again):
        try:
            return autodiff(Reverse, two_loops, Active(1.0), steps, 0)[0]
        except Exception:
            pass
        return autodiff(Reverse, two_loops, Active(1.0), again, 0)[0]

    set_tape_limit("1MB")
    assert attempt(10**9, 1) == pytest.approx(np.cos(1.0))
    assert_blames(two_loops, "while count", lambda: attempt(10**9, 10**9))


def test_a_second_derivative_closes_its_inner_tape_wherever_it_fails():
    @njit
    def slope(x):
        return autodiff(Reverse, two_loops, Active(x), 100, 0)[0]

    for room in range(320, 384, 16):
        set_tape_limit(variable("held").value + room)
        with measure_tape():  # so that each allocation is checked
            assert_blames(
                two_loops, "while", lambda: autodiff(Forward, slope, Duplicated(1.0, 1.0))
            )


def test_arrays_that_the_tape_keeps_alive_count():
    gradient, u = grad(simulate), np.ones(10_000)
    with measure_tape() as usage:
        gradient(u, 100)
    assert {file for file, _ in usage.lines} == {__file__}
    assert usage.lines[__file__, line_of(simulate, "u = u +")] > 100 * u.nbytes
    set_tape_limit(usage.peak * 1.01)
    gradient(u, 100)
    assert_blames(simulate, "for _ in", lambda: gradient(u, 110))


def test_what_a_rule_saves_is_charged_to_the_line_that_calls_it():
    @njit
    def double(x):
        return 2.0 * x

    define_vjp(double, lambda x: (2.0 * x, np.full(1000, 2.0)), lambda s, seed: (s[0] * seed,))

    @njit
    def repeat(x, steps):
        x = double(x)
        for _ in range(steps):
            x = 0.5 * double(x)
        return x

    with measure_tape() as usage:
        assert autodiff(Reverse, repeat, Active(1.0), 100) == (2.0, None)
    assert usage.lines[__file__, line_of(repeat, "x = double")] == pytest.approx(8000, rel=0.05)
    assert usage.lines[__file__, line_of(repeat, "0.5 *")] == pytest.approx(800_000, rel=0.05)
    set_tape_limit("1MB")
    assert_blames(repeat, "for _ in", lambda: autodiff(Reverse, repeat, Active(1.0), 1000))


def test_split_tapes_share_the_limit_and_are_measured_by_line():
    def record(steps):
        return autodiff(ReverseSplit, sweeps, shadowed(100), shadowed(300), steps)

    older = record(1000)
    with measure_tape() as usage:
        record(10)
        tape = record(1000)
    of_v, of_u = ((__file__, line_of(sweeps, text)) for text in ("v[j] =", "u[i] ="))
    assert list(usage.lines.items())[:2] == [(of_v, 2_400_000), (of_u, 800_000)]
    assert 3_200_000 <= usage.peak < 3_201_000
    assert re.match(r"peak tape: 3.2 MB\n +2.4 MB  \S.*:\d+  v\[j\] = np.sin", str(usage))
    set_tape_limit(variable("held").value + 3_000_000)
    assert_blames(sweeps, "for _ in", lambda: record(1000))
    del older
    assert record(1000).primal == tape.primal


def test_one_measurement_runs_at_a_time():
    with measure_tape() as usage, pytest.raises(RuntimeError, match="already"), measure_tape():
        pass
    assert (usage.peak, str(usage)) == (0, "peak tape: 0 B")


@pytest.mark.parametrize(
    ("size", "expected"),
    [(0, 0), (np.int64(5), 5), (2e9, 2 * 10**9), ("1e6", 10**6), (" 1.5 GiB\r", 3 * 2**29)],
)
def test_sizes(size, expected):
    set_tape_limit(size)
    assert tape_limit() == expected


@pytest.mark.parametrize("size", [-1, float("nan"), True, "", "lots", "-5MB", "5 iB", b"5"])
def test_a_wrong_size_is_refused_and_changes_nothing(size):
    set_tape_limit("3kB")
    with pytest.raises(ValueError, match="set_tape_limit takes"):
        set_tape_limit(size)
    assert tape_limit() == 3000


def test_the_environment_gives_the_default(monkeypatch):
    assert tape_limit() == pytest.approx(0.75 * available_memory(), rel=0.25)
    monkeypatch.setenv("REVERTASE_TAPE_LIMIT", "64MiB")
    assert tape_limit() == 2**26
    set_tape_limit(7)
    assert tape_limit() == 7
    monkeypatch.setenv("REVERTASE_TAPE_LIMIT", "plenty")
    with pytest.raises(ValueError, match=r"REVERTASE_TAPE_LIMIT takes .* 'plenty'"):
        set_tape_limit(None)


CGROUPS = {
    "version 2, limited by an ancestor": {
        "proc/self/cgroup": "0::/job/step\n",
        "sys/fs/cgroup/job/step/memory.max": "max\n",
        "sys/fs/cgroup/job/step/memory.current": "10\n",
        "sys/fs/cgroup/job/memory.max": "1000\n",
        "sys/fs/cgroup/job/memory.current": "700\n",
        "sys/fs/cgroup/job/memory.stat": "active_file 1\ninactive_file 200\n",
    },
    "version 1, in a container": {
        "proc/self/cgroup": "5:cpu,cpuacct:/\n4:memory:/docker/a:b\n0::/\n",
        "sys/fs/cgroup/memory/memory.limit_in_bytes": "1000\n",
        "sys/fs/cgroup/memory/memory.usage_in_bytes": "600\n",
        "sys/fs/cgroup/memory/memory.stat": "inactive_file 1\ntotal_inactive_file 100\n",
    },
}


@pytest.mark.skipif(not psutil.LINUX, reason="control groups are Linux's")
@pytest.mark.parametrize("layout", CGROUPS)
def test_a_control_group_limits_what_is_available(layout, tmp_path):
    for name, text in CGROUPS[layout].items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert available_memory(tmp_path) == 500
