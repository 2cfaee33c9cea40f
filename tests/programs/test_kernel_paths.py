"""A derivative takes its kernel's path: math that decides something, hashes, and odd sizes."""

import math

import numpy as np
import pytest
from numba import njit

import revertase as rv
from revertase.host.vector_math import vector_functions

TINY = np.full(19, 1e-7)  # the vector `log10` of this is below -7


@njit
def decades(w, x):
    total = 0.0
    for i in range(len(x)):
        total += w[i] * np.floor(np.log10(x[i]))
    return total


@njit
def decades_through_memory(w, x):
    scaled = (np.log10(x) * 4.0).copy()
    return (w * np.floor(scaled / 4.0)).sum()


@njit
def decades_as_integers(w, x):
    return (w * ((np.log10(x) + 8.0).astype(np.int64) - 8)).sum()


@njit
def decades_by_product(w, x):
    return (w * np.floor(np.eye(len(x)) @ np.log10(x))).sum()


@njit
def floor_after(values, calls):
    return np.floor(values) if calls == 0 else floor_after(values, calls - 1)


@njit
def decades_by_recursion(w, x):
    return (w * floor_after(np.log10(x), len(x))).sum()


@rv.inactive
@njit
def floor_unseen(values):
    return np.floor(values)


@njit
def decades_unseen(w, x):
    return (w * floor_unseen(np.log10(x))).sum()


@njit(fastmath=True)
def decades_fast(w, x):
    total = 0.0
    for i in range(len(x)):
        total += w[i] * np.floor(np.log10(x[i]))
    return total


@njit
def decades_replayed(w, x):
    total = 0.0
    for _ in rv.checkpointed_range(4, 2):
        total += 0.25 * (w * np.floor(np.log10(x))).sum()
    return total


DECADES = [
    *(decades, decades_through_memory, decades_as_integers, decades_by_product),
    *(decades_by_recursion, decades_unseen, decades_fast, decades_replayed),
]


@pytest.mark.parametrize("kernel", DECADES, ids=lambda each: each.__name__)
def test_a_rounded_result_is_numbas_own(kernel):
    value, slope = rv.value_and_grad(kernel)(np.ones(19), TINY)
    assert value == -7 * 19
    np.testing.assert_array_equal(slope, -7)


@pytest.mark.slow
def test_a_rounded_result_is_numbas_own_in_every_mode():
    squares = njit(lambda w: decades(w * w, TINY))
    w = np.ones(19)
    assert rv.jvp(squares, (w,), (w,))[1] == -14 * 19
    np.testing.assert_array_equal(rv.vjp(squares, w)[1](1.0)[0], -14)
    np.testing.assert_array_equal(rv.hessian(squares)(w), -14 * np.eye(19))


@njit
def top_three(x):
    threshold, p = np.exp(np.sort(x)[-3]), np.exp(x)
    return (p * (p >= threshold)).sum()


@njit
def top_one(x):
    p = np.tanh(x)
    return (p * (p == np.tanh(x.max()))).sum()


@njit
def root_gap(x):
    return np.sqrt(np.exp(x) - np.exp(x.min())).sum()


@njit
def above_the_least(x):
    return (x * (np.sin(x) - np.sin(x.min()) > 0)).sum()


@pytest.mark.parametrize("dtype", [np.float64, pytest.param(np.float32, marks=pytest.mark.slow)])
@pytest.mark.parametrize("kernel", [top_three, top_one, root_gap, above_the_least])
def test_a_threshold_from_the_data_keeps_its_own_element(kernel, dtype):
    derivative = rv.value_and_grad(kernel)
    for x in np.random.default_rng(0).uniform(0.3, 1.3, (100, 64)).astype(dtype):
        assert derivative(x)[0] == kernel(x)


@pytest.mark.parametrize("function", [np.exp, np.tanh, np.sin])
def test_a_tie_stays_a_tie(function):
    derivative = rv.grad(njit(lambda x: function(x).max()))
    for level in np.linspace(0.3, 1.3, 50):
        assert np.flatnonzero(derivative(np.full(19, level))).tolist() == [0]


@njit
def softmax_after_layer(x):
    features, scores = np.exp(x), np.zeros(len(x))
    for i in range(len(x)):
        feature = features[i]
        for j in range(len(x)):
            scores[j] += (i + j) * feature
    return (scores - scores.max()).sum()


@njit
def log_sum_exp(x):
    return np.log(np.exp(x - x.max()).sum())


@njit
def sigmoids(x):
    total = 0.0
    for i in range(len(x)):
        total += 1.0 / (1.0 + math.exp(-x[i]))
    return total


@njit
def softplus(x):
    return np.log1p(np.exp(x)).sum()


@njit
def layer(x):
    return np.exp(x) @ x


@pytest.mark.parametrize(
    ("kernel", "decides"),
    [(each, False) for each in (log_sum_exp, sigmoids, softplus, layer, softmax_after_layer)]
    + [(root_gap, True)],
)
def test_math_that_decides_nothing_may_run_in_vectors(kernel, decides):
    x = np.ones(8)
    report = rv.explain(rv.Reverse, kernel, rv.Duplicated(x, np.zeros(8)))
    offered = next(each.ir for each in report.passes if each.name == "vector-math")
    assert ("v_exp(" in offered) == ("exp" in vector_functions() and not decides)


# Numba's own code does not always wrap, so the kernel is the only reference. Each is linear.


@njit
def fnv(x, seed):
    total, h = 0.0, seed
    for i in range(len(x)):
        h = (h ^ i) * 1099511628211
        total += x[3 if h < 0 else 0] * (i + 1)
    return total


@njit
def following(state):
    return state * 6364136223846793005 + 1442695040888963407


@njit
def random_signs(x, seed):
    total = 0.0
    for i in range(len(x)):
        seed = following(seed)
        total += -x[i] if seed < 0 else x[i]
    return total


@njit
def random_places(x, seed):
    total, state = 0.0, 5381
    for i in range(len(x)):
        state = state * 1103515245 + 12345
        total += x[(state >> 33) % 7] * (i + seed)
    return total


@njit
def weyl(x, seed):
    total = 0.0
    for i in range(len(x)):
        seed += 0x61C8864680B583EB
        total += x[i] if seed > 0 else 0.0
    return total


@njit
def state_in_memory(x, seed):
    state, total = np.full(1, seed), 0.0
    for i in range(len(x)):
        state[0] = state[0] * 1000003 + i
        total += x[i] if state[0] < 0 else 0.0
    return total


@njit
def with_a_comparison(x, seed):
    total = 0.0
    for i in range(len(x)):
        seed = (seed ^ i) * 1099511628211
        total += max(x[i], -1.0) * (2.0 if seed < 0 else 1.0)
    return total


@njit
def in_a_nest(x, seed):
    total = 0.0
    for row in range(len(x)):
        h = seed + row
        for i in range(len(x)):
            h = (h ^ i) * 1099511628211
            total += x[row if h < 0 else i]
    return total


@njit
def sign_as_index(x, seed):
    total = 0.0
    for i in range(len(x)):
        seed = (seed ^ i) * 1099511628211
        total += x[1 if seed < 0 else 0] * (i + 1)
    return total


HASHES = [sign_as_index, fnv, random_signs, random_places, weyl, state_in_memory, with_a_comparison]
HASHES += [in_a_nest]


@pytest.mark.parametrize("kernel", HASHES)
def test_a_hash_overflows_as_in_the_kernel(kernel):
    x, slope = np.ones(37), [kernel(unit, 5381) for unit in np.eye(37)]
    value, gradient = rv.value_and_grad(kernel)(x, 5381)
    assert value == kernel(x, 5381) == rv.jvp(kernel, (x, 5381), (x, None))[1]
    np.testing.assert_array_equal(gradient, slope)


@pytest.mark.slow
def test_a_hash_overflows_as_in_the_kernel_at_second_order():
    x, slope = np.ones(37), np.array([fnv(unit, 5381) for unit in np.eye(37)])
    hessian = rv.hessian(njit(lambda x: 0.5 * fnv(x, 5381) ** 2))(x)
    np.testing.assert_array_equal(hessian, np.outer(slope, slope))


@pytest.mark.slow
@pytest.mark.parametrize("step", [1, 2])
def test_a_hash_overflows_as_in_the_kernel_for_that_layout(step):
    @njit
    def kernel(x):
        total, h = 0.0, 5
        for i in range(len(x) - 1):
            h = (h ^ i) * 6364136223846793005
            total += x[3 if h < 0 else 0] * (i + 1)
        return total

    def spaced(values):
        return np.repeat(values, step)[::step]

    x, slope = spaced(np.arange(6.0)), [kernel(spaced(unit)) for unit in np.eye(6)]
    value, pullback = rv.vjp(kernel, x)
    assert value == kernel(x) == rv.jvp(kernel, (x,), (x,))[1]
    for gradient in pullback(1.0)[0], rv.grad(kernel)(x), rv.jacobian(kernel)(x):
        np.testing.assert_array_equal(gradient, slope)
    np.testing.assert_array_equal(rv.hessian(kernel)(x), np.zeros((6, 6)))


def with_a_hash(step, weight):
    step, weight = njit(step), njit(weight)

    @njit
    def kernel(x):
        total, h = 0.0, 5
        for i in range(len(x)):
            h = step(h)
            total += x[i] * weight(h)
        return total

    return kernel


@pytest.mark.parametrize(
    ("step", "weight"),
    [
        (lambda h: h * h + 2654435761, lambda h: h & 1023),
        (lambda h: (h * 25214903917 + 11) & (2**48 - 1), lambda h: h >> 17),
    ],
    ids=["square", "mask"],
)
def test_the_low_bits_of_a_hash_are_certain(step, weight):
    states = [5]
    for _ in range(37):
        states.append(step(states[-1]) % 2**64)
    gradient = rv.grad(with_a_hash(step, weight))(np.ones(37))
    assert list(gradient) == list(map(weight, states[1:]))


def with_scratch(size):
    size = njit(size)

    @njit
    def kernel(x, n, m):
        scratch, total = np.zeros(size(n, m)), 0.0
        for i in range(len(x)):
            for a in range(n):
                for b in range(m):
                    scratch[a * m + b] = np.sin(x[i] * (a + b + 1))
            total += np.sin(scratch[0] * x[i])
            scratch[0] = x[i]
        return total

    return kernel


@pytest.mark.parametrize("size", [lambda n, m: n * m, lambda n, m: max(n * m, 0)])
def test_an_array_whose_size_has_two_negative_factors_is_not_scratch(size):
    a, b, c = x = np.array([0.5, 0.7, 0.9])
    first, second = np.cos(a * b), np.cos(b * c)
    slope = [b * first, a * first + c * second, b * second]
    np.testing.assert_allclose(rv.grad(with_scratch(size))(x, -3, -2), slope)


@njit
def flattened(x, like):
    n, m = like.shape
    scratch, total = np.empty(n * m), 0.0
    for i in range(len(x)):
        for a in range(n):
            for b in range(m):
                scratch[a * m + b] = np.sin(x[i] * (a + b + 1))
        for k in range(n * m):
            total += np.sin(scratch[k])
    return total


def test_an_array_whose_size_is_a_product_of_lengths_is_scratch():
    x = np.ones(3)
    report = rv.explain(rv.Reverse, flattened, rv.Duplicated(x, 0 * x), rv.Const(np.ones((2, 2))))
    assert "may carry values" not in str(report) and "reversed as soon as" in str(report)
