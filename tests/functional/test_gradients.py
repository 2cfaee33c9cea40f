"""`grad`, `value_and_grad`, `jvp` and `vjp` from Python."""

import pickle
from collections import namedtuple

import numpy as np
import pytest
from numba import float64, literally, njit, typed
from numba.experimental import jitclass
from numpy.testing import assert_allclose, assert_array_equal

import revertase as rv

Model = namedtuple("Model", "scale weights count")


@njit
def cubes(x, k=2.0, *, shift=0.0):
    total = 0.0
    for value in x.flat:
        total += k * (value + shift) ** 3
    return total


@njit
def square_then_dot(x, y):
    total = 0.0
    for i in range(len(x)):
        x[i] *= x[i]
        total += x[i] * y[i]
    return total


@njit
def scaled(x, k, count):
    out = np.empty(count)
    for i in range(count):
        out[i] = k * x[i] ** 2
    return out, k * k, count


def test_keywords_defaults_and_argnums():
    x = np.array([1.0, 2.0])
    assert_allclose(rv.grad(cubes)(x), 6 * x**2)
    assert_allclose(rv.grad(cubes)(shift=1.0, x=x), 6 * (x + 1) ** 2)
    assert rv.grad(cubes, 1)(x) == rv.grad(cubes, -1)(x, 5) == 9.0
    value, (dk, dx) = rv.value_and_grad(cubes, argnums=(1, 0))(x, k=1.0)
    assert (value, dk, dx.tolist()) == (9.0, 9.0, [3.0, 12.0])


def test_star_arguments_and_integers():
    assert rv.grad(lambda *xs: xs[0] * xs[1] ** 2, (0, -1))(2, 3) == (9.0, 12.0)


def read_only(x):
    x.flags.writeable = False
    return x


@pytest.mark.parametrize(
    "x",
    [
        np.asfortranarray(np.arange(6.0).reshape(2, 3)),
        np.arange(12.0).reshape(3, 4)[::-1, ::2],
        np.broadcast_to(np.arange(3.0), (2, 3)),
        read_only(np.arange(3.0)),
        np.arange(3, dtype=np.float32),
        np.zeros(0),
        np.array(2.0),
    ],
    ids=["fortran", "strided", "broadcast", "read-only", "float32", "empty", "0-d"],
)
def test_kinds_of_array(x):
    gradient = rv.grad(cubes)(x)
    assert_array_equal(gradient, np.asarray(6 * x**2), strict=True)
    assert gradient.flags.writeable


def test_structures_and_complex_numbers():
    def f(model, z):
        total = 0.0
        for i in range(model.count):
            total += model.scale * model.weights[0][i] * model.weights[1]
        return total + abs(z) ** 2

    model, z = rv.grad(f, (0, 1))(Model(2.0, (np.array([1.0, 4.0]), 3.0), 2), 1 + 2j)
    assert type(model) is Model
    assert (model.scale, model.weights[0].tolist(), model.weights[1]) == (15.0, [6.0, 6.0], 10.0)
    assert z == pytest.approx(2 + 4j)


def test_a_count_among_scalars_stays_an_integer():
    def f(pair):
        return np.full(pair[1], pair[0]).sum()

    assert rv.grad(f)((2.0, 3))[0] == 3.0


def test_aux_may_be_anything():
    def f(x):
        return x[0] * x[1], ("label", x[::-1], 7)

    x = np.array([2.0, 3.0])
    (value, (label, view, number)), gradient = rv.value_and_grad(f, has_aux=True)(x)
    assert (value, label, view.tolist(), number) == (6.0, "label", [3.0, 2.0], 7)
    assert gradient.tolist() == rv.grad(f, has_aux=True)(x)[0].tolist() == [3.0, 2.0]
    assert np.shares_memory(view, x)  # what is only read is not copied


def test_written_arguments_are_copied_with_their_overlap():
    x, y = np.array([1.0, 2.0, 3.0]), np.array([4.0, 5.0, 6.0])
    f = rv.value_and_grad(square_then_dot)
    assert_allclose(f(x, y)[1], 2 * x * y)
    value, gradient = f(x, x)
    assert value == 98.0
    assert_allclose(gradient, 4 * x**3)
    value, gradient = f(x[1:], x[:-1])  # x1^2 x0 + x2^2 x1^2
    assert (value, gradient.tolist()) == (40.0, [40.0, 24.0])
    assert rv.jvp(square_then_dot, (x, x), (y, y)) == (98.0, 4 * x**3 @ y)
    assert_allclose(rv.vjp(square_then_dot, x, x)[1](1.0)[1], 4 * x**3)
    with pytest.raises(rv.ActivityError, match="their tangents differ"):
        rv.jvp(square_then_dot, (x, x), (y, 2 * y))
    assert (x.tolist(), y.tolist()) == ([1, 2, 3], [4, 5, 6])


def test_scratch_and_counters_are_left_alone():
    def f(x, scratch, calls):
        calls[0] += 1
        scratch[0] = x * x
        return scratch[0] * calls[0]

    scratch, calls = np.zeros(1), np.ones(1, np.int64)
    assert rv.grad(f)(3.0, scratch, calls) == 12.0
    assert (scratch[0], calls[0]) == (0.0, 1)


def test_an_array_that_is_only_read_may_be_passed_twice():
    x = np.array([3.0])
    dx, dy = rv.grad(lambda x, y: x[0] * y[0] ** 2, (0, 1))(x, x)
    assert (dx[0], dy[0]) == (9.0, 18.0)


def test_a_written_list_is_copied():
    def f(x, log):
        log.append(1)
        return x * len(log)

    log = typed.List([0])
    assert rv.grad(f)(1.0, log) == 2.0
    assert list(log) == [0]


@pytest.mark.filterwarnings("ignore::numba.NumbaPendingDeprecationWarning")
def test_lists_have_gradients():
    assert rv.grad(lambda xs: xs[0] * xs[1])([2.0, 3.0]) == [3.0, 2.0]

    @njit
    def extend_first(xs):
        xs.append(5.0)
        return rv.grad(lambda ys: ys[0] * ys[-1])(xs)

    assert extend_first([2.0]) == [5.0, 2.0]


def test_an_object_is_shadowed_and_left_as_it_was():
    @jitclass([("mass", float64), ("speed", float64[::1])])
    class Body:
        def __init__(self, mass, speed):
            self.mass, self.speed = mass, speed

    @njit
    def energy(body):
        body.speed[0] *= 2.0
        return body.mass * body.speed[0] ** 2

    body = Body(3.0, np.array([1.0]))
    for gradient in (rv.grad(energy)(body), rv.vjp(energy, body)[1](1.0)[0]):
        assert (gradient.mass, gradient.speed[0]) == (4.0, 24.0)
    assert rv.jvp(energy, (body,), (body,)) == (12.0, 36.0)
    assert (body.mass, body.speed[0]) == (3.0, 1.0)


def test_a_kernel_that_wants_a_literal():
    def f(x, n):
        return x * (1.0, 2, 3.0)[literally(n)]

    assert [rv.grad(f)(1.0, n) for n in (1, 2)] == [2.0, 3.0]


def test_jvp_takes_tangents_of_any_layout_and_dtype():
    x = np.array([1.0, 2.0, 3.0])
    value, tangent = rv.jvp(scaled, (x, 2, 2), (np.arange(6)[::2], 1.0, 0))
    assert (value[0].tolist(), value[1:]) == ([2.0, 8.0], (4, 2))
    assert (tangent[0].tolist(), tangent[1:]) == ([1.0, 20.0], (4.0, None))


def test_jvp_constants_and_misfits():
    x = np.array([1.0, 2.0])
    assert rv.jvp(cubes, [x, 1.0], [x, None]) == (9.0, 27.0)
    with pytest.raises(rv.ActivityError, match="`x` and its tangent differ in shape"):
        rv.jvp(cubes, (x, 1.0), (np.ones(3), None))
    with pytest.raises(rv.ActivityError, match=r"`x` is array.*but its tangent is float64"):
        rv.jvp(cubes, (x,), (1.0,))
    with pytest.raises(rv.ActivityError, match="tuples of one length"):
        rv.jvp(cubes, (x,), ())
    with pytest.raises(rv.ActivityError, match="`count` is used as an integer"):
        rv.jvp(scaled, (x, 2.0, 2), (x, 1.0, 1))


def test_a_pullback_is_repeatable_and_outlives_the_arguments():
    x = np.array([1.0, 2.0, 3.0])
    (out, square, count), pullback = rv.vjp(scaled, x, 2.0, 2)
    x[:] = np.nan
    first = pullback((np.array([1.0, 0.0]), 0.0, None))
    second = pullback((np.array([0.0, 1.0]), 1.0, None))
    assert (out.tolist(), square, count) == ([2.0, 8.0], 4.0, 2)
    assert (first[0].tolist(), first[1:]) == ([4.0, 0.0, 0.0], (1.0, None))
    assert (second[0].tolist(), second[1:]) == ([0.0, 8.0, 0.0], (8.0, None))


def test_derived_functions_are_shared_and_pickled():
    assert rv.grad(cubes) is rv.grad(cubes, np.int64(0))
    copy = pickle.loads(pickle.dumps(rv.grad(rv.grad(lambda x: x**3))))
    assert copy(2.0) == 12.0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rv.grad(cubes)(np.ones(3, bool)), "`x` is an array of bool, which has no deriv"),
        (lambda: rv.grad(cubes)(object()), "`x`, object, has a type that Numba cannot take"),
        (lambda: rv.grad(cubes, 3)(np.ones(1)), "argnums=3, but was called with 1 argument"),
        (lambda: rv.grad(cubes, (0, -1))(np.ones(1)), "names an argument twice"),
        (lambda: rv.grad(cubes, "x"), "`argnums` is 'x'"),
        (lambda: rv.grad(lambda x: x)(np.ones(2)), "needs a real scalar. Use jacobian or vjp"),
        (lambda: rv.grad(lambda x: x, has_aux=True)(1.0), "needs a pair"),
        (lambda: rv.grad(3), "`f` has type int"),
    ],
)
def test_errors(call, message):
    with pytest.raises(rv.ActivityError, match=message):
        call()


def test_the_kernels_own_exception_propagates():
    with pytest.raises(ZeroDivisionError):
        rv.grad(lambda x: 1.0 / x)(0.0)


def test_a_later_rule_reaches_an_existing_gradient():
    @njit
    def f(x):
        return x * x

    gradient = rv.grad(f)
    assert gradient(3.0) == 6.0
    rv.define_vjp(f, lambda x: (x * x, x), lambda saved, seed: (-seed,))
    assert gradient(3.0) == -1.0
