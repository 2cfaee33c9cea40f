"""Sparse solves. The derivatives are checked against their formulas, with dense inverses."""

import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg
from numba import njit, prange

import revertase as rv
from revertase import BatchDuplicated, ReverseWithPrimal, autodiff
from revertase.sparse import splu, spsolve

# Unsorted, with a duplicate, and a zero on the diagonal.
INDICES, INDPTR = np.array([2, 1, 0, 1, 3, 0, 2, 2, 3, 1]), np.array([0, 2, 5, 8, 10])
ROWS = np.repeat(np.arange(4), np.diff(INDPTR))
DATA, V = np.random.default_rng(0).normal(size=(2, 10))
B = np.array([1.0, -2.0, 0.5, 3.0])


def matrix(data=DATA, kind=sp.csr_array):
    return kind((data.copy(), INDICES, INDPTR), shape=(4, 4))


@njit
def misfit(a, b):
    x = spsolve(a, b)
    return 0.5 * (x * x).sum()


def gradients(data):
    inverse = np.linalg.inv(matrix(data).toarray())
    x = inverse @ B
    adjoint = inverse.T @ x
    return -adjoint[ROWS] * x[INDICES], adjoint


@pytest.fixture
def factorisations(monkeypatch):
    calls, original = [], scipy.sparse.linalg.splu
    monkeypatch.setattr(scipy.sparse.linalg, "splu", lambda *a: calls.append(0) or original(*a))
    return calls


def in_two_lanes(a, b):
    """The value and each lane's gradients, from code that is compiled once for all matrices."""
    a.indices, a.indptr = a.indices.astype(int), a.indptr.astype(int)
    shadows, lanes = (rv.make_zero(a), rv.make_zero(a)), (np.zeros_like(b), np.zeros_like(b))
    batches = BatchDuplicated(a, shadows), BatchDuplicated(b, lanes)
    value = autodiff(ReverseWithPrimal, misfit, *batches)[1]
    return value, [np.r_[shadow.data, lane] for shadow, lane in zip(shadows, lanes, strict=True)]


@pytest.mark.slow
def test_all_lanes_share_one_factorisation(factorisations, no_leaks):
    def run():
        np.testing.assert_allclose(in_two_lanes(a := matrix(), B)[1], [np.r_[gradients(DATA)]] * 2)
        assert list(a.indices) == list(INDICES)

    no_leaks(run)
    assert len(factorisations) == 2


@pytest.mark.slow
def test_second_order(factorisations, no_leaks):
    wanted = gradients(DATA + 1e-30j * V)[0].imag / 1e-30  # a complex step
    no_leaks(lambda: np.testing.assert_allclose(rv.hvp(misfit)(matrix(), V, B).data, wanted))
    assert len(factorisations) == 2


@njit
def solved(data, b):
    return spsolve(sp.csr_array((data, INDICES, INDPTR), (4, 4)), b)


@pytest.mark.slow
def test_a_solve_may_run_again():
    """It calls Python, which would otherwise rule out a trace, several sweeps, and JAX."""
    inverse = np.linalg.inv(matrix().toarray())
    wanted = -inverse[:, ROWS] * (inverse @ B)[INDICES]
    found = rv.jacobian(solved, sparsity="auto")(DATA, B)
    np.testing.assert_allclose(found.toarray(), wanted, atol=1e-12)


@pytest.mark.slow
def test_complex_columns_and_transposes():
    def solution(a, b, trans):
        return scipy.sparse.linalg.splu(a, permc_spec="MMD_AT_PLUS_A").solve(b, trans=trans)

    a = matrix((DATA + 1j * V).astype("F"), sp.csc_matrix)
    b, seed = (np.outer(B, each).astype("F") for each in ([1, 2j], [1 - 1j, 0.5]))
    inverse = np.linalg.inv(a.toarray())
    for trans, form in (("N", np.array), ("T", np.transpose), ("H", lambda m: m.conj().T)):
        value, pull = rv.vjp(solution, a, b, trans)
        np.testing.assert_allclose(value, form(inverse) @ b, rtol=1e-4)
        (da, db), (a_bar, b_bar, _) = rv.rand_tangent((a, b), 1), pull(seed)
        tangent = form(inverse) @ db - form(inverse @ da.toarray() @ inverse) @ b
        pulled = np.vdot(a_bar.data, da.data) + np.vdot(b_bar, db)
        assert pulled.real == pytest.approx(np.vdot(seed, tangent).real, rel=1e-3)
    assert (type(a_bar), a_bar.dtype) == (sp.csc_matrix, np.complex64)


@pytest.mark.slow
def test_checkpointed_steps_keep_one_set_of_factors(factorisations):
    @njit
    def stepped(data, steps):
        work = data.copy()
        lu, u = splu(sp.csr_array((work, INDICES, INDPTR), (4, 4))), B.copy()
        work[:] = 0.0  # the factors have a copy
        for _ in rv.checkpointed_range(steps, snapshots=2):
            u[:] = lu.solve(u)
        return u.sum()

    def dense(data):
        return np.linalg.matrix_power(np.linalg.inv(matrix(data).toarray()), 5).sum(0) @ B

    wanted = [dense(DATA + 1e-30j * unit).imag / 1e-30 for unit in np.eye(10)]
    np.testing.assert_allclose(rv.grad(stepped)(DATA, 5), wanted)
    assert len(factorisations) == 1


@pytest.mark.slow
def test_a_solve_on_each_thread():
    @njit(parallel=True)
    def total(data):
        found = 0.0
        for i in prange(len(data)):
            found += misfit(sp.csr_array((data[i].copy(), INDICES, INDPTR), (4, 4)), B)
        return found

    data = np.stack([DATA, V, DATA + V])
    np.testing.assert_allclose(rv.grad(total)(data), [gradients(each)[0] for each in data])


@pytest.mark.slow
def test_singular_matrices_are_errors_and_badly_scaled_ones_are_not(no_leaks):
    weights = np.random.default_rng(0).random(199) + 0.5
    steps = sp.diags_array([-1.0, 1.0], offsets=[0, 1], shape=(199, 200))
    floating = sp.csr_array(steps.T @ sp.diags_array(weights) @ steps)
    cases = [floating, sp.csr_array(np.ones((2, 2))), sp.csr_array([[1.0, 0], [1, 0]])]
    cases += [sp.csr_array((3, 3)), sp.csr_array([[np.nan]])]

    def run():
        for a in cases:
            with pytest.raises(np.linalg.LinAlgError, match=r"\[sparse-singular\]"):
                in_two_lanes(a, np.ones(a.shape[0]))

    no_leaks(run)
    floating[0, 0] = 1e30  # a boundary condition by penalty
    scales = np.logspace(-20, 20, 200)
    for a, b in ((floating, np.ones(200)), (sp.csr_array(floating * scales[:, None]), scales)):
        wanted = scipy.sparse.linalg.spsolve(floating, np.ones(200))
        assert in_two_lanes(a, b)[0] == pytest.approx(wanted @ wanted / 2)
    assert in_two_lanes(sp.csr_array((0, 0)), np.zeros(0))[0] == 0
    for a, message in ((sp.csr_array((2, 3)), "square"), (sp.csr_array((3, 3)), "a row for each")):
        with pytest.raises(ValueError, match=message):
            in_two_lanes(a, np.ones(2))


CACHED = """
import numpy as np, revertase as rv, scipy.sparse.linalg

def total(a):
    return scipy.sparse.linalg.spsolve(a, B).sum()

B = np.ones(2)
a = scipy.sparse.csr_array(np.diag([1.0, 2.0]))
assert np.allclose(rv.grad(total, cache=True)(a).data, [-1, -0.25])
"""


@pytest.mark.slow
def test_the_disk_cache(tmp_path, monkeypatch):
    (script := tmp_path / "total.py").write_text(CACHED)
    monkeypatch.setenv("NUMBA_DEBUG_CACHE", "1")
    for event in ("derivative saved", "derivative loaded"):
        run = subprocess.run([sys.executable, "-Werror", script], capture_output=True, text=True)
        assert run.returncode == 0, run.stderr
        assert event in run.stdout
