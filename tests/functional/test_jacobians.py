"""Dense and sparse Jacobians, Hessians and Hessian-vector products, against closed forms."""

import pickle

import numpy as np
import pytest
from numba import njit
from numpy.testing import assert_allclose
from scipy import optimize, sparse

import revertase as rv
from revertase.functional.colouring import colour_rows
from revertase.functional.compression import schemes_for


@njit
def rosenbrock(x, steepness=100.0):
    total = 0.0
    for i in range(len(x) - 1):
        total += steepness * (x[i + 1] - x[i] ** 2) ** 2 + (1 - x[i]) ** 2
    return total


@njit
def mix(x, matrix):
    out = np.zeros(len(matrix))
    for i in range(len(matrix)):
        for j in range(len(x)):
            out[i] += matrix[i, j] * x[j] ** 2
    return out


@pytest.mark.parametrize("shape", [(3, 3), (40, 11), (2, 40), (11, 90), (0, 3), (3, 0), (0, 30)])
def test_tall_and_wide(shape):
    rng = np.random.default_rng(0)
    matrix, x = rng.standard_normal(shape), rng.standard_normal(shape[1])
    assert_allclose(rv.jacobian(mix)(x, matrix), 2 * matrix * x, strict=True)


def test_sweeps_are_batched_and_share_one_tape(capsys):
    @njit
    def f(x, count):
        print("run")
        out = np.empty(count)
        for i in range(count):
            out[i] = x[0]
        return out

    rv.jacobian(f)(np.ones(16), 100)
    assert capsys.readouterr().out.count("run") == 2
    rv.jacobian(f)(np.ones(800), 20)
    assert capsys.readouterr().out.count("run") == 2  # one to see the sizes, one for the tape


def test_blocks_follow_the_structures_and_nothing_is_written():
    def f(x, k):
        x[0, 1] *= k
        return x, k * k, 5

    x = np.asfortranarray(np.arange(6.0).reshape(2, 3))
    (dx_dx, dx_dk), (dk_dx, dk_dk), none = rv.jacobian(f, (0, 1))(x, 3)
    assert_allclose(dx_dx, np.diag([1.0, 3, 1, 1, 1, 1]).reshape(2, 3, 2, 3), strict=True)
    assert dx_dk.tolist() == [[0, 1, 0], [0, 0, 0]]
    assert (dk_dx.tolist(), dk_dk, none, x[0, 1]) == ([[0] * 3] * 2, 6.0, None, 1.0)


def test_one_side_may_be_complex():
    assert rv.jacobian(lambda t: t * t * (1 + 2j))(3.0) == 6 + 12j
    assert rv.jacobian(lambda z: (z.real * z.imag, z.imag))(2 + 3j) == (3 + 2j, 1j)
    with pytest.raises(rv.ActivityError, match="to be real"):
        rv.jacobian(lambda z: z * z)(1j)


def test_a_reverse_rule_alone_is_enough():
    @njit
    def cube(x):
        return x**3

    rv.define_vjp(cube, lambda x: (x**3, x), lambda x, seed: (3 * x * x * seed,))

    @njit
    def f(x):
        out = np.empty(len(x))
        for i in range(len(x)):
            out[i] = cube(x[i])
        return out

    x = np.array([1.0, 2.0])
    assert_allclose(rv.jacobian(f)(x), np.diag(3 * x**2))
    assert_allclose(rv.jacobian(f, sparsity=np.eye(2))(x).toarray(), np.diag(3 * x**2))


def test_hessian_and_products():
    x, v = np.linspace(-1, 2, 11), np.arange(11)
    assert_allclose(rv.hessian(rosenbrock)(x), optimize.rosen_hess(x))
    assert_allclose(rv.hvp(rosenbrock)(x, v), optimize.rosen_hess(x) @ v)
    assert_allclose(rv.hvp(rosenbrock)(x, x, steepness=0.0), np.r_[2 * x[:-1], 0])


def test_hessian_of_several_arguments():
    assert rv.hessian(lambda x, y: x**3 * y, (0, -1))(2.0, 5) == ((60.0, 12.0), (12.0, 0.0))


def test_second_derivatives_copy_what_is_written():
    @njit
    def f(x, y):
        x[0] *= y[0]
        return x[0] * x[1]

    x = np.array([1.0, 2.0])
    assert rv.hvp(f)(x, x, x + 2).tolist() == [6.0, 3.0]
    with pytest.raises(rv.ActivityError, match="must overlap no other"):
        rv.hvp(f)(x, x, x)
    assert x.tolist() == [1.0, 2.0]


def test_scipy_minimises_with_our_derivatives():
    options = {"jac": True, "method": "trust-ncg", "tol": 1e-10}
    objective, start = rv.value_and_grad(rosenbrock), np.linspace(0.5, 1.5, 6)
    for second in ({"hess": rv.hessian(rosenbrock)}, {"hessp": rv.hvp(rosenbrock)}):
        assert_allclose(optimize.minimize(objective, start, **options, **second).x, 1, rtol=1e-6)


@pytest.mark.parametrize("dense", ["nothing", "row", "column", "both"])
def test_sparse_jacobians(dense):
    rng = np.random.default_rng(0)
    matrix = sparse.diags_array([1.0, -2.0, 3.0], offsets=[-1, 0, 1], shape=(70, 80)).toarray()
    matrix[0] += 5 * (dense in ("row", "both"))
    matrix[:, 0] += 7 * (dense in ("column", "both"))
    x = rng.standard_normal(80)
    function = rv.jacobian(mix, sparsity=sparse.csc_matrix(matrix))
    found = pickle.loads(pickle.dumps(function))(x, matrix=matrix)
    assert isinstance(found, sparse.csr_array) and found.nnz == np.count_nonzero(matrix)
    assert_allclose(found.toarray(), 2 * matrix * x)
    best = schemes_for(found, is_symmetric=False)[0]
    assert sum(each.count for each in (best.parts if dense == "both" else [best])) <= 5


def test_a_pattern_that_does_not_fit_is_refused():
    x, matrix = np.ones(3), np.eye(3) + np.eye(3, k=2)
    with pytest.raises(rv.ActivityError, match=r"row 0 .* nonzero entry that `sparsity` lacks"):
        rv.jacobian(mix, sparsity=np.eye(3))(x, matrix)
    for shape in [(3, 4), (4, 3)]:
        with pytest.raises(rv.ActivityError, match="does not fit this call"):
            rv.jacobian(mix, sparsity=np.eye(*shape))(x, matrix)


def test_rows_of_one_colour_share_no_column():
    pattern = sparse.random_array((300, 40), density=0.2, rng=0, format="csr")
    colours = colour_rows(pattern)
    assert colours.max() > 63  # more than one pass
    for colour in range(colours.max() + 1):
        assert (pattern[colours == colour] != 0).sum(axis=0).max() == 1
