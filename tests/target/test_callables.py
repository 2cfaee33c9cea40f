"""Any callable is differentiated as Python would run it now: as `f`, or as a callee."""

import dataclasses
import math
import pickle
import subprocess
import sys
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace
from typing import NamedTuple

import numba
import numpy as np
import pytest
import scipy.special
from numba import guvectorize, njit, vectorize
from numba.core import event
from numba.experimental import jitclass
from numba.extending import overload
from numpy.testing import assert_allclose

import revertase as rv
from revertase import Active, Duplicated, Reverse, autodiff, grad
from revertase.functional.pickling import _known
from revertase.host.invalidation import Change, invalidate
from revertase.target.resolution import frozen


@contextmanager
def nothing_compiles():
    with event.install_recorder("numba:compile") as recorder:
        yield
    assert not recorder.buffer


@njit
def power(x, k, n=2):
    return k * x**n


class Model:
    shift = 0.0

    def __init__(self, k, bias=None):
        self.k, self.bias, self.inner = k, bias, SimpleNamespace(w=np.ones(2))
        self.log = []

    @property
    def twice(self):
        return 2 * self.k

    def energy(self, x):
        value = power(x + self.shift, self.k) * self.inner.w.sum()
        return value if self.bias is None else value + self.bias * x

    def __call__(self, x, *, scale=1.0):
        return scale * self.energy(x) + self.twice

    def repeated(self, x, n):
        return x if n == 0 else self.k * self.repeated(x, n - 1)

    @classmethod
    def shifted(cls, x):
        return (x + cls.shift) ** 2


class Child(Model):
    def energy(self, x):
        return super().energy(x) + x


def test_a_method_has_the_attributes_of_each_call(monkeypatch):
    model = Model(2.0)
    slope, of_caller = grad(model.energy), grad(lambda x: model.energy(x) + model.k * x)
    assert (slope(1.0), of_caller(1.0)) == (8.0, 10.0)
    with nothing_compiles():
        model.k, model.inner.w[0] = 3.0, 2.0
        assert (slope(1.0), of_caller(1.0)) == (18.0, 21.0)
        monkeypatch.setattr(Model, "shift", 1.0)
        assert slope(1.0) == 36.0
        assert grad(Model(1.0).energy)(1.0) == 8.0
    model.bias = 0.5
    assert slope(1.0) == 36.5
    model.energy = lambda x: 7 * x
    assert (slope(1.0), of_caller(1.0)) == (36.5, 10.0)


def test_a_callable_object_is_called_read_and_passed_on():
    def apply(f, x):
        return f(x, scale=2.0)

    model = Model(2.0)
    own, passed = rv.value_and_grad(model), grad(lambda x: apply(model, x) + model(x) * model.k)
    assert (own(1.0), passed(1.0)) == ((8.0, 8.0), 32.0)
    with nothing_compiles():
        model.k = 1.0
        assert (own(1.0), passed(1.0)) == ((4.0, 4.0), 12.0)


@pytest.mark.slow
def test_an_object_that_is_handed_to_a_helper_is_never_stale():
    def helper(m, x):
        return m(x) + m.energy(x) + getattr(m, "extra", 0.0) * x + (m.inner.w[0] * x if m else 0.0)

    model = Model(2.0)
    slope = grad(lambda x: helper(model, x))
    assert slope(1.0) == 17.0
    model.k, model.extra = 1.0, 10.0
    assert slope(1.0) == 19.0
    assert pickle.loads(pickle.dumps(slope))(1.0) == 19.0


class Spring(NamedTuple):
    k: float

    def energy(self, x):
        return self.k * x * x


@dataclasses.dataclass
class Sum:  # which has no hash
    w: float

    def __call__(self, x):
        return sum([self.w * x**i for i in range(3)])


@jitclass([("k", numba.float64)])
class Compiled:
    def __init__(self, k):
        self.k = k

    def energy(self, x):
        return self.k * x * x


SPRING, LAYERS = Spring(3.0), (Model(1.0).energy, Model(2.0).energy)


def stacked(x):
    for layer in LAYERS:
        x = layer(x)
    return x


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "slope"),
    [
        (lambda: Child(2.0).energy, 9.0),
        (lambda: Model.shifted, 2.0),
        (lambda: partial(Model(2.0).repeated, n=3), 8.0),
        (lambda: lambda x: SPRING.energy(x) + SPRING[0] * x, 9.0),
        (lambda: Sum(2.0), 6.0),
        (lambda: Compiled(4.0).energy, 8.0),
        (lambda: stacked, 64.0),
        (lambda: partial(grad(Model(2.0))), 8.0),
        (lambda: scipy.special.gammaln, -np.euler_gamma),
        (lambda: lambda x: scipy.special.ndtr(x - 1), 1 / math.sqrt(2 * math.pi)),
        (lambda: math.sin, math.cos(1.0)),
        (lambda: partial(np.multiply, 3.0), 3.0),
    ],
)
def test_kinds_of_callable(make, slope):
    assert grad(make())(1.0) == pytest.approx(slope)


def test_a_partial_compiles_once_for_all_its_floats():
    def loss(k):
        bound = partial(power, k=k)
        return lambda x: bound(x) + bound(x, k=1.0)

    assert (grad(partial(power, k=2.0))(1.0), grad(loss(2.0))(1.0)) == (4.0, 6.0)
    assert grad(partial(power, 3.0))(1.0) == 9.0
    with nothing_compiles():
        assert (grad(partial(power, k=3.0))(1.0), grad(loss(3.0))(1.0)) == (6.0, 8.0)
        assert grad(partial(power, 2.0))(1.0) == 4.0
    assert grad(partial(lambda x, k, y: k * x * y, k=2.0))(1.0, y=3.0) == 6.0
    with pytest.raises(rv.ActivityError, match=r"bound to `power`.*\n.*\[arg-count\]"):
        grad(partial(power, j=1.0))(1.0)


def density(x, k=2.0):
    return k * np.sum(x * x) if isinstance(x, np.ndarray) else float(f"{k * x * x:.17g}")


def squares(x):
    return np.sum(x * x)


overload(density)(lambda x, k=2.0: lambda x, k=2.0: k * x * x)
overload(squares)(lambda x: (lambda x: x * x) if isinstance(x, numba.types.Float) else None)


def test_an_overload_serves_the_types_that_it_takes_and_the_body_the_rest():
    assert grad(density)(1.5) == 6.0
    assert_allclose(grad(squares)(np.ones(2)), 2.0)


@vectorize(["f8(f8, f8)"])
def price(s, v):
    return s * v * v


@guvectorize(["void(f8[:], f8[:], i4, f8[:], f8[:])"], "(n),(),()->(n),()")
def moments(x, k, n, scaled, total):
    for i in range(len(x)):
        scaled[i] = k[0] * x[i] ** n
    total[0] = scaled.sum()


def test_a_ufunc():
    assert grad(price, (0, 1))(2.0, 3.0) == (9.0, 12.0)
    value, tangent = rv.jvp(price, (np.ones(2), 3.0), (None, 1.0))
    assert_allclose([value, tangent], [[9, 9], [6, 6]])


@pytest.mark.slow
def test_a_gufunc_broadcasts_converts_and_makes_its_outputs():
    x, k = np.arange(6, dtype=np.float32).reshape(3, 2).T, np.array([[1.0], [2.0], [3.0], [4.0]])
    value, (scaled, total) = rv.jvp(moments, (x, k, 2), (np.ones_like(x), None, None))
    for got, wanted in zip(value, moments(x, k, 2), strict=True):
        assert_allclose(got, wanted, strict=True)
    assert_allclose(scaled, 2 * k[..., None] * x)
    assert_allclose(total, scaled.sum(-1))
    with pytest.raises(ValueError, match="operands of `moments` do not match"):
        rv.jvp(moments, (x, np.ones((4, 3)), 2), (np.ones_like(x), None, None))
    assert grad(lambda k: moments(np.ones(3), k, 2)[1])(2.0) == 3.0


@pytest.mark.slow
def test_a_gufunc_with_no_signatures_fills_the_output_that_it_is_given():
    @guvectorize("(n)->(n)")
    def cubes(x, y):
        y[:] = x**3

    x, dx, y = np.full((2, 2), 2.0), np.zeros((2, 2)), np.zeros((2, 2))
    autodiff(Reverse, cubes, rv.Const, Duplicated(x, dx), Duplicated(y, np.ones((2, 2))))
    assert_allclose([y, dx], [x**3, 3 * x**2])


@pytest.mark.slow
def test_a_method_with_a_rule_follows_its_object_and_so_does_the_rule():
    def doubled(dx):
        return 2 * dx

    model = Model(2.0)
    rv.define_jvp(model.energy, lambda x, dx: (model.energy(x[0]), doubled(model.k * dx[0])))
    direct, of_caller = rv.value_and_grad(model.energy), grad(model)
    assert (direct(3.0), of_caller(3.0)) == ((36.0, 4.0), 4.0)
    model.k = 1.0
    assert (direct(3.0), of_caller(3.0)) == ((18.0, 2.0), 2.0)


@pytest.mark.slow
def test_every_entry_point_takes_a_method():
    model = Model(2.0)
    slope = grad(model.energy)
    assert autodiff(Reverse, model.energy, Active(1.0)) == (8.0,)
    assert rv.hessian(model.energy)(1.0) == 8.0
    assert rv.vjp(model.energy, 1.0)[1](1.0) == (8.0,)
    assert njit(lambda x: slope(x) + grad(model)(x))(1.0) == 16.0
    rv.check_reverse(model.energy, Active(1.0))
    copy = pickle.loads(pickle.dumps(slope))
    model.k = 1.0
    assert (copy(1.0), slope(1.0)) == (8.0, 4.0)
    with pytest.raises(rv.ActivityError, match=r"a Model has no shadow"):
        autodiff(Reverse, Duplicated(model, Model(0.0)), 1.0)


class Stateful(Model):
    def counts(self, x):
        self.k += 1.0
        return x

    def looks(self, x):
        return x if hasattr(self, "log") else -x

    def tests(self, x):
        return x if self.log else -x

    def compares(self, x):
        return x if self.inner is self.inner else -x


@pytest.mark.parametrize("name", ["counts", "looks", "tests", "compares"])
def test_what_only_python_can_do_with_an_object_is_refused(name):
    with pytest.raises(rv.CompilationError, match=f"`Stateful.{name}`"):
        grad(getattr(Stateful(1.0), name))(1.0)


SCRIPT = """
import functools, sys
import numba, revertase
from numba.core import event

def helper(model, x):
    return model.count * x

class Model:
    k, count, power = float(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
    def energy(self, x, shift):
        return self.k * (x + shift) ** self.power + helper(self, x)

with event.install_recorder("numba:compile") as recorder:
    print(revertase.grad(functools.partial(Model().energy, shift=1.0), cache=True)(1.0))
print(any(each.data["dispatcher"].py_func.__name__ == "energy" for _, each in recorder.buffer))
"""


@pytest.mark.slow
def test_the_disk_cache_tells_constant_attributes_apart(tmp_path):
    def run(*values):
        command = [sys.executable, str(script), *map(str, values)]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()

    (script := tmp_path / "model.py").write_text(SCRIPT)
    assert run(1, 1, 2) == ["5.0", "True"]
    assert run(2, 1, 2) == ["9.0", "False"]
    assert run(2, 2, 2) == ["10.0", "True"]
    assert run(2, 2, 3) == ["26.0", "True"]


@pytest.mark.slow
def test_a_kernel_with_its_attributes_compiled_in_can_be_pickled():
    kernel = frozen(partial(Model(2.0).repeated, n=3))
    stream = pickle.dumps(grad(kernel))
    invalidate(Change.RULE)  # which forgets the kernels, as another process has
    _known.clear()
    assert pickle.loads(stream)(1.0) == 8.0


def flexible(x, weights=None, axis=-1, verbose=False):
    if axis != -1 or verbose:
        x = np.rollaxis(x, axis)
    if np.isscalar(x):
        return x * x
    if isinstance(weights, (list, np.ndarray)):
        x = x * weights
    elif isinstance(weights, Model):
        return weights.unknown(x)
    return (x * x).sum()


def test_a_test_of_an_arguments_type_rules_out_the_other_branch():
    assert grad(flexible)(3.0) == 6.0
    assert_allclose(grad(flexible)(np.ones(2)), 2.0)
    assert_allclose(grad(partial(flexible, weights=np.full(2, 2.0)))(np.ones(2)), 8.0)


def test_a_test_in_a_loop_sees_each_value():
    def doubled_once(x, is_first=True):
        for _ in range(3):
            if is_first:
                x = 2 * x
            is_first = False
        return x

    assert grad(doubled_once)(1.0) == 2.0


def test_hasattr_gives_pythons_answer_or_none():
    assert_allclose(grad(lambda x: x[0] if hasattr(x, "__len__") else -x[0])(np.ones(1)), 1.0)
    with pytest.raises(rv.CompilationError, match="would not find '__len__'"):
        grad(lambda x: x[0] if hasattr(2 * x, "__len__") else -x[0])(np.ones(1))


class Scratch:
    def __init__(self):
        self.work = np.zeros(2)
        self.layers = (Model(1.0), Model(2.0))

    size = property(lambda self: len(self.work))
    total = property(lambda self: self.work.sum())

    def fill(self, x):
        self.work[:] = x

    def squares(self):
        return (self.work**2).sum()

    def by_method(self, x):
        self.fill(x)
        return self.size * self.squares() + self.layers[1](x)

    def by_property(self, x):
        self.fill(x)
        return self.total

    def listed(self):
        return sum([self.work[i] for i in range(2)])

    def by_comprehension(self, x):
        self.fill(x)
        return self.listed()


@pytest.mark.slow
def test_a_write_to_an_attribute_is_seen_or_refused():
    scratch = Scratch()
    assert rv.value_and_grad(scratch.by_method)(1.0) == (12.0, 16.0)
    assert not scratch.work.any()
    for method in (scratch.by_property, scratch.by_comprehension):
        with pytest.raises(rv.NotDifferentiableError, match=r"may write `self\.work`"):
            grad(method)(1.0)
    assert grad(lambda x: x * (scratch.total + scratch.squares() + 1))(1.0) == 1.0


def test_a_list_is_read_afresh_unless_a_tuple_would_act_otherwise():
    def polynomial(x, terms):
        return terms[0] * x + terms[1] * x * x

    terms, index = [1.0, 2.0], [0, 0]
    slope = grad(partial(polynomial, terms=terms))
    assert slope(1.0) == 5.0
    with nothing_compiles():
        terms[0] = 2.0
        assert slope(1.0) == 6.0
    assert_allclose(grad(lambda x: x[index].sum())(np.ones((1, 1))), 2.0)
    with pytest.raises(rv.CompilationError, match="reads a Python list"):
        grad(lambda x: x[0, 0] if isinstance(terms, list) else 0.0)(np.ones((1, 1)))
