"""Rules, `inactive` and `stop_gradient` leave alone what a kernel does: views, writes and `try`."""

import ctypes

import numpy as np
import pytest
from numba import carray, njit, objmode, prange, typed, types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.testing import assert_allclose

import revertase as rv
from revertase import RuleError, define_jvp, define_vjp, inactive, stop_gradient

pytestmark = pytest.mark.slow

X = np.array([2.0, 3.0, 5.0, 7.0])


def check(f, gradient, *rest):
    """The kernel's own value, and `gradient` in reverse mode and as a forward batch."""
    value = f(X.copy(), *rest)
    shadow = np.zeros(4)
    _, found = rv.autodiff(rv.ReverseWithPrimal, f, rv.Duplicated(X.copy(), shadow), *rest)
    assert_allclose([found, *shadow], [value, *gradient])
    lanes = rv.BatchDuplicated(X.copy(), tuple(np.eye(4)))
    tangents, found = rv.autodiff(rv.ForwardWithPrimal, f, lanes, *rest)
    assert_allclose([found, *tangents], [value, *gradient])


head, odd = njit(lambda x: x[:2]), njit(lambda x: x[1::2])
define_jvp(head, lambda p, t: (p[0][:2].copy(), t[0][:2]))
define_jvp(odd, lambda p, t: (p[0][1::2], t[0][1::2]))
reverse = njit(lambda x: x)
define_jvp(reverse, lambda p, t: (p[0], -t[0]))
row = inactive(njit(lambda w, i: w[i]))


@pytest.mark.parametrize(("view", "scaled"), [(head, [3, 3, 1, 1]), (odd, [1, 3, 1, 3])])
def test_a_write_through_a_view(view, scaled):
    @njit
    def f(x):
        y = x * x
        part = view(y)
        part *= 3.0
        return y.sum()

    check(f, 2 * X * scaled)
    if view is head:
        assert_allclose(rv.hessian(f)(X), 2 * np.diag(scaled))


def test_a_write_under_two_views():
    @njit
    def f(x):
        first, second = head(x), odd(x)
        x[0] *= x[2]
        first[1] = x[3] * x[3]
        return first[0] + second[0]

    check(f, [5, 0, 2, 14])


def test_two_results_that_share_memory():
    @njit
    def pair(x):
        y = 2 * x
        return y[:3], y[1:]

    define_jvp(pair, lambda p, t: (pair(p[0]), (2 * t[0][:3], 2 * t[0][1:])))

    @njit
    def f(x):
        low, high = pair(x)
        low[1] *= x[0]
        return high.sum()

    check(f, [6, 4, 2, 2])


def test_a_view_keeps_its_rule_while_its_source_changes():
    @njit
    def f(x):
        y = x.copy()
        turned = reverse(y)
        for i in range(len(y)):
            y[i] += 3 * turned[i]
        return y.sum()

    check(f, [-2] * 4)


def test_a_view_of_the_last_step_reaches_the_argument():
    @njit
    def f(x):
        y = x
        for _ in range(3):
            y = head(y)
            y *= 2.0
        return x.sum()

    check(f, [8, 8, 1, 1])


def test_a_function_that_returns_what_it_mutates():
    @njit
    def double(y):
        y *= 2.0
        return y

    def rule(primals, tangents):
        tangents[0][:] *= 2.0
        return double(primals[0]), tangents[0]

    define_jvp(double, rule, mutates="y")

    @njit
    def f(x):
        y = double(double(x))
        y[0] = 0.0
        return x.sum()

    check(f, [0, 4, 4, 4])


def test_stop_gradient_follows_writes_both_ways():
    @njit
    def f(x):
        held = stop_gradient(x)
        held[0] = x[3]
        x[1] *= 10.0
        return (held * x).sum()

    check(f, [0, 300, 5, 21])


def test_a_stopped_temporary_is_a_variable_like_any_other():
    @njit
    def f(x):
        total = 0.0
        for y in [stop_gradient(k * x) for k in range(3)]:
            y += x
            total += y.sum()
        return total

    check(f, [3] * 4)


def test_an_inactive_view_of_constants_is_no_copy():
    @njit
    def f(x, w, addresses):
        row(w, 1)[0] = 5.0
        addresses[0] = stop_gradient(w).ctypes.data
        return x[0] * w[1, 0]

    w, addresses = np.ones((2, 2)), np.zeros(1, np.uint64)
    _, value = rv.autodiff(rv.ReverseWithPrimal, f, rv.Duplicated(X, np.zeros(4)), w, addresses)
    assert (value, w[1, 0], addresses[0]) == (10, 5, w.ctypes.data)


def test_active_data_written_through_an_inactive_view():
    @njit
    def f(x):
        w = np.zeros((2, 4))
        for i in range(2):
            row(w, i)[:] = x * (i + 1)
        return w.sum()

    check(f, [3] * 4)


def test_what_one_order_holds_constant_is_still_stopped_in_the_next():
    inner = rv.grad(njit(lambda x, w: x * (stop_gradient(w) * w).sum()))
    assert_allclose(rv.grad(njit(lambda w: inner(1.0, w)))(X), X)


def test_a_view_of_foreign_memory():
    buffer = np.zeros(2)
    address = buffer.ctypes.data

    @intrinsic
    def pointer(_, number):
        return types.voidptr(number), lambda c, b, s, args: b.inttoptr(args[0], cgutils.voidptr_t)

    state = inactive(njit(lambda: carray(pointer(address), 2, np.float64)))

    @njit
    def f(x):
        state()[0] = 4.0
        return x * state()[0]

    assert rv.value_and_grad(f)(2.0) == (8.0, 4.0)
    assert buffer[0] == 4.0


def test_a_result_from_python_may_be_written():
    @njit
    def twice(x):
        with objmode(y="float64[::1]"):
            y = 2 * x
        return y

    define_jvp(twice, lambda p, t: (twice(p[0]), 2 * t[0]))

    @njit
    def f(x):
        y = twice(x)
        y *= x
        return y.sum()

    check(f, 4 * X)


def test_a_write_that_cannot_be_followed_is_refused():
    @njit(parallel=True)
    def f(x):
        part = head(x)
        for i in prange(2):
            part[i] *= 3.0
        return x.sum() + part[0]

    with pytest.raises(RuleError, match="rule-view"):
        rv.grad(f)(X)


def test_an_item_of_a_container_is_refused_only_if_it_is_written():
    first = inactive(njit(lambda items: items[0]))

    @njit
    def f(x, items):
        item = first(items)
        items[0][0] = 9.0
        return x * item[0]

    items = typed.List([X.copy()])
    assert rv.grad(njit(lambda x, items: x * first(items)[0]))(1.0, items) == 2.0
    with pytest.raises(RuleError, match="rule-view"):
        rv.grad(f)(1.0, items)


def test_a_new_array_in_each_step_is_no_write_to_the_last():
    @njit
    def f(x, matrix):
        y, total = x, 0.0
        for _ in range(2):
            held = stop_gradient(y)
            y = matrix @ y
            total += held @ y
        return total

    check(f, 10 * X, 2 * np.eye(4))


@pytest.mark.parametrize("is_parallel", [False, True])
def test_active_data_that_is_only_read_is_stopped_in_place(is_parallel):
    @njit(parallel=is_parallel)
    def f(x, addresses):
        held, total = stop_gradient(x), 0.0
        addresses[0] = held.ctypes.data == x.ctypes.data
        for i in prange(len(x)):
            total += held[i] * x[i] ** 2
        return total

    addresses = np.zeros(1, bool)
    check(f, 2 * X**2, addresses)
    assert addresses[0]
    assert_allclose(rv.hessian(f)(X, addresses), 2 * np.diag(X))


def test_views_in_a_checkpointed_loop_and_in_split_mode():
    @njit
    def f(x):
        y = x.copy()
        for _ in rv.checkpointed_range(5, 2):
            part = odd(y)
            part *= 2.0
        return y.sum()

    check(f, [1, 32, 1, 32])
    assert_allclose(rv.vjp(f, X)[1](1.0)[0], [1, 32, 1, 32])


@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
def test_a_column_of_other_floats(dtype):
    column = njit(lambda a, j: a[:, j])
    define_vjp(
        column, lambda a, j: (column(a, j), a), lambda a, seed: (np.outer(seed, X[:2] - 2), None)
    )

    @njit
    def f(a):
        column(a, 1)[1] *= 3
        return a.sum().real

    assert_allclose(rv.grad(f)(np.ones((2, 2), dtype)), [[1, 1], [1, 3]])


def attempt(g):
    @njit
    def f(x):
        try:
            total = g(x)
        except Exception:
            total = -x[0]
        return total + (x * x).sum()

    return f


@njit
def positive(x):
    if x[0] > 1:
        raise ValueError("its own")
    return x[0]


def test_the_function_s_own_exception_is_caught():
    define_jvp(positive, lambda p, t: (positive(p[0]), t[0][0]))
    check(attempt(positive), 2 * X - [1, 0, 0, 0])
    inverse = njit(lambda x: 1 / (x[0] - 2))
    define_jvp(inverse, lambda p, t: (1 / (p[0][0] - 2), -t[0][0] / (p[0][0] - 2) ** 2))
    check(attempt(inverse), 2 * X - [1, 0, 0, 0])


def test_a_caught_call_has_its_effects_once_and_no_adjoint():
    @njit
    def counted(x, count):
        count[0] += 1
        if x > 1:
            raise ValueError("its own")
        return x

    define_vjp(counted, lambda x, n: (counted(x, n), None), lambda _, seed: (seed, None))

    @njit
    def f(x):
        count = np.zeros(1, np.int64)
        try:
            result = counted(x, count)
        except Exception:
            result = x * x * x
        return result * count[0]

    assert rv.value_and_grad(f)(2.0) == (8.0, 12.0)
    assert rv.grad(rv.grad(f))(2.0) == 12.0


@pytest.mark.parametrize("mode", ["grad", "jacobian", "hessian"])
def test_an_exception_of_the_rule_alone_is_not_caught(mode):
    root = njit(lambda x: np.sqrt(x[0] - 2))
    define_jvp(root, lambda p, t: (root(p[0]), t[0][0] / (2 * root(p[0]))))
    with pytest.raises(ZeroDivisionError):
        getattr(rv, mode)(attempt(njit(lambda x: root(x))))(X)


def test_a_refusal_is_not_caught():
    square = njit(lambda x: x * x)
    define_jvp(square, lambda p, t: (square(p[0]), (2 * p[0] * t[0])[:1]))
    with pytest.raises(RuleError, match="rule-result"):
        rv.jvp(attempt(njit(lambda x: square(x).sum())), (X,), (X,))


def test_the_refusal_of_a_nested_derivative_is_not_caught():
    total = njit(lambda x: (x * x).sum())

    @njit
    def inner(x):
        rv.autodiff(rv.Reverse, total, rv.Duplicated(x, np.zeros(1)))
        return x[0]

    with pytest.raises(rv.ActivityError, match="shadow-mismatch"):
        rv.grad(attempt(inner))(X)


def scaling(limit_before, limit_after):
    @njit
    def scale(y):
        if y[0] > limit_before:
            raise ValueError("early")
        y[0] *= y[1]
        if limit_after and y[0] > limit_after:
            raise ValueError("late")
        return 0.0

    def rule(primals, tangents):
        (y,), (dy,) = primals, tangents
        dy[0] = dy[0] * y[1] + y[0] * dy[1]
        return scale(y), 0.0

    define_jvp(scale, rule, mutates="y")
    return scale


def test_a_function_that_raises_before_it_writes_is_caught():
    check(attempt(scaling(1, 0)), 2 * X - [1, 0, 0, 0])


def test_one_that_raises_after_is_refused_only_if_it_is_caught():
    scale = scaling(10, 1)
    with pytest.raises(RuleError, match="after writing"):
        rv.grad(attempt(scale))(X)
    with pytest.raises(RuleError, match="after writing"):
        rv.jvp(attempt(scale), (X,), (X,))
    with pytest.raises(ValueError, match="late"):
        rv.grad(scale)(X)


def test_tangents_pass_through_inactive_functions():
    times, square = inactive(njit(lambda a, b: a * b)), njit(lambda x: x * x)

    def rule(primals, tangents):
        slope = times(stop_gradient(primals[0]), 2.0)
        return square(primals[0]), stop_gradient(times(tangents[0], 1.0)) * slope

    define_jvp(square, rule)
    f = njit(lambda x: square(x).sum())
    check(f, 2 * X)
    assert not rv.hessian(f)(X).any()  # the slope is still stopped


def test_tangents_that_reach_inactive_foreign_code_are_refused():
    same = inactive(ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(lambda x: x))
    square = njit(lambda x: x * x)
    define_jvp(square, lambda p, t: (square(p[0]), same(2 * p[0]) * t[0]))
    assert rv.grad(square)(3.0) == 6.0
    define_jvp(square, lambda p, t: (square(p[0]), 2 * p[0] * same(t[0])))
    with pytest.raises(RuleError, match="cannot be transposed"):
        rv.grad(square)(3.0)


@pytest.mark.parametrize(
    "rule",
    [
        lambda p, t: (p[0], t[0] * t[0]),
        lambda p, t: (p[0], t[0] + 1.0),
        lambda p, t: (p[0], np.abs(t[0])),
        lambda p, t: (p[0], np.minimum(t[0], 0.5)),
    ],
)
def test_a_rule_that_is_not_linear_is_not_transposed(rule):
    same = njit(lambda x: x + 0.0)
    define_jvp(same, rule)
    with pytest.raises(rv.NotDifferentiableError, match="rule-nonlinear"):
        rv.grad(njit(lambda x: same(x).sum()))(X)


def test_a_rule_may_scale_its_tangents_by_their_norm():
    def rule(primals, tangents):
        norm = np.sqrt((tangents[0] ** 2).sum())
        return primals[0], tangents[0] / norm * norm

    same = njit(lambda x: x + 0.0)
    define_jvp(same, rule)
    assert_allclose(rv.grad(njit(lambda x: (same(x) ** 2).sum()))(X), 2 * X)


@pytest.mark.parametrize("mutates", [(), "a"])
def test_a_visible_write_that_mutates_leaves_out(mutates):
    @njit
    def both(a, b):
        b *= 2.0

    define_jvp(both, lambda p, t: (both(*p), None), mutates=mutates)

    @njit
    def f(x):
        both(x.copy(), x)
        return x.sum()

    with pytest.raises(RuleError, match="writes to its argument `b`"):
        rv.grad(f)(X)


def test_an_inactive_function_s_write_is_seen_whatever_it_promises():
    @njit
    def bump(w):
        w[0] += 1.0

    inactive(bump, mutates=())

    @njit
    def f(x):
        w, total = np.ones(1), 0.0
        for i in range(4):
            total += x[i] * w[0]
            bump(w)
        return total

    check(f, [1, 2, 3, 4])


def test_a_second_derivative_through_a_rule_that_adds_to_a_strided_shadow():
    @njit
    def squares(x):
        return x * x

    rv.define_vjp(squares, lambda x: (squares(x), x.copy()), lambda x, seed: (2 * x * seed,))

    @njit
    def f(x):
        own = np.empty(len(x))
        own[:] = 0.0
        own += x
        return squares(own[::2]).sum()

    x = np.array([1.0, 2.0, 3.0])
    slope = rv.grad(f)
    assert_allclose(rv.grad(njit(lambda x: slope(x).sum()))(x), [2, 0, 2])
