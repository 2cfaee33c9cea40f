"""SciPy's sparse matrices as arguments, and their products. Dense NumPy gives the right values."""

from collections import namedtuple
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse as sp
from numba import njit, prange
from numba.core.errors import TypingError

import revertase as rv
import revertase.sparse
from revertase import ActivityError, BatchDuplicated, Duplicated, Forward, Reverse, autodiff

# Unsorted, with a duplicate, a stored zero and an empty row.
DATA, INDICES, INDPTR = [2.0, -1.0, 0.5, 0.0, 3.0], [3, 0, 3, 1, 2], [0, 3, 3, 5]
ROWS = np.repeat(np.arange(3), np.diff(INDPTR))
X = np.array([1.0, -2.0, 3.0, 0.5])


def matrix(kind=sp.csr_array, dtype=float, index=np.int32):
    made = kind((np.array(DATA, dtype), INDICES, INDPTR), (3, 4) if "csr" in str(kind) else (4, 3))
    made.indices, made.indptr = np.array(INDICES, index), np.array(INDPTR, index)
    return made


@njit
def energy(a, x):
    y = a @ x
    return (y * y).sum()


def test_a_gradient_has_the_class_and_the_pattern(no_leaks):
    for kind in (sp.csr_array, sp.csr_matrix):
        a = matrix(kind)
        da, dx = rv.grad(energy, (0, 1))(a, X)
        assert type(da) is kind and da.shape == a.shape and da.indices.dtype == np.int32
        assert (list(da.indices), list(da.indptr)) == (INDICES, INDPTR)
        np.testing.assert_allclose(da.data, 2 * (a @ X)[ROWS] * X[INDICES])
        np.testing.assert_allclose(dx, 2 * a.T @ (a @ X))
        da.sum_duplicates()
        assert (list(a.data), list(a.indices)) == (DATA, INDICES)
    no_leaks(lambda: rv.grad(energy, (0, 1))(a, X))


@pytest.mark.slow
def test_products_on_either_side_in_complex_single_precision():
    def products(a, left, right):
        parts = (left @ a)[1, 2] + (left[0] @ a)[0] + (a @ right)[3, 1] + (a @ right[:, 0])[0]
        parts += (right.T @ (-a / 2).T)[0, 3] + ((3 * a).T @ left[1])[2] * a.nnz * a.ndim
        return (parts * parts).real * np.ones(1, a.dtype)[0].real + a.shape[0]

    a = matrix(sp.csc_array, np.complex64, np.int64)
    a.data *= 1 + 0.5j
    left, right = np.arange(8, dtype="f").reshape(2, 4), np.arange(6).reshape(2, 3).T
    value, da = rv.value_and_grad(products)(a, left, right)
    assert value == pytest.approx(products(a, left, right), rel=1e-5)
    assert type(da) is sp.csc_array and da.dtype == np.complex64
    for k in range(a.nnz):
        for unit in (1, 1j):  # central differences are exact for a quadratic
            up, down = a.copy(), a.copy()
            up.data[k] += unit
            down.data[k] -= unit
            slope = (products(up, left, right) - products(down, left, right)) / 2
            assert (da.data[k] / unit).real == pytest.approx(slope, rel=1e-4, abs=1e-2)


@pytest.mark.slow
def test_autodiff_and_its_shadows():
    a = matrix()
    wanted = 2 * (a @ X)[ROWS] * X[INDICES]
    lanes = rv.make_zero(a), rv.make_zero(a)
    for _ in range(2):
        autodiff(Reverse, energy, BatchDuplicated(a, lanes), X)
    np.testing.assert_allclose([lane.data for lane in lanes], [2 * wanted] * 2)
    rv.zero_(lanes)
    assert not lanes[0].data.any()
    v = rv.rand_tangent(a, 0)
    assert autodiff(Forward, energy, Duplicated(a, v), X) == pytest.approx(wanted @ v.data)
    rv.check_forward(energy, Duplicated(a, v), X)
    v.sort_indices()
    with pytest.raises(ActivityError, match=r"`a` has a shadow of another format or pattern"):
        autodiff(Forward, energy, Duplicated(a, v), X)


@pytest.mark.slow
def test_tangents_pullbacks_and_second_order():
    a, v = matrix(), rv.rand_tangent(matrix(), 0)
    by_data = (np.arange(3)[:, None] == ROWS) * X[INDICES]
    hessian = 2 * by_data.T @ by_data
    for tangent in (v, v.data):
        np.testing.assert_allclose(rv.hvp(energy)(a, tangent, X).data, hessian @ v.data)
    with pytest.raises(ActivityError, match=r"another format or pattern than `a`"):
        rv.hvp(energy)(a, v.tocsc(), X)
    _, pull = rv.vjp(lambda model, x: model["a"] @ x, {"a": matrix()}, X)
    np.testing.assert_allclose(pull(X[:3])[0]["a"].data, X[:3] @ by_data)


def test_a_plain_function_reads_a_matrix_as_it_is_now():
    a = matrix(dtype=int)
    model = SimpleNamespace(parts=(a, 2.0))
    gradient = rv.grad(lambda x: (a @ x).sum() + (x[:3] @ model.parts[0]).sum() * a.T.shape[0])
    for _ in range(2):
        np.testing.assert_allclose(gradient(X), a.sum(axis=0) + 4 * np.r_[a.sum(axis=1), 0])
        a.data *= 2


@pytest.mark.slow
def test_compiled_callers_and_parallel_loops():
    @njit(parallel=True)
    def total(a, points):
        found = 0.0
        for i in prange(len(points)):
            found += (a @ points[i])[0] ** 2
        return found

    gradient, a, points = rv.grad(total), matrix(), np.stack([X, X * X])
    wanted = (ROWS == 0) * (2 * (a @ points.T)[0] @ points[:, INDICES])
    np.testing.assert_allclose(njit(lambda a, p: gradient(a, p).data)(a, points), wanted)
    np.testing.assert_allclose(gradient(a, points).toarray()[0, 0], wanted[1])


def test_other_formats_are_refused():
    for other in (matrix().tocoo(), matrix().todok(), matrix().todia(), sp.csr_array(X)):
        for call in (rv.grad(energy, 1), lambda a, x: autodiff(Forward, energy, a, x)):
            with pytest.raises(ActivityError, match=r"only CSR and CSC.*\[sparse-format\]"):
                call(other, X)


@pytest.mark.parametrize(
    ("field", "values"),
    [
        ("indices", [3, 0, 4, 1, 2]),
        ("indices", [3, 0, -1, 1, 2]),
        ("indices", [3, 0]),
        ("indptr", [0, 4, 3, 5]),
        ("indptr", [0, 3, 3, 6]),
        ("indptr", [-1, 3, 3, 5]),
        ("indptr", [0, 5]),
    ],
)
def test_malformed_arrays_never_crash(field, values):
    a = matrix()
    setattr(a, field, np.array(values, np.int32))
    for call in (rv.grad(energy, (0, 1)), energy):
        with pytest.raises(ActivityError, match=r"is malformed.*\[sparse-structure\]"):
            call(a, X)
    unchecked = type(rebuilt(matrix()))(a.data, a.indices, a.indptr, (3, 4))
    with pytest.raises(ValueError, match=r"\[sparse-structure\]"):
        rv.grad(energy, (0, 1))(unchecked, X)


@njit
def rebuilt(a):
    return sp.csr_array((a.data, a.indices, a.indptr), shape=a.shape)


def test_a_returned_matrix_goes_back_to_scipy():
    assert (rebuilt(matrix()).to_scipy() != matrix()).nnz == 0
    with pytest.raises(ValueError, match="dimension mismatch"):
        rv.grad(energy, (0, 1))(matrix(), X[:3])


@pytest.mark.parametrize(
    "f", [lambda a: a[0].sum(), lambda a: a.data[0] / len(a), lambda a: a.data[0] if a else 0.0]
)
def test_a_matrix_is_not_taken_for_its_tuple(f):
    with pytest.raises(TypingError, match=r"\[sparse-operation\]"):
        rv.grad(f)(matrix())


def test_the_arrays_of_a_matrix_have_a_length():
    @njit
    def count(a):
        if len(a.shape) != 2:
            return -1
        a = a.data
        return len(a)

    assert count(matrix()) == matrix().nnz


def test_other_named_tuples_keep_their_fields():
    state = namedtuple("State", "T nnz solve")(2.0, 3.0, 4.0)
    assert rv.grad(lambda s: s.T * s.nnz * s.solve)(state) == (12.0, 8.0, 6.0)
