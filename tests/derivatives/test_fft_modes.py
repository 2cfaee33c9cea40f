"""A kernel with FFTs, in every mode. It is checked against the same with dense matrices."""

import subprocess
import sys

import numpy as np
import pytest
from numba import njit, prange

import revertase as rv
from revertase import BatchDuplicated, Duplicated, Forward, Reverse, autodiff

pytest.importorskip("rocket_fft", reason="needs the `fft` extra")

N = 6
GAINS = np.array([0.9, 0.5 - 0.2j, 0.3j, -0.4])
FILTER = np.fft.irfft(np.fft.rfft(np.eye(N)) * GAINS).T
X, V = np.random.default_rng(0).normal(size=(2, N))


@njit
def filtered(x):
    return np.fft.irfft(np.fft.rfft(x) * GAINS)


@njit
def cubes(x):
    return (filtered(x) ** 3).sum()


def gradient(x):
    return FILTER.T @ (3 * (FILTER @ x) ** 2)


HESSIAN = FILTER.T @ np.diag(6 * FILTER @ X) @ FILTER


def test_batches_and_a_repeated_pullback(no_leaks):
    def run():
        _, pull = rv.vjp(filtered, X)
        for seed in (V, X):
            np.testing.assert_allclose(pull(seed)[0], FILTER.T @ seed)
        lanes = np.zeros(N), np.ones(N)
        autodiff(Reverse, cubes, BatchDuplicated(X, lanes), check_finite=True)
        np.testing.assert_allclose(lanes, [gradient(X), gradient(X) + 1])
        tangents = autodiff(Forward, filtered, BatchDuplicated(X, (V, X.copy())))
        np.testing.assert_allclose(tangents, [FILTER @ V, FILTER @ X])

    no_leaks(run)


@pytest.mark.slow
def test_second_order(no_leaks):
    first = rv.grad(cubes)
    along = njit(lambda x, v: (first(x) * v).sum())
    no_leaks(lambda: np.testing.assert_allclose(rv.hvp(cubes)(X, V), HESSIAN @ V))
    no_leaks(lambda: np.testing.assert_allclose(rv.grad(along)(X, V), HESSIAN @ V))


@pytest.mark.slow
def test_checkpoints():
    @njit
    def stepped(x, steps):
        u = x.copy()
        for _ in rv.checkpointed_range(steps, snapshots=2):
            u[:] = np.sin(filtered(u)) + u
        return u.sum()

    u, jacobian = X, np.eye(N)
    for _ in range(9):
        jacobian = (np.cos(FILTER @ u)[:, None] * FILTER + np.eye(N)) @ jacobian
        u = np.sin(FILTER @ u) + u
    np.testing.assert_allclose(rv.grad(stepped)(X, 9), jacobian.sum(0))


@pytest.mark.slow
def test_a_parallel_loop_stays_parallel():
    @njit(parallel=True)
    def rows(x):
        total = 0.0
        for i in prange(len(x)):
            for value in np.fft.irfft(np.fft.rfft(x[i]), 2 * N):
                total += value**3
        return total

    x, shadow = np.stack([X, V, X * V]), np.zeros((3, N))
    finer = np.fft.irfft(np.fft.rfft(np.eye(N)), 2 * N)
    autodiff(Reverse, rows, Duplicated(x, shadow))
    np.testing.assert_allclose(shadow, 3 * (x @ finer) ** 2 @ finer.T)
    assert "serial" not in str(rv.explain(Reverse, rows, Duplicated(x, shadow)))


def test_no_data_goes_on_the_tape():
    held = []
    for n in (8, 4096):
        with rv.measure_tape() as used:
            rv.grad(lambda x: np.fft.fft(x)[1].real)(np.ones(n, complex))
        held.append(used.peak)
    assert held[1] - held[0] < 1.1 * 16 * 4096  # the shadow of the result


CACHED = """
import numpy as np, revertase as rv, scipy.fft

def power(x):
    return (np.abs(np.fft.fft(x)) ** 2).sum() + (scipy.fft.dct(x, norm="ortho") ** 2).sum()

x = np.arange(8.0)
assert np.allclose(rv.grad(power, cache=True)(x), 18 * x)
"""


@pytest.mark.slow
def test_the_disk_cache(tmp_path, monkeypatch):
    (script := tmp_path / "power.py").write_text(CACHED)
    monkeypatch.setenv("NUMBA_DEBUG_CACHE", "1")
    for event in ("derivative saved", "derivative loaded"):
        run = subprocess.run([sys.executable, "-Werror", script], capture_output=True, text=True)
        assert run.returncode == 0, run.stderr
        assert event in run.stdout
