"""Decorators, dictionaries, lists and parallel ufuncs, as published code has them."""

import functools
import pickle
from functools import cached_property, partial

import numpy as np
import pytest
from numba import guvectorize, njit, vectorize
from numba.core import event
from numpy.testing import assert_allclose

import revertase as rv
from revertase import grad, value_and_grad


def doubled(f):
    @functools.wraps(f)
    def wrapper(*args, **kwargs):
        return 2 * f(*args, **kwargs)

    return wrapper


@doubled
def power(x, k=3.0, n=2):
    return k * x**n


class Model:
    def __init__(self):
        self.p = {"k": 2.0, "n": 2, "inner": {"w": np.ones(2)}, "notes": object()}
        self.k, self.index = 2.0, [1, 0, 1]

    @doubled
    def decorated(self, x):
        return self.k * x

    def by_key(self, x):
        p = self.p
        return p["k"] * x ** p["n"] * self.p["inner"]["w"].sum()

    def by_index(self, x):
        total = x[self.index].sum() + x[:, self.index].sum() * len(self.index)
        for i in self.index:
            total += x[i, self.index[i]]
        return total if 0 in self.index else -total


def test_a_decorator_passes_its_arguments_on():
    assert grad(power)(1.0) == 12.0
    assert grad(power, 1)(2.0, 1.0) == 8.0
    with pytest.raises(TypeError, match="keyword"):
        grad(power)(1.0, n=3)
    assert grad(lambda x: power(x, 1.0) + x)(1.0) == 5.0


@pytest.mark.slow
def test_a_decorator_of_a_kernel_or_a_method():
    assert grad(doubled(njit(lambda x: x * x)))(1.0) == 4.0
    assert grad(Model().decorated)(1.0) == 4.0


def test_an_item_of_a_dictionary_is_read_at_each_call():
    model = Model()
    slope = grad(model.by_key)
    assert slope(1.0) == 8.0
    with event.install_recorder("numba:compile") as recorder:
        model.p["k"], model.p["inner"] = 3.0, {"w": np.ones(3)}
        assert slope(1.0) == 18.0
    assert not recorder.buffer
    model.p["n"] = 3
    assert slope(1.0) == pickle.loads(pickle.dumps(slope))(1.0) == 27.0
    del model.p["k"]
    with pytest.raises(rv.CompilationError, match="reads a Python dict"):
        slope(1.0)


@pytest.mark.slow
def test_a_list_of_integers_indexes_as_it_does_in_python():
    model, x = Model(), np.arange(4.0).reshape(2, 2)
    for first in (1, 0):
        model.index[0] = first
        value, slope = value_and_grad(model.by_index)(x)
        assert value == model.by_index(x)
        assert_allclose(slope.ravel(), [model.by_index(e.reshape(2, 2)) for e in np.eye(4)])


INDEX, TABLE = [1, 0], {"k": 2.0}


def assigns_item(x):
    TABLE["k"] = x
    return TABLE["k"]


def assigns_integer(x):
    INDEX[0] = 2
    return INDEX[0] * x


@pytest.mark.parametrize(
    "f",
    [
        assigns_item,
        assigns_integer,
        lambda x: x * len(INDEX + INDEX),
        lambda x: x * len(INDEX[:1] * 2),
        lambda x: x * TABLE["k"] if TABLE else x,
    ],
)
def test_any_other_use_of_those_is_refused(f):
    with pytest.raises(rv.CompilationError):
        grad(f)(1.0)


def test_a_partial_has_the_defaults_of_its_own_function():
    def slope(w):
        bound = partial(lambda a, x, w=w: a * x * w[0], 1.0)
        return grad(lambda x: bound(x))(1.0)

    first = np.ones(1)
    assert slope(first) == 1.0
    first[0] = 5.0
    assert slope(np.ones(1)) == 1.0


class Dynamic:
    def __init__(self):
        self.work = np.zeros(1)

    def __getattr__(self, name):
        if name != "total":
            raise AttributeError(name)
        return self.work.sum()

    def square(self, x):
        self.work[0] = x
        return self.total * x


class Total:
    def __get__(self, owner, kind):
        return owner.work.sum()


class Described(Dynamic):
    total = Total()


class Cached(Dynamic):
    total = cached_property(lambda self: self.work.sum())


@pytest.mark.parametrize("kind", [Dynamic, Described, Cached])
def test_a_write_that_a_computed_attribute_would_miss_is_refused(kind):
    with pytest.raises(rv.NotDifferentiableError, match=r"may write `self\.work`"):
        grad(kind().square)(3.0)


@pytest.mark.slow
@pytest.mark.parametrize("target", ["cpu", "parallel"])
def test_the_output_of_a_gufunc_may_be_its_input(target):
    @guvectorize(["void(f8[:], f8[:])"], "(n)->(n)", target=target)
    def reversed_squares(x, out):
        for i in range(len(x)):
            out[i] = x[-1 - i] ** 2

    def f(x):
        y = x.copy()
        reversed_squares(y, y)
        return y[0] + 10 * y[1]

    value, slope = value_and_grad(f)(np.array([2.0, 3.0]))
    assert_allclose([value, *slope], [49, 40, 6])


@pytest.mark.slow
def test_a_parallel_ufunc():
    k = 2.0
    scaled = vectorize(["f8(f8)"], target="parallel")(lambda x: k * x * x)
    assert grad(scaled)(3.0) == 12.0
    assert_allclose(grad(lambda x: scaled(x).sum())(np.ones(2)), 4.0)
