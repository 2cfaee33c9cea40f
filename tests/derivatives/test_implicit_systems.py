"""`define_implicit` for arrays, with each way to solve its linear systems."""

import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg
from numba import njit

import revertase as rv
from revertase import BatchDuplicated, Forward, autodiff

pytestmark = pytest.mark.slow


@njit
def residual(x, answer, b, entries, rows, columns):
    """`a (x + x**3 / 100) - b`, for a sparse `a`."""
    out = -b
    for k in range(len(entries)):
        value = x[columns[k]]
        out[rows[k]] += entries[k] * (value + value**3 / 100)
    return out


@njit
def solver(answer, b, entries, rows, columns):
    return answer.copy()


rv.define_implicit(solver, residual)
total = njit(lambda b, answer, matrix: np.sum(np.sin(solver(answer, b, *matrix))))
gradient = rv.grad(total)


def posed(a, dtype=float):
    """The arguments of `total`, and the Jacobian of the residual."""
    a = scipy.sparse.coo_array(a)
    x = np.cos(np.arange(a.shape[0]))
    b, slopes = a @ (x + x**3 / 100), scipy.sparse.diags_array(1 + 0.03 * x**2)
    matrix = a.data.astype(dtype), a.row.astype(np.int64), a.col.astype(np.int64)
    return (b.astype(dtype), x.astype(dtype), matrix), (a @ slopes).tocsc()


def band(n, offsets, values):
    return scipy.sparse.diags_array(values, offsets=offsets, shape=(n, n), dtype=float)


def ring(n, middle):
    return band(n, [1 - n, -1, 0, 1, n - 1], [-1, -1, middle, -1, -1])


def grid(n):
    return band(n, [-50, -1, 0, 1, 50], [-1, -1, 4, -1, -1])


def least_of(a):
    return scipy.sparse.linalg.eigsh(a.tocsc(), 1, sigma=0)[0][0]


def random(n, shift):
    return np.random.default_rng(0).normal(size=(n, n)) / np.sqrt(n) + shift * np.eye(n)


def in_odd_units(n):
    return np.logspace(-12, 12, n)[:, None] * random(n, 3)


def line_with_free_ends(n):
    steps = band(n, [0, 1], [-1, 1]).tocsr()[:-1]
    return steps.T @ scipy.sparse.diags_array(1.1 + np.sin(np.arange(n - 1))) @ steps


REGULAR = {
    "small": lambda: random(5, 0),
    "small in odd units": lambda: in_odd_units(6),
    "a line": lambda: band(20_000, [-1, 0, 1], [-1, 2, -1]),
    "a line with pivots": lambda: band(1000, [-1, 0, 1], [1, 0.01, -1]),
    "a wider band": lambda: band(1000, [-5, -1, 0, 2], [-1, -1, 4, -1]),
    "blocks": lambda: scipy.sparse.block_diag([random(4, 0)] * 50),
    "a ring": lambda: ring(5000, 2.1),
    "a grid": lambda: band(10_000, [-100, -1, 0, 1, 100], [-1, -1.2, 4, -0.8, -1]),
    "a grid with a wire": lambda: grid(3000) + band(3000, [2990], [1]),
    "a nearly singular grid": lambda: grid(3000) - band(3000, [0], [least_of(grid(3000)) - 1e-7]),
    "dense": lambda: random(200, 3),
    "dense and hard": lambda: random(300, 0),
    "dense in odd units": lambda: in_odd_units(100),
}
SINGULAR = {
    "small": lambda: np.arange(9.0).reshape(3, 3) / 7,
    "a line": lambda: line_with_free_ends(1000),
    "a short ring": lambda: ring(100, 2),
    "a long ring": lambda: ring(2000, 2),
}


@pytest.mark.parametrize("name", REGULAR)
def test_the_gradient_solves_the_transposed_system(name):
    arguments, jacobian = posed(REGULAR[name]())
    units = abs(jacobian).max(axis=1).toarray().ravel()
    scaled = (scipy.sparse.diags_array(1 / units) @ jacobian).T.tocsc()
    wanted = scipy.sparse.linalg.spsolve(scaled, np.cos(arguments[1]))
    np.testing.assert_allclose(gradient(*arguments) * units, wanted, atol=1e-7 * abs(wanted).max())


@pytest.mark.parametrize("name", SINGULAR)
def test_a_singular_system_is_refused(name):
    with pytest.raises(rv.NotDifferentiableError, match="implicit-singular"):
        gradient(*posed(SINGULAR[name]())[0])


@pytest.mark.parametrize("name", ["small", "a ring"])
def test_a_result_that_is_off_is_refused(name, no_leaks):
    (b, x, matrix), _ = posed(REGULAR[name]())

    def both():
        gradient(b, x + 1e-7, matrix)
        with pytest.raises(rv.RuleError, match="implicit-residual"):
            gradient(b, x + 0.01, matrix)

    no_leaks(both)


def test_no_unknowns():
    assert gradient(*posed(np.zeros((0, 0)))[0]).shape == (0,)


def test_a_hessian_product():
    (b, x, matrix), jacobian = posed(random(5, 2))
    v = np.arange(5.0)
    dx = scipy.sparse.linalg.spsolve(jacobian, v)
    bend = np.sin(x) + np.cos(x) * 0.06 * x / (1 + 0.03 * x**2)
    wanted = scipy.sparse.linalg.spsolve(jacobian.T.tocsc(), -bend * dx)
    np.testing.assert_allclose(rv.hvp(total)(b, v, x, matrix), wanted)


def test_a_users_approximate_solve_in_single_precision():
    root = njit(lambda p: np.sqrt(p).T)
    rv.define_implicit(
        root, lambda x, p: x * x - p.T, lambda b, transposed, x, p: b / (2.1 * x + 0.1) * (x < 9)
    )
    p = np.arange(1, 7, dtype=np.float32).reshape(2, 3)
    lanes = autodiff(Forward, root, BatchDuplicated(p, (np.ones_like(p), p.copy())))
    np.testing.assert_allclose(lanes, [0.5 / root(p), 0.5 * root(p)], rtol=1e-4)

    p[0, 0], v = 100, np.ones_like(p)  # where that solve gives nothing, so the iteration stalls
    v[0, 0] = 0.01
    lanes = autodiff(Forward, root, BatchDuplicated(p, (v, v.copy())))
    np.testing.assert_allclose(lanes[0], 0.5 * v.T / root(p), rtol=1e-4)
