"""Integers among the arguments: none is rounded, is its own gradient, or loses its tangent."""

import dataclasses
import gc
import weakref

import numpy as np
import pytest
from numba import njit, typed

import revertase as rv

BIG = 2**60 + 1  # 2 modulo 7, and 1 once rounded


@njit
def residue(p):
    return p[0] * p[0] * (p[1] % 7)


@njit
def weighted(p):
    return p[0] * p[1].sum()


@njit
def dot(a, b):
    return (a * b).sum()


@dataclasses.dataclass
class Model:
    a: float
    seed: float


@pytest.mark.parametrize("n", [BIG, np.int64(BIG), np.uint64(BIG), -BIG - 3])
def test_a_large_integer_stays_one_at_every_call(n):
    both = rv.value_and_grad(residue)
    for _ in range(2):
        assert both((1.0, type(n)(9))) == (2.0, (4.0, 1.0))
        assert both((1.0, n)) == (2.0, (4.0, None))


@pytest.mark.slow
def test_large_integers_in_every_operation():
    assert rv.vjp(residue, (1.0, 9))[1](1.0) == ((4.0, 1.0),)
    assert rv.vjp(residue, (1.0, BIG))[1](1.0) == ((4.0, None),)
    assert rv.jvp(residue, ((1.0, BIG),), ((1.0, 0.0),)) == (2.0, 4.0)
    assert rv.jvp(lambda x, n: x * ((n + 1) % 7), (1.0, 2**60), (1.0, 0)) == (2.0, 2.0)
    assert rv.hvp(residue)((1.0, BIG), (1.0, 0)) == (4.0, None)
    assert rv.hessian(residue)((1.0, BIG)) == ((4.0, None), None)


@pytest.mark.slow
def test_large_integers_in_every_container():
    assert rv.grad(residue)([1.0, BIG]) == [4.0, None]
    assert rv.grad(residue)((1, BIG)) == (4.0, None)
    assert rv.grad(lambda x, p: x * residue(p))(1.0, [1.0, BIG]) == 2.0
    assert rv.grad(lambda m: residue((m.a, m.seed)))(Model(1, BIG)) == Model(4.0, None)
    given = {"a": 1.0, "ids": np.array([BIG]), "m": 7}
    assert rv.grad(lambda p: p["a"] * (p["ids"][0] % p["m"]))(given)["a"] == 2.0


def test_what_a_float_holds_is_still_differentiated():
    square = rv.grad(lambda x: x * x)
    assert [square(3), square(10**18)] == [6.0, 2e18]
    assert rv.grad(residue)([10**20, 1])[0] == 2e20


@pytest.mark.slow
def test_what_must_be_a_float_is_not_rounded():
    f = njit(lambda n: 1.0 * (n % 7))
    assert rv.autodiff(rv.Reverse, f, rv.Active(2**60)) == (1.0,)
    for call in [
        lambda: rv.grad(f)(BIG),
        lambda: rv.grad(f)(2**70 + 1),
        lambda: rv.grad(residue)(np.array([1, BIG])),
        lambda: rv.grad(residue)(np.array([1.0, BIG], object)),
        lambda: rv.autodiff(rv.Reverse, f, rv.Active(-BIG)),
        lambda: njit(lambda n: rv.autodiff(rv.Reverse, f, rv.Active(n)))(BIG),
        lambda: njit(lambda p: rv.grad(residue)(p))((1.0, BIG)),
    ]:
        with pytest.raises(rv.ActivityError, match="large-integer"):
            call()


def test_integers_have_no_gradient():
    assert rv.grad(weighted)((2.0, np.array([1, 2]))) == (3.0, None)


@pytest.mark.slow
def test_a_tangent_of_integers_counts_unless_make_zero_left_it():
    x, n = np.ones(2), np.array([1, 1])
    assert rv.jvp(dot, (x, n), (x, n.copy()))[1] == rv.jvp(dot, (x, n), (x, n))[1] == 4
    for _ in range(2):
        assert rv.jvp(weighted, ((2.0, n),), ((1.0, rv.make_zero(n)),))[1] == 2
        assert rv.jvp(weighted, ((2.0, n),), ((1.0, n.copy()),))[1] == 6
        assert rv.jvp(weighted, ((2.0, n),), ((1.0, x),))[1] == 6
        assert rv.jvp(residue, ((1.0, 2),), ((1.0, 0),))[1] == 4
        assert rv.jvp(residue, ((1.0, 2),), ((1.0, 1),))[1] == 5
    with pytest.raises(rv.ActivityError, match="`b` is used as an integer"):
        njit(lambda x, n: rv.jvp(dot, (x, n), (x, n.copy())))(x, n)


def test_an_integer_that_equals_its_tangent_is_a_constant_only_if_make_zero_says_so():
    product, point = njit(lambda p: p[0] * p[1]), (2.0, 1)
    for _ in range(2):
        with pytest.raises(rv.ActivityError, match=r"tangent of `p\[1\]` equals it"):
            rv.jvp(product, (point,), ((0.0, 1),))
        assert rv.jvp(product, (point,), ((0.0, 1.0),))[1] == 2
        direction = rv.rand_tangent(point, 0)
        assert rv.jvp(product, (point,), (direction,))[1] == direction[0]
    pair = 3, 4
    assert rv.jvp(product, (pair,), (rv.make_zero(pair),))[1] == rv.make_zero(3) == 0
    assert rv.jvp(product, (pair,), (pair,))[1] == 24


@pytest.mark.slow
def test_tangents_of_integers_in_lists_and_of_indices():
    second, x = njit(lambda k, n: k * n[1]), np.arange(2.0)
    assert rv.jvp(second, (2.0, [1, 1]), (0.0, [1, 1]))[1] == 2
    assert rv.jvp(second, (2.0, [1, 1]), (0.0, rv.make_zero([1, 1])))[1] == 0
    first_row, rows = njit(lambda rows: rows[0][0] * rows[0][1]), [(2.0, 3)]
    assert rv.jvp(first_row, (rows,), ([(0.0, 1)],))[1] == 2
    assert rv.jvp(first_row, (rows,), (rv.make_zero(rows),))[1] == 0
    assert rv.jvp(lambda p: p[0][p[1]], ((x, 1),), ((3 * x, 1),))[1] == 3
    with pytest.raises(rv.ActivityError, match="`n` is used as an integer"):
        rv.jvp(second, (2.0, typed.List([1, 2])), (0.0, typed.List([0, 1])))


def test_a_shadow_that_carries_integers_is_not_kept():
    shadow = rv.make_zero([(np.ones(3), 7)])
    array = weakref.ref(shadow[0][0])
    del shadow
    gc.collect()
    assert array() is None


def test_make_zero_is_no_tangent_of_integers_that_count_as_floats():
    named, listed = {"a": 1.0, "n": 3}, [1.0, 3]
    by_name = njit(lambda p: p["a"] * p["n"])
    assert rv.jvp(by_name, (named,), (rv.make_zero(named),)) == (3.0, 0.0)
    assert rv.jvp(by_name, (named,), (named,)) == (3.0, 6.0)
    assert rv.jvp(lambda p: p[0] * p[1], (listed,), (rv.make_zero(listed),)) == (3.0, 0.0)
    assert rv.make_zero(([3, 4], (1.0, 3))) == ([3, 4], (0.0, 3))


@pytest.mark.slow
def test_a_container_of_integers_has_no_gradient():
    by_key, rows = typed.Dict(), typed.List([np.array([1, 2])])
    by_key[0] = 3
    gradient = rv.grad(lambda p: p[0] * p[1][0] * p[2][0][1])((1.0, by_key, rows))
    assert gradient == (6.0, None, None)


@pytest.mark.slow
def test_compiled_code_tells_make_zeros_integers_from_a_tangent_that_equals_them():
    scaled, picked = njit(lambda p: p[0][0] * p[1]), njit(lambda p: p[0][p[1]])
    slope, point = njit(lambda f, p, v: rv.jvp(f, (p,), (v,))[1]), (np.arange(2.0), 1)
    direction = rv.rand_tangent(point, 0)
    assert slope(scaled, point, direction) == direction[0][0]
    assert slope(scaled, point, (np.ones(2), 0)) == slope(picked, point, (np.ones(2), 1)) == 1
    for tangent in 1, 1.0:
        with pytest.raises(rv.ActivityError, match=r"`p\[1\]`.*bad-tangent"):
            slope(scaled, point, (np.ones(2), tangent))

    x, n = np.ones(2), np.array([1, 1])
    of_arrays = njit(lambda x, n, dn: rv.jvp(dot, (x, n), (x, dn))[1])
    with pytest.raises(rv.ActivityError, match="tangent of `b` equals it"):
        of_arrays(x, n, n)
    assert of_arrays(x, n, rv.make_zero(n)) == 2
