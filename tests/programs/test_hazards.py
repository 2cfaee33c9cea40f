"""Kernels on which a differentiator tends to go wrong without saying so, with exact gradients."""

import math

import numpy as np
import pytest
from numba import njit

import revertase as rv

SMALL_GLOBAL = np.array([2.0, 3.0, 5.0])
LARGE_GLOBAL = np.full(200_000, 7.0)
WEIGHTS = np.array([1.0, np.inf, 1.0, np.nan])
HAZARDS = []


def hazard(point, gradient, dtype=float, **options):
    def register(function):
        case = (njit(**options)(function), np.array(point, dtype), np.array(gradient, dtype))
        HAZARDS.append(pytest.param(*case, id=function.__name__))
        return function

    return register


@hazard([1.0, 0.7], [0.7, 1.0], fastmath=True)
def value_known_inside_a_branch(x):
    a, b = x[0], x[1]
    if a >= 1.0 and a <= 1.0:
        return a * b
    return b * math.exp(a - 1.0)


@hazard([-4.0, 4.0, 0.0], [0.0, 3.0, 0.0])
def nan_overwritten_in_memory(x):
    y = np.sqrt(x) * x
    for i in range(len(x)):
        if x[i] <= 0:
            y[i] = 0.0
    return y.sum()


@hazard([2.0, 3.0], [2 * 2.0 * 3.0**2, 2 * 3.0 * 2.0**2], error_model="numpy")
def infinite_terms_dropped_in_a_recurrence(x):
    a, b, product = x[0], x[1], 1.0
    for weight in WEIGHTS:
        candidate = product * weight * a * b
        product = candidate if weight < 2.0 else product
    return product


@hazard([0.0, 0.0], [0.0, 0.0])
def squared_distance_at_zero(x):
    return math.sqrt(x[0] ** 2 + x[1] ** 2) ** 2 + math.hypot(x[0], x[1]) + abs(x[0])


@hazard([800.0, 2.0], [0.0, 0.0])
def overflow_inside_a_denominator(x):
    return 1.0 / (1.0 + math.exp(x[0]) * x[1])


@hazard([2.0, 2.0, 2.0], [11.0, 0.0, 0.0])
def lone_ties_follow_the_operand_returned(x):
    return max(x[0], x[1]) + 10 * min(x[0], x[2])


@hazard([2.0, 2.0, 1.0], [5.5, 5.5, 0.0])
def ties_that_meet_are_split_evenly(x):
    return max(x[0], x[1]) + 10 * min(x[0], x[1])


@hazard([1.0, 2.0, 3.0], [2.0 + 1.0, 7.0, 6.0 + 1.0])
def globals_share_a_pointer_with_an_argument(x):
    total = 0.0
    for i in range(3):
        small = x if x[i] > 2.5 else SMALL_GLOBAL
        large = LARGE_GLOBAL if i == 1 else x
        total += (small[i] * x[i] if i != 1 else 0.0) + (large[i] if i != 1 else large[i] * x[i])
    return total


@hazard([2.0, 3.0], [3.0, 2.0], dtype=np.float32)
def two_singles_copied_as_one_integer(x):
    pair = np.empty(2, np.float32)
    pair[:] = x[:2].copy()
    return pair.copy()[0] * pair[1]


@hazard([2.0, 3.0], [3.0, 2.0])
def narrowed_and_widened(x):
    narrow = x.astype(np.float32)
    return np.float64(narrow[0]) * x[1:].copy()[0]


@hazard([2.0, 3.0, 5.0], [4.0, 6.0, 10.0])
def indices_overwritten_after_use(x):
    order, total = np.arange(3), 0.0
    for _ in range(3):
        total += x[order[0]] ** 2
        order[0] += 1
    return total


@hazard([2.0, 3.0], [2 * 3.0, 2 * 2.0 + 2 * 3.0])
def arrays_picked_from_a_tuple(x):
    arrays, total = (x, x[::-1].copy(), np.ones(2)), 0.0
    for i in range(2):
        total += arrays[i][0] * arrays[1 - i][0] + arrays[i + 1][0] ** 2
    return total


@njit
def _checked(x, depth):
    if depth == 0:
        x[1] *= x[0]
        raise ValueError("too deep")
    return _checked(x, depth - 1) + 1.0 if depth > 0 else 0.0


@hazard([2.0, 3.0], [3.0, 2.0])
def exception_caught_after_a_write(x):
    y = x.copy()
    try:  # noqa: SIM105
        _checked(y, 2)
    except Exception:
        pass
    return y[1]


@njit
def _even(a, n):
    return a if n == 0 else _odd(a * 2.0, n - 1)


@njit
def _odd(a, n):
    return -a if n == 0 else _even(a + 1.0, n - 1)


@hazard([1.5], [8.0])
def mutual_recursion(x):
    return _even(x[0], 6)


@njit
def _climb(a, n):
    return 0.0 if n == 0 else a * a + _climb(a, n - 1)


@hazard([1.5], [30_000.0])
def deep_recursion(x):
    return _climb(x[0], 10_000)


@njit
def _pairs(x):
    yield x[0]
    for i in range(1, len(x)):
        yield x[i] * x[i - 1]
        yield x[i]


@hazard([2.0, 3.0, 5.0], [4.0, 8.0, 4.0])
def generator_with_several_entries(x):
    total = 0.0
    for value in _pairs(x):
        total += value
    return total


@hazard([2.0], [5 * 2.0**4])
def endless_range_left_early(x):
    product = 1.0
    for i in range(2**62):
        if i == 5:
            break
        product *= x[0]
    return product


@hazard([2.0], [1.0])
def guarded_nest_that_never_runs(x):
    total = x[0]
    for _ in range(1000):
        for _ in range(len(x) - 5):
            total = math.sin(total)
    return total


@hazard([-2.0, 3.0], [-3.0, 0.0])
def sign_bit_read_as_an_integer(x):
    flags = np.signbit(x)
    return -3.0 * x[0] if flags[0] and x.view(np.int64)[1] > 0 else x[1]


@hazard([2.0, 3.0], [0.0, 6.0])
def cleared_through_an_integer_view(x):
    y = x * x
    y.view(np.int64)[0] = 0
    return y[0] + y[1]


@hazard([2.0, 3.0], [3.0**3, 3 * 2.0 * 3.0**2])
def temporaries_of_changing_size(x):
    last = x[:1].copy()
    for size in (50, 3, 50):
        fresh = np.zeros(size)
        fresh[size - 1] = last[-1] * x[1]
        last = fresh
    return last[-1]


@hazard([2.0, 3.0], [2 * 2.0 + 1, 0.0])
def raising_path_holds_an_active_array(x):
    y = x * x
    if y[0] > 100.0:
        raise ValueError("too large", y, y[0])
    return y[0] + x[0]


@pytest.mark.parametrize(("kernel", "point", "gradient"), HAZARDS)
def test_hazard(kernel, point, gradient):
    shadow = np.zeros_like(point)
    _, value = rv.autodiff(rv.ReverseWithPrimal, kernel, rv.Duplicated(point.copy(), shadow))
    np.testing.assert_allclose(value, kernel(point.copy()), rtol=1e-14)
    np.testing.assert_allclose(shadow, gradient, rtol=1e-14)
    lanes = tuple(np.eye(len(point), dtype=point.dtype))
    tangents = rv.autodiff(rv.Forward, kernel, rv.BatchDuplicated(point.copy(), lanes))
    np.testing.assert_allclose(tangents, gradient, rtol=1e-14)


@pytest.mark.parametrize("mode", [rv.Reverse, rv.Forward])
def test_an_exception_may_carry_an_active_array(mode):
    x = np.array([20.0, 3.0])
    with pytest.raises(ValueError, match="too large") as raised:
        rv.autodiff(mode, njit(raising_path_holds_an_active_array), rv.Duplicated(x, np.ones(2)))
    np.testing.assert_array_equal(raised.value.args[1], x * x)
