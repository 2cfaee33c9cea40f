"""The LAPACK functions. Each kernel is compiled for one type, complex where that covers real."""

import subprocess
import sys

import numpy as np
import pytest
from numba import njit
from numpy import linalg

import revertase as rv
from revertase import (
    BatchDuplicated,
    Duplicated,
    ForwardWithPrimal,
    Reverse,
    ReverseSplit,
    autodiff,
)
from revertase.testing import check_forward, check_reverse

SHAPES = [(4, 4), (4, 3), (3, 4), (9, 2), (2, 9), (1, 1)]


def real(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def complex_(*shape):
    parts = real(2, *shape)
    return parts[0] + 1j * parts[1]


def shadowed(x):
    return Duplicated(x, np.zeros_like(x)) if isinstance(x, np.ndarray) else x


def check(kernel, *arguments):
    check_reverse(kernel, *map(shadowed, arguments))
    check_forward(kernel, *map(shadowed, arguments))


def pull(kernel, a, seed, *constants):
    argument = shadowed(a)
    autodiff(ReverseSplit, kernel, argument, *constants).pullback(seed)
    return argument.dval


def push(kernel, a, da, *constants):
    return autodiff(ForwardWithPrimal, kernel, Duplicated(a, da), *constants)[0]


def slope(vector, a, da):
    """By differences. Near a degenerate matrix LAPACK's signs jump, so they are aligned first."""
    ahead, behind = (vector(a + step * da) for step in (1e-6, -1e-6))
    ahead, behind = (x * np.sign(np.vdot(vector(a), x).real) for x in (ahead, behind))
    return (ahead - behind) / 2e-6


def seed_on(result, part, index):
    seed = rv.make_zero(result)
    seed[part][index] = 1.0
    return seed


cholesky = njit(lambda a: linalg.cholesky(a))
solve = njit(lambda a, b: linalg.solve(a, b))
determinants = njit(lambda a: (linalg.det(a), linalg.slogdet(a)))
eigh = njit(lambda a: (*linalg.eigh(a), linalg.eigvalsh(a)))
eig = njit(lambda a: (*linalg.eig(a), linalg.eigvals(a)))
svd = njit(lambda a, is_full: linalg.svd(a, is_full))
qr = njit(lambda a: linalg.qr(a))
lstsq = njit(lambda a, b, rcond: linalg.lstsq(a, b, rcond))


@pytest.mark.slow
@pytest.mark.parametrize("n", [0, 1, 4])
def test_cholesky_reads_one_triangle(n):
    check(cholesky, complex_(n, n) + 9 * np.eye(n))


@pytest.mark.slow
def test_the_modes_of_cholesky_agree_across_panels():
    n = 450
    a, da, seed = complex_(n, n) + n * np.eye(n), complex_(n, n).T.copy(), complex_(2, n, n)[1]
    forward, reverse = np.vdot(seed, push(cholesky, a, da)), np.vdot(pull(cholesky, a, seed), da)
    assert forward.real == pytest.approx(reverse.real, rel=1e-10)


@pytest.mark.parametrize(("n", "count"), [(4, 2), (1, 1), (0, 2), (3, 0)])
def test_solve(n, count):
    check(solve, complex_(n, n), complex_(n, count))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kernel", "arguments"),
    [
        (cholesky, (-np.eye(2, dtype=complex),)),
        (cholesky, (complex_(2, 3),)),
        (solve, (np.ones((2, 2), complex), complex_(2, 1))),
        (solve, (complex_(2, 2), complex_(3, 1))),
        (solve, (np.nan * complex_(2, 2), complex_(2, 1))),
        (qr, (complex_(0, 2),)),
    ],
)
def test_errors_are_numbas(kernel, arguments):
    with pytest.raises(linalg.LinAlgError) as theirs:
        kernel(*arguments)
    with pytest.raises(linalg.LinAlgError) as ours:
        autodiff(ReverseSplit, kernel, *map(shadowed, arguments))
    assert str(ours.value) == str(theirs.value)


@pytest.mark.slow
def test_a_batch_through_the_inverse_of_a_single_precision_column_major_matrix():
    a = np.asfortranarray(real(3, 3) + 3 * np.eye(3), np.float32)
    lanes = np.zeros_like(a), np.zeros_like(a)
    check_reverse(njit(lambda a: linalg.inv(a)), BatchDuplicated(a, lanes))


@pytest.mark.slow
@pytest.mark.parametrize("n", [0, 1, 4])
def test_det_and_slogdet(n):
    check(determinants, complex_(n, n))


@pytest.mark.slow
@pytest.mark.parametrize("kept", [(1, 0, 1), (0, 1, 0)])
def test_the_gradient_of_a_singular_determinant_is_the_cofactors(kept):
    a = complex_(3, 3) * kept
    cofactors = np.array([np.cross(a[i - 2], a[i - 1]) for i in range(3)])
    gradient = pull(determinants, a, (1 + 0j, (0j, 0.0)))
    np.testing.assert_allclose(gradient, cofactors.conj(), atol=1e-14)
    assert np.isnan(pull(determinants, a, (0j, (0j, 1.0)))).all()


@pytest.mark.slow
def test_eigh_and_eigvalsh_with_lapacks_phases():
    for n in (0, 1, 4):
        check(eigh, complex_(n, n))


@pytest.mark.slow
def test_a_repeated_eigenvalue_spoils_only_its_own_vectors():
    q = linalg.qr(complex_(3, 3))[0]
    a, da = q @ np.diag([1.0, 1.0, 3.0]) @ q.conj().T, complex_(2, 3, 3)[1]
    with pytest.raises(rv.NotDifferentiableError, match="repeated-values"):
        push(eigh, a, da)
    dw, dv = push(njit(lambda a: (eigh(a)[0], eigh(a)[1][:, 2])), a, da)
    np.testing.assert_allclose(dw[2], slope(lambda a: eigh(a)[0][2:], a, da), atol=1e-7)
    np.testing.assert_allclose(dv, slope(lambda a: eigh(a)[1][:, 2], a, da), atol=1e-7)
    for part, index, tangent in ((0, 2, dw[2]), (1, (1, 2), dv[1].real)):
        gradient = pull(eigh, a, seed_on(eigh(a), part, index))
        assert np.vdot(gradient, da).real == pytest.approx(tangent)
    with pytest.raises(rv.NotDifferentiableError, match="repeated-values"):
        pull(eigh, a, seed_on(eigh(a), 1, (1, 0)))


@pytest.mark.slow
def test_eig_and_eigvals():
    check(eig, np.diag([1.0, 4.0, 9.0]) + 0.3 * complex_(3, 3))
    jordan = np.array([[1, 1], [0, 1]], complex)
    assert np.isnan(push(eig, jordan, complex_(2, 2))[2]).all()
    assert np.isnan(pull(eig, jordan, seed_on(eig(jordan), 0, 0))).all()


@pytest.mark.slow
@pytest.mark.parametrize("shape", SHAPES)
def test_svd_with_lapacks_phases(shape):
    check(svd, complex_(*shape), False)


@pytest.mark.slow
def test_the_extra_columns_of_a_full_svd_spoil_only_themselves():
    a, da = complex_(5, 2), complex_(2, 5, 2)[1]
    full, thin = push(svd, a, da, True), push(svd, a, da, False)
    assert np.isnan(full[0][:, 2:]).all()
    np.testing.assert_allclose(full[0][:, :2], thin[0])
    gradients = [pull(svd, a, seed_on(svd(a, f), 0, (3, 1)), f) for f in (True, False)]
    np.testing.assert_allclose(*gradients, equal_nan=False)
    assert np.isnan(pull(svd, a, seed_on(svd(a, True), 0, (3, 4)), True)).all()


@pytest.mark.slow
def test_the_null_vector_of_a_tall_matrix():
    a, da = complex_(5, 2) @ complex_(2, 3), complex_(5, 3)
    step = slope(lambda a: svd(a, False)[2][2], a, da)
    np.testing.assert_allclose(push(svd, a, da, False)[2][2], step, atol=1e-7)
    gradient = pull(svd, a, seed_on(svd(a, False), 2, (2, 1)), False)
    assert np.vdot(gradient, da).real == pytest.approx(step[1].real, abs=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("shape", SHAPES)
def test_qr(shape):
    check(qr, complex_(*shape))


@pytest.mark.slow
def test_a_dependent_column_spoils_qr_only_from_there_on():
    a, da = complex_(4, 3), complex_(2, 4, 3)[1]
    a[:, 1] = 2 * a[:, 0]
    dq, dr = push(qr, a, da)
    assert np.isnan(dq[:, 1:]).all()
    step = slope(lambda a: qr(a)[1][0], a, da)
    np.testing.assert_allclose(dr[0], step, atol=1e-7)
    gradient = pull(qr, a, seed_on(qr(a), 1, (0, 2)))
    assert np.vdot(gradient, da).real == pytest.approx(step[2].real)
    assert np.isnan(pull(qr, a, seed_on(qr(a), 0, (0, 1)))).all()


@pytest.mark.slow
@pytest.mark.parametrize("rcond", [-1.0, 0.6])
@pytest.mark.parametrize("shape", SHAPES)
def test_lstsq_also_when_rcond_drops_singular_values(shape, rcond):
    check_reverse(lstsq, shadowed(real(*shape)), shadowed(real(shape[0])), rcond)


@pytest.mark.slow
def test_pinv_along_matrices_of_a_lower_rank():
    kernel = njit(lambda a, b: linalg.pinv(a @ b, 1e-10))
    check_forward(kernel, shadowed(complex_(3, 2)), shadowed(complex_(2, 5)))


@njit
def objective(a, positive):
    return linalg.det(a) + linalg.cholesky(positive)[2, 1]


@njit
def gradient(a, positive):
    da, d_positive = np.zeros_like(a), np.zeros_like(positive)
    autodiff(Reverse, objective, Duplicated(a, da), Duplicated(positive, d_positive))
    return da, d_positive


@pytest.mark.slow
@pytest.mark.parametrize("a", [real(3, 3), np.eye(3), np.ones((3, 3))], ids=["any", "1", "rank 1"])
def test_second_derivatives(a):
    check_forward(gradient, shadowed(a), shadowed(real(3, 3) + 9 * np.eye(3)), atol=1e-9)


@pytest.mark.slow
def test_a_kernel_that_is_compiled_after_its_derivative_is_right():
    """Both link Numba's `asfortranarray`, which must not have been compiled yet."""
    script = """if True:
        import numba, numpy as np, revertase as rv
        first = numba.njit(lambda m, v: np.linalg.solve(m, v)[0])
        m, v = np.eye(5) + 0.1, np.ones(5)
        rv.autodiff(rv.Reverse, first, rv.Duplicated(m, 0 * m), v)
        assert abs(first(m, v) - 2 / 3) < 1e-12
    """
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
