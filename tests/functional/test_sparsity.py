"""Patterns that are found from the IR, and the sparse Jacobians and Hessians that use them."""

import pickle

import numpy as np
import pytest
from numba import njit, prange
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import revertase as rv
from revertase.functional.colouring import colour_symmetric
from revertase.functional.compression import schemes_for
from revertase.runtime.dependences.patterns import rows_of
from revertase.runtime.dependences.trace import FIRST, Trace

RNG = np.random.default_rng(0)


@njit
def springs(x, ends):
    """Indirect indices, updates in place, and a path that the data chooses."""
    out = np.zeros_like(x)
    for i, j in ends:
        force = x[i] * x[j] if x[i] >= 0 else x[i]
        out[i] += force
        out[j] -= force
    out[0] = 1
    return out


ENDS = np.array([[0, 1], [1, 2], [4, 2]])
SPRINGS = [[0, 0, 0, 0, 0], [1, 1, 1, 0, 0], [0, 1, 1, 0, 1], [0, 0, 0, 0, 0], [0, 0, 1, 0, 1]]


def test_a_zero_drops_no_entry_and_a_branch_does():
    find = rv.jacobian_sparsity(springs)
    found = find(np.zeros(5), ENDS)
    assert isinstance(found, sparse.csr_array) and found.dtype == bool
    assert_array_equal(found.toarray(), SPRINGS)
    assert find(-np.ones(5), ENDS).toarray()[4].tolist() == [0, 0, 0, 0, 1]
    assert find(np.zeros(1), ENDS[:0]).nnz == 0


def test_auto_finds_the_pattern_again_when_it_no_longer_fits():
    auto, dense = rv.jacobian(springs, sparsity="auto"), rv.jacobian(springs)
    x = RNG.uniform(1, 2, 5)
    longer = RNG.normal(size=30), RNG.integers(0, 30, (40, 2))
    for args in (-x, ENDS), (x, ENDS), (2 * x, ENDS), (x, ENDS[:, ::-1].copy()), longer:
        assert_allclose(auto(*args).toarray(), dense(*args))
    assert_allclose(pickle.loads(pickle.dumps(auto))(x, ENDS).toarray(), dense(x, ENDS))


def test_compiled_code_calls_them():
    auto, find = rv.jacobian(springs, sparsity="auto"), rv.jacobian_sparsity(springs)
    x, v = RNG.uniform(1, 2, (2, 5))
    product, count = njit(lambda x, v: (auto(x, ENDS) @ v, find(x, ENDS).nnz))(x, v)
    assert_allclose(product, auto(x, ENDS) @ v)
    assert count == np.sum(SPRINGS)
    with pytest.raises(rv.NotDifferentiableError):
        rv.grad(njit(lambda x: auto(x, ENDS).data.sum()))(x)


@njit
def arrow(x):
    total = 0.0
    for i in range(1, len(x) - 1):
        total += x[0] * x[i] ** 3 + np.sin(x[i] * x[i + 1])
    return total


@pytest.mark.slow
def test_a_hessian_with_a_dense_row():
    x = RNG.normal(size=12)
    dense, pattern = rv.hessian(arrow)(x), rv.hessian_sparsity(arrow)(np.zeros(12))
    assert_array_equal(pattern.toarray(), dense != 0)
    for given in ("auto", sparse.triu(pattern), np.ones((12, 12))):
        assert_allclose(rv.hessian(arrow, sparsity=given)(x).toarray(), dense, rtol=1e-13)
    with pytest.raises(rv.ActivityError, match="nonzero entry that `sparsity` lacks"):
        rv.hessian(arrow, sparsity=np.eye(12))(x)
    x, v = RNG.normal(size=(2, 100_000))
    found = rv.hessian(arrow, sparsity="auto")(x)
    assert found.nnz == 5 * len(x) - 9
    assert_allclose(found @ v, rv.hvp(arrow)(x, v), atol=1e-8)


def bordered(x):
    out = x * x[0]
    out[-1] = (x**2).sum()
    return out


@pytest.mark.slow
def test_a_dense_row_and_a_dense_column_take_both_modes():
    x = RNG.normal(size=100_000)
    found = rv.jacobian(bordered, sparsity="auto")(x)
    assert_allclose(found[[-1]].toarray()[0], 2 * x)
    assert_allclose(found[1:-1, [0]].toarray()[:, 0], x[1:-1])
    assert_allclose(found.diagonal()[1:-1], x[0])
    assert len(schemes_for(found.astype(bool), False)) == 3
    assert (rv.jacobian(bordered, sparsity=found)(x) != found).nnz == 0
    for row, column in (-1, 7), (7, 7):
        lacking = found.copy()
        lacking[row, column] = 0
        lacking.eliminate_zeros()
        with pytest.raises(rv.ActivityError, match="lacks"):
            rv.jacobian(bordered, sparsity=lacking)(x)


@njit
def shifted(x):
    return np.sin(x[1:])


rv.define_jvp(shifted, lambda x, dx: (shifted(x[0]), np.cos(x[0][1:]) * dx[0][1:]))


@pytest.mark.slow
def test_blas_lapack_rules_and_threads():
    @njit(parallel=True)
    def squares(x):
        out = np.empty_like(x)
        for i in prange(len(x)):
            out[i] = x[i] * x[i - 1]
        return out

    def kernel(x, weights):
        rows = x[:6].reshape(3, 2) @ weights
        solved = np.linalg.solve(weights.T @ weights + np.eye(4), x[6:10])
        rest = rv.stop_gradient(x[0]) * np.linalg.norm(x[1:3]), x[:4].reshape(2, 2).T @ x[4:6]
        return rows, solved, rest, shifted(x), squares(x)

    x, weights = RNG.uniform(1, 2, 10), RNG.normal(size=(2, 4))
    rows, solved, rest, *more = rv.jacobian(kernel)(x, weights)
    dense = np.vstack([rows.reshape(-1, 10), solved, *rest, *more])
    assert_array_equal(rv.jacobian_sparsity(kernel)(0 * x, weights).toarray(), dense != 0)


@pytest.mark.slow
def test_single_precision_structures_and_a_pattern_that_is_too_large():
    def centred(p):
        return p["scale"] * (p["x"] - p["x"].mean())

    find = rv.jacobian_sparsity(centred)
    assert find({"scale": 2.0, "x": np.zeros(3, np.float32)}).toarray().all()
    with pytest.raises(MemoryError, match="pattern-memory"):
        find({"scale": 2.0, "x": np.zeros(3_000_000, np.float32)})


@pytest.mark.parametrize(
    ("inputs", "unions", "reach"), [(5, 40, 9), (300, 3000, 400), (90, 900, 3)]
)
def test_sets_of_random_unions(inputs, unions, reach):
    sets, pairs = [{i} for i in range(inputs)], []
    for _ in range(unions):
        pairs.append((len(sets) - 1 - RNG.integers(min(reach, len(sets))), RNG.integers(len(sets))))
        sets.append(sets[pairs[-1][0]] | sets[pairs[-1][1]])
    outputs = np.array([-1, 0, *RNG.integers(len(sets), size=200)], np.int32)
    trace = Trace(inputs, unions, 0, outputs, np.array(pairs, np.int32) + FIRST)
    columns, ends = rows_of(trace, 10**9)
    wanted = [sorted([*sets, set()][each]) for each in outputs]
    assert [sorted(row) for row in np.split(columns, ends[1:-1])] == wanted


def test_a_symmetric_colouring_leaves_each_entry_alone_in_some_lane():
    half = sparse.random_array((200, 200), density=0.02, rng=0).toarray() > 0
    half[[3, 50]] = True
    pattern = half | half.T
    colours = colour_symmetric(sparse.csr_array(pattern))
    crowd = pattern.astype(int) @ (colours[:, None] == np.arange(colours.max() + 1))
    rows, columns = np.nonzero(pattern & (colours[None] <= colours[:, None]))
    assert (crowd[rows, colours[columns]] == 1).all()
    assert colours.max() < 40
