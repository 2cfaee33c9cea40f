"""A derivative is summed as precisely as its kernel sums."""

import math
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numba import njit, prange

import revertase as rv
from revertase import Active, Const, Duplicated, Reverse, autodiff

f32 = np.float32
MANY = 3_000_000  # a float32 sum of this many tenths is out by 3%
TENTHS = np.full(MANY, 0.1, f32)
TOTAL = MANY * float(TENTHS[0])
CANCELLING = np.array([1e16, 1.0, 3.0, -1e16, 0.5] * 40)


def close(got, wanted):
    np.testing.assert_allclose(got, wanted, rtol=3e-7)


@njit
def kahan(w, data):
    total = lost = w[0] - w[0]
    for each in data:
        term = w[0] * each - lost
        moved = total + term
        lost = (moved - total) - term
        total = moved
    return total


@njit
def neumaier(w, data):
    total = lost = 0.0
    for i in range(len(data)):
        term = w[i % len(w)] * data[i]
        moved = total + term
        lost += (total - moved) + term if abs(total) >= abs(term) else (term - moved) + total
        total = moved
    return total + lost


@njit
def two_sum(w, data):
    high = low = 0.0
    for each in data:
        term = w * each
        moved = high + term
        part = moved - high
        low += (high - (moved - part)) + (term - part)
        high = moved
    return high + low


def test_a_compensated_float32_sum_keeps_its_precision():
    w = f32([2])
    close(rv.grad(kahan)(w, TENTHS), [TOTAL])
    close(rv.jvp(kahan, (w, TENTHS), (f32([1]), None))[1], TOTAL)


@pytest.mark.parametrize(("kernel", "w"), [(neumaier, np.ones(1)), (two_sum, 1.0)])
def test_a_compensated_sum_survives_cancellation(kernel, w):
    assert kernel(w, CANCELLING) == math.fsum(CANCELLING) == 180
    assert rv.grad(kernel)(w, CANCELLING) == 180
    assert rv.jvp(kernel, (w, CANCELLING), (w, None))[1] == 180


def test_a_carry_does_not_turn_an_infinite_gradient_into_nan():
    assert rv.grad(two_sum)(1.0, np.array([1.0, np.inf, 2.0])) == np.inf


@njit
def rows(w, data):
    total = 0.0
    for i in range(len(data) // len(w)):
        for j in range(len(w)):
            total += w[j] * w[j] * data[i * len(w) + j]
    return total


@njit
def indirect(w, data):
    total = 0.0
    for i in range(len(data)):
        total += w[i % len(w)] ** 2 * data[i]
    return total


@njit(parallel=True)
def threaded(w, data):
    total = 0.0
    for i in prange(len(data)):
        total += w[i % len(w)] ** 2 * data[i]
    return total


@njit(parallel=True)
def launched_often(w, data):
    total = 0.0
    for step in range(len(data) // 60):
        for i in prange(60):
            total += w[i % len(w)] ** 2 * data[step] * 1.37
    return total / 1.37


@njit
def broadcast(w, data):
    return np.sum((data.reshape(-1, len(w)) * w**2).astype(np.float64))


@njit
def through_a_local(w, data):
    squares, total = w * w, 0.0
    for i in range(len(data)):
        total += squares[i % len(w)] * data[i]
    return total


@njit
def through_copies(w, data):
    total, scratch = 0.0, np.empty_like(w)
    for i in range(len(data) // len(w)):
        scratch[:] = w
        for j in range(len(w)):
            total += scratch[j] * scratch[j] * data[i]
    return total


@njit
def through_blas(w, data):
    total, squares, table = 0.0, w * w, data.reshape(-1, len(w))
    for i in range(len(table)):
        total += np.dot(table[i], squares)
    return total


@pytest.mark.parametrize(
    "kernel",
    [
        rows,
        indirect,
        *(
            pytest.param(each, marks=pytest.mark.slow)
            for each in (
                threaded,
                launched_often,
                broadcast,
                through_a_local,
                through_copies,
                through_blas,
            )
        ),
    ],
)
def test_a_float32_array_is_summed_in_float64(kernel):
    w = f32([1, 2, 4])
    close(rv.grad(kernel)(w, TENTHS), 2 * w * TOTAL / 3)


@pytest.mark.slow
@pytest.mark.parametrize("kernel", [rows, indirect])
def test_split_mode_and_second_order_are_summed_in_float64(kernel):
    w = f32([1, 2, 4])

    @njit
    def of_w(w):
        return kernel(w, np.full(MANY, f32(0.1)))

    close(rv.vjp(of_w, w)[1](1.0)[0], 2 * w * TOTAL / 3)
    close(rv.hvp(of_w)(w, w), 2 * w * TOTAL / 3)


@pytest.mark.slow
def test_a_busy_element_of_an_array_too_large_to_copy_for_each_thread():
    @njit(parallel=True)
    def kernel(w, data):
        total = 0.0
        for i in prange(len(data)):
            total += w[0 if i % 64 else i * 7919 % len(w)] * data[i]
        return total

    close(rv.grad(kernel)(np.ones(10 * MANY, f32), TENTHS).sum(dtype=float), TOTAL)


def test_one_element_that_is_broadcast():
    kernel = njit(lambda w, data: np.sum(w * data * 0.5))
    close(rv.grad(kernel)(f32([1]), TENTHS), [TOTAL / 2])


def test_one_row_that_is_broadcast():
    kernel, data = njit(lambda w, data: np.sum(w * data * 0.5)), TENTHS.reshape(-1, 2)
    close(rv.grad(kernel)(f32([[1, 1]]), data), [[TOTAL / 4] * 2])
    close(rv.vjp(kernel, f32([[1, 1]]), data)[1](1.0)[0], [[TOTAL / 4] * 2])


def traced(call):
    """The bytes that a second call leaves allocated, and the most that it has at once."""
    call()
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()


@pytest.mark.slow
def test_an_array_expression_that_broadcasts_nothing_keeps_no_carries():
    gradient = rv.grad(njit(lambda x: np.sum(x * x * 0.5)))
    x = np.random.default_rng(0).random((500, 400), f32)
    close(gradient(x), x)
    assert traced(lambda: gradient(x))[1] < 6 * x.nbytes


def test_a_call_frees_its_carries():
    w, shadow = np.ones(MANY // 2, f32), np.zeros(MANY // 2, f32)
    left, most = traced(lambda: autodiff(Reverse, indirect, Duplicated(w, shadow), Const(TENTHS)))
    assert most > 2 * w.nbytes and left < 10_000
    close(shadow, 8 * float(TENTHS[0]))


@pytest.mark.slow
def test_no_two_elements_share_a_carry():
    @njit
    def kernel(w, stride):
        total = 0.0
        for _ in range(20_000):
            for j in range(0, len(w), stride):
                total += w[j] * 0.1
        return total

    stride = 2**19  # so that their pages collide
    gradient = rv.grad(kernel)(np.zeros(70 * stride, f32), stride)
    assert (gradient[::stride] == 2000).all()


def test_a_shadow_that_holds_a_gradient_is_added_to():
    w, shadow = f32([1, 2, 4]), np.zeros(3, f32)
    for _ in range(2):
        autodiff(Reverse, indirect, Duplicated(w, shadow), Const(TENTHS))
    close(shadow, 4 * w * TOTAL / 3)


@pytest.mark.parametrize("kernel", [indirect, pytest.param(threaded, marks=pytest.mark.slow)])
def test_a_call_inherits_no_carry_from_the_last(kernel):
    w, shadow, tiny = f32([1, 1]), np.empty(2, f32), np.full(20, 1e-9, f32)
    for _ in range(20):
        shadow[:] = 1
        autodiff(Reverse, kernel, Duplicated(w, shadow), Const(tiny))
        assert (shadow == 1).all()


def test_calls_on_several_threads_keep_their_carries_apart():
    gradient, w = rv.grad(njit(indirect.py_func, nogil=True)), f32([1, 2, 4])
    with ThreadPoolExecutor(3) as pool:
        for each in pool.map(lambda _: gradient(w, TENTHS), range(6)):
            close(each, 2 * w * TOTAL / 3)


@njit
def doubled(a):
    return a + a


rv.rules.define_vjp(doubled, lambda a: (a + a, None), lambda _, seed: (seed + seed,))
IDENTITY = np.eye(2, dtype=f32)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("step", "slope"),
    [
        (lambda a: a @ IDENTITY.astype(a.dtype), 1),
        (lambda a: np.linalg.solve(IDENTITY.astype(a.dtype), a), 1),
        (lambda a: np.linalg.inv(a), -1),
        (lambda a: doubled(a), 2),
    ],
    ids=["product", "solve", "inv", "rule"],
)
@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_what_products_and_rules_add_is_summed_in_float64(step, slope, dtype):
    compiled, count = njit(step), 100_000

    @njit
    def kernel(a):
        total = 0.0
        for _ in range(count):
            total += compiled(a)[0, 1].real * 0.1
        return total

    close(rv.grad(kernel)(IDENTITY.astype(dtype)), [[0, slope * count * 0.1], [0, 0]])


@pytest.mark.slow
def test_a_repeated_product_of_matrices_at_second_order():
    @njit
    def kernel(a):
        total = 0.0
        for _ in range(100_000):
            total += (a @ a)[0, 0] * 0.1
        return total

    close(rv.hvp(kernel)(IDENTITY, IDENTITY), [[20_000, 0], [0, 0]])


@njit
def scaled(a, data):
    total = 0.0
    for each in data:
        total += a * each
    return total


@njit
def nested(a, data):
    total = 0.0
    for i in range(len(data) // 2):
        inner = 0.0
        for j in range(2 * i, min(2 * i + 2, len(data))):
            inner = max(inner, 0.0) + a * data[j]
        total += inner
    return total


@njit
def held(a, data):
    total, level = 0.0, f32(0)
    for each in data:
        if total == 0:
            level = a
        total += level * each
    return total


@pytest.mark.parametrize("kernel", [scaled, nested, held])
def test_a_float32_scalar_is_summed_in_float64(kernel):
    gradient = autodiff(Reverse, kernel, Active(f32(2)), Const(TENTHS))[0]
    close(gradient, TOTAL)


def test_complex64_is_summed_in_float64():
    @njit
    def kernel(z, data):
        total = 0.0
        for i in range(len(data)):
            total += (z[i % len(z)] * data[i]).real
        return total

    close(rv.grad(kernel)(np.ones(2, np.complex64), TENTHS), [TOTAL / 2] * 2)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_repeated_products_with_a_vector_are_those_of_blas(dtype):
    @njit
    def kernel(a, v):
        total = 0.0
        for _ in range(3):
            total += abs(np.sum(v[:2] @ a) + np.sum(a @ v) + np.sum(a.T @ v[1:])) ** 2
        return total

    data = np.random.default_rng(0).random(9) * (np.exp(1j * np.arange(9)) if dtype != f32 else 1)
    a, v = data[:6].reshape(2, 3), data[6:]
    gradient = rv.grad(kernel, (0, 1))
    for got, wanted in zip(gradient(a.astype(dtype), v.astype(dtype)), gradient(a, v), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-5)


def lowered(kernel, x, *rest):
    report = rv.explain(Reverse, kernel, Duplicated(x, np.zeros_like(x)), *map(Const, rest))
    return next(stage.ir for stage in report.passes if stage.name == "expand")


@njit
def once_each(x):
    total = 0.0
    for i in range(x.shape[0]):
        for j in range(1, x.shape[1]):
            total += x[i, j] * x[i, j - 1]
    return total


@njit
def all_in_float32(x):
    total = f32(0)
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            total += x[0, j] * x[i, j]
    return total


def test_only_long_sums_of_a_kernel_in_float64_keep_carries():
    x = np.ones((3, 3), f32)
    assert "revertase_carries" in lowered(rows, x[0], TENTHS[:9])
    assert "revertase_carries" not in lowered(once_each, x)
    assert "double" not in lowered(all_in_float32, x)
